"""Writes a run's releases as folders: `DIR/round-001/solver` holds what the solver's repository does at that tag."""

import shutil
from pathlib import Path

from diagevo.base.console import say, warn
from diagevo.base.errors import InputError
from diagevo.base.files import MANIFEST, flush_to_disk, write_json
from diagevo.publishing.artifact import assemble, only_publisher
from diagevo.publishing.cards import Sibling
from diagevo.publishing.rounds import Releasable
from diagevo.store.records import BEST, read_best
from diagevo.store.release import KINDS, read_manifest
from diagevo.store.run_directory import RunDirectory, round_name


def publish_to_folder(source: Releasable, root: Path) -> None:
    if RunDirectory(root).exists():
        raise InputError(f"{root} is a run directory. Choose another --to-dir.")
    try:
        root.mkdir(parents=True, exist_ok=True)
        with only_publisher(root / ".publishing"):
            _check_owner(source, root)
            for number in source.rounds:
                is_new = _write_round(source, number, root)
                say(f"{round_name(number)}: {'written' if is_new else 'already written, and left as it is'}")
            _name_best(source, RunDirectory(root))
    except OSError as error:
        raise InputError(f"{error.filename or root} cannot be written: {error.strerror}.") from None
    say(f"The folders are in {root}.")


def _name_best(source: Releasable, folders: RunDirectory) -> None:
    """Folders have no `main`, so a file names their best round."""
    best = source.best_up_to(max(folders.rounds(), default=0))
    if best:
        write_json(folders.root / BEST, best.model_dump())
    elif read_best(folders):
        (folders.root / BEST).unlink()
    say(f"The best is {best}." if best else "No validation questions have measured the gain of these rounds.")


def _check_owner(source: Releasable, root: Path) -> None:
    for folder in (folder for kind in KINDS for folder in root.glob(f"round-*/{kind}")):
        manifest = read_manifest(folder / MANIFEST, str(folder)) if (folder / MANIFEST).is_file() else None
        if not (manifest and source.owns(manifest, manifest.kind)):
            raise InputError(f"{folder} does not come from this run, so nothing is written. Choose another --to-dir.")


def _write_round(source: Releasable, number: int, root: Path) -> bool:
    tag, on_disk, partial = round_name(number), source.kinds_on_disk(number), root / ".publishing"
    due = [kind for kind in on_disk if not (root / tag / kind).exists()]
    whole = [kind for kind in source.kinds if kind in due or (root / tag / kind).exists()]
    if left_out := [kind for kind in source.kinds if kind not in whole]:
        warn(f"{tag} has no {' and no '.join(left_out)}: deleted from the run.")
    siblings = {kind: Sibling(f"{tag}/{kind}", on_hub=False) for kind in whole}
    for kind in due:
        for name, path in assemble(source, number, kind, siblings, partial).items():
            if path != partial / name:
                (partial / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, partial / name)
            flush_to_disk(partial / name)
        (root / tag).mkdir(exist_ok=True)
        partial.rename(root / tag / kind)
    return bool(due)
