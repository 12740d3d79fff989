"""Runs the parts of `gpu-check`, prints each beside the dry run's estimate, and stores the speeds for the dry run."""

import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from diagevo.base.console import duration, say, size, table
from diagevo.base.errors import DiagevoError, InputError
from diagevo.commands.gpu_check.worker import Job, Result
from diagevo.models.machine import Machine, launched_machine
from diagevo.models.processes.child import run_child
from diagevo.models.vllm.use import vllm_obstacle
from diagevo.recipe.reading import load_recipe
from diagevo.runner.plan.memory import Estimator
from diagevo.runner.plan.time import Speed, speeds_file, store_speeds
from diagevo.runner.plan.work import Lengths

_SHARED_TOKENS, _OWN_TOKENS = 20, 25  # of a prompt


def run_parts(parts: Sequence[str], tiny: bool) -> None:
    machine, started = launched_machine(load_recipe({"model": {"name": "none"}})), time.monotonic()
    if not (machine.gpu or tiny):
        raise InputError("PyTorch sees no GPU. `diagevo gpu-check --tiny` runs the same code on the CPU.")
    os.environ["HF_HUB_OFFLINE"] = "1"
    say(f"Checking {machine}, with random weights.")
    rows: list[list[object]] = [["part", "outcome", "model", "tokens/s", "peak memory", "estimate"]]
    notes, speeds, outcomes, reloads = [], {}, [], False
    # The system's temporary folder will not do, because it may lie in main memory.
    with tempfile.TemporaryDirectory(prefix=".gpu-check-", dir=Path.cwd()) as folder:
        for part in parts:
            on_vllm = machine.has_vllm and part not in ("sampling", "resuming")
            model = _model_for(part, machine, tiny)
            job = Job(part=part, folder=Path(folder), tiny=tiny, model=model, on_vllm=on_vllm, reloads=reloads)
            outcome, result = _outcome(job, machine)
            say(f"{part}: {outcome}")
            reloads |= result.reloads
            speed = result.sampled_per_second or result.trained_per_second
            memory = [size(result.peak_bytes), _estimate(job, machine)] if outcome == "passed" else ["-", "-"]
            rows.append([part, outcome, job.model, f"{speed:,.0f}" if speed else "-", *memory])
            outcomes.append(outcome)
            notes += [f"{part}: {result.note}"] * bool(result.note)
            if speed and (kind := {"sampling": "transformers", "vllm": "vllm", "solver": "training"}.get(part)):
                speeds[kind] = Speed(tokens_per_second=speed, parameters=job.shape.parameters)
    say("\n".join(["", *table(rows), "", *notes]))
    say(f"The check took {duration(time.monotonic() - started)}.")
    if machine.gpu and speeds and not tiny:
        store_speeds(machine.gpu.name, speeds)
        say(f"--dry-run now gives hours from these speeds, which are in {speeds_file()}.")
    if "FAILED" in outcomes or "passed" not in outcomes:
        failed, passed = outcomes.count("FAILED"), outcomes.count("passed")
        raise DiagevoError(f"Of {len(parts)} parts, {failed} failed and {passed} passed.")


def _model_for(part: str, machine: Machine, tiny: bool) -> str:
    """Full fine-tuning takes 20 bytes a parameter, so it gets a smaller model than the parts that hold bf16 alone."""
    if tiny or not machine.gpu:
        return "tiny"
    if part in ("sampling", "vllm", "lora"):
        return "Qwen3-4B" if machine.gpu.memory > 22e9 else "Qwen3-0.6B"
    return "Qwen3-1.7B" if part == "solver" and machine.gpu.memory > 75e9 else "Qwen3-0.6B"


def _outcome(job: Job, machine: Machine) -> tuple[str, Result]:
    if job.part in ("vllm", "hand-over") and not machine.has_vllm:
        return "not run", Result(note=vllm_obstacle("cuda" if machine.gpu else "cpu") or "")
    try:
        run_child("diagevo.commands.gpu_check.worker", job.model_dump_json().encode(), f"checks {job.part}")
    except DiagevoError as error:
        return "FAILED", Result(note=str(error))
    result = Result.model_validate_json(job.result_file.read_bytes())
    return ("not run", Result(note=f"{result.missing} is not installed")) if result.missing else ("passed", result)


def _estimate(job: Job, machine: Machine) -> str:
    recipe, shape = job.recipe(), job.shape
    role = recipe.challenger if job.part == "challenger" else recipe.solver
    estimator = Estimator(recipe, machine, shape)
    lengths = Lengths(_SHARED_TOKENS, _OWN_TOKENS, role.max_completion_tokens)
    if job.part == "hand-over":
        return "-"
    if job.part in ("sampling", "vllm"):
        peak = estimator.sampling(job.part, shape, lengths, job.rows, 4)
    else:
        peak = estimator.training(job.part, role, lengths, 2 * (job.part == "challenger"))
    return size(peak.gpu or peak.main)
