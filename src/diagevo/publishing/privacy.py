"""Takes tokens, local paths and private addresses out of what is published."""

import re
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from huggingface_hub import get_token

from diagevo.base.secrets import HIDDEN, without_tokens
from diagevo.publishing.rounds import is_on_hub
from diagevo.recipe.releases import Publish, Start
from diagevo.recipe.schema import Recipe
from diagevo.store.release import LOCAL_NAME

_CREDENTIALS = ("token", "use_auth_token")


def without_secrets(text: str, root: Path | None = None) -> str:
    """Hide the tokens and local folders in free text, such as a prompt that one was pasted into."""
    token = get_token() or ""
    text = without_tokens(text.replace(token, HIDDEN) if len(token) >= 8 else text)
    for folder in (root.resolve(), Path.cwd(), Path.home()) if root else ():
        if len(folder.parts) > 1:
            text = re.sub(rf"(?<![\w.)}}]){re.escape(str(folder))}(?!\w)[^\s'\"]*", LOCAL_NAME, text)
    return text


def public_recipe(recipe: Recipe, root: Path, started_on_hub: bool, patient: bool) -> Recipe:
    """Return a recipe that is safe to publish. It still loads, and running it uploads nothing."""
    changes: dict[str, Any] = {
        "publish": Publish(),
        "runtime": recipe.runtime.model_copy(
            update={"vllm": recipe.runtime.vllm.model_copy(update={"url": None, "arguments": []})}
        ),
        "evaluation": recipe.evaluation.model_copy(update={"data": [], "judge": None}),
    }
    for key, name in recipe.plugins.items():
        section, field = key.split(".")
        changes[section] = getattr(recipe, section).model_copy(update={field: re.split(r"[/\\]", name)[-1]})
    for section in filter(lambda name: getattr(recipe, name), ("questions", "documents")):
        changes[section] = getattr(recipe, section).model_copy(update={"data": None})
    if recipe.stopping and recipe.stopping.validation:
        changes["stopping"] = recipe.stopping.model_copy(update={"validation": LOCAL_NAME})
    if not started_on_hub:
        changes["start"] = Start(**dict.fromkeys(recipe.start.sources, LOCAL_NAME), round=recipe.start.round)
    for key in ("model", "diagnostician", "embedder"):
        model = getattr(recipe, key)
        if getattr(model, "endpoint", None):  # a served model's name may be the path that its server was given
            name = model.name if re.fullmatch(r"\w[\w.:-]*(/\w[\w.:-]*)?", model.name) else LOCAL_NAME
            changes[key] = model.model_copy(update={"name": name, "endpoint": None})
        elif not is_on_hub(model, patient):
            changes[key] = model.model_copy(update={"name": LOCAL_NAME, "revision": None})
    return Recipe.model_validate(_each_text(recipe.model_copy(update=changes).model_dump(), root))


def _each_text(value: Any, root: Path) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(item, root) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, root) for item in value]
    return without_secrets(value, root) if isinstance(value, str) else value


def public_config(config: Any, base_repo: str | None) -> Any:
    """Remove the places that transformers and PEFT note in their JSON files when they load a model."""
    if not isinstance(config, dict):
        return config
    public = {}
    for key, value in config.items():
        if key.endswith("name_or_path"):
            public[key] = base_repo
        elif not (key.endswith(("_file", "_dir", "_path")) and _is_absolute(value)) and key not in _CREDENTIALS:
            public[key] = public_config(value, base_repo)
    return public


def _is_absolute(value: object) -> bool:
    return isinstance(value, str) and (PurePosixPath(value).is_absolute() or PureWindowsPath(value).is_absolute())
