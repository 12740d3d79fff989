"""Finds the model that is to be scored, and tells when it has changed."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from diagevo.base.errors import InputError
from diagevo.base.files import sha256
from diagevo.evaluation.scores import Scores, read_scores
from diagevo.store.release import recorded_files
from diagevo.store.run_directory import RunDirectory

_ADAPTER_CONFIG, _CONFIG = "adapter_config.json", "config.json"
_MODEL_FILES = ("*.safetensors", "*.json", "*.jinja", "*.model", "*.txt")


@dataclass(frozen=True)
class Checkpoint:
    """Whole weights, in a folder or at a commit on the Hub, and perhaps a LoRA adapter on top of them."""

    name: str
    revision: str | None
    adapter: Path | None
    fingerprint: str


def find_checkpoint(name: str, revision: str | None = None, base: str | None = None) -> Checkpoint:
    """Find a model in a folder or on the Hub. `base` replaces the base model that an adapter names."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _snapshot(name, revision)
        if (folder / _CONFIG).exists() and not (folder / _ADAPTER_CONFIG).exists():
            return Checkpoint(name, folder.name, None, folder.name)  # a snapshot is named by its commit
    if (folder / _ADAPTER_CONFIG).exists():
        return _adapted(folder, base)
    if not (folder / _CONFIG).exists():
        raise InputError(f"{name} is not a run directory or a model: it has no {_CONFIG} or {_ADAPTER_CONFIG}.")
    if not any(folder.glob("*.safetensors")):
        raise InputError(f"{name} has no weights in safetensors format.")
    return Checkpoint(str(folder.resolve()), None, None, folder_fingerprint(folder))


def _adapted(folder: Path, other_base: str | None) -> Checkpoint:
    try:
        config = json.loads((folder / _ADAPTER_CONFIG).read_bytes())
        base_name = other_base or str(config["base_model_name_or_path"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{folder / _ADAPTER_CONFIG} does not name a base model.") from None
    if not (folder / "adapter_model.safetensors").exists():
        raise InputError(f"{folder} has no adapter_model.safetensors.")
    if (Path(base_name) / _ADAPTER_CONFIG).exists():
        raise InputError(f"The base model of {folder} is itself an adapter. Merge it first.")
    base = find_checkpoint(base_name, None if other_base else config.get("revision"))
    return Checkpoint(base.name, base.revision, folder.resolve(), f"{base.fingerprint}+{folder_fingerprint(folder)}")


def _snapshot(repo: str, revision: str | None) -> Path:
    """Download a Hub model's configuration, or a whole adapter, and return its folder."""
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.errors import EntryNotFoundError, HFValidationError

    try:
        try:
            return Path(hf_hub_download(repo, _CONFIG, revision=revision)).parent
        except EntryNotFoundError:
            hf_hub_download(repo, _ADAPTER_CONFIG, revision=revision)
            return Path(snapshot_download(repo, revision=revision, allow_patterns=list(_MODEL_FILES)))
    except HFValidationError:
        raise InputError(f"{repo} is neither a folder nor a model id.") from None
    except (OSError, EntryNotFoundError) as error:
        raise InputError(f"{repo} is not a folder, and cannot be loaded from the Hub: {error}") from None


def folder_fingerprint(folder: Path) -> str:
    return _fingerprint({file.name: sha256(file) for pattern in _MODEL_FILES for file in folder.glob(pattern)})


def scores_of_round(run: RunDirectory, number: int) -> Scores | None:
    """Read a round's scores, and refuse another checkpoint's. This goes by recorded hashes, and reads no weights."""
    scores, files = read_scores(run.scores_folder(number)), recorded_files(run, number, "solver")
    hashes = {name: file.sha256 for name, file in files.items() if any(fnmatch(name, kind) for kind in _MODEL_FILES)}
    if scores and number and not scores.checkpoint.endswith(_fingerprint(hashes)):  # an adapter's follows its base's
        raise InputError(f"the scores in {run.scores_folder(number)} are of another checkpoint. Run `diagevo eval`.")
    return scores


def _fingerprint(hashes: Mapping[str, str]) -> str:
    listing = "".join(f"{name} {digest}\n" for name, digest in sorted(hashes.items()) if name != "scores.json")
    return hashlib.sha256(listing.encode()).hexdigest()[:40]
