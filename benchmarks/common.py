"""The harness. A case runs as `python benchmarks/CASE.py DATA`, where the folder DATA holds the public data sets."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

import psutil

DIAGEVO = (sys.executable, "-m", "diagevo")


def fast_settings(recipe: Any) -> list[str]:
    """Return the settings that change a recipe as qwen3-8b-fast changes qwen3-8b, with its counts in proportion."""
    from diagevo.recipe.changes import differing, flattened
    from diagevo.recipe.reading import load_recipe

    paper, fast = (flattened(load_recipe(name).model_dump()) for name in ("qwen3-8b", "qwen3-8b-fast"))
    changed = {key: fast[key] for key in differing([paper, fast])}
    for key in ("challenger.max_updates", "solver.max_updates"):
        changed[key] = math.ceil(flattened(recipe.model_dump())[key] * fast[key] / paper[key])
    changed["curriculum.enough_questions"] = recipe.full_curriculum
    return [f"{key}={json.dumps(value)}" for key, value in changed.items()]


def data_file(name: str) -> Path:
    path = Path(sys.argv[1], name)
    if not path.exists():
        sys.exit(f"{path} is missing. Give the folder of the public data sets: make bench DATA=...")
    return path


def data_rows(name: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in data_file(name).read_text(encoding="utf-8").splitlines()]


def short_problems() -> list[dict[str, Any]]:
    """Return the rows of MAWPS that the CPU recipes with a teacher take."""
    return [row for row in data_rows("benchmarks/mawps.jsonl") if len(row["input"]) <= 140]


def write_rows(path: Path, rows: list[dict[str, str]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def arms_and_seeds(all_arms: Collection[str], all_seeds: Iterable[int]) -> tuple[list[str], list[int]]:
    """Return those that the variables ARMS and SEEDS name, or else all."""
    arms, seeds = os.environ.get("ARMS", "").split(), os.environ.get("SEEDS", "").split()
    unknown = [arm for arm in arms if arm not in all_arms] + [seed for seed in seeds if not seed.isdecimal()]
    if unknown:
        sys.exit(f"{unknown[0]!r} is neither a seed nor an arm. The arms are: {' '.join(all_arms)}")
    return arms or list(all_arms), list(map(int, seeds or all_seeds))


def command(*arguments: object) -> None:
    """Run a command of diagevo. What it prints goes to standard error, so that standard output holds only figures."""
    status = subprocess.run([*DIAGEVO, *map(str, arguments)], stdout=sys.stderr).returncode
    if status:
        sys.exit(status)


def stage_metrics(run: Path, number: int) -> dict[str, Any]:
    return json.loads((run / f"round-{number:03d}/metrics.json").read_text())["stages"]


def by_stage(words: Sequence[object], root: Path) -> tuple[dict[str, float], dict[str, float]]:
    """Run a command that names its stage in `root`/progress.json. Return each stage's seconds and its peak memory.

    The memory is what all its processes hold together, and is looked at 20 times a second.
    """
    seconds, peaks, stage = defaultdict(float), defaultdict(float), None
    with tempfile.TemporaryFile("w+") as log:
        with psutil.Popen(list(map(str, words)), stdout=log, stderr=log) as run:
            while run.poll() is None:
                started = time.monotonic()
                with suppress(psutil.Error, OSError, ValueError):
                    stage = None
                    stage = json.loads((root / "progress.json").read_text())["stage"]
                    used = sum(process.memory_info().rss for process in (run, *run.children(recursive=True)))
                    peaks[stage] = max(peaks[stage], used)
                time.sleep(0.05)
                seconds[stage] += time.monotonic() - started
        if run.returncode:
            log.seek(0)
            sys.exit(f"{log.read()[-3000:]}\nThis failed: {' '.join(map(str, words))}")
    return seconds, peaks


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]], file: TextIO | None = None) -> None:
    """Print a table in Markdown, as the manual has it."""
    for line in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, line))} |", file=file)
    print(file=file, flush=True)
