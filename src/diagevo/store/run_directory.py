"""The run directory: where each file lies, and the records that say which stages are complete."""

import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel

from diagevo.base.errors import InputError
from diagevo.base.files import MARKER, RECIPE, flush_to_disk, read_json, read_record, sha256, write_json
from diagevo.recipe import migrations

CHALLENGER, SOLVER = "challenger", "solver"
PROPOSALS, CANDIDATES, CURRICULUM = "proposals.parquet", "candidates.parquet", "curriculum.parquet"
ATTEMPTS, DIAGNOSES = "attempts.parquet", "diagnoses.parquet"
WEAKNESSES = "weaknesses.parquet"  # each cause's failure rate
SCORED = "scored.parquet"  # the questions that trained the challenger, with their votes
HELD_OUT = "held_out.parquet"  # the problems that the run's first vote set aside, with their labels
CLOSED_BOOK = "closed_book.parquet"  # the solver's responses to kept questions, without their passages
TEXTS = "texts.parquet"  # what the supervised step learns from documents, beside the curriculum
MEMORY, METRICS = "memory.json", "metrics.json"
REPORT = "report.html"
PRUNED = "pruned.json"  # says that a round's models are gone on purpose
SET_ASIDE = "set_aside.json"  # says that a round's solver is not built on, and names the round whose solver is
MODEL = "model"  # the run's result
FETCH = "fetch"  # the record of what a run started from

_LOCK = ".lock"
_SECONDS_TO_WAIT_FOR_LOCK = 2  # `is_in_use` holds it for an instant, and so does a run that has just been stopped


class StoredFile(BaseModel):
    sha256: str
    size: int


class StageRecord(BaseModel):
    """Written last, so a stage is complete when its record exists. Paths are relative to the run directory."""

    settings: Annotated[dict[str, Any], AfterValidator(migrations.recorded_sections)]
    inputs: dict[str, StoredFile]
    outputs: dict[str, StoredFile]
    plugins: dict[str, str] = {}  # by recipe key, the copy in `plugins/` that the stage ran
    sources: dict[str, str] = {}  # by recipe section, the hash of the user's material in `sources/`
    versions: dict[str, str]
    stats: dict[str, Any]


class _SetAside(BaseModel):
    best: int


def round_name(number: int) -> str:
    return f"round-{number:03d}"


def seed_folder(root: Path, seed: int) -> Path:
    return root / f"seed-{seed}"


def seed_runs(root: Path) -> list[Path]:
    """Return the runs that `--seeds` has made in a folder, in the order of their seeds."""
    found = (marker.parent for marker in root.glob(f"seed-*/{MARKER}"))
    return sorted(found, key=lambda folder: (len(folder.name), folder.name))


