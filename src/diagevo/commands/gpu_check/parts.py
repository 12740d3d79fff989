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
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen3Config

from diagevo.base.errors import DiagevoError
from diagevo.method.prompts import conversation
from diagevo.method.protocols import Prompt
from diagevo.method.records import Usage
from diagevo.models.hosting import load_sampler, release_memory
from diagevo.models.loading import device, quiet_loading
from diagevo.models.sizes import KNOWN_SHAPES, Shape
from diagevo.models.vllm.hand_over import hand_over_fault
from diagevo.models.vllm.use import LARGEST_USUAL_GAP, VllmUse
from diagevo.recipe.reading import load_recipe
from diagevo.recipe.schema import Recipe, Role
from diagevo.store.unfinished import Unfinished
from diagevo.training.job import Training

_END = "<|endoftext|>"
_TINY = Shape(layers=2, width=64, mlp_width=128, query_width=64, key_width=32, vocabulary=512, context=512)


class Check:
    def __init__(self, part: str, folder: Path, tiny: bool, has_vllm: bool, reloads: bool) -> None:
        self._part, self._tiny, self._work = part, tiny, folder / part
        self._on_vllm = has_vllm and part not in ("sampling", "resuming")
        self._model = folder / ("tiny" if tiny else _model_for(part))
        self.reloads = reloads  # whether the hand-over has been proven

    def run(self) -> str:
        """Return a note on what was found."""
        quiet_loading()
        if not (self._model / "tokenizer.json").exists():
            _save_random_model(KNOWN_SHAPES.get(self._model.name, _TINY), self._model, device(self._recipe().runtime))
            release_memory()
        checks = {"sampling": self._sampling, "vllm": self._sampling, "hand-over": self._hand_over}
        checks["resuming"] = self._resuming
        try:
            return f"{self._model.name}; {checks.get(self._part, self._training)()}"
        finally:
            release_memory()
            shutil.rmtree(self._work, ignore_errors=True)

    def _recipe(self, *overrides: str) -> Recipe:
        """Return a recipe of two small updates. Random weights never end a completion, so each reaches its limit."""
        role: dict[str, Any] = {"max_updates": 2, "prompts_per_update": 2 if self._tiny else 4}
        role |= {"completions_per_prompt": 4 if self._tiny else 8, "learning_rate": 1e-5}
        # Compiling takes vLLM a minute or more, and only matters where its speed is measured.
        arguments = [] if self._part == "vllm" else ["--enforce-eager"]
        settings = {
            "model": {"name": str(self._model)},
            "challenger": role | {"max_completion_tokens": 8 if self._tiny else 64, "stop": []},
            "solver": role | {"max_completion_tokens": 8 if self._tiny else 1024 if self._on_vllm else 256},
            "runtime": {"backend": "vllm" if self._on_vllm else "transformers", "vllm": {"arguments": arguments}},
        }
        return load_recipe(settings, overrides)

    def _use(self, recipe: Recipe) -> VllmUse:
        return VllmUse(lora_rank=recipe.lora.rank if recipe.lora else None, beside_trainer=True, reloads=self.reloads)

    def _sampling(self) -> str:
        recipe, usage, use = self._recipe(), Usage(), VllmUse() if self._on_vllm else None
        sampler = load_sampler(recipe.model, None, recipe.runtime, seed=0, usage=Usage(), label=self._part, vllm=use)
        sampler.sample(_prompts(1), replace(recipe.solver.sampling, max_tokens=2))  # starts the engine
        sampler.usage, started = usage, time.monotonic()
        groups = sampler.sample(_prompts(2 if self._tiny else 64 if use else 16), recipe.solver.sampling, 4)
        texts = [each.text for group in groups for each in group]
        if len(set(texts)) < 0.9 * len(texts):
            raise DiagevoError(f"Only {len(set(texts))} of {len(texts)} random completions differ.")
        return f"{usage.completion_tokens / (time.monotonic() - started):,.0f} tokens/s"

    def _hand_over(self) -> str:
        for recipe in (self._recipe(), self._recipe("lora.rank=16")):
            fault = hand_over_fault(recipe, self._use(recipe), self._work)
            release_memory()
            if fault:
                return f"vLLM {fault} A run restarts it for each checkpoint"
        self.reloads = True
        return "vLLM takes new layers, embedding, head and adapters, across a sleep"

    def _training(self) -> str:
        from diagevo.training import grpo

        lora = ["lora.rank=16", "runtime.vllm.training_memory_share=0.55"] if self._part == "lora" else []
        recipe, usage, frozen = self._recipe(*lora), Usage(), None
        role: Role = recipe.solver
        use = self._use(recipe) if self._on_vllm else None
        if self._part == "challenger":  # the frozen solver answers between the rollout and the step
            role = recipe.challenger
            frozen = load_sampler(recipe.model, None, recipe.runtime, seed=0, usage=Usage(), label="solver", vllm=use)
        rewarded: list[float] = []

        def reward(completions: list[str], **_: Any) -> list[float]:
            if frozen:
                frozen.sample(_prompts(len(completions)), role.sampling, 2)
            rewarded.append(time.monotonic())
            return _alternating_rewards(completions)

        prompts = _prompts(2 * role.prompts_per_update)
        training = Training(self._part, role, None, prompts, {}, 2, reward, 0, usage, self._work)
        updates = grpo.train(recipe, training, self._work / "trained", use)
        if not all(update["grad_norm"] > 0 for update in updates) or not updates[-1]["kl"] > 0:
            raise DiagevoError(f"Training did not change the model: {updates}")
        gap = max(update["log_prob_gap"] for update in updates) if use else 0
        if gap > LARGEST_USUAL_GAP:
            raise DiagevoError(f"vLLM's log-probabilities differ from the trainer's by {gap:.3f} a token.")
        note = f"gap to vLLM {gap:.4f} a token" if use else "sampled with transformers"
        return f"{usage.completion_tokens / 2 / (rewarded[1] - rewarded[0]):,.0f} tokens/s in a whole update; {note}"

    def _resuming(self) -> str:
        """Train twice. The second training resumes from the checkpoint that the first took after its first update."""
        from diagevo.training import grpo

        recipe = self._recipe("solver.max_completion_tokens=8", "solver.optimizer_steps_per_update=2")
        role, work = recipe.solver, self._work
        for name, resumed_updates in (("unbroken", 0), ("resumed", 1)):
            unfinished, prompts = Unfinished(work / "unfinished"), _prompts(2 * role.prompts_per_update)
            training = Training(name, role, None, prompts, {}, 2, _alternating_rewards, 0, Usage(), work, unfinished)
            grpo.train(recipe, training, work / name)
            if unfinished.updates != resumed_updates:
                raise DiagevoError("The training did not go on from its checkpoint.")
            release_memory()
        share = _distance(work / "resumed", work / "unbroken") / _distance(self._model, work / "unbroken")
        if not share < 0.1:  # a GPU does not sum in a fixed order, so the two need not agree to the bit
            raise DiagevoError(f"The resumed weights miss the unbroken ones by {share:.0%} of what training changed.")
        return f"off by {share:.2%} of what training changed"


def _model_for(part: str) -> str:
    """Full fine-tuning takes 20 bytes a parameter, so it gets a smaller model than the parts that hold bf16 alone."""
    memory = torch.cuda.mem_get_info()[1]
    if part in ("sampling", "vllm", "lora") and memory > 22e9:
        return "Qwen3-4B"
    return "Qwen3-1.7B" if part == "solver" and memory > 75e9 else "Qwen3-0.6B"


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


def _prompts(count: int) -> list[Prompt]:
    return [Prompt(conversation("Solve it.", [], f"What is {n} + {n}?"), seed=n) for n in range(count)]


def _alternating_rewards(completions: list[str], **_: Any) -> list[float]:
    return [float(index % 2) for index in range(len(completions))]


def _distance(first: Path, second: Path) -> float:
    with safe_open(first / "model.safetensors", "pt") as a, safe_open(second / "model.safetensors", "pt") as b:
        return sum(float((a.get_tensor(name).float() - b.get_tensor(name)).abs().sum()) for name in a.keys())  # noqa: SIM118
