"""How the responses to a question of a benchmark or a user's file are marked."""

from collections.abc import Sequence
from dataclasses import dataclass

from diagevo.base.errors import InputError
from diagevo.method.voting import count_votes, is_among
from diagevo.store.user_files.questions import Question
from diagevo.tasks.subjects import task_for
from diagevo.tasks.task import Task

CHECKED = "checked"  # the kind of a question that a checker has marked


@dataclass(frozen=True)
class Marks:
    answers: list[str | None]  # None where a response has no answer
    correct: list[bool]
    majority_correct: bool
    kind: str


def task_of_question(question: Question, own: Task) -> Task:
    return own if is_checked(question, own) else task_for(question.kind, question.options, own)


def is_checked(question: Question, own: Task) -> bool:
    """Only a row that was read for the checker is its to mark, and so no benchmark is."""
    return question.info is not None and own.checks(question.problem)


def mark(question: Question, responses: Sequence[str], own: Task) -> Marks:
    task, problem = task_of_question(question, own), question.problem
    answers = [task.extract_answer(response) for response in responses]
    if is_checked(question, own):
        correct = [task.is_right(problem, response) for response in responses]
        # A checker may read what we cannot, so the whole response stands in for an answer that we do not find.
        answers = [answer or response.strip() or None for answer, response in zip(answers, responses, strict=True)]
        majority = count_votes(answers, str.__eq__).label
        return Marks(answers, correct, correct[answers.index(majority)], CHECKED)
    if not question.answer:
        raise InputError(f"The question {question.text[:200]!r} has no answer, and the task does not check it.")
    majority = count_votes(answers, task.answers_equal).label
    correct = [is_among(answer, problem.right_answers, task.answers_equal) for answer in (*answers, majority)]
    return Marks(answers, correct[:-1], correct[-1], question.kind)
