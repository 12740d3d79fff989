"""Publishes to the Hub. Every attempt starts from what the Hub holds, so any attempt can be cut off and repeated.

An artifact of a round is one commit, which the Hub applies whole or not at all. The tags follow when all are there.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoCard, constants

from diagevo.base.console import say, warn
from diagevo.base.errors import InputError
from diagevo.base.files import MANIFEST
from diagevo.publishing.artifact import assemble
from diagevo.publishing.cards import Sibling
from diagevo.publishing.hub_requests import with_or_without_xet, with_retries
from diagevo.publishing.rounds import Releasable
from diagevo.store.release import CARD, Kind, Manifest, read_manifest, repo_id, repo_type, tagged_round
from diagevo.store.run_directory import round_name

_SCRATCH = ".publishing"


@dataclass
class _Repo:
    kind: Kind
    id: str
    head: str | None
    private: bool
    manifest: Manifest | None  # at the head
    files: set[str]
    tags: dict[int, str]

    @property
    def latest(self) -> int:
        return self.manifest.round if self.manifest else 0

    def commit_of(self, number: int) -> str | None:
        return self.tags.get(number) or (self.head if self.latest == number else None)


def check_access(source: Releasable) -> None:
    """Make the repositories, and make sure that they are this run's and can be written to."""
    with_retries(lambda: _open(source, HfApi()))


def publish_to_hub(source: Releasable) -> None:
    with _only_uploader(source.run.root) as scratch:
        with_retries(lambda: _catch_up(source, HfApi(), scratch))


@contextmanager
def _only_uploader(root: Path) -> Iterator[Path]:
    """Keep other uploaders out, and yield a folder beside the checkpoints that has room for merged weights."""
    lock = FileLock(root / f"{_SCRATCH}.lock")
    try:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            say(f"Waiting for the other process that is publishing {root}.")
            lock.acquire()
    except OSError as error:
        raise InputError(f"Publishing needs to write in {root}: {error.strerror}.") from None
    try:
        yield root / _SCRATCH
    finally:
        shutil.rmtree(root / _SCRATCH, ignore_errors=True)
        lock.release()


def _open(source: Releasable, api: HfApi) -> list[_Repo]:
    assert source.settings.repo
    names = {kind: repo_id(source.settings.repo, kind) for kind in source.kinds}
    existing = {kind: name for kind, name in names.items() if api.repo_exists(name, repo_type=repo_type(kind))}
    repos = {kind: _read(source, api, kind, name) for kind, name in existing.items()}  # refuse before making anything
    for kind, name in names.items():
        if kind not in repos:
            api.create_repo(name, repo_type=repo_type(kind), private=source.settings.private, exist_ok=True)
            repos[kind] = _read(source, api, kind, name)
        api.auth_check(name, repo_type=repo_type(kind), write=True)
    if source.settings.private and (public := [repo.id for repo in repos.values() if not repo.private]):
        warn(f"These repositories exist and are public, and stay so: {', '.join(public)}.")
    return [repos[kind] for kind in names]


def _read(source: Releasable, api: HfApi, kind: Kind, name: str) -> _Repo:
    info: Any = api.repo_info(name, repo_type=repo_type(kind), files_metadata=True)
    sizes = {file.rfilename: file.size for file in info.siblings or []}
    refs = api.list_repo_refs(name, repo_type=repo_type(kind))
    tags = {number: tag.target_commit for tag in refs.tags if (number := tagged_round(tag.name))}
    manifest, foreign = None, set(sizes) - {".gitattributes"}
    with tempfile.TemporaryDirectory() as cache:

        def download(file: str) -> Path:
            return Path(api.hf_hub_download(name, file, repo_type=repo_type(kind), revision=info.sha, cache_dir=cache))

        if MANIFEST in sizes:
            manifest = read_manifest(download(MANIFEST), name)
        elif foreign == {CARD} and not RepoCard.load(download(CARD), ignore_metadata_errors=True).text.strip():
            foreign = set()  # the blank card of a repository that was made on the website

    repo = _Repo(kind, name, info.sha, bool(info.private), manifest, set(sizes), tags)
    fault = None
    if manifest is None and foreign:
        fault = f"holds files that diagevo did not publish, such as {min(foreign)}"
    elif manifest and not source.owns(manifest, kind):
        fault = f"holds round {manifest.round} of another run"
    elif max(tags, default=0) > repo.latest:
        fault = f"has a tag {round_name(max(tags))} that this run did not make"
    elif manifest and repo.latest not in tags and any(sizes.get(n) != f.size for n, f in manifest.files.items()):
        fault = f"was changed before round {manifest.round} could be tagged"
    if fault:
        raise InputError(f"{name} {fault}, so nothing is written to it. Choose another publish.repo or --repo.")
    return repo


def _catch_up(source: Releasable, api: HfApi, scratch: Path) -> None:
    repos = _open(source, api)
    for number in source.rounds:
        tag, on_disk = round_name(number), source.kinds_on_disk(number)
        # `main` is the latest round, so one that was passed over cannot follow.
        due = [repo for repo in repos if repo.latest < number and repo.kind in on_disk]
        whole = [repo for repo in repos if repo in due or repo.commit_of(number)]
        if left_out := [repo.kind for repo in repos if repo not in whole]:
            warn(f"{tag} has no {' and no '.join(left_out)} on the Hub: deleted from the run before it was published.")
        for repo in due:
            siblings = {each.kind: Sibling(each.id, True, each.commit_of(number)) for each in whole}
            shutil.rmtree(scratch, ignore_errors=True)
            _commit(api, repo, number, assemble(source, number, repo.kind, siblings, scratch))
        untagged = [repo for repo in whole if number not in repo.tags]
        for repo in untagged:
            assert repo.head
            api.create_tag(repo.id, tag=tag, revision=repo.head, repo_type=repo_type(repo.kind))
            repo.tags[number] = repo.head
        say(f"{tag}: {'published' if untagged else 'already published'}")
    for repo in repos:
        prefix = constants.REPO_TYPES_URL_PREFIXES.get(repo_type(repo.kind), "")
        say(f"  {api.endpoint}/{prefix}{repo.id} ({'private' if repo.private else 'public'})")


def _commit(api: HfApi, repo: _Repo, number: int, files: dict[str, Path]) -> None:
    stale = (set(repo.manifest.files) & repo.files) - set(files) if repo.manifest else set()

    def upload() -> str:
        added = [CommitOperationAdd(name, path) for name, path in files.items()]
        return api.create_commit(
            repo.id,
            [*added, *map(CommitOperationDelete, sorted(stale))],
            commit_message=f"Add round {number}",
            repo_type=repo_type(repo.kind),
            parent_commit=repo.head,  # the Hub refuses the commit if anyone has written since the repository was read
        ).oid

    repo.head, repo.manifest = with_or_without_xet(upload), read_manifest(files[MANIFEST], repo.id)
    repo.files = (repo.files - stale) | set(files)
