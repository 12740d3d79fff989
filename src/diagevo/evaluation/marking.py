"""How each kind of question is asked, and how its responses are marked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from diagevo.evaluation.questions import Kind, Question
from diagevo.tasks.grading.statements import chosen_letter, stated_text
from diagevo.tasks.grading.text import same_text
from diagevo.tasks.grading.turns import first_answer, own_turn
from diagevo.tasks.programs.values import python_answer, same_value
from diagevo.method.voting import MATH, Grader, count_votes

_INSTRUCTIONS: dict[Kind, str] = {
    "math": "Reason step by step, then put your final answer in \\boxed{}.",
    "choice": "Reason step by step, then put the letter of the correct option in \\boxed{}.",
    "exact": "Reason step by step, then put only your final answer in \\boxed{}.",
    "python": "Reason step by step, then put the value, as a Python literal, in \\boxed{}.",
}


@dataclass(frozen=True)
class Marks:
    answers: list[str | None]  # None where a response has no answer
    correct: list[bool]
    majority_correct: bool


def protocol_prompt(question: Question) -> str:
    return f"{question.asked}\n\n{_INSTRUCTIONS[question.kind]}"


def solver_question(question: Question) -> str:
    """Return the question for a solver's own prompt, which asks for a box and does not mention letters."""
    return protocol_prompt(question) if question.kind == "choice" else question.asked


def equality(kind: Kind, grader: Grader = MATH) -> Callable[[str, str], bool]:
    return grader.equal if kind == "math" else same_value if kind == "python" else same_text


def mark(question: Question, responses: Sequence[str], grader: Grader = MATH) -> Marks:
    """Mark the responses. `grader` applies to the kind "math", which is any user's question without options."""
    equal = equality(question.kind, grader)
    answers = [answer_in(question, response, grader) for response in responses]
    majority = count_votes(answers, equal).label
    correct = [answer is not None and equal(answer, question.answer) for answer in (*answers, majority)]
    return Marks(answers, correct[:-1], correct[-1])


def answer_in(question: Question, response: str, grader: Grader = MATH) -> str | None:
    if question.kind == "math":
        return grader.extract(response)
    if question.kind == "python":
        return python_answer(response) if grader.extract is MATH.extract else grader.extract(response)
    find = partial(chosen_letter, options=question.options) if question.kind == "choice" else stated_text
    return first_answer(own_turn(response)[0], find)
