import random

import pytest

from diagevo.method.voting import Tally
from diagevo.tasks.expressions import is_plausible, plausible_majority

SHARING = "Ada shares 12 figs among 4 friends. How many does each get?"


@pytest.mark.parametrize(
    ("question", "plausible", "implausible"),
    [
        (SHARING, ["12 / 4", "4*12", "(12 - 4)", " 12 + 4"], ["4 - 12", "4 / 12", "3", "12 / 3", "12 - 4 - 4", ""]),
        (SHARING, [], ["12 ** 4", "12 // 4", "12 4", "(12 - 4", "12 - 4 figs", "12 - N - 4", "12 if 4 else N"]),
        ("Of 1,200 cups, 75 break.", ["1,200 - 75", "1200 - 75"], ["200 - 75", "1,200 - 75,"]),
        ("A pen costs $0.50. Bo has $3.", ["$3 - $0.50", ".5 / 3"], ["0.50 - 3", "50 - 3"]),
        ("Bags hold 5, 5 and 0 figs.", ["5 + 5 + 0"], ["5 + 0", "5 - 5 + 0", "(5 + 5) / 0"]),
        ("Ada has two figs and gets 3.", [], ["2 + 3", "3"]),
    ],
)
def test_an_expression_must_use_the_questions_numbers_and_give_an_amount(question, plausible, implausible):
    assert [each for each in plausible + implausible if is_plausible(each, question)] == plausible


@pytest.mark.parametrize(
    ("votes", "tau", "label"),
    [
        ({"4 - 12": 9, "12 - 4": 2, "12 + 4": 1}, 1.6, "12 - 4"),
        ({"12 + 4": 3, "12 - 4": 2}, 1.6, None),
        ({"12 + 4": 3, "12 - 4": 2}, 1.5, "12 + 4"),
        ({"12 * 4": 5, "12 / 4": 3}, 1, "12 / 4"),
        ({"12": 8}, 1, None),
        ({}, 1, None),
    ],
)
def test_the_label_is_the_clear_majority_of_what_is_plausible(votes, tau, label):
    assert plausible_majority(SHARING, Tally(tuple(votes.items()), 12), tau) == label


def test_a_division_of_decimals_has_no_more_weight():
    assert plausible_majority("1.5 and 4", Tally((("1.5 * 4", 5), ("4 / 1.5", 3)), 8), 1) == "1.5 * 4"


def test_any_text_gets_a_verdict_and_a_plausible_one_is_a_positive_whole_number():
    rng, passed = random.Random(0), 0
    pieces = ["12", "4", "12", "4", *"+-*/-/() .,$N_", "9" * 400, "\N{ARABIC-INDIC DIGIT FOUR}", "\n"]
    for _ in range(20_000):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 5)))
        if is_plausible(text, SHARING):
            passed += 1
            assert eval(text.replace("$", "").strip()) in (3, 8, 16, 48)
    assert passed > 10
    assert not is_plausible(f"{'9' * 5000} * 2", f"{'9' * 5000} and 2")
