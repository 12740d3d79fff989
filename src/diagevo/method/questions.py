"""Reads the challenger's output."""

import re
import unicodedata

from diagevo.method.grading.extraction import extract_answer
from diagevo.method.prompts import QUESTION_CLOSE, QUESTION_OPEN


def extract_question(output: str, pattern: str | None = None) -> str | None:
    """The text of the one question block. None for the wrong format: no block, several, an empty one, or an answer."""
    if output.count(QUESTION_OPEN) != 1 or output.count(QUESTION_CLOSE) != 1 or extract_answer(output) is not None:
        return None
    question, closed, _ = output.partition(QUESTION_OPEN)[2].partition(QUESTION_CLOSE)
    question = question.strip()
    if not closed or not any(character.isalnum() for character in question):
        return None
    return question if pattern is None or re.search(pattern, question, re.DOTALL) else None


def duplicate_key(question: str) -> str:
    """Equal for questions that differ only in case or white space."""
    return " ".join(unicodedata.normalize("NFC", question).casefold().split())
