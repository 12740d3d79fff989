"""The challenger and the solver at work, as several stages need them."""

import random
from functools import cached_property
from pathlib import Path
from typing import Any

from diagevo.backends import grpo
from diagevo.backends.sampler import TransformersSampler
from diagevo.method.candidates import Proposal
from diagevo.method.protocols import Completion, Prompt
from diagevo.method.questions import extract_question
from diagevo.method.records import Target
from diagevo.method.targeting import describe, draw_targets
from diagevo.stages.context import Context
from diagevo.store.run_directory import CHALLENGER, SOLVER


def challenger_prompts(context: Context, count: int, rng: random.Random) -> list[tuple[Target, Prompt]]:
    """`count` requests for a question, on the epsilon schedule."""
    recipe, memory = context.recipe, context.memory
    return [
        (target, recipe.challenger.prompts.build(recipe.subject, rng, *describe(memory, target)))
        for target in draw_targets(memory, recipe.targeting.k, count, rng)
    ]


def solver_prompt(context: Context, question: str) -> Prompt:
    return context.recipe.solver.prompts.build(context.recipe.subject, question)


class TrainedChallenger:
    """This round's challenger. It is loaded when it is first asked."""

    def __init__(self, context: Context) -> None:
        self._context, self._rng = context, context.rng("targets")

    @cached_property
    def _sampler(self) -> TransformersSampler:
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


class FrozenSolver:
    """The previous round's solver, which votes."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.sampler = context.sampler(SOLVER, context.recipe.model, context.previous(SOLVER))

    def solve(self, questions: list[str]) -> list[list[Completion]]:
        recipe = self._context.recipe
        prompts = [solver_prompt(self._context, question) for question in questions]
        return self.sampler.sample(prompts, recipe.solver.sampling, recipe.voting.responses_per_question)


def train_role(context: Context, name: str, **job: Any) -> dict[str, Any]:
    """Continue the challenger or the solver from the previous round, and return the stage's statistics."""
    start: Path | None = context.previous(name)
    training = grpo.Training(
        label=context.label,
        role=getattr(context.recipe, name),
        start=start,
        seed=context.seed("training"),
        usage=context.usage,
        log_dir=context.log_dir,
        **job,
    )
    updates = grpo.train(context.recipe, training, context.output / name)
    if all(update["no_spread_ratio"] == 1 for update in updates):
        context.warnings.append(
            f"The {name} had nothing to learn from: within each group, every completion got the same reward. "
            f"Raise {name}.prompts_per_update or {name}.completions_per_prompt, and check its format examples."
        )
    return {"prompts": len(training.prompts), "updates": updates}
