from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from diagevo.method.statistics import average, paired_difference, pass_at, share

TRIALS = 600


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


@pytest.mark.parametrize(("right", "total"), [(0, 5), (3, 40), (700, 1319), (12, 12), (1, 1)])
def test_one_response_a_question_gives_wilsons_interval(right, total):
    ours, scipys = (
        share([1.0] * right + [0.0] * (total - right)),
        binomtest(right, total).proportion_ci(method="wilson"),
    )
    assert (ours.value, ours.low, ours.high) == pytest.approx((right / total, scipys.low, scipys.high))


@pytest.mark.parametrize(("questions", "responses", "a", "b"), [(40, 32, 0.5, 0.5), (40, 32, 0.2, 2), (200, 4, 5, 5)])
def test_the_interval_of_a_sampled_task_holds_the_truth_95_times_in_100(questions, responses, a, b):
    rng = np.random.default_rng(0)
    scores = rng.binomial(responses, rng.beta(a, b, (TRIALS, questions))) / responses
    assert 0.92 < np.mean([covers(share(row.tolist(), responses), a / (a + b)) for row in scores]) < 0.985


@pytest.mark.parametrize(("questions", "responses"), [(40, 1), (300, 1), (40, 32)])
def test_the_paired_interval_holds_the_truth_95_times_in_100(questions, responses):
    rng = np.random.default_rng(0)
    chances = rng.beta(0.5, 0.5, (TRIALS, questions))
    before, after = (rng.binomial(responses, p) / responses for p in (chances, 0.9 * chances + 0.1))
    estimates = [paired_difference(a.tolist(), b.tolist(), responses) for a, b in zip(before, after, strict=True)]
    assert 0.92 < np.mean([covers(estimate, 0.05) for estimate in estimates]) < 0.985


def test_the_interval_of_an_average_holds_the_truth_95_times_in_100():
    rng, tasks = np.random.default_rng(0), [(500, 0.7), (40, 0.5), (272, 0.2)]
    trials = [average([share((rng.random(n) < p).tolist()) for n, p in tasks]) for _ in range(TRIALS)]
    assert 0.92 < np.mean([covers(estimate, 1.4 / 3) for estimate in trials]) < 0.985


def test_pairing_finds_a_gain_that_two_separate_intervals_hide():
    before, after = [1.0] * 100 + [0.0] * 100, [1.0] * 112 + [0.0] * 88
    assert share(after).low < share(before).high
    assert paired_difference(before, after).low > 0


def test_a_few_unchanged_questions_are_no_certainty():
    estimate = paired_difference([1, 0, 1], [1, 0, 1])
    assert estimate.low < -0.3 < estimate.value == 0 < 0.3 < estimate.high


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.integers(1, 8))
def test_pass_at_k_is_the_mean_over_all_subsets(correct, k):
    k = min(k, len(correct))
    assert pass_at(k, correct) == pytest.approx(np.mean([any(subset) for subset in combinations(correct, k)]))
