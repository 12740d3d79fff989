"""Works out the call that a data set's columns `code` and `input` mean."""

import ast
import builtins
from collections.abc import Iterator
from importlib import import_module

from diagevo.tasks.programs.questions import Program, expression_in, names_in
from diagevo.tasks.programs.values import parsed

_USUAL_MODULES = ("collections", "math", "itertools", "functools", "heapq", "bisect", "string", "operator", "typing")


def program_of(code: str, arguments: str, function: str | None, is_one_value: bool) -> Program:
    """Return the call that a data set's row means, or raise `ValueError` with the doubt."""
    tree = parsed(code)
    if not tree:  # running it gives the reason to drop it
        return Program(code, f"{function or 'f'}({arguments})")
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    used = {name for node in functions.values() for name in names_in(node) - {node.name}}
    entries = [function] if function else [name for name in functions if name not in used]
    entries = ["f"] if "f" in entries else entries
    if len(entries) != 1 or entries[0] not in functions or (not function and entries != ["f"] and "f" in functions):
        raise ValueError(f"it is not clear which of {list(functions)} to call. Name it in a column function_name")
    [name] = entries
    if function:  # LiveCodeBench's programs count on imports that they do not show
        code = "".join(_missing_imports(tree)) + code
    match expression_in(arguments):
        case ast.Call(ast.Name(called)) if called == name and function:  # as in LiveCodeBench
            return Program(code, arguments)
        case ast.Call(ast.Name(called)) if called == name or (called in functions and name != "f" and not function):
            raise ValueError("its input may be the whole call or an argument. Name the function in function_name")
    if is_one_value and len(functions[name].args.args) - len(functions[name].args.defaults) > 1:
        raise ValueError(f"its input is one JSON value, but {name} takes several. Write them as text, such as 1, 'a'")
    return Program(code, f"{name}({arguments})")


def _missing_imports(tree: ast.Module) -> Iterator[str]:
    nodes = list(ast.walk(tree))
    bound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    bound |= {getattr(node, part, None) or "" for node in nodes for part in ("name", "asname", "arg")}
    for name in sorted(names_in(tree) - bound - set(dir(builtins))):
        if name in _USUAL_MODULES:
            yield f"import {name}\n"
        elif module := next((each for each in _USUAL_MODULES if hasattr(import_module(each), name)), None):
            yield f"from {module} import {name}\n"
