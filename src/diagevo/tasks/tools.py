"""Runs the solver's calls of tools. Whatever goes wrong in a call is its result, and never stops a run."""

import ast
import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache, cached_property
from inspect import iscoroutine, signature
from typing import Any

from pydantic import ValidationError, validate_call

from diagevo.base.errors import DiagevoError, InputError
from diagevo.base.secrets import for_logs
from diagevo.method.protocols import ToolResult
from diagevo.method.transcripts import ERROR, as_text
from diagevo.tasks.programs.python_tool import CallError, python
from diagevo.tasks.programs.values import parsed
from diagevo.tasks.settings import ToolUse

_LONGEST_ERROR = 300
_PARSING = threading.Lock()  # Python 3.11's parser is not safe in several threads


class Toolbox:
    """`remake` gives another process the same tools, because a plug-in's functions cannot be pickled."""

    def __init__(self, functions: Sequence[Any], settings: ToolUse, remake: Callable[[], Any] | None = None) -> None:
        if others := [each for each in functions if not (callable(each) and hasattr(each, "__name__"))]:
            raise InputError(f"A tool must be a function or a method, and {others[0]!r} is neither.")
        self.functions = {each.__name__: each for each in functions}
        if len(self.functions) < len(set(functions)):
            raise InputError(f"Two tools have the same name: {', '.join(each.__name__ for each in functions)}.")
        self.max_calls, self._settings, self._remake = settings.max_calls, settings, remake
        self._threads = ThreadPoolExecutor(settings.concurrency)
        self._validating: Any = cache(validate_call)  # building a validator takes longer than most calls

    @property
    def has_users_functions(self) -> bool:
        return any(each is not python for each in self.functions.values())

    def __reduce__(self) -> tuple[Any, ...]:
        return self._remake, ()

    @cached_property
    def schemas(self) -> list[dict[str, Any]]:
        from transformers.utils import get_json_schema  # slow to import

        schemas = []
        for name, function in self.functions.items():
            try:
                schemas.append(get_json_schema(function))
                self._validating(function)
            except Exception as error:
                raise InputError(
                    f"The tool {name} needs a type for each argument, and a docstring that describes each under "
                    f"'Args:'. {error}"
                ) from None
        return schemas

    @cached_property
    def _listed(self) -> str:
        return ", ".join(f"{name}({', '.join(signature(each).parameters)})" for name, each in self.functions.items())

    def arguments_of(self, call: str) -> tuple[str, dict[str, Any]]:
        """Return the tool's name and its arguments by their names. Nothing in a call is evaluated but literals."""
        with _PARSING:
            tree = parsed(call.strip())
        match tree:
            case ast.Module([ast.Expr(ast.Call(ast.Name(name), by_place, by_name))]):
                if name not in self.functions:
                    raise CallError(f"there is no tool {name}. The tools are: {self._listed}")
            case _:
                raise CallError(f"this call cannot be read. The tools are: {self._listed}")
        try:
            named: dict[Any, Any] = {each.arg: ast.literal_eval(each.value) for each in by_name}
            values = list(map(ast.literal_eval, by_place))
        except (ValueError, TypeError):
            raise CallError("an argument is not a literal value, such as a number or a text in quotes") from None
        try:
            return name, dict(signature(self.functions[name]).bind(*values, **named).arguments)
        except TypeError as error:
            raise CallError(f"{name}: {error}") from None

    def start(self, calls: Sequence[str]) -> "Future[list[ToolResult]]":
        """Run one turn's calls in their order, beside those of other responses."""
        return self._threads.submit(lambda: list(map(self._result, calls)))

    def _result(self, call: str) -> ToolResult:
        limit, failed = self._settings.max_output_characters, False
        try:
            name, arguments = self.arguments_of(call)
            text = str(self._in_time(self.functions[name], arguments))
        except DiagevoError:  # our sandbox does not start, which is no fault of the call
            raise
        except (Exception, SystemExit) as error:
            text, limit, failed = ERROR + for_logs(_described(error)), min(limit, _LONGEST_ERROR), True
        if len(text) > limit:
            text = f"{text[:limit]} [{len(text) - limit:,} more characters]"
        return ToolResult(as_text(text.encode(errors="replace").decode()), failed)

    def _in_time(self, function: Any, arguments: dict[str, Any]) -> object:
        """Python cannot stop a thread, so a call that takes too long is left to itself."""
        outcome: Future[object] = Future()

        def run() -> None:
            try:
                result = self._validating(function)(**arguments)
                outcome.set_result(asyncio.run(result) if iscoroutine(result) else result)
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        # The sandbox counts steps, which a busy machine does not change.
        if not wait([outcome], None if function is python else self._settings.timeout_seconds).done:
            raise CallError(f"no result within {self._settings.timeout_seconds:g} seconds")
        return outcome.result()


def _described(error: BaseException) -> str:
    if isinstance(error, ValidationError):
        return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
    return str(error) if isinstance(error, CallError) else f"{type(error).__name__}: {error}"
