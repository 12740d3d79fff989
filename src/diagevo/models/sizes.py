"""Finds a model's size and shape without loading it and without the network."""

import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache
from safetensors import SafetensorError, safe_open

from diagevo.recipe.models import Pretrained

INDEX, UNSHARDED = "model.safetensors.index.json", "model.safetensors"
_SIZE_IN_NAME = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)([mb])(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    mlp_width: int
    query_width: int  # of all heads together
    key_width: int
    vocabulary: int
    is_tied: bool = False
    context: int = 32_768
    counted: int | None = None  # its parameters, where they are known better than from these widths

    @property
    def embedding_parameters(self) -> int:
        """Count the parameters of the embedding and the output head."""
        return self.vocabulary * self.width * (1 if self.is_tied else 2)

    @property
    def parameters(self) -> int:
        each_layer = self.width * (2 * self.query_width + 2 * self.key_width + 3 * self.mlp_width)
        return self.counted or self.layers * each_layer + self.embedding_parameters

    def adapter_parameters(self, rank: int) -> int:
        """Count the parameters of a LoRA adapter on all linear layers."""
        return self.layers * rank * (7 * self.width + 2 * self.query_width + 2 * self.key_width + 3 * self.mlp_width)

    @property
    def cached_per_token(self) -> int:
        """Count the numbers in one token's keys and values."""
        return 2 * self.layers * self.key_width


# The models of the bundled recipes and of `gpu-check`, so that a dry run is exact before anything is downloaded.
KNOWN_SHAPES = {
    "Qwen3-0.6B": Shape(28, 1024, 3072, 2048, 1024, 151_936, is_tied=True),
    "Qwen3-1.7B": Shape(28, 2048, 6144, 2048, 1024, 151_936, is_tied=True),
    "Qwen3-4B": Shape(36, 2560, 9728, 4096, 1024, 151_936, is_tied=True),
    "Qwen3-8B": Shape(36, 4096, 12288, 4096, 1024, 151_936),
    "OctoThinker-8B": Shape(32, 4096, 14336, 4096, 1024, 128_256),
    "SmolLM2-135M": Shape(30, 576, 1536, 576, 192, 49_152, is_tied=True, context=8192),
    "SmolLM2-360M": Shape(32, 960, 2560, 960, 320, 49_152, is_tied=True, context=8192),
    "SmolLM2-1.7B": Shape(24, 2048, 8192, 2048, 2048, 49_152, is_tied=True, context=8192),
}


def shard_names(index: Path) -> list[str]:
    """Return the shards of an index. Raise ValueError if it is damaged, or names a pickle or a file elsewhere."""
    try:
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        paths = [Path(name) for name in names]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise ValueError(f"{index} is damaged") from None
    for name, path in zip(names, paths, strict=True):
        if path.is_absolute() or ".." in path.parts or not name.endswith(".safetensors"):
            raise ValueError(f"{index} names {name!r}, which is not a safetensors file of this model")
    return names


def weight_names(folder: Path) -> list[str]:
    return shard_names(folder / INDEX) if (folder / INDEX).exists() else [UNSHARDED]


def shape_of(model: Pretrained) -> Shape | None:
    """Read the shape from the model's files on this machine, or else take it from its name."""
    folder, counted = _local_folder(model), None
    if folder:
        with suppress(OSError, ValueError, SafetensorError):  # its download may be unfinished
            counted = sum(_parameters_in(folder / name) for name in weight_names(folder))
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):  # loading it will say what is wrong
            config = json.loads((folder / "config.json").read_bytes())
            return replace(_shape_from_config(config.get("text_config") or config), counted=counted)
    if known := known_shape(model):
        return known
    size = _SIZE_IN_NAME.search(Path(model.name).name.replace("_", "-"))
    if size and not counted:
        counted = round(float(size[1]) * {"m": 1e6, "b": 1e9}[size[2].lower()])
    if not counted:
        return None
    # A layer of width d has about 12 d^2 weights, and a model about d / 100 layers.
    width = round((counted * 100 / 12) ** (1 / 3))
    return Shape(max(width // 100, 1), width, 3 * width, width, width // 4, 128_000, counted=counted)


def _local_folder(model: Pretrained) -> Path | None:
    if Path(model.name).is_dir():
        return Path(model.name)
    try:
        config = try_to_load_from_cache(model.name, "config.json", revision=model.revision)
    except ValueError:  # not a repository id
        return None
    return Path(config).parent if isinstance(config, str) else None


def _parameters_in(path: Path) -> int:
    with safe_open(path, framework="numpy") as weights:
        return sum(math.prod(weights.get_slice(name).get_shape()) for name in weights.keys())  # noqa: SIM118


def _shape_from_config(config: dict[str, Any]) -> Shape:
    width, heads = config["hidden_size"], config["num_attention_heads"]
    head_width = config.get("head_dim") or width // heads
    return Shape(
        layers=config["num_hidden_layers"],
        width=width,
        mlp_width=config.get("intermediate_size") or 4 * width,
        query_width=heads * head_width,
        key_width=(config.get("num_key_value_heads") or heads) * head_width,
        vocabulary=config["vocab_size"],
        is_tied=config.get("tie_word_embeddings", False),
        context=config.get("max_position_embeddings") or Shape.context,
    )


def known_shape(model: Pretrained) -> Shape | None:
    return KNOWN_SHAPES.get(re.sub(r"-(Hybrid-)?(Base|Instruct(-\d+)?)$", "", model.name.rpartition("/")[2]))
