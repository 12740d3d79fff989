"""Loads models and tokenizers, on the device and in the precision that the recipe asks for."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import errors, hf_hub_download
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors import safe_open
from torch.nn.utils.parametrize import register_parametrization
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig
from transformers.integrations import deepspeed
from transformers.utils.logging import disable_progress_bar

from diagevo.base.errors import InputError
from diagevo.models.prompt_format import PromptFormat
from diagevo.models.sizes import INDEX, UNSHARDED, shard_names
from diagevo.recipe.models import LanguageModel, Pretrained
from diagevo.recipe.schema import Recipe, Runtime

_FSDP_LOADING = "FSDP_CPU_RAM_EFFICIENT_LOADING"


def device(runtime: Runtime) -> str:
    if runtime.device == "cuda" and not torch.cuda.is_available():
        raise InputError("runtime.device is 'cuda', but PyTorch sees no GPU.")
    return "cuda" if runtime.device != "cpu" and torch.cuda.is_available() else "cpu"


def compute_dtype(runtime: Runtime) -> torch.dtype:
    if runtime.precision == "auto":
        on_cpu = device(runtime) == "cpu"
        native = runtime.cpu_precision == "bf16" if on_cpu else torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float32
    return torch.bfloat16 if runtime.precision == "bf16" else torch.float32


def load_format(settings: LanguageModel) -> PromptFormat:
    tokenizer = AutoTokenizer.from_pretrained(settings.name, revision=settings.revision, trust_remote_code=False)
    return PromptFormat(tokenizer, settings)


def is_adapter(checkpoint: Path | None) -> bool:
    return checkpoint is not None and (checkpoint / "adapter_config.json").exists()


def load_model(settings: LanguageModel, checkpoint: Path | None, dtype: torch.dtype, trainable: bool = False) -> Any:
    """Load the model of `settings`, or a checkpoint of it, which holds whole weights or an adapter."""
    adapted = is_adapter(checkpoint)
    name, revision = (settings.name, settings.revision) if adapted or not checkpoint else (str(checkpoint), None)
    model = AutoModelForCausalLM.from_pretrained(
        name, revision=revision, dtype=dtype, use_safetensors=True, trust_remote_code=False
    )
    return PeftModel.from_pretrained(model, str(checkpoint), is_trainable=trainable) if adapted else model


class _Widened(torch.nn.Module):
    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.float()


def widened_on_use(model: Any) -> Any:
    """Make a model that is held in bf16 compute in fp32. Weights that were published in bf16 lose nothing."""
    for module in list(model.modules()):
        for name, _ in list(module.named_parameters(recurse=False)):
            register_parametrization(module, name, _Widened(), unsafe=True)
    return model


def with_new_adapter(model: Any, recipe: Recipe, **options: Any) -> Any:
    assert recipe.lora
    own = {"r": recipe.lora.rank, "lora_alpha": recipe.lora.alpha, "target_modules": recipe.lora.target_modules}
    try:
        lora = LoraConfig(task_type="CAUSAL_LM", **own, **{"lora_dropout": 0.0, **recipe.lora.peft, **options})
        return get_peft_model(model, lora, revision=recipe.model.revision)
    except ValueError as error:
        keys = "lora.peft or lora.target_modules" if recipe.lora.peft else "lora.target_modules"
        raise InputError(f"{keys} does not fit {recipe.model.name}: {error}") from error


@contextmanager
def unsharded() -> Iterator[None]:
    """Load whole models in here. Under FSDP or ZeRO-3, transformers would load only this rank's part, or nothing."""
    # transformers can set and unset its DeepSpeed configuration, but has no public way to get it for setting it again.
    config, setting = deepspeed._hf_deepspeed_config_weak_ref, os.environ.pop(_FSDP_LOADING, None)
    deepspeed._hf_deepspeed_config_weak_ref = None
    try:
        yield
    finally:
        deepspeed._hf_deepspeed_config_weak_ref = config
        if setting is not None:
            os.environ[_FSDP_LOADING] = setting


