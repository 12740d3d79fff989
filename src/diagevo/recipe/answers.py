"""The recipe's `answers` section: where a response has its answer, and when two answers are the same."""

import re
import runpy
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path

from pydantic import field_validator

from diagevo.base.errors import DiagevoError, InputError
from diagevo.method.grading.extraction import answer_pattern, marked_answer
from diagevo.method.grading.text import same_text
from diagevo.method.settings import Settings, Text
from diagevo.method.voting import MATH, Grader

_BUILT_IN = {"math": MATH.equal, "text": same_text}


class Answers(Settings):
    pattern: Text | None = None
    equality: Text = "math"

    @field_validator("pattern")
    @classmethod
    def _has_one_group(cls, pattern: str | None) -> str | None:
        return pattern and answer_pattern(pattern).pattern

    @field_validator("equality")
    @classmethod
    def _names_a_function(cls, name: str) -> str:
        if name not in _BUILT_IN and not re.fullmatch(r"(.+\.py|[\w.]+):\w+", name):
            raise ValueError("must be math, text, or a function as FILE.py:NAME or MODULE:NAME")
        return name

    def grader(self) -> Grader:
        """This runs the user's module. Reading a recipe never does."""
        extract = partial(marked_answer, patterns=[answer_pattern(self.pattern)]) if self.pattern else MATH.extract
        return Grader(extract, _BUILT_IN.get(self.equality) or _users_equality(self.equality, Path.cwd()))


@cache
def _users_equality(name: str, folder: Path) -> Callable[[str, str], bool]:
    source, _, function_name = name.rpartition(":")
    try:
        is_file = source.endswith(".py")
        names = runpy.run_path(str(folder / Path(source).expanduser())) if is_file else vars(import_module(source))
    except Exception as error:
        raise InputError(f"answers.equality = {name!r} cannot be loaded: {error!r}") from None
    if not callable(function := names.get(function_name)):
        raise InputError(f"answers.equality = {name!r}: {source} has no function {function_name}.")

    def equal(a: str, b: str) -> bool:
        try:
            return a == b or bool(function(a, b))
        except Exception as error:  # calling them unequal would change votes and rewards unseen
            raise DiagevoError(
                f"{name} raised {error!r} for {a[:200]!r} and {b[:200]!r}. It must take any text that a model writes. "
                "Mend it, and the same command resumes."
            ) from None

    return equal
