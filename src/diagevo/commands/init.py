"""`diagevo init`: a recipe to edit, and the configs for `accelerate launch`."""

import json
import shlex
from pathlib import Path

from diagevo.base.console import say, warn
from diagevo.base.errors import InputError
from diagevo.base.files import bundled_folder
from diagevo.recipe.changes import value_at
from diagevo.recipe.reading import bundled_names, load_recipe, locate
from diagevo.recipe.yaml_text import dump_yaml

_CONFIGS = "recipes/accelerate_configs"
# The keys that users change first. One whose section is off in the recipe is left out.
_COMMENTS = {
    "model.name": "a Hub id or a folder; the challenger and the solver both start from it",
    "subject": "what the questions are about",
    "rounds": "you can raise this later, and the run goes on",
    "seed": "`diagevo run --seeds 0 1 2` replaces it",
    "lora.rank": "`lora: null` trains all weights",
    "questions.data": "your questions; labels.rule: gold trains on their answers",
    "questions.share": "their share of each pool",
    "documents.data": "the texts that questions are written from",
    "challenger.max_completion_tokens": "the longest question",
    "solver.max_completion_tokens": "the longest response; one that is cut off counts as wrong",
    "solver.max_updates": "GRPO rollouts in a round",
    "solver.prompts_per_update": "questions in a rollout",
    "solver.learning_rate": "LoRA needs about ten times that of full fine-tuning",
    "curriculum.candidates": "questions that are written in a round, before the filter",
    "voting.responses_per_question": "votes on each; the commonest answer is its label",
    "filter.p_low": "a question whose label has less of the votes is too hard",
    "filter.p_high": "and one whose label has more is too easy",
    "diagnostician.name": "the frozen model that names the causes of failures",
    "evaluation.tasks": "benchmarks to score after each round, such as [math500, gsm8k]",
    "evaluation.data": "files of your own questions with answers, which only score",
}
_HEAD = """\
# A diagevo recipe. The values below are those of the recipe that it extends, and so is every key that is left out.
# Extend one that suits your model's size, because prompts and batches come with it.
# All keys: https://github.com/diagevo/diagevo/blob/main/docs/recipe-keys.md
"""


def init(source: str, folder: Path) -> None:
    path = folder / f"my-{locate(source).stem}.yaml"
    files = {path: _recipe_text(source).encode()}
    configs = sorted(bundled_folder("recipes").glob("accelerate_configs/*"))
    files |= {folder / _CONFIGS / config.name: config.read_bytes() for config in configs}
    for destination, content in files.items():
        _create(destination, content)
    name = shlex.quote(str(path))
    say(f"Edit the recipe, and then:\n  diagevo try {name}\n  diagevo run {name}")


def _create(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() or path.is_symlink():
            return warn(f"{path} exists, and is left as it is.")
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
    say(f"Wrote {path}")


def _recipe_text(source: str) -> str:
    settings = load_recipe(source).model_dump()
    is_bundled = source in bundled_names() and not Path(source).is_file()
    lines, section_before = [_HEAD + _entry("extends", source if is_bundled else str(locate(source).resolve())), ""], ""
    for key, comment in _COMMENTS.items():
        section, _, name = key.rpartition(".")
        if section and settings[section] is None:
            continue
        if section not in ("", section_before):
            lines.append(f"{section}:")
        lines.append(f"{'  ' if section else ''}{_entry(name, value_at(settings, key))}  # {comment}")
        section_before = section
    return "\n".join(lines) + "\n"


def _entry(name: str, value: object) -> str:
    """Write a key and its value on one line."""
    text = dump_yaml({name: value}).rstrip("\n")
    return f"{name}: {json.dumps(value, ensure_ascii=False)}" if "\n" in text else text
