"""What a run has to release."""

from dataclasses import dataclass
from functools import cached_property

from diagevo.base.errors import InputError
from diagevo.base.format_version import MARKER, RECIPE
from diagevo.publishing.base_model import BaseModel, describe_base
from diagevo.recipe.reading import load_recipe
from diagevo.recipe.releases import Publish
from diagevo.recipe.schema import Recipe
from diagevo.run.resume import completed_steps
from diagevo.store.release import KINDS, Kind, Manifest, lineage, path_in_run, recorded_files
from diagevo.store.run_directory import RunDirectory
from diagevo.store.schedule import Schedule


def stored_recipe(run: RunDirectory) -> Recipe:
    if not run.exists() or not (run.root / RECIPE).is_file():
        raise InputError(f"{run.root} is not a run directory: it needs a {MARKER} and a {RECIPE}.")
    return load_recipe(run.root / RECIPE)


@dataclass(frozen=True)
class Releasable:
    run: RunDirectory
    recipe: Recipe
    settings: Publish
    up_to: int | None = None
    patient: bool = True  # fail, and so try again later, when the base model's licence cannot be read just now

    @cached_property
    def _schedule(self) -> Schedule:
        return Schedule.of(self.run)

    @cached_property
    def rounds(self) -> list[int]:
        """Those that are complete."""
        complete = completed_steps(self.run, self.recipe, warn=lambda text: None)
        trained = self._schedule.trained_rounds(self.up_to or max(self.run.rounds(), default=0))
        return [number for number in trained if (number, self._schedule.stages(number)[-1]) in complete]

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return ("solver",) if self._schedule.solver_only else KINDS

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
