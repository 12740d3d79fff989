"""Answers that are not mathematics: words, Python values, and the letters of a choice."""

from dataclasses import dataclass
from functools import partial

from diagevo.tasks.grading.extraction import answer_pattern
from diagevo.tasks.grading.statements import chosen_letter, stated_text
from diagevo.tasks.grading.text import same_text
from diagevo.tasks.grading.turns import first_answer, own_turn
from diagevo.tasks.programs.values import python_answer, same_value
from diagevo.tasks.task import Task


class TextAnswers(Task):
    def answers_equal(self, a: str, b: str) -> bool:
        return same_text(a, b)


class PythonValues(Task):
    def extract_answer(self, response: str) -> str | None:
        """Here None and a lone brace in a string are answers."""
        pattern = self.task_settings.answer_pattern
        return python_answer(response, answer_pattern(pattern) if pattern else None)

    def answers_equal(self, a: str, b: str) -> bool:
        return same_value(a, b)


class StatedText(TextAnswers):
    """A benchmark's answer in words, which need not stand in a box."""

    def extract_answer(self, response: str) -> str | None:
        return first_answer(own_turn(response)[0], stated_text)


@dataclass
class Choice(TextAnswers):
    options: tuple[str, ...]

    def extract_answer(self, response: str) -> str | None:
        return first_answer(own_turn(response)[0], partial(chosen_letter, options=self.options))
