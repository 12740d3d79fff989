"""Describes, without the network, what each stage will do at most and what the run needs of its machine."""

import math
import os
import shlex
import shutil
from importlib.util import find_spec
from pathlib import Path

from huggingface_hub.utils import validate_repo_id

from diagevo.base.console import counted, size, table
from diagevo.base.errors import InputError
from diagevo.evaluation.tasks import resolve
from diagevo.models.machine import Machine, named_machine, whole_machine
from diagevo.models.sizes import shape_of
from diagevo.models.vllm.limits import check_vllm_limits
from diagevo.recipe.schema import Recipe
from diagevo.recipe.task import has_checker, label_words, task_of
from diagevo.runner.checks import check_model, check_settings
from diagevo.runner.held_out import check_apart, questions_of, validation_questions
from diagevo.runner.plan.duration import operations_per_second, round_seconds
from diagevo.runner.plan.memory import peaks, shortages
from diagevo.runner.plan.work import disk_bytes, model_bytes, round_plan, solver_lengths
from diagevo.runner.plugin_files import copies_of_missing_plugins, copy_plugins
from diagevo.runner.resume import steps_to_resume_after
from diagevo.store.run_directory import RunDirectory
from diagevo.store.schedule import Step
from diagevo.store.sources import local_folder
from diagevo.store.user_files.sources import format_of, is_hub_id

_FREE_HUB_BYTES = 100e9  # of private storage


def describe_plan(recipe: Recipe, root: Path, gpus: str | None = None) -> str:
    run = RunDirectory(root)
    run.check_usable()
    complete = steps_to_resume_after(run, recipe)
    copy_plugins(run, recipe, complete, only_check=True)
    with copies_of_missing_plugins(run, recipe):
        _check(recipe, run, complete)
        recipe, material, available = _material(recipe, run, complete)
    machine, which = _machine(recipe, gpus)
    if machine.gpu or find_spec("vllm"):
        check_vllm_limits(recipe, on_gpu=bool(machine.gpu))
    earlier = (recipe.start.round or 1) if recipe.start.run else 0
    rounds = 1 if recipe.start.curriculum else max(recipe.rounds - earlier, 0)
    training = f"LoRA of rank {recipe.lora.rank}" if recipe.lora else "full fine-tuning"
    held_out = "by held-out problems, if there are enough" if recipe.holds_out else "not measured"
    visibility = "private" if recipe.publish.private else "public"
    published = f"to {recipe.publish.repo}-* on the Hub; new repositories are {visibility}"
    return "\n".join(
        [
            "Dry run: no model is loaded and nothing is written.\n",
            f"  model          {recipe.model.name} ({training})",
            f"  diagnostician  {recipe.diagnostician.name if recipe.diagnoses_with_models else 'none'}",
            f"  sampling       {recipe.runtime.backend}",
            f"  embedder       {recipe.embedder.name}",
            f"  evaluation     {', '.join([*recipe.evaluation.tasks, *recipe.evaluation.data]) or 'none'}",
            f"  best round     {recipe.stopping.validation or held_out}",
            *material,
            *(f"  starts from    the {kind} in {source}" for kind, source in recipe.start.sources.items()),
            f"  published      {published if recipe.publish.repo else 'nowhere'}",
            f"  output         {root}\n",
            *_work_table(recipe, rounds),
            "\nThese figures are upper bounds. The token ceiling counts completion tokens, not prompt tokens.",
            f"Voting stops once {recipe.full_curriculum:,} questions are kept.",
            f"Top-up runs only while fewer than {recipe.curriculum.min_questions:,} questions are kept.",
            "Not counted: checks of questions and labels, merges of skill nodes, evaluation, and downloads.",
            *_unchecked(recipe),
            f"\nOn {machine}, {which}:\n",
            *_requirements(recipe, machine, rounds, available, root),
        ]
    )


