"""Whether a real model becomes more often right. docs/results.md has the method.

make bench CASES=learning DATA=FOLDER ARMS="diagevo no-memory" SEEDS="1 2"

It trains on MAWPS's questions and scores on ASDiv, with the public commands, and resumes where it stopped.
"""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from arms import accuracy, answers, cost, diagevo, gain, marks_of, print_table
from common import data_file, rows

from diagevo.evaluation.contamination import overlaps
from diagevo.evaluation.details import Detail
from diagevo.evaluation.display import percent
from diagevo.evaluation.scores import question_scores
from diagevo.evaluation.statistics import over_seeds, paired_difference
from diagevo.tasks.expressions import is_plausible
from diagevo.recipe.reading import load_recipe
from diagevo.store.run_directory import SOLVER, RunDirectory

RECIPE, FOLDER = "cpu-expressions", Path("runs/learning")
ARMS = {"diagevo": [], "no-memory": ["memory.enabled=false"], "random-rewards": ["solver.reward=random"]}
UNTRAINED, QUESTIONS, SAMPLED_QUESTIONS, SAMPLES = "untrained", 1000, 200, 12


@dataclass(frozen=True)
class Marks:
    greedy: list[Detail]
    sampled: list[Detail]


def train(arm: str, seed: str) -> RunDirectory:
    root, questions = FOLDER / f"{arm}-{seed}", data_file("benchmarks/mawps.jsonl")
    diagevo("run", RECIPE, "--output-dir", root, "--set", f"questions.data={questions}", f"seed={seed}", *ARMS[arm])
    return RunDirectory(root)


def score(model: object, name: str) -> Marks:
    """Every model gets the same questions, prompt and random numbers."""
    asked = "--data", data_file("benchmarks/asdiv.jsonl"), "--prompts", RECIPE, "--max-tokens", 32, "--batch-size", 96

    def marks(decoding: str, *options: object) -> list[Detail]:
        return unseen(marks_of(model, FOLDER / "scores" / name / decoding, *asked, *options)["asdiv"])

    return Marks(
        marks("greedy", "--max-samples", QUESTIONS),
        marks("sampled", "--max-samples", SAMPLED_QUESTIONS, "--responses", SAMPLES),
    )


def unseen(details: Sequence[Detail]) -> list[Detail]:
    """Leave out what resembles any question of MAWPS, even with other numbers."""
    trained_on = [row["input"] for row in rows("benchmarks/mawps.jsonl")]
    seen = {match.position for match in overlaps([each.question for each in details], trained_on, 0.5)}
    return [each for position, each in enumerate(details) if position not in seen]


def cells(before: Marks, after: Marks) -> list[str]:
    shares = [
        fmean(is_plausible(each.extracted[0] or "", each.question) for each in after.greedy),
        fmean(not {"-", "/"}.isdisjoint(each.extracted[0] or "") for each in after.greedy),
        fmean(each.majority_correct for each in after.sampled),
        fmean(any(each.correct) for each in after.sampled),
    ]
    return [
        *(accuracy(after.greedy), gain(before.greedy, after.greedy), *answers(after.greedy)),
        *(f"{100 * share:.1f}" for share in shares),
    ]


def difference(before: Sequence[Marks], after: Sequence[Marks]) -> str:
    """Return the difference of the means over seeds. Its interval covers both the questions and the seeds."""
    sides = [[question_scores(each.greedy) for each in side] for side in (before, after)]
    means = [[fmean(marks) for marks in zip(*side, strict=True)] for side in sides]
    by_seed = [list(map(fmean, side)) for side in sides]
    return percent(over_seeds(paired_difference(means[0], means[1]), *by_seed), "+")


def print_tables(untrained: Marks, marks: dict[str, dict[str, Marks]]) -> None:
    print(f"{len(untrained.greedy)} questions, and {len(untrained.sampled)} for maj@{SAMPLES} and pass@{SAMPLES}.\n")
    each_run = {UNTRAINED: untrained} | {name: each for arm in marks.values() for name, each in arm.items()}
    print_table(
        [
            "Greedy",
            "Gain",
            "Answered",
            "Right, of those",
            "Plausible",
            "With - or /",
            f"maj@{SAMPLES}",
            f"pass@{SAMPLES}",
        ],
        {name: cells(untrained, each) for name, each in each_run.items()},
    )
    seeds = {arm: list(runs.values()) for arm, runs in marks.items()}
    control = seeds.get("no-memory")
    print_table(
        ["Seeds", "Greedy", "Gain", "Minus no-memory"],
        {
            arm: [
                str(len(runs)),
                accuracy([detail for each in runs for detail in each.greedy]),
                difference([untrained], runs),
                difference(control, runs) if control and runs is not control else "",
            ]
            for arm, runs in seeds.items()
        },
    )


def main() -> None:
    arms, seeds = os.environ.get("ARMS", "").split() or list(ARMS), os.environ.get("SEEDS", "").split() or list("123")
    if unknown := [arm for arm in arms if arm not in ARMS] + [seed for seed in seeds if not seed.isdecimal()]:
        sys.exit(f"{unknown[0]!r} is neither a seed nor an arm. The arms are: {' '.join(ARMS)}")
    runs, marks = {}, {arm: dict[str, Marks]() for arm in arms}
    for arm in arms:
        for seed in seeds:
            runs[name := f"{arm}-{seed}"] = run = train(arm, seed)
            marks[arm][name] = score(run.path(run.rounds()[-1], SOLVER), name)
    print_tables(score(load_recipe(RECIPE).model.name, UNTRAINED), marks)
    header = ["Tokens written", "Questions trained on", "Solver updates", "Minutes"]
    print_table(header, {name: cost(run) for name, run in runs.items()})


if __name__ == "__main__":
    main()
