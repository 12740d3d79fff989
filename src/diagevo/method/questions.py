"""Tells when two questions are the same."""

import json
import unicodedata

from diagevo.method.problem import Problem
from diagevo.method.protocols import Task


def duplicate_key(question: str) -> str:
    """Return a key that is the same for questions that differ only in case or white space."""
    return " ".join(unicodedata.normalize("NFC", question).casefold().split())


def problem_key(task: Task, problem: Problem) -> str:
    """To a checker, the same question with other columns is another problem."""
    key = duplicate_key(problem.question)
    return f"{key}\n{json.dumps(problem.info, sort_keys=True)}" if task.checks(problem) else key
