"""Round 2 of a real model, with a memory: diagevo, diagevo with its savings, and `plain_round.py`.

Usage: python benchmarks/round.py DATA [FOLDER]. A FOLDER keeps the results, so that only the missing ones are redone.
"""

import json
import sys
import tempfile
from pathlib import Path

from common import by_stage, report
from huggingface_hub import hf_hub_download

from diagevo.base.console import table
from diagevo.recipe.reading import dump_recipe, load_recipe
from diagevo.store.schedule import STAGES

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
    "runtime.updates_per_checkpoint": "by_time",
}
FAST = load_recipe("qwen3-8b-fast")
SAVINGS = [f"voting.{key}={getattr(FAST.voting, key)}" for key in ("min_chance_to_keep", "max_p1_error")]
SAVINGS += ["curriculum.reuse_scored_questions=true"]


def write_recipe(path: Path) -> None:
    """Where the Hub is out of reach, as on some GPU machines, the tests' tiny model stands in."""
    sizes, stored = [f"{key}={value}" for key, value in SIZES.items()], Path(__file__).parent.parent / "tests/stored"
    recipe = load_recipe("smoke", sizes)
    try:
        hf_hub_download(recipe.model.name, "config.json")
    except OSError:
        print(f"{recipe.model.name} is out of reach, so this times a tiny model, whose figures say little.")
        models = [f"{key}.name={stored.resolve() / 'tiny-model'}" for key in ("model", "diagnostician", "embedder")]
        recipe = load_recipe(stored / "tiny.yaml", [*sizes, *models])
    path.write_text(dump_recipe(recipe), encoding="utf-8")


def measure(arm: str, folder: Path) -> dict[str, list[float]]:
    """Return each stage's seconds, sampled tokens and peak bytes."""
    root, ours = folder / arm, [sys.executable, "-m", "diagevo", "run", folder / "round.yaml", "--output-dir"]
    if not (folder / "first/round-001/memory.json").exists():
        by_stage([*ours, folder / "first", "--set", "rounds=1"], folder / "first")
    if arm == "plain":
        command = [sys.executable, Path(__file__).with_name("plain_round.py"), folder / "first", root]
    else:
        command = [*ours, root, "--set", f"start.run={folder / 'first'}", *SAVINGS * (arm == "savings")]
    seconds, peaks = by_stage(command, root)
    stages = json.loads((root / "round-002/metrics.json").read_text())["stages"]
    return {name: [seconds[name], stages[name]["usage"]["completion_tokens"], peaks[name]] for name in STAGES}


def main(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    write_recipe(folder / "round.yaml")
    arms = {}
    for arm in ("diagevo", "savings", "plain"):
        if not (stored := folder / f"{arm}.json").exists():
            stored.write_text(json.dumps(measure(arm, folder)))
        stages = json.loads(stored.read_text())
        seconds, tokens, peaks = zip(*stages.values(), strict=True)
        arms[arm] = stages | {"round": [sum(seconds), sum(tokens), max(peaks)]}
    rows = [["stage", "arm", "seconds", "tokens", "peak GB", "times faster"]]
    for stage in (*STAGES, "round"):
        for arm in ("plain", "diagevo", "savings"):
            seconds, tokens, peak = arms[arm][stage]
            ratio = f"{arms['plain'][stage][0] / seconds:.1f}" if seconds > 1 else "-"
            rows.append([stage, arm, f"{seconds:.0f}", tokens, f"{peak / 1e9:.1f}", ratio])
    report(f"Round 2 of {load_recipe(folder / 'round.yaml').model.name}", *table(rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[2] if sys.argv[2:] else scratch).resolve())
