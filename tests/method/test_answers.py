from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import shared_rows
from hypothesis import given
from hypothesis import strategies as st

from diagevo import answers_equal, extract_answer
from diagevo.method.questions import extract_question
from diagevo.method.symbolic import abandoned_comparisons


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (r"So \boxed{42}.", "42"),
        (r"\boxed{\frac{1}{\sqrt{2}}}", r"\frac{1}{\sqrt{2}}"),
        (r"First \boxed{1}, no, \boxed { 2 }", "2"),
        (r"\boxed{\{1, 2\}}", r"\{1, 2\}"),
        (r"\boxed{\left\{ x \right.}", r"\left\{ x \right."),
        (r"\boxed{0}", "0"),
        ("The answer is 5.", None),
        (r"\boxed{}", None),
        (r"\boxed{\text{ }}", None),
        (r"\boxed{None}", None),
        (r"\boxed{...}", None),
        (r"\boxed{1} or rather \boxed{\frac{1}{", None),
    ],
)
def test_extract_answer(response, answer):
    assert extract_answer(response) == answer


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("0.5", r"\frac{1}{2}"),
        ("1/2", r"\dfrac12"),
        ("1,000", "1000.0"),
        (r"\$18", "18"),
        (r"18 \text{ dollars}", "18"),
        (r"2\sqrt{2}", r"\sqrt{8}"),
        ("x+1", "1+x"),
        ("xy", "yx"),  # two letters are a product, not a word
        ("(x+1)^2", "x^2+2x+1"),
        ("x = 3", "3"),
        (r"25\%", "25"),
        (r"25\%", "0.25"),
        (r"1.1 \times 10^{-3}", "0.0011"),
        (r"6 \text{ cm}^2", "6"),
        (r"\frac{\pi}{2}", r"\pi/2"),
        (r"\{1, 2\}", r"\{2, 1\}"),
        (r"\text{Yes}", "yes"),
        (r"90^\circ", "90"),
    ],
)
def test_equal_answers(a, b):
    assert answers_equal(a, b)
    assert answers_equal(b, a)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("1", "-1"),
        (r"2\sqrt{3}", r"2\sqrt{5}"),
        ("0.33", "1/3"),
        (r"1.0 \times 10^{-7}", "0.0000002"),
        (r"4 \text{ cats}, 6 \text{ dogs}", r"4 \text{ cats}, 5 \text{ dogs}"),
        ("0.0000001", "0.0000002"),
        ("(1, 2)", "(2, 1)"),
        ("(1, 2)", "[1, 2]"),
        ("x = 1, y = 2", "x = 3, y = 2"),
        ("listen", "silent"),
        ("2m", "2"),
        ("3s + 1", "3t + 1"),
        ("2 + 3h", "5"),
        ("1/0", "2"),
        ("", ""),
    ],
)
def test_unequal_answers(a, b):
    assert not answers_equal(a, b)
    assert not answers_equal(b, a)


def test_a_power_tower_is_abandoned_and_counted_from_any_thread():
    before = abandoned_comparisons()
    with ThreadPoolExecutor(2) as threads:
        tower, ordinary = threads.map(answers_equal, ["9^{9^{9^9}}", r"\sqrt{49}"], ["1", "7"])
    assert (tower, ordinary) == (False, True)
    assert abandoned_comparisons() == before + 1
    assert answers_equal(r"\sqrt{81}", "9")


def test_an_answer_is_never_executed(tmp_path):
    witness = tmp_path / "ran"
    assert not answers_equal(f"__import__('pathlib').Path({str(witness)!r}).touch()", "1")
    assert not witness.exists()


def test_real_responses_are_graded_as_their_source_marked_them():
    verdicts = [
        answers_equal(extract_answer(response) or "", row["answer"]) == marked
        for row in shared_rows("samples/math_8_responses.jsonl")
        for response, marked in zip(row["responses"], row["source_marked_correct"], strict=True)
    ]
    assert sum(verdicts) / len(verdicts) >= 0.97  # the source's own marks are not all right


@pytest.mark.parametrize(
    ("output", "question"),
    [
        ("<question> What is 2 + 2? </question>", "What is 2 + 2?"),
        ("Here is one:\n<question>Line one.\nLine two?</question>", "Line one.\nLine two?"),
        (r"<question>Put 1 + 1 in \boxed{}.</question>", r"Put 1 + 1 in \boxed{}."),
        ("What is 2 + 2?", None),
        ("<question>What is", None),
        ("<question>...</question>", None),
        ("</question>Why?<question>", None),
        ("<question>One?</question><question>Two?</question>", None),
        (r"<question>2 + 2?</question> \boxed{4}", None),
    ],
)
def test_extract_question(output, question):
    assert extract_question(output) == question


def test_a_question_must_match_the_recipes_pattern():
    assert extract_question("<question>Add 1\nand 2?</question>", r"\d.*\?$") == "Add 1\nand 2?"
    assert extract_question("<question>1 + 2? Answer: 3</question>", r"\d.*\?$") is None


@given(st.lists(st.sampled_from([r"\boxed{", "{", "}", "\\", "7", " ", "<question>", "</question>"])).map("".join))
def test_extraction_returns_part_of_its_input_or_nothing(text):
    for found in (extract_answer(text), extract_question(text)):
        assert found is None or (found.strip() and found in text)
