import pytest

from diagevo.evaluation.marking import mark
from diagevo.evaluation.questions import Question

COLOURS = Question("Which?", "B", "choice", ("red", "green", "blue", "Both (A) and (B)"))


@pytest.mark.parametrize(
    ("response", "letter"),
    [
        (r"So \boxed{B}.", "B"),
        (r"\boxed{\text{(b)}}", "B"),
        (r"\boxed{B. green}", "B"),
        (r"\boxed{\text{Green}}", "B"),
        (r"\boxed{D. Both (A) and (B)}", "D"),
        (r"The answer is (A)? No: \boxed{C}", "C"),
        ("The answer is (A).\nOn reflection, the answer is **(B)**.", "B"),
        ("**Answer:** C", "C"),
        (r"\boxed{E}", None),
        (r"\boxed{A, B}", None),
        (r"\boxed{A} or \boxed{B}", None),
        (r"\boxed{(A) or (B)}", None),
        (r"\boxed{purple}", None),
        ("The answer is a matter of taste.", None),
        ("The answer is (A) or (B).", None),
        (r"The answer is (A), or rather \boxed{", None),
        ("A is red and B is green.", None),
        ("", None),
    ],
)
def test_a_choice_is_read_or_is_no_answer(response, letter):
    marks = mark(COLOURS, [response])
    assert (marks.answers, marks.correct) == ([letter], [letter == "B"])


@pytest.mark.parametrize(
    ("target", "response", "correct"),
    [
        ("(F)", r"\boxed{F}", True),
        ("-225", r"\boxed{-225.0}", True),
        ("proved", r"\boxed{\text{Proved}}", True),
        ("none", r"\boxed{None}", True),
        ("yes, no, no", "The answer is: yes,no,no.", True),
        ("yes, no, no", r"\boxed{no, yes, no}", False),
        ("(F)", r"\boxed{E}", False),
        ("proved", r"\boxed{disproved}", False),
        ("0.5", r"\boxed{1/2}", False),
    ],
)
def test_an_exact_match(target, response, correct):
    assert mark(Question("?", target, "exact"), [response]).correct == [correct]


def test_the_majority_counts_equal_answers_as_one_and_no_answer_as_none():
    responses = [r"\boxed{0.5}", r"\boxed{1/2}", r"\boxed{\frac12}", r"\boxed{3}", r"\boxed{3}", *["Hm."] * 4]
    assert mark(Question("?", "1/2"), responses).majority_correct
    assert not mark(Question("?", "3"), responses).majority_correct
    assert not mark(Question("?", "3"), ["Hm."]).majority_correct
