"""Whether the memory chooses better problems than other rules do. docs/results.md has the method.

make bench CASES=choosing ARMS="uniform bandit" SEEDS="0"

It resumes where it stopped. Each run prints a JSON line, and the table goes to standard error.
"""

import json
import math
import random
import shutil
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

import pyarrow.parquet as pq
from common import arms_and_seeds, print_table, stage_metrics
from planted_world.summary import interval

import diagevo
from diagevo.method.protocols import Sampling
from diagevo.method.records import Usage
from diagevo.models.hosting import load_sampler
from diagevo.recipe.reading import load_recipe
from diagevo.recipe.rules import Rules
from diagevo.tasks.gym import ReasoningGym

FOLDER, BUDGET = Path("runs/choosing"), 14_000  # the tokens that the solver writes
MARKS = (0.6, 1.0)  # of the budget
ARMS = ("uniform", "bandit", "own-success", "memory")
_PLAIN = {"max_terms": 2, "allow_negation": False, "allow_parentheses": False}
SCORED: dict[str, dict[str, Any]] = {  # from mastered to hardly known
    "basic_arithmetic": {"max_digits": 1, "operators": ["+", "*"], **_PLAIN},
    "products": {"max_digits": 1},
    "chain_sum": {"max_terms": 2, "max_digits": 2},
    "decimal_chain_sum": {"max_terms": 2, "max_digits": 1, "max_decimal_places": 1},
    "gcd": {"max_value": 40},
}
IMPOSSIBLE: dict[str, dict[str, Any]] = {
    "caesar_cipher": {"max_words": 4},
    "complex_arithmetic": {},
    "count_primes": {"max_n": 5000},
    "lcm": {"min_value": 20, "max_value": 99},
    "number_sequence": {"max_terms": 5},
    "sentence_reordering": {"max_words_in_sentence": 3},
    "spell_backward": {"max_word_len": 5},
}
POOL, TEST = 56, 40  # questions of each task
SETTINGS = [
    *("task=choosing:Pool", "stopping=null", "curriculum.candidates=64", "curriculum.max_candidates=64"),
    *("solver.max_updates=16", "solver.prompts_per_update=4", "solver.learning_rate=4e-5"),
    *("diagnosis.max_failures=6", "runtime.updates_per_checkpoint=null"),
]
_LEAST_WEIGHT = 0.02  # so that nothing is given up for good


class Pool(ReasoningGym):
    """Draws from a fixed pool, by the weights that an arm has written for the round."""

    def __init__(self, datasets: dict[str, Any], weights: str) -> None:
        super().__init__(datasets)
        self._weights = Path(weights)

    def draw(self, count: int, rng: random.Random) -> list[diagevo.Problem]:
        weighted = json.loads(self._weights.read_text())
        ranked = sorted(weighted, key=lambda pair: rng.expovariate(pair[1]))
        return [diagevo.Problem(**fields) for fields, _ in ranked[:count]]


def task_of(problem: diagevo.Problem) -> str:
    return problem.info["metadata"]["source_dataset"]


def pool_and_test(seed: int) -> tuple[list[diagevo.Problem], list[diagevo.Problem]]:
    """The test takes its tasks in turn, and shares no question with the pool."""
    drawn = {
        name: ReasoningGym({name: options}).draw(POOL + TEST, random.Random(seed))
        for name, options in (SCORED | IMPOSSIBLE).items()
    }
    in_turn = zip(*(drawn[name][POOL:] for name in SCORED), strict=True)
    return [each for own in drawn.values() for each in own[:POOL]], [each for turn in in_turn for each in turn]


def weights(arm: str, pool: Sequence[diagevo.Problem], success: dict[str, float]) -> list[float]:
    """Weigh by the mean size of GRPO's advantages: that of the question's task, or its own. The unseen are average."""
    if arm in ("uniform", "memory") or not success:
        return [1.0] * len(pool)
    groups = [task_of(each) if arm == "bandit" else each.question for each in pool]
    sizes = defaultdict(list)
    for problem, group in zip(pool, groups, strict=True):
        if (p := success.get(problem.question)) is not None:
            sizes[group].append(2 * math.sqrt(p * (1 - p)))
    usual = fmean(size for each in sizes.values() for size in each)
    return [max(fmean(sizes.get(group, [usual])) ** 2, _LEAST_WEIGHT) for group in groups]


