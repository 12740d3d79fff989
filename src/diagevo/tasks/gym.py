"""Reasoning Gym's generators, each with its own scorer. This needs the extra `gym`."""

import ast
import json
import random
from collections.abc import Mapping, Sequence
from typing import Any

from diagevo.base.errors import InputError
from diagevo.method.problem import Problem
from diagevo.tasks.programs.values import parsed
from diagevo.tasks.task import Task

_TRIES = 10  # for each problem that is wanted. An easy level has few distinct questions.
_TRIED_BEFORE_RUN = 3
# These scorers hand an answer to Python's `eval`, or to SymPy's parser, which calls it.
_EVALUATE_LISTS = {"binary_matrix", "n_queens", "spiral_matrix", "string_insertion"}
_EVALUATE_FORMULAS = {
    "countdown",
    "intermediate_integration",
    "polynomial_multiplication",
    "puzzle24",
    "simple_integration",
}
_FUNCTIONS = {"exp", "log", "ln", "sqrt", "Abs", "sin", "cos", "tan", "cot", "sec", "csc", "asin", "acos", "atan"}
_PLAIN = (ast.Module, ast.Expr, ast.Name, ast.Load, ast.UnaryOp, ast.unaryop)
_LARGEST_POWER = 100


class ReasoningGym(Task):
    """`datasets` holds each generator's settings under its name, as in `{"chain_sum": {"max_terms": 3}}`."""

    def __init__(self, datasets: Mapping[str, Mapping[str, Any] | None] | None = None) -> None:
        try:
            import reasoning_gym
        except ImportError:
            raise InputError("task = 'reasoning_gym' needs the extra gym. Run: pip install 'diagevo[gym]'") from None
        if not datasets or not isinstance(datasets, Mapping):
            raise InputError("Name Reasoning Gym's generators in task_options.datasets, such as {chain_sum: {}}.")
        self._create = reasoning_gym.create_dataset
        self._options = {name: options or {} for name, options in sorted(datasets.items())}
        self._scorers = {name: self._dataset(name, seed=0) for name in self._options}

    def _dataset(self, name: str, seed: int) -> Any:
        try:
            return self._create(name, seed=seed, size=1, **self._options.get(name, {}))
        except (AssertionError, TypeError, ValueError) as error:
            raise InputError(f"task_options.datasets.{name}: {error}") from None

    def draw(self, count: int, rng: random.Random) -> list[Problem]:
        """Draw distinct questions, from each generator equally often."""
        problems: dict[str, Problem] = {}
        for _ in range(_TRIES * count):
            if len(problems) == count:
                break
            problem = self._drawn(rng.choice(list(self._options)), rng)
            problems.setdefault(problem.question, problem)
        return list(problems.values())

    def _drawn(self, name: str, rng: random.Random) -> Problem:
        # Item i of a seed is item i - 1 of the next seed, so each item gets a seed of its own.
        entry = self._dataset(name, rng.getrandbits(32))[0]
        metadata = json.loads(json.dumps(entry["metadata"] | {"source_dataset": name}, default=str))
        answer = None if entry["answer"] in (None, "") else str(entry["answer"])
        return Problem(entry["question"].strip(), answer, info={"metadata": metadata})

    def checks(self, problem: Problem) -> bool:
        """The challenger's questions have no scorer, and are voted on."""
        return "metadata" in problem.info

    def score(self, problem: Problem, response: str) -> float:
        answer = self.extract_answer(response)
        return 0.0 if answer is None else self._score_answer(problem, answer)

    def _score_answer(self, problem: Problem, answer: str) -> float:
        metadata = problem.info["metadata"]
        name = metadata.get("source_dataset") if isinstance(metadata, dict) else None
        if not isinstance(name, str):
            raise InputError(f"The metadata of {problem.question[:100]!r} names no source_dataset of Reasoning Gym.")
        if name not in self._scorers:  # an evaluation may have other generators than training
            self._scorers[name] = self._dataset(name, seed=0)
        if name in _EVALUATE_LISTS and not _is_list_or_no_code(answer):
            return 0.0
        if name in _EVALUATE_FORMULAS and not _is_formula(answer):
            return 0.0
        entry = {"question": problem.question, "answer": problem.answer, "metadata": metadata}
        try:
            return float(self._scorers[name].score_answer(answer, entry))
        except Exception:  # some scorers raise on an answer of the wrong form
            return 0.0

    def check_before_run(self, problems: Sequence[Problem]) -> None:
        """A scorer that refuses its generator's own answers would mark every response as wrong."""
        if any(map(self.checks, problems)) and not any(problem.answer for problem in problems):
            raise InputError("Reasoning Gym's scorers need the rows' answers. Set labels.rule=gold.")
        rng = random.Random(0)
        for name in self._options:
            for problem in (self._drawn(name, rng) for _ in range(_TRIED_BEFORE_RUN)):
                if problem.answer and self._score_answer(problem, problem.answer) < 1:
                    raise InputError(
                        f"task_options.datasets.{name}: its scorer refuses its own answer, {problem.answer[:100]!r}. "
                        "Choose another generator."
                    )


def _is_list_or_no_code(answer: str) -> bool:
    tree = parsed(answer.strip())
    return tree is None or all(
        isinstance(node, (*_PLAIN, ast.List, ast.Tuple, ast.Constant)) for node in ast.walk(tree)
    )


def _is_formula(answer: str) -> bool:
    """Return whether it only computes with numbers and variables, and ends soon."""
    tree = parsed(answer.strip())
    return tree is not None and all(map(_belongs_in_a_formula, ast.walk(tree)))


def _belongs_in_a_formula(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name(function)):
            return function in _FUNCTIONS
        case ast.Constant(value):
            return isinstance(value, int | float)
        case ast.BinOp(base, ast.Pow(), exponent):
            numbers = [part.value for part in ast.walk(exponent) if isinstance(part, ast.Constant)]
            is_small = len(numbers) <= 2 and all(isinstance(n, int | float) and n <= _LARGEST_POWER for n in numbers)
            return is_small and _powers_in(exponent) == 0 and _powers_in(base) <= 1
    return isinstance(node, (*_PLAIN, ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow))


def _powers_in(node: ast.AST) -> int:
    return sum(isinstance(part, ast.Pow) for part in ast.walk(node))