def _work_table(recipe: Recipe, rounds: int) -> list[str]:
    works, each_model = round_plan(recipe), model_bytes(recipe)
    labels = [f"  {work.part}" if work.part else work.stage for work in works] + ["one round", f"all {rounds} rounds"]
    rows = [[w.prompts, w.completions, w.updates, w.tokens, w.text_bytes + w.stores_model * each_model] for w in works]
    totals = [sum(column) for column in zip(*rows, strict=True)]
    rows += [totals, [total * rounds for total in totals]]
    header = ("stage", "prompts", "completions", "updates", "token ceiling", "disk")
    return table([header, *((label, *row[:-1], size(row[-1])) for label, row in zip(labels, rows, strict=True))])


def _check(recipe: Recipe, run: RunDirectory, complete: list[Step]) -> None:
    """Refuse what the run would, as far as that needs no network."""
    check_settings(recipe)
    _check_models(recipe, run)
    if not complete:
        _check_start(recipe)
    local = [task for task in resolve(recipe.evaluation, has_checker(recipe)) if task.file and not is_hub_id(task.file)]
    tests = [item for task in local for item in questions_of(task)]
    if not (recipe.stopping.validation and is_hub_id(Path(recipe.stopping.validation))):
        check_apart(recipe, validation_questions(recipe), tests)
    if recipe.publish.repo:
        from diagevo.publishing.hub_requests import require_token

        require_token()


def _check_models(recipe: Recipe, run: RunDirectory) -> None:
    for key, model in recipe.loaded_models.items():
        if not os.path.isdir(model.name):  # noqa: PTH112 (`Path.is_dir` raises for a name that is too long)
            try:
                validate_repo_id(model.name)
            except ValueError:
                fault = "there is no such folder, and it is not a Hub id such as ORG/NAME"
                raise InputError(f"{key}.name = {model.name!r} cannot be loaded: {fault}.") from None
        elif key == "model":
            from diagevo.models.loading import check_base_model

            check_model(recipe)
            if run.rounds():
                check_base_model(recipe.model, run.base_model, run.root)
        elif key != "embedder":
            from diagevo.models.checks import check_language_model

            check_language_model(f"{key}.name", getattr(recipe, key))


def _check_start(recipe: Recipe) -> None:
    for kind, source in recipe.start.sources.items():
        path = Path(source).expanduser()
        if path.exists():
            from diagevo.stages.fetch import plan  # slow to import

            plan(recipe, recipe.start.round, offline=True)
        # `local_folder` refuses what is no repository's name. `runs/old` is one, but hardly beside a folder `runs`.
        elif format_of(path) or path.parent.is_dir() or local_folder(source):
            raise InputError(f"start.{kind} = {source!r} does not exist.")


def _material(recipe: Recipe, run: RunDirectory, complete: list[Step]) -> tuple[Recipe, list[str], float]:
    """Read the user's material. Return the recipe to estimate with, its description, and the most that a pool gets."""
    task, checked, available = task_of(recipe), has_checker(recipe), math.inf
    own_answers = not checked and (recipe.trusts_answers or task.draws)
    by_majority = None if checked or recipe.teacher else task.labels_by_majority
    labels = label_words(recipe, checked, not checked and bool(recipe.teacher), own_answers, by_majority)
    lines = [] if recipe.start.curriculum else [f"  labels         {labels}"]
    for section, source in recipe.sources.items():
        from diagevo.runner import material

        if not (source.data or complete or material.is_drawn(recipe, section)):
            lines.append(f"  {section:<15}not named yet; a run needs --set {section}.data=FILE")
        elif source.data and is_hub_id(material.locate_source(source.data)):
            lines.append(f"  {section:<15}{source.data}, taken for a data set on the Hub and not checked")
        else:
            items = material.checked_source(run, recipe, section, complete)
            lines.append(f"  {section:<15}{material.describe(recipe, section, items)}")
            if section == "questions":
                recipe = material.with_real_lengths(recipe, (item.text for item in items))
                available = math.inf if recipe.asks_challenger or task.draws else len(items)
            elif documents := recipe.documents:
                longest = {"passage_characters": max(len(item.text) for item in items)}
                recipe = recipe.model_copy(update={"documents": documents.model_copy(update=longest)})
                available = len(items) * (documents.questions_per_passage or math.inf)
    return recipe, lines, available


