"""Finds and opens one artifact of one round: in a run directory, in exported folders, or on the Hub."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from diagevo.base.errors import InputError
from diagevo.base.files import MANIFEST, sha256
from diagevo.method.memory import Memory
from diagevo.store import release
from diagevo.store.records import read_memory
from diagevo.store.release import IN_ROUND, KINDS, Kind, Manifest, read_manifest, repo_id, repo_type, tagged_round
from diagevo.store.run_directory import RunDirectory, StoredFile, round_name

if TYPE_CHECKING:
    from datasets import Dataset

Source = str | os.PathLike[str]


@dataclass(frozen=True)
class Artifact:
    origin: str  # for messages
    round: int
    lineage: Mapping[int, str]
    files: Mapping[str, StoredFile]
    locate: Callable[[str], Path]  # downloads the file, if it is on the Hub
    repo: str | None = None
    base_model: str | None = None
    manifest: Manifest | None = None  # None in a run directory

    def verified(self, name: str) -> Path:
        if name not in self.files:
            raise InputError(f"{self.origin} lists no {name}.")
        path = self.locate(name)
        if not path.is_file():
            raise InputError(f"{name} is missing from {self.origin}.")
        if sha256(path) != self.files[name].sha256:
            raise InputError(f"{name} of {self.origin} has changed since it was written. It was read from {path}.")
        return path


def local_folder(source: Source) -> Path | None:
    """Return the source as a folder, or None if it can only be on the Hub. A folder comes before a repository."""
    from huggingface_hub.utils import validate_repo_id

    folder = Path(source).expanduser()
    if folder.is_dir():
        return folder
    try:
        validate_repo_id(source if isinstance(source, str) and "/" in source else "")
    except ValueError:
        raise InputError(f"{source} is not a directory, nor a Hub repository such as ORG/NAME.") from None
    return None


def is_exported(folder: Path) -> bool:
    return (folder / MANIFEST).is_file() or any(folder.glob(f"round-*/*/{MANIFEST}"))


def lone_file(source: Source, kind: Kind, number: int | None) -> Path | None:
    """Return the file that `source` is or holds, if it belongs to no round, as those of `diagnose` and `filter`."""
    path = Path(source).expanduser()
    path = path if path.is_file() or is_exported(path) else path / IN_ROUND[kind]
    if path.is_file() and number is not None:
        raise InputError(f"{source} is one {kind}, so there is no round {number} to choose. Name no round.")
    return path if path.is_file() else None


def find_artifact(source: Source, kind: Kind, number: int | None) -> Artifact:
    """Find the artifact of a round, or of the latest round if `number` is None."""
    folder = local_folder(source)
    if folder is None:
        return _on_hub(str(source), kind, number)
    if (folder / MANIFEST).is_file():
        return _released(str(source), kind, number, folder.joinpath)
    number = chosen_round(source, IN_ROUND[kind], number, rounds_with(source, kind))
    run = RunDirectory(folder)
    if is_exported(folder):
        return _released(str(run.path(number, kind)), kind, number, run.path(number, kind).joinpath)
    earlier = {each: fingerprint for each, fingerprint in release.lineage(run).items() if each <= number}
    files, locate = release.recorded_files(run, number, kind), partial(release.path_in_run, run, number, kind)
    return Artifact(str(folder / round_name(number)), number, earlier, files, locate, base_model=run.base_model)


def rounds_with(source: Source, kind: Kind) -> list[int]:
    if folder := local_folder(source):
        run, name = RunDirectory(folder), kind if is_exported(folder) else IN_ROUND[kind]
        return [number for number in run.rounds() if run.path(number, name).exists()]
    from huggingface_hub import list_repo_refs

    repo = _repo_of(str(source), kind)
    with _explained(str(source), repo):
        tags = list_repo_refs(repo, repo_type=repo_type(kind)).tags
    return sorted(number for tag in tags if (number := tagged_round(tag.name)))


def chosen_round(source: Source, what: str, number: int | None, available: list[int]) -> int:
    if not available:
        raise InputError(f"No round in {source} has a {what}.")
    if number is not None and number not in available:
        raise InputError(f"Round {number!r} of {source} has no {what}. These rounds have one: {available}.")
    return available[-1] if number is None else number


def _released(
    origin: str, kind: Kind, number: int | None, locate: Callable[[str], Path], repo: str | None = None
) -> Artifact:
    manifest = read_manifest(locate(MANIFEST), origin)
    if manifest.kind != kind or number not in (None, manifest.round):
        wanted = f"a {kind}" if number is None else f"the {kind} of round {number}"
        raise InputError(f"{origin} holds the {manifest.kind} of round {manifest.round}, not {wanted}.")
    return Artifact(
        origin, manifest.round, manifest.lineage, manifest.files, locate, repo, manifest.base_model, manifest
    )


def _repo_of(source: str, kind: Kind) -> str:
    """Any of a release's four repositories stands for the release, and so does the name that they share."""
    name, _, suffix = source.rpartition("-")
    return repo_id(name if suffix in KINDS else source, kind)


