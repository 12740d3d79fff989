import pytest
from helpers import shared_rows

from diagevo import Task
from diagevo.evaluation import marking
from diagevo.store.user_files.questions import Question

COLOURS = Question("Which?", "B", "choice", ("red", "green", "blue", "Both (A) and (B)"))


def mark(question, responses):
    return marking.mark(question, responses, Task())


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
        ("Final Answer: The answer is (C).", "C"),
        ("The answer is (B). Wait, that ignores friction. The answer is (D).", "D"),
        ("Answer: C (blue)", "C"),
        ("The answer is (B), but (A) is close.", "B"),
        ("The answer is B because (A) and (C) are wrong.", "B"),
        ("The answer is (B). This answer is consistent with the text.", "B"),
        ("The correct option is **B**.", "B"),
        ("The best choice would be option C: blue", "C"),
        ("### Final answer\n\nB. green", "B"),
        ("Option A is wrong. Option B is correct.", "B"),
        ("So the leaf is green, which corresponds to option (B).", "B"),
        (r"We get \boxed{520} nm. The answer is (B).", "B"),
        (r"\boxed{\text{The answer is (C)}}", "C"),
        ('{"answer": "B"}', "B"),
        ("<answer>B</answer>", "B"),
        ("所以答案是 B。", "B"),
        ("B", "B"),
        ("(C) blue\n\nThe sky scatters it.", "C"),
        ("The answer is green.", "B"),
        ("The answer is (B).\n\nQuestion: Which is next?\nThe answer is (A).", "B"),
        ("The answer is (B).<|im_end|>", "B"),
        ("<think>The answer is (A).", None),
        ("A. red\nB. green\nC. blue", None),
        ("The answer is A good question.", None),
        ("The answer is not (A).", None),
        ("The answer is A and C.", None),
        ("The incorrect option is (A).", None),
        ("Option A is correct. Option B is correct.", None),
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


def test_the_letters_that_real_models_state_are_found():
    rows = shared_rows("samples/mmlu_pro_stated_letters.jsonl")
    found = [mark(Question("?", row["stated"], "choice", tuple(row["options"])), [row["response"]]) for row in rows]
    assert sum(marks.correct == [True] for marks in found) >= 0.99 * len(rows)
