"""The recipe's rules, built in or the user's, as the stages call them: with their results checked."""

import math
import random
import re
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from operator import attrgetter
from typing import Any, TypeVar

from diagevo.method.diagnosis.steps import Comparison, Finding, Placement, Skill, Steps, Unusable
from diagevo.method.memory import Memory
from diagevo.method.problem import Problem
from diagevo.method.records import Failure, Target
from diagevo.method.voting import Tally
from diagevo.recipe.built_in import RewardContext, going_by
from diagevo.recipe.plugins import Plugin, drop_reason, text_or_none
from diagevo.recipe.schema import Recipe
from diagevo.recipe.task import task_of

T = TypeVar("T")


class Rules:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self.task = recipe, task_of(recipe)
        self._plugins: dict[str, Plugin] = {}

    def _plugin(self, key: str) -> Plugin:
        if key not in self._plugins:
            self._plugins[key] = Plugin(key, attrgetter(key)(self._recipe))
        return self._plugins[key]

    def _call(self, key: str, accept: Callable[[Any], T], *arguments: Any) -> T:
        with going_by(self._recipe, self.task):
            return self._plugin(key).call(accept, *arguments)

    def filter(self, question: str, tally: Tally) -> str | None:
        return self._call("filter.rule", drop_reason, question, tally)

    def target(self, memory: Memory, rng: random.Random) -> Target:
        return self._call("targeting.rule", partial(_target, memory), memory, rng)

    def challenger_reward(
        self, questions: list[str | None], tallies: list[Tally | None], context: RewardContext
    ) -> list[float]:
        return self._call("challenger.reward", partial(_rewards, len(questions)), questions, tallies, context)

    def solver_reward(self, problems: Sequence[Problem], /, **columns: Any) -> list[float]:
        with going_by(self._recipe, self.task, problems):
            return self._plugin("solver.reward").call(partial(_rewards, len(problems)), **columns)


class DiagnosisSteps:
    """Sends each step to the class in `diagnosis.steps` if that has it, and otherwise to `model`."""

    def __init__(self, recipe: Recipe, model: Steps, memory: Memory) -> None:
        self._name, self._model, self._own = recipe.diagnosis.steps or "", model, recipe.diagnosis.own_steps
        self._cause_ids = {cause.id for cause in memory.causes}
        self._instance = Plugin("diagnosis.steps", self._name).call(lambda made: made) if self._own else None

    def _call(self, step: str, batch: Sequence[Any], accept: Callable[[Any, Any], T]) -> list[T]:
        if step not in self._own:
            return getattr(self._model, step)(batch)

        def accept_all(results: Any) -> list[T]:
            return list(map(accept, batch, _one_each(len(batch), results, f"its {step} must return")))

        plugin = Plugin("diagnosis.steps", self._name, getattr(self._instance, step))
        return plugin.call(accept_all, list(batch)) if batch else []

    def extract(self, failures: Sequence[Failure]) -> list[Finding]:
        def accept(failure: Failure, result: Any) -> Finding:
            cause = text_or_none("from extract a known cause's id or a description", result)
            if cause and re.fullmatch(r"C\d+", cause) and cause not in self._cause_ids:
                raise ValueError(f"the memory has no cause {cause}")
            return Finding(cause, reply=cause or "")

        return self._call("extract", failures, accept)

    def deduplicate(self, comparisons: Sequence[Comparison]) -> list[str | Unusable | None]:
        def accept(comparison: Comparison, result: Any) -> str | Unusable | None:
            if result not in (*comparison.similar, None):
                raise ValueError("its deduplicate must return for each an id out of `similar`, or None")
            return result

        return self._call("deduplicate", comparisons, accept)

    def place(self, placements: Sequence[Placement]) -> list[str | Unusable]:
        def accept(placement: Placement, result: Any) -> str | Unusable:
            node = text_or_none("from place an id out of `nodes` or a new label", result)
            if node and re.fullmatch(r"N\d+", node) and node not in placement.nodes:
                raise ValueError(f"{node} is not among the `nodes` that it was shown")
            return node or placement.description

        return self._call("place", placements, accept)

    def merge(self, pairs: Sequence[tuple[Skill, Skill]]) -> list[str | None]:
        return self._call("merge", pairs, lambda pair, result: text_or_none("from merge a label", result))


def _target(memory: Memory, result: Any) -> Target:
    if not isinstance(result, list | tuple) or len(result) > 2 or len(set(result)) < len(result):
        raise ValueError("it must return a list of no cause id, of one, or of two different ones")
    if unknown := set(result).difference(cause.id for cause in memory.causes):
        raise ValueError(f"the memory has no cause {unknown.pop()!r}")
    return Target(tuple(map(str, result)))


def _rewards(count: int, results: Any) -> list[float]:
    rewards = _one_each(count, results, "it must return")
    if not all(isinstance(reward, Real) and math.isfinite(reward) for reward in rewards):
        raise ValueError("each reward must be a finite number")
    return [float(reward) for reward in rewards]


def _one_each(count: int, results: Any, must: str) -> list[Any]:
    """Take a list, a tuple, an array or a tensor of `count` results."""
    results = results.tolist() if hasattr(results, "tolist") else results
    if not isinstance(results, list | tuple) or len(results) != count:
        raise ValueError(f"{must} a list of {count:,} results, one for each input")
    return [each.tolist() if hasattr(each, "tolist") else each for each in results]
