import itertools
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import boxed, responses_with, shared_rows
from hypothesis import given
from hypothesis import strategies as st
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
from sklearn.cluster import AgglomerativeClustering

from diagevo import ChallengerReward, repetition_shares, solver_reward
from diagevo.method.repetition import BleuDistances
from diagevo.method.rewards import challenger_scores, uncertainty
from diagevo.method.voting import Tally
from diagevo.recipe.built_in import random_reward

APPLES = "Tom has 3 apples and buys 4 more . How many apples does he have now ?"
PEARS = APPLES.replace("Tom", "Ann")
PRIMES = "Find the smallest prime above one hundred."
AREA = "Compute a unit circle's area, exactly."


def nltk_distances(questions):
    distances = np.zeros((len(questions), len(questions)))
    for i, j in itertools.combinations(range(len(questions)), 2):
        bleu = sentence_bleu(
            [questions[j].split()], questions[i].split(), smoothing_function=SmoothingFunction().method1
        )
        distances[i, j] = distances[j, i] = 1 - bleu
    return distances


@given(st.lists(st.lists(st.sampled_from("abc"), max_size=9).map(" ".join), min_size=2, max_size=6))
def test_distances_are_nltks(questions):
    found = np.array([BleuDistances(questions).row(row) for row in range(len(questions))])
    np.testing.assert_allclose(found * (1 - np.eye(len(questions))), nltk_distances(questions), atol=1e-12)


def test_real_questions_cluster_as_with_nltk():
    questions = [f"{row['Body']} {row['Question']}" for row in shared_rows("benchmarks/svamp.jsonl")]
    questions = sorted(questions)[:120]  # neighbours are variations of one story
    clustering = AgglomerativeClustering(None, metric="precomputed", linkage="average", distance_threshold=0.5)
    labels = clustering.fit_predict(nltk_distances(questions)).tolist()
    assert 1 < len(set(labels)) < len(questions)
    assert repetition_shares(questions) == [labels.count(label) / len(questions) for label in labels]


def test_a_share_is_the_clusters_size_over_the_batch():
    assert repetition_shares([APPLES, PRIMES, PEARS, AREA]) == [0.5, 0.25, 0.5, 0.25]
    assert repetition_shares([APPLES]) == [1.0]
    assert repetition_shares([]) == []


def test_uncertainty_peaks_at_one_half():
    assert [uncertainty(p1) for p1 in (0, 0.25, 0.5, 0.75, 1)] == [0, 0.5, 1, 0.5, 0]


def test_the_challengers_score():
    batch = [APPLES, PEARS, PRIMES, None], [*(Tally((("1", votes),), 4) for votes in (2, 4, 1)), None]
    assert challenger_scores(*batch, 1.0) == [0.5, 0.0, 0.25, 0.0]
    assert challenger_scores(*batch, 0.5) == [0.75, 0.0, 0.375, 0.0]


def test_the_solver_gets_one_or_minus_one():
    completions = [*boxed("0.5", "2", None), [{"role": "assistant", "content": r"\boxed{3}"}]]
    assert solver_reward(completions=completions, pseudo_label=["1/2", "1/2", "1/2", 3], prompts=None) == [1, -1, -1, 1]


def test_the_frozen_solver_is_asked_once_for_each_well_formed_question():
    asked = []

    def solve(questions):
        asked.extend(questions)
        return [responses_with(2, 1, 1) for _ in questions]

    reward = ChallengerReward(solve, prefill="<question>")
    completions = [f"{APPLES}</question>", f"{APPLES}</question>", f"{PRIMES}</question>", "cut off"]
    assert reward(completions=completions) == [0.5, 0.5, 0.75, 0.0]
    assert asked == [APPLES, PRIMES]


RANK_SCRIPT = """
import json, sys
import torch.distributed as distributed
from diagevo import ChallengerReward

rank, meeting_place, questions = int(sys.argv[1]), sys.argv[2], sys.argv[3:]
distributed.init_process_group("gloo", init_method=meeting_place, rank=rank, world_size=2)
reward = ChallengerReward(lambda asked: [[r"\\boxed{1}", r"\\boxed{2}"]] * len(asked))
print(json.dumps(reward(completions=[f"<question>{question}</question>" for question in questions])))
distributed.destroy_process_group()
"""


def test_repetition_is_measured_over_all_processes(tmp_path):
    loopback = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK_SCRIPT, str(rank), (tmp_path / "meet").as_uri(), *questions],
            stdout=subprocess.PIPE,
            text=True,
            env=loopback,
        )
        for rank, questions in enumerate([(APPLES, PRIMES), (AREA, PEARS)])
    ]
    try:
        rewards = [json.loads(rank.communicate(timeout=300)[0].splitlines()[-1]) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert rewards == [[0.5, 0.75], [0.75, 0.5]]


def test_a_missing_label_is_an_error_not_a_failure():
    with pytest.raises(ValueError, match="no pseudo_label"):
        solver_reward(completions=boxed("1"), pseudo_label=[None])


def test_a_batch_that_is_too_large_to_store_its_distances_gets_the_same_clusters(monkeypatch):
    questions = [f"{row['Body']} {row['Question']}" for row in shared_rows("benchmarks/svamp.jsonl")] + ["", "Hm"] * 3
    stored = repetition_shares(questions)
    monkeypatch.setattr("diagevo.method.repetition._MAX_STORED_DISTANCES", 5 * len(questions))
    assert repetition_shares(questions) == stored


def test_the_random_control_is_a_fair_coin_that_ignores_the_label():
    texts, names = [f"{n} \\boxed{{1}}" for n in range(1000)], ["q"] * 1000
    rewards = random_reward(texts, names, pseudo_label=["1"] * 1000)
    assert rewards == random_reward(texts, names, pseudo_label=["2"] * 1000)
    assert set(rewards) == {-1, 1}
    assert abs(sum(rewards)) < 100
