"""Brings what a recipe starts from into the run directory, where later stages read it like any round's files."""

import json
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from diagevo.base.console import say, warn
from diagevo.base.errors import InputError
from diagevo.base.files import RECIPE
from diagevo.evaluation.contamination import QuestionIndex
from diagevo.method.glossary import FATES
from diagevo.method.memory import Memory
from diagevo.models.sizes import INDEX, shard_names
from diagevo.recipe import migrations
from diagevo.recipe.changes import differences, without_endpoints
from diagevo.recipe.models import Pretrained
from diagevo.recipe.reading import load_recipe
from diagevo.recipe.schema import Recipe
from diagevo.recipe.task import has_checker
from diagevo.recipe.yaml_text import read_settings
from diagevo.stages import Stage, settings_of
from diagevo.store.given_curriculum import read_given_curriculum
from diagevo.store.material import TEST_QUESTIONS, Item, Material
from diagevo.store.provenance import INHERITED_TEXT, Inherited, Provenance
from diagevo.store.records import read_best, read_memory
from diagevo.store.release import ADAPTER, IN_ROUND, LOCAL_NAME, Kind
from diagevo.store.run_directory import CHALLENGER, CURRICULUM, MEMORY, SOLVER, RunDirectory
from diagevo.store.schedule import STAGES
from diagevo.store.sources import Artifact, chosen_round, find_artifact, local_folder, lone_file, on_main, rounds_with
from diagevo.store.tables import read_table, write_table

STAGE = Stage(settings=("start", "model", "lora"))  # what it writes depends on what the run starts from

_CONTINUED: tuple[Kind, ...] = ("challenger", "solver", "memory")
_MODEL_SUFFIXES = (".safetensors", ".json", ".jinja", ".txt", ".model", ".tiktoken")  # no pickle and no code
_ADAPTER_CONFIG = "adapter_config.json"


@dataclass(frozen=True)
class Fetch:
    into: int  # the round of this run that receives the files
    write: Callable[[Path], object]
    stats: dict[str, Any]


def plan(recipe: Recipe, number: int | None, offline: bool = False) -> Fetch:
    """Find the source's round, and make the checks that need no large download."""
    [(start, source)] = recipe.start.sources.items()
    if start == "run":
        return _continued(recipe, source, number, offline)
    found, path = None, lone_file(source, start, number)
    if path is None:
        found = find_artifact(source, start, number)
        path = found.verified(IN_ROUND[start])
    private, texts = _private_in(found, source, with_weights=False)
    stats: dict[str, Any] = {"start": start, "repo": None, "round": None, "lineage": {}}
    stats["private"] = private.model_dump()
    if found:
        stats.update(repo=found.repo, round=found.round)
    if start == "curriculum":
        save = read_given_curriculum(path, source, has_checker(recipe))
        return Fetch(1, lambda folder: save(folder / CURRICULUM), stats)
    memory = _ending_at_round_zero(read_memory(path))

    def write(folder: Path) -> None:
        memory.save(folder / MEMORY)
        _write_private_text(folder, texts)

    return Fetch(0, write, stats)


def _private_in(artifact: Artifact | None, source: str, with_weights: bool) -> tuple[Inherited, Iterable[str]]:
    """Return what is private in the source, and the private text itself if the source has that."""
    if artifact is None:  # a user's file, or a diagnosis of one
        return Inherited(), ()
    if artifact.manifest is None:
        run = RunDirectory(Path(source).expanduser())
        provenance = Provenance(run, load_recipe(run.root / RECIPE))
        _, causes = provenance.private_up_to(artifact.round)
        return Inherited(kinds=provenance.kinds, causes=sorted(causes)), provenance.texts()
    if artifact.manifest.private is not None:  # what was private is withheld, but the weights learned from it
        if withheld := artifact.manifest.withheld:
            warn(f"{artifact.origin} lacks {withheld:,} private entries, which its run directory has.")
        return Inherited(kinds=artifact.manifest.private if with_weights else [], causes=[]), ()
    return Inherited() if migrations.may_hold_private_text(artifact.verified(RECIPE)) else Inherited(kinds=[]), ()


