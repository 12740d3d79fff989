"""A run's copy of the user's questions and of the passages of the documents. The stages read only this copy."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from diagevo.base.files import replacing
from diagevo.method.problem import ALIASES, Problem, info_from
from diagevo.method.questions import duplicate_key
from diagevo.store.tables import is_our_table, read_table, stream_table

TEST_QUESTIONS = "test_questions"  # stored like a section; the id of each is its task
_COLUMNS = dict.fromkeys(("id", "text", "answer", "solution", "info"), pa.string())


class Item(NamedTuple):
    """A question or a passage."""

    id: str  # of a passage, which says where in the user's documents it stands
    text: str
    answer: str | None = None
    solution: str | None = None
    info: str | None = None  # as JSON

    def problem(self, trusts_answer: bool) -> Problem:
        if trusts_answer:
            return Problem(self.text, self.answer, solution=self.solution, info=info_from(self.info))
        return Problem(self.text, info={key: value for key, value in info_from(self.info).items() if key != ALIASES})


class Material:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, section: str) -> Path:
        return self.folder / f"{section}.parquet"

    def write(self, section: str, items: Iterable[Item]) -> None:
        with replacing(self.path(section)) as partial:
            stream_table(
                partial,
                _COLUMNS,
                (item._asdict() for item in items),
                lambda row: len(row["text"]) + len(row["info"] or ""),
            )

    def items(self, section: str, may_lack: bool = False) -> list[Item]:
        if may_lack and not self.path(section).exists():
            return []
        return list(map(Item, *(column.to_pylist() for column in read_table(self.path(section)).columns)))

    def is_by_first_release(self, section: str) -> bool:
        """That release lost or merged parts of a file, so the same file may now read differently."""
        return is_our_table(self.path(section)) and "info" not in pq.read_schema(self.path(section)).names

    def _column(self, section: str, name: str) -> Any:
        return read_table(self.path(section), [name])[0].to_pylist()

    @cached_property
    def questions(self) -> list[str]:
        return self._column("questions", "text")

    @cached_property
    def question_keys(self) -> set[str]:
        return set(map(duplicate_key, self.questions))

    @cached_property
    def passages(self) -> dict[str, str]:
        if not self.path("documents").exists():
            return {}
        return dict(zip(self._column("documents", "id"), self._column("documents", "text"), strict=True))
