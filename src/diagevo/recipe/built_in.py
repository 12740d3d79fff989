"""The built-in rules. Each has the signature of a plug-in, so it can be copied, or called from one.

During a run they go by that run's recipe. Anywhere else they go by the paper's settings.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from diagevo.method.diagnosis.memory_draft import MemorySettings
from diagevo.method.memory import Memory
from diagevo.method.problem import Problem
from diagevo.method.protocols import Message, seed_from
from diagevo.method.repetition import repetition_shares
from diagevo.method.rewards import challenger_scores, uncertainty
from diagevo.method.targeting import draw_target
from diagevo.method.voting import Tally
from diagevo.recipe.models import LanguageModel
from diagevo.recipe.schema import Recipe
from diagevo.tasks.expressions import plausible_majority
from diagevo.tasks.programs.running import label_of
from diagevo.tasks.task import Task

TrlCompletion = str | Sequence[Message]


class _Run(NamedTuple):
    recipe: Recipe
    task: Task
    batch: Sequence[Problem] = ()  # whose responses are being rewarded


_run: ContextVar[_Run] = ContextVar("diagevo_run")
# A thread that a plug-in starts inherits no context variable, and must not fall back on the paper's settings.
_for_threads = [_Run(Recipe(model=LanguageModel(name="none"), memory=MemorySettings(rule="paper")), Task())]


def _current() -> _Run:
    return _run.get(_for_threads[-1])


@contextmanager
def going_by(recipe: Recipe, task: Task, batch: Sequence[Problem] = ()) -> Iterator[None]:
    token = _run.set(_Run(recipe, task, batch))
    _for_threads.append(_run.get())
    try:
        yield
    finally:
        _for_threads.pop()
        _run.reset(token)


@dataclass
class RewardContext:
    """What a challenger's reward may use besides the questions and their votes."""

    settings: Recipe
    round: int
    solver: Callable[..., list[list[str]]]  # solver(questions, n) samples n responses to each from the frozen solver
    _read_earlier_questions: Callable[[], list[str]]

    @cached_property
    def earlier_questions(self) -> list[str]:
        """The questions of this run's earlier curricula, oldest first."""
        return self._read_earlier_questions()


def majority_label(question: str, tally: Tally) -> str | None:
    """Return the most frequent answer. This is the default of `labels.rule`."""
    return tally.label


def executed_label(question: str, tally: Tally) -> str | None:
    """Return the value of the question's program. This is `labels.rule: execute`."""
    return label_of(question).value


def expression_label(question: str, tally: Tally) -> str | None:
    """Return the most frequent expression that can be right. This is `labels.rule: expression`."""
    return plausible_majority(question, tally, _current().recipe.filter.tau)


def confidence_filter(question: str, tally: Tally) -> str | None:
    """Return why the double-confidence filter drops a question, or None. This is the default of `filter.rule`."""
    return _current().recipe.filter.rejection(tally)


def frequency_targeting(memory: Memory, rng: random.Random) -> list[str]:
    """Draw the ids of one question's causes. This is the default of `targeting.rule`."""
    recipe = _current().recipe
    return list(draw_target(memory, recipe.targeting, rng, recipe.memory.is_tested).cause_ids)


def diagevo_reward(questions: list[str | None], tallies: list[Tally | None], context: RewardContext) -> list[float]:
    """Return max(0, uncertainty - lambda * repetition) for each question, and 0 for a malformed one."""
    return challenger_scores(questions, tallies, context.settings.challenger.repetition_weight)


def r_zero_reward(questions: list[str | None], tallies: list[Tally | None], context: RewardContext) -> list[float]:
    """Return R-Zero's min(p1, 1 - p1) - lambda * repetition for each question, and -1 for a malformed one."""
    weight = context.settings.challenger.repetition_weight
    shares = repetition_shares([question or "" for question in questions])
    return [
        uncertainty(tally.p1) / 2 - weight * share if tally else -1.0
        for tally, share in zip(tallies, shares, strict=True)
    ]


def solver_reward(completions: Sequence[TrlCompletion], pseudo_label: Sequence[str], **_: Any) -> list[float]:
    """Return +1 where a completion's answer equals the dataset's `pseudo_label`, and otherwise -1.

    This is a reward function for TRL's `GRPOTrainer`, and the default of `solver.reward`. In a run whose task has a
    `score`, that decides, and the function must be given the whole batch.
    """
    task, batch = _current().task, _current().batch
    if not any(task.checks(each) or len(each.right_answers) > 1 for each in batch):
        if any(label is None for label in pseudo_label):
            raise ValueError("a row of the dataset has no pseudo_label")
        rights = (
            task.has_label(text_of(each), str(label)) for each, label in zip(completions, pseudo_label, strict=True)
        )
    elif len(completions) == len(batch):
        rows = zip(batch, pseudo_label, completions, strict=True)
        rights = (task.is_right(replace(problem, answer=label), text_of(each)) for problem, label, each in rows)
    else:
        raise ValueError("with a checker or aliases, solver_reward needs all the batch's completions, in their order")
    return [1.0 if is_right else -1.0 for is_right in rights]


def random_reward(completions: Sequence[TrlCompletion], id: Sequence[str], **_: Any) -> list[float]:
    """Return +1 or -1 by a fair coin. This is the control `solver.reward: random`.

    The coin goes by the seed, the question and the text, so that a resumed run gets the same rewards.
    """
    seeds = (seed_from(_current().recipe.seed, name, text_of(each)) for name, each in zip(id, completions, strict=True))
    return [1.0 if seed % 2 else -1.0 for seed in seeds]


def text_of(completion: TrlCompletion) -> str:
    return completion if isinstance(completion, str) else completion[-1].get("content") or ""
