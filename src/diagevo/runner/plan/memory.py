"""Estimates each stage's peak memory, and refuses a run that cannot fit.

`docs/limits.md` says how far to trust the figures.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from diagevo.base.console import size
from diagevo.base.errors import DiagevoError
from diagevo.evaluation.benchmarks import Protocol
from diagevo.models.machine import Machine
from diagevo.models.sizes import Shape, shape_of
from diagevo.models.vllm.use import CPU_CACHE_BYTES
from diagevo.recipe.schema import Recipe, Role
from diagevo.runner.plan.work import Lengths, challenger_lengths, diagnostician_lengths, round_plan, solver_lengths

# This is the main memory of a process with PyTorch and its libraries, and of the two processes of a vLLM server.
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
    return list(Estimator(recipe, machine, shape).stages()) if shape else []


def shortages(found: Collection[Peak], machine: Machine) -> list[str]:
    """Return a sentence for each stage that overflows a GPU or main memory, with what to change."""
    lines = [
        f"{peak.stage} needs about {size(peak.gpu)} on each GPU, which has {size(machine.gpu.memory)}. {peak.advice}"
        for peak in found
        if machine.gpu and peak.gpu > machine.gpu.memory
    ]
    lines += [peak.shortage for peak in found if peak.shortage][:1]
    for peak in found:
        if machine.main_memory and peak.main > machine.main_memory:
            advice = "Launch fewer processes on each machine, or shard with fsdp.yaml." if machine.gpu else peak.advice
            need = f"{size(peak.main)} of main memory, and this machine has {size(machine.main_memory)}"
            lines.append(f"{peak.stage} needs about {need}. {advice}")
    return lines


def check_memory(recipe: Recipe, machine: Machine, stages: Collection[str]) -> None:
    """Raise if one of the remaining `stages` does not fit. A failed evaluation costs no round, so it is left out."""
    if lines := shortages([peak for peak in peaks(recipe, machine) if peak.stage in stages], machine):
        ending = "runtime.check_memory=false starts anyway."
        if recipe.questions:
            ending = f"The longest of your questions counts too, so lower questions.max_characters. {ending}"
        raise DiagevoError("\n  ".join([f"This run does not fit {machine}.", *lines, ending]))


class Estimator:
    def __init__(self, recipe: Recipe, machine: Machine, shape: Shape) -> None:
        self._recipe, self._machine, self._shape, runtime = recipe, machine, shape, recipe.runtime
        usual = "bf16" if machine.gpu else runtime.cpu_precision
        self._bytes = 2 if (usual if runtime.precision == "auto" else runtime.precision) == "bf16" else 4
        self._has_vllm = runtime.backend == "vllm" and machine.has_vllm
        self._process = _PROCESS_WITH_CUDA if machine.gpu else _PROCESS

    def stages(self) -> Iterator[Peak]:
        recipe, works = self._recipe, round_plan(self._recipe)
        most = {work.stage: max(each.completions for each in works if each.stage == work.stage) for work in works}
        votes = recipe.voting.responses_per_question
        for stage, completions in most.items():
            if stage == "train_challenger" and recipe.challenger_updates:
                yield self.training(stage, recipe.challenger, challenger_lengths(recipe), votes)
            elif stage == "train_solver":
                yield self.training(stage, recipe.solver, solver_lengths(recipe))
            elif stage == "generate":
                yield self.sampling(stage, self._shape, challenger_lengths(recipe), completions, 1)
            elif stage == "vote":
                yield self.sampling(stage, self._shape, solver_lengths(recipe), completions, votes)
            elif stage == "diagnose" and completions and not recipe.diagnostician.endpoint:
                shape = shape_of(recipe.diagnostician) or self._shape
                yield self.sampling(stage, shape, diagnostician_lengths(recipe), most[stage] // 2, 1)
        if (settings := recipe.evaluation).is_wanted:
            lengths = Lengths(solver_lengths(recipe).shared, 100, settings.max_completion_tokens or Protocol.max_tokens)
            rows = (settings.max_questions or 1000) * (copies := settings.responses_per_question or 1)
            yield self.sampling("evaluate", self._shape, lengths, rows, copies)

    def sampling(self, stage: str, shape: Shape, lengths: Lengths, rows: int, copies: int) -> Peak:
        """Estimate a stage that samples `rows` completions, of which `copies` share each prompt."""
        machine, runtime = self._machine, self._recipe.runtime
        # An evaluation has a process of its own, which the run's wait for.
        ranks, more = (1, self._process) if stage == "evaluate" else (machine.local_ranks, 0)
        processes = machine.local_ranks * self._process + more
        if self._has_vllm and not runtime.vllm.url:  # the trainer's server sleeps through the other stages
            processes += machine.local_ranks * self._server(stage, self._shape, lengths, "training_memory_share")[1]
        embedder = _EMBEDDER * (stage == "diagnose" and not self._recipe.embedder.endpoint)
        smaller = f"choose a smaller {'diagnostician.name' if stage == 'diagnose' else 'model.name'}"
        if runtime.vllm.url and stage in ("generate", "vote"):
            return Peak(stage, _CUDA_CONTEXT * bool(machine.gpu), processes, "")
        backend = self._recipe.evaluation.backend if stage == "evaluate" else runtime.backend
        if backend == "vllm" and machine.has_vllm:
            on_gpu, in_main, shortage = self._server(stage, shape, lengths, "memory_share")
            advice = f"Lower runtime.vllm.memory_share, or {smaller}."
            return self._peak(stage, on_gpu + embedder, processes + machine.local_ranks * in_main, advice, shortage)
        stored = 2 if stage == "diagnose" and runtime.low_memory_diagnostician else self._bytes
        weights = shape.parameters * stored
        cache = self._cache(shape, lengths, math.ceil(rows / machine.ranks), copies)
        precision = ", set runtime.precision=bf16" * (self._bytes == 4)
        advice = f"Lower runtime.completions_per_sampling_batch{precision}, or {smaller}."
        # While weights are converted, their file is in memory too.
        on_device = weights + max(cache + embedder, 0 if machine.gpu or stored == 2 else 2 * shape.parameters)
        return self._peak(stage, on_device, processes + bool(machine.gpu) * ranks * weights, advice, ranks=ranks)

    def training(self, stage: str, role: Role, lengths: Lengths, votes: int = 0) -> Peak:
        """Estimate a training stage. With `votes`, the frozen solver answers each completion that often."""
        recipe, machine, shape = self._recipe, self._machine, self._shape
        rows, weights = role.prompts_per_update * role.completions_per_prompt // machine.ranks, shape.parameters
        resident, gradients, moments = self._trainer_state(role)
        # Adam's moments appear with the first step, when the activations have gone.
        later_moments = moments * (role.max_updates * role.optimizer_steps_per_update > 1)
        activations = self._activations(role, lengths, rows)
        in_main, shortage = machine.local_ranks * self._process, None
        if recipe.runtime.vllm.url:
            awake = asleep = 0.0
        elif self._has_vllm:
            awake, server, shortage = self._server(stage, shape, solver_lengths(recipe), "training_memory_share")
            asleep, in_main = min(awake, 2 * _CUDA_CONTEXT), in_main + machine.local_ranks * server
        else:
            asleep = weights * self._bytes * bool(votes)
            caches = [self._cache(shape, lengths, rows, role.completions_per_prompt)]
            caches += [self._cache(shape, solver_lengths(recipe), rows * votes, votes)] if votes else []
            awake = asleep + max(caches) + weights * self._bytes * bool(machine.sharding)
        if not recipe.runtime.vllm.url and (self._has_vllm or machine.sharding) and not recipe.lora:
            in_main += weights * self._bytes  # in shared memory, on their way to the samplers
        learning = resident + gradients + max(later_moments + activations, moments) + asleep
        if machine.gpu:  # a model passes through main memory when it is loaded and saved
            copies = 1 if machine.sharding == "FSDP" and not recipe.lora else machine.local_ranks
            in_main += weights * (copies * (self._bytes if recipe.lora else 4) + 4 * (not recipe.lora))
        is_sampling = (sampling := resident + later_moments + awake) > learning
        advice = self._training_advice(
            stage, is_sampling and not shortage, activations > resident + gradients + moments
        )
        return self._peak(stage, max(learning, sampling), in_main, advice, shortage)

    def _peak(
        self, stage: str, on_device: float, in_main: float, advice: str, shortage: str | None = None, ranks: int = 0
    ) -> Peak:
        if self._machine.gpu:
            return Peak(stage, on_device + _CUDA_CONTEXT, in_main, advice, shortage)
        return Peak(stage, 0, in_main + (ranks or self._machine.local_ranks) * on_device, advice, shortage)

    def _trainer_state(self, role: Role) -> tuple[float, float, float]:
        """Return each rank's bytes for the weights with the KL reference, for gradients, and for Adam's moments."""
        shape, machine, lora = self._shape, self._machine, self._recipe.lora
        shards = machine.ranks if machine.sharding else 1
        trained = 4 * (shape.adapter_parameters(lora.rank) if lora else shape.parameters)
        reference = bool(role.kl_beta) * trained * (self._bytes / 4 if machine.sharding == "FSDP" else 1)
        resident = (trained + reference + bool(lora) * shape.parameters * self._bytes) / shards
        gradients = float(trained / shards)
        if machine.sharding:  # the embedding and the head are gathered whole, and so are two layers at a time
            resident += shape.embedding_parameters * self._bytes * (1 + bool(role.kl_beta))
            gradients += (shape.embedding_parameters + 2 * shape.parameters / shape.layers) * (self._bytes + 4)
        elif machine.ranks > 1:
            resident += trained  # the buckets in which gradients travel
        return resident, gradients, 2 * trained / shards

    def _activations(self, role: Role, lengths: Lengths, rows: int) -> float:
        shape, runtime, lengths = self._shape, self._recipe.runtime, lengths.within(self._shape.context)
        per_step = max(rows // role.optimizer_steps_per_update, 1)
        rows = max(n for n in range(1, min(runtime.completions_per_backward_pass, per_step) + 1) if per_step % n == 0)
        # A CPU reads each prompt once in a pass, unless the pass is too long for that.
        packed = lengths.shared + min(rows, role.prompts_per_update) * lengths.own + rows * lengths.completion
        is_packed = not self._machine.gpu and packed <= 4096
        tokens, mask = (packed, packed**2) if is_packed else (rows * lengths.total, 0)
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
        lengths = lengths.within(shape.context)
        rows = min(rows, self._recipe.runtime.completions_per_sampling_batch)
        tokens = math.ceil(rows / copies) * (lengths.shared + 2 * lengths.own) + rows * max(lengths.completion, 64)
        return tokens * shape.cached_per_token * self._bytes + rows * shape.vocabulary * 12

    def _server(self, stage: str, shape: Shape, lengths: Lengths, key: str) -> tuple[float, float, str | None]:
        """Return a vLLM server's bytes on its GPU and in main memory, and a message if its share is too small."""
        gpu, settings, weights = self._machine.gpu, self._recipe.runtime.vllm, shape.parameters * self._bytes
        if not gpu or self._machine.vllm_on_cpu:
            return 0, _SERVER + weights + 4 * shape.embedding_parameters + CPU_CACHE_BYTES, None
        share = getattr(settings, key)
        context = min(settings.max_context_tokens or lengths.total, shape.context)
        least = weights + _VLLM_WORKSPACE + context * shape.cached_per_token * self._bytes
        shortage = None
        if least > share * gpu.memory:
            if least < 0.9 * gpu.memory:
                remedy = f"Raise that to {math.ceil(100 * least / gpu.memory) / 100}."
            else:
                setting = "diagnostician.endpoint" if stage == "diagnose" else "runtime.vllm.url"
                remedy = f"Serve it on several GPUs at {setting}, or choose a smaller one."
            shortage = (
                f"In {stage}, vLLM needs {size(least)} for the model and one response, which is "
                f"{least / gpu.memory:.0%} of a GPU, and runtime.vllm.{key} is {share}. {remedy}"
            )
        return share * gpu.memory, _SERVER_WITH_CUDA, shortage

    def _training_advice(self, stage: str, is_sampling: bool, is_activations: bool) -> str:
        recipe, machine = self._recipe, self._machine
        ways = []
        if is_sampling:
            setting = "vllm.training_memory_share" if self._has_vllm else "completions_per_sampling_batch"
            ways.append(f"lower runtime.{setting}")
        elif is_activations or not recipe.runtime.activation_checkpointing:
            if not recipe.runtime.activation_checkpointing:
                ways.append("set runtime.activation_checkpointing=true")
            ways.append("lower runtime.completions_per_backward_pass")
            ways.append(f"lower {stage.removeprefix('train_')}.max_completion_tokens")
        if machine.gpu and not recipe.lora:
            ways.append("use more GPUs" if machine.sharding else "shard over several GPUs with fsdp.yaml")
        ways += ["set lora.rank=16 to train an adapter"] * (not recipe.lora)
        return f"You can {', '.join(ways)}{', or ' * bool(ways)}choose a smaller model.name."
