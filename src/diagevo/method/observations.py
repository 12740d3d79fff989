"""What a round's votes and training show about each question. It samples nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from diagevo.method.candidates import Candidate
from diagevo.method.diagnosis.failures import Attempt
from diagevo.method.partial_votes import expected_p1
from diagevo.method.protocols import Task
from diagevo.method.records import Failure


@dataclass(frozen=True)
class Observation:
    """How the solver did on one question, when it was asked as in training."""

    question: str
    failure_rate: Fraction | None  # None if it was never asked, such as a malformed question or a repeat
    responses: int = 0
    cause_ids: tuple[str, ...] = ()  # that it targets
    is_useful: bool = False  # the solver can learn from it
    dissent: tuple[int, ...] | None = None  # the votes for each other answer, if the label is only the majority


def observations(
    task: Task, candidates: Sequence[Candidate], attempts: Sequence[Attempt], failures: Sequence[Failure], votes: int
) -> list[Observation]:
    """`attempts` are the responses in training, or those that stand in for them, and `failures` the wrong ones."""
    tried, failed = Counter(each.question_id for each in attempts), Counter(each.question_id for each in failures)
    trained = {each.question_id for each in attempts if each.update}
    by_id, counted, seen = {each.proposal.id: each for each in candidates}, set(), []
    for candidate in candidates:
        cause_ids, is_repeat = candidate.proposal.target.cause_ids, candidate.duplicate_of is not None
        first = by_id.get(candidate.duplicate_of or "", candidate)
        name, problem, tally = first.proposal.id, first.proposal.problem, first.tally
        if candidate.reason == "surplus" and not tally:
            continue
        # A repeat is wasted. It still measures a cause for which its question has not been counted.
        if not problem or not tally or (is_repeat and (not cause_ids or (name, cause_ids[:1]) in counted)):
            seen.append(Observation("", None, cause_ids=cause_ids))
            continue
        counted.add((name, cause_ids[:1]))
        wrong, responses = Fraction(failed[name]), tried[name]
        dissent = None
        if task.votes_with_help(problem):  # such votes say nothing about training
            responses += first.reason == "known"
        else:
            if name not in trained:
                wrong, responses = Fraction(0), 0
            wrong, responses = wrong + tally.total * (1 - expected_p1(tally, votes)), responses + tally.total
            # A label rule may only have picked the majority, unless it is known to be true or has overruled that.
            counts = [count for _, count in tally.votes]
            if not (problem.answer or task.checks(problem) or task.labels_are_true):
                dissent = tuple(counts[1:]) if counts == sorted(counts, reverse=True) else None
        question, rate = task.question_text(task.as_trained(problem)), wrong / responses if responses else None
        is_useful = candidate.reason in ("kept", "surplus")
        seen.append(Observation(question, rate, responses, cause_ids, is_useful, dissent))
    return seen


def success_by_cause(seen: Iterable[Observation]) -> dict[str, list[Fraction]]:
    """Return, by cause, the share of right responses to each question that targets it."""
    found = defaultdict(list)
    for each in seen:
        if each.failure_rate is not None:
            for cause_id in each.cause_ids:
                found[cause_id].append(1 - each.failure_rate)
    return found
