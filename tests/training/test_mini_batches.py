"""Several optimizer steps on one rollout, and the correction for the sampler's gap, against TRL's stock trainer."""

from dataclasses import replace

import pytest
import torch
from datasets import Dataset
from helpers import STORED, largest_change
from transformers import TrainerCallback, set_seed
from trl import GRPOConfig, GRPOTrainer

from diagevo import InputError
from diagevo.method.prompts import conversation
from diagevo.method.protocols import Prompt
from diagevo.method.records import Usage
from diagevo.recipe.reading import load_recipe
from diagevo.store.unfinished import Unfinished
from diagevo.training import grpo
from diagevo.training.rollouts import Rollouts

MODEL = STORED / "tiny-model"
STEPS = ("solver.optimizer_steps_per_update=4", "solver.learning_rate=3e-3", "solver.clip_high=0.3")


def by_length(completion_ids, **_):
    return [float(sum(tokens) % 7) for tokens in completion_ids]


def train(folder, *overrides, updates=2, unfinished=None):
    recipe = load_recipe(STORED / "tiny.yaml", [f"model.name={MODEL}", "runtime.device=cpu", *overrides])
    prompts = [Prompt(conversation("", [], "Ask."))] * 8 * updates
    job = grpo.Training("", recipe.solver, None, prompts, {}, updates, by_length, 5, Usage(), folder)
    return grpo.train(recipe, replace(job, unfinished=unfinished), folder)


def weights(folder):
    return folder / "model.safetensors"


class SameShuffle(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        set_seed(5 + state.global_step)


@pytest.mark.filterwarnings("ignore:.*rollout_func")
@pytest.mark.parametrize("loss_type", ["grpo", "dapo"])
def test_mini_batches_give_the_weights_of_plain_trl_and_their_clip_binds(tmp_path, monkeypatch, loss_type):
    rollouts, roll_out = [], Rollouts.__call__
    monkeypatch.setattr(Rollouts, "__call__", lambda *arguments: rollouts.append(roll_out(*arguments)) or rollouts[-1])
    updates = train(tmp_path / "ours", *STEPS, f"solver.loss_type={loss_type}")
    assert (len(rollouts), len(updates), all(update["clipped_token_ratio"] > 0 for update in updates)) == (2, 2, True)

    sizes = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, "generation_batch_size": 32}
    objective = {"loss_type": loss_type, "beta": 0.01, "use_bias_correction_kl": False, "epsilon_high": 0.3}
    optimizer = {"learning_rate": 3e-3, "lr_scheduler_type": "constant", "weight_decay": 0.01, "max_steps": 8}
    machine = {"use_cpu": True, "bf16": False, "save_strategy": "no", "report_to": []}
    config = GRPOConfig(str(tmp_path), num_generations=4, **sizes, **objective, **optimizer, **machine)
    dataset = Dataset.from_dict({"prompt": ["Ask."] * 16})
    stock = GRPOTrainer(
        str(MODEL), by_length, config, dataset, callbacks=[SameShuffle()], rollout_func=lambda *_: rollouts.pop(0)
    )
    stock.train()
    stock.model.save_pretrained(tmp_path / "stock")
    assert largest_change(weights(MODEL), weights(tmp_path / "ours")) > 1e-2
    assert largest_change(weights(tmp_path / "stock"), weights(tmp_path / "ours")) < 3e-4


def test_mini_batches_resume_as_if_unbroken(tmp_path):
    first, second = (Unfinished(tmp_path / "unfinished") for _ in range(2))
    unbroken = train(tmp_path / "unbroken", *STEPS, updates=3, unfinished=first)
    assert train(tmp_path / "resumed", *STEPS, updates=3, unfinished=second) == unbroken
    assert (first.updates, second.updates) == (0, 2)
    assert weights(tmp_path / "unbroken").read_bytes() == weights(tmp_path / "resumed").read_bytes()


def test_mini_batches_must_be_equal():
    with pytest.raises(InputError, match=r"optimizer_steps_per_update \(3\) must divide"):
        load_recipe("qwen3-4b", ["solver.optimizer_steps_per_update=3"])


@pytest.mark.parametrize("temperature", [1.0, 0.6])
def test_each_token_is_weighted_by_its_capped_ratio(tmp_path, monkeypatch, temperature):
    roll_out = Rollouts.__call__

    def update(ratio, *overrides):
        """As if the engine had found each token `ratio` times less likely than the trainer does."""

        @torch.no_grad()
        def with_log_probs(self, texts, trainer):
            rollout = roll_out(self, texts, trainer) | {"logprobs": []}
            for prompt, tokens in zip(rollout["prompt_ids"], rollout["completion_ids"], strict=True):
                logits = trainer.model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
                rollout["logprobs"].append((logits.softmax(-1)[range(len(tokens)), tokens] / ratio).log().tolist())
            return rollout

        monkeypatch.setattr(Rollouts, "__call__", with_log_probs)
        return train(tmp_path / "model", f"solver.temperature={temperature}", *overrides, updates=1)[0]

    [plain] = train(tmp_path / "model", f"solver.temperature={temperature}", updates=1)
    for ratio, overrides, weight in [(1, (), 1), (0.5, (), 0.5), (5, (), 2), (5, ["solver.importance_cap=null"], 1)]:
        found = update(ratio, *overrides)
        assert found["grad_norm"] == pytest.approx(weight * plain["grad_norm"], rel=1e-3)
        assert found["log_prob_gap"] == pytest.approx(torch.tensor(ratio).log().abs().item(), abs=1e-4)
