"""Runs a model's program in Monty, an interpreter in another process that has no files, network or environment."""

import ast
import atexit
import sys
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

from diagevo.base.errors import DiagevoError
from diagevo.tasks.programs import fidelity
from diagevo.tasks.programs.questions import MAX_PROGRAM_CHARACTERS, find_program
from diagevo.tasks.programs.values import MAX_VALUE_CHARACTERS, NO_VALUE, literal, parsed, spelling

ProgramReason = Literal["no_program", "program_failed", "unsupported", "not_deterministic", "over_limit", "no_value"]

MAX_SECONDS, MAX_BYTES, MAX_DEPTH = 1.0, 1 << 26, 500
_SECONDS_FOR_A_HUNG_WORKER = 300


class Outcome(NamedTuple):
    value: str | None = None  # its repr
    reason: ProgramReason | None = None  # why there is none


def run_program(code: str, call: str) -> str | None:
    """Run `code` in a sandbox, and return the repr of the expression `call`.

    The result is None if the program fails, is not deterministic, passes a limit, needs what the sandbox lacks, or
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
    try:
        return Outcome(_value(code, call))
    except fidelity.RefusedError as refusal:
        return Outcome(reason=refusal.args[0])
    except RecursionError:  # it is nested too deeply to be rewritten
        return Outcome(reason="over_limit")


def _value(code: str, call: str) -> str:
    if len(code) + len(call) > MAX_PROGRAM_CHARACTERS:
        raise fidelity.RefusedError("over_limit")
    match parsed(code), parsed(call.strip()):
        case ast.Module() as tree, ast.Module([ast.Expr(value)]):
            tree.body.append(ast.Expr(ast.Call(ast.Name("_repr_", ast.Load()), [value], [])))
        case _:
            raise fidelity.RefusedError("program_failed")
    fidelity.check(tree)
    orders = fidelity.SET_ORDERS if fidelity.may_use_sets(tree) else fidelity.SET_ORDERS[:1]
    source = ast.unparse(ast.fix_missing_locations(fidelity.Rewriter().visit(tree)))
    values = {_run(fidelity.prelude(orders[0]), source)}
    if len(orders) > 1:
        ordered = ast.unparse(fidelity.SetOrderer().visit(ast.parse(source)))
        values.update(_run(fidelity.prelude(order), ordered) for order in orders)
    if len(values) > 1:
        raise fidelity.RefusedError("not_deterministic")
    return values.pop()


def _run(prelude: str, source: str) -> str:
    from pydantic_monty import MontyCrashedError, MontyError

    doubtful = []

    def caught(kind: str | None, message: str) -> None:
        if not fidelity.is_as_in_cpython(f"{kind}: {message}"):
            doubtful.append(message)

    limits = {"max_feed_duration_secs": MAX_SECONDS, "max_memory": MAX_BYTES, "max_recursion_depth": MAX_DEPTH}
    with _pool().checkout(limits=limits) as session:
        session.feed_run(prelude)
        try:
            text = session.feed_run(source, external_lookup={"_caught": caught}, print_callback=lambda *_: None)
        except MontyCrashedError:
            raise fidelity.RefusedError("over_limit") from None
        except MontyError as error:
            if isinstance(cause := error.exception(), TimeoutError | MemoryError | RecursionError):
                raise fidelity.RefusedError("over_limit") from None
            lacks = doubtful or fidelity.is_lacking(cause)
            raise fidelity.RefusedError("unsupported" if lacks else "program_failed") from None
    if doubtful:
        raise fidelity.RefusedError("unsupported")
    if len(text := str(text)) > MAX_VALUE_CHARACTERS:
        raise fidelity.RefusedError("over_limit")
    if (value := literal(text)) is NO_VALUE:
        raise fidelity.RefusedError("no_value")
    if " object at 0x" in text:
        raise fidelity.RefusedError("not_deterministic")
    return spelling(value)


@cache
def _pool() -> Any:
    from pydantic_monty import Monty

    # CPU time, so that a busy machine changes no label. Monty measures it only on Linux.
    clock: Any = "cpu" if sys.platform == "linux" else "wall"
    try:
        pool = Monty(max_processes=1, request_timeout=_SECONDS_FOR_A_HUNG_WORKER, execution_clock=clock).__enter__()
    except (OSError, RuntimeError) as error:
        raise DiagevoError(f"The sandbox for programs does not start: {error}") from None
    atexit.register(pool.__exit__, None, None, None)
    return pool
