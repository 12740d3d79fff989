"""Gives a program's value as its label, if that value is the same in every run."""

from functools import lru_cache
from typing import Literal, NamedTuple, cast

from diagevo.tasks.programs.questions import MAX_PROGRAM_CHARACTERS, find_program
from diagevo.tasks.programs.sandbox import Sandbox
from diagevo.tasks.programs.values import MAX_VALUE_CHARACTERS, NO_VALUE, literal, spelling

ProgramReason = Literal["no_program", "program_failed", "unsupported", "not_deterministic", "over_limit", "no_value"]

MAX_FUEL = 5_000_000_000  # about a second
_FUEL_FOR_CHANCE = 10 * MAX_FUEL  # the rewritten program is slower
# These count orders as `guest/chance.py` does. Five items have 120.
_FEWEST_ORDERS, _MOST_ORDERS = 8, 120


class Outcome(NamedTuple):
    value: str | None = None  # its repr
    reason: ProgramReason | None = None  # why there is none


def run_program(code: str, call: str) -> str | None:
    """Run `code` in a sandbox, and return the repr of the expression `call`.

    The result is None if the program fails, is not deterministic, passes a limit, needs the operating system, or
    gives something that is not a Python literal.

        diagevo.run_program("def f(x): return x * 2", "f('ab')")  # "'abab'"
    """
    return outcome_of(code, call).value


def label_of(question: str) -> Outcome:
    """Run a question's program. One that returns None has most likely forgotten to return, and gets no label."""
    outcome = outcome_of(*program) if (program := find_program(question)) else Outcome(reason="no_program")
    return Outcome(reason="no_value") if outcome.value == "None" else outcome


@lru_cache(maxsize=1 << 15)
def outcome_of(code: str, call: str) -> Outcome:
    if len(code) + len(call) > MAX_PROGRAM_CHARACTERS:
        return Outcome(reason="over_limit")
    if not (code + call).isascii() and any("\ud800" <= each <= "\udfff" for each in code + call):
        return Outcome(reason="program_failed")  # half of a surrogate pair is not text
    sandbox = Sandbox()

    def run(order: int | None) -> tuple[Outcome, int]:
        reason, text, orders = sandbox.run(code, call.strip(), order, MAX_FUEL if order is None else _FUEL_FOR_CHANCE)
        if reason or len(text) > MAX_VALUE_CHARACTERS:
            return Outcome(reason=cast(ProgramReason, reason or "over_limit")), orders
        value = literal(text)
        return Outcome(reason="no_value") if value is NO_VALUE else Outcome(spelling(value)), orders

    outcome, _ = run(None)
    if outcome.reason:
        return outcome
    other, count = run(0)
    shuffles = range(-1, -_MOST_ORDERS, -1)
    further = shuffles if count > _MOST_ORDERS else [*shuffles[:_FEWEST_ORDERS], *range(1, count)] * (count > 1)
    for tried, order in enumerate(further):
        if other != outcome or (tried >= _FEWEST_ORDERS and sandbox.fuel_used > MAX_FUEL):
            break
        other, _ = run(order)
    if other.reason in ("unsupported", "over_limit"):
        return other
    return outcome if other == outcome else Outcome(reason="not_deterministic")
