"""The repetition penalty: each question's share of its batch, after clustering by BLEU.

This gives NLTK's BLEU, but for one question against all others at once.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

_MAX_ORDER = 4
_SMOOTHING = 0.1  # NLTK's method 1 counts this in place of zero matches
_DISTANCE_THRESHOLD = 0.5
_MAX_STORED_DISTANCES = 35_000_000  # SciPy holds them twice. These are the pairs of a little over 8,192 questions.


def repetition_shares(questions: Sequence[str]) -> list[float]:
    """Return r_rep = |C| / B for each question: the size of its cluster over the number of questions."""
    if isinstance(questions, str):
        raise TypeError("repetition_shares takes a list of questions, not one string")
    if (count := len(questions)) < 2:
        return [1.0] * count
    fits = count * (count - 1) // 2 <= _MAX_STORED_DISTANCES
    labels = (_clusters if fits else _clusters_row_by_row)(BleuDistances(questions))
    return (np.bincount(labels)[labels] / count).tolist()


class BleuDistances:
    """1 - BLEU of the earlier question of a pair against the later one.

    The values are those of NLTK's `sentence_bleu`, which would take minutes for the pairs of one update.
    """

    def __init__(self, questions: Sequence[str]) -> None:
        self.count = len(questions)
        self._lengths = np.array([len(question.split()) for question in questions], dtype=np.float64)
        # With a key for each k-th occurrence of an n-gram, the keys that two questions share are their clipped matches.
        holders, keys = defaultdict[int, list[int]](list), dict[tuple[str, int], int]()
        own: list[list[int]] = [[] for _ in questions]
        for row, words in enumerate(map(str.split, questions)):
            for order in range(1, _MAX_ORDER + 1):
                grams = Counter(" ".join(words[start : start + order]) for start in range(len(words) - order + 1))
                for key in (
                    keys.setdefault((gram, k), len(keys)) for gram, times in grams.items() for k in range(times)
                ):
                    holders[key].append((order - 1) * self.count + row)
                    own[row].append(key)
        shared = {key: np.array(places) for key, places in holders.items() if len(places) > 1}
        self._holders = [[np.zeros(0, int), *(shared[key] for key in each if key in shared)] for each in own]

    def row(self, row: int, start: int = 0) -> np.ndarray:
        """Return the distances from one question to all from `start` on. That to itself means nothing."""
        found = np.bincount(np.concatenate(self._holders[row]), minlength=_MAX_ORDER * self.count)
        matches, is_later = found.reshape(_MAX_ORDER, -1)[:, start:], np.arange(start, self.count) > row
        own, others = self._lengths[row], self._lengths[start:]
        lengths, reference = np.where(is_later, own, others), np.where(is_later, others, own)
        log_bleu = np.minimum(0, 1 - reference / np.maximum(lengths, 1))  # the brevity penalty
        log_bleu[matches[0] == 0] = -np.inf
        for shorter, matched in enumerate(matches):
            log_bleu += np.log(np.maximum(matched, _SMOOTHING) / np.maximum(lengths - shorter, 1)) / _MAX_ORDER
        return 1 - np.exp(log_bleu)


def _clusters(distances: BleuDistances) -> np.ndarray:
    from scipy.cluster.hierarchy import fcluster, linkage  # slow to import, and a dry run imports this module

    pairs, end = np.empty(distances.count * (distances.count - 1) // 2), 0
    for row in range(distances.count - 1):
        pairs[end : (end := end + distances.count - row - 1)] = distances.row(row, row + 1)
    return fcluster(linkage(pairs, "average"), np.nextafter(_DISTANCE_THRESHOLD, 0), "distance")


def _clusters_row_by_row(distances: BleuDistances) -> np.ndarray:
    """Do the same average linkage by following nearest neighbours, and store only the latest clusters' distances.

    Where distances tie exactly, it may break the tie in another way.
    """
    labels, sizes = np.arange(distances.count), np.ones(distances.count)
    is_open = np.ones(distances.count, bool)
    sums: dict[int, np.ndarray] = {}  # by cluster, its members' summed distance to each question

    def summed(cluster: int) -> np.ndarray:
        if cluster in sums:
            return sums.pop(cluster)
        return sum(
            (distances.row(member) for member in np.flatnonzero(labels == cluster).tolist()), np.zeros(len(labels))
        )

    chain: list[int] = []
    while is_open.any():
        chain = chain or [int(is_open.argmax())]
        last = chain[-1]
        sums[last] = summed(last)
        means = np.where(is_open, np.bincount(labels, sums[last], len(labels)) / (sizes * sizes[last]), np.inf)
        means[last] = np.inf
        nearest = int(means.argmin())
        # Rounding could otherwise lead the chain round in a circle.
        if len(chain) > 1 and (means[chain[-2]] <= means[nearest] or nearest in chain):
            first, second = sorted((chain.pop(), chain.pop()))
            sums[second] = summed(first) + summed(second)
            labels[labels == first], is_open[first] = second, False
            sizes[second] += sizes[first]
        elif means[nearest] < _DISTANCE_THRESHOLD:
            chain.append(nearest)
        else:  # merging others never brings them nearer, so this cluster is whole
            is_open[chain.pop()] = False
            del sums[last]
        if len(sums) * len(labels) > _MAX_STORED_DISTANCES:
            del sums[min(sums, key=sizes.__getitem__)]  # the cheapest to work out again
    return labels


def repeats_of(questions: Sequence[str], earlier: Sequence[str]) -> list[bool]:
    """Return whether each question is as near to an earlier one as those of a cluster are. Numbers do not count."""
    texts, known = (list(map(_without_numbers, each)) for each in (questions, earlier))
    distinct, others = list(dict.fromkeys(texts)), list(dict.fromkeys(known))
    if not others:
        return [False] * len(texts)
    distances = BleuDistances([*distinct, *others])
    near = {text for row, text in enumerate(distinct) if distances.row(row, len(distinct)).min() < _DISTANCE_THRESHOLD}
    near.update(others)  # a text of under four words is far even from itself
    return [text in near for text in texts]


def _without_numbers(question: str) -> str:
    return re.sub(r"\d+", "0", question.casefold())
