"""What is measured on a round's questions, without a model."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from statistics import fmean

from diagevo.report.facts import Round
from diagevo.tasks.grading.spelling import MAX_CHARACTERS, compact, respell, unmarked

_LARGEST_SAMPLE = 200
_TOKEN = re.compile(r"\\?\w+|[^\w\s]")


def mean_words(questions: Sequence[str]) -> float | None:
    return fmean(len(question.split()) for question in questions) if questions else None


def sample_size(rounds: Iterable[Round]) -> int:
    """Diversity falls as a pool grows, so rounds are compared on equally many questions."""
    return min([_LARGEST_SAMPLE, *(len(each.questions) for each in rounds if each.questions)])


def bigram_diversity(questions: Sequence[str], size: int) -> float | None:
    """Return the expected share of distinct 2-grams in `size` questions that are drawn at random."""
    total, by_holders = _bigram_counts(tuple(questions))
    if not total:
        return None
    count, draws = len(questions), math.comb(len(questions), size)
    distinct = sum(many * (1 - math.comb(count - holding, size) / draws) for holding, many in by_holders.items())
    return distinct / (total * size / count)


@lru_cache(maxsize=32)  # the charts and the warnings ask about each round several times
def _bigram_counts(questions: tuple[str, ...]) -> tuple[int, Counter[int]]:
    """Return the number of 2-grams, and how many distinct ones are held by each number of questions."""
    total, holders = 0, Counter[tuple[str, str]]()
    for question in questions:
        total += len(bigrams := list(pairwise(question.casefold().split())))
        holders.update(set(bigrams))
    return total, Counter(holders.values())


def difficulty(each: Round) -> float | None:
    """Return 1 - mean p1 of the distinct questions that were voted on."""
    return 1 - fmean(row["p1"] for row in each.voted) if each.voted else None


def ill_posed_share(each: Round) -> float | None:
    """Return the share that failed the question check: in the challenger's reward, or else after the filter."""
    updates = each.stats("train_challenger").get("updates", [])
    if shares := [share for update in updates if (share := update.get("ill_posed_ratio")) is not None]:
        return fmean(shares)
    checks = (each.records["vote"].settings.get("verification") if each.candidates else None) or {}
    reasons = [row["reason"] for row in each.written if row["reason"] in ("kept", "ill_posed", "unverified")]
    return reasons.count("ill_posed") / len(reasons) if reasons and checks.get("question_check") else None


def repeated_share(each: Round) -> float | None:
    return each.stats("vote").get("repeated_share")


def commonest_label(labels: Sequence[str]) -> tuple[str, int]:
    """5, 5.0 and \\text{5} are one label. The grader would take minutes over all pairs of a large curriculum."""

    def key(label: str) -> str | float:
        text = compact(unmarked(respell(label))) if len(label) <= MAX_CHARACTERS else label
        return float(text) if re.fullmatch(r"-?[0-9]{1,15}(\.[0-9]*)?", text) else text

    keys = [key(label) for label in labels]
    [(commonest, count)] = Counter(keys).most_common(1)
    return labels[keys.index(commonest)], count


def principal_components(questions: Sequence[str]) -> list[tuple[float, float]]:
    """Return the first two components of the questions' TF-IDF vectors, or nothing if there are not two."""
    from sklearn.decomposition import PCA
    from sklearn.feature_extraction.text import TfidfVectorizer

    def words(question: str) -> list[str]:
        return _TOKEN.findall(re.sub(r"\d+", "0", question.casefold()))

    if len({frozenset(words(question)) for question in questions}) < 3:
        return []
    vectors = TfidfVectorizer(analyzer=words, sublinear_tf=True, max_features=20_000).fit_transform(questions)
    if min(vectors.shape) < 3:
        return []
    points = PCA(n_components=2, svd_solver="arpack", random_state=0).fit_transform(vectors)
    return [(round(float(x), 4), round(float(y), 4)) for x, y in points]
