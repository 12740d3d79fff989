"""Reads the challenger's output."""

import re

from diagevo.method.prompts import QUESTION_CLOSE, QUESTION_OPEN
from diagevo.tasks.grading.extraction import stated_answer

_SECOND_LABEL = re.compile(r"\bB\s*[:.)]")


def extract_question(output: str, pattern: str | None = None) -> str | None:
    """Return the text of the one question block, or None if the output has a `format_fault`."""
    return None if format_fault(output, pattern) else _parts(output)[1]


def split_questions(output: str, most: int) -> list[str]:
    """Return the first `most` whole question blocks, or the output as it is if it has none or only one is wanted."""
    blocks = re.findall(f"{QUESTION_OPEN}(?:(?!{QUESTION_OPEN}).)*?{QUESTION_CLOSE}", output, re.DOTALL)
    return blocks[:most] if blocks and most > 1 else [output]


def format_fault(output: str, pattern: str | None = None) -> str | None:
    """Return the first check that the output fails, as a key of `glossary.FORMAT_FAULTS`."""
    before, question, after = _parts(output)
    if QUESTION_OPEN not in output:
        return "no_block"
    if output.count(QUESTION_OPEN) > 1 or output.count(QUESTION_CLOSE) > 1:
        return "several_blocks"
    if QUESTION_CLOSE not in output.partition(QUESTION_OPEN)[2]:
        return "not_closed"
    if not any(character.isalnum() for character in question):
        return "empty"
    if stated_answer(before + after) is not None or _holds_an_answer(question):
        return "has_answer"
    return None if pattern is None or re.search(pattern, question, re.DOTALL) else "pattern"


def _parts(output: str) -> tuple[str, str, str]:
    before, _, rest = output.partition(QUESTION_OPEN)
    question, _, after = rest.partition(QUESTION_CLOSE)
    return before, question.strip(), after


def _holds_an_answer(question: str) -> bool:
    """A last line such as "A: 4" is one, unless it asks something, or a "B:" shows that it is an option or a datum."""
    last = question.rpartition("\n")[2].lstrip()
    if last.startswith("A:") and ("?" in last or _SECOND_LABEL.search(question)):
        question = question.replace("A:", "")  # a box in it still counts
    return stated_answer(question) is not None
