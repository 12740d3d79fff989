"""Reads the evaluation and validation questions, which the stages keep out of training."""

from diagevo.base.console import warn
from diagevo.base.errors import InputError
from diagevo.evaluation.contamination import tokens_of
from diagevo.evaluation.tasks import EvaluationTask, resolve
from diagevo.recipe.evaluation import VALIDATION
from diagevo.recipe.schema import Recipe
from diagevo.recipe.task import has_checker
from diagevo.store.material import TEST_QUESTIONS, Item, Material
from diagevo.store.run_directory import RunDirectory


def copy_test_questions(run: RunDirectory, recipe: Recipe) -> None:
    """Bring the run's copy up to date. An evaluation that cannot be read stops no run, and keeps its old copy."""
    material, tests, unread = Material(run.sources), list[Item](), set[str]()
    validation = validation_questions(recipe)
    stored = [item for item in material.items(TEST_QUESTIONS, may_lack=True) if item.id != VALIDATION]
    try:
        tasks = resolve(recipe.evaluation, has_checker(recipe))
    except InputError:  # the evaluation reports it
        tasks, unread = [], {item.id for item in stored}
    for task in tasks:
        try:
            tests += questions_of(task)
        except InputError as error:
            unread.add(task.name)
            if not any(item.id == task.name for item in stored):
                warn(f"The questions of {task.name} cannot be kept out of training: {error}")
    tests += (item for item in stored if item.id in unread)
    check_apart(recipe, validation, tests)
    items = validation if recipe.curriculum.allow_test_questions else validation + tests
    if items or material.path(TEST_QUESTIONS).exists():
        material.write(TEST_QUESTIONS, items)


def questions_of(task: EvaluationTask) -> list[Item]:
    return [Item(task.name, question.asked) for question in task.questions]


def validation_questions(recipe: Recipe) -> list[Item]:
    if not recipe.validation or recipe.holds_out:
        return []
    try:
        return questions_of(resolve(recipe.validation, has_checker(recipe))[0])
    except InputError as error:
        raise InputError(f"stopping.validation: {error}") from None


def check_apart(recipe: Recipe, validation: list[Item], tests: list[Item]) -> None:
    """A round that is chosen on some questions flatters its own score on them."""
    if recipe.validation and any(item.id == VALIDATION for item in tests):
        key = "stopping.holdout" if recipe.holds_out else "stopping.validation"
        raise InputError(f"The task name {VALIDATION!r} is taken by {key}. Give the data as NAME=FILE.")
    if not validation:
        return
    known = {tokens_of(item.text) for item in validation}
    if shared := [item for item in tests if tokens_of(item.text) in known]:
        raise InputError(
            f"stopping.validation and the evaluation task {shared[0].id!r} have the same questions ({len(shared):,} in "
            f"all), such as {shared[0].text[:200]!r}. The best round is chosen on the first, so the second would be no "
            "fair test. Take them out of one of the two."
        )
