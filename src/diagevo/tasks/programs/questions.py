"""Finds the program and its call in a question, and writes the question that asks for the call's value."""

import ast
import re
import textwrap
from typing import NamedTuple

from diagevo.tasks.programs.values import parsed

MAX_PROGRAM_CHARACTERS = 20_000

_FENCE = re.compile(r"^[ \t]*```[\w ]*\n(.*?)^[ \t]*```[ \t]*$", re.DOTALL | re.MULTILINE)
_CODE_START = re.compile(r"^(?:def|class|import|from) ", re.MULTILINE)
_MAX_LINES_OF_PROSE = 8


class Program(NamedTuple):
    code: str
    call: str

    @property
    def question(self) -> str:
        return f"```python\n{self.code}\n```\nWhat does `{self.call}` return?"


def find_program(text: str) -> Program | None:
    """Return the code and its one call, which ends the code or stands in the words around it. Comments are dropped."""
    if len(text) > MAX_PROGRAM_CHARACTERS:
        return None
    tree, prose = _code_and_prose(text)
    if not tree or not tree.body:
        return None
    defined = {node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    try:
        if last := _asked_in(tree.body[-1]):
            tree.body.pop()
        calls = {ast.unparse(call) for call in ([last] if last else []) + _calls_in(prose, defined)}
        # With a second call, it is not clear which one is asked about.
        if len(calls) != 1 or not tree.body or any(map(_prints, tree.body[-1:] if last else ())):
            return None
        return Program(ast.unparse(tree), calls.pop())
    except (RecursionError, ValueError):
        return None


def _code_and_prose(text: str) -> tuple[ast.Module | None, str]:
    if blocks := _FENCE.findall(text):
        return parsed("\n".join(map(textwrap.dedent, blocks))), _FENCE.sub("", text)
    if whole := parsed(text):
        return whole, ""
    start = found.start() if (found := _CODE_START.search(text)) else len(text)
    lines = text[start:].splitlines()
    for end in reversed(range(len(lines) + 1)[-_MAX_LINES_OF_PROSE:]):
        is_cut_inside = end < len(lines) and lines[end][:1].isspace()  # what is left would be another function
        if not is_cut_inside and (tree := parsed("\n".join(lines[:end]))):
            return tree, "\n".join([text[:start], *lines[end:]])
    return None, ""


def _asked_in(statement: ast.stmt) -> ast.expr | None:
    match statement:
        case ast.Expr(ast.Call(ast.Name("print"), [printed], [])):
            return printed
        case ast.Expr(ast.Call() as call) | ast.AnnAssign(annotation=ast.Call() as call, value=None):  # Call: f(1)
            return call
        case ast.Assert(ast.Compare(ast.Call() as call, [ast.Eq()])):
            return call
    return None


def _prints(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Name("print"))):
            return True
    return False


def _calls_in(prose: str, defined: set[str]) -> list[ast.expr]:
    """Return the expressions in backticks that call the code, or else the bare calls of it."""
    if not defined:
        return []
    a_call = re.compile(rf"(?<![\w.])(?:\w+\()*(?:{'|'.join(defined)})\(")
    # A value may hold backticks of its own.
    if (asked := re.search(r"What does `(.+)` return\?", prose)) and (found := _expression(asked[1])):
        return [found]
    quoted = (_expression(span) for span in re.findall(r"`([^`\n]+)`", prose) if a_call.search(span))
    if calls := list(filter(None, quoted)):
        return calls
    end = 0
    for start in (match.start() for match in a_call.finditer(prose)):
        for bracket in list(re.finditer(r"\)", prose[start:]))[:50] if start >= end else ():
            if found := _expression(prose[start : start + bracket.end()]):
                calls, end = [*calls, found], start + bracket.end()
                break
    return calls


def _expression(text: str) -> ast.expr | None:
    match parsed(text.strip()):
        case ast.Module([ast.Expr(value) as statement]):
            return _asked_in(statement) or value
    return None
