"""Answers in words, under `answers.equality: text`."""

import pytest

from diagevo.tasks.grading.extraction import answer_pattern, marked_answer
from diagevo.tasks.grading.text import same_text

EQUAL = [
    *(("“Emma”", "Emma"), ("„Faust“.", "faust"), ("《西游记》", "西游记"), ("'Lisbon.'", "Lisbon"), ("जयपुर।", "जयपुर")),
    *(("1,234,500 people", "1234500 people"), ("12 000", "12000"), ("12 %", r"12\%"), ("J. R. Hale", "J.R. Hale")),
    *(
        (r"\$18", "$18"),
        (r"AT\&T", "AT&T"),
        (r"\emph{Emma}", "**Emma**"),
        ("72 km", "72km"),
        ("[]", "[ ]"),
        ("()", "()"),
    ),
    *(
        ("Wasser\xadwerk", "Wasserwerk"),
        ("*", "*"),
        ("A*", "a*"),
        ("the “Ark”", 'the "Ark"'),
        ("{}", "{}"),
        ("...", "..."),
    ),
]
UNEQUAL = [
    *(("A*", "A"), ("int*", "int"), ("6'", '6"'), ("6'", "6"), ("1,5", "15"), ("1,2345", "12345"), ("1 2", "12")),
    *(
        ("[]", "()"),
        ("a part", "apart"),
        ("C++", "C"),
        ("0,125", "125"),
        ("*args", "args"),
        ("char**", "char"),
        ("", ""),
    ),
]


@pytest.mark.parametrize(("a", "b"), EQUAL + UNEQUAL)
def test_spelling_is_ignored_and_meaning_is_not(a, b):
    assert same_text(a, b) is same_text(b, a) is ((a, b) in EQUAL)


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("Answer: A*", "A*"),
        ("**Answer:** A*.", "A*"),
        ("Answer: **A**", "A"),
        ("**Answer: A**", "A"),
        ("*Answer: A*", "A"),
        ("Answer: char**", "char**"),
    ],
)
def test_only_markdowns_stars_are_taken_off_a_marked_answer(response, answer):
    assert marked_answer(response, [answer_pattern("Answer:(.*)")]) == answer
