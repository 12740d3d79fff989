"""Says which of a user's samples failed, and by what authority."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from diagevo.base.console import say, table, warn
from diagevo.base.errors import InputError
from diagevo.commands.samples import Sample
from diagevo.method.diagnosis.failures import reference_for
from diagevo.method.memory import Memory
from diagevo.method.observations import Observation
from diagevo.method.records import Failure
from diagevo.method.voting import share

# In the order in which they are shown.
_COUNTS = (
    "questions_graded_by_their_own_verdicts",
    "questions_graded_by_a_gold_answer",
    "questions_graded_by_the_task",
    "questions_graded_by_their_majority",
    "questions_left_out_for_lack_of_a_verdict",
    "questions_left_out_for_lack_of_a_majority",
    "responses_graded",
    "responses_that_failed",
    "verdicts_that_the_gold_answer_contradicts",
    "failures_left_out_for_being_empty",
    "failures_set_against_a_right_response",
    "failures_set_against_the_gold_solution",
    "failures_set_against_the_gold_answer_alone",
    "failures_read_without_a_right_response",
)


@dataclass
class Graded:
    failures: list[Failure] = field(default_factory=list)
    seen: list[Observation] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(_COUNTS, 0)))
    contradicted: list[str] = field(default_factory=list)  # questions with a verdict that the gold answer denies


def checked_grades(samples: Sequence[Sample], source: str, memory: Memory) -> Graded:
    known = {cause.id for cause in memory.causes}
    for sample in samples:
        if not memory.round and not known:  # the ids are those of some other memory
            sample.cause_ids = ()
        elif unknown := set(sample.cause_ids) - known:
            raise InputError(f"{source} has {min(unknown)!r} among its cause_ids, and the memory has no such cause.")
    graded = grade(samples)
    say("\n".join(table([[name.replace("_", " "), count] for name, count in graded.counts.items() if count])))
    if not graded.counts["responses_graded"]:
        raise InputError(
            f"{source} cannot be graded: no question has a verdict, a gold answer or a majority. Name one with "
            "--verdict-column or --answer-column, or give several responses to each question."
        )
    if graded.contradicted:
        warn(
            f"{source}: its verdicts and its gold answers disagree on {len(graded.contradicted):,} responses, such as "
            f"one to {graded.contradicted[0][:100]!r}. The verdicts count, unless you give --ignore-verdicts."
        )
    return graded


def grade(samples: Sequence[Sample]) -> Graded:
    graded = Graded()
    for sample in samples:
        grader, label, marks = _marks(sample)
        if any(each is not None for each in sample.verdicts):
            if grader == "a_gold_answer":  # which says nothing about a response without a final answer
                sides = zip(sample.verdicts, marks, sample.answers, strict=True)
                count = sum(None not in (own, answer) and own != mark for own, mark, answer in sides)
                graded.contradicted += [sample.question.asked] * count
            grader, label, marks = "their_own_verdicts", sample.question.answer, sample.verdicts
        elif sample.verdicts and grader not in ("a_gold_answer", "the_task"):  # a majority is no match for verdicts
            graded.counts["questions_left_out_for_lack_of_a_verdict"] += 1
            continue
        if grader is None:
            graded.counts["questions_left_out_for_lack_of_a_majority"] += 1
            # It has no failure to diagnose, but leaving it out of the rates would hide the hardest questions.
            if (votes := sample.votes(trusts_answer=True)) and votes.total > 1:
                rate = 1 - share(votes, 1)
                graded.seen.append(Observation(sample.question.asked, rate, votes.total, sample.cause_ids, dissent=()))
        else:
            _add(graded, sample, grader, label, marks)
    graded.counts["verdicts_that_the_gold_answer_contradicts"] = len(graded.contradicted)
    return graded


def _add(graded: Graded, sample: Sample, grader: str, label: str, marks: Sequence[bool | None]) -> None:
    right = [text for text, mark in zip(sample.responses, marks, strict=True) if mark]
    wrong = [text for text, mark in zip(sample.responses, marks, strict=True) if mark is False]
    said, responses = list(filter(str.strip, wrong)), len(right) + len(wrong)
    kind, reference = _reference(sample, right, label)
    asked = sample.id, sample.question.asked, label, sample.cause_ids
    graded.failures += [Failure(*asked, text, reference, "given") for text in said]
    graded.counts.update({f"questions_graded_by_{grader}": 1, f"failures_{kind}": len(said)})
    graded.counts.update(responses_graded=responses, responses_that_failed=len(wrong))
    graded.counts.update(failures_left_out_for_being_empty=len(wrong) - len(said))
    if responses:
        votes = sample.votes(trusts_answer=True) if grader == "their_majority" else None
        dissent = tuple(count for _, count in votes.votes[1:]) if votes else None
        is_useful = bool(wrong and (right or responses == 1))  # one response cannot show that a question is too hard
        rate = Fraction(len(wrong), responses)
        graded.seen.append(Observation(sample.question.asked, rate, responses, sample.cause_ids, is_useful, dissent))


def _marks(sample: Sample) -> tuple[str | None, str, Sequence[bool | None]]:
    """Return what grades the sample besides its verdicts, its label, and whether each response has that."""
    grader, label = _label(sample)
    if (sample.is_checked or sample.question.answer) and sample.marks:
        return grader, label, sample.marks
    return grader, label, [sample.is_same(each, label) for each in sample.answers] if grader else []


def _label(sample: Sample) -> tuple[str | None, str]:
    """Return what grades the sample, and its label. A single vote or a tie grades nothing."""
    if sample.is_checked:
        return "the_task", sample.question.answer
    if sample.question.answer:
        return "a_gold_answer", sample.question.answer
    votes = sample.votes(trusts_answer=True)
    if votes is None or votes.label is None:
        return None, ""
    if not votes.by_majority:
        return "the_task", votes.label
    is_clear = votes.p1 > votes.p2 and votes.votes[0][1] > 1
    return "their_majority" if is_clear else None, votes.label


def _reference(sample: Sample, right: Sequence[str], label: str) -> tuple[str, str]:
    if right:
        return "set_against_a_right_response", right[0]
    kind = "set_against_the_gold_answer_alone" if label else "read_without_a_right_response"
    kind = "set_against_the_gold_solution" if sample.solution else kind
    return kind, reference_for(replace(sample.problem, answer=label), "gold answer")