def _write_private_text(folder: Path, texts: Iterable[str]) -> None:
    if items := [Item("", text) for text in texts]:
        Material(folder).write(INHERITED_TEXT, items)


def drop_test_questions(path: Path, material: Material) -> dict[str, Any]:
    """Take the repeats of test questions out of a fetched curriculum, and return the counts that a vote would."""
    tests, table = material.items(TEST_QUESTIONS, may_lack=True), read_table(path)
    index = QuestionIndex([item.text for item in tests])
    rows = [row for row in table.to_pylist() if not index.repeats(row["question"])]
    if not rows:
        raise InputError(f"Every question of start.curriculum is a test question: {FATES['test_question'].advice}.")
    if len(rows) < len(table):
        write_table(path, dict(zip(table.column_names, table.schema.types, strict=True)), rows)
    variants = sum(bool(index.nearest(row["question"])) for row in rows)
    return {"dropped": {"test_question": len(table) - len(rows)}, "test_variants": variants}


def _ending_at_round_zero(memory: Memory) -> Memory:
    """Renumber the memory's rounds, so that they are not taken for this run's."""
    content = memory.model_dump()
    for cause in content["causes"]:
        for entry in (*cause["evidence"], *cause["history"]):
            entry["round"] -= memory.round
    return Memory.model_validate({**content, "round": 0})


def _default_round(source: str) -> int:
    """Return the source's best round, or its last if nothing has measured them."""
    whole = sorted(set.intersection(*(set(rounds_with(source, kind)) for kind in _CONTINUED)))
    last, folder = chosen_round(source, "challenger, a solver and a memory", None, whole), local_folder(source)
    if folder:
        best = read_best(RunDirectory(folder))
        number = best.round if best else None
    elif main := on_main(source, "solver"):
        number = main.manifest.best if main.manifest else None
    else:
        number = 0
    if number is not None and number not in whole:
        fault = (
            f"lacks its best round, {number}" if number else "has no round that beats its untrained or starting model"
        )
        raise InputError(f"{source} {fault}. To go on from a round all the same, set start.round to one of {whole}.")
    which = "its best" if number else "its last, whose gain is not measured"
    say(f"The run continues from round {number or last} of {source}, {which}.")
    return number or last


def _continued(recipe: Recipe, source: str, number: int | None, offline: bool) -> Fetch:
    number = number or _default_round(source)
    if recipe.rounds <= number:
        raise InputError(
            f"This run would continue after round {number} of {source}, but rounds is {recipe.rounds}. "
            f"It counts the earlier rounds too: set rounds to {number + 1} or more."
        )
    challenger, solver, memory = (find_artifact(source, kind, number) for kind in _CONTINUED)
    if not challenger.lineage == solver.lineage == memory.lineage:
        raise InputError(f"The challenger, solver and memory of round {number} of {source} come from different runs.")
    stored = memory.verified(RECIPE) if RECIPE in memory.files else (local_folder(source) or Path()) / RECIPE
    theirs = migrations.recipe(read_settings(stored), stored)
    _compare_settings(recipe, theirs, source)
    if recipe.lora and (Path(recipe.model.name).is_dir() or not offline):
        _compare_base_models(recipe, solver, theirs, source)
    private, texts = _private_in(memory, source, with_weights=True)

    def write(folder: Path) -> None:
        shutil.copyfile(memory.verified(MEMORY), folder / MEMORY)
        if read_memory(folder / MEMORY).round != number:
            raise InputError(f"The memory in {memory.origin} is not that of round {number}.")
        _copy_model(challenger, folder / CHALLENGER, recipe)
        _copy_model(solver, folder / SOLVER, recipe)
        _write_private_text(folder, texts)

    stats = {"start": "run", "repo": solver.repo, "round": number, "lineage": solver.lineage}
    return Fetch(number, write, stats | {"private": private.model_dump()})


