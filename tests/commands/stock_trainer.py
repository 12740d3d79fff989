"""Trains with a stock `GRPOTrainer`, once unbroken and once from a checkpoint, and notes the prompts of each step."""

import json
from pathlib import Path

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

import diagevo


class Steps:
    def extract(self, failures):
        return ["Subtract when someone loses things"] * len(failures)

    def deduplicate(self, comparisons):
        return [None] * len(comparisons)

    def place(self, placements):
        return ["Arithmetic"] * len(placements)

    def merge(self, pairs):
        return [None] * len(pairs)


def train(resume=None):
    verbs = ["loses", "gets", "gets", "gets"]
    prompts = [
        f"User: Bo has {a} figs and {verbs[b % 4]} {b}. How many?\n\nAssistant:" for a in range(10) for b in range(8)
    ]
    asked = []

    def reward(prompts, completions, trainer_state, **_):
        asked.append([trainer_state.global_step, prompts])
        return [float("loses" not in prompt or number % 2) for number, prompt in enumerate(prompts)]

    sizes = {"max_steps": 8, "per_device_train_batch_size": 6, "num_generations": 4, "max_completion_length": 4}
    config = GRPOConfig("out", use_cpu=True, bf16=False, save_steps=4, disable_tqdm=True, **sizes)
    recipe = {"diagnosis": {"steps": "stock_trainer:Steps"}}
    curriculum = diagevo.MemoryCurriculum(Dataset.from_dict({"prompt": prompts}), recipe, every=4)
    trainer = GRPOTrainer("tiny-model", curriculum.watch(reward), config, curriculum.dataset, callbacks=[curriculum])
    trainer.train(resume)
    return {"asked": asked, "causes": [cause.description for cause in curriculum.memory.causes]}, config.process_index


if __name__ == "__main__":
    (unbroken, rank), (resumed, _) = train(), train("out/checkpoint-4")
    Path(f"rank{rank}.json").write_text(json.dumps([unbroken, resumed]))
