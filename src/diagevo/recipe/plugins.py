"""Loads the functions that a recipe names, and calls them so that a failure says which one failed, and on what.

Reading a recipe never runs a plug-in. `rules` says what each kind of plug-in is given and must return.
"""

import asyncio
import re
import reprlib
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from inspect import iscoroutinefunction, signature
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn, TypeVar

from pydantic import AfterValidator

from diagevo.base.errors import InputError, SettingsError
from diagevo.base.files import sha256
from diagevo.base.secrets import for_logs

T = TypeVar("T")

TOOLS = "solver.tools"  # a list, whose plug-ins have keys such as `solver.tools[0]`
# The keys that take a plug-in, with the short names of the functions that diagevo brings.
BUILT_IN = {
    "task": {"reasoning_gym": "diagevo.tasks.gym:ReasoningGym"},
    "answers.equality": {
        "math": "diagevo:answers_equal",
        "text": "diagevo.tasks.grading.text:same_text",
        "python": "diagevo.tasks.programs.values:same_value",
    },
    "labels.rule": {
        "majority": "diagevo:majority_label",
        "gold": "diagevo:majority_label",  # of the rows that have no answer
        "teacher": "diagevo:majority_label",  # in the challenger's reward, where the teacher is not asked
        "execute": "diagevo.recipe.built_in:executed_label",
        "expression": "diagevo.recipe.built_in:expression_label",
    },
    "filter.rule": {"confidence": "diagevo:confidence_filter"},
    "targeting.rule": {"frequency": "diagevo:frequency_targeting"},
    "challenger.reward": {"diagevo": "diagevo:diagevo_reward", "r_zero": "diagevo:r_zero_reward"},
    "solver.reward": {"label": "diagevo:solver_reward", "random": "diagevo.recipe.built_in:random_reward"},
    "diagnosis.steps": {},
    TOOLS: {"python": "diagevo.tasks.programs.python_tool:python"},
}
# The solver's reward takes keywords, which depend on the curriculum.
_ARGUMENTS = {
    "answers.equality": ("a", "b"),
    **dict.fromkeys(("labels.rule", "filter.rule"), ("question", "tally")),
    "targeting.rule": ("memory", "rng"),
    "challenger.reward": ("questions", "tallies", "context"),
    "diagnosis.steps": (),
}
FAILURE = "failure.txt"  # beside a run's copy of a plug-in that has failed

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 400
_SHORT.maxlist, _SHORT.maxdict = 8, 16
_copies: dict[str, Path] = {}


class PluginError(SettingsError):
    pass


def names_a_plugin(key: str) -> AfterValidator:
    def check(name: str) -> str:
        if name not in BUILT_IN[key] and not re.fullmatch(r"(.+\.py|\w[\w.]*):\w+", name):
            raise ValueError(f"must be {', '.join([*BUILT_IN[key], 'FILE.py:NAME'])} or MODULE:NAME")
        return short_name(key, name)

    return AfterValidator(check)


def short_name(key: str, name: str) -> str:
    """Return the short name of a built-in rule that is named by its path, so that both names mean the same."""
    module, _, attribute = name.rpartition(":")
    if module.partition(".")[0] == "diagevo" and not module.endswith(".py"):
        for short, path in BUILT_IN[key].items():
            if path.endswith(f":{attribute}"):
                return short
    return name


def setting_of(key: str) -> str:
    return key.partition("[")[0]


def use_copies(copies: Mapping[str, Path]) -> None:
    """Load these plug-ins from a run's copies, so that every process runs the same code for the whole run."""
    _copies.clear()
    _copies.update(copies)


def copies_in_use() -> dict[str, Path]:
    return dict(_copies)


def code_hash(name: str) -> str | None:
    """Return the hash of the file that a plug-in is loaded from."""
    file = _copies.get(name) or source_file(name)
    return sha256(file) if file else None


def source_file(name: str) -> Path | None:
    """Return the file that holds a user's plug-in, or None if there is none."""
    source = name.rpartition(":")[0]
    with suppress(ImportError, OSError, RuntimeError, ValueError):
        if not source.endswith(".py"):
            source = getattr(find_spec(source), "origin", None) or ""
        return path if (path := Path(source).expanduser()).is_file() else None
    return None


