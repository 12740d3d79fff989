"""Implements the parts of `gpu-check`. Each uses the code of a real run, and raises if its outcome is wrong."""

import shutil
import time
from dataclasses import replace
from itertools import product
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import torch
from safetensors import safe_open
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from torch.optim.optimizer import register_optimizer_step_post_hook
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen3Config

from diagevo.base.errors import DiagevoError
from diagevo.commands.gpu_check.worker import Job, Result
from diagevo.method.prompts import conversation
from diagevo.method.protocols import Prompt
from diagevo.method.records import Usage
from diagevo.models.hosting import load_sampler, release_memory
from diagevo.models.loading import device, quiet_loading
from diagevo.models.sizes import Shape
from diagevo.models.vllm.hand_over import hand_over_fault
from diagevo.models.vllm.use import LARGEST_USUAL_GAP, VllmUse
from diagevo.recipe.schema import Lora, Recipe
from diagevo.store.unfinished import Unfinished
from diagevo.training.job import Training

_END = "<|endoftext|>"


def check(job: Job) -> Result:
    quiet_loading()
    recipe = job.recipe()
    if not (job.folder / job.model / "tokenizer.json").exists():
        _save_random_model(job.shape, job.folder / job.model, device(recipe.runtime))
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


def _save_random_model(shape: Shape, folder: Path, device: str) -> None:
    head_width = min(128, shape.key_width)
    config = Qwen3Config(
        num_hidden_layers=shape.layers,
        hidden_size=shape.width,
        intermediate_size=shape.mlp_width,
        head_dim=head_width,
        num_attention_heads=shape.query_width // head_width,
        num_key_value_heads=shape.key_width // head_width,
        vocab_size=shape.vocabulary,
        tie_word_embeddings=shape.is_tied,
        max_position_embeddings=shape.context,
        eos_token_id=0,
    )
    torch.manual_seed(0)
    with torch.device(device):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    _tokenizer(shape.vocabulary).save_pretrained(folder)


def _tokenizer(size: int) -> PreTrainedTokenizerFast:
    """Make a tokenizer with a token for each byte, and then made-up words that only the model writes."""
    words = [_END, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, product(ascii_lowercase, repeat=4))]
    tokenizer = Tokenizer(models.BPE({word: number for number, word in enumerate(words[:size])}, merges=[]))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=_END)


def _vllm_use(job: Job, recipe: Recipe, beside_trainer: bool) -> VllmUse | None:
    rank = recipe.lora.rank if recipe.lora else None
    return VllmUse(lora_rank=rank, beside_trainer=beside_trainer, reloads=job.reloads) if job.on_vllm else None


def _prompts(count: int) -> list[Prompt]:
    return [Prompt(conversation("Solve it.", [], f"What is {n} + {n}?"), seed=n) for n in range(count)]


def _sampling(job: Job, recipe: Recipe) -> Result:
    use, usage, sampling = _vllm_use(job, recipe, beside_trainer=False), Usage(), recipe.solver.sampling
    sampler = load_sampler(recipe.model, None, recipe.runtime, seed=0, usage=Usage(), label=job.part, vllm=use)
    sampler.sample(_prompts(1), replace(sampling, max_tokens=2))  # starts the engine
    sampler.usage, started = usage, time.monotonic()
    texts = [each.text for group in sampler.sample(_prompts(job.rows // 4), sampling, 4) for each in group]
    if len(set(texts)) < 0.9 * len(texts):
        raise DiagevoError(f"Only {len(set(texts))} of {len(texts)} random completions differ.")
    return Result(sampled_per_second=usage.completion_tokens / (time.monotonic() - started))


def _hand_over(job: Job, recipe: Recipe, work: Path) -> Result:
    for each in (recipe, recipe.model_copy(update={"lora": Lora()})):
        use = _vllm_use(job, each, beside_trainer=True)
        assert use
        fault = hand_over_fault(each, use, work)
        release_memory()
        if fault:
            return Result(note=f"vLLM {fault} A run restarts it for each checkpoint.")
    return Result(note="vLLM takes new layers, embedding, head and adapters, across a sleep", reloads=True)


def _training(job: Job, recipe: Recipe, work: Path) -> Result:
    from diagevo.training import grpo

    role = recipe.challenger if job.part == "challenger" else recipe.solver
    use, usage = _vllm_use(job, recipe, beside_trainer=True), Usage()
    frozen = None
    if job.part == "challenger":  # the frozen solver answers between the rollout and the step
        frozen = load_sampler(recipe.model, None, recipe.runtime, seed=0, usage=Usage(), label="solver", vllm=use)

    def reward(completions: list[str], **_: Any) -> list[float]:
        if frozen:
            frozen.sample(_prompts(len(completions)), role.sampling, recipe.voting.responses_per_question)
        rewarded.append(_now())
        return _alternating_rewards(completions)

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


def _alternating_rewards(completions: list[str], **_: Any) -> list[float]:
    return [float(index % 2) for index in range(len(completions))]


def _resuming(recipe: Recipe, work: Path) -> Result:
    """Train twice. The second training resumes from the checkpoint that the first took after its first update."""
    from diagevo.training import grpo

    role = recipe.solver
    for name, resumed_updates in (("unbroken", 0), ("resumed", 1)):
        unfinished, prompts = Unfinished(work / "unfinished"), _prompts(2 * role.prompts_per_update)
        training = Training(name, role, None, prompts, {}, 2, _alternating_rewards, 0, Usage(), work, unfinished)
        grpo.train(recipe, training, work / name)
        if unfinished.updates != resumed_updates:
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
