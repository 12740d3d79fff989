"""Describes, without the network, what each stage will do at most and what the run needs of its machine."""

import os
import shlex
import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from huggingface_hub.utils import validate_repo_id

from diagevo.base.console import duration, size, table
from diagevo.base.errors import InputError
from diagevo.evaluation.tasks import resolve
from diagevo.models.machine import Machine, named_machine, whole_machine
from diagevo.models.sizes import Shape, count_parameters, shape_of, weight_names
from diagevo.models.vllm.limits import check_vllm_limits
from diagevo.recipe.models import Pretrained
from diagevo.recipe.plugins import source_file, use_copies
from diagevo.recipe.releases import Publish
from diagevo.recipe.schema import Recipe
from diagevo.runner.checks import check_model, check_settings
from diagevo.runner.held_out import check_apart, questions_of, validation_questions
from diagevo.runner.plan.memory import Peak, peaks, shortages
from diagevo.runner.plan.time import round_duration
from diagevo.runner.plan.work import (
    disk_bytes,
    max_stored_models,
    model_bytes,
    release_bytes,
    round_plan,
    solver_lengths,
    temporary_bytes,
    written_bytes,
)
from diagevo.runner.plugin_files import copy_plugins
from diagevo.runner.resume import steps_to_resume_after
from diagevo.store.run_directory import RunDirectory
from diagevo.store.schedule import Step
from diagevo.store.sources import local_folder
from diagevo.store.user_files.sources import format_of, is_hub_id

_FREE_HUB_BYTES = 100e9  # of private storage


def describe_plan(recipe: Recipe, root: Path, gpus: str | None = None) -> str:
    run = RunDirectory(root)
    recipe, material = _material(recipe, run, _check(recipe, run))
    machine, which = _machine(recipe, gpus)
    if machine.gpu or find_spec("vllm"):
        check_vllm_limits(recipe, on_gpu=bool(machine.gpu))
    counted, checkpoint = count_parameters(recipe.model), model_bytes(recipe)
    rows: list[tuple[Any, ...]] = [
        (work.label, work.prompts, work.completions, work.updates, work.tokens, work.disk(checkpoint))
        for work in round_plan(recipe)
    ]
    totals = [sum(column) for column in list(zip(*rows, strict=True))[1:]]
    earlier = (recipe.start.round or 1) if recipe.start.run else 0
    rounds = 1 if recipe.start.curriculum else max(recipe.rounds - earlier, 0)
    rows += [("one round", *totals), (f"all {rounds} rounds", *(total * rounds for total in totals))]
    header = ("stage", "prompts", "completions", "updates", "token ceiling", "disk")
    temporary = temporary_bytes(recipe, round_plan(recipe), checkpoint)
    training = f"LoRA of rank {recipe.lora.rank}" if recipe.lora else "full fine-tuning"
    disk = (
        f"Disk assumes {counted[0] / 1e6:,.0f} million parameters ({counted[1]}) and text before compression."
        if counted
        else f"Disk leaves out the checkpoints: the size of {recipe.model.name} is unknown until it is downloaded."
    )
    return "\n".join(
        [
            "Dry run: no model is loaded and nothing is written.\n",
            f"  model          {recipe.model.name} ({training})",
            f"  diagnostician  {recipe.diagnostician.name if recipe.diagnoses_with_models else 'none'}",
            f"  sampling       {recipe.runtime.backend}",
            f"  embedder       {recipe.embedder.name}",
            f"  evaluation     {', '.join([*recipe.evaluation.tasks, *recipe.evaluation.data]) or 'none'}",
            *material,
            *(f"  starts from    the {kind} in {source}" for kind, source in recipe.start.sources.items()),
            f"  published      {_publication(recipe.publish)}",
            f"  output         {root}\n",
            *table([header, *((*row[:-1], size(row[-1])) for row in rows)]),
            "\nThese figures are upper bounds. The token ceiling counts completion tokens, not prompt tokens.",
            f"Voting stops once {recipe.full_curriculum:,} questions are kept.",
            f"Top-up runs only while fewer than {recipe.curriculum.min_questions:,} questions are kept.",
            "Not counted: one diagnostician call for each pair of similar skill nodes, evaluation, and downloads.",
            *_unchecked(recipe),
            disk,
            *[f"While it runs, a training stage needs {size(temporary)} more."] * bool(temporary),
            *_pruning(recipe, checkpoint),
            f"\nOn {machine}, {which}:\n",
            *_requirements(recipe, machine, rounds, root),
        ]
    )


