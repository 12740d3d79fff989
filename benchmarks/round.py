"""Round 2 of a real model, with a memory: diagevo, diagevo with the fast settings, and `plain_round.py`.

make bench CASES=round prints the table of docs/cost.md.

With `python benchmarks/round.py DATA FOLDER`, the folder keeps the results, so that only the missing ones are redone.
"""

import json
import sys
import tempfile
from pathlib import Path

from common import arms_and_seeds, by_stage, fast_settings, print_table, stage_metrics
from counted import COUNTED, OPERATIONS, matrix_product_rate
from huggingface_hub import hf_hub_download

from diagevo.recipe.reading import load_recipe

MODEL, STORED = "HuggingFaceTB/SmolLM2-135M-Instruct", Path(__file__).resolve().parent.parent / "tests/stored"
STAGES = ("train_challenger", "generate", "vote", "train_solver", "diagnose")
# The paper's proportions: for every 12 questions that train the challenger, 8 are in the pool and 3 train the solver.
SIZES = {
    "challenger.max_updates": 2,
    "challenger.prompts_per_update": 2,
    "challenger.completions_per_prompt": 8,
    "voting.responses_per_question": 12,
    "curriculum.candidates": 21,
    "curriculum.min_questions": 8,
    "curriculum.max_candidates": 84,
    "solver.max_updates": 2,
    "solver.prompts_per_update": 4,
    "solver.completions_per_prompt": 8,
    "diagnosis.max_failures": 16,
    "memory.rule": "paper",
    "runtime.updates_per_checkpoint": "by_time",
}


def run_command() -> list[object]:
    """Where the Hub is out of reach, as on some GPU machines, the tests' tiny model stands in."""
    settings = [f"{key}={value}" for key, value in SIZES.items()]
    try:
        hf_hub_download(MODEL, "config.json")
    except OSError:
        print(f"{MODEL} is out of reach, so this times a tiny model, whose figures say little.")
        settings += [f"{key}.name={STORED / 'tiny-model'}" for key in ("model", "diagnostician", "embedder")]
        return [*COUNTED, "run", STORED / "tiny.yaml", "--set", *settings]
    print(f"Round 2 of {MODEL}")
    return [*COUNTED, "run", "smoke", "--set", *settings]


def measure(arm: str, run: list[object], folder: Path) -> dict[str, list[float]]:
    """Return each stage's seconds, sampled tokens, peak bytes, and the seconds that its products take at best."""
    root, first = folder / arm, folder / "first"
    if not (first / "round-001/memory.json").exists():
        by_stage([*run, "rounds=1", "--output-dir", first], first)
    fast = fast_settings(load_recipe(first / "recipe.yaml"))
    commands = {
        "plain": [sys.executable, Path(__file__).with_name("plain_round.py"), first, root],
        "diagevo": [*run, f"start.run={first}", "--output-dir", root],
        "fast": [*run, f"start.run={first}", *fast, "--output-dir", root],
    }
    seconds, peaks = by_stage(commands[arm], root)
    stages = stage_metrics(root, 2)
    done, rate = {} if arm == "plain" else json.loads((root / OPERATIONS).read_text()), matrix_product_rate()
    tokens = {name: stages[name]["usage"]["completion_tokens"] for name in STAGES}
    return {name: [seconds[name], tokens[name], peaks[name], done.get(name, 0) / rate] for name in STAGES}


def main(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    run, arms = run_command(), {}
    for arm in arms_and_seeds(("diagevo", "fast", "plain"), ())[0]:
        stored = folder / f"{arm}.json"
        if not stored.exists():
            stored.write_text(json.dumps(measure(arm, run, folder)))
        stages = json.loads(stored.read_text())
        seconds, tokens, peaks, best = zip(*stages.values(), strict=True)
        arms[arm] = stages | {"round": [sum(seconds), sum(tokens), max(peaks), sum(best)]}
    rows = []
    for stage in (*STAGES, "round"):
        for arm in arms:
            seconds, tokens, peak, best = arms[arm][stage]
            ratio = f"{arms['plain'][stage][0] / seconds:.1f}" if seconds > 1 and "plain" in arms else "-"
            share = f"{100 * best / seconds:.0f}" if best else "-"
            rows.append([stage, arm, f"{seconds:.0f}", tokens, f"{peak / 1e9:.1f}", ratio, share])
    print_table(["Stage", "Arm", "Seconds", "Tokens", "Peak, GB", "Times as fast", "Of the product rate, %"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[2] if sys.argv[2:] else scratch).resolve())
