"""Labels from running code: the sandbox gives CPython's value or none, and answers are compared as Python values."""

import ast
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
from helpers import shared_rows
from hypothesis import given, settings
from hypothesis import strategies as st

from diagevo import DiagevoError, run_program
from diagevo.tasks.programs import sandbox
from diagevo.tasks.programs.questions import Program, find_program
from diagevo.tasks.programs.running import label_of, outcome_of
from diagevo.tasks.programs.values import python_answer, same_value, spelling

CHANCE = "not_deterministic"


def function(*lines):
    return "def f(x):\n" + "\n".join(f"    {line}" for line in lines)


def on_host(code, call):
    exec(code, names := {"__name__": "__main__"})  # these programs are the test's own
    return spelling(eval(call, names))


def test_cruxeval_gives_its_values():
    rows = shared_rows("cruxeval_half.jsonl")
    outcomes = [(outcome_of(row["code"], f"f({row['input']})"), row) for row in rows]
    others = [(each, row["code"]) for each, row in outcomes if each.value != repr(ast.literal_eval(row["output"]))]
    assert others == []


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (["return x / 0"], "program_failed"),
        (["return x +"], "program_failed"),
        (["while True: pass"], "over_limit"),
        (["return len('a' * 10**10)"], "over_limit"),
        (["return f(x)"], "over_limit"),
        (["return 'a' * 5000"], "over_limit"),
        (["import random", "return random.random()"], "not_deterministic"),
        (["import time", "return time.time()"], "not_deterministic"),
        (["return id(x)"], "not_deterministic"),
        (["return hash('a')"], "not_deterministic"),
        (["return list({'a', 'b', 'c'})"], "not_deterministic"),
        (["return ''.join(set('abc'))"], "not_deterministic"),
        (["return list(map(list, map(set, ['ab', 'cd'])))"], "not_deterministic"),
        (["import collections", "d = collections.defaultdict(set)", "d[0] |= {1, 2}", "return [*d[0]]"], CHANCE),
        (["return max(set('aabbc'), key='aabbc'.count)"], CHANCE),
        (["return list(set('dbeac')) == list('cadbe')"], CHANCE),
        (["return list(set('dbeacgfh')) == list('dbeacgfh')"], CHANCE),
        (["return list(set('abcdefghij'))[3] == 'h'"], CHANCE),
        (["return list(set('ab')) == list(set('ba'))"], CHANCE),
        (["return {3, 1, 2}.pop()"], CHANCE),
        (["return f'{ {1, 2} }'"], CHANCE),
        (["return list({'a': 1, 'b': 2}.keys() - ['c'])"], CHANCE),
        (["keys = {'a': 1, 'b': 2}.keys()", "keys &= 'ab'", "return tuple(keys)"], CHANCE),
        (["return [list(each) for each in map(frozenset('a').union, 'bc')]"], CHANCE),
        (["return eval('list({1, 2})')"], CHANCE),
        (["return str(object())[-3:]"], CHANCE),
        (["return hash('a') % 2"], CHANCE),
        (["return int('1000') is int('1000')"], CHANCE),
        (["try: return 1 + f(x)", "except RecursionError: return 0"], CHANCE),
        (["import sys", "return sys.platform"], CHANCE),
        (["a = bytes(10**7)", "while True: b = a + b'x'"], "over_limit"),
        (["try: return len(range(10**10))", "except Exception: return -1"], "over_limit"),
        (["try: return len([0] * 10**8)", "except MemoryError: return -1"], "over_limit"),
        (["try: import numpy", "except ImportError: return -1"], "unsupported"),
        (["try: return input()", "except Exception: return -1"], "unsupported"),
        (["import datetime", "return datetime.date.today().year"], CHANCE),
        (["class A:", "    def __repr__(self): return '5'", "return A()"], "no_value"),
        (["import os", "return os.getenv('HOME')"], "unsupported"),
        (["return lambda: x"], "no_value"),
    ],
)
def test_a_program_without_a_sure_value_is_dropped_with_its_reason(lines, reason):
    assert outcome_of(function(*lines), "f(1)") == (None, reason)


def test_a_program_reaches_no_file_and_leaves_nothing_for_the_next(tmp_path):
    (secret := tmp_path / "secret").write_text("text")
    assert run_program(function(f"return open({str(secret)!r}).read()"), "f(1)") is None
    assert run_program(function(f"open({str(secret)!r}, 'w').write('x')", "return 1"), "f(1)") is None
    assert secret.read_text() == "text"
    assert (run_program("left = 5", "left"), run_program("", "left")) == ("5", None)