def model_file(model: Pretrained, name: str) -> Path | None:
    """Return the file's path, or None if the model has no such file. Raise if the model cannot be reached."""
    if Path(model.name).is_dir():
        return path if (path := Path(model.name, name)).is_file() else None
    try:
        return Path(hf_hub_download(model.name, name, revision=model.revision))
    except errors.RemoteEntryNotFoundError:
        return None


def weight_files(model: Pretrained) -> list[Path]:
    """Fetch the weights' files one by one, since a snapshot is refused offline if it lacks any other file."""
    try:
        index = model_file(model, INDEX)
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError):
        index = None  # the cache may hold unsharded weights. If it does not, asking for them raises the same error.
    names = shard_names(index) if index else []
    paths = []
    for name in names or [UNSHARDED]:
        path = model_file(model, name)
        if path is None:
            raise ValueError(f"its shard {name} is missing" if names else "no weights in safetensors format were found")
        paths.append(path)
    return paths


def load_config(settings: Pretrained) -> Any:
    return AutoConfig.from_pretrained(settings.name, revision=settings.revision, trust_remote_code=False)


def usable_context(settings: Pretrained, limit: int | None = None) -> int | None:
    """Return the model's context in tokens, or the user's `limit` if that is shorter."""
    own = getattr(load_config(settings).get_text_config(), "max_position_embeddings", None)
    return min(filter(None, (own, limit)), default=None)


def declared_end_tokens(settings: Pretrained) -> int | list[int] | None:
    try:
        return GenerationConfig.from_pretrained(settings.name, revision=settings.revision).eos_token_id
    except OSError:  # it has no generation_config.json
        return load_config(settings).get_text_config().eos_token_id


def weights_fingerprint(settings: Pretrained) -> str:
    """Hash the weights' values, so that a copy with another name, other shards or a wider type is the same model."""
    digests = {}
    for file in weight_files(settings):
        with safe_open(file, framework="pt") as weights:
            for name in weights.keys():  # noqa: SIM118
                digests[name] = hashlib.sha256(weights.get_tensor(name).float().flatten().numpy()).hexdigest()
    return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()


def check_base_model(settings: Pretrained, fingerprint: str | None, adapters: object) -> None:
    """An adapter loads on any model of the same shape, and then silently computes something else."""
    if fingerprint and fingerprint != weights_fingerprint(settings):
        raise InputError(
            f"The LoRA adapters of {adapters} were trained on another base model: the weights of {settings.name} "
            "differ. Put the original back, or name it as model.name in a new run."
        )


def save_whole(
    settings: LanguageModel, checkpoint: Path, destination: Path, base_model: str | None, in_bf16: bool = False
) -> None:
    """Save a checkpoint as a whole model, on the CPU. An adapter is merged in fp32, where small updates survive."""
    dtype = torch.bfloat16 if in_bf16 else torch.float32
    quiet_loading()
    with unsharded():
        if is_adapter(checkpoint):
            check_base_model(settings, base_model, checkpoint)
            model = load_model(settings, checkpoint, torch.float32).merge_and_unload().to(dtype)
        else:
            model = load_model(settings, checkpoint, dtype)
        model.save_pretrained(destination)
    if (checkpoint / "tokenizer_config.json").exists():  # then the base model need not be in reach
        settings = settings.model_copy(update={"name": str(checkpoint), "revision": None})
    load_format(settings).tokenizer.save_pretrained(destination)


def quiet_loading() -> None:
    disable_progress_bar()  # transformers would draw one for every model that a stage loads or saves


def gpu_memory_held() -> int:
    return torch.cuda.memory_reserved() if torch.cuda.is_initialized() else 0


def saving_options(model: Any) -> dict[str, Any]:
    """Return the options with which `save_pretrained` saves only the trained part of an adapter.

    TRL keeps the KL reference as a second adapter, and PEFT would ask the Hub whether the vocabulary has changed.
    """
    return {"selected_adapters": ["default"], "save_embedding_layers": False} if isinstance(model, PeftModel) else {}
