"""The tables of docs/results.md: trains and scores each arm with the public commands, and resumes where it stopped.

python benchmarks/study.py DATA [FOLDER]
"""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from common import data_file

from diagevo.evaluation.details import Detail, read_details
from diagevo.evaluation.display import percent
from diagevo.evaluation.scores import question_scores, read_scores
from diagevo.evaluation.statistics import paired_difference
from diagevo.recipe.reading import load_recipe
from diagevo.store.run_directory import METRICS, SOLVER, RunDirectory

RECIPE = load_recipe("cpu-study")
UNTRAINED, REFERENCE = "untrained", "seed-0"
ARMS = {
    REFERENCE: ("cpu-study", "seed=0"),
    "seed-1": ("cpu-study", "seed=1"),
    "r-zero": ("baselines/cpu-r-zero", "seed=0"),
    "shuffled-labels": ("baselines/cpu-shuffled-labels", "seed=0"),
}
BENCHMARKS, QUESTIONS = ("asdiv", "svamp"), 150
RESPONSES = {"sampled": 4, "greedy": 1}

Marks = dict[str, dict[str, list[Detail]]]  # by way of decoding, then by benchmark


def diagevo(*arguments: object) -> None:
    if status := subprocess.run([sys.executable, "-m", "diagevo", *map(str, arguments)], stdout=sys.stderr).returncode:
        sys.exit(status)


def train(arm: str, folder: Path) -> RunDirectory:
    recipe, seed = ARMS[arm]
    diagevo("run", recipe, "--output-dir", folder / arm, "--set", seed, "evaluation.data=null")
    return RunDirectory(folder / arm)


def score(model: object, folder: Path, files: Sequence[Path]) -> Marks:
    """Every arm gets the same questions, prompts and random numbers."""
    marks = {}
    for decoding, responses in RESPONSES.items():
        into, tokens = folder / decoding, RECIPE.solver.max_completion_tokens
        diagevo(
            *("eval", model, "--data", *files, "--prompts", "cpu-study", "--max-samples", QUESTIONS),
            *("--responses", responses, "--max-tokens", tokens, "--batch-size", 96, "--output-dir", into),
        )
        scores = read_scores(into)
        assert scores
        marks[decoding] = {name: read_details(into / scores.tasks[name].details) for name in BENCHMARKS}
    return marks


def pooled(marks: Marks, decoding: str, names: Sequence[str] = BENCHMARKS) -> list[Detail]:
    return [detail for name in names for detail in marks[decoding][name]]


def accuracy(details: Sequence[Detail]) -> str:
    return f"{100 * fmean(question_scores(details)):.1f}"


def gain(before: Sequence[Detail], after: Sequence[Detail]) -> str:
    if [detail.question for detail in before] != [detail.question for detail in after]:
        sys.exit("Two arms were scored on different questions.")
    if before == after:
        return ""
    return percent(paired_difference(question_scores(before), question_scores(after), len(before[0].responses)), "+")


def answers(details: Sequence[Detail]) -> list[str]:
    """The share of responses with an answer, and the accuracy of those."""
    marks = [mark for each in details for found, mark in zip(each.extracted, each.correct, strict=True) if found]
    responses = sum(len(detail.responses) for detail in details)
    return [f"{100 * len(marks) / responses:.1f}", f"{100 * fmean(marks):.1f}" if marks else "-"]


def cost(run: RunDirectory) -> list[str]:
    rounds = [json.loads(run.path(number, METRICS).read_bytes())["stages"] for number in run.rounds()]
    stages = [stage for each in rounds for stage in each.values()]
    totals = [
        sum(stage["usage"]["completion_tokens"] for stage in stages),
        sum(each["train_solver"]["questions"] for each in rounds),
        sum(len(each["train_solver"]["updates"]) for each in rounds),
        sum(stage["seconds"] for stage in stages) / 60,
    ]
    return [f"{total:,.0f}" for total in totals]


def print_table(header: Sequence[str], rows: dict[str, list[str]]) -> None:
    lines = [["Model", *header], ["---"] * (len(header) + 1), *([arm, *cells] for arm, cells in rows.items())]
    print(*(f"| {' | '.join(line)} |" for line in lines), "", sep="\n")


def print_tables(marks: dict[str, Marks], runs: dict[str, RunDirectory]) -> None:
    def scored(arm: str, decoding: str, names: Sequence[str] = BENCHMARKS) -> list[str]:
        before, after = (pooled(marks[each], decoding, names) for each in (UNTRAINED, arm))
        return [accuracy(after), gain(before, after)]

    groups = {"Both": BENCHMARKS, **{name: (name,) for name in BENCHMARKS}}
    for decoding in RESPONSES:
        print_table(
            [cell for group in groups for cell in (f"{group}, {decoding}", "Gain")],
            {arm: [cell for names in groups.values() for cell in scored(arm, decoding, names)] for arm in marks},
        )
    print_table(
        [cell for decoding in RESPONSES for cell in (f"Answered, {decoding}", "Right, of those")],
        {arm: [cell for decoding in RESPONSES for cell in answers(pooled(marks[arm], decoding))] for arm in marks},
    )
    reference = pooled(marks[REFERENCE], "sampled")
    print_table(
        ["Tokens written", "Questions trained on", "Solver updates", "Minutes", f"Sampled, minus {REFERENCE}"],
        {arm: [*cost(run), gain(reference, pooled(marks[arm], "sampled"))] for arm, run in runs.items()},
    )


def main() -> None:
    files = [data_file(f"benchmarks/{name}.jsonl") for name in BENCHMARKS]
    folder = Path(sys.argv[2] if len(sys.argv) > 2 else "runs/study")
    runs = {arm: train(arm, folder) for arm in ARMS}
    for run in runs.values():
        diagevo("contamination", run.root, "--data", *files)
    models = {UNTRAINED: RECIPE.model.name, **{arm: run.path(run.rounds()[-1], SOLVER) for arm, run in runs.items()}}
    print_tables({arm: score(model, folder / "scores" / arm, files) for arm, model in models.items()}, runs)


if __name__ == "__main__":
    main()
