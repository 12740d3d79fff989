"""Checks one part in a child process, so that its peak memory is its own."""

import json
import threading
import time
from pathlib import Path

import torch

from diagevo.base.console import size
from diagevo.base.errors import explained
from diagevo.models.vllm.use import vllm_obstacle


def main(job_json: bytes) -> str:
    job, in_use = json.loads(job_json), list[int]()
    part, folder, on_gpu = job["part"], Path(job["folder"]), torch.cuda.is_available()
    obstacle = vllm_obstacle("cuda" if on_gpu else "cpu")
    if obstacle and part in ("vllm", "hand-over"):
        return json.dumps({"outcome": "not run", "note": obstacle})
    if on_gpu:
        threading.Thread(target=_watch_memory, args=(in_use,), daemon=True).start()
    try:
        from diagevo.commands.gpu_check.parts import Check  # here, so that a missing library is caught

        with explained(part, "train_solver", folder):
            check = Check(part, folder, job["tiny"], has_vllm=not obstacle, reloads=job["reloads"])
            note = check.run()
    except ModuleNotFoundError as error:
        return json.dumps({"outcome": "not run", "note": f"{error.name or error} is not installed"})
    if in_use:
        note += f"; peak memory {size(max(in_use))}"
    return json.dumps({"outcome": "passed", "note": note, "reloads": check.reloads})


def _watch_memory(in_use: list[int]) -> None:
    """Measure the whole GPU, because vLLM is another process."""
    while True:
        free, total = torch.cuda.mem_get_info()
        in_use.append(total - free)
        time.sleep(0.1)
