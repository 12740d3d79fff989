"""The parts of `gpu-check`. Each goes through the code that a run uses, and raises if its outcome is wrong."""

import shutil
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch.optim.optimizer import register_optimizer_step_post_hook

from diagevo.base.errors import DiagevoError
from diagevo.method.prompts import conversation
from diagevo.method.protocols import Prompt
from diagevo.method.records import Usage
from diagevo.models.hosting import load_sampler, release_memory
from diagevo.models.loading import device, quiet_loading
from diagevo.models.vllm.hand_over import hand_over_fault
from diagevo.models.vllm.use import LARGEST_USUAL_GAP, VllmUse
from diagevo.recipe.schema import Lora, Recipe
from diagevo.store.unfinished import Unfinished
from diagevo.tools.gpu_check.job import Job, Result
from diagevo.tools.gpu_check.random_model import save_random_model
from diagevo.tools.gpu_check.summary import shape_named
from diagevo.training.job import Training


def check(job: Job) -> Result:
    quiet_loading()
    recipe = job.recipe()
    if not (job.folder / job.model / "tokenizer.json").exists():
        save_random_model(shape_named(job.model), job.folder / job.model, device(recipe.runtime))
        release_memory()
    work = job.folder / job.part
    try:
        if job.part in ("sampling", "vllm"):
            return _sampling(job, recipe)
        if job.part == "hand-over":
            return _hand_over(job, recipe, work)
        return _resuming(recipe, work) if job.part == "resuming" else _training(job, recipe, work)
    finally:
        release_memory()
        shutil.rmtree(work, ignore_errors=True)


def _use(job: Job, recipe: Recipe, beside_trainer: bool) -> VllmUse | None:
    rank = recipe.lora.rank if recipe.lora else None
    return VllmUse(lora_rank=rank, beside_trainer=beside_trainer, reloads=job.reloads) if job.on_vllm else None


def _prompts(count: int) -> list[Prompt]:
    return [Prompt(conversation("Solve it.", [], f"What is {n} + {n}?"), seed=n) for n in range(count)]


def _sampling(job: Job, recipe: Recipe) -> Result:
    use, usage, sampling = _use(job, recipe, beside_trainer=False), Usage(), recipe.solver.sampling
    sampler = load_sampler(recipe.model, None, recipe.runtime, seed=0, usage=Usage(), label=job.part, vllm=use)
    sampler.sample(_prompts(1), replace(sampling, max_tokens=2))  # starts the engine
    sampler.usage, started = usage, time.monotonic()
    texts = [each.text for group in sampler.sample(_prompts(job.rows // 4), sampling, 4) for each in group]
    if len(set(texts)) < 0.9 * len(texts):
        raise DiagevoError(f"Only {len(set(texts))} of {len(texts)} random completions differ.")
    return Result(sampled_per_second=usage.completion_tokens / (time.monotonic() - started))


def _hand_over(job: Job, recipe: Recipe, work: Path) -> Result:
    for each in (recipe, recipe.model_copy(update={"lora": Lora()})):
        use = _use(job, each, beside_trainer=True)
        assert use
        if fault := hand_over_fault(each, use, work):
            return Result(note=f"vLLM {fault} A run restarts it for each checkpoint.")
    return Result(note="vLLM takes new layers, embedding, head and adapters, across a sleep", reloads=True)


def _training(job: Job, recipe: Recipe, work: Path) -> Result:
    from diagevo.training import grpo

    role = recipe.challenger if job.part == "challenger" else recipe.solver
    use, usage = _use(job, recipe, beside_trainer=True), Usage()
    frozen = None
    if job.part == "challenger":  # the frozen solver answers between the rollout and the step
        frozen = load_sampler(recipe.model, None, recipe.runtime, seed=0, usage=Usage(), label="solver", vllm=use)

    def reward(completions: list[str], **_: Any) -> list[float]:
        if frozen:
            frozen.sample(_prompts(len(completions)), role.sampling, recipe.voting.responses_per_question)
        rewarded.append(_now())
        return _alternating(completions)

    rewarded: list[float] = []
    stepped: list[float] = []
    register_optimizer_step_post_hook(lambda *_: stepped.append(_now()))
    prompts = _prompts(role.max_updates * role.prompts_per_update)
    training = Training(job.part, role, None, prompts, {}, role.max_updates, reward, 0, usage, work)
    updates = grpo.train(recipe, training, work / "trained", use)
    if not all(update["grad_norm"] > 0 for update in updates) or not updates[-1]["kl"] > 0:
        raise DiagevoError(f"Training did not change the model: {updates}")
    gap = max(update["log_prob_gap"] for update in updates) if use else None
    if gap and gap > LARGEST_USUAL_GAP:
        raise DiagevoError(f"vLLM's log-probabilities differ from the trainer's by {gap:.3f} a token.")
    tokens = (usage.prompt_tokens + usage.completion_tokens) / len(updates)
    note = f"gap to vLLM {gap:.4f} a token" if gap is not None else "sampled with transformers"
    return Result(note=note, trained_per_second=tokens / (stepped[-1] - rewarded[-1]))


def _now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.monotonic()


def _alternating(completions: list[str], **_: Any) -> list[float]:
    return [float(index % 2) for index in range(len(completions))]


def _resuming(recipe: Recipe, work: Path) -> Result:
    """The second training goes on from the checkpoint that the first took after its first update."""
    from diagevo.training import grpo

    role = recipe.solver
    for name, taken_over in (("unbroken", 0), ("resumed", 1)):
        unfinished, prompts = Unfinished(work / "unfinished"), _prompts(2 * role.prompts_per_update)
        grpo.train(
            recipe, Training(name, role, None, prompts, {}, 2, _alternating, 0, Usage(), work, unfinished), work / name
        )
        if unfinished.updates != taken_over:
            raise DiagevoError("The training did not go on from its checkpoint.")
        release_memory()
    trained = _distance(Path(recipe.model.name), work / "unbroken")
    # A GPU does not sum in a fixed order, so the two need not agree to the bit.
    if not (share := _distance(work / "resumed", work / "unbroken") / trained) < 0.1:
        raise DiagevoError(f"The resumed weights miss the unbroken ones by {share:.0%} of what training changed.")
    return Result(note=f"off by {share:.2%} of what training changed")


def _distance(first: Path, second: Path) -> float:
    with safe_open(first / "model.safetensors", "pt") as a, safe_open(second / "model.safetensors", "pt") as b:
        return sum(float((a.get_tensor(name).float() - b.get_tensor(name)).abs().sum()) for name in a.keys())  # noqa: SIM118
