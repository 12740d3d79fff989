"""Rewrites a program so that the sandbox gives CPython's value or none, and never another.

The sandbox is another interpreter. It runs generators at once, keeps sets in the order of insertion, ignores some
special methods, and raises ordinary exceptions for what it lacks, which a program could catch.
"""

import ast
import builtins
import re
from typing import Any

# A program that uses a set runs once with each of these orders. If its values differ, so would CPython's.
SET_ORDERS = ("items", "items[::-1]", "items[len(items) // 2 :] + items[: len(items) // 2]", "items[1::2] + items[::2]")

_MODULES = {"bisect", "collections", "copy", "functools", "itertools", "math", "typing"}
_UNREPEATABLE = {"random", "secrets", "time", "datetime", "uuid", "id", "hash"}
_INTROSPECTION = {"hasattr", "getattr", "dir", "vars", "globals", "locals", "eval", "exec", "compile", "__import__"}
_TYPES = {"str", "list", "dict", "set", "tuple", "int", "float", "bool", "bytes"}
_AS_IN_CPYTHON = re.compile(
    r"(KeyError|IndexError|ZeroDivisionError|StopIteration|AssertionError):.*"
    r"|ValueError: (invalid literal|could not convert string|.*not found|.*not in \w+|.*empty|.*to unpack)[ -~]*",
    re.DOTALL,
)

_PRELUDE = """
import itertools as _tools
def enumerate(iterable, start=0):
    return map(lambda item, number: (number, item), iterable, _tools.count(start))
def zip(*iterables):
    return map(lambda *items: items, *iterables) if iterables else iter([])
_reversed = reversed
def reversed(items):
    if not isinstance(items, list):
        return iter(_reversed(items))
    return map(lambda place: items[place], _tools.takewhile(lambda place: place < len(items), range(len(items))[::-1]))
def _delete(holder, key):
    (holder if isinstance(holder, (list, dict)) else None).pop(key)
def _in_order(value):
    if not isinstance(value, (set, frozenset)):
        return value
    items = sorted(value, key=repr)
    if isinstance(value, frozenset):
        return frozenset(ORDER)
    value.clear()
    value.update(ORDER)
    return value
"""
_BUILT_INS_IN_PRELUDE = re.compile(r"\b(map|iter|list|dict|set|frozenset|str|len|range|sorted|repr|isinstance)\b")


class RefusedError(Exception):
    """Its argument is the reason to drop the program."""


def is_as_in_cpython(exception: str) -> bool:
    """Return whether CPython raises this exception too. Any other may only say what the sandbox lacks."""
    return bool(_AS_IN_CPYTHON.fullmatch(exception))


def is_lacking(error: BaseException) -> bool:
    """Return whether an exception that ended a program says that the sandbox lacks something."""
    if isinstance(error, AttributeError) and (names := re.findall(r"'(\w+)'", str(error)))[1:] and names[0] in _TYPES:
        return hasattr(getattr(builtins, names[0]), names[1])
    return isinstance(error, NotImplementedError | ImportError | PermissionError)


def prelude(set_order: str) -> str:
    """Return what a rewritten program needs. A program may use `list` or `len` as a name of its own."""
    saved = "".join(f"_{name}_ = {name}\n" for name in sorted(set(_BUILT_INS_IN_PRELUDE.findall(_PRELUDE))))
    return saved + _BUILT_INS_IN_PRELUDE.sub(r"_\1_", _PRELUDE.replace("ORDER", set_order))


def may_use_sets(tree: ast.AST) -> bool:
    nodes = list(ast.walk(tree))
    names = {getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes}
    combines_views = names & {"keys", "items"} and any(
        isinstance(node, ast.BitAnd | ast.BitOr | ast.BitXor | ast.Sub) for node in nodes
    )
    return bool(combines_views or names & {"set", "frozenset"}) or any(
        isinstance(node, ast.Set | ast.SetComp) for node in nodes
    )


