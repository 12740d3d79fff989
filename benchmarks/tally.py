"""The tally of a whole pool, beside pairwise calls of the math checker."""

import logging
import random
from itertools import combinations

import math_verify
from common import real_responses, report, timed

from diagevo import answers_equal, extract_answer, tally
from diagevo.tasks.grading import equality, spelling

QUESTIONS, VOTES, TIMED_QUESTIONS = 8000, 12, 400


def pairwise(responses: list[str]) -> tuple[set[str], int]:
    """The answers that the most responses equal, and how many do."""
    answers = [answer for answer in map(extract_answer, responses) if answer is not None]
    agreeing = [1] * len(answers)
    for (i, a), (j, b) in combinations(enumerate(answers), 2):
        same = math_verify.verify(math_verify.parse(f"${a}$"), math_verify.parse(f"${b}$"))
        agreeing[i], agreeing[j] = agreeing[i] + same, agreeing[j] + same
    most = max(agreeing, default=0)
    return {answer for answer, count in zip(answers, agreeing, strict=True) if count == most}, most


def uncached(responses: list[str]) -> tuple[str | None, int]:
    # The 200 real questions come round again, which a real pool's do not.
    equality._equal.cache_clear()
    spelling.respell.cache_clear()
    result = tally(responses)
    return result.label, round(result.p1 * result.total)


def main() -> None:
    logging.disable()
    rng, groups = random.Random(0), real_responses()
    pool = [rng.choices(groups[number % len(groups)], k=VOTES) for number in range(QUESTIONS)]
    ours, seconds = timed(lambda: list(map(uncached, pool)))
    theirs, sample_seconds = timed(lambda: list(map(pairwise, pool[:TIMED_QUESTIONS])))
    baseline = sample_seconds * QUESTIONS / TIMED_QUESTIONS
    differing = [
        f"{label!r} x {count} against {sorted(labels)} x {most}"
        for (label, count), (labels, most) in zip(ours, theirs, strict=False)
        if not (any(answers_equal(label, each) for each in labels) if label else not labels)
    ]
    report(
        f"Tally of {QUESTIONS:,} questions by {VOTES} responses: {baseline / seconds:.0f} times faster",
        f"diagevo {seconds:.1f} s; pairwise {baseline:.0f} s, from {TIMED_QUESTIONS} questions",
        f"same label for {TIMED_QUESTIONS - len(differing)} of those {TIMED_QUESTIONS}",
        *differing,
    )


if __name__ == "__main__":
    main()
