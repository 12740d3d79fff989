"""The repetition shares of one update, beside pairwise NLTK BLEU with scikit-learn."""

import random
import re
import subprocess
import sys
from itertools import combinations

import numpy as np
from common import peak_gigabytes, questions, report, timed

from diagevo import repetition_shares
from diagevo.method.repetition import BleuDistances

BATCH, TIMED_PAIRS = 2048, 20_000


def large(count: int) -> None:
    """The questions are real ones with other numbers, so that most have near neighbours."""
    rng, real = random.Random(0), questions("gsm8k", "math500", "svamp")
    batch = [re.sub(r"\d+", lambda _: str(rng.randrange(100)), text) for text in rng.choices(real, k=count)]
    _, seconds = timed(lambda: repetition_shares(batch))
    report(f"Repetition shares of {count:,} questions: {seconds:.0f} s, peak {peak_gigabytes():.2f} GB")


def main() -> None:
    from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu  # not in the processes of `large`
    from sklearn.cluster import AgglomerativeClustering

    rng, smoothing = random.Random(0), SmoothingFunction().method1
    batch = rng.sample(questions("gsm8k", "math500", "svamp"), BATCH)  # SVAMP has near-duplicates
    shares, ours = timed(lambda: repetition_shares(batch))
    peak, words = peak_gigabytes(), [question.split() for question in batch]

    def nltk(pairs: list[tuple[int, int]]) -> list[float]:
        return [1 - sentence_bleu([words[j]], words[i], smoothing_function=smoothing) for i, j in pairs]

    pairs, distances = list(combinations(range(BATCH), 2)), np.array([*map(BleuDistances(batch).row, range(BATCH))])
    np.fill_diagonal(distances, 0)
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
    if sys.argv[2:]:
        large(int(sys.argv[2]))
    else:
        main()
        for count in ("8192", "20480"):
            subprocess.run([sys.executable, *sys.argv, count], check=True)
