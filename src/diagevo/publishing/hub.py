"""Publishes to the Hub. Every attempt starts from what the Hub holds, so any attempt can be cut off and repeated.

An artifact of a round is one commit, which the Hub applies whole or not at all. The tags follow when all are there.
If the latest round is not the best, one more commit then puts the best back on `main`.
"""

import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoCard, constants
from huggingface_hub.errors import RemoteEntryNotFoundError

from diagevo.base.console import say, warn
from diagevo.base.errors import InputError
from diagevo.base.files import MANIFEST, sha256, write_json, write_text
from diagevo.publishing.artifact import assemble, only_publisher
from diagevo.publishing.cards import Sibling, render_empty_card
from diagevo.publishing.hub_requests import with_or_without_xet, with_retries
from diagevo.publishing.rounds import Releasable
from diagevo.store.release import CARD, Kind, Manifest, path_in_run, read_manifest, repo_id, repo_type, tagged_round
from diagevo.store.run_directory import round_name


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
    def on_main(self) -> int:
        return self.manifest.round if self.manifest else 0

    @property
    def latest(self) -> int:
        return max([self.on_main, *self.tags])

    def commit_of(self, number: int) -> str | None:
        return self.tags.get(number) or (self.head if self.on_main == number else None)


def check_access(source: Releasable) -> None:
    """Make the repositories, and make sure that they are this run's and can be written to."""
    with_retries(lambda: _open(source, HfApi()))


def publish_to_hub(source: Releasable) -> None:
    scratch = source.run.root / ".publishing"  # beside the checkpoints, where there is room for merged weights
    with only_publisher(scratch):
        with_retries(lambda: _catch_up(source, HfApi(), scratch))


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
    return [repos[kind] for kind in names]


def _read(source: Releasable, api: HfApi, kind: Kind, name: str) -> _Repo:
    info: Any = api.repo_info(name, repo_type=repo_type(kind), files_metadata=True)
    sizes = {file.rfilename: file.size for file in info.siblings or []}
    refs = api.list_repo_refs(name, repo_type=repo_type(kind))
    tags = {number: tag.target_commit for tag in refs.tags if (number := tagged_round(tag.name))}
    manifest, last_tagged, foreign = None, None, set(sizes) - {".gitattributes"}
    with tempfile.TemporaryDirectory() as cache:

        def download(file: str, commit: str = info.sha) -> Path:
            return Path(api.hf_hub_download(name, file, repo_type=repo_type(kind), revision=commit, cache_dir=cache))

        if MANIFEST in sizes:
            manifest = read_manifest(download(MANIFEST), name)
        elif foreign == {CARD} and not RepoCard.load(download(CARD), ignore_metadata_errors=True).text.strip():
            foreign = set()  # the blank card of a repository that was made on the website
        if max(tags, default=0) > (manifest.round if manifest else 0):  # `main` was put back, or holds only a card
            with suppress(RemoteEntryNotFoundError):
                last_tagged = read_manifest(download(MANIFEST, tags[max(tags)]), name)

    repo = _Repo(kind, name, info.sha, bool(info.private), manifest, set(sizes), tags)
    fault = None
    if manifest is None and last_tagged is None and foreign:
        fault = f"holds files that diagevo did not publish, such as {min(foreign)}"
    elif others := [each for each in (manifest, last_tagged) if each and not source.owns(each, kind)]:
        fault = f"holds round {others[0].round} of another run"
    elif repo.latest > max(repo.on_main, last_tagged.round if last_tagged else 0):
        fault = f"has a tag {round_name(max(tags))} that this run did not make"
    elif manifest and repo.latest not in tags and any(sizes.get(n) != f.size for n, f in manifest.files.items()):
        fault = f"was changed before round {manifest.round} could be tagged"
    if fault:
        raise InputError(f"{name} {fault}, so nothing is written to it. Choose another publish.repo or --repo.")
    if source.settings.private and not repo.private:
        raise InputError(
            f"{name} is public, and publish.private is true, so nothing is written to it. Make it private, choose "
            "another name, or allow that with --public or publish.private=false."
        )
    return repo


