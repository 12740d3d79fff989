"""`diagevo gpu-check`: tries each part of a run on random weights, before the user pays for a long one."""

import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from diagevo.base.console import say
from diagevo.base.errors import DiagevoError, InputError
from diagevo.models.processes.child import run_child

PARTS = ("sampling", "vllm", "hand-over", "challenger", "solver", "lora", "resuming")


def check_gpu(parts: Sequence[str], tiny: bool) -> None:
    import torch  # slow to import, and `--help` imports this module

    if not (tiny or torch.cuda.is_available()):
        raise InputError("PyTorch sees no GPU. `diagevo gpu-check --tiny` runs the same code on the CPU.")
    os.environ["HF_HUB_OFFLINE"] = "1"
    say("Checking each part of a run, with random weights.")
    outcomes, reloads = [], False
    # The system's temporary folder will not do, because it may lie in main memory.
    with tempfile.TemporaryDirectory(prefix=".gpu-check-", dir=Path.cwd()) as folder:
        for part in sorted(set(parts), key=PARTS.index):
            job = json.dumps({"part": part, "folder": folder, "tiny": tiny, "reloads": reloads}).encode()
            try:
                result: dict[str, Any] = json.loads(run_child(f"{__name__}.worker", job, f"checks {part}"))
            except DiagevoError as error:
                result = {"outcome": "FAILED", "note": str(error)}
            say(f"{part}: {result['outcome']}\n  {result['note']}")
            outcomes.append(result["outcome"])
            reloads = result.get("reloads", reloads)
    failed, passed = outcomes.count("FAILED"), outcomes.count("passed")
    if failed or not passed:
        raise DiagevoError(f"Of {len(outcomes)} parts, {failed} failed and {passed} passed.")