def _check(recipe: Recipe, run: RunDirectory) -> list[Step]:
    """Refuse what the run would, as far as that needs no network. Return the steps that the run has done."""
    run.check_usable()
    complete = steps_to_resume_after(run, recipe)
    copies = copy_plugins(run, recipe, complete, only_check=True)
    # The run would go on with its copy of a plug-in that is gone.
    use_copies({name: copies[key] for key, name in recipe.plugins.items() if not source_file(name)})
    try:
        check_settings(recipe)
        _check_models(recipe, run)
    finally:
        use_copies({})
    if not complete:
        _check_start(recipe)
    local = [task for task in resolve(recipe.evaluation) if task.file and not is_hub_id(task.file)]
    tests = [item for task in local for item in questions_of(task)]
    if recipe.stopping and not is_hub_id(Path(recipe.stopping.validation or "")):
        check_apart(validation_questions(recipe), tests)
    if recipe.publish.repo:
        from diagevo.publishing.hub_requests import require_token

        require_token()
    return complete


def _check_models(recipe: Recipe, run: RunDirectory) -> None:
    for key, model in recipe.loaded_models.items():
        if fault := _model_fault(model, needs_weights=key != "embedder"):
            raise InputError(f"{key}.name = {model.name!r} cannot be loaded: {fault}.")
    if Path(recipe.model.name).is_dir():
        from diagevo.models.loading import check_base_model

        check_model(recipe)
        if run.rounds():
            check_base_model(recipe.model, run.base_model, run.root)
    if "diagnostician" in recipe.loaded_models and Path(recipe.diagnostician.name).is_dir():
        from diagevo.models.checks import check_language_model

        check_language_model("diagnostician.name", recipe.diagnostician)


def _check_start(recipe: Recipe) -> None:
    for kind, source in recipe.start.sources.items():
        path = Path(source).expanduser()
        if path.exists():
            from diagevo.stages.fetch import plan  # slow to import

            plan(recipe, recipe.start.round, offline=True)
        # `local_folder` refuses what is no repository's name. `runs/old` is one, but hardly beside a folder `runs`.
        elif format_of(path) or path.parent.is_dir() or local_folder(source):
            raise InputError(f"start.{kind} = {source!r} does not exist.")


def _material(recipe: Recipe, run: RunDirectory, complete: list[Step]) -> tuple[Recipe, list[str]]:
    """Read the user's material. Return the recipe to estimate with, and the lines that describe the material."""
    lines = ["  labels         from running each question's program"] * (recipe.labels.rule == "execute")
    for section, source in recipe.sources.items():
        from diagevo.runner import material

        if not source.data and not complete:
            lines.append(f"  {section:<15}not named yet; a run needs --set {section}.data=FILE")
        elif source.data and is_hub_id(material.locate_source(source.data)):
            lines.append(f"  {section:<15}{source.data}, taken for a data set on the Hub and not checked")
        else:
            items = material.checked_source(run, recipe, section, complete)
            lines.append(f"  {section:<15}{material.describe(recipe, section, items)}")
            if section == "questions":
                recipe = material.with_real_lengths(recipe, (item.text for item in items))
    return recipe, lines


def _model_fault(model: Pretrained, needs_weights: bool) -> str | None:
    if not os.path.isdir(model.name):  # noqa: PTH112 (`Path.is_dir` raises for a name that is too long)
        try:
            validate_repo_id(model.name)
        except ValueError:
            return "there is no such folder, and it is not a Hub id such as ORG/NAME"
        return None
    folder = Path(model.name)
    try:
        names = ["config.json", *weight_names(folder)]
    except ValueError as error:
        return str(error)
    return next((f"its {name} is missing" for name in names if needs_weights and not (folder / name).is_file()), None)


def _unchecked(recipe: Recipe) -> list[str]:
    names = [*(model.name for model in recipe.loaded_models.values()), *recipe.start.sources.values()]
    on_hub = dict.fromkeys(name for name in names if not Path(name).expanduser().exists())
    return [f"Not a file or folder here, so taken for Hub ids and not checked: {', '.join(on_hub)}."] * bool(on_hub)


