"""A response of several turns, against the loss written out on one row at a time."""

import pytest
import torch
from helpers import STORED
from transformers import AutoModelForCausalLM

from diagevo.method.prompts import conversation
from diagevo.method.protocols import Prompt
from diagevo.method.records import Usage
from diagevo.models.sampler import ModelSampler
from diagevo.recipe.reading import load_recipe
from diagevo.training import grpo, rollouts
from diagevo.training.job import Training

MODEL = STORED / "tiny-model"
REWARDS = [0.0, 1.0, 3.0, 0.5, 2.0, 0.0, 0.0, 1.0]
BETA, CAP, SAMPLED_LOG_PROB = 0.5, 2.0, -9.0


def log_probs(model, row):
    logits = model(torch.tensor([[*row.prompt, *row.tokens]])).logits[0, len(row.prompt) - 1 : -1]
    return logits.log_softmax(-1)[range(len(row.tokens)), row.tokens]


def blunt(model):
    """Move a policy away from its reference, so that the KL term has a gradient at the first step."""
    model.model.norm.weight.data *= 0.8
    return model


def plain_gradients(rows, loss_type, leaves_out_other_turns):
    model, reference = blunt(AutoModelForCausalLM.from_pretrained(MODEL)), AutoModelForCausalLM.from_pretrained(MODEL)
    rewards = torch.tensor(REWARDS).view(2, 4)
    advantages = (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)
    losses = []
    for row, advantage in zip(rows, advantages.flatten(), strict=True):
        own = [place for place in range(len(row.tokens)) if not (leaves_out_other_turns and place in row.inserted)]
        policy, start = log_probs(model, row)[own], log_probs(reference, row)[own].detach()
        weight = (policy.detach() - SAMPLED_LOG_PROB).exp().clamp(max=CAP)
        kl = (start - policy).exp() - (start - policy) - 1
        losses.append(-advantage * weight * (policy - policy.detach()).exp() + BETA * kl)
    loss = torch.cat(losses).mean() if loss_type == "dapo" else torch.stack([each.mean() for each in losses]).mean()
    loss.backward()
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


@pytest.mark.parametrize("as_trees", [True, False])
@pytest.mark.parametrize("loss_type", ["grpo", "dapo"])
def test_the_tokens_of_other_turns_are_read_and_not_learned(tmp_path, monkeypatch, as_trees, loss_type):
    monkeypatch.setattr("diagevo.training.passes.can_be_trees", lambda _: as_trees)
    rows, gradients, roll_out, hand_in = [], [], ModelSampler.roll_out, rollouts.Rollouts.__call__

    def with_turns(*arguments, **options):
        results = roll_out(*arguments, **options)
        for number, (_, row) in enumerate(results):
            # All start alike, so a token that one row sampled is another turn's in the next. The first has one turn.
            row.tokens = [7, 8, 9, *range(20 + number, 22 + 2 * number)]
            row.inserted = set(range(1 + number % 2, 2 + number // 2)) if number else set()
            rows.append(row)
        return results

    def as_from_vllm(self, texts, trainer):
        blunt(trainer.model)
        trainer.optimizer.optimizer.register_step_pre_hook(
            lambda *_: gradients.extend(weight.grad.flatten().clone() for weight in trainer.model.parameters())
        )
        rollout = hand_in(self, texts, trainer)
        return rollout | {"logprobs": [[SAMPLED_LOG_PROB] * len(row.tokens) for row in rows]}

    monkeypatch.setattr(ModelSampler, "roll_out", with_turns)
    monkeypatch.setattr(rollouts.Rollouts, "__call__", as_from_vllm)
    solver = {"completions_per_prompt": 4, "loss_type": loss_type, "kl_beta": BETA, "importance_cap": CAP}
    solver |= {"max_grad_norm": 1e6, "max_completion_tokens": 16}
    runtime = {"device": "cpu", "precision": "fp32", "completions_per_backward_pass": 2}
    recipe = load_recipe({"model": {"name": str(MODEL)}, "solver": solver, "runtime": runtime})
    prompts = [Prompt(conversation("", [], text)) for text in ("Ask.", "Ana has 5 pens. How many?")]
    job = Training("", recipe.solver, None, prompts, {}, 1, lambda **_: REWARDS, 0, Usage(), tmp_path)
    grpo.train(recipe, job, tmp_path / "trained")

    found = torch.cat(gradients)
    assert (found - plain_gradients(rows, loss_type, True)).norm() < 1e-4 * found.norm()
    assert (found - plain_gradients(rows, loss_type, False)).norm() > 0.05 * found.norm()
