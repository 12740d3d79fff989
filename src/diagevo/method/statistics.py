"""Scores with 95 % intervals. The question is the unit: responses to one question are not independent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, variance

_QUANTILE = 0.975


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def share(scores: Sequence[float], responses: int = 1) -> Estimate:
    """Return the mean of per-question scores, each the mean of `responses` marks, with Wilson's interval.

    Several responses count for as many independent ones as the spread between the questions shows (Korn and Graubard).
    """
    count, mean, z = len(scores), fmean(scores), NormalDist().inv_cdf(_QUANTILE)
    size = float(count)
    if responses > 1 and count > 1 and (spread := variance(scores)) > 0:
        effective = count * mean * (1 - mean) / spread * (z / _student(count - 1)) ** 2
        size = min(max(effective, count), count * responses)
    centre = (mean + z * z / (2 * size)) / (1 + z * z / size)
    half = z * math.sqrt(mean * (1 - mean) / size + z * z / (4 * size * size)) / (1 + z * z / size)
    return Estimate(mean, max(0.0, min(mean, centre - half)), min(1.0, max(mean, centre + half)))


def paired_difference(before: Sequence[float], after: Sequence[float], responses: int = 1) -> Estimate:
    """Return the mean of after minus before on the same questions, with the interval of Bonett and Price.

    It adds one question on which a response turned right and one on which a response turned wrong, so that a few
    questions with no change do not pass for certainty.
    """
    changes = [b - a for a, b in zip(before, after, strict=True)]
    padded, mean = [*changes, 1 / responses, -1 / responses], fmean(changes)
    half = _student(len(padded) - 1) * math.sqrt(variance(padded) / len(padded))
    return Estimate(mean, max(-1.0, min(mean, fmean(padded) - half)), min(1.0, max(mean, fmean(padded) + half)))


def average(estimates: Sequence[Estimate]) -> Estimate:
    """Return the unweighted mean of independent estimates. Their margins add in quadrature."""
    mean, count = fmean(estimate.value for estimate in estimates), len(estimates)
    below = math.hypot(*(estimate.value - estimate.low for estimate in estimates)) / count
    above = math.hypot(*(estimate.high - estimate.value for estimate in estimates)) / count
    return Estimate(mean, mean - below, mean + above)


def over_seeds(difference: Estimate, *sides: Sequence[float]) -> Estimate:
    """Widen a difference's interval over questions by the spread of each side's scores over its seeds.

    Each part keeps its own t quantile (Banerjee), so the interval holds with two or three seeds. It errs on the
    wide side.
    """
    margins = [_student(len(side) - 1) * math.sqrt(variance(side) / len(side)) for side in sides if len(side) > 1]
    value = difference.value
    below, above = math.hypot(value - difference.low, *margins), math.hypot(difference.high - value, *margins)
    return Estimate(value, max(-1.0, value - below), min(1.0, value + above))


def pass_at(k: int, correct: Sequence[bool]) -> float:
    """Return the chance that k of the responses, drawn without replacement, hold a correct one."""
    return 1 - math.comb(len(correct) - sum(correct), k) / math.comb(len(correct), k)


def _student(degrees_of_freedom: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, _QUANTILE))
