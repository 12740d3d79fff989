"""Does a stage's work: training on every rank, the other stages on the leader, which shards its sampling."""

import time
from collections.abc import Callable
from dataclasses import asdict
from importlib import import_module
from operator import sub
from typing import Any

from diagevo.base.errors import explained
from diagevo.method.records import Usage
from diagevo.models import sharded_sampler
from diagevo.models.hosting import release_memory
from diagevo.models.loading import gpu_memory_held, quiet_loading
from diagevo.models.processes import distributed
from diagevo.models.processes.watchdog import progress_expected
from diagevo.models.vllm.client import VllmClient
from diagevo.stages import Context
from diagevo.tasks.grading.sandbox import abandoned_comparisons, describe_abandoned

Work = Callable[[Context], dict[str, Any]]
_USUAL_TOOL_ERRORS = 0.2


def execute(context: Context, work: Work | None = None) -> dict[str, Any]:
    """Do the stage and return its statistics, which cover all ranks. `work` replaces the stage's own."""
    started, earlier = time.monotonic(), context.unfinished
    try:
        with progress_expected():
            starts_before = distributed.everywhere(_engine_starts)
            results = distributed.everywhere(_work, context) if context.is_training else [_work(context, work)]
            starts = max(map(sub, distributed.everywhere(_engine_starts), starts_before))
            held = max(distributed.everywhere(_release, context.stage))
    except BaseException:
        _release()
        raise
    for _, usage, _ in results[1:]:
        context.usage.include(usage)
    abandoned = sum(count for _, _, count in results)
    if abandoned:
        context.warnings.append(describe_abandoned(abandoned))
    if too_long := context.usage.prompts_too_long:
        context.warnings.append(f"{too_long} completions were not sampled: the prompt filled the model's context.")
    if context.usage.tool_errors > _USUAL_TOOL_ERRORS * context.usage.tool_calls:
        context.warnings.append(
            f"{context.usage.tool_errors:,} of {context.usage.tool_calls:,} calls of tools failed. Read their errors "
            "in the responses, after `<result>Error:`."
        )
    machine = {"world_size": distributed.world_size(), "backend": context.backend, "gpu_bytes_held_after": held}
    if context.backend == "vllm" and context.stage != "diagnose":
        machine["hand_over"] = "reload" if context.vllm_reloads else "restart"
    return {
        "seconds": round(earlier.seconds + time.monotonic() - started, 2),
        "usage": asdict(context.usage),
        "warnings": context.warnings,
        "taken_over": {"updates": earlier.updates, "completions": earlier.completions},
        "abandoned_comparisons": abandoned,
        "engine_starts": starts,  # of vLLM, on any one process
        **machine,
        **results[0][0],
    }


def _work(context: Context, work: Work | None = None) -> tuple[dict[str, Any], Usage, int]:
    quiet_loading()
    abandoned_before = abandoned_comparisons()
    with explained(context.label, context.stage, context.run.root):  # each rank speaks for itself
        stats = (work or import_module(f"diagevo.stages.{context.stage}").run)(context)
    return stats, context.usage, abandoned_comparisons() - abandoned_before


def _engine_starts() -> int:
    return VllmClient.starts


def _release(after: str | None = None) -> int:
    """Free a stage's memory, or else all. The trainer's server sleeps on, and `vote` takes over that of `generate`."""
    sharded_sampler.unload()
    release_memory(keep=lambda use: bool(after) and (use.sleeps or (after == "generate" and not use.on_users_server)))
    return gpu_memory_held()
