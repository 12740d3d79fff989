"""Runs inside the sandbox, where only the standard library exists. `sandbox.py` builds it in at any change."""

import ast
import importlib
import io
import sys
import types
from typing import Any

from . import chance

# The sandbox has no files, so a module is there only if the build imported it. These also import the second group.
_MODULES = (
    "__future__ abc ast base64 binascii bisect calendar cmath collections collections.abc contextlib copy csv "
    "dataclasses datetime decimal difflib enum fnmatch fractions functools graphlib hashlib heapq html io ipaddress "
    "itertools json keyword math numbers operator pprint queue re statistics string sys textwrap types typing "
    "unicodedata urllib.parse warnings"
)
_INDIRECT = "_strptime linecache encodings.ascii encodings.latin_1 encodings.unicode_escape encodings.utf_16"
for _name in f"{_MODULES} {_INDIRECT}".split():
    importlib.import_module(_name)
_ALLOWED = frozenset(_MODULES.split())
_OF_THIS_MACHINE = ("ssize_t", "C long", "C int", "index-sized", "Stack overflow")


class _Discarded(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)


def _note_exception(_code: object, _offset: int, error: BaseException) -> None:
    """A program may catch an exception that only the sandbox raises, and go on to a value that is not Python's."""
    if isinstance(error, ImportError | OSError):
        chance.refusals.append("unsupported")
    elif isinstance(error, MemoryError) or (
        isinstance(error, OverflowError | RecursionError) and any(part in str(error) for part in _OF_THIS_MACHINE)
    ):
        chance.refusals.append("over_limit")


if sys.platform == "wasi":
    sys.stdout = sys.stderr = _Discarded()
    sys.maxsize = 2**63 - 1  # as on the machines that people use. WebAssembly has 32 bits.
    sys.monitoring.use_tool_id(0, "diagevo")
    sys.monitoring.register_callback(0, sys.monitoring.events.RAISE, _note_exception)


class WitWorld:
    def run(self, code: str, call: str, order: int | None) -> tuple[str, str, int]:
        """Return the reason to drop the program or "", the repr of its value, and how many orders its sets have.

        Without an `order`, the program runs as it is. With one, it runs under `chance`.
        """
        module = sys.modules["__main__"] = types.ModuleType("__main__")
        system: Any = sys
        system.monitoring.set_events(0, system.monitoring.events.RAISE)
        sys.setrecursionlimit(1000)
        try:
            compiled = compile if order is None else chance.start(order, _ALLOWED)
            statements, expression = compiled(code, "<string>", "exec"), compiled(call, "<string>", "eval")
            exec(statements, vars(module))
            value = eval(expression, vars(module))
            orders = chance.orders()
            text = repr(value)
            reason = "" if order is not None or _spells(text, value) else "no_value"
            return next(iter(chance.refusals), reason), text, orders
        except BaseException as error:
            reason = "over_limit" if isinstance(error, RecursionError) else "program_failed"
            return next(iter(chance.refusals), reason), "", 0


def _spells(text: str, value: object) -> bool:
    try:
        return bool(ast.literal_eval(text) == value)
    except (ValueError, SyntaxError):
        return False