def runs_in(source: str | Path) -> list[Path]:
    """A folder of seeds stands for its runs, unless it is a run itself."""
    root = Path(source).expanduser()
    return [root] if (root / MARKER).is_file() else seed_runs(root) or [root]


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other runs out of it."""
    from filelock import FileLock, Timeout  # slow to import, and `--help` imports this module

    lock = FileLock(folder / _LOCK)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=_SECONDS_TO_WAIT_FOR_LOCK)
    except Timeout:
        raise InputError(f"Another run is using {folder}. Wait for it, or choose another output directory.") from None
    except OSError as error:
        raise InputError(f"{folder} cannot be used as the output directory: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


class RunDirectory:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.audits, self.evaluations, self.logs = root / "audit", root / "eval", root / "logs"
        self.plugins, self.sources = root / "plugins", root / "sources"

    def path(self, number: int, name: str) -> Path:
        return self.root / round_name(number) / name

    def round_before(self, number: int, name: str) -> int:
        """Return the round whose challenger, solver or memory this round starts from. 0 is the untrained model."""
        if name == SOLVER and (note := read_record(self.path(number - 1, SET_ASIDE), _SetAside, "names no round.")):
            return note.best
        return number - 1

    def solver_rounds(self, number: int) -> list[int]:
        """Return the rounds whose training went into this round's solver."""
        return [*self.solver_rounds(self.round_before(number, SOLVER)), number] if number > 0 else []

    @property
    def held_out(self) -> Path | None:
        return min(self.root.glob(f"round-*/{HELD_OUT}"), default=None)

    @property
    def base_model(self) -> str | None:
        """The fingerprint of the weights that the run's LoRA adapters belong to."""
        return read_json(self.root / MARKER).get("base_model") if self.exists() else None

    def exists(self) -> bool:
        return (self.root / MARKER).is_file()

    @classmethod
    def existing(cls, source: str | Path) -> "RunDirectory":
        run = cls(Path(source).expanduser())
        if not run.exists() and (seeds := seed_runs(run.root)):
            raise InputError(f"{source} holds a run for each seed. Name one, such as {seeds[0]}.")
        if not run.exists():
            raise InputError(f"{source} is not a run directory: it has no {MARKER}.")
        read_json(run.root / MARKER)
        return run

    @property
    def continuing_flag(self) -> str:
        return "--set " + shlex.quote(f"start.run={self.root}")

    @staticmethod
    def scores_name(number: int) -> str:
        """Return the name of the folder with a round's scores. Round 0 is the untrained model."""
        return round_name(number) if number else "untrained"

    def scores_folder(self, number: int) -> Path:
        return self.evaluations / self.scores_name(number)

    def rounds(self) -> list[int]:
        names = (re.fullmatch(r"round-([0-9]+)", path.name) for path in self.root.glob("round-*"))
        return sorted(int(name[1]) for name in names if name)

    def rounds_with_curriculum(self, only: int | None = None) -> list[int]:
        found = [each for each in self.rounds() if self.path(each, CURRICULUM).is_file() and only in (None, each)]
        if not found:
            raise InputError(f"{self.root} has no curriculum" + (" yet." if only is None else f" of round {only}."))
        return found

    def fetch_record(self) -> "tuple[int, StageRecord] | None":
        """Return the round that received what the run started from, and the record of that."""
        for number in self.rounds():
            if record := self.record(number, FETCH):
                return number, record
        return None

    def check_usable(self) -> None:
        if self.exists():
            read_json(self.root / MARKER)
        elif self.root.is_file():
            raise InputError(f"{self.root} cannot be used as the output directory: it is a file.")
        elif (self.root / RECIPE).exists() or self.rounds():
            raise InputError(
                f"{self.root} is not a run directory (it has no {MARKER}), and a run would overwrite its "
                f"{RECIPE} or round folders. Choose another --output-dir."
            )

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Make or open the directory, and keep other runs out of it."""
        self.check_usable()
        with exclusive(self.root):
            if not self.exists():
                write_json(self.root / MARKER, {})
            self._sweep()
            yield

    def _sweep(self) -> None:
        """Delete what a kill left behind and no later attempt will use."""
        for pattern in ("", "sources/", "round-*/", "round-*/stages/", "round-*/*.unfinished/"):
            for file in self.root.glob(f"{pattern}.*.partial"):
                file.unlink(missing_ok=True)
        for number in self.rounds():
            for folder in self.path(number, "").glob("*.unfinished"):
                if self._record_path(number, folder.stem).exists():
                    shutil.rmtree(folder)

    def unfinished(self, number: int, stage: str) -> Path:
        return self.path(number, f"{stage}.unfinished")

    def unfinished_bytes(self) -> int:
        folders = [*self.root.glob("round-*/*.unfinished"), *self.root.glob("round-*/*.partial")]
        return sum(file.stat().st_size for folder in folders for file in folder.rglob("*") if file.is_file())

    def is_in_use(self) -> bool | None:
        """Return whether a run has claimed the directory, or None if that cannot be told, as when it is read-only."""
        from filelock import FileLock, Timeout

        if not (self.root / _LOCK).exists():
            return False
        try:
            with FileLock(self.root / _LOCK, blocking=False):
                return False
        except Timeout:
            return True
        except OSError:
            return None

    def _record_path(self, number: int, stage: str) -> Path:
        return self.path(number, f"stages/{stage}.json")

    def record(self, number: int, stage: str) -> StageRecord | None:
        fault = "is not a stage record. Restore it, or delete it to redo the stage."
        return read_record(self._record_path(number, stage), StageRecord, fault)

    def records(self, number: int) -> dict[str, StageRecord]:
        names = sorted(path.stem for path in self._record_path(number, "").parent.glob("[!.]*.json"))
        return {name: record for name in names if (record := self.record(number, name))}

    def _partial(self, number: int, stage: str) -> Path:
        return self.path(number, f"{stage}.partial")

    def begin(self, number: int, stage: str) -> Path:
        """Return an empty folder for the stage to write in."""
        self._record_path(number, stage).unlink(missing_ok=True)
        partial = self._partial(number, stage)
        if partial.exists():
            shutil.rmtree(partial)
        partial.mkdir(parents=True)
        return partial

    def commit(self, number: int, stage: str, **record: Any) -> None:
        """Move what the stage wrote into its round, then write its record."""
        partial, outputs = self._partial(number, stage), {}
        for file in sorted(path for path in partial.rglob("*") if path.is_file()):
            flush_to_disk(file)
            name = f"{round_name(number)}/{file.relative_to(partial).as_posix()}"
            outputs[name] = StoredFile(sha256=sha256(file), size=file.stat().st_size)
        for entry in sorted(partial.iterdir()):
            flush_to_disk(entry)
            destination = self.path(number, entry.name)
            if destination.is_dir():  # left by a commit that was killed
                shutil.rmtree(destination)
            entry.replace(destination)
        partial.rmdir()
        flush_to_disk(partial.parent)
        write_json(self._record_path(number, stage), StageRecord(outputs=outputs, **record).model_dump())
        shutil.rmtree(self.unfinished(number, stage), ignore_errors=True)
