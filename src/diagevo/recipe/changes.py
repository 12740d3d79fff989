"""Nested settings and their dotted keys: how they are merged, and how two of them differ."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

# These are compared whole, so that an added key shows.
FREE_FORM = ("chat_template_kwargs", "trl", "peft", "task_options")
_SHORT = reprlib.Repr()
_SHORT.maxstring = 100


def value_at(settings: Any, key: str, default: Any = None) -> Any:
    for name in key.split("."):
        settings = settings.get(name, default) if isinstance(settings, Mapping) else default
    return settings


def nested(by_dotted_key: Mapping[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in by_dotted_key.items():
        for name in reversed(key.split(".")):
            value = {name: value}
        settings = merged(settings, value)
    return settings


def merged(base: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    settings = dict(base)
    for key, value in layer.items():
        both_sections = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        settings[key] = merged(base[key], value) if both_sections else value
    return settings


def without_endpoints(settings: dict[str, Any]) -> dict[str, Any]:
    """Leave out the endpoints, because a served model may move to another address."""
    return {
        key: {name: value for name, value in section.items() if name != "endpoint"}
        if isinstance(section, dict)
        else section
        for key, section in settings.items()
    }


def flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values by dotted key. A role's prompts count as one value."""
    values: dict[str, Any] = {}
    for key, value in settings.items():
        is_section = isinstance(value, dict) and key != "prompts"
        values |= flattened(value, f"{prefix}{key}.") if is_section else {prefix + key: value}
    return values


def differing(all_settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the keys on which some of the flattened settings disagree."""
    keys = dict.fromkeys(key for settings in all_settings for key in settings)
    return [key for key in keys if any(each.get(key) != all_settings[0].get(key) for each in all_settings)]


def differences(used: dict[str, Any], now: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield a line for each setting that has changed. A key that `used` lacks is no difference."""
    for key, before in used.items():
        after = now.get(key)
        if isinstance(before, dict) and isinstance(after, dict) and key not in FREE_FORM:
            yield from differences(before, after, f"{prefix}{key}.")
        elif before != after:
            yield f"{prefix}{key}: was {_SHORT.repr(before)}, is now {_SHORT.repr(after)}"
