"""Estimates how long a round takes, from the speeds that `gpu-check` measured or else from stated assumptions."""

import os
from pathlib import Path

from pydantic import BaseModel, PositiveFloat

from diagevo.base.files import read_record, write_json
from diagevo.models.machine import Machine, cores
from diagevo.models.sizes import Shape, shape_of
from diagevo.recipe.schema import Recipe
from diagevo.runner.plan.work import Work, challenger_lengths, round_plan, solver_lengths

# These are the operations for each parameter and token. Training is two forward passes and a backward pass.
_FORWARD_FLOPS, _TRAINING_FLOPS = 2, 8
_ASSUMED_USE = {"vllm": 0.1, "transformers": 0.01, "training": 0.35}  # of a GPU's peak
_CORE_FLOPS = {"vllm": 15e9, "transformers": 15e9, "training": 40e9}
_SHORT_COMPLETION = 48  # up to so many tokens, a completion is taken to use them all
_STARTS_IN_A_ROUND, _SECONDS_TO_START_VLLM = 2, 60


class Speed(BaseModel):
    tokens_per_second: PositiveFloat
    parameters: PositiveFloat  # of the model that it was measured on


class _Speeds(BaseModel):
    by_device: dict[str, dict[str, Speed]] = {}  # and then by "vllm", "transformers" or "training"


def speeds_file() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "diagevo", "speeds.json")


def store_speeds(device: str, speeds: dict[str, Speed]) -> None:
    stored = _stored_speeds()
    stored.by_device[device] = stored.by_device.get(device, {}) | speeds
    write_json(speeds_file(), stored.model_dump())


def _stored_speeds() -> _Speeds:
    return read_record(speeds_file(), _Speeds, "does not hold the speeds of `gpu-check`. Delete it.") or _Speeds()


def round_duration(recipe: Recipe, machine: Machine, shape: Shape) -> tuple[float, list[str]]:
    """Return the seconds that a round takes, and sentences that state the assumptions."""
    has_vllm = recipe.runtime.backend == "vllm" and (machine.has_vllm or recipe.runtime.vllm.url)
    engine = "vllm" if has_vllm else "transformers"
    (sampling, sampling_source), (training, training_source) = (_speed(kind, machine) for kind in (engine, "training"))
    works = [work for work in round_plan(recipe) if not (work.part or "").startswith("top-up")]
    diagnostician = shape_of(recipe.diagnostician) or shape
    seconds = 0.0
    for work in works:
        model = diagnostician if work.stage == "diagnose" else shape
        seconds += (
            work.completions
            * work.usual_share
            * _typical_tokens(work.tokens_per_completion)
            * model.parameters
            / sampling
        )
        seconds += bool(work.updates) * _trained_tokens(recipe, work) * shape.parameters / training
    starts = bool(has_vllm) * _STARTS_IN_A_ROUND * _SECONDS_TO_START_VLLM
    device = "GPU" if machine.gpu else "machine"
    assumptions = [
        f"A {device} samples {sampling / shape.parameters:,.0f} tokens a second on {engine} ({sampling_source}).",
        f"It trains on {training / shape.parameters:,.0f} tokens a second ({training_source}).",
        f"It is supposed that a completion takes a quarter of its limit, or {_SHORT_COMPLETION} tokens if that is "
        "more and the limit allows it, and that no top-up is needed.",
    ]
    return seconds / (machine.ranks if machine.gpu else 1) + starts, assumptions


def _speed(kind: str, machine: Machine) -> tuple[float, str]:
    """Return the speed and its source. It is in parameters times tokens a second, which suits any model."""
    if machine.gpu and (found := _stored_speeds().by_device.get(machine.gpu.name, {}).get(kind)):
        source = f"measured by gpu-check, and scaled from {found.parameters / 1e9:.1f} billion parameters"
        return found.tokens_per_second * found.parameters, source
    work = _TRAINING_FLOPS if kind == "training" else _FORWARD_FLOPS
    if machine.gpu:
        source = f"assumed: {_ASSUMED_USE[kind]:.0%} of {machine.gpu.teraflops:g} TFLOP/s; gpu-check measures it"
        return _ASSUMED_USE[kind] * machine.gpu.teraflops * 1e12 / work, source
    return _CORE_FLOPS[kind] * cores() / work, f"assumed: {_CORE_FLOPS[kind] / 1e9:g} GFLOP/s on each core"


def _trained_tokens(recipe: Recipe, work: Work) -> float:
    """Count the tokens that are trained on. A pass without gradients counts as its share of the arithmetic."""
    is_challenger = work.stage == "train_challenger"
    role, lengths = (
        (recipe.challenger, challenger_lengths(recipe)) if is_challenger else (recipe.solver, solver_lengths(recipe))
    )
    more_passes = bool(role.kl_beta) + (role.optimizer_steps_per_update > 1)  # the reference, and the old policy
    tokens = work.completions * (lengths.shared + _typical_tokens(lengths.own) + _typical_tokens(lengths.completion))
    return tokens * (1 + more_passes * _FORWARD_FLOPS / _TRAINING_FLOPS)


def _typical_tokens(limit: int) -> float:
    return min(limit, max(limit / 4, _SHORT_COMPLETION))
