"""Writes docs/recipe-keys.md from the recipe's schema. `make docs` runs it.

A key's meaning is the docstring under its attribute. The docstrings are read from the source here, because pydantic's
own option for them would parse every settings class whenever diagevo is imported.
"""

import ast
import inspect
import json
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from diagevo.recipe.schema import Recipe

PAGE = Path(__file__).parent.parent / "docs/recipe-keys.md"
LONGEST_DEFAULT = 60  # a longer one is a prompt

INTRODUCTION = """\
# Recipe keys

<!-- `make docs` writes this page from the docstrings of the settings classes. Edit those, and not this file. -->

These are all the keys of a [recipe](runs.md#recipes). Only `model.name` is required, and the defaults are the paper's
settings, but for `memory.rule`. A plug-in is `FILE.py:NAME` or `MODULE:NAME`;
see [Changing the method](changing-the-method.md). A run's `recipe.yaml` shows the built-in texts of the prompts.
"""

# The place in the manual that explains a section.
BACKGROUND = {
    "answers": "[Your own model and subject](first-experiment.md#your-own-model-and-subject)",
    "start": "[Starting from a release](publishing.md#starting-from-a-release)",
    "questions": "[Your own questions](your-material.md#questions)",
    "documents": "[Your own documents](your-material.md#documents)",
    "challenger": "[GRPO](method.md#grpo) and [the challenger's reward](method.md#the-challengers-reward)",
    "solver": "[GRPO](method.md#grpo)",
    "teacher": "[Learning from right responses](teaching.md)",
    "voting": "[Voting and the filter](method.md#voting-and-the-filter)",
    "filter": "[Voting and the filter](method.md#voting-and-the-filter)",
    "verification": "[Beyond the paper](method.md#beyond-the-paper)",
    "curriculum": "[Voting and the filter](method.md#voting-and-the-filter)",
    "targeting": "[Targeting](method.md#targeting)",
    "diagnosis": "[Diagnosis](method.md#diagnosis)",
    "memory": "[The commit](method.md#the-commit)",
    "evaluation": "[Evaluation](evaluation.md). In brackets are the matching flags of `diagevo eval`",
    "stopping": "[Choosing the best round](evaluation.md#choosing-the-best-round)",
    "publish": "[Publishing](publishing.md). In brackets are the matching flags of `diagevo publish`",
    "runtime": "[Your first run on a GPU](first-gpu-run.md) and [Resuming](runs.md#resuming)",
}


@cache
def docstrings(settings: type[BaseModel]) -> dict[str, str]:
    """Return the docstring of each attribute. One that a class does not document keeps its parent's."""
    if settings is BaseModel:
        return {}
    [definition] = ast.parse(inspect.getsource(settings)).body
    own = {
        attribute.target.id: following.value.value
        for attribute, following in pairwise(definition.body)
        if isinstance(attribute, ast.AnnAssign) and isinstance(following, ast.Expr)
    }
    return {name: text for base in reversed(settings.__bases__) for name, text in docstrings(base).items()} | own


def section_of(field: FieldInfo) -> type[BaseModel] | None:
    """Return the class of a field that holds further keys. A list of examples is one value, and no section."""
    kinds = get_args(field.annotation) if field.default is None else (field.annotation,)
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), None)


def default_of(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default_factory:
        return "by the machine"
    text = field.default if isinstance(field.default, str) and field.default else json.dumps(field.default)
    return "a built-in text" if len(text) > LONGEST_DEFAULT else f"`{text}`"


def rows(settings: type[BaseModel], name: str, prefix: str = "") -> Iterator[str]:
    """Yield the table's rows for one field and for every key under it."""
    field, key = settings.model_fields[name], prefix + name
    section = section_of(field)
    if section is None or field.default is None:  # a section that can be left out has a row of its own
        if name not in docstrings(settings):
            raise SystemExit(f"{key} has no meaning. Write a docstring under `{name}` in {settings.__name__}.")
        yield f"| `{key}` | {default_of(field)} | {docstrings(settings)[name]} |"
    if section:
        for inner in section.model_fields:
            yield from rows(section, inner, f"{key}.")


def table(names: list[str]) -> str:
    lines = [row for name in names for row in rows(Recipe, name)]
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *lines, ""])


def page() -> str:
    sections = [name for name, field in Recipe.model_fields.items() if section_of(field)]
    parts = [INTRODUCTION, table([name for name in Recipe.model_fields if name not in sections])]
    for name in sections:
        parts.append(f"## `{name}`\n")
        if name in BACKGROUND:
            parts.append(f"See {BACKGROUND[name]}.\n")
        parts.append(table([name]))
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
