"""The arguments of `eval`, `compare`, `table` and `contamination`."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from diagevo.base.errors import InputError
from diagevo.base.files import RECIPE, output_file
from diagevo.cli.samples import SOURCE_FLAGS
from diagevo.recipe.evaluation import GROUPS, Evaluation
from diagevo.recipe.messages import validated
from diagevo.recipe.reading import load_recipe
from diagevo.recipe.schema import Recipe
from diagevo.store.run_directory import MODEL, SOLVER, RunDirectory, runs_in

_SEVERAL = {"action": "extend", "nargs": "+"}
# Each flag, with the recipe key that it sets.
_DATA_FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "--tasks": ("evaluation.tasks", {**_SEVERAL, "metavar": "TASK", "help": ", ".join([*GROUPS["all"], *GROUPS])}),
    "--data": (
        "evaluation.data",
        {**_SEVERAL, "metavar": "FILE", "help": "your own questions, a task's copy (TASK=FILE), or a folder of copies"},
    ),
    "--question-column": ("evaluation.question_columns", {**_SEVERAL, "metavar": "NAME", "help": "several are joined"}),
    "--answer-column": ("evaluation.answer_column", {"metavar": "NAME"}),
    **{flag: (f"evaluation.{flag[2:].replace('-', '_')}", options) for flag, options in SOURCE_FLAGS.items()},
}
_COUNT = {"type": int, "metavar": "N"}
_SCORING_FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "--max-samples": (
        "evaluation.max_questions",
        {**_COUNT, "help": "questions of each task, as lighteval draws them"},
    ),
    "--responses": ("evaluation.responses_per_question", {**_COUNT, "help": "sample this many for each question"}),
    "--max-tokens": ("evaluation.max_completion_tokens", {**_COUNT, "help": "the longest response"}),
    "--temperature": ("evaluation.temperature", {"type": float, "metavar": "T"}),
    "--seed": ("seed", _COUNT),
    "--backend": ("evaluation.backend", {"choices": ["transformers", "vllm"]}),
    "--precision": ("runtime.precision", {"choices": ["auto", "fp32", "bf16"]}),
    "--batch-size": ("runtime.completions_per_sampling_batch", {**_COUNT, "help": "responses sampled at a time"}),
    "--judge-url": ("evaluation.judge.url", {"metavar": "URL", "help": "an OpenAI-compatible endpoint, with its /v1"}),
    "--judge-model": ("evaluation.judge.model", {"metavar": "NAME"}),
    "--judge-key-variable": ("evaluation.judge.api_key_variable", {"metavar": "NAME", "help": "holds the judge's key"}),
    "--revision": ("model.revision", {"metavar": "REV", "help": "of a model on the Hub"}),
}
_FLAG_OF = {key: flag for flag, (key, _) in (_DATA_FLAGS | _SCORING_FLAGS).items()}


def add_commands(commands: Any) -> None:
    score = commands.add_parser("eval", help="score a model, or a run's solvers")
    score.add_argument("source", metavar="MODEL_OR_RUN", help="a model id, a model or adapter folder, or a run")
    _add_flags(score, _DATA_FLAGS | _SCORING_FLAGS)
    score.add_argument("--prompts", metavar="RECIPE", help="ask as this recipe's or run's solver is, or `protocol`")
    score.add_argument("--round", type=int, metavar="T", help="of a run; 0 is the untrained model (default: all)")
    score.add_argument("--output-dir", type=Path, metavar="DIR", help="default: evals/<model>, or RUN/eval")
    score.set_defaults(handler=_score)

    compare = commands.add_parser("compare", help="the paired difference of two scored models")
    for name in "AB":
        compare.add_argument(name.lower(), metavar=name, help="a folder of scores, or the model or run that was scored")
    compare.add_argument("--json", action="store_true", help="print JSON")
    compare.set_defaults(handler=_compare)

    table = commands.add_parser("table", help="scores over seeds, as a table for a paper")
    table.add_argument("runs", nargs="+", metavar="RUN", help="a run, or a folder of seeds")
    table.add_argument("--format", choices=["md", "csv", "latex"], default="md")
    table.add_argument("--against", metavar="ROW", help="a row's name or run (default: each row's untrained model)")
    table.add_argument("--round", type=int, metavar="T", help="default: the last, or the stop rule's best")
    table.set_defaults(handler=_table)

    check = commands.add_parser("contamination", help="list questions that overlap a benchmark's")
    check.add_argument("source", metavar="RUN")
    _add_flags(check, _DATA_FLAGS)
    check.add_argument("--round", type=int, metavar="T", help="default: all")
    check.add_argument("--threshold", type=float, default=0.5, metavar="SHARE", help="of phrases in common (0.5)")
    check.add_argument("--output", type=Path, metavar="FILE", help="write the list as JSONL")
    check.set_defaults(handler=_check_contamination)


def _add_flags(command: argparse.ArgumentParser, flags: dict[str, tuple[str, dict[str, Any]]]) -> None:
    for flag, (key, options) in flags.items():
        command.add_argument(flag, dest=key, **options)


def _recipe(arguments: argparse.Namespace, run: RunDirectory | None) -> Recipe:
    """Apply the flags to a run's recipe or to the defaults. --tasks or --data replaces the recipe's evaluation."""
    flags = {key: value for key, value in vars(arguments).items() if key in _FLAG_OF and value is not None}
    settings = load_recipe(run.root / RECIPE if run else {"model": {"name": arguments.source}}).model_dump()
    settings["runtime"]["device"] = "auto"  # a run may be scored on another machine
    if "evaluation.tasks" in flags or "evaluation.data" in flags:
        settings["evaluation"] = Evaluation(backend=settings["evaluation"]["backend"]).model_dump()
    if "evaluation.judge.url" in flags and settings["evaluation"]["judge"]:
        settings["evaluation"]["judge"]["api_key_variable"] = None  # that key was meant for the recipe's judge
    named = getattr(arguments, "prompts", None)
    source = named or (None if run else _run_that_holds(Path(arguments.source).expanduser()))
    if named == "protocol" or not (run or source):
        settings["evaluation"]["prompts"] = "protocol"
    elif source:
        asked = load_recipe(Path(source, RECIPE) if RunDirectory(Path(source)).exists() else source).model_dump()
        settings.update({key: asked[key] for key in ("subject", "task", "task_options", "answers", "solver")})
        settings["model"].update({key: asked["model"][key] for key in ("prompt_format", "chat_template_kwargs")})
        settings["evaluation"]["prompts"] = "solver" if named else "auto"
    recipe = validated(Recipe, settings, {flag: (key, flags.get(key)) for key, flag in _FLAG_OF.items()})
    if not recipe.evaluation.is_wanted:
        raise InputError("Name the questions with --tasks or --data.")
    return recipe


def _run_that_holds(model: Path) -> Path | None:
    """Return the run of `RUN/model` or `RUN/round-001/solver`, whose prompts the model was trained on."""
    parents = model.resolve().parents[:2] if model.is_dir() and model.resolve().name in (MODEL, SOLVER) else ()
    return next((folder for folder in parents if RunDirectory(folder).exists()), None)


def _score(arguments: argparse.Namespace) -> None:
    sources, folder = runs_in(arguments.source), arguments.output_dir and arguments.output_dir.expanduser()
    runs = [run for run in map(RunDirectory, sources) if run.exists()]
    if runs and getattr(arguments, "model.revision"):
        raise InputError("--revision is for a model on the Hub. For a run, use --round.")
    if not runs and arguments.round is not None:
        raise InputError(f"--round is for a run directory, and {arguments.source} is none.")
    recipes = [_recipe(arguments, run) for run in runs] or [_recipe(arguments, None)]
    from diagevo.commands.evaluate import score_model, score_run
    from diagevo.runner.plugin_files import copies_of_missing_plugins

    if not runs:
        return score_model(recipes[0], folder)
    for run, recipe in zip(runs, recipes, strict=True):
        with copies_of_missing_plugins(run, recipe):
            score_run(recipe, run, arguments.round, folder / run.root.name if folder and len(runs) > 1 else folder)


def _compare(arguments: argparse.Namespace) -> None:
    from diagevo.commands.evaluate import folders_to_compare
    from diagevo.evaluation.comparison import compare
    from diagevo.evaluation.display import describe_differences

    a, b = folders_to_compare(arguments.a, arguments.b)
    differences = compare(a, b)
    if arguments.json:
        print(json.dumps({"a": str(a), "b": str(b), "differences": [asdict(row) for row in differences]}, indent=2))
    else:
        print(f"A: {a}\nB: {b}\n{describe_differences(differences)}")


def _table(arguments: argparse.Namespace) -> None:
    from diagevo.commands.table.formats import FORMATS
    from diagevo.commands.table.rows import read_rows
    from diagevo.commands.table.scores import tabulate

    print(FORMATS[arguments.format](tabulate(read_rows(arguments.runs, arguments.round), arguments.against)))


def _check_contamination(arguments: argparse.Namespace) -> None:
    run = RunDirectory.existing(arguments.source)
    if not 0 < arguments.threshold <= 1:
        raise InputError("--threshold must be above 0 and at most 1.")
    recipe = _recipe(arguments, run)
    from diagevo.commands.evaluate import contaminated
    from diagevo.runner.plugin_files import copies_of_missing_plugins

    with copies_of_missing_plugins(run, recipe):
        rows = list(contaminated(run, arguments.round, recipe, arguments.threshold))
    for row in rows:  # repr keeps a model's control characters off the terminal
        numbers = "the same numbers" if row["same_numbers"] else "other numbers"
        print(f"\n{row['id']} and {row['task']} {row['benchmark_id']}: {row['overlap']:.0%} in common, {numbers}")
        print(f"  {row['question']!r}\n  {row['benchmark_question']!r}")
    if arguments.output:
        with output_file(arguments.output) as partial:
            partial.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