def _catch_up(source: Releasable, api: HfApi, scratch: Path) -> None:
    repos = _open(source, api)
    for number in source.rounds:
        tag, on_disk = round_name(number), source.kinds_on_disk(number)
        # The commits are in the order of the rounds, so one that was passed over cannot follow.
        due = [repo for repo in repos if repo.latest < number and repo.kind in on_disk]
        whole = [repo for repo in repos if repo in due or repo.commit_of(number)]
        if left_out := [repo.kind for repo in repos if repo not in whole]:
            warn(f"{tag} has no {' and no '.join(left_out)} on the Hub: deleted from the run before it was published.")
        for repo in due:
            siblings = {each.kind: Sibling(each.id, True, each.commit_of(number)) for each in whole}
            _commit(api, repo, f"Add round {number}", assemble(source, number, repo.kind, siblings, scratch))
        untagged = [repo for repo in whole if number not in repo.tags]
        for repo in untagged:
            assert repo.head
            api.create_tag(repo.id, tag=tag, revision=repo.head, repo_type=repo_type(repo.kind))
            repo.tags[number] = repo.head
        say(f"{tag}: {'published' if untagged else 'already published'}")
    for repo in repos:
        if repo.latest in repo.tags:  # or its head awaits a tag
            shutil.rmtree(scratch, ignore_errors=True)
            _put_best_on_main(source, api, repo, scratch)
        prefix = constants.REPO_TYPES_URL_PREFIXES.get(repo_type(repo.kind), "")
        say(f"  {api.endpoint}/{prefix}{repo.id} ({'private' if repo.private else 'public'})")
    latest = max(repo.latest for repo in repos)
    if best := source.best_up_to(latest):
        say(f"The best is {best}. `main` holds {'it' if best.round in repos[0].tags else 'only a card'}.")
    else:
        say(f"`main` holds the last round, {latest}. Its gain is not measured.")


def _put_best_on_main(source: Releasable, api: HfApi, repo: _Repo, scratch: Path) -> None:
    best = source.best_up_to(repo.latest)
    number = best.round if best else repo.latest
    if number not in repo.tags:
        if repo.manifest:
            write_text(scratch / CARD, render_empty_card(repo.kind, number, sorted(repo.tags)))
            _commit(api, repo, "Leave only a card, as no round here is the best", {CARD: scratch / CARD})
        return
    notes = {"round": number, "best": number if best else None, "latest": repo.latest if number < repo.latest else None}
    if repo.manifest and repo.manifest.model_dump(include=set(notes)) == notes:
        return

    def download(name: str) -> Path:
        where: dict[str, Any] = {"repo_type": repo_type(repo.kind), "revision": repo.tags[number]}
        return Path(api.hf_hub_download(repo.id, name, cache_dir=scratch, **where))

    # The tag's own files go back, and the Hub has their content already. Those that the run has need no download.
    manifest = read_manifest(download(MANIFEST), repo.id)
    files = {CARD: download(CARD), MANIFEST: scratch / MANIFEST}
    for name, file in manifest.files.items():
        path = path_in_run(source.run, number, repo.kind, name)
        files[name] = path if path.is_file() and sha256(path) == file.sha256 else download(name)
    write_json(files[MANIFEST], manifest.model_copy(update=notes).model_dump(mode="json", exclude_none=True))
    _commit(api, repo, f"Put round {number} back on main", files)


def _commit(api: HfApi, repo: _Repo, message: str, files: dict[str, Path]) -> None:
    stale = ({*repo.manifest.files, MANIFEST} & repo.files) - set(files) if repo.manifest else set()

    def upload() -> str:
        added = [CommitOperationAdd(name, path) for name, path in files.items()]
        return api.create_commit(
            repo.id,
            [*added, *map(CommitOperationDelete, sorted(stale))],
            commit_message=message,
            repo_type=repo_type(repo.kind),
            parent_commit=repo.head,  # the Hub refuses the commit if anyone has written since the repository was read
        ).oid

    repo.head = with_or_without_xet(upload)
    repo.manifest = read_manifest(files[MANIFEST], repo.id) if MANIFEST in files else None
    repo.files = (repo.files - stale) | set(files)
