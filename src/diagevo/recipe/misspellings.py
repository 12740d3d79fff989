"""Finds the key that a user meant. A wrong suggestion is worse than none, because a run would accept it."""

import re
from collections.abc import Callable, Collection, Iterable
from difflib import SequenceMatcher

# A key that stands in the wrong section is looked for only in sections that share a subject with that one.
_RELATED = (
    {"voting", "filter", "curriculum", "labels"},
    {"diagnosis", "diagnostician", "memory", "targeting"},
    {"model", "runtime"},
)
# What TRL, PEFT and the paper call our keys.
_OTHER_NAMES = {
    "lr": "learning_rate",
    "num_generations": "completions_per_prompt",
    "max_completion_length": "max_completion_tokens",
    "max_new_tokens": "max_completion_tokens",
    "max_tokens": "max_completion_tokens",
    "beta": "kl_beta",
    "epsilon_high": "clip_high",
    "lambda": "repetition_weight",
    "r": "rank",
    "lora_alpha": "alpha",
    "model_name_or_path": "name",
    "max_samples": "max_questions",
    "temp": "temperature",
    "eval": "evaluation",
}
_MOST_SUGGESTIONS = 2


def _words(name: str) -> list[str]:
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name[:200]).casefold())
    return words[1:] if len(words) > 1 and words[0] in ("n", "num") else words


def _is_same(written: str, name: str) -> bool:
    return "".join(_words(written)) == name.replace("_", "") or _OTHER_NAMES.get(written.casefold()) == name


def is_misspelling(written: str, name: str) -> bool:
    """Compare word by word, so that `top_k` is not taken for `top_p`, nor `min_updates` for `max_updates`."""

    def are_alike(a: str, b: str) -> bool:
        is_swapped = sorted(a) == sorted(b) and sum(x != y for x, y in zip(a, b, strict=True)) <= 2
        return is_swapped or SequenceMatcher(None, a, b).ratio() >= 0.8

    theirs, ours = _words(written), _words(name)
    return _is_same(written, name) or (len(theirs) == len(ours) and all(map(are_alike, theirs, ours)))


def meant_keys(key: str, valid: Collection[str]) -> list[str]:
    """Return the valid keys that a dotted key may stand for, or none if that is not clear."""
    sections = [""]
    for name in key.split("."):
        sections = [found for section in sections for found in _meant(section, name, valid)]
    least_depth = min((each.count(".") for each in sections), default=0)
    sections = [each for each in sections if each.count(".") == least_depth]
    return sections if len(sections) <= _MOST_SUGGESTIONS else []


def _meant(section: str, name: str, valid: Collection[str]) -> list[str]:
    def matching(keys: Iterable[str], matches: Callable[[str, str], bool]) -> list[str]:
        return [key for key in keys if matches(name, key.rpartition(".")[2])]

    own = [key for key in valid if key.rpartition(".")[0] == section]
    related = [f"{other}." for group in _RELATED if section in group for other in group]
    near = [key for key in valid if not section or key.startswith((f"{section}.", *related))]
    return (
        matching(own, lambda written, ours: _is_same(written, ours) or f"{written}s" == ours)
        or matching(near, lambda written, ours: written == ours and len(ours) > 1)
        or matching(own, is_misspelling)
        or matching(near, lambda written, ours: len(written) > 1 and is_misspelling(written, ours))
    )
