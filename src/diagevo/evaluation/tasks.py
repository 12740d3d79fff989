"""Works out which tasks the settings name and where each one's questions are, and loads them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from diagevo.base.errors import InputError
from diagevo.base.files import bundled_folder
from diagevo.evaluation.benchmarks import BENCHMARKS, Benchmark, Protocol
from diagevo.recipe.evaluation import Evaluation, benchmark_named
from diagevo.store.user_files.columns import Columns
from diagevo.store.user_files.options import Options
from diagevo.store.user_files.questions import Question, read_question
from diagevo.store.user_files.rows import Row
from diagevo.store.user_files.sources import Rows, data_name, format_of, is_hub_id


@dataclass(frozen=True)
class EvaluationTask:
    name: str
    benchmark: Benchmark | None  # None for a user's own questions
    file: Path | None  # None for the benchmark's copy on the Hub
    protocol: Protocol
    columns: Columns = field(default_factory=Columns)
    split: str | None = None
    subset: str | None = None

    @cached_property
    def _rows(self) -> list[Row]:
        if not self.file:
            return self._hub_rows()
        rows = list(source := Rows(self.file, self.columns.is_header, self.split, self.subset, usual_split="test"))
        source.warn_of_left_out()
        return rows

    @cached_property
    def _found(self) -> Columns:
        return self.columns.found_in(self._rows, self._source)

    @cached_property
    def questions(self) -> list[Question]:
        found = [read_question(row, self._found, self.benchmark.kind if self.benchmark else None) for row in self._rows]
        # A file of samples repeats a question for each of its responses.
        has_samples = {"response", "responses", "output", "completion"} & set(self._rows[0].cells)
        return list(dict.fromkeys(found)) if has_samples and not self.benchmark else found

    @property
    def _source(self) -> str:
        return str(self.file or (self.benchmark and self.benchmark.repo))

    def describe(self) -> str:
        count, found = len(self.questions), self._found
        marked = "marked by the task" if found.for_checker else f"answer: {found.answer}"
        columns = f"question: {' + '.join(found.question)}; {marked}"
        return f"{self.name}: {count:,} questions from {self._source} ({columns})"

    def _hub_rows(self) -> list[Row]:
        from datasets import load_dataset
        from datasets.exceptions import DatasetsError

        assert self.benchmark
        try:
            dataset = load_dataset(self.benchmark.repo, self.benchmark.subset, split=self.benchmark.split)
        except (OSError, ValueError, DatasetsError) as error:
            raise InputError(
                f"{self.name}: {self._source} cannot be loaded from the Hub: {str(error).rstrip('.')}. "
                f"To use a local copy, give it as data: {self.name}=FILE."
            ) from None
        return [Row.of(f"{self._source}, row {number}", row) for number, row in enumerate(dataset, 1)]


@dataclass(frozen=True)
class HeldOutTask(EvaluationTask):
    given: Sequence[Question] = ()

    @cached_property
    def questions(self) -> list[Question]:
        return list(self.given)

    def describe(self) -> str:
        return f"{self.name}: {len(self.given):,} held-out problems from {self.file}"


def resolve(settings: Evaluation, for_checker: bool = False) -> list[EvaluationTask]:
    """Return the tasks. An entry of `data` is a folder of copies, TASK=FILE, a task's copy or a task of its own."""
    folders, named, loose = _sort_entries(settings.data)
    benchmarks = list(settings.tasks)
    for file in loose:
        if benchmark_named(data_name(file)) in benchmarks:
            _add(named, benchmark_named(data_name(file)), file)
        elif len(benchmarks) == len(settings.data) == 1:
            _add(named, benchmarks[0], file)
        else:  # a file that only bears a benchmark's name is scored as that benchmark
            _add(named, benchmark_named(data_name(file)) or data_name(file), file)
    for folder in folders:
        wanted = [name for name in settings.tasks or BENCHMARKS if name not in named]
        found = [(name, file) for file in _copies(folder) if (name := benchmark_named(data_name(file))) in wanted]
        if not found and wanted:
            names = ", ".join(f"{name}.jsonl" for name in wanted)
            raise InputError(f"{folder} holds none of {names}. To use another file, give it as TASK=FILE.")
        for name, file in found:
            _add(named, name, file)
    columns = Columns(settings.question_columns, settings.answer_column, Options(settings.first_option))
    # Columns that the user names are those of the user's own files, if there are any.
    has_own = any(name not in BENCHMARKS for name in named)
    tasks = []
    for name in dict.fromkeys([*benchmarks, *named]):
        benchmark = BENCHMARKS.get(name)
        task = EvaluationTask(
            name, benchmark, named.get(name), (benchmark.protocol if benchmark else Protocol()).with_changes(settings)
        )
        is_meant = not benchmark or (name in named and not has_own)
        if is_meant:
            own = replace(columns, for_checker=for_checker and not benchmark)
            task = replace(task, columns=own, split=settings.split, subset=settings.subset)
        tasks.append(task)
    return tasks


def _copies(folder: Path) -> list[Path]:
    return [file for file in sorted(folder.iterdir()) if format_of(file) and benchmark_named(data_name(file))]


def _sort_entries(entries: Sequence[str]) -> tuple[list[Path], dict[str, Path], list[Path]]:
    folders: list[Path] = []
    named: dict[str, Path] = {}
    loose: list[Path] = []
    for entry in entries:
        path = Path(entry).expanduser()
        if path.is_dir() and _copies(path):
            folders.append(path)
        elif not path.exists() and (match := re.fullmatch(r"([\w-]+)=(.+)", entry)):
            _add(named, benchmark_named(match[1]) or match[1], Path(match[2]).expanduser())
        elif path.exists() or path.suffix or is_hub_id(path):
            loose.append(path)
        elif (bundled := bundled_folder("recipes") / "questions" / f"{entry}.jsonl").is_file():
            loose.append(bundled)
        else:
            raise InputError(f"{path} is neither a file, a folder nor the id of a data set on the Hub.")
    return folders, named, loose


def _add(files: dict[str, Path], name: str | None, file: Path) -> None:
    name = re.sub(r"[^\w-]+", "_", name or "")  # it names a file, and lighteval gives , | : and @ a meaning
    if files.setdefault(name, file) != file:
        raise InputError(f"{files[name]} and {file} are both the task {name!r}. Give each as NAME=FILE.")