def load(key: str, name: str) -> Any:
    """Return the function or class that `name` stands for. This runs its file."""
    source, _, attribute = BUILT_IN[setting_of(key)].get(name, name).rpartition(":")
    file = _copies.get(name) or source_file(name) if source.endswith(".py") else None
    if source.endswith(".py") and file is None:
        raise InputError(f"{key} = {name!r} cannot be loaded: {source} does not exist.")
    try:
        module = _run_file(file, file.read_bytes(), Path(source).expanduser()) if file else import_module(source)
    except (Exception, SystemExit) as error:
        raise InputError(f"{key} = {name!r} cannot be loaded: {error!r}\n{_traceback(error)}") from None
    if not callable(found := getattr(module, attribute, None)):
        raise InputError(f"{key} = {name!r}: {source} has no function or class {attribute}.")
    if (names := _ARGUMENTS.get(key)) is not None:
        try:
            signature(found).bind(*names)
        except ValueError:  # it is not written in Python, and has no signature
            pass
        except TypeError as error:
            raise InputError(f"{key} = {name!r} is called as {attribute}({', '.join(names)}): {error}.") from None
    return found


@cache
def _run_file(file: Path, code: bytes, original: Path) -> ModuleType:
    module = ModuleType(f"diagevo_plugin_{_run_file.cache_info().misses}")
    module.__file__ = str(original.absolute())  # so that a copy finds the data beside the original
    sys.modules[module.__name__] = module  # dataclasses look their module up
    exec(compile(code, file, "exec"), vars(module))
    return module


class Plugin:
    """A function that a recipe names. A user's is called under guard; a failure of a built-in one is our bug."""

    def __init__(self, key: str, name: str, function: Callable[..., Any] | None = None, advice: str = "") -> None:
        self._key, self._name, self._function = key, name, _blocking(function or load(key, name))
        self._advice = advice

    def call(self, accept: Callable[[Any], T], /, *arguments: Any, **keywords: Any) -> T:
        """Call it, and pass the result through `accept`, which raises a ValueError that says what it must be."""
        if self._name in BUILT_IN[self._key]:
            return accept(self._function(*arguments, **keywords))
        given = [*(("", each) for each in arguments), *((f"{name}=", each) for name, each in keywords.items())]
        try:
            result = self._function(*arguments, **keywords)
        except PluginError:  # of another plug-in that this one called
            raise
        except (Exception, SystemExit) as error:
            self._fail(f"raised {error!r}", given, _traceback(error))
        try:
            return accept(result)
        except (ValueError, TypeError) as error:
            self._fail(f"returned {_SHORT.repr(result)}, but {error}", given, "")

    def _fail(self, what: str, given: list[tuple[str, Any]], trace: str) -> NoReturn:
        head = f"The plug-in {self._name} ({self._key}) {what}."
        hidden = ("completion_ids=", "trainer_state=", "log_")  # TRL's own, which would bury the rest
        shown = [f"  {name}{_SHORT.repr(each)}"[:600] for name, each in given if not name.startswith(hidden)]
        lines = [head, "Its input was:", *shown, trace, self._advice]
        if copy := _copies.get(self._name):
            # This file also tells the next attempt that the plug-in may change.
            whole = for_logs("\n".join([head, *(f"{name}{each!r}" for name, each in given), trace]))
            copy.with_name(FAILURE).write_text(whole, encoding="utf-8", errors="backslashreplace")
            lines += [
                f"The whole input is in {copy.with_name(FAILURE)}.",
                f"Mend {self._name.rpartition(':')[0]}, and the same command resumes.",
            ]
        raise PluginError("\n".join(filter(None, lines))) from None


def text_or_none(meaning: str, result: Any) -> str | None:
    if result is None:
        return None
    if not isinstance(result, str) or not result.strip():
        raise ValueError(f"it must return {meaning}, or None")
    return result.encode().decode()  # half of a surrogate pair could not be stored


def drop_reason(result: Any) -> str | None:
    if result == "kept":
        raise ValueError("it must return None to keep a question")
    return text_or_none("the reason to drop the question as text", result)


def _blocking(function: Callable[..., Any]) -> Callable[..., Any]:
    """TRL takes asynchronous reward functions, so every plug-in may be one."""
    if iscoroutinefunction(function):
        return lambda *arguments, **keywords: asyncio.run(function(*arguments, **keywords))
    return function


def _traceback(error: BaseException) -> str:
    """Format the traceback from the user's code on."""
    below_the_call = error.__traceback__ and error.__traceback__.tb_next
    return "".join(traceback.format_exception(type(error), error, below_the_call)).rstrip()
