"""A model's number of parameters, found without loading it and without the network."""

import math
import re
from pathlib import Path

from huggingface_hub import try_to_load_from_cache
from safetensors import SafetensorError, safe_open

from diagevo.backends.shards import INDEX, UNSHARDED, shard_names
from diagevo.recipe import Pretrained

_SIZE_IN_NAME = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)([mb])(?![a-z])", re.IGNORECASE)


def count_parameters(model: Pretrained) -> tuple[int, str] | None:
    """The count and where it comes from: the headers of weights that are on this machine, or else the name."""
    folder = _local_folder(model)
    try:
        if folder and (counted := sum(map(_parameters_in, _weight_files(folder)))):
            return counted, "counted in its weight files"
    except (OSError, ValueError, SafetensorError):
        pass  # a download that is not whole; the message below says that the name was used
    if size := _SIZE_IN_NAME.search(Path(model.name).name.replace("_", "-")):
        return round(float(size[1]) * {"m": 1e6, "b": 1e9}[size[2].lower()]), "going by its name"
    return None


def _local_folder(model: Pretrained) -> Path | None:
    if Path(model.name).is_dir():
        return Path(model.name)
    try:
        config = try_to_load_from_cache(model.name, "config.json", revision=model.revision)
    except ValueError:  # not a repository id
        return None
    return Path(config).parent if isinstance(config, str) else None


def _weight_files(folder: Path) -> list[Path]:
    return [folder / name for name in (shard_names(folder / INDEX) if (folder / INDEX).exists() else [UNSHARDED])]


def _parameters_in(path: Path) -> int:
    with safe_open(path, framework="numpy") as weights:
        return sum(math.prod(weights.get_slice(name).get_shape()) for name in weights.keys())  # noqa: SIM118
