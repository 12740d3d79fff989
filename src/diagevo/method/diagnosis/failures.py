"""Pairs each failed optimization response with one that agrees with the pseudo-label."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from diagevo.method.candidates import Candidate
from diagevo.method.problem import Problem
from diagevo.method.protocols import Task
from diagevo.method.records import AgreeingSource, Failure


@dataclass(frozen=True)
class Attempt:
    """An optimization response, as the trainer sampled and rewarded it."""

    question_id: str
    update: int
    response: str
    reward: float


def votes_as_attempts(candidates: Iterable[Candidate]) -> list[Attempt]:
    """Return what stands in for optimization responses where there are none."""
    return [Attempt(each.proposal.id, 0, text, 0) for each in candidates for text in each.responses]


def collect_failures(task: Task, attempts: Sequence[Attempt], candidates: Iterable[Candidate]) -> list[Failure]:
    """Return the attempts that are not right, whatever reward they were given."""
    kept = {each.proposal.id: each for each in candidates if each.kept}
    missed, succeeded = [], dict[str, str]()
    for attempt in attempts:
        if task.is_right(kept[attempt.question_id].labelled, attempt.response):
            succeeded.setdefault(attempt.question_id, attempt.response)
        else:
            missed.append(attempt)

    @cache
    def agreeing(name: str) -> tuple[str, AgreeingSource]:
        problem = kept[name].labelled
        if succeeded.get(name):
            return succeeded[name], "optimization"
        for vote in kept[name].responses:
            if task.is_right(problem, vote):
                return vote, "construction"
        return reference_for(problem), "label"

    def failure(attempt: Attempt) -> Failure:
        name, candidate = attempt.question_id, kept[attempt.question_id]
        question, label = task.question_text(task.as_trained(candidate.labelled)), candidate.labelled.answer or ""
        return Failure(name, question, label, candidate.proposal.target.cause_ids, attempt.response, *agreeing(name))

    return [failure(attempt) for attempt in missed]


def reference_for(problem: Problem, label_name: str = "answer") -> str:
    """Return what a failure is set against when no response was right."""
    if problem.solution:
        return problem.solution
    if problem.answer:
        return f"(No response was right.) The {label_name} is \\boxed{{{problem.answer}}}."
    return "(No response was right.)"
