"""Assembles the files of one artifact of one round."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from diagevo.base.console import say
from diagevo.base.errors import InputError
from diagevo.base.files import MANIFEST, RECIPE, sha256, write_json, write_text
from diagevo.publishing.cards import Sibling, render_card
from diagevo.publishing.private_text import public_curriculum, public_memory
from diagevo.publishing.redaction import Redactor, public_recipe
from diagevo.publishing.rounds import Releasable
from diagevo.recipe.reading import RELEASED, dump_recipe
from diagevo.store.provenance import Provenance
from diagevo.store.records import read_memory
from diagevo.store.release import ADAPTER, CARD, CAUSES, IN_ROUND, Kind, Manifest, repo_type
from diagevo.store.run_directory import MEMORY, StoredFile
from diagevo.store.sources import find_artifact
from diagevo.store.tables import write_causes


@contextmanager
def only_publisher(scratch: Path) -> Iterator[None]:
    """Keep other processes out of the `scratch` folder, and delete it at the end."""
    lock = FileLock(scratch.with_name(f"{scratch.name}.lock"))
    try:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            say(f"Waiting for the other process that is publishing in {scratch.parent}.")
            lock.acquire()
    except OSError as error:
        raise InputError(f"Publishing needs to write in {scratch.parent}: {error.strerror}.") from None
    try:
        yield
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        lock.release()


def assemble(
    source: Releasable, number: int, kind: Kind, siblings: Mapping[Kind, Sibling], scratch: Path
) -> dict[str, Path]:
    """Return each file by its name in the artifact. Files that the run does not have are written to `scratch`."""
    stored = find_artifact(source.run.root, kind, number)
    files = {name: stored.verified(name) for name in stored.files}
    known = {files[name]: file for name, file in stored.files.items()}  # weights take minutes to hash
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    provenance, redactor, withheld = Provenance(source.run, source.recipe), Redactor(source.recipe, source.run.root), 0
    if repo_type(kind) == "model":
        if source.weights == "bf16" or (source.recipe.lora and source.weights == "fp32"):
            adapter = {ADAPTER + name: path for name, path in files.items() if source.recipe.lora}
            files = {**_whole_model(source, source.run.path(number, kind), scratch), **adapter}
    elif provenance.kinds:
        name, write = IN_ROUND[kind], public_curriculum if kind == "curriculum" else public_memory
        withheld, files[name] = write(provenance, number, files[name], scratch / name), scratch / name
    files = {name: redactor.file(path, scratch / name, source.base.repo) for name, path in files.items()}
    if kind == "memory":
        files[CAUSES] = scratch / CAUSES
        write_causes(files[CAUSES], read_memory(files[MEMORY]))

    recipe = public_recipe(source.recipe, redactor, bool(source.started.get("repo")), source.patient)
    files[RECIPE] = scratch / RECIPE
    write_text(files[RECIPE], dump_recipe(recipe) + (f"{RELEASED}: true\n" if recipe.plugins else ""))
    listed = {
        name: known.get(path) or StoredFile(sha256=sha256(path), size=path.stat().st_size)
        for name, path in sorted(files.items())
    }
    best = source.best_up_to(number)
    manifest = Manifest(
        kind=kind,
        round=number,
        lineage=dict(stored.lineage),
        files=listed,
        private=provenance.kinds,
        withheld=withheld,
        base_model=stored.base_model,
        best=best.round if best else None,
    )
    write_json(scratch / MANIFEST, manifest.model_dump(mode="json", exclude_none=True))
    write_text(scratch / CARD, render_card(source, manifest, files, recipe, siblings, redactor))
    return {**files, MANIFEST: scratch / MANIFEST, CARD: scratch / CARD}


def _whole_model(source: Releasable, checkpoint: Path, scratch: Path) -> dict[str, Path]:
    """An adapter is merged in: transformers cannot load one by tag, as it looks for the same tag in the base model."""
    from diagevo.models.loading import save_whole

    save_whole(source.recipe.model, checkpoint, scratch, source.run.base_model, in_bf16=source.weights == "bf16")
    return {path.relative_to(scratch).as_posix(): path for path in scratch.rglob("*") if path.is_file()}
