"""The challenger and the solver at work, as several stages need them."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from diagevo.base.errors import InputError
from diagevo.method.candidates import Proposal
from diagevo.method.protocols import Completion, Prompt, Sampler, seed_from
from diagevo.method.questions import extract_question
from diagevo.method.records import Target
from diagevo.method.targeting import describe, draw_targets
from diagevo.models.loading import load_format, usable_context
from diagevo.models.vllm.use import LARGEST_USUAL_GAP
from diagevo.stages.context import Context
from diagevo.store.run_directory import CHALLENGER, SOLVER
from diagevo.training import grpo
from diagevo.training.job import Training

T = TypeVar("T")


def challenger_prompts(context: Context, count: int, rng: random.Random) -> list[tuple[Target, Prompt]]:
    """`count` requests for a question, on the epsilon schedule."""
    recipe, memory = context.recipe, context.memory
    targets = draw_targets(memory, recipe.targeting, count, rng)
    return [
        (target, recipe.challenger.prompts.build(recipe.subject, rng, *texts))
        for target, texts in zip(targets, describe(memory, targets), strict=True)
    ]


def solver_prompt(context: Context, question: str) -> Prompt:
    return context.recipe.solver.prompts.build(context.recipe.subject, question)


class TrainedChallenger:
    """This round's challenger. It is loaded when it is first asked."""

    def __init__(self, context: Context) -> None:
        self._context, self._rng = context, context.rng("targets")

    @cached_property
    def _sampler(self) -> Sampler:
        return self._context.sampler(CHALLENGER, self._context.recipe.model, self._context.current(CHALLENGER))

    def propose(self, count: int, already_made: int = 0) -> list[Proposal]:
        settings = self._context.recipe.challenger
        requests = challenger_prompts(self._context, count, self._rng)
        outputs = self._sampler.sample([prompt for _, prompt in requests], settings.sampling)
        return [
            Proposal(
                id=f"r{self._context.round:03d}-q{number:05d}",
                target=target,
                output=output.text,
                question=extract_question(output.text, settings.question_pattern),
            )
            for number, ((target, _), [output]) in enumerate(zip(requests, outputs, strict=True), already_made + 1)
        ]


def construction_responses(
    context: Context, solver: Sampler, wanted: Sequence[tuple[str, int]], salt: int = 0
) -> list[Completion]:
    """Each (question, number) has its own seed, so a response is the same whenever and wherever it is sampled."""
    seed = context.seed(SOLVER)
    prompts = {question: solver_prompt(context, question) for question in dict(wanted)}
    seeded = [replace(prompts[question], seed=seed_from(seed, salt, question, number)) for question, number in wanted]
    return [response for [response] in solver.sample(seeded, context.recipe.solver.sampling)]


def fitting(context: Context, items: Sequence[T], prompt_of: Callable[[T], Prompt]) -> list[T]:
    """Those whose prompts leave room in the model's context. A trainer can neither skip one nor may it cut one."""
    model, prompt_format = context.recipe.model, load_format(context.recipe.model)
    limit = (
        usable_context(model, context.recipe.runtime.vllm.max_context_tokens if context.vllm() else None) or math.inf
    )
    fit = [item for item in items if len(prompt_format.encode(prompt_of(item))) < limit]
    if not fit:
        raise InputError(
            f"{context.label}: every prompt fills the {limit:,} tokens of the context of {model.name}. "
            "Shorten the prompts, or show fewer examples."
        )
    if left_out := len(items) - len(fit):
        context.warnings.append(
            f"{left_out} of {len(items)} prompts fill the model's context, and were not trained on."
        )
    return fit


def train_role(context: Context, name: str, **job: Any) -> dict[str, Any]:
    """Continue the challenger or the solver from the previous round, and return the stage's statistics."""
    start: Path | None = context.previous(name)
    training = Training(
        label=context.label,
        role=getattr(context.recipe, name),
        start=start,
        seed=context.seed("training"),
        usage=context.usage,
        log_dir=context.log_dir,
        unfinished=context.unfinished,
        **job,
    )
    updates = grpo.train(context.recipe, training, context.output / name, context.vllm())
    if all(update["no_spread_ratio"] == 1 for update in updates):
        context.warnings.append(
            f"The {name} had nothing to learn from: within each group, every completion got the same reward. "
            f"Raise {name}.prompts_per_update or {name}.completions_per_prompt, and check its format examples."
        )
    if (gap := max(update.get("log_prob_gap", 0) for update in updates)) > LARGEST_USUAL_GAP:
        context.warnings.append(
            f"vLLM's log-probabilities differ from the trainer's by up to {gap:.2f} a token, which is more than "
            "rounding explains. Check runtime.vllm.arguments, or the flags of your server."
        )
    steps = len(updates) * training.role.optimizer_steps_per_update
    return {"prompts": len(training.prompts), "optimizer_steps": steps, "updates": updates}
