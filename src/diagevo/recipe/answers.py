"""The recipe's `answers` section: where a response has its answer, and when two answers are the same."""

from functools import partial
from typing import Annotated

from pydantic import field_validator

from diagevo.method.grading.extraction import answer_pattern, marked_answer
from diagevo.method.settings import Settings, Text
from diagevo.method.voting import MATH, Grader
from diagevo.recipe.plugins import BUILT_IN, Plugin, load, names_a_plugin


class Answers(Settings):
    pattern: Text | None = None
    r"""A regular expression whose one group, at its last match, is the answer. Null takes the last `\boxed{}`."""
    equality: Annotated[str, names_a_plugin("answers.equality")] = "math"
    """When two answers are the same: `math`, `text` or a plug-in."""

    @field_validator("pattern")
    @classmethod
    def _has_one_group(cls, pattern: str | None) -> str | None:
        return pattern and answer_pattern(pattern).pattern

    def grader(self) -> Grader:
        """Return how answers are found and compared. This loads the user's plug-in, if there is one."""
        extract = partial(marked_answer, patterns=[answer_pattern(self.pattern)]) if self.pattern else MATH.extract
        if self.equality in BUILT_IN["answers.equality"]:
            return Grader(extract, load("answers.equality", self.equality))
        plugin = Plugin("answers.equality", self.equality)
        return Grader(extract, lambda a, b: a == b or plugin.call(bool, a, b))
