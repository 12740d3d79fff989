"""What the benchmarks share. Each is run as `python benchmarks/NAME.py DATA`, where DATA holds the public data sets."""

import json
import random
import resource
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil

T = TypeVar("T")


def data_file(name: str) -> Path:
    path = Path(sys.argv[1], name)
    if not path.exists():
        sys.exit(f"{path} is missing. Give the folder of the public data sets: make bench DATA=...")
    return path


def rows(name: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in data_file(name).read_text(encoding="utf-8").splitlines()]


def questions(*names: str) -> list[str]:
    found = [row for name in names for row in rows(f"benchmarks/{name}.jsonl")]
    return [row.get("question") or row.get("problem") or f"{row['Body']} {row['Question']}" for row in found]


def mawps_parts() -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Return 300 rows of MAWPS to tune on, and the rest."""
    random.Random(0).shuffle(found := rows("benchmarks/mawps.jsonl"))
    return found[:300], found[300:]


def real_responses() -> list[list[str]]:
    """Models' responses to 100 MATH and 100 GSM8K questions, in turn."""
    by_question = defaultdict(list)
    for row in rows("samples/gsm8k_one_response_per_row.jsonl"):
        by_question[row["question"]].append(row["response"])
    math = [row["responses"] for row in rows("samples/math_8_responses.jsonl")]
    return [group for pair in zip(math, by_question.values(), strict=False) for group in pair]


def timed(work: Callable[[], T]) -> tuple[T, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def report(case: str, *lines: str) -> None:
    print(case, *lines, sep="\n  ", flush=True)


def by_stage(command: list[Any], root: Path) -> tuple[dict[str, float], dict[str, float]]:
    """Run a command that names its stage in `root`/progress.json. Return each stage's seconds and its peak memory.

    The memory is what all its processes hold together, and is looked at 20 times a second.
    """
    seconds, peaks, stage = defaultdict(float), defaultdict(float), None
    with tempfile.TemporaryFile("w+") as log:
        with psutil.Popen(list(map(str, command)), stdout=log, stderr=log) as run:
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
            sys.exit(f"{log.read()[-3000:]}\nThis failed: {' '.join(map(str, command))}")
    return seconds, peaks
