import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagevo import extract_answer
from diagevo.method.glossary import FORMAT_FAULTS
from diagevo.tasks.questions import extract_question, format_fault

OPTIONS_AND_DATA = [
    "Pick one.\nA: 3, B: 4, C: 5",
    "Pick one.\nA: $3 B: $4",
    "Who has more?\nB: 7 figs\nA: 9 figs",
    "A friend asks:\nA: 3 pens cost $6. What does one cost?",
]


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
        *((f"<question>{text}</question>", text) for text in OPTIONS_AND_DATA),
        ("<question>2 + 2?\nA: 4</question>", None),
        ("<question>2 + 2?\n#### 4</question>", None),
        ("<question>2 + 2?</question>\nA: 4", None),
        ("<question>Pick one.\nA: 3, B: \\boxed{4}</question>", None),
        ("\\boxed{4} <question>2 + 2?</question>", None),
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


@pytest.mark.parametrize(
    ("output", "fault"),
    [
        ("What is 2 + 2?", "no_block"),
        ("<question>1?</question><question>2?</question>", "several_blocks"),
        ("</question><question>What is 2 +", "not_closed"),
        ("<question> ? </question>", "empty"),
        (r"<question>2 + 2?</question> \boxed{4}", "has_answer"),
        ("<question>What is two and two?</question>", "pattern"),
    ],
)
def test_a_malformed_output_says_which_check_it_fails(output, fault):
    assert format_fault(output, r"\d") == fault
    assert fault in FORMAT_FAULTS
