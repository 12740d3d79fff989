"""The record that carries a question from its source to the vote, the trainer, the diagnosis and the evaluation."""

import json
from dataclasses import dataclass, field
from typing import Any

ALIASES = "_aliases"  # in `info`: all the answers that a row accepts


@dataclass(frozen=True)
class Problem:
    """A question, with what is known about it. A `Task` says what that means.

    Args:
        question: What the solver is asked.
        answer: Its label, once it has one.
        passage: A text that the solver sees when it votes, but not when it trains.
        solution: A right response. A supervised step imitates it, and a diagnosis may set it against a failure.
        info: Anything else, as JSON values. For a row of your file, these are its other columns.

    Example:
        diagevo.Problem("What is 6 * 7?", answer="42", info={"factors": [6, 7]})
    """

    question: str
    answer: str | None = None
    passage: str | None = None
    solution: str | None = None
    info: dict[str, Any] = field(default_factory=dict, hash=False)

    @property
    def right_answers(self) -> list[str]:
        """Its answer and that answer's aliases. A label that is not among a row's aliases stands alone."""
        aliases: list[str] = self.info.get(ALIASES, [])
        return aliases if self.answer in aliases else [] if self.answer is None else [self.answer]


def info_text(info: dict[str, Any]) -> str | None:
    """Return `info` as tables store it. It is text, because its values may have another type in every row."""
    return json.dumps(info) if info else None


def info_from(text: str | None) -> dict[str, Any]:
    return json.loads(text) if text else {}
