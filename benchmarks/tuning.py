"""Tries settings of cpu-expressions on MAWPS alone, so that ASDiv stays unseen until they are fixed.

make bench CASES=tuning DATA=FOLDER SET="solver.learning_rate=1e-4"
"""

import json
import os
import shlex
import tempfile
from pathlib import Path

from arms import accuracy, diagevo, gain, marks_of
from common import mawps_parts, report

from diagevo.recipe.reading import load_recipe
from diagevo.store.run_directory import SOLVER, RunDirectory

RECIPE = "cpu-expressions"


def main() -> None:
    settings = shlex.split(os.environ.get("SET", ""))
    with tempfile.TemporaryDirectory() as scratch:
        folder, run = Path(scratch), RunDirectory(Path(scratch, "run"))
        for name, part in zip(("tuning", "training"), mawps_parts(), strict=True):
            (folder / f"{name}.json").write_text(json.dumps(part))
        diagevo("run", RECIPE, "--output-dir", run.root, "--set", f"questions.data={folder}/training.json", *settings)
        asked = "--data", folder / "tuning.json", "--prompts", run.root, "--max-tokens", 32, "--batch-size", 96
        before = marks_of(load_recipe(RECIPE, settings).model.name, folder / "before", *asked)["tuning"]
        after = marks_of(run.path(run.rounds()[-1], SOLVER), folder / "after", *asked)["tuning"]
    report(" ".join([RECIPE, *settings]), f"greedy {accuracy(before)}, then {accuracy(after)}", gain(before, after))


if __name__ == "__main__":
    main()
