"""The repetition shares of one update, beside pairwise NLTK BLEU with scikit-learn."""

import random
from itertools import combinations

import numpy as np
from common import peak_gigabytes, questions, report, timed
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
from sklearn.cluster import AgglomerativeClustering

from diagevo import repetition_shares
from diagevo.method.repetition import bleu_distances

BATCH, TIMED_PAIRS = 2048, 20_000


def main() -> None:
    rng, smoothing = random.Random(0), SmoothingFunction().method1
    batch = rng.sample(questions("gsm8k", "math500", "svamp"), BATCH)  # SVAMP has near-duplicates
    shares, ours = timed(lambda: repetition_shares(batch))
    peak, words = peak_gigabytes(), [question.split() for question in batch]

    def nltk(pairs: list[tuple[int, int]]) -> list[float]:
        return [1 - sentence_bleu([words[j]], words[i], smoothing_function=smoothing) for i, j in pairs]

    pairs, distances = list(combinations(range(BATCH), 2)), bleu_distances(batch)
    sample = rng.sample(pairs, TIMED_PAIRS)
    sampled, seconds = timed(lambda: nltk(sample))
    # NLTK's own values for the sample and for every pair that is near enough to decide a cluster.
    near = [(i, j) for i, j in zip(*np.nonzero(np.triu(distances < 0.9, 1)), strict=True)]
    theirs = distances.copy()
    for (i, j), distance in zip([*sample, *near], [*sampled, *nltk(near)], strict=True):
        theirs[i, j] = theirs[j, i] = distance
    clustering = AgglomerativeClustering(None, metric="precomputed", linkage="average", distance_threshold=0.5)
    labels, clustering_seconds = timed(lambda: clustering.fit_predict(theirs))
    baseline = seconds * len(pairs) / TIMED_PAIRS + clustering_seconds
    same = (np.bincount(labels)[labels] / BATCH).tolist() == shares
    report(
        f"Repetition shares of {BATCH:,} questions: {baseline / ours:.0f} times faster",
        f"diagevo {ours:.2f} s, peak {peak:.2f} GB; NLTK {baseline:.0f} s, from {TIMED_PAIRS:,} pairs",
        f"{len(set(labels)):,} clusters, identical: {same}; largest difference {abs(theirs - distances).max():.0e}",
    )


if __name__ == "__main__":
    main()
