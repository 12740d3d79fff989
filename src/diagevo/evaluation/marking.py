"""How each kind of question is asked, and how its responses are marked."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from diagevo.evaluation.questions import Kind, Question
from diagevo.method.grading.extraction import final_box
from diagevo.method.grading.spelling import MAX_CHARACTERS
from diagevo.method.grading.text import plain, same_text
from diagevo.method.voting import MATH, Grader, count_votes

_INSTRUCTIONS: dict[Kind, str] = {
    "math": "Reason step by step, then put your final answer in \\boxed{}.",
    "choice": "Reason step by step, then put the letter of the correct option in \\boxed{}.",
    "exact": "Reason step by step, then put only your final answer in \\boxed{}.",
}
_LETTER = re.compile(r"(?i:option |choice )?(?:\((\w)\)|(\w)\)?)|(?:\(([A-Z])\)|([A-Z])[.):]) .+")
_ANOTHER_LETTER = re.compile(r"\([A-Z]\)|\b(?:or|and) [A-Z]\b")
_STATEMENT = re.compile(r"(?i)answer(?: is\b:?|\**:)[\s*]*(.*)")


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
    return grader.equal if kind == "math" else same_text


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
    # Without a box, a response may still state its answer outright. A box that is cut off states nothing.
    statements = [] if "\\boxed" in response else _STATEMENT.findall(response)
    answer = statements[-1].strip() if statements else final_box(response)
    if not answer or len(answer) > MAX_CHARACTERS:
        return None
    return _letter(plain(answer), question.options) if question.kind == "choice" else answer


def _letter(answer: str, options: Sequence[str]) -> str | None:
    """Return the one option that the answer names, or None. This never guesses."""
    letters = ascii_uppercase[: len(options)]
    spelled_out = [letter for letter, option in zip(letters, options, strict=True) if same_text(option, answer)]
    match = _LETTER.fullmatch(answer)
    if match and (letter := match[match.lastindex or 0].upper()) in letters:
        rest = answer[match.end(match.lastindex or 0) + 1 :].strip()
        quotes_option = same_text(rest, options[letters.index(letter)])
        return letter if quotes_option or not _ANOTHER_LETTER.search(rest) else None
    return spelled_out[0] if len(spelled_out) == 1 else None