def _unchecked(recipe: Recipe) -> list[str]:
    names = [*(model.name for model in recipe.loaded_models.values()), *recipe.start.sources.values()]
    on_hub = dict.fromkeys(name for name in names if not Path(name).expanduser().exists())
    return [f"Not a file or folder here, so taken for Hub ids and not checked: {', '.join(on_hub)}."] if on_hub else []


def _machine(recipe: Recipe, gpus: str | None) -> tuple[Machine, str]:
    if gpus is not None:
        if recipe.runtime.device == "cpu":
            raise InputError("--gpus names GPUs, but runtime.device is cpu.")
        return named_machine(gpus, recipe), "as --gpus says"
    here = whole_machine(recipe)
    if here.gpu or recipe.runtime.device != "cuda":
        return here, "this machine"
    usual = named_machine("1xH100" if recipe.lora else "8xH100", recipe)
    return usual, "because this machine lacks the GPU that the recipe needs (--gpus names others)"


def _requirements(recipe: Recipe, machine: Machine, rounds: int, available: float, root: Path) -> list[str]:
    shape = shape_of(recipe.model)
    if not shape:
        command = f"hf download {shlex.quote(recipe.model.name)} config.json"
        return [f"  Disk leaves out the checkpoints, and whether the run fits is unknown, until you run: {command}"]
    found, works, weights = peaks(recipe, machine), round_plan(recipe), recipe.publish.weights_with(recipe.lora)
    disk = disk_bytes(recipe, works * rounds)
    released: float = shape.parameters * {"fp32": 4, "bf16": 2, "adapter": 0}[weights]
    if recipe.lora:
        released += model_bytes(recipe)
    released *= sum(work.stores_model for work in works)
    rate = operations_per_second(recipe, machine)
    minutes = max(1, round(rounds * round_seconds(recipe, available, rate) / 60))
    time = f"{minutes / 60:,.1f} hours" if minutes > 120 else counted(minutes, "minute")
    speed = f"an assumed {rate / 1e12:g} TFLOP/s" if machine.gpu else "the speed just measured on this CPU"

    lines = []
    if machine.gpu:  # training says more about what would fit, as vLLM fills any share that it is given
        highest = max(found, key=lambda peak: peak.gpu)
        training = max(peak.gpu for peak in found if peak.stage.startswith("train_"))
        lines.append(f"  GPU memory     {size(highest.gpu)} on each GPU at the peak, in {highest.stage}")
        lines.append(f"  in training    {size(training)} on each GPU")
    highest = max(found, key=lambda peak: peak.main)
    lines += [
        f"  main memory    {size(highest.main)} on each machine at the peak, in {highest.stage}",
        f"  total disk     {size(disk)}, with the checkpoints within a stage",
        f"  release size   {size(released)} a round and {size(released * rounds)} in all, as {weights}",
        f"  time           about {time}, at {speed}\n",
        f"Disk assumes {shape.parameters / 1e6:,.0f} million parameters, and text before compression.",
    ]
    fit = "fit" if released * rounds <= _FREE_HUB_BYTES else "do not fit"
    lines.append(f"The releases {fit} the {_FREE_HUB_BYTES / 1e9:.0f} GB of private storage of a free Hub account.")
    limit, needed = recipe.runtime.vllm.max_context_tokens, min(solver_lengths(recipe).total, shape.context)
    if recipe.runtime.backend == "vllm" and limit and limit < needed:
        lines.append(f"runtime.vllm.max_context_tokens is {limit:,}, and may cut off responses that need {needed:,}.")

    faults = shortages(found, machine) + recipe.uneven_batches(machine.ranks)
    if machine.main_memory and not root.exists():  # it is this machine
        free = shutil.disk_usage(next(folder for folder in root.absolute().parents if folder.exists())).free
        if disk > free:
            faults.append(f"The disk has only {size(free)} free. Set runtime.keep_checkpoints=1, or move the run.")
    return [*lines, "The run does not fit." if faults else "The run fits.", *(f"  {fault}" for fault in faults)]
