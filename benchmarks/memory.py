"""The main memory that the dry run gives beside the measured peak, by stage. More arguments choose runs."""

import sys
import tempfile
from pathlib import Path

from common import by_stage, report

from diagevo.models.machine import whole_machine
from diagevo.recipe.reading import load_recipe
from diagevo.runner.plan.memory import peaks

FEW = ["curriculum.candidates=12", "curriculum.min_questions=1"]  # enough to fill a sampling batch
RUNS = {
    "smoke": ["smoke"],
    "smoke-lora": ["smoke", "lora.rank=8", "solver.max_updates=2", "solver.prompts_per_update=2"],
    "cpu-study": ["cpu-study", *FEW, "solver.max_updates=2", "evaluation.max_questions=24"],
    "cpu-demo": ["cpu-demo", *FEW, "solver.prompts_per_update=3", "evaluation.data=null"],
    "cpu-demo-fp32": [
        "cpu-demo",
        *FEW,
        "solver.prompts_per_update=3",
        "evaluation.data=null",
        "runtime.precision=fp32",
    ],
}


def main() -> None:
    for case in sys.argv[2:] or RUNS:
        name, *overrides = [*RUNS[case], "rounds=1", "runtime.device=cpu"]
        recipe = load_recipe(name, overrides)
        estimated = {peak.stage: peak.main for peak in peaks(recipe, whole_machine(recipe))}
        with tempfile.TemporaryDirectory() as scratch:
            command = [sys.executable, "-m", "diagevo", "run", name, "--output-dir", scratch, "--set", *overrides]
            _, real = by_stage(command, Path(scratch))
        pairs = {stage: (estimated[stage], real[stage]) for stage in estimated}
        pairs["the run"] = max(estimated.values()), max(real.values())
        lines = [
            f"{stage}: {a / 1e9:.2f} GB against {b / 1e9:.2f} ({a / b - 1:+.0%})" for stage, (a, b) in pairs.items()
        ]
        report(f"{case}: estimated against measured", *lines)


if __name__ == "__main__":
    main()
