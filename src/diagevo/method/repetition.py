"""The repetition penalty: each question's share of its batch, after clustering by BLEU."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

_MAX_ORDER = 4
_SMOOTHING = 0.1  # NLTK's method 1 counts this in place of zero matches
_DISTANCE_THRESHOLD = 0.5


def repetition_shares(questions: Sequence[str]) -> list[float]:
    """Return r_rep = |C| / B for each question: the size of its cluster over the number of questions."""
    if isinstance(questions, str):
        raise TypeError("repetition_shares takes a list of questions, not one string")
    if len(questions) < 2:
        return [1.0] * len(questions)
    from sklearn.cluster import AgglomerativeClustering  # slow to import, and a dry run imports this module

    clustering = AgglomerativeClustering(
        n_clusters=None, metric="precomputed", linkage="average", distance_threshold=_DISTANCE_THRESHOLD
    )
    labels = clustering.fit_predict(bleu_distances(questions))
    return (np.bincount(labels)[labels] / len(questions)).tolist()


def bleu_distances(questions: Sequence[str]) -> np.ndarray:
    """Return 1 - BLEU of hypothesis i against reference j for i < j, mirrored below the diagonal.

    The values are those of NLTK's `sentence_bleu`, which would take minutes for the pairs of one update.
    """
    words = [question.split() for question in questions]
    lengths = np.array([len(question) for question in words], dtype=np.float64)[:, None]
    # Starts as the log of the brevity penalty.
    log_bleu = np.minimum(0, 1 - lengths.T / np.maximum(lengths, 1))
    for order in range(1, _MAX_ORDER + 1):
        matches = _clipped_matches(words, order)
        if order == 1:
            log_bleu[matches == 0] = -np.inf
        log_bleu += np.log(np.maximum(matches, _SMOOTHING) / np.maximum(lengths - order + 1, 1)) / _MAX_ORDER
    upper = np.triu(1 - np.exp(log_bleu), 1)
    return upper + upper.T


def _clipped_matches(questions: Sequence[list[str]], order: int) -> np.ndarray:
    """With a column for each k-th occurrence of an n-gram, the dot product of two rows is their clipped match count."""
    column_of: dict[tuple[tuple[str, ...], int], int] = {}
    rows, columns = [], []
    for row, words in enumerate(questions):
        grams = Counter(tuple(words[start : start + order]) for start in range(len(words) - order + 1))
        for gram, count in grams.items():
            for occurrence in range(count):
                rows.append(row)
                columns.append(column_of.setdefault((gram, occurrence), len(column_of)))
    present = csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(questions), len(column_of) + 1))
    return (present @ present.T).toarray()
