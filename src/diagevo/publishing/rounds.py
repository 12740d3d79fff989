"""What a run has to release: its complete rounds, and the id and licence of the model that it started with."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import httpx
from huggingface_hub import hf_hub_download, metadata_load, try_to_load_from_cache
from huggingface_hub.errors import RemoteEntryNotFoundError, RepositoryNotFoundError, RevisionNotFoundError
from huggingface_hub.utils import validate_repo_id
from yaml import YAMLError

from diagevo.base.console import warn
from diagevo.recipe.models import Pretrained
from diagevo.recipe.releases import Publish
from diagevo.recipe.schema import Recipe
from diagevo.store.records import BestRound, read_best
from diagevo.store.release import CARD, KINDS, Kind, Manifest, lineage, path_in_run, recorded_files
from diagevo.store.run_directory import RunDirectory
from diagevo.store.schedule import Schedule


@dataclass(frozen=True)
class BaseModel:
    repo: str | None  # None for a folder
    licence: dict[str, str]  # card metadata


def is_on_hub(model: Pretrained, patient: bool) -> bool:
    """`models/mine` looks like an id, and may be a folder of another working directory. So an id needs proof."""
    try:
        validate_repo_id(model.name)
    except ValueError:
        return False
    return not Path(model.name).exists() and _hub_file(model, "config.json", patient) is not None


def _hub_file(model: Pretrained, name: str, patient: bool) -> Path | None:
    if isinstance(cached := try_to_load_from_cache(model.name, name, revision=model.revision), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(model.name, name, revision=model.revision))
    except (RepositoryNotFoundError, RevisionNotFoundError, RemoteEntryNotFoundError):
        return None
    except (OSError, httpx.HTTPError):
        if patient:
            raise
        return None


def describe_base(model: Pretrained, licence: str | None, patient: bool) -> BaseModel:
    on_hub = is_on_hub(model, patient)
    if licence:
        return BaseModel(model.name if on_hub else None, {"license": licence})
    card = _hub_file(model, CARD, patient) if on_hub else Path(model.name, CARD)
    try:
        metadata = (metadata_load(card) if card else None) or {}
    except (OSError, ValueError, YAMLError):
        metadata = {}
    found = {key: metadata.get(key) for key in ("license", "license_name", "license_link")}
    if isinstance(found["license"], list) and len(found["license"]) == 1:
        [found["license"]] = found["license"]
    if not isinstance(found["license"], str):
        warn(
            f"The licence of {model.name} was not found, so the cards say 'unknown'. "
            "publish.license or --license sets it."
        )
        found = {"license": "unknown"}
    link = found.get("license_link")
    if isinstance(link, str) and not link.startswith(("https://", "http://")):  # a file of the base model's repository
        found["license_link"] = f"https://huggingface.co/{model.name}/blob/main/{link}" if on_hub else None
    return BaseModel(model.name if on_hub else None, {k: v for k, v in found.items() if isinstance(v, str)})


@dataclass(frozen=True)
class Releasable:
    run: RunDirectory
    recipe: Recipe
    settings: Publish
    rounds: list[int]  # the complete rounds to release
    patient: bool = True  # fail, and so try again later, when the base model's licence cannot be read just now

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return ("solver",) if Schedule.of(self.run).solver_only else KINDS

    @property
    def weights(self) -> str:
        return self.settings.weights_with(self.recipe.lora)

    def kinds_on_disk(self, number: int) -> list[Kind]:
        """Return the artifacts that the round still has. Old checkpoints may have been deleted to save disk."""
        files = {kind: recorded_files(self.run, number, kind) for kind in self.kinds}
        return [kind for kind in files if any(path_in_run(self.run, number, kind, n).exists() for n in files[kind])]

    @cached_property
    def started(self) -> dict[str, Any]:
        """What the run started from, as its `fetch` stage recorded it."""
        _, record = self.run.fetch_record() or (None, None)
        return record.stats if record else {}

    def best_up_to(self, last: int) -> BestRound | None:
        best = read_best(self.run)
        return best.among_rounds_up_to(last) if best else None

    @cached_property
    def lineage(self) -> dict[int, str]:
        return lineage(self.run)

    @cached_property
    def base(self) -> BaseModel:
        return describe_base(self.recipe.model, self.settings.license, self.patient)

    def owns(self, manifest: Manifest, kind: Kind) -> bool:
        return manifest.kind == kind and manifest.fingerprint == self.lineage.get(manifest.round, "")
