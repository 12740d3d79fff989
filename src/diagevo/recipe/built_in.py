"""The built-in rules. Each has the signature of a plug-in, so it can be copied, or called from one.

During a run they go by that run's recipe. Anywhere else they go by the paper's settings.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from diagevo.tasks.expressions import plausible_majority
from diagevo.method.memory import Memory
from diagevo.tasks.programs.running import label_of
from diagevo.method.protocols import Message, seed_from
from diagevo.method.repetition import repetition_shares
from diagevo.method.rewards import challenger_scores, solver_score, uncertainty
from diagevo.method.targeting import draw_target
from diagevo.method.voting import Tally
from diagevo.recipe.models import LanguageModel
from diagevo.recipe.schema import Recipe

TrlCompletion = str | Sequence[Message]

_recipes = [Recipe(model=LanguageModel(name="none"))]  # the last is in force


@contextmanager
def going_by(recipe: Recipe) -> Iterator[None]:
    _recipes.append(recipe)
    try:
        yield
    finally:
        _recipes.pop()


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
    return plausible_majority(question, tally, _recipes[-1].filter.tau)


def confidence_filter(question: str, tally: Tally) -> str | None:
    """Return why the double-confidence filter drops a question, or None. This is the default of `filter.rule`."""
    recipe = _recipes[-1]
    # Any other label need not be the most frequent answer, so it need not lead the next one.
    return recipe.filter.rejection(tally, tests_ratio=recipe.labels.rule == "majority")


def frequency_targeting(memory: Memory, rng: random.Random) -> list[str]:
    """Draw the ids of one question's causes, as the paper does. This is the default of `targeting.rule`."""
    return list(draw_target(memory, _recipes[-1].targeting, rng).cause_ids)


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

    This is a reward function for TRL's `GRPOTrainer`, and the default of `solver.reward`.
    """
    if any(label is None for label in pseudo_label):
        raise ValueError("a row of the dataset has no pseudo_label")
    grader = _recipes[-1].answers.grader()
    return [
        solver_score(text_of(each), str(label), grader) for each, label in zip(completions, pseudo_label, strict=True)
    ]


def random_reward(completions: Sequence[TrlCompletion], id: Sequence[str], **_: Any) -> list[float]:
    """Return +1 or -1 by a fair coin. This is the control `solver.reward: random`.

    The coin goes by the seed, the question and the text, so that a resumed run gets the same rewards.
    """
    seeds = (seed_from(_recipes[-1].seed, name, text_of(each)) for name, each in zip(id, completions, strict=True))
    return [1.0 if seed % 2 else -1.0 for seed in seeds]


def text_of(completion: TrlCompletion) -> str:
    return completion if isinstance(completion, str) else completion[-1].get("content") or ""
