"""The checks of a recipe that need no network. The run and the dry run both make them, so they refuse the same."""

import random
from importlib.util import find_spec

from diagevo.base.errors import InputError
from diagevo.method.problem import Problem
from diagevo.method.transcripts import CALL_OPEN, steps_of
from diagevo.recipe.plugins import load
from diagevo.recipe.schema import Recipe
from diagevo.recipe.task import task_of
from diagevo.tasks.programs.python_tool import CallError
from diagevo.tasks.task import Task

_TRIED = 4


def check_settings(recipe: Recipe) -> None:
    for tracker in recipe.report_to:
        if find_spec(tracker) is None:
            raise InputError(f"report_to names {tracker}, which is not installed. Run: pip install {tracker}")
    for key, name in recipe.plugins.items():
        load(key, name)
    check_task(recipe)
    if recipe.challenger.trl or recipe.solver.trl or (recipe.lora and recipe.lora.peft):
        from diagevo.training.options import check_passed_options  # slow to import

        check_passed_options(recipe)


def check_task(recipe: Recipe) -> None:
    """Make the task, and try it on a few problems that it draws."""
    if recipe.trusts_answers and not (recipe.questions or recipe.start.curriculum):
        raise InputError("labels.rule is gold, so questions.data must name a file of questions with answers.")
    task = task_of(recipe)
    task.check_before_run([])
    _check_tools(recipe, task)
    if task.draws and not recipe.start.curriculum:
        drawn = task.draw(_TRIED, random.Random(recipe.seed))
        if not drawn:
            raise InputError(f"task = {recipe.task!r} draws no problems.")
        for problem in drawn:
            task.is_right(problem, "")


def _check_tools(recipe: Recipe, task: Task) -> None:
    solver, tools = recipe.solver, task.toolbox
    if not tools:
        if not solver.tool_use.in_training:
            raise InputError("solver.tool_use.in_training is false, so solver.tools or the task must have a tool.")
        return
    tools.schemas  # noqa: B018  (this refuses a function without types or a docstring)
    if CALL_OPEN in solver.prompts.prefill and not solver.tool_use.in_training:
        raise InputError("solver.prompts.prefill begins a call, so solver.tool_use.in_training must be true.")
    shown = solver.prompts.examples
    if recipe.teacher and recipe.teacher.prompts:
        shown = [*shown, *recipe.teacher.prompts.examples]
    drawn = task.draw(_TRIED**2, random.Random(recipe.seed)) if solver.supervised else []
    for response in (*(each.response for each in shown), *(each.solution or "" for each in drawn)):
        for step in steps_of(response):
            try:
                tools.arguments_of(step.call)
            except CallError as error:
                raise InputError(f"A format example or a solution has the call {step.call!r}: {error}.") from None


def check_model(recipe: Recipe) -> None:
    """Check the model that is trained. This downloads one that is on the Hub."""
    from diagevo.models.checks import check_adapter_fits, check_language_model
    from diagevo.models.loading import load_format

    check_language_model("model.name", recipe.model)
    if (task := task_of(recipe)).toolbox:  # this refuses a template whose calls cannot be parsed
        load_format(recipe.model).text(task.solver_prompt(Problem("?")))
    if recipe.lora:
        check_adapter_fits(recipe)
