"""Finds the files that a recipe names and this machine lacks, without the network and without loading a model."""

import os
from importlib.util import find_spec
from pathlib import Path

from huggingface_hub.utils import validate_repo_id

from diagevo.base.errors import InputError
from diagevo.evaluation.tasks import resolve
from diagevo.models.sizes import INDEX, UNSHARDED, shard_names
from diagevo.recipe.models import Pretrained
from diagevo.recipe.schema import Recipe
from diagevo.store.release_sources import local_folder


def check_files(recipe: Recipe) -> None:
    """Whatever the recipe names on this machine. What is on the Hub is for the run to find."""
    for key, model in recipe.loaded_models.items():
        if fault := _model_fault(model, needs_weights=key != "embedder"):
            raise InputError(f"{key}.name = {model.name!r} cannot be loaded: {fault}.")
    for kind, source in recipe.start.sources.items():
        path = Path(source).expanduser()
        # `local_folder` refuses what is no repository's name. `runs/old` is one, but hardly beside a folder `runs`.
        if not path.exists() and (path.suffix in (".json", ".parquet") or path.parent.is_dir() or local_folder(source)):
            raise InputError(f"start.{kind} = {source!r} does not exist.")
    validation = [f"validation={recipe.stopping.validation}"] if recipe.stopping and recipe.stopping.validation else []
    for settings in (recipe.evaluation, recipe.evaluation.model_copy(update={"tasks": [], "data": validation})):
        for task in resolve(settings):
            if task.file:
                task.describe()
    source = recipe.answers.equality.rpartition(":")[0]
    if source and not (
        Path(source).expanduser().is_file() if source.endswith(".py") else find_spec(source.split(".")[0])
    ):
        raise InputError(f"answers.equality = {recipe.answers.equality!r} cannot be loaded: {source} does not exist.")


def _model_fault(model: Pretrained, needs_weights: bool) -> str | None:
    if not os.path.isdir(model.name):  # noqa: PTH112 (`Path.is_dir` raises for a name that is too long)
        try:
            validate_repo_id(model.name)
        except ValueError:
            return "there is no such folder, and it is not a Hub id such as ORG/NAME"
        return None
    folder = Path(model.name)
    try:
        names = ["config.json", *(shard_names(folder / INDEX) if (folder / INDEX).exists() else [UNSHARDED])]
    except ValueError as error:
        return str(error)
    return next((f"its {name} is missing" for name in names if needs_weights and not (folder / name).is_file()), None)
