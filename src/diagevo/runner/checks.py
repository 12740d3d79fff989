"""The checks of a recipe that need no network. The run and the dry run both make them, so they refuse the same."""

import random
from importlib.util import find_spec

from diagevo.base.errors import InputError
from diagevo.recipe.plugins import load
from diagevo.recipe.schema import Recipe
from diagevo.recipe.task import task_of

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
    if task.draws and not recipe.start.curriculum:
        drawn = task.draw(_TRIED, random.Random(recipe.seed))
        if not drawn:
            raise InputError(f"task = {recipe.task!r} draws no problems.")
        for problem in drawn:
            task.is_right(problem, "")


def check_model(recipe: Recipe) -> None:
    """Check the model that is trained. This downloads one that is on the Hub."""
    from diagevo.models.checks import check_adapter_fits, check_language_model

    check_language_model("model.name", recipe.model)
    if recipe.lora:
        check_adapter_fits(recipe)
