"""The names of a model's weight files."""

import json
from pathlib import Path

INDEX, UNSHARDED = "model.safetensors.index.json", "model.safetensors"


def shard_names(index: Path) -> list[str]:
    """Raises ValueError if the index is damaged, or names a pickle or a file outside the model's folder."""
    try:
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        paths = [Path(name) for name in names]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise ValueError(f"{index} is damaged") from None
    for name, path in zip(names, paths, strict=True):
        if path.is_absolute() or ".." in path.parts or not name.endswith(".safetensors"):
            raise ValueError(f"{index} names {name!r}, which is not a safetensors file of this model")
    return names