def check(tree: ast.AST) -> None:
    """Raise `RefusedError` for what no rewriting can make safe."""
    nodes = list(ast.walk(tree))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    own = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    own |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    own |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    called = {node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
    used = ({node.id for node in names} - own) | (called & (_INTROSPECTION | {"id", "hash"}))
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)}
    if (modules | (used & {"id", "hash"})) & _UNREPEATABLE or any(map(_compares_identities, nodes)):
        raise RefusedError("not_deterministic")
    special = {name for name in own | {getattr(node, "attr", "") for node in nodes} if name.startswith("__")}
    if modules - _MODULES or used & _INTROSPECTION or special - {"__init__", "__name__"}:
        raise RefusedError("unsupported")


def _compares_identities(node: ast.AST) -> bool:
    """Whether two equal numbers or strings are one object is up to the interpreter."""
    if not isinstance(node, ast.Compare) or not any(isinstance(op, ast.Is | ast.IsNot) for op in node.ops):
        return False
    return not {"None", "True", "False", *_TYPES} & {ast.unparse(side) for side in (node.left, *node.comparators)}


def _filled(template: str, **parts: ast.AST) -> Any:
    """Return the statement `template`, with each name in `parts` replaced."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            return parts.get(node.id, node)

    return Filler().visit(ast.parse(template).body[0])


class Rewriter(ast.NodeTransformer):
    def visit_Try(self, node: ast.Try) -> ast.AST:
        """Show each exception to `_caught`, outside of the sandbox, before the program can catch it."""
        self.generic_visit(node)
        reads_it = any(handler.name for handler in node.handlers)  # the wording of a message may differ
        report = f"_caught({'None' if reads_it else 'type(_error).__name__'}, f'{{_error}}')"
        watch = _filled(f"try: pass\nexcept BaseException as _error:\n  {report}\n  raise")
        if node.finalbody and (node.handlers or node.orelse):  # a `finally` can swallow what those raise
            watch.body = [self._watched(node, watch)]
            return ast.Try([watch], [], [], node.finalbody)
        watch.body, node.body = node.body, [watch]
        return node

    def _watched(self, node: ast.Try, watch: ast.Try) -> ast.Try:
        return ast.Try([ast.Try(node.body, watch.handlers, [], [])], node.handlers, node.orelse, [])

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        self.generic_visit(node)
        first, *others = node.generators
        one_item = ast.comprehension(first.target, ast.List([ast.Name("_item")]), first.ifs, 0)
        lazy = "_tools.chain.from_iterable(_map_(lambda _item: results, items))"
        return _filled(lazy, results=ast.ListComp(node.elt, [one_item, *others]), items=first.iter).value

    def visit_Delete(self, node: ast.Delete) -> Any:
        self.generic_visit(node)
        match node.targets:
            case [ast.Subscript(slice=ast.Slice(step=None)) as part]:
                return _filled("part = []", part=part)
            case [ast.Subscript(holder, key)] if not isinstance(key, ast.Slice):
                return _filled("_delete(holder, key)", holder=holder, key=key)
        return node


class SetOrderer(ast.NodeTransformer):
    """Puts a set into the run's order wherever its order could show."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function, node.func = node.func, ast.Constant(None)
        self.generic_visit(node)
        is_blind = isinstance(function, ast.Attribute) and function.attr in ("add", "discard", "remove")
        node.func = function
        if not is_blind:
            self.generic_visit(function)
        return _filled("_in_order(value)", value=node).value

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        node.left, *node.comparators = (
            side if isinstance(side, ast.Name) else self.visit(side) for side in (node.left, *node.comparators)
        )
        return node

    def _ordered(self, node: ast.expr) -> ast.AST:
        self.generic_visit(node)
        is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        return _filled("_in_order(value)", value=node).value if is_read else node

    visit_Name = visit_Set = visit_SetComp = visit_BinOp = visit_Subscript = visit_Attribute = _ordered
