"""Tells when two questions are the same."""

import json
import re
import unicodedata

from diagevo.method.problem import Problem
from diagevo.method.protocols import Task


def duplicate_key(question: str) -> str:
    """Return a key that ignores idle spaces. Case, indentation, line breaks and spaces near quotes may all matter."""
    text = unicodedata.normalize("NFC", question).replace("\N{NO-BREAK SPACE}", " ").strip()
    if not re.search(r"[`\"]|(?<!\w)'", text):
        text = re.sub(r"(?<=\S)[^\S\n]+", " ", text)
    return "\n".join(filter(None, map(str.rstrip, text.split("\n"))))


def problem_key(task: Task, problem: Problem) -> str:
    """To a checker, the same question with other columns is another problem."""
    key = duplicate_key(problem.question)
    return f"{key}\n{json.dumps(problem.info, sort_keys=True)}" if task.checks(problem) else key
