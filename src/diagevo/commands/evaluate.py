"""What `diagevo eval`, `compare` and `contamination` do, for a model or a run."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from diagevo.base.console import say, warn
from diagevo.base.errors import DiagevoError, InputError
from diagevo.evaluation.checkpoints import find_checkpoint
from diagevo.evaluation.details import read_details
from diagevo.evaluation.display import describe_scores
from diagevo.evaluation.scores import SCORES, Scores, read_scores
from diagevo.evaluation.scoring import score_checkpoint
from diagevo.evaluation.tasks import EvaluationTask, resolve
from diagevo.recipe.evaluation import VALIDATION
from diagevo.recipe.schema import Recipe
from diagevo.recipe.task import has_checker
from diagevo.report.facts import read_facts
from diagevo.report.page import refresh_report
from diagevo.runner.evaluating import score_round
from diagevo.runner.held_out import check_apart, questions_of
from diagevo.store.material import Item
from diagevo.store.records import read_best
from diagevo.store.run_directory import CURRICULUM, SOLVER, RunDirectory
from diagevo.store.tables import read_table


def _load_tasks(recipe: Recipe) -> list[EvaluationTask]:
    tasks = resolve(recipe.evaluation, has_checker(recipe))
    if not tasks:
        raise InputError("The recipe has no evaluation.tasks and no evaluation.data.")
    for task in tasks:  # all are read before a model is loaded
        say(task.describe())
    return tasks


def default_folder(model: str, revision: str | None = None) -> Path:
    name = re.sub(r"[^\w.-]+", "--", model).strip("-.") or "model"
    return Path("evals", name[-200:] + (f"@{re.sub(r'[^A-Za-z0-9_.-]', '-', revision)}" if revision else ""))


def score_model(recipe: Recipe, folder: Path | None) -> None:
    name, revision = recipe.model.name, recipe.model.revision
    tasks, folder = _load_tasks(recipe), folder or default_folder(name, revision)
    scores = score_checkpoint(find_checkpoint(name, revision), name, tasks, recipe, folder)
    say(describe_scores(scores))
    _finish([scores], tasks, folder)


def score_run(recipe: Recipe, run: RunDirectory, number: int | None, folder: Path | None) -> None:
    """Score one round, where 0 is the untrained model, or else that and every solver that the run still has."""
    available = [0, *(found for found in run.rounds() if run.path(found, SOLVER).is_dir())]
    if number is not None and number not in available:
        raise InputError(f"{run.root} has no solver of round {number}. It has {available}, where 0 is untrained.")
    tasks = _load_tasks(recipe)
    folder = folder or run.evaluations
    if folder == run.evaluations:  # the report and the cards would show these as test scores
        validation = [Item(VALIDATION, text) for text in _validated_on(run)] if recipe.stopping.validation else []
        check_apart(recipe, validation, [item for task in tasks for item in questions_of(task)])
    if run.base_model:
        from diagevo.models.checks import explaining_load_errors
        from diagevo.models.loading import check_base_model

        with explaining_load_errors("model.name", recipe.model):
            check_base_model(recipe.model, run.base_model, run.root)
    scores = [score_round(recipe, run, each, tasks, folder) for each in (available if number is None else [number])]
    if folder == run.evaluations:
        refresh_report(run.root)
    _finish(scores, tasks, folder)


def _validated_on(run: RunDirectory) -> list[str]:
    scores = read_scores(run.scores_folder(0))
    if not scores or VALIDATION not in scores.tasks:
        return []
    return [detail.question for detail in read_details(run.scores_folder(0) / scores.tasks[VALIDATION].details)]


def _finish(scores: list[Scores], tasks: list[EvaluationTask], folder: Path) -> None:
    say(f"Scores and details are in {folder}.")
    if unjudged := sum(each.tasks[task.name].unjudged_responses for each in scores for task in tasks):
        raise DiagevoError(f"The judge gave no verdict on {unjudged:,} responses. The rule-only scores are complete.")


def folders_to_compare(a: str, b: str) -> tuple[Path, Path]:
    """A run stands for its best or else its latest scored round, and two runs for the latest that both have."""
    folders = {source: RunDirectory(Path(source).expanduser()) for source in (a, b)}
    runs = {source: run for source, run in folders.items() if run.exists()}
    common = set.intersection(*map(_scored_rounds, runs.values())) if runs else set()
    if runs and not common:
        raise InputError(f"{a} and {b} have no scored round in common. Name a round of each, such as RUN/round-001.")
    best = read_best(*runs.values()) if len(runs) == 1 else None
    number = best.round if best and best.round in common else max(common, default=0)
    first, second = (runs[each].scores_folder(number) if each in runs else _scores_folder(each) for each in (a, b))
    if a != b and first.resolve() == second.resolve():
        raise InputError(f"{a} and {b} are both the scores in {first}, so there is nothing to compare.")
    if len({scores.checkpoint for scores in map(read_scores, (first, second)) if scores}) == 1:
        warn("A and B are scores of the same model.")
    return first, second


def _scored_rounds(run: RunDirectory) -> set[int]:
    if rounds := set(read_facts(run.root, with_questions=False).scores) - {0}:
        return rounds
    raise InputError(f"{run.root} has no scores of a trained round. Run `diagevo eval` on it.")


def _scores_folder(source: str) -> Path:
    """Find the scores of a folder of scores, a round, a solver or a model."""
    path = Path(source).expanduser()
    path = path.parent if path.name == SCORES else path
    round_folder = path.parent if path.name == SOLVER else path
    candidates = [path, default_folder(source), RunDirectory(round_folder.parent).evaluations / round_folder.name]
    if found := next((folder for folder in candidates if (folder / SCORES).is_file()), None):
        return found
    raise InputError(f"{source} has no scores. Run `diagevo eval` on it, or give the folder that holds its {SCORES}.")


def contaminated(run: RunDirectory, number: int | None, recipe: Recipe, threshold: float) -> Iterator[dict[str, Any]]:
    """Yield a row for each curriculum question and task that overlap."""
    from diagevo.evaluation.contamination import overlaps

    rows = [
        {"round": each, "id": row["id"], "question": row["question"]}
        for each in run.rounds_with_curriculum(number)
        for row in read_table(run.path(each, CURRICULUM)).select(["id", "question"]).to_pylist()
    ]
    for task in _load_tasks(recipe):
        texts = [question.text for question in task.questions]
        found = list(overlaps([row["question"] for row in rows], texts, threshold))
        say(f"{task.name}: {len(found):,} of {len(rows):,} curriculum questions overlap")
        for match in found:
            yield {
                **rows[match.position],
                "task": task.name,
                "benchmark_id": match.benchmark_position,
                "benchmark_question": texts[match.benchmark_position],
                "overlap": round(match.share, 3),
                "same_numbers": match.same_numbers,
            }
