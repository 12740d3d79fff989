import pytest
from helpers import boxed, responses_with
from hypothesis import given
from hypothesis import strategies as st

from diagevo import tally
from diagevo.method.filtering import Filter

# The last three are equal in a chain, but the ends of the chain are not equal.
SPELLINGS = [None, "", "1", "1.0", "2", "0.5", r"\frac{1}{2}", "x+1", "1+x", "25", r"25\%", "0.25"]


def test_equal_answers_are_one_answer():
    result = tally(boxed("0.5", r"\frac{1}{2}", "1/2", "0.5", "3", "3", "3"))
    assert (result.label, result.p1, result.p2) == ("0.5", 4 / 7, 3 / 7)


def test_no_answer_counts_in_n_and_votes_for_nothing():
    result = tally(boxed("7", None, None, "", "None"))
    assert (result.label, result.p1, result.p2) == ("7", 0.2, 0)


@pytest.mark.parametrize("responses", [[], boxed(None, None)])
def test_a_tally_without_answers_has_no_label_and_is_never_kept(responses):
    result = tally(responses)
    assert (result.label, result.p1, result.p2) == (None, 0, 0)
    assert Filter(p_low=0).rejection(result) == "no_answer"


@given(st.lists(st.sampled_from(SPELLINGS), max_size=12), st.randoms())
def test_the_order_of_responses_is_irrelevant(answers, rng):
    assert tally(boxed(*answers)) == tally(boxed(*rng.sample(answers, len(answers))))


@given(st.lists(st.sampled_from(SPELLINGS), min_size=1, max_size=12))
def test_every_answer_is_counted_once(answers):
    result = tally(boxed(*answers))
    assert sum(count for _, count in result.votes) == sum(map(bool, answers))
    assert result.total == len(answers)
    assert 0 <= result.p2 <= result.p1 <= 1


def test_the_worked_example():
    rule = Filter(p_low=0.4, p_high=0.8, tau=1.5)
    assert rule.rejection(tally(responses_with(3, 2))) is None
    assert rule.rejection(tally(responses_with(2, 2, 1))) == "ambiguous"


@pytest.mark.parametrize(
    ("counts", "unanswered", "reason"),
    [
        ((8, 5), 0, None),  # exactly tau
        ((8, 5), 11, None),  # 8/24 < 1.6 * 5/24 in floating point
        ((3,), 9, None),  # exactly p_low, and p2 = 0
        ((9, 3), 0, None),  # exactly p_high
        ((2, 1), 9, "too_hard"),
        ((10, 2), 0, "too_easy"),
        ((6, 4), 2, "ambiguous"),
    ],
)
def test_the_papers_boundaries(counts, unanswered, reason):
    assert Filter().rejection(tally(responses_with(*counts, unanswered=unanswered))) == reason


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.integers(0, 9), st.integers(0, 50), st.integers(10, 30))
def test_the_filter_agrees_with_integer_arithmetic(counts, unanswered, low_percent, tau_tenths):
    first, second = [*sorted(counts, reverse=True), 0][:2]
    total = sum(counts) + unanswered
    expected = low_percent * total <= 100 * first <= 70 * total and 10 * first >= tau_tenths * second
    rule = Filter(p_low=low_percent / 100, p_high=0.7, tau=tau_tenths / 10)
    assert (rule.rejection(tally(responses_with(*counts, unanswered=unanswered))) is None) == expected
