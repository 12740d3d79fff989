"""The tables of docs/cpu-study.md: trains and scores each arm with the public commands, and resumes where it stopped.

python benchmarks/study.py DATA [FOLDER]
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from arms import accuracy, answers, cost, diagevo, gain, marks_of, print_table
from common import data_file

from diagevo.evaluation.details import Detail
from diagevo.recipe.reading import load_recipe
from diagevo.store.run_directory import SOLVER, RunDirectory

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


def train(arm: str, folder: Path) -> RunDirectory:
    recipe, seed = ARMS[arm]
    diagevo("run", recipe, "--output-dir", folder / arm, "--set", seed, "evaluation.data=null")
    return RunDirectory(folder / arm)


def score(model: object, folder: Path, files: Sequence[Path]) -> Marks:
    """Every arm gets the same questions, prompts and random numbers."""
    asked = "--data", *files, "--prompts", "cpu-study", "--max-samples", QUESTIONS, "--batch-size", 96
    tokens = RECIPE.solver.max_completion_tokens
    return {
        decoding: marks_of(model, folder / decoding, *asked, "--responses", responses, "--max-tokens", tokens)
        for decoding, responses in RESPONSES.items()
    }


def pooled(marks: Marks, decoding: str, names: Sequence[str] = BENCHMARKS) -> list[Detail]:
    return [detail for name in names for detail in marks[decoding][name]]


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
