"""The child process that checks one part. It has a process of its own so that its peak memory is its own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil
import torch

from diagevo.base.faults import explained
from diagevo.tools.gpu_check.job import Job, Result


def main(job_json: bytes) -> None:
    job = Job.model_validate_json(job_json)
    try:
        from diagevo.tools.gpu_check.parts import check

        with explained(job.part, "train_solver", job.folder), _measuring() as peak:
            result = check(job)
        result.peak_bytes = peak[0]
    except ModuleNotFoundError as error:
        result = Result(missing=(error.name or str(error)).partition(".")[0])
    job.result_file.write_text(result.model_dump_json())


@contextmanager
def _measuring() -> Iterator[list[float]]:
    """The most memory in use by this process and vLLM together. On a GPU, that of other programs counts too."""
    peak, finished = [0.0], threading.Event()

    def watch() -> None:
        while not finished.wait(0.1):
            peak[0] = max(peak[0], _in_use())

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peak
    finally:
        finished.set()
        peak[0] = max(peak[0], _in_use())


def _in_use() -> float:
    if torch.cuda.is_available():
        free, total = torch.cuda.mem_get_info()
        return total - free
    used = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            used += process.memory_info().rss
    return used
