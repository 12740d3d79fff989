"""Reads the challenger's output."""

import re
import unicodedata

from diagevo.method.grading.extraction import stated_answer
from diagevo.method.prompts import QUESTION_CLOSE, QUESTION_OPEN

_SECOND_LABEL = re.compile(r"\bB\s*[:.)]")


def extract_question(output: str, pattern: str | None = None) -> str | None:
    """Return the text of the one question block, or None if there is no block, several, an empty one, or an answer."""
    if output.count(QUESTION_OPEN) != 1 or output.count(QUESTION_CLOSE) != 1:
        return None
    before, _, rest = output.partition(QUESTION_OPEN)
    question, closed, after = rest.partition(QUESTION_CLOSE)
    question = question.strip()
    if not closed or not any(character.isalnum() for character in question):
        return None
    if stated_answer(before + after) is not None or _holds_an_answer(question):
        return None
    return question if pattern is None or re.search(pattern, question, re.DOTALL) else None


def _holds_an_answer(question: str) -> bool:
    """A last line such as "A: 4" is one, unless it asks something, or a "B:" shows that it is an option or a datum."""
    last = question.rpartition("\n")[2].lstrip()
    if last.startswith("A:") and ("?" in last or _SECOND_LABEL.search(question)):
        question = question.replace("A:", "")  # a box in it still counts
    return stated_answer(question) is not None


def duplicate_key(question: str) -> str:
    """Return a key that is the same for questions that differ only in case or white space."""
    return " ".join(unicodedata.normalize("NFC", question).casefold().split())
