"""A released round: four artifacts, each a repository or a folder with a manifest."""

import hashlib
import re
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, Field, StringConstraints

from diagevo.base.files import require_record
from diagevo.store.run_directory import CHALLENGER, CURRICULUM, FETCH, MEMORY, SOLVER, RunDirectory, StoredFile

# The kinds are in the order of upload, so that the solver's card can name the commit of its curriculum.
Kind = Literal["challenger", "curriculum", "solver", "memory"]
KINDS: tuple[Kind, ...] = get_args(Kind)
IN_ROUND: dict[Kind, str] = dict(zip(KINDS, (CHALLENGER, CURRICULUM, SOLVER, MEMORY), strict=True))
CARD, CAUSES, ADAPTER = "README.md", "causes.parquet", "adapter/"
LOCAL_NAME = "local-folder"  # stands for a path in a published recipe

# A manifest may come from anyone, and its names become paths on this machine.
_FileName = Annotated[str, StringConstraints(pattern=r"^(\w[\w.-]*/)*\w[\w.-]*$")]


class Manifest(BaseModel):
    kind: Kind
    round: int = Field(ge=1)
    lineage: dict[int, str]  # the fingerprint of this round and of each that it was built on
    files: dict[_FileName, StoredFile]
    private: list[str] | None = None  # the kinds of private material that the run used. None: the release does not say
    withheld: int = 0  # the questions or causes that are left out as private
    base_model: str | None = None  # the fingerprint of the weights that a LoRA adapter belongs to
    best: int | None = None  # the best round so far, if a validation file has measured them; 0 is the untrained model
    latest: int | None = None  # only on a `main` that holds an earlier round, because that is the best

    @property
    def fingerprint(self) -> str | None:
        return self.lineage.get(self.round)


def read_manifest(path: Path, origin: str) -> Manifest:
    return require_record(path, Manifest, f"is not valid as the manifest of {origin}.")


def repo_id(name: str, kind: Kind) -> str:
    return f"{name}-{kind}"


def repo_type(kind: Kind) -> str:
    return "model" if kind in (CHALLENGER, SOLVER) else "dataset"


def tagged_round(tag: str) -> int | None:
    found = re.fullmatch(r"round-([0-9]{3,9})", tag)
    return int(found[1]) if found else None


def recorded_files(run: RunDirectory, number: int, kind: Kind) -> dict[str, StoredFile]:
    """Return the files that the stages recorded for an artifact, by their names in it."""
    files = {}
    for record in run.records(number).values():
        for name, file in record.outputs.items():
            _, top, *below = name.split("/")
            if top == IN_ROUND[kind] and below != [CARD]:  # PEFT's blank card
                files["/".join(below) or top] = file
    return files


def path_in_run(run: RunDirectory, number: int, kind: Kind, name: str) -> Path:
    return run.path(number, IN_ROUND[kind]) / name if repo_type(kind) == "model" else run.path(number, name)


def lineage(run: RunDirectory) -> dict[int, str]:
    """Return a fingerprint of each round's files. Different runs have different ones, and a copy has the same."""
    fingerprints: dict[int, str] = {}
    for number in run.rounds():
        records = run.records(number)
        if list(records) == [FETCH]:
            fingerprints.update({int(key): value for key, value in records[FETCH].stats["lineage"].items()})
        elif records:
            files = sorted(
                f"{name} {file.sha256}\n" for each in records.values() for name, file in each.outputs.items()
            )
            fingerprints[number] = hashlib.sha256("".join(files).encode()).hexdigest()
    return fingerprints