def greedy_marks(settings: list[str], checkpoint: Path | None, problems: Sequence[diagevo.Problem]) -> list[bool]:
    recipe = load_recipe("cpu-gym", settings)
    task, solver = Rules(recipe).task, recipe.solver
    sampler = load_sampler(recipe.model, checkpoint, recipe.runtime, seed=0, usage=Usage(), label="test")
    greedy = Sampling(solver.max_completion_tokens, 0.0, 1.0, tuple(solver.stop))
    replies = sampler.sample(list(map(task.solver_prompt, problems)), greedy)
    return [task.is_right(problem, reply.text) for problem, [reply] in zip(problems, replies, strict=True)]


def run_arm(arm: str, seed: int) -> dict[str, Any]:
    (pool, test), folder = pool_and_test(seed), FOLDER / f"seed-{seed}"
    run, first_round, path = folder / arm, folder / "first-round", folder / "weights.json"
    settings = [*SETTINGS, f"seed={seed}", f"task_options.weights={path}", f"memory.enabled={arm == 'memory'}"]
    folder.mkdir(parents=True, exist_ok=True)
    if arm != "memory" and first_round.exists() and not run.exists():  # it is the same in these arms
        shutil.copytree(first_round, run)
    spent, success, kept, diagnosis = [0], dict[str, float](), list[str](), 0
    while spent[-1] < BUDGET:
        number = len(spent)
        path.write_text(json.dumps(list(zip(map(asdict, pool), weights(arm, pool, success), strict=True))))
        if not (run / f"round-{number:03d}/metrics.json").exists():
            diagevo.run("cpu-gym", run, overrides=[*settings, f"rounds={number}"])
        if arm != "memory" and not first_round.exists():
            shutil.copytree(run, first_round)
        written = {name: each["usage"]["completion_tokens"] for name, each in stage_metrics(run, number).items()}
        diagnosis += written.pop("diagnose")
        spent.append(spent[-1] + sum(written.values()))
        rows = pq.read_table(run / f"round-{number:03d}/candidates.parquet").to_pylist()
        success |= {row["question"]: row["p1"] for row in rows if row["p1"] is not None}
        kept += [row["question"] for row in rows if row["reason"] == "kept"]

    def accuracy_at(tokens: float) -> dict[str, float]:
        """Interpolate, by giving each of the two rounds around `tokens` its share of the questions."""
        after = next(number for number, total in enumerate(spent) if total >= tokens)
        later = round(len(test) * (tokens - spent[after - 1]) / (spent[after] - spent[after - 1]))
        marks = []
        for number, problems in ((after, test[:later]), (after - 1, test[later:])):
            marks += greedy_marks(settings, run / f"round-{number:03d}/solver" if number else None, problems)
        return {name: fmean(marks[place :: len(SCORED)]) for place, name in enumerate(SCORED)}

    marks = (1e-9, *MARKS) if arm == "uniform" else MARKS
    accuracy = {f"{mark:.1f}": accuracy_at(mark * BUDGET) for mark in marks}
    return {"arm": arm, "seed": seed, "accuracy": accuracy, "tokens": spent, "kept": len(kept), "diagnosis": diagnosis}


def summarise(results: dict[tuple[str, int], dict[str, Any]], arms: Sequence[str], seeds: Sequence[int]) -> None:
    def accuracies(arm: str, mark: float) -> list[float]:
        return [fmean(results[arm, seed]["accuracy"][f"{mark:.1f}"].values()) for seed in seeds]

    def row(arm: str) -> list[str]:
        cells = [f"{100 * fmean(accuracies(arm, mark)):.1f}" for mark in MARKS]
        for mark in MARKS if "uniform" in arms else ():
            cells.append(
                interval([a - b for a, b in zip(accuracies(arm, mark), accuracies("uniform", 1), strict=True)])
            )
        kept = fmean(1000 * results[arm, seed]["kept"] / results[arm, seed]["tokens"][-1] for seed in seeds)
        return [f"`{arm}`", f"{kept:.1f}", *cells]

    header = ["Arm", "Kept per 1,000 tokens", "At 60 %", "At 100 %"]
    if "uniform" in arms:
        print(f"Untrained: {100 * fmean(accuracies('uniform', 0)):.1f} %\n", file=sys.stderr)
        header += ["At 60 %, minus uniform's final", "At 100 %, minus uniform's final"]
    print_table(header, map(row, arms), sys.stderr)


def main() -> None:
    arms, seeds = arms_and_seeds(ARMS, (1, 2, 3))
    results = {}
    for seed in seeds:
        for arm in arms:
            if not (path := FOLDER / f"seed-{seed}/{arm}.json").exists():
                with redirect_stdout(sys.stderr):
                    path.write_text(json.dumps(run_arm(arm, seed)))
            results[arm, seed] = json.loads(path.read_text())
            print(json.dumps(results[arm, seed]), flush=True)
    summarise(results, arms, seeds)


if __name__ == "__main__":
    main()
