"""What a run has to release."""

from dataclasses import dataclass
from functools import cached_property

from diagevo.publishing.base_model import BaseModel, describe_base
from diagevo.recipe.releases import Publish
from diagevo.recipe.schema import Recipe
from diagevo.store.release import KINDS, Kind, Manifest, lineage, path_in_run, recorded_files
from diagevo.store.run_directory import RunDirectory
from diagevo.store.schedule import Schedule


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
        """Old checkpoints may have been deleted to save disk."""
        return [
            kind
            for kind in self.kinds
            if any(
                path_in_run(self.run, number, kind, name).exists() for name in recorded_files(self.run, number, kind)
            )
        ]

    @cached_property
    def lineage(self) -> dict[int, str]:
        return lineage(self.run)

    @cached_property
    def base(self) -> BaseModel:
        return describe_base(self.recipe.model, self.settings.license, self.patient)

    def owns(self, manifest: Manifest, kind: Kind) -> bool:
        return manifest.kind == kind and manifest.fingerprint == self.lineage.get(manifest.round, "")
