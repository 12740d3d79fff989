"""A plain TRL script, whose curriculum follows the memory while it trains. The three marked lines do that.

    python examples/own_trainer.py MODEL QUESTIONS.jsonl RECIPE

The model needs a chat template. Each row has a `question` and an `answer`. The recipe names the diagnostician.
"""

import sys

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

import diagevo

model, path, recipe = sys.argv[1:]
INSTRUCTION = "Reason step by step, then put your final answer in \\boxed{}."


def as_trl_row(row):
    prompt = [{"role": "system", "content": INSTRUCTION}, {"role": "user", "content": row["question"]}]
    return {"prompt": prompt, "pseudo_label": str(row["answer"])}


dataset, reward = Dataset.from_json(path).map(as_trl_row), diagevo.solver_reward
sizes = {"max_steps": 8, "num_generations": 4, "max_completion_length": 256}
config = GRPOConfig("own-trainer", use_cpu=not torch.cuda.is_available(), bf16=False, save_strategy="no", **sizes)

curriculum = diagevo.MemoryCurriculum(dataset, recipe, every=4)  # 1
dataset, reward = curriculum.dataset, curriculum.watch(reward)  # 2
trainer = GRPOTrainer(model, reward_funcs=reward, args=config, train_dataset=dataset)
trainer.add_callback(curriculum)  # 3
trainer.train()

if trainer.is_world_process_zero():
    curriculum.memory.save("own-trainer/memory.json")
    print(*(cause.description for cause in curriculum.memory.causes), sep="\n")