def _compare_base_models(recipe: Recipe, solver: Artifact, theirs: dict[str, Any], source: str) -> None:
    from diagevo.models.checks import explaining_load_errors
    from diagevo.models.loading import check_base_model, weights_fingerprint

    fingerprint = solver.base_model
    if not fingerprint:  # the source has only the base model's name
        named = Pretrained(name=theirs["model"]["name"], revision=theirs["model"].get("revision"))
        with suppress(InputError), explaining_load_errors("model.name", named):
            fingerprint = weights_fingerprint(named) if named.name != LOCAL_NAME else None
    if not fingerprint:
        warn(f"{source} does not say which weights its adapters belong to. Make sure that model.name is that model.")
    with explaining_load_errors("model.name", recipe.model):
        check_base_model(recipe.model, fingerprint, source)


def _compare_settings(recipe: Recipe, theirs: dict[str, Any], source: str) -> None:
    watched = {key.partition(".")[0] for stage in STAGES for key in settings_of(recipe, stage)}
    compared = {key: section for key, section in theirs.items() if key in watched}
    changes = list(differences(without_endpoints(compared), without_endpoints(recipe.model_dump(mode="json"))))
    # A folder's name says nothing about the model in it.
    moved = Path(recipe.model.name).is_dir() or any(f"model.name: was {LOCAL_NAME!r}" in line for line in changes)
    fixed = ("lora",) if moved else ("lora", "model.name")
    if fatal := [line for line in changes if line.startswith(fixed)]:
        raise InputError(f"The checkpoints of {source} do not fit this recipe:\n  " + "\n  ".join(fatal))
    if changes := [line for line in changes if f"was {LOCAL_NAME!r}" not in line]:  # publishing removed that name
        warn(f"This recipe differs from the one that made {source}:\n  " + "\n  ".join(changes))


def _risky_keys(config: Any) -> list[str]:
    """transformers reads another weights file, or fetches a kernel from the Hub, when a configuration names one."""
    if not isinstance(config, dict):
        return []
    own = [
        key
        for key, value in config.items()
        if (key == "transformers_weights" and value) or ("_implementation" in key and "/" in str(value))
    ]
    return own + [key for value in config.values() for key in _risky_keys(value)]


def _copy_model(artifact: Artifact, folder: Path, recipe: Recipe) -> None:
    """A released LoRA checkpoint has merged weights too; training goes on from its adapter."""
    prefix = ADAPTER if ADAPTER + _ADAPTER_CONFIG in artifact.files else ""
    names = [name.removeprefix(prefix) for name in artifact.files if name.startswith(prefix)]
    names = [name for name in names if name.endswith(_MODEL_SUFFIXES)]
    if not any(name.endswith(".safetensors") for name in names):
        raise InputError(f"{artifact.origin} has no weights in safetensors format.")
    if (_ADAPTER_CONFIG in names) != (recipe.lora is not None):
        raise InputError(f"{artifact.origin} and this recipe disagree on whether lora is used.")
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(artifact.verified(prefix + name), folder / name)
    try:
        for name in (name for name in names if name.endswith("config.json")):
            if risky := _risky_keys(json.loads((folder / name).read_bytes())):
                raise InputError(f"The {name} of {artifact.origin} sets {risky[0]}, which could load code or a pickle.")
        if INDEX in names and not set(shard_names(folder / INDEX)) <= set(names):
            raise InputError(f"The {INDEX} of {artifact.origin} names files that are not among its weights.")
        if "config.json" in names and json.loads((folder / "config.json").read_bytes()).get("dtype") == "bfloat16":
            warn(f"{artifact.origin} is rounded to bf16, which loses small updates. Its run directory has the fp32.")
        if recipe.lora:
            config = json.loads((folder / _ADAPTER_CONFIG).read_bytes())
            config.update(base_model_name_or_path=recipe.model.name, revision=recipe.model.revision)
            (folder / _ADAPTER_CONFIG).write_text(json.dumps(config, indent=2, sort_keys=True), encoding="utf-8")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"A configuration file of {artifact.origin} is not valid: {error!r}") from None
