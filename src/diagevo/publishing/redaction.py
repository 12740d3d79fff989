"""Takes tokens, local paths and private addresses out of everything that is released."""

import json
import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from huggingface_hub import get_token

from diagevo.base.files import write_text
from diagevo.base.secrets import HIDDEN, token_hider
from diagevo.publishing.rounds import is_on_hub
from diagevo.recipe.changes import merged, nested
from diagevo.recipe.plugins import BUILT_IN, TOOLS
from diagevo.recipe.releases import Publish
from diagevo.recipe.schema import Recipe
from diagevo.store.release import LOCAL_NAME
from diagevo.store.tables import read_table, write_table

_CREDENTIALS = ("token", "use_auth_token")
_VOCABULARIES = ("tokenizer.json", "vocab.json", "added_tokens.json")  # a changed token would change the model
_PATH = re.compile(r"(?<![\w.:/<)}\\])(?:/[A-Za-z][\w.-]+/|~/|[A-Z]:\\(?=\w+\\))[\w./\\-]*\w")
# These say where the user's material is, how it is laid out, and that its owner lets it be released.
_OF_THE_FILE = ("data", "split", "subset", "column", "question_columns", "answer_column", "publish_text")


def without_secrets(text: str) -> str:
    return Redactor().text(text)


class Redactor:
    """The step that everything passes before it is released. Paths are the run's folders, and any in its recipe."""

    def __init__(self, recipe: Recipe | None = None, root: Path | None = None) -> None:
        self._hide, self._token = token_hider(), get_token() or ""
        paths = {str(folder) for folder in (root.resolve(), Path.cwd(), Path.home()) if folder.name} if root else set()
        _each_text(recipe and recipe.model_dump(), lambda text: paths.update(_PATH.findall(text)))
        named = "|".join(map(re.escape, sorted(paths)))
        self._paths = re.compile(rf"(?<![\w.)}}])(?:{named})(?!\w)[^\s'\"]*") if paths else None

    def text(self, text: str) -> str:
        text = self._hide(text.replace(self._token, HIDDEN) if len(self._token) >= 8 else text)
        return self._paths.sub(LOCAL_NAME, text) if self._paths else text

    def value(self, value: Any) -> Any:
        return _each_text(value, self.text)

    def file(self, path: Path, rewritten: Path, base_repo: str | None) -> Path:
        """Return the file to release, which is `path` itself if it has nothing to hide."""
        if path.suffix == ".parquet":
            rows = (table := read_table(path)).to_pylist()
            if (public := self.value(rows)) == rows:
                return path
            write_table(rewritten, dict(zip(table.column_names, table.schema.types, strict=True)), public)
        elif path.suffix == ".json" and path.name not in _VOCABULARIES:
            content = json.loads(path.read_bytes())
            public = _public_config(content, base_repo) if path.name.endswith("config.json") else content
            if (public := self.value(public)) == content:
                return path
            write_text(rewritten, json.dumps(public, indent=2, ensure_ascii=False) + "\n")
        elif path.suffix == ".jinja":
            write_text(rewritten, self.text(path.read_text(encoding="utf-8")))
        else:
            return path
        return rewritten


def public_recipe(recipe: Recipe, redactor: Redactor, started_on_hub: bool, patient: bool) -> Recipe:
    """Return a recipe that is safe to publish. It still loads, and running it uploads nothing."""
    vllm = recipe.runtime.vllm.model_copy(update={"url": None, "arguments": []})
    changes: dict[str, Any] = {
        "publish": Publish(),
        "runtime": recipe.runtime.model_copy(update={"vllm": vllm, "teacher_replies": None}),
    }
    for section in ("questions", "documents", "evaluation", "start"):
        if settings := getattr(recipe, section):
            changes[section] = type(settings)(**settings.model_dump(exclude={*_OF_THE_FILE, "judge"}))
    if recipe.stopping.validation:
        changes["stopping"] = recipe.stopping.model_copy(update={"validation": LOCAL_NAME})
    if not started_on_hub:
        changes["start"] = changes["start"].model_copy(update=dict.fromkeys(recipe.start.sources, LOCAL_NAME))
    for key in ("model", "teacher", "diagnostician", "embedder"):
        model = getattr(recipe, key)
        if getattr(model, "endpoint", None):  # a served model's name may be the path that its server was given
            name = model.name if re.fullmatch(r"\w[\w.:-]*(/\w[\w.:-]*)?", model.name) else LOCAL_NAME
            changes[key] = model.model_copy(update={"name": name, "endpoint": None})
        elif model and not is_on_hub(model, patient):
            changes[key] = model.model_copy(update={"name": LOCAL_NAME, "revision": None})
    plugins: dict[str, Any] = {key: _file_name(name) for key, name in recipe.plugins.items() if key in BUILT_IN}
    plugins[TOOLS] = list(map(_file_name, recipe.solver.tools))
    settings = merged(recipe.model_copy(update=changes).model_dump(), nested(plugins))
    if recipe.has_plugin("task"):  # its options may be the user's material, or the key to a database
        settings["task_options"] = {}
    return Recipe.model_validate(redactor.value(settings))


def _file_name(plugin: str) -> str:
    return re.split(r"[/\\]", plugin)[-1]


def _each_text(value: Any, change: Callable[[str], object]) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _public_config(config: Any, base_repo: str | None) -> Any:
    """Remove the places that transformers and PEFT note in their JSON files when they load a model."""
    if not isinstance(config, dict):
        return config
    public = {}
    for key, value in config.items():
        if key.endswith("name_or_path"):
            public[key] = base_repo
        elif not (key.endswith(("_file", "_dir", "_path")) and _is_absolute(value)) and key not in _CREDENTIALS:
            public[key] = _public_config(value, base_repo)
    return public


def _is_absolute(value: object) -> bool:
    return isinstance(value, str) and (PurePosixPath(value).is_absolute() or PureWindowsPath(value).is_absolute())
