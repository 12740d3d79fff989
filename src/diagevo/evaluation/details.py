"""The table of a task's questions, responses and marks."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from diagevo.base.files import replacing
from diagevo.store.tables import read_table, write_table

_TEXTS, _MARKS = pa.list_(pa.string()), pa.list_(pa.bool_())
_COLUMNS = {
    "id": pa.int64(),
    **dict.fromkeys(("question", "answer", "kind"), pa.string()),
    **dict.fromkeys(("responses", "finishes", "extracted"), _TEXTS),
    "correct": _MARKS,
    "majority_correct": pa.bool_(),
    "judge": pa.string(),
    "judged_correct": _MARKS,
}


@dataclass(frozen=True)
class Detail:
    id: int  # the question's position in its source, from 0
    question: str
    answer: str
    kind: str
    responses: list[str]
    finishes: list[str]
    extracted: list[str | None]
    correct: list[bool]
    majority_correct: bool
    judge: str | None = None
    judged_correct: list[bool | None] | None = None  # None in it: the judge gave no verdict

    @property
    def for_judge(self) -> list[bool]:
        """Whether a judge is asked about each response. It sees only rejected mathematical answers."""
        marks = zip(self.extracted, self.correct, strict=True)
        return [self.kind == "math" and answer is not None and not correct for answer, correct in marks]


def write_details(path: Path, details: Sequence[Detail]) -> None:
    with replacing(path) as partial:
        write_table(partial, _COLUMNS, map(asdict, details))


def is_details(path: Path) -> bool:
    try:
        return path.suffix == ".parquet" and pq.read_schema(path).equals(pa.schema(_COLUMNS))
    except (OSError, pa.ArrowException):  # the reader of users' files says what is wrong with it
        return False


def read_details(path: Path) -> list[Detail]:
    return [Detail(**row) for row in read_table(path).to_pylist()]
