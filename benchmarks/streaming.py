"""The time and peak memory of `diagevo filter` on 2 GB of real responses, with a row for each.

Usage: python benchmarks/streaming.py DATA [GIGABYTES], where DATA holds samples/.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from diagevo.base.console import size, table


def write_samples(path: Path, source: Path, total_bytes: float) -> None:
    """The responses to a question lie far apart, as they do when a file has one pass of the questions after another."""
    rows = [json.loads(line) for line in source.read_text(encoding="utf-8").splitlines()]
    with path.open("w", encoding="utf-8") as file:
        copies = range(round(total_bytes / source.stat().st_size))
        for place, copy in ((place, copy) for place in range(8) for copy in copies):
            for row in rows:
                print(
                    json.dumps({"question": f"{copy}. {row['question']}", "response": row["responses"][place]}),
                    file=file,
                )


def measure(source: Path, output: Path) -> list[object]:
    started = time.monotonic()
    command = [sys.executable, "-m", "diagevo", "filter", str(source), "--all", "--output", str(output)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    names = f"{source.suffix} to {output.suffix}"
    return [names, size(source.stat().st_size), f"{time.monotonic() - started:.0f}", size(usage.ru_maxrss * 1024)]


def main(folder: Path, gigabytes: str = "2") -> None:
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, name) for name in ("samples.jsonl", "voted.parquet", "again.jsonl")]
        write_samples(files[0], folder / "samples/math_8_responses.jsonl", float(gigabytes) * 1e9)
        print(*table([["files", "input", "seconds", "peak memory"], *map(measure, files, files[1:])]), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
