"""Whether a real model becomes more often right. docs/results.md has the method.

make bench CASES=learning DATA=FOLDER ARMS="teacher diagevo" SEEDS="1 2"

It trains on MAWPS's questions and scores on ASDiv and SVAMP, with the public commands, and resumes where it stopped.
"""

import json
import random
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import pyarrow.parquet as pq
from common import arms_and_seeds, command, data_file, data_rows, print_table, short_problems, write_rows

from diagevo.evaluation.contamination import overlaps
from diagevo.method.statistics import over_seeds, paired_difference
from diagevo.method.transcripts import steps_of
from diagevo.recipe.reading import load_recipe

RECIPE, MODEL, FOLDER = "cpu-expressions", "HuggingFaceTB/SmolLM2-135M-Instruct", Path("runs/learning")
ARMS = {
    "teacher": ["cpu-teacher", f"runtime.teacher_replies={FOLDER}/teacher"],
    "teacher-no-memory": ["cpu-teacher", f"runtime.teacher_replies={FOLDER}/teacher", "memory.enabled=false"],
    "tools": ["cpu-tools", f"runtime.teacher_replies={FOLDER}/teacher"],
    "diagevo": [RECIPE],
    "no-memory": [RECIPE, "memory.enabled=false"],
    "random-rewards": [RECIPE, "solver.reward=random"],
}
CONTROLS = {"teacher": "teacher-no-memory", "diagevo": "no-memory"}
TRAINING, TESTS = "benchmarks/mawps.jsonl", {"asdiv": 1000, "svamp": 500}

Details = list[dict[str, Any]]  # one model's greedy response to each question, and its mark


def train(arm: str, seed: int) -> Path:
    run = FOLDER / f"{arm}-{seed}"
    recipe, *changes = ARMS[arm]
    questions = data_file(TRAINING) if recipe == RECIPE else without_answers(arm)
    settings = f"questions.data={questions}", f"seed={seed}", *changes
    command("run", recipe, "--output-dir", run, "--set", *settings)
    return run / "model"


def without_answers(arm: str) -> Path:
    path, questions = FOLDER / "mawps-questions.jsonl", [row["input"] for row in data_rows(TRAINING)]
    if arm == "tools":  # every seed gets as many as one run takes, so that the teacher labels them only once
        short = sorted({row["input"] for row in short_problems()})
        path, questions = FOLDER / "mawps-short-questions.jsonl", random.Random(0).sample(short, 550)
    write_rows(path, [{"question": text} for text in questions])
    return path


def score(model: object, name: str, test: str, prompts: object = RECIPE) -> Details:
    """Every model gets the same questions."""
    folder = FOLDER / "scores" / name
    data, tokens = data_file(f"benchmarks/{test}.jsonl"), 32 if prompts == RECIPE else 80
    asked = "--data", data, "--prompts", prompts, "--max-samples", TESTS[test], "--max-tokens", tokens
    command("eval", model, *asked, "--batch-size", 96, "--output-dir", folder)
    task = json.loads((folder / "scores.json").read_text())["tasks"][test]
    return unseen(pq.read_table(folder / task["details"]).to_pylist())


def unseen(details: Details) -> Details:
    """Leave out what resembles any question of MAWPS, even with other numbers."""
    trained_on = [row["input"] for row in data_rows(TRAINING)]
    seen = {match.position for match in overlaps([row["question"] for row in details], trained_on, 0.5)}
    return [row for position, row in enumerate(details) if position not in seen]


def marks(details: Details) -> list[float]:
    return [float(row["correct"][0]) for row in details]


def accuracy(details: Details) -> str:
    return f"{100 * fmean(marks(details)):.1f}"


def subtracting_or_dividing(details: Details) -> str:
    calls = ("".join(step.call for step in steps_of(row["responses"][0])) for row in details)
    answers = [call or row["extracted"][0] or "" for call, row in zip(calls, details, strict=True)]
    return f"{100 * fmean('-' in answer or '/' in answer for answer in answers):.1f}"


def difference(before: Sequence[Details], after: Sequence[Details]) -> str:
    """Return the difference of the means over seeds. Its interval covers both the questions and the seeds."""
    sides = [list(map(marks, side)) for side in (before, after)]
    by_question = [list(map(fmean, zip(*side, strict=True))) for side in sides]
    by_seed = [list(map(fmean, side)) for side in sides]
    change = over_seeds(paired_difference(*by_question), *by_seed)
    return f"{100 * change.value:+.1f} ({100 * change.low:+.1f} to {100 * change.high:+.1f})"


def untrained_with_tool() -> Details:
    """Return the better of two prompts: the solver's, and the teacher's longer one."""
    teacher, longer = load_recipe("cpu-tools").teacher, FOLDER / "longer-prompt.yaml"
    assert teacher and teacher.prompts
    longer.write_text(json.dumps({"extends": "cpu-tools", "solver": {"prompts": teacher.prompts.model_dump()}}))
    prompts = {"untrained-tools": "cpu-tools", "untrained-tools-longer": longer}
    return max((score(MODEL, name, "asdiv", recipe) for name, recipe in prompts.items()), key=lambda d: sum(marks(d)))


def main() -> None:
    arms, seeds = arms_and_seeds(ARMS, (1, 2, 3))
    models = {arm: {f"{arm}-{seed}": train(arm, seed) for seed in seeds} for arm in arms}
    if with_tool := models.pop("tools", None):
        runs = [score(model, name, "asdiv", "cpu-tools") for name, model in with_tool.items()]
        print_scores("asdiv", untrained_with_tool(), {"tools": runs})
    for test in TESTS if models else ():
        scored = {arm: [score(model, name, test) for name, model in runs.items()] for arm, runs in models.items()}
        print_scores(test, score(MODEL, "untrained", test), scored)


def print_scores(test: str, untrained: Details, scored: dict[str, list[Details]]) -> None:
    rows = [["Untrained", accuracy(untrained), "", "", "", subtracting_or_dividing(untrained)]]
    for arm, runs in scored.items():
        mean = accuracy([row for details in runs for row in details])
        over_control = ""
        if CONTROLS.get(arm) in scored:
            over_control = difference(scored[CONTROLS[arm]], runs)
        by_seed = [", ".join(map(figure, runs)) for figure in (accuracy, subtracting_or_dividing)]
        rows.append([f"`{arm}`", mean, difference([untrained], runs), over_control, *by_seed])
    print(f"{test}: {len(untrained)} questions\n")
    print_table(["Arm", "Greedy, %", "Gain", "Minus no-memory", "By seed", "Subtract or divide, %"], rows)


if __name__ == "__main__":
    main()
