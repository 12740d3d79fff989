"""Makes a recipe's task: the user's class, on top of the built-in ones that the recipe chooses."""

import json
import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from numbers import Real
from typing import Any

from diagevo.base.errors import InputError
from diagevo.method.problem import Problem
from diagevo.method.transcripts import without_results
from diagevo.method.voting import Tally
from diagevo.recipe.built_in import going_by
from diagevo.recipe.plugins import TOOLS, Plugin, copies_in_use, drop_reason, load, text_or_none
from diagevo.recipe.schema import Recipe
from diagevo.recipe.sources import Questions
from diagevo.tasks.documents import FromDocuments
from diagevo.tasks.subjects import BY_EQUALITY, BY_LABEL_RULE
from diagevo.tasks.task import Task, combined
from diagevo.tasks.tools import Toolbox

_ABOUT_WRITTEN_QUESTIONS = (
    "A question that the challenger writes has no answer and no info. If your task needs those, set questions.share=1 "
    "in a new run, or override its method `checks`."
)


def task_of(recipe: Recipe) -> Task:
    """Return the recipe's task. This loads the user's plug-ins."""
    kinds: list[type[Task]] = []
    if recipe.has_plugin("labels.rule"):
        kinds.append(_labels_from_plugin(recipe))
    else:
        kinds.append(BY_LABEL_RULE[recipe.labels.rule].task)
    if recipe.documents:
        kinds.append(FromDocuments)
    if recipe.has_plugin("answers.equality"):
        kinds.append(_equality_from_plugin(recipe))
    else:
        kinds.append(BY_EQUALITY[recipe.answers.equality])
    tools = tuple(load(TOOLS, name) for name in recipe.solver.tools)
    remake = partial(_toolbox, recipe.model_dump_json(), repr(copies_in_use()))
    settings = replace(recipe.task_settings, tools=tools, remake_toolbox=remake)
    if not recipe.task:
        return combined(kinds, settings)()

    own = _own_class(recipe.task)
    kind = combined([own, *kinds], settings)
    overridden = [name for name in _RESULTS if getattr(own, name) is not getattr(Task, name)]
    guarded = combined([kind], settings, **{name: _guarded(recipe, name) for name in overridden})
    try:
        return guarded(**deepcopy(recipe.task_options))
    except InputError:
        raise
    except Exception as error:
        options = f" with task_options = {recipe.task_options}" if recipe.task_options else ""
        raise InputError(f"task = {recipe.task!r} cannot be made{options}: {error!r}") from None


@cache
def _toolbox(recipe_json: str, plugin_copies: str) -> Toolbox | None:
    return task_of(Recipe.model_validate_json(recipe_json)).toolbox


def with_drawn_questions(recipe: Recipe) -> Recipe:
    """Give a recipe whose task draws problems the `questions` section that says how they are used."""
    if recipe.task and not recipe.questions and _own_class(recipe.task).draw is not Task.draw:
        return recipe.model_copy(update={"questions": Questions() if recipe.documents else Questions(share=1.0)})
    return recipe


def has_checker(recipe: Recipe) -> bool:
    return recipe.task is not None and _own_class(recipe.task).score is not Task.score


def label_words(recipe: Recipe, checked: bool, by_teacher: bool, own_answers: bool, by_majority: bool | None) -> str:
    """Say what the labels are. `by_majority` is about the problems that are left, and None if none are."""
    rule, words = BY_LABEL_RULE.get(recipe.labels.rule), []
    if checked:
        words.append("the verdict of the task's checker on each response")
    if by_teacher and recipe.teacher:
        words.append(f"the answer of the teacher model {recipe.teacher.name}, which may be wrong")
    if own_answers:
        words.append("the answer that the question came with")
    if by_majority is not None:
        is_built_in = rule and (by_majority or rule.task is not Task)
        words.append(rule.label if rule and is_built_in else "the choice of the recipe's own rule")
    return ", or else ".join(words)


def _own_class(name: str) -> type[Task]:
    own = load("task", name)
    if not (isinstance(own, type) and issubclass(own, Task)):
        raise InputError(f"task = {name!r} must be a subclass of diagevo.Task.")
    return own


def _labels_from_plugin(recipe: Recipe) -> type[Task]:
    plugin = Plugin("labels.rule", recipe.labels.rule)

    class Labels(Task):
        def choose_label(self, problem: Problem, tally: Tally) -> str | None:
            with going_by(recipe, self):
                return plugin.call(_RESULTS["choose_label"], problem.question, tally)

    return Labels


def _equality_from_plugin(recipe: Recipe) -> type[Task]:
    plugin = Plugin("answers.equality", recipe.answers.equality)

    class Equality(Task):
        def answers_equal(self, a: str, b: str) -> bool:
            return a == b or plugin.call(bool, a, b)

    return Equality


def _guarded(recipe: Recipe, name: str) -> Callable[..., Any]:
    """Return the user's method with its result checked. It gets a copy of a problem, whose `info` it may change."""

    def method(self: Task, *arguments: Any) -> Any:
        copies = [deepcopy(each) if isinstance(each, Problem) else each for each in arguments]
        if name in ("score", "extract_answer"):  # so that a tool's output cannot pass for the answer
            copies[-1] = without_results(arguments[-1])
        is_bare = isinstance(copies[0], Problem) and copies[0] == Problem(copies[0].question, passage=copies[0].passage)
        advice = _ABOUT_WRITTEN_QUESTIONS if is_bare and recipe.asks_challenger else ""
        own = getattr(super(type(self), self), name)
        return Plugin("task", recipe.task or "", own, advice).call(_RESULTS[name], *copies)

    return method


def _score(result: Any) -> float:
    score = result.item() if hasattr(result, "item") else result  # NumPy's and PyTorch's
    if not isinstance(score, Real) or not math.isfinite(score) or float(score) > 1:
        raise ValueError("its score must return a number: 1.0 for a right response, and less for any other")
    return float(score)


def _problems(result: Any) -> list[Problem]:
    if not isinstance(result, list | tuple) or not all(isinstance(each, Problem) for each in result):
        raise ValueError("its draw must return a list of diagevo.Problem")
    return [_storable(problem) for problem in result]


def _storable(problem: Problem) -> Problem:
    """Return the problem as it will be read back, so that every stage sees the same."""
    question = text_or_none("each question as text", problem.question)
    if question is None or not isinstance(problem.info, dict):
        raise ValueError("each problem must have text as its question, and a dict as its info")
    answer = str(problem.answer) if isinstance(problem.answer, Real) else problem.answer
    answer, passage, solution = (
        text_or_none("each answer, passage and solution as text", each)
        for each in (answer, problem.passage, problem.solution)
    )
    return Problem(question, answer, passage, solution, json.loads(json.dumps(problem.info)))


# The methods that a user's class may override, each with the check of its result.
_RESULTS: dict[str, Callable[[Any], Any]] = {
    "score": _score,
    "draw": _problems,
    "checks": bool,
    "extract_answer": lambda result: text_or_none("the answer as text", result or None),
    "answers_equal": bool,
    "choose_label": partial(text_or_none, "the label as text"),
    "fault_of": drop_reason,
}
