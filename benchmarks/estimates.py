"""Holds the dry run's time and memory against a real run of each CPU recipe.

make bench CASES=estimates DATA=FOLDER ARMS="smoke cpu-gym"

runs/estimates/ keeps what was measured, so that only the missing runs are made.
"""

import json
import re
import shutil
import subprocess
from pathlib import Path

from common import DIAGEVO, arms_and_seeds, by_stage, print_table
from learning import without_answers

from diagevo.recipe.reading import bundled_names

FOLDER = Path("runs/estimates")
RECIPES = ["smoke", *(name for name in bundled_names() if name.startswith("cpu-"))]


def settings_of(recipe: str) -> list[str]:
    """One round stands for the others, but cpu-teacher runs whole, as `learning.py` has it."""
    if recipe in ("cpu-teacher", "cpu-expressions"):
        given = f"questions.data={without_answers('teacher')}"
        return [given, "seed=1" if recipe == "cpu-teacher" else "rounds=1"]
    if recipe == "cpu-documents":
        sample, start = Path(__file__).parent.parent / "recipes/samples/solar_system.md", FOLDER / "start.md"
        start.write_text(sample.read_text(encoding="utf-8")[:1500].rpartition("\n\n")[0], encoding="utf-8")
        return [f"documents.data={start}"]
    return ["rounds=1"]


def line(recipe: str) -> list[str]:
    root, stored = FOLDER / recipe, FOLDER / f"{recipe}.json"
    run = [*DIAGEVO, "run", recipe, "--set", *settings_of(recipe), "--output-dir"]
    plan = subprocess.run([*run, FOLDER / "unused", "--dry-run"], stdout=subprocess.PIPE, text=True, check=True).stdout
    time, unit = re.search(r"time +about ([\d.]+) (minute|hour)", plan).groups()
    estimates = float(time) * (60 if unit == "hour" else 1), float(re.search(r"main memory +([\d.]+) GB", plan)[1])
    if not stored.exists():
        shutil.rmtree(root, ignore_errors=True)  # a resumed run would seem faster
        stored.write_text(json.dumps(by_stage([*run, root], root)))
    seconds, peaks = json.loads(stored.read_text())
    pairs = zip(estimates, (sum(seconds.values()) / 60, max(peaks.values()) / 1e9), strict=True)
    return [f"`{recipe}`", *(f"{figure:.1f}" for pair in pairs for figure in pair)]


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    lines = [line(recipe) for recipe in arms_and_seeds(RECIPES, ())[0]]
    print_table(["Recipe", "Estimated minutes", "Measured", "Estimated GB", "Measured"], lines)
