"""Grades a user's samples, and pairs each failed response with a right one."""

from collections import Counter
from collections.abc import Sequence

from diagevo.method.records import Failure
from diagevo.tools.samples import Sample

# In the order in which they are shown.
_COUNTS = (
    "questions_graded_by_a_gold_answer",
    "questions_graded_by_their_majority",
    "questions_left_out_for_lack_of_a_majority",
    "responses_graded",
    "responses_that_failed",
    "failures_left_out_for_being_empty",
    "failures_set_against_a_right_response",
    "failures_set_against_the_gold_solution",
    "failures_set_against_the_gold_answer_alone",
)


def find_failures(samples: Sequence[Sample]) -> tuple[list[Failure], dict[str, int]]:
    """The failures, and counts of how they were found."""
    failures: list[Failure] = []
    counts: Counter[str] = Counter()
    for sample in samples:
        gold = sample.question.answer
        if not (label := gold or _majority(sample)):
            counts["questions_left_out_for_lack_of_a_majority"] += 1
            continue
        marks = sample.marks if gold and sample.marks else [sample.is_same(each, label) for each in sample.answers]
        right = [text for text, mark in zip(sample.responses, marks, strict=True) if mark]
        wrong = [text for text, mark in zip(sample.responses, marks, strict=True) if not mark]
        said = list(filter(str.strip, wrong))
        kind, reference = _reference(sample, right, label)
        failures += [Failure(sample.id, sample.question.asked, label, (), text, reference, "given") for text in said]
        counts["questions_graded_by_a_gold_answer" if gold else "questions_graded_by_their_majority"] += 1
        counts["responses_graded"] += len(marks)
        counts["responses_that_failed"] += len(wrong)
        counts["failures_left_out_for_being_empty"] += len(wrong) - len(said)
        counts[f"failures_set_against_{kind}"] += len(said)
    return failures, {name: counts[name] for name in _COUNTS}


def _majority(sample: Sample) -> str | None:
    """A lone vote or a tie is none."""
    votes = sample.tally
    return votes.label if votes.p1 > votes.p2 and votes.votes[0][1] > 1 else None


def _reference(sample: Sample, right: Sequence[str], label: str) -> tuple[str, str]:
    if right:
        return "a_right_response", right[0]
    if sample.solution:
        return "the_gold_solution", sample.solution
    return "the_gold_answer_alone", f"(No response was right.) The gold answer is \\boxed{{{label}}}."
