"""Brings what earlier releases stored up to date, as it is read. No other module knows how their files differ.

A key that a stored file lacks has its default, so most new keys need nothing here. This module is not in `store`,
because a run's `recipe.yaml` is also read as a recipe.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from diagevo.base.errors import InputError
from diagevo.base.files import FORMAT_VERSION, RECIPE, check_version, read_json
from diagevo.recipe.changes import FREE_FORM, merged, nested, value_at
from diagevo.recipe.evaluation import VALIDATION
from diagevo.recipe.models import KEY_VARIABLES
from diagevo.recipe.plugins import BUILT_IN, short_name
from diagevo.recipe.schema import Recipe
from diagevo.recipe.yaml_text import read_settings

# What a run did before each of these keys existed, where a default or a bundled recipe now says otherwise.
_EARLIER_VALUES: dict[str, Any] = {
    "challenger.importance_cap": None,
    "solver.importance_cap": None,
    "voting.candidates_per_cause": 4,
    "memory.rule": "paper",
    "memory.nearness": "words",
    "publish.weights": "fp32",
    "runtime.check_memory": False,
    "runtime.cpu_precision": "fp32",
}
# Keys that existed before a stage began to record them. The run's recipe says what they were.
_RECORDED_LATER = ("solver.max_updates", "solver.prompts_per_update")

_ABSENT = object()


def recipe(stored: Mapping[str, Any], origin: Path | str) -> dict[str, Any]:
    """Return the settings of a run's or a release's recipe."""
    settings = merged(nested(_EARLIER_VALUES), stored)
    check_version(settings.pop("format_version", FORMAT_VERSION), origin)
    if value_at(stored, "start.publish_text") is not None:
        return settings
    # Until that key was added, OPENAI_API_KEY was written out as a default, and `stopping` needed no validation file.
    unsafe = [key for key in KEY_VARIABLES if value_at(stored, key) == "OPENAI_API_KEY"]
    if not value_at(stored, "stopping.validation"):
        unsafe.append("stopping")
    return merged(settings, nested(dict.fromkeys(unsafe)))


def _recipe_of(root: Path) -> dict[str, Any]:
    try:
        return recipe(read_settings(root / RECIPE), root / RECIPE)
    except InputError:  # the run has not begun, or its stages' records must speak for it
        return {}


def values_to_keep(root: Path) -> dict[str, Any]:
    """Return the earlier values that a run has gone by, so that a new default does not change it midway."""
    stored = _recipe_of(root)
    return {key: was for key, was in _EARLIER_VALUES.items() if value_at(stored, key, _ABSENT) == was}


@cache
def _defaults(with_lora: bool = False) -> dict[str, Any]:
    earlier = nested({"model.name": "none", "lora": {} if with_lora else None, **_EARLIER_VALUES})
    return Recipe.model_validate(earlier).model_dump(mode="json")


def settings(used: dict[str, Any], now: dict[str, Any], root: Path) -> dict[str, Any]:
    """Return the settings that a stage in `root` used, with a value for each key that it records `now`."""
    defaults = {key: value_at(_defaults(bool(used.get("lora"))), key) for key in now}
    for key in _RECORDED_LATER:
        if key in now and key not in used:
            defaults[key] = value_at(_recipe_of(root), key, now[key])
    used = _with_short_names(_completed(used, now, defaults))
    if (value_at(used, "answers.equality"), value_at(now, "answers.equality")) == ("math", "python"):
        rule = short_name("labels.rule", value_at(_recipe_of(root), "labels.rule", ""))
        if rule == "execute":  # named by its path, it was left with the wrong equality
            used = merged(used, nested({"answers.equality": "python"}))
    return used


def diagnosis_settings(used: dict[str, Any], now: dict[str, Any], root: Path) -> dict[str, Any]:
    """A finished diagnosis that measured no cause stands under any way of measuring."""
    later = {key: value_at(now, key) for key in ("memory.rule", "memory.nearness") if not value_at(used, key)}
    return merged(settings(used, now, root), nested(later))


def _with_short_names(used: dict[str, Any]) -> dict[str, Any]:
    """A built-in rule that was named by its path was recorded so."""
    for key in BUILT_IN:
        if isinstance(name := value_at(used, key), str):
            used = merged(used, nested({key: short_name(key, name)}))
    return used


def _completed(used: dict[str, Any], wanted: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    completed = {key: defaults[key] for key in wanted if key in defaults} | used
    for key in used.keys() - set(FREE_FORM):
        if all(isinstance(each.get(key), dict) for each in (used, wanted, defaults)):
            completed[key] = _completed(used[key], wanted[key], defaults[key])
    return completed


def recorded_sections(used: dict[str, Any]) -> dict[str, Any]:
    """Complete the sections of a stage's record that reports look into."""
    sections: dict[str, Any] = {name: _defaults()[name] for name in ("challenger", "solver", "filter") if name in used}
    return _completed(used, sections, sections)


def best_round(stored: dict[str, Any], score_files: Mapping[int, Path]) -> dict[str, Any] | None:
    """Return the content of `best.json`, or None if it was only a guess from the report's warnings."""
    if stored.get("by") == "signals":
        return None
    if stored.get("accuracies"):
        return stored
    accuracies = {}
    for number, path in score_files.items():
        with suppress(InputError, KeyError):
            accuracies[number] = read_json(path)["tasks"][VALIDATION]["accuracy"]["value"]
    return stored | {"accuracies": accuracies}


def diagnosis_stats(stats: dict[str, Any] | None) -> dict[str, Any] | None:
    """A diagnosis without one usable reply was stored as finished. It has only begun."""
    if stats and 0 < stats["diagnosed"] == stats["outcomes"]["unusable"]:
        return None
    return stats


def may_hold_private_text(released_recipe: Path) -> bool:
    """A release whose manifest has no `private` let derived text through, so it is clean only if it used none."""
    stored = read_settings(released_recipe)
    sections = [stored.get(name) for name in ("questions", "documents", "start")]
    return any(isinstance(each, dict) and any(each.values()) and not each.get("publish_text") for each in sections)
