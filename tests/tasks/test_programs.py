"""Labels from running code: the sandbox gives CPython's value or none, and answers are compared as Python values."""

import ast

import pytest
from helpers import shared_rows
from hypothesis import given
from hypothesis import strategies as st

from diagevo import run_program
from diagevo.tasks.programs.questions import Program, find_program
from diagevo.tasks.programs.running import label_of, outcome_of
from diagevo.tasks.programs.values import python_answer, same_value, spelling


def function(*lines):
    return "def f(x):\n" + "\n".join(f"    {line}" for line in lines)


def test_nearly_all_of_cruxeval_gives_its_value_and_none_gives_another():
    rows = shared_rows("cruxeval_half.jsonl")
    values = [(run_program(row["code"], f"f({row['input']})"), row) for row in rows]
    assert [row["id"] for value, row in values if value and value != repr(ast.literal_eval(row["output"]))] == []
    assert sum(value is not None for value, _ in values) >= 0.95 * len(rows)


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
def test_what_the_sandbox_lacks_never_gives_another_value(lines):
    exec(function(*lines), names := {})  # these programs are the test's own
    assert run_program(function(*lines), "f(1)") in (None, repr(names["f"](1)))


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
