"""The checks of a recipe that need no network. The run and the dry run both make them, so they refuse the same."""

from importlib.util import find_spec

from diagevo.base.errors import InputError
from diagevo.recipe.plugins import load
from diagevo.recipe.schema import Recipe


def check_settings(recipe: Recipe) -> None:
    for tracker in recipe.report_to:
        if find_spec(tracker) is None:
            raise InputError(f"report_to names {tracker}, which is not installed. Run: pip install {tracker}")
    for key, name in recipe.plugins.items():
        load(key, name)
    if recipe.challenger.trl or recipe.solver.trl or (recipe.lora and recipe.lora.peft):
        from diagevo.training.options import check_passed_options  # slow to import

        check_passed_options(recipe)


def check_model(recipe: Recipe) -> None:
    """Check the model that is trained. This downloads one that is on the Hub."""
    from diagevo.models.checks import check_adapter_fits, check_language_model

    check_language_model("model.name", recipe.model)
    if recipe.lora:
        check_adapter_fits(recipe)
