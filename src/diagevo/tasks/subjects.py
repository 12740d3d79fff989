"""The built-in tasks, by the names that choose them."""

from typing import Literal, NamedTuple

from diagevo.tasks.answers import Choice, PythonValues, StatedText, TextAnswers
from diagevo.tasks.expressions import Expressions
from diagevo.tasks.programs.task import Programs
from diagevo.tasks.task import Task, combined

Kind = Literal["math", "choice", "exact", "python"]  # of a question in a benchmark or a user's file


class LabelRule(NamedTuple):
    task: type[Task]
    label: str  # says what a label is, on cards and in the dry run


BY_EQUALITY: dict[str, type[Task]] = {"math": Task, "text": TextAnswers, "python": PythonValues}
BY_LABEL_RULE = {
    "majority": LabelRule(Task, "the solver's majority answer"),
    "gold": LabelRule(Task, "the solver's majority answer"),  # of a row without an answer
    "teacher": LabelRule(Task, "the solver's majority answer"),  # in the challenger's reward
    "execute": LabelRule(Programs, "the value that the question's program returns in a sandbox"),
    "expression": LabelRule(Expressions, "the solver's most frequent plausible expression"),
}
INSTRUCTIONS: dict[Kind, str] = {
    "math": "Reason step by step, then put your final answer in \\boxed{}.",
    "choice": "Reason step by step, then put the letter of the correct option in \\boxed{}.",
    "exact": "Reason step by step, then put only your final answer in \\boxed{}.",
    "python": "Reason step by step, then put the value, as a Python literal, in \\boxed{}.",
}


def task_for(kind: Kind, options: tuple[str, ...], own: Task) -> Task:
    """Return the task that marks a question. The recipe's `own` takes any question whose row says no more."""
    if kind == "choice":
        return Choice(options)
    if kind == "exact":
        return StatedText()
    if kind == "python":
        return combined([PythonValues], own.task_settings)()
    return own
