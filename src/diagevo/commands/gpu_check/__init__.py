"""`diagevo gpu-check`: tries each part of a run on random weights, before the user pays for a long one."""

from collections.abc import Sequence

PARTS = ("sampling", "vllm", "hand-over", "challenger", "solver", "lora", "resuming")


def check_gpu(parts: Sequence[str], tiny: bool) -> None:
    from diagevo.commands.gpu_check.summary import run_parts  # slow to import, and `--help` imports this module

    run_parts([part for part in PARTS if part in parts], tiny)
