"""Answers that are Python values: how they are found in a response, compared and written."""

import ast
import re
import warnings
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from diagevo.tasks.grading.syntax import group_end
from diagevo.tasks.grading.turns import first_answer, own_turn

MAX_VALUE_CHARACTERS = 2000
NO_VALUE: Any = object()  # None is a value

_BOX = re.compile(r"\\boxed\s{0,20}\{")
_WRAPPER = re.compile(r"\\(?:text(?:tt|rm|bf)?|math(?:tt|rm|bf)|operatorname)\s*\{((?:[^{}\\]|\\.)*)\}")
_LATEX = re.compile(r"\\(?:left|right)\b|\\[,;!]|\\([{}_%&#$ ])")
_LATEX_IN_STRING = re.compile(r"\\(?:text\w{0,2}\{|math\w{2}\{|[{}_%&#$ ])")
_TYPESET = {"~": " ", "\xa0": " ", "\u2212": "-", "\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"'}
_STRING_OR_SIGN = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|.""")


def parsed(source: str) -> ast.Module | None:
    """Parse Python without running it. Return None if it is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about a model's backslashes
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def literal(text: str) -> Any:
    """Return the value that a Python literal spells, or `NO_VALUE`."""
    tree = parsed(text.strip()) if len(text) <= MAX_VALUE_CHARACTERS else None
    if not tree or len(tree.body) != 1 or not isinstance(tree.body[0], ast.Expr):
        return NO_VALUE
    if any(isinstance(node, ast.Constant) and node.value is ... for node in ast.walk(tree)):
        return NO_VALUE  # it is how Python prints a list that holds itself, and how a model trails off
    try:
        return ast.literal_eval(tree.body[0].value)
    except (ValueError, TypeError, OverflowError, RecursionError):
        return NO_VALUE


def spelling(value: Any) -> str:
    """Return the value's repr, with each set sorted, because CPython's order changes from process to process."""
    if isinstance(value, set) and value:
        are_numbers = all(isinstance(item, int | float) for item in value)
        return "{" + ", ".join(map(spelling, sorted(value, key=None if are_numbers else spelling))) + "}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {spelling(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(spelling, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return repr(value)


def same_value(a: str, b: str) -> bool:
    """Compare as Python's == does, except that True is not 1. What is no literal equals only the same text."""
    x, y = _answer_value(a), _answer_value(b)
    return a == b if x is NO_VALUE or y is NO_VALUE else bool(_with_truths_apart(x) == _with_truths_apart(y))


def _with_truths_apart(value: Any) -> Any:
    if isinstance(value, dict):
        return {_with_truths_apart(key): _with_truths_apart(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return type(value)(map(_with_truths_apart, value))
    return (bool, value) if isinstance(value, bool) else value


@lru_cache(maxsize=4096)
def _answer_value(answer: str) -> Any:
    """Models that are asked for a box dress the value in LaTeX. A literal without its commands is never changed."""
    if len(answer) > MAX_VALUE_CHARACTERS:
        return NO_VALUE
    value = literal(answer)
    if value is not NO_VALUE and not _LATEX_IN_STRING.search(answer.replace("\\\\", "")):
        return value
    bare = _LATEX.sub(r"\1", _WRAPPER.sub(r"\1", answer)).strip().strip("$`")
    if (value := literal(bare)) is not NO_VALUE:
        return value
    return literal(_STRING_OR_SIGN.sub(lambda found: _TYPESET.get(found[0], found[0]), bare))


def python_answer(response: str, pattern: re.Pattern[str] | None = None) -> str | None:
    """Return what the last box of the model's own turn holds, or the last match of `pattern`."""
    return first_answer(own_turn(response)[0], partial(_last_match, pattern) if pattern else _last_box)


def _last_match(pattern: re.Pattern[str], text: str) -> str | None:
    return next((match.strip() or None for match in reversed(pattern.findall(text))), None)


def _last_box(text: str) -> str | None:
    if not (boxes := list(_BOX.finditer(text))):
        return None
    rest = text[boxes[-1].end() :][: MAX_VALUE_CHARACTERS + 1]
    for brace in islice(re.finditer("}", rest), 100):  # a string may hold braces that do not pair up
        if _answer_value(content := rest[: brace.start()].strip()) is not NO_VALUE:
            return content
    return None if (end := group_end(rest, 0)) is None else rest[:end].strip() or None
