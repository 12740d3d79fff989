"""Runs a program again with another outcome of all that Python leaves open, such as the order of a set.

The label always comes from the untouched program. These runs can only take it away, by giving another value.
Each value that the program reads passes through `_varied`, which swaps such things for ones that we control.
"""

import ast
import builtins
import random
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NoReturn

# An order that is not negative lists its choices as digits, so counting up tries them all. Others seed a shuffle.
SORTED, REVERSED, AS_ADDED = 0, -1, -2
_METHODS = "copy union intersection difference symmetric_difference __or__ __and__ __sub__ __xor__"  # give a new set
_COUNTLESS = 2**32 - 1
_UNREPEATABLE = {"random", "secrets", "time", "uuid"}

refusals: list[str] = []  # are kept here, because the program could catch an exception


def _refuse(reason: str, *_: object, **__: object) -> NoReturn:
    refusals.append(reason)
    raise SystemExit


class _Choices:
    def __init__(self, order: int) -> None:
        self.order, self.count, self.random = order, 1, random.Random(order)
        self.added: dict[Any, None] = {}  # the items of all sets, as they first came
        self.stand_ins: dict[int, tuple[Any, Any]] = {}  # by the id of a set that Python made, which this keeps alive

    def arranged(self, items: Iterable[Any]) -> list[Any]:
        left = sorted(items, key=repr)
        for size in range(2, min(len(left), 20) + 1):
            self.count = min(self.count * size, _COUNTLESS)
        if self.order == REVERSED:
            return left[::-1]
        if self.order == AS_ADDED:
            return list({item: None for item in self.added if item in left} | dict.fromkeys(left))
        if self.order < 0:
            return self.random.sample(left, len(left))
        chosen = []
        while left and self.order:
            self.order, place = divmod(self.order, len(left))
            chosen.append(left.pop(place))
        return chosen + left

    def number_for(self, native: int) -> int:
        self.count = _COUNTLESS
        return random.Random(f"{self.order if self.order < 0 else 0} {native}").getrandbits(60)


_choices = _Choices(SORTED)


def orders() -> int:
    return _choices.count


class _Arranged:
    """A set with an order of its own, which holds until it gets a new item."""

    _order: Collection[Any] = ()

    def __iter__(self: Any) -> Iterator[Any]:
        self._order = [item for item in self._order if item in self]
        if len(self._order) != len(self):
            self._order = _choices.arranged(super().__iter__())  # type: ignore[misc]
        return iter(self._order)

    def __repr__(self: Any) -> str:
        name, items = type(self).__name__, "{" + repr(list(self))[1:-1] + "}" if self else ""
        return items if name == "set" and items else f"{name}({items})"


class _Set(_Arranged, set[Any]):
    def __init__(self, items: Iterable[Any] = ()) -> None:
        _choices.added.update(added := dict.fromkeys(items))
        super().__init__(added)

    def add(self, item: Any) -> None:
        _choices.added[item] = None
        super().add(item)

    def pop(self) -> Any:
        for item in self:
            self.remove(item)
            return item
        return super().pop()


class _Frozenset(_Arranged, frozenset[Any]):
    pass


def _with_varied_result(method: Any) -> Callable[..., Any]:
    return lambda *sets: _varied(method(*sets))


for _kind, _native in ((_Set, set), (_Frozenset, frozenset)):
    _kind.__name__, _kind.__qualname__, _kind.__module__ = _native.__name__, _native.__name__, "builtins"
    for _method in _METHODS.split():
        setattr(_kind, _method, _with_varied_result(getattr(_native, _method)))


def _may_be_shared(value: object) -> bool:
    """Whether two equal numbers or strings are one object is up to the interpreter."""
    return type(value) in (int, float, complex, str, bytes, tuple)


def _is(a: object, b: object) -> bool:
    return _refuse("not_deterministic") if _may_be_shared(a) and type(a) is type(b) and a == b else a is b


def _id(value: object) -> int:
    return _refuse("not_deterministic") if _may_be_shared(value) else _choices.number_for(id(value))


def _evaluator(run: Any) -> Callable[..., Any]:
    def evaluate(source: Any, *scopes: Any) -> Any:
        caller = sys._getframe(1)
        code = _compiled(source.strip(), "<string>", run.__name__, frozenset(["math"]))
        return run(code, *(scopes or (caller.f_globals, caller.f_locals)))

    return evaluate


def _deeper(limit: int) -> None:
    sys.setrecursionlimit(limit + 100)


_SYS = {"maxsize": 2**63 - 1, "setrecursionlimit": _deeper, "float_info": sys.float_info}
_STAND_INS = {
    id(set): _Set,
    id(frozenset): _Frozenset,
    id(id): _id,
    id(hash): lambda value: _choices.number_for(hash(value)),
    id(eval): _evaluator(eval),
    id(exec): _evaluator(exec),
    id(sys): SimpleNamespace(**_SYS),
    **dict.fromkeys(map(id, (open, input, __import__)), partial(_refuse, "unsupported")),
}


def _varied(value: Any) -> Any:
    kind = type(value)
    if kind is set or kind is frozenset:
        if id(value) not in _choices.stand_ins:
            _choices.stand_ins[id(value)] = value, _STAND_INS[id(kind)](value)  # type: ignore[operator]
        return _choices.stand_ins[id(value)][1]
    if kind is str and " at 0x" in value[:1000]:  # an object's address
        _refuse("not_deterministic")
    return _STAND_INS.get(id(value), value)


def _call(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


class _Rewriter(ast.NodeTransformer):
    def __init__(self, modules: Collection[str]) -> None:
        self._modules = modules

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.pattern):  # only names and constants may stand in one
            return node
        match self.generic_visit(node):
            case ast.Import(names):
                self._check_imports(alias.name for alias in names)
            case ast.ImportFrom("sys", names) if not {alias.name for alias in names} <= set(_SYS):
                _refuse("unsupported")
            case ast.ImportFrom(module):
                self._check_imports([module or ""])
            case ast.Attribute(attr="__hash__" | "__sizeof__"):
                _refuse("not_deterministic")
            case ast.Compare(left, [ast.Is() | ast.IsNot() as test], [right]):
                same = _call("_is", left, right)
                return same if isinstance(test, ast.Is) else ast.UnaryOp(ast.Not(), same)
            case ast.Compare(ops=tests) if any(isinstance(test, ast.Is | ast.IsNot) for test in tests):
                _refuse("not_deterministic")
            case ast.Set(items):
                return _call("_set", ast.List(items, ast.Load()))
            case ast.SetComp(item, loops):
                return _call("_set", ast.ListComp(item, loops))
            case ast.Name() | ast.Attribute() | ast.Subscript() | ast.Call() | ast.BinOp() as read:
                return _call("_varied", read) if isinstance(getattr(read, "ctx", ast.Load()), ast.Load) else read
        return node

    def _check_imports(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._modules:
                _refuse("not_deterministic" if name in _UNREPEATABLE else "unsupported")


@cache
def _compiled(source: str, name: str, mode: str, modules: frozenset[str]) -> Any:
    return compile(ast.fix_missing_locations(_Rewriter(modules).visit(ast.parse(source, name, mode))), name, mode)


def start(order: int, modules: frozenset[str]) -> Callable[[str, str, str], Any]:
    """Begin a run in this order, and return its `compile`. The program may import only these modules."""
    global _choices
    _choices = _Choices(order)
    random.seed(order)  # `statistics` draws from it
    _deeper(sys.getrecursionlimit())
    vars(builtins).update(_varied=_varied, _is=_is, _set=_Set)
    return partial(_compiled, modules=modules)
