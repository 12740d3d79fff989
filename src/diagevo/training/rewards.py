"""The two rewards as reward functions for TRL's `GRPOTrainer`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from diagevo.method.protocols import Message
from diagevo.method.questions import extract_question
from diagevo.method.records import RewardKind
from diagevo.method.rewards import challenger_scores, solver_score
from diagevo.method.voting import MATH

T = TypeVar("T")
TrlCompletion = str | Sequence[Message]


def _text(completion: TrlCompletion) -> str:
    return completion if isinstance(completion, str) else completion[-1].get("content") or ""


def solver_reward(completions: Sequence[TrlCompletion], pseudo_label: Sequence[str], **_: Any) -> list[float]:
    """+1 where a completion's boxed answer equals the dataset's `pseudo_label`, otherwise -1."""
    if any(label is None for label in pseudo_label):
        raise ValueError("a row of the dataset has no pseudo_label")
    return [solver_score(_text(text), str(label)) for text, label in zip(completions, pseudo_label, strict=True)]


class ChallengerReward:
    """max(0, uncertainty - repetition_weight * repetition share), and 0 for output in the wrong format.

    `solve` takes a list of questions and returns a list of the frozen solver's responses for each.
    `prefill` is the start of the reply, if the prompts end with one. A question must match `question_pattern`.
    Repetition is measured over the completions of all processes.
    """

    # Private: a run's stage sets them from its recipe.
    _grader = MATH
    _kind: RewardKind = "diagevo"

    def __init__(
        self,
        solve: Callable[[list[str]], Sequence[Sequence[str]]],
        *,
        repetition_weight: float = 1.0,
        prefill: str = "",
        question_pattern: str | None = None,
    ) -> None:
        self.__name__ = "challenger_reward"  # TRL names the reward's metrics after this
        self._solve, self._repetition_weight = solve, repetition_weight
        self._prefill, self._pattern = prefill, question_pattern

    def __call__(
        self,
        completions: Sequence[TrlCompletion],
        log_metric: Callable[[str, float], None] | None = None,
        **_: Any,
    ) -> list[float]:
        questions = [extract_question(self._prefill + _text(text), self._pattern) for text in completions]
        parts, rank = _gathered(questions)
        # Each distinct question of the global batch is solved once, and the processes get equally many.
        distinct = list(dict.fromkeys(question for part in parts for question in part if question is not None))
        own = distinct[rank :: len(parts)]
        solved = {
            question: self._grader.tally(texts).p1
            for question, texts in zip(own, self._solve(own) if own else [], strict=True)
        }
        p1 = {question: value for part in _gathered(solved)[0] for question, value in part.items()}
        batch = [(question, p1[question] if question else 0.0) for part in parts for question in part]
        start = sum(map(len, parts[:rank]))
        if log_metric and batch:
            log_metric("malformed_ratio", sum(question is None for question, _ in batch) / len(batch))
        return challenger_scores(batch, self._repetition_weight, self._kind)[start : start + len(questions)]


def _gathered(own: T) -> tuple[list[T], int]:
    """Every process's value, and this one's rank. TRL shows a reward function only its own part of the batch."""
    from torch import distributed  # `solver_reward` alone needs no torch

    if not (distributed.is_available() and distributed.is_initialized()):
        return [own], 0
    parts: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(parts, own)
    return parts, distributed.get_rank()