def _on_hub(source: str, kind: Kind, number: int | None) -> Artifact:
    if number is None:
        main = on_main(source, kind)
        if main and main.manifest and not main.manifest.latest:
            return main
        number = main.manifest.latest if main and main.manifest else max(rounds_with(source, kind))
    return _at_revision(source, kind, number)


class _NoRoundError(InputError):
    pass


def on_main(source: str, kind: Kind) -> Artifact | None:
    """Return the round on the Hub's `main`, or None if that holds only a card because none of its tags is the best."""
    try:
        return _at_revision(source, kind, None)
    except _NoRoundError:
        if not rounds_with(source, kind):
            raise
        return None


def _at_revision(source: str, kind: Kind, number: int | None) -> Artifact:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RevisionNotFoundError

    if number is not None and (not isinstance(number, int) or number < 1):
        raise InputError(f"{number!r} is not a round. Rounds count from 1.")
    repo = _repo_of(source, kind)

    def download(name: str, revision: str) -> Path:
        with _explained(source, repo):
            try:
                return Path(hf_hub_download(repo, name, repo_type=repo_type(kind), revision=revision))
            except RevisionNotFoundError:
                chosen_round(source, kind, number, rounds_with(source, kind))
                raise

    # A snapshot is named by its commit. Keeping to it matters when `main` moves between two downloads.
    commit = download(MANIFEST, round_name(number) if number else "main").parent.name
    return _released(repo, kind, number, lambda name: download(name, commit), repo)


@contextmanager
def _explained(source: str, repo: str) -> Iterator[None]:
    import httpx
    from huggingface_hub.errors import RemoteEntryNotFoundError, RepositoryNotFoundError

    try:
        yield
    except RepositoryNotFoundError:
        raise InputError(
            f"{source} is not a directory, and the Hub has no {repo} that you may read. "
            "If it is private, log in with `hf auth login`."
        ) from None
    except RemoteEntryNotFoundError:
        raise _NoRoundError(f"{repo} holds no round that diagevo published, or lacks one of its files.") from None
    except (OSError, httpx.HTTPError) as error:
        raise InputError(f"{source} is not a directory, and {repo} cannot be read from the Hub: {error}") from None


def load_curriculum(repo_id_or_run_dir: str | os.PathLike[str], round: int | None = None) -> "Dataset":
    """Return the kept questions of a round. The default is the latest round that has them.

    The source is a run directory, a release on the Hub (`ORG/NAME`), or folders from `diagevo publish --to-dir`.
    """
    path = _find(repo_id_or_run_dir, round, "curriculum")
    from datasets import Dataset

    from diagevo.store.tables import read_table

    return Dataset(read_table(path, is_foreign=True))


def load_memory(repo_id_or_run_dir: str | os.PathLike[str], round: int | None = None) -> Memory:
    """Return the memory after a round. The default is the latest round.

    Takes the sources of `load_curriculum`, and a folder that `diagevo diagnose` wrote.
    """
    return read_memory(_find(repo_id_or_run_dir, round, "memory"))


def _find(source: Source, number: int | None, kind: Kind) -> Path:
    if path := lone_file(source, kind, number):
        return path
    name, folder = IN_ROUND[kind], local_folder(source)
    if folder and not is_exported(folder):  # a run's own file opens without its stage record
        return RunDirectory(folder).path(chosen_round(source, name, number, rounds_with(source, kind)), name)
    return find_artifact(source, kind, number).verified(name)


def as_memory(memory: Memory | Source | None) -> Memory:
    return memory if isinstance(memory, Memory) else Memory() if memory is None else load_memory(memory)