@pytest.mark.parametrize(
    "lines",
    [
        ["out = []", "out.extend(y for y in [4, 4, 7] if y not in out)", "return out"],
        ["def g():", "    yield from range(3)", "return list(g())"],
        ["return [g() for g in list(lambda: i for i in range(3))]"],
        ["a = [1]", "b = a", "return a is b, a is a[:], id(a) == id(b), type({1}) is set, type({1}).__name__"],
        ["import sys", "sys.setrecursionlimit(sys.maxsize.bit_length() * 20)", "return sys.maxsize"],
        ["import functools", "g = functools.cache(lambda n: n and n + g(n - 1))", "return g(300)"],
        ["g = lambda n: n and n + g(n - 1)", "return g(800)"],
        ["from collections import Counter", "return Counter('noon').most_common(1), eval('x + 1')"],
        ["import re, datetime", "return re.sub(r'(\\d)', r'\\1!', datetime.date(2020, 1, 2).strftime('%d %B'))"],
        ["import datetime", "return datetime.datetime.strptime('2020-03-01', '%Y-%m-%d').weekday()"],
        ["import decimal, fractions", "return str(decimal.Decimal(1) / 7), str(fractions.Fraction(2, 4))"],
        ["import dataclasses", "@dataclasses.dataclass(frozen=True)", "class P: a: int", "return len({P(1), P(1)})"],
        ["class A(list):", "    def __len__(self): return super().__len__() + 1", "return len(A())"],
        ["match {1, 2}:", "    case set(items): return sum(items)"],
        ["s = set('abc')", "return all(a == b for a, b in zip(s, s)), str(set()), str(frozenset('a'))"],
        ["import copy", "s, t = copy.deepcopy({1, 2, 3}), 0", "while s: t += s.pop()", "return t"],
        ["return sum(set(range(5000)) - {n * n for n in range(100)})"],
        ["return sum(n * n % 7 for n in range(10**6))"],
        ["try:", "    return 'a'.maketrans('a', 'b')", "except Exception:", "    return -1"],
        ["try:", "    return (5).as_integer_ratio()", "except:", "    return -1"],
        ["try:", "    import fractions", "except ImportError:", "    return -1", "return 1"],
        ["try:", "    y = (1.5).hex()", "finally:", "    return 'y' in dir()"],
        ["return hasattr('a', 'isprintable')"],
        ["try:", "    return int('z')", "except ValueError as error:", "    return str(error)"],
        ["a = [1, 2, 3]", "for i, v in enumerate(a):", "    a.pop()", "return a"],
        ["a = [1]", "g = (v for v in a)", "a.append(2)", "return list(g)"],
        ["z = zip([1, 2], [3, 4])", "return list(z), list(z)"],
    ],
)
def test_a_program_gives_the_value_that_the_hosts_python_does(lines):
    limit, code = sys.getrecursionlimit(), function(*lines)
    assert outcome_of(code, "f(1)") == (on_host(code, "f(1)"), None)
    sys.setrecursionlimit(limit)


STEPS = [
    *("x.extend(y + 1 for y in x[:] if y + 1 not in x)", "x = sorted(set(x))", "x = x[::-2] + x[1:]", "del x[::3]"),
    *("x = [a * b for a, b in zip(x, reversed(x))]", "x = [y // -3 % 10**12 for y in x]", "x.append(x.pop(1) << 33)"),
    *(
        "x = list(dict.fromkeys(x))",
        "x = [ord(c) for c in f'{x}'[:4]]",
        "x.sort(key=str)",
        "x[0] = round(x[0] / 7)",
    ),
]


@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=5), st.lists(st.integers(-(2**40), 2**40), max_size=4))
def test_any_chain_of_steps_agrees_with_the_hosts_python(steps, items):
    code, call = function(*steps, "return x"), f"f({items})"
    try:
        expected = on_host(code, call)
    except (IndexError, OverflowError):
        expected = None
    assert run_program(code, call) == (expected if expected and len(expected) <= 2000 else None)


@given(st.lists(st.text("abcdef", min_size=1, max_size=2), min_size=2, max_size=5, unique=True), st.randoms())
@settings(max_examples=20)
def test_a_value_that_one_order_of_a_small_set_changes_is_no_label(items, rng):
    assert outcome_of("", f"list(set({items})) == {rng.sample(items, len(items))}").reason == CHANCE


def test_runs_share_one_build_of_the_sandbox_and_a_failed_build_leaves_none(tmp_path, monkeypatch):
    """The builds are of an empty component, because a real one takes half a minute."""
    monkeypatch.setattr("huggingface_hub.cached_assets_path", lambda *_: tmp_path)
    monkeypatch.setattr(sandbox, "_built", Mock(side_effect=[KeyboardInterrupt, "(component)"]))
    with pytest.raises(KeyboardInterrupt):
        sandbox._loaded.__wrapped__()
    assert not list(tmp_path.glob("*.cwasm"))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: sandbox._loaded.__wrapped__(), range(4)))
    [build] = tmp_path.glob("*.cwasm")
    build.unlink()
    build.write_bytes(b"damaged")
    with pytest.raises(DiagevoError, match="Delete that folder"):
        sandbox._loaded.__wrapped__()