def _machine(recipe: Recipe, gpus: str | None) -> tuple[Machine, str]:
    if gpus is not None:
        if recipe.runtime.device == "cpu":
            raise InputError("--gpus names GPUs, but runtime.device is cpu.")
        return named_machine(gpus, recipe), "as --gpus says"
    if (here := whole_machine(recipe)).gpu or recipe.runtime.device != "cuda":
        return here, "this machine"
    usual = named_machine("1xH100" if recipe.lora else "8xH100", recipe)
    return usual, "because this machine lacks the GPU that the recipe needs (--gpus names others)"


def _requirements(recipe: Recipe, machine: Machine, rounds: int, root: Path) -> list[str]:
    if not (shape := shape_of(recipe.model)):
        return [f"  Whether it fits is unknown until you run: hf download {shlex.quote(recipe.model.name)} config.json"]
    found = peaks(recipe, machine)
    seconds, assumptions = round_duration(recipe, machine, shape)
    in_main = max(found, key=lambda peak: peak.main)
    disk, release = disk_bytes(recipe, round_plan(recipe) * rounds), release_bytes(recipe)
    evaluating = [peak for peak in found if peak.stage == "evaluate"]
    faults = shortages([peak for peak in found if peak not in evaluating], machine)
    if machine.main_memory:  # it is this machine
        existing = next(folder for folder in (root.absolute(), *root.absolute().parents) if folder.exists())
        if not root.exists() and disk > (free := shutil.disk_usage(existing).free):
            faults.append(f"The disk has only {size(free)} free. Set runtime.keep_checkpoints=1, or move the run.")
    faults += recipe.uneven_batches(machine.ranks)
    weights = recipe.publish.weights_with(recipe.lora)
    return [
        *(_gpu_memory(found) if machine.gpu else []),
        f"  main memory    {size(in_main.main)} on each machine at the peak, in {in_main.stage}",
        f"  total disk     {size(disk)}",
        f"  all writes     {size(written_bytes(recipe, seconds) * rounds)} at most, with deleted checkpoints",
        f"  release size   {size(release)} a round and {size(release * rounds)} in all, as {weights}",
        f"  time           about {seconds * rounds / 3600:,.1f} hours, {duration(seconds)} a round",
        "",
        *assumptions,
        _hub_storage(recipe, release * rounds),
        *_context_warning(recipe, shape),
        *(f"{fault} A failed evaluation costs no round." for fault in shortages(evaluating, machine)),
        *(["The run does not fit.", *(f"  {fault}" for fault in faults)] if faults else ["The run fits."]),
    ]


def _context_warning(recipe: Recipe, shape: Shape) -> list[str]:
    limit, needed = recipe.runtime.vllm.max_context_tokens, min(solver_lengths(recipe).total, shape.context)
    if recipe.runtime.backend == "vllm" and limit and limit < needed:
        return [f"runtime.vllm.max_context_tokens is {limit:,}, and may cut off responses that need {needed:,}."]
    return []


def _gpu_memory(found: list[Peak]) -> list[str]:
    """Show the peak of training too. It says more about what would fit, as vLLM fills any share that it is given."""
    highest = max(found, key=lambda peak: peak.gpu)
    training = max(peak.gpu for peak in found if peak.stage.startswith("train_"))
    return [
        f"  GPU memory     {size(highest.gpu)} on each GPU at the peak, in {highest.stage}",
        f"  in training    {size(training)} on each GPU",
    ]


def _hub_storage(recipe: Recipe, total: float) -> str:
    account = f"the {_FREE_HUB_BYTES / 1e9:.0f} GB of private storage of a free Hub account"
    if total <= _FREE_HUB_BYTES:
        return f"The releases fit {account}."
    smaller = "adapter" if recipe.lora else "bf16"
    ways = f"Set publish.weights={smaller}, publish" if recipe.publish.weights != smaller else "Publish"
    return f"The releases do not fit {account}, if you publish them. {ways} fewer rounds, or use a paid account."


def _publication(settings: Publish) -> str:
    visibility = "private" if settings.private else "public"
    return f"to {settings.repo}-* on the Hub; new repositories are {visibility}" if settings.repo else "nowhere"


def _pruning(recipe: Recipe, checkpoint: float) -> list[str]:
    if not recipe.runtime.keep_checkpoints:
        return []
    return [f"With keep_checkpoints, the models take {size(max_stored_models(recipe) * checkpoint)} at most."]
