"""The challenger's reward, computed over the completions of all processes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from diagevo.method.rewards import challenger_scores
from diagevo.method.voting import Tally
from diagevo.recipe.built_in import TrlCompletion, text_of
from diagevo.tasks.questions import extract_question
from diagevo.tasks.task import tally

T = TypeVar("T")


class ChallengerReward:
    """The challenger's reward, as a reward function for TRL's `GRPOTrainer`.

    It is max(0, uncertainty - repetition_weight * repetition share), and 0 for output in the wrong format.
    `solve` takes a list of questions and returns a list of the frozen solver's responses for each.
    `prefill` is the start of the reply, if the prompts end with one. A question must match `question_pattern`.
    Repetition is measured over the completions of all processes.
    """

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
        def vote(questions: list[str]) -> list[Tally]:
            return [tally(responses) for responses in self._solve(questions)]

        questions = [extract_question(self._prefill + text_of(each), self._pattern) for each in completions]
        return global_rewards(questions, vote, partial(challenger_scores, weight=self._repetition_weight), log_metric)


def global_rewards(
    questions: list[str | None],
    vote: Callable[[list[str]], list[Tally]],
    reward: Callable[[list[str | None], list[Tally | None]], list[float]],
    log_metric: Callable[[str, float], None] | None,
) -> list[float]:
    """Return the rewards of this process's `questions`, where None is malformed output. All processes call this."""
    parts, rank = _gathered(questions)
    batch = [question for part in parts for question in part]
    # Each distinct question of the global batch is voted on once, and the processes get equally many.
    own = [question for question in dict.fromkeys(batch) if question is not None][rank :: len(parts)]
    voted = dict(zip(own, vote(own) if own else [], strict=True))
    tallies = {question: votes for part in _gathered(voted)[0] for question, votes in part.items()}
    if log_metric and batch:
        log_metric("malformed_ratio", batch.count(None) / len(batch))
    # Only the first process computes them, so that a reward that draws at random or calls a service does so once.
    rewards = reward(batch, [tallies[question] if question else None for question in batch]) if rank == 0 else []
    start = sum(map(len, parts[:rank]))
    return _gathered(rewards)[0][0][start : start + len(questions)]


def _gathered(own: T) -> tuple[list[T], int]:
    """Return every process's value, and this one's rank. TRL shows a reward function only its own part of the batch."""
    from torch import distributed  # not at the top, because a finished run's stages import this module

    if not (distributed.is_available() and distributed.is_initialized()):
        return [own], 0
    parts: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(parts, own)
    return parts, distributed.get_rank()
