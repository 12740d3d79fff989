"""Estimates each stage's peak memory, and refuses a run that cannot fit.

`docs/cost.md` says how far to trust the figures.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from diagevo.base.console import size
from diagevo.base.errors import DiagevoError
from diagevo.models.machine import Machine
from diagevo.models.sizes import Shape, shape_of
from diagevo.models.vllm.use import CPU_CACHE_BYTES
from diagevo.recipe.schema import Recipe, Role
from diagevo.runner.plan.work import (
    IMITATING,
    TEACHING,
    Lengths,
    helper_of,
    lengths_of,
    round_plan,
    solver_lengths,
)

# The main memory of a process with PyTorch and its libraries, and of the two processes of a vLLM server.
_PROCESS, _PROCESS_WITH_CUDA = 1.0e9, 4e9
_SERVER, _SERVER_WITH_CUDA = 2.0e9, 6e9
_CUDA_CONTEXT = 0.7e9  # on the GPU, for each process
_VLLM_WORKSPACE = 1.5e9  # activations and CUDA graphs
_EMBEDDER = 0.5e9
_HEAD_TILE = 4096, 32_768  # TRL computes the output head on so many tokens and words at a time


@dataclass(frozen=True)
class Peak:
    stage: str
    gpu: float  # on each
    main: float  # of all processes on a machine
    advice: str  # what to change if it is too much
    shortage: str | None = None  # a limit of the recipe's own that it passes


def peaks(recipe: Recipe, machine: Machine) -> list[Peak]:
    """Return each stage's peak, or nothing while the model's size is unknown."""
    shape = shape_of(recipe.model)
    return list(_Estimator(recipe, machine, shape).stages()) if shape else []


def shortages(found: Collection[Peak], machine: Machine) -> list[str]:
    """Return a sentence for each stage that overflows a GPU or main memory, with what to change."""
    lines = [peak.shortage for peak in found if peak.shortage][:1]
    for peak in found:
        if peak.gpu > machine.gpu_memory:
            need = f"{size(peak.gpu)} on each GPU, which has {size(machine.gpu_memory)}"
            lines.append(f"{peak.stage} needs about {need}. {peak.advice}")
        if machine.main_memory and peak.main > machine.main_memory:
            advice = "Launch fewer processes on each machine, or shard with fsdp.yaml." if machine.gpu else peak.advice
            need = f"{size(peak.main)} of main memory, and this machine has {size(machine.main_memory)}"
            lines.append(f"{peak.stage} needs about {need}. {advice}")
    return lines


def check_memory(recipe: Recipe, machine: Machine, stages: Collection[str]) -> None:
    """Raise if one of the remaining `stages` does not fit."""
    if lines := shortages([peak for peak in peaks(recipe, machine) if peak.stage in stages], machine):
        ending = "runtime.check_memory=false starts anyway."
        if recipe.questions:
            ending = f"The longest of your questions counts too, so lower questions.max_characters. {ending}"
        raise DiagevoError("\n  ".join([f"This run does not fit {machine}.", *lines, ending]))


class _Estimator:
    def __init__(self, recipe: Recipe, machine: Machine, shape: Shape) -> None:
        self._recipe, self._machine, self._shape, runtime = recipe, machine, shape, recipe.runtime
        usual = "bf16" if machine.gpu else runtime.cpu_precision
        self._bytes = 2 if (usual if runtime.precision == "auto" else runtime.precision) == "bf16" else 4
        self._has_vllm = runtime.backend == "vllm" and machine.has_vllm
        self._has_trainers_server = self._has_vllm and not runtime.vllm.url

    def stages(self) -> Iterator[Peak]:
        recipe, votes = self._recipe, self._recipe.voting.responses_per_question
        for work in round_plan(recipe):
            stage, rows = work.stage, math.ceil(work.completions / self._machine.ranks)
            other, lengths = helper_of(recipe, work), lengths_of(recipe, work)
            if work.part == IMITATING and recipe.solver.supervised:
                batch = {"prompts_per_update": recipe.solver.supervised.problems_per_step, "completions_per_prompt": 1}
                steps = {"max_updates": 2, "optimizer_steps_per_update": 1, "kl_beta": 0}
                yield self._training(stage, recipe.solver.model_copy(update=batch | steps), lengths)
            if work.part not in (None, TEACHING) or not rows:
                continue
            if stage == "train_challenger":
                yield self._training(stage, recipe.challenger, lengths, votes)
            elif stage == "train_solver":
                yield self._training(stage, recipe.solver, lengths)
            elif not (other.endpoint if other else recipe.runtime.vllm.url):
                shape = (other and shape_of(other)) or self._shape
                yield self._sampling(stage, shape, lengths, rows, work.completions_per_prompt)
        if recipe.validation and not (self._machine.gpu or self._has_vllm):  # it runs in a second process
            peak = self._sampling("evaluate", self._shape, solver_lengths(recipe), 300, 1)
            yield replace(peak, main=peak.main + _PROCESS)

    def _sampling(self, stage: str, shape: Shape, lengths: Lengths, rows: int, copies: int) -> Peak:
        """Estimate a stage in which each rank samples `rows` completions, of which `copies` share each prompt."""
        embedder = _EMBEDDER if stage == "diagnose" and not self._recipe.embedder.endpoint else 0
        smaller = f"choose a smaller {'diagnostician.name' if stage == 'diagnose' else 'model.name'}"
        if self._has_vllm:
            server, shortage = self._server(stage, shape, lengths, "memory_share")
            advice = f"Lower runtime.vllm.memory_share, or {smaller}."
            if self._has_trainers_server and not self._machine.gpu:  # on a CPU, its sleep frees nothing
                server += self._server(stage, self._shape, lengths, "training_memory_share")[0]
            return self._peak(stage, server + embedder, advice, shortage, self._machine.local_ranks * _SERVER_WITH_CUDA)
        stored = 2 if stage == "diagnose" and self._recipe.runtime.low_memory_diagnostician else self._bytes
        # While weights are converted, their file is in memory too.
        file = 0 if self._machine.gpu or stored == 2 else 2 * shape.parameters
        needed = shape.parameters * stored + max(self._cache(shape, lengths, rows, copies) + embedder, file)
        precision = ", set runtime.precision=bf16" if self._bytes == 4 else ""
        return self._peak(stage, needed, f"Lower runtime.completions_per_sampling_batch{precision}, or {smaller}.")

    def _training(self, stage: str, role: Role, lengths: Lengths, votes: int = 0) -> Peak:
        """Estimate a training stage. With `votes`, the frozen solver answers each completion that often."""
        recipe, machine, shape = self._recipe, self._machine, self._shape
        rows = role.prompts_per_update * role.completions_per_prompt // machine.ranks
        weights, shards = shape.parameters * self._bytes, machine.ranks if machine.sharding else 1
        trained = 4 * (shape.adapter_parameters(recipe.lora.rank) if recipe.lora else shape.parameters) / shards
        resident = trained + (weights / shards if recipe.lora else 0)
        if role.kl_beta:  # FSDP holds the reference in the precision that it computes in
            resident += trained * (self._bytes / 4 if machine.sharding == "FSDP" else 1)
        gradients, activations = trained, self._activations(role, lengths, rows)
        if machine.sharding:  # the embedding and the head are gathered whole, and so are two layers at a time
            gradients += (shape.embedding_parameters + 2 * shape.parameters / shape.layers) * (3 * self._bytes + 4)
        elif machine.ranks > 1:
            resident += trained  # the buckets in which gradients travel
        # Adam's moments appear with the first step, when the activations have gone.
        moments = 2 * trained if role.max_updates * role.optimizer_steps_per_update > 1 else 0

        awake, asleep, shortage = 0.0, 0.0, None  # the sampler, during the rollouts and during the step
        if self._has_trainers_server:
            awake, shortage = self._server(stage, shape, solver_lengths(recipe), "training_memory_share")
            asleep = 2 * _CUDA_CONTEXT if machine.gpu else awake
        elif not recipe.runtime.vllm.url:
            cache = self._cache(shape, lengths, rows, role.completions_per_prompt)
            if votes:
                asleep, cache = weights, max(cache, self._cache(shape, solver_lengths(recipe), rows * votes, votes))
            awake = asleep + cache + (weights if machine.sharding else 0)
        sampling = resident + moments + awake
        learning = resident + gradients + max(moments + activations, 2 * trained) + asleep

        if sampling > learning:
            setting = "vllm.training_memory_share" if self._has_vllm else "completions_per_sampling_batch"
            ways = [f"lower runtime.{setting}"]
        elif recipe.runtime.activation_checkpointing:
            ways = ["lower runtime.completions_per_backward_pass"]
        else:
            ways = ["set runtime.activation_checkpointing=true", "lower runtime.completions_per_backward_pass"]
        if machine.gpu and not recipe.lora:
            ways.append("use more GPUs" if machine.sharding else "shard over several GPUs with fsdp.yaml")
        if not recipe.lora:
            ways.append("set lora.rank=16 to train an adapter")
        advice = f"You can {', '.join(ways)}, or choose a smaller model.name."
        # On its way to a GPU and back, a model passes through main memory. FSDP loads it on one rank.
        copies = 1 if machine.sharding == "FSDP" and not recipe.lora else machine.local_ranks
        in_transit = copies * weights if recipe.lora else (copies + 1) * 4 * shape.parameters + weights
        return self._peak(stage, max(learning, sampling), advice, shortage, in_transit)

    def _peak(self, stage: str, on_device: float, advice: str, shortage: str | None = None, in_main: float = 0) -> Peak:
        ranks = self._machine.local_ranks
        if not self._machine.gpu:
            return Peak(stage, 0, ranks * (_PROCESS + on_device), advice, shortage)
        process = _PROCESS_WITH_CUDA + (_SERVER_WITH_CUDA if self._has_trainers_server else 0)
        return Peak(stage, on_device + _CUDA_CONTEXT, ranks * process + in_main, advice, shortage)

    def _activations(self, role: Role, lengths: Lengths, rows: int) -> float:
        shape, runtime = self._shape, self._recipe.runtime
        per_step = max(rows // role.optimizer_steps_per_update, 1)
        rows = max(n for n in range(1, min(runtime.completions_per_backward_pass, per_step) + 1) if per_step % n == 0)
        # A CPU reads each prompt once in a pass, unless the pass is too long for that.
        packed = lengths.shared + min(rows, role.prompts_per_update) * lengths.own + rows * lengths.completion
        is_packed = not self._machine.gpu and packed <= 4096
        tokens, mask = (packed, packed**2) if is_packed else (rows * min(lengths.total, shape.context), 0)
        layer = (tokens * (6 * shape.width + 5 * shape.query_width + 4 * shape.mlp_width) + mask) * self._bytes
        if runtime.activation_checkpointing:
            layers = shape.layers * tokens * shape.width * 4 + 2 * layer
        else:
            layers = shape.layers * layer
        tile = min(tokens, _HEAD_TILE[0]) * min(shape.vocabulary, _HEAD_TILE[1]) * 4 * (1 if self._machine.gpu else 4)
        is_cast = self._bytes == 2 and not (self._recipe.lora or self._machine.sharding == "FSDP")
        head_gradient = 4 * shape.vocabulary * shape.width * (not self._recipe.lora)
        return layers + tile + head_gradient + is_cast * 2 * shape.parameters

    def _cache(self, shape: Shape, lengths: Lengths, rows: int, copies: int) -> float:
        """Return the bytes that a batch takes on our own sampler, beside the weights."""
        rows = min(rows, self._recipe.runtime.completions_per_sampling_batch)
        tokens = lengths.shared + (math.ceil(rows / copies) + 1) * lengths.own + rows * lengths.completion
        return min(tokens, rows * shape.context) * shape.cached_per_token * self._bytes + rows * shape.vocabulary * 12

    def _server(self, stage: str, shape: Shape, lengths: Lengths, key: str) -> tuple[float, str | None]:
        """Return the bytes of a vLLM server, and a message if its share of a GPU is too small."""
        memory, settings, weights = self._machine.gpu_memory, self._recipe.runtime.vllm, shape.parameters * self._bytes
        if not self._machine.gpu:
            return _SERVER + weights + 4 * shape.embedding_parameters + CPU_CACHE_BYTES, None
        share = getattr(settings, key)
        context = min(settings.max_context_tokens or lengths.total, shape.context)
        least = (weights + _VLLM_WORKSPACE + context * shape.cached_per_token * self._bytes) / memory
        if least <= share:
            return share * memory, None
        served = "diagnostician.endpoint" if stage == "diagnose" else "runtime.vllm.url"
        remedy = (
            f"Raise that to {math.ceil(100 * least) / 100}" if least < 0.9 else f"Serve it on several GPUs at {served}"
        )
        need = f"{least:.0%} of a GPU for the model and one response"
        return share * memory, f"In {stage}, vLLM needs {need}, and runtime.vllm.{key} is {share}. {remedy}."
