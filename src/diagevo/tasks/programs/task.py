"""Questions about what a program returns. Running the program gives the label."""

from collections import Counter
from collections.abc import Sequence

from diagevo.base.console import warn
from diagevo.base.errors import InputError
from diagevo.method.problem import Problem
from diagevo.method.voting import Tally
from diagevo.tasks.programs.questions import find_program
from diagevo.tasks.programs.running import label_of, run_program
from diagevo.tasks.task import Task

_TRIED = 200  # programs before the run, to say how many give no label
_RECIPE_DEFAULTS = {
    "subject": "predicting what Python code returns",
    "answers": {"equality": "python"},
    "challenger": {
        "prompts": {
            "system": "You set problems in {{subject}} for a strong student. A problem is one short Python function "
            "and, on the last line, one call of it. The function returns a short value that takes careful tracing "
            "to predict. It imports nothing, and uses no classes, `yield`, randomness or input. Reply with the code "
            "alone between <question> and </question>. Do not give the result or add comments.",
            "free": "Write one new, challenging problem. Choose any feature of the language.",
        }
    },
    "solver": {
        "prompts": {"system": "Trace the code step by step, then put the value, as a Python literal, in \\boxed{}."}
    },
}


class Programs(Task):
    labels_are_true = True
    recipe_defaults = _RECIPE_DEFAULTS

    def tidy_question(self, question: str) -> str:
        """Keep only the code, because the words around it might ask for something else."""
        program = find_program(question, ignores_words=True)
        return program.question if program else question

    def fault_of(self, problem: Problem) -> str | None:
        return label_of(problem.question).reason

    def choose_label(self, problem: Problem, tally: Tally) -> str | None:
        return label_of(problem.question).value

    def check_before_run(self, problems: Sequence[Problem]) -> None:
        run_program("", "0")  # raises if the sandbox does not start
        tried = problems[:_TRIED]
        reasons = Counter(filter(None, map(self.fault_of, tried)))
        if not reasons:
            return
        counts = ", ".join(f"{reason} {count}" for reason, count in reasons.items())
        if all(map(self.fault_of, problems)):
            raise InputError(f"labels.rule is execute, but no question holds a program with a value: {counts}.")
        warn(f"questions.data: of the first {len(tried)} questions, {reasons.total()} will get no label: {counts}.")