@pytest.mark.parametrize(
    ("lines", "value"),
    [
        (["try:", "    return x // 0", "except ZeroDivisionError:", "    return -1"], "-1"),
        (["return sorted(set('cabc'))"], "['a', 'b', 'c']"),
        (["return {'b', 'a'}"], "{'a', 'b'}"),
        (["print('noise')"], "None"),
    ],
)
def test_ordinary_exceptions_and_sets_give_their_value(lines, value):
    assert run_program(function(*lines), "f(1)") == value


@pytest.mark.parametrize(
    "text",
    [
        "def f(x):\n    return x + 1\nf(2)",
        "def f(x):\n    return x + 1  # so 3\nprint(f(2))",
        "What is `f(2)`?\n```python\ndef f(x):\n    return x + 1\n```",
        "def f(x):\n    return x + 1\n\nWhat does f(2) return?",
        "def f(x):\n    return x + 1\nassert f(2) == 9",
    ],
)
def test_a_program_is_found_as_models_write_it_and_loses_any_hint_of_its_value(text):
    program = find_program(text)
    assert program == Program("def f(x):\n    return x + 1", "f(2)") == find_program(program.question)
    assert label_of(text).value == "3"


@pytest.mark.parametrize(
    ("words", "value"),
    [
        ("What is f(2)[1]?", "6"),
        ("What is f(1) + f(1)?", "[1, 3, 1, 3]"),
        ("It builds a list. What is the value of 2 * f(4)? Give a Python literal.", "[4, 12, 4, 12]"),
        ("Compute `len(f(2))`.", "2"),
        ("What does the call f('a, b.') return?", "['a, b.', 'a, b.a, b.a, b.']"),
        ("What is f(2).count(6)?", "1"),
        ("Can you tell me what f(2) gives? Explain your reasoning.", "[2, 6]"),
        ("```\nassert f(2) == ??\n```", "[2, 6]"),
        ("```\nx = f(1)\nx.append(4)\n```\nWhat is the value of `x`?", "[1, 3, 4]"),
        ("```\nf(2)\n```\nAna has 2 figs and Bo has 6. Who has what?", "[2, 6]"),
        ("```\nf(2)\n```\nHow long is it?", None),
        ("What does f(2) print?", None),
        ("What is f(2)[0]^2?", None),
        ("What is f(2)[1]!?", None),
        ("What is the length of f(2)?", None),
        ("What is the second item of `f(2)`?", None),
        ("Call f(2). Give the sum of the result.", None),
        ("What is f(2) minus its last item?", None),
        ("What is `f(2)`, and what is `f(3)`?", None),
        ("```\nf(2)\n```\nWhat is the type of the result?", None),
        ("```\nprint(f(2))\n```\nWhat does this code print?", "[2, 6]"),
        ("```\nresult = f(2)[0]\n```\nWhat is the value of result?", "2"),
    ],
)
def test_the_label_is_of_what_the_words_ask_or_there_is_none(words, value):
    assert label_of(f"```python\ndef f(n):\n    return [n, n * 3]\n```\n{words}").value == value


def test_a_question_without_one_call_and_a_value_gets_no_label():
    code = "def f(x):\n    return x\n"
    assert {label_of(text).reason for text in ("What is 2 + 2?", code, f"{code}\nIs f(1) or f(2) odd?")} == {
        "no_program"
    }
    assert label_of("def f(x):\n    x + 1\nf(2)").reason == "no_value"


@pytest.mark.parametrize(
    ("a", "b", "equal"),
    [
        ("'a'", '"a"', True),
        ("{1: 2, 3: 4}", "{3:4,1:2}", True),
        (r"\text{True}", "True", True),
        (r"\{1, 2\}", "{2, 1}", True),
        (r"['\text{a}',~'b\_c']", "['a', 'b_c']", True),
        ("[\u201celm\u201d, \u22128, '~']", "['elm', -8, '~']", True),
        (r"'a\\_b'", "'a_b'", False),
        ("'A'", "'a'", False),
        ("'a '", "'a'", False),
        ("'1'", "1", False),
        ("[1, 2]", "(1, 2)", False),
        ("[True]", "[1]", False),
        ("1 + 1", "2", False),
        ("0.333", "0.3333", False),
    ],
)
def test_answers_are_compared_as_values(a, b, equal):
    assert same_value(a, b) is same_value(b, a) is equal


LEAVES = st.none() | st.booleans() | st.integers() | st.text("ab {}'\"$_%", max_size=5)
VALUES = st.recursive(
    LEAVES, lambda each: st.lists(each) | st.tuples(each) | st.dictionaries(LEAVES, each), max_leaves=6
)


@given(VALUES)
def test_any_value_in_a_box_is_found_and_equals_its_label(value):
    assert same_value(python_answer(f"So it is \\boxed{{{value!r}}}."), spelling(value))
