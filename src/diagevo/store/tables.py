"""The Parquet tables of a round. Their schemas are fixed, so that a column of empty lists keeps its type."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from diagevo.base.errors import InputError
from diagevo.base.files import FORMAT_VERSION, check_version
from diagevo.method.candidates import Candidate, Proposal
from diagevo.method.diagnosis.diagnoser import Diagnosis
from diagevo.method.diagnosis.failures import Attempt
from diagevo.method.memory import Memory, weakest_first
from diagevo.method.problem import Problem, info_from, info_text
from diagevo.method.records import Target
from diagevo.method.transcripts import steps_of
from diagevo.method.voting import Tally
from diagevo.store.user_files.parquet import check_unpacked_size

_VERSION_KEY = b"diagevo_format_version"
_PART_BYTES = 1 << 25
_TEXT, _TEXTS = pa.string(), pa.list_(pa.string())
MESSAGES = pa.list_(pa.struct({"role": _TEXT, "content": _TEXT}))
VOTES = pa.list_(pa.struct({"answer": _TEXT, "count": pa.int64()}))

# A table of questions has each of these only if some row fills it. `passage` is what the solver sees in training.
_OPTIONAL = ("document_id", "passage", "answer", "solution", "drawn_passage", "info")
_QUESTION = {"id": _TEXT, "question": _TEXT, "mode": _TEXT, "cause_ids": _TEXTS}
_LABEL = {"pseudo_label": _TEXT, "p1": pa.float64(), "p2": pa.float64()}
_PROPOSALS = {**_QUESTION, "output": _TEXT}
_CANDIDATES = {
    **_QUESTION,
    **_LABEL,
    "kept": pa.bool_(),
    "reason": _TEXT,
    "duplicate_of": _TEXT,
    "votes": VOTES,
    "response_count": pa.int64(),
    "responses": _TEXTS,
    "output": _TEXT,
}
_ATTEMPTS = {"question_id": _TEXT, "update": pa.int64(), "response": _TEXT, "reward": pa.float64()}
_TOOL_CALLS = pa.list_(pa.struct(dict.fromkeys(("name", "call", "result"), _TEXT)))
_DIAGNOSES = dict.fromkeys(("question_id", "failed_response", "reply", "outcome", "cause_id"), _TEXT)
_RATE = {"questions": pa.int64(), **dict.fromkeys(("failure_rate", "low", "high"), pa.float64())}
_WEAKNESSES = {"cause_id": _TEXT, "description": _TEXT, **_RATE, "confirmed": pa.bool_()}
_WEAKNESSES |= {"other_failure_rate": pa.float64(), "by_votes": pa.bool_()}
_EXAMPLE = ("question", "pseudo_label", "agreeing_response", "failed_response", "divergence")
_CAUSES = {
    **dict.fromkeys(("id", "skill", "description", "state"), _TEXT),
    **dict.fromkeys(("frequency", "failures", "first_round"), pa.int64()),
    "accuracy": pa.float64(),
    "node_id": _TEXT,
    **{f"example_{name}": _TEXT for name in _EXAMPLE},
}


def write_table(path: Path, columns: dict[str, Any], rows: Iterable[dict[str, Any]]) -> None:
    pq.write_table(pa.Table.from_pylist(list(rows), _schema(columns)), path, compression="zstd")


def stream_table(
    path: Path, columns: dict[str, Any], rows: Iterable[dict[str, Any]], size_of: Callable[[dict[str, Any]], int]
) -> None:
    """Do as `write_table` does, with only a part of the rows in memory at a time."""
    with pq.ParquetWriter(path, _schema(columns), compression="zstd") as writer:
        part, size = [], 0
        for row in rows:
            part.append(row)
            if (size := size + size_of(row)) > _PART_BYTES:
                writer.write_table(pa.Table.from_pylist(part, writer.schema))
                part, size = [], 0
        writer.write_table(pa.Table.from_pylist(part, writer.schema))


def _schema(columns: dict[str, Any]) -> Any:
    return pa.schema(columns, metadata={_VERSION_KEY: str(FORMAT_VERSION)})


def is_our_table(path: Path) -> bool:
    try:
        return _VERSION_KEY in (pq.read_schema(path).metadata or {})
    except (OSError, ValueError, pa.ArrowException):  # the reader of users' files says what is wrong with it
        return False


def read_table(
    path: Path, columns: Sequence[str] | None = None, is_foreign: bool = False, optional: Collection[str] = ()
) -> Any:
    """A table that `is_foreign` may come from anyone. It may lack the `optional` ones of its `columns`."""
    try:
        if is_foreign:
            check_unpacked_size(path)
        if columns:
            present = pq.read_schema(path).names
            columns = [name for name in columns if name in present or name not in optional]
        table = pq.read_table(path, columns=columns)
    except (OSError, ValueError, LookupError, pa.ArrowException) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    version = (table.schema.metadata or {}).get(_VERSION_KEY, b"")
    check_version(int(version) if version.isdigit() else None, path)
    return table.replace_schema_metadata()


def _proposal_row(proposal: Proposal) -> dict[str, Any]:
    target, problem = proposal.target, proposal.problem
    row = {"id": proposal.id, "output": proposal.output, "question": None, "mode": target.mode, **asdict(target)}
    if problem:
        row.update(question=problem.question, answer=problem.answer, solution=problem.solution)
        row.update(drawn_passage=None if target.document_id else problem.passage, info=info_text(problem.info))
    return row


def problem_in(row: Mapping[str, Any], passages: Mapping[str, str]) -> Problem:
    """`passages` are the run's by their ids. A table does not repeat them."""
    passage = row.get("passage") or row.get("drawn_passage") or passages.get(row.get("document_id") or "")
    return Problem(row["question"], row.get("answer"), passage, row.get("solution"), info_from(row.get("info")))


def labelled_problem_in(row: Mapping[str, Any], passages: Mapping[str, str]) -> Problem:
    """Return the problem of a curriculum's row, with the label that it is trained on."""
    return replace(problem_in(row, passages), answer=row["pseudo_label"])


def _proposal(row: dict[str, Any], passages: Mapping[str, str]) -> Proposal:
    target = Target(tuple(row["cause_ids"]), row.get("document_id"), row["mode"] == "given")
    return Proposal(row["id"], target, row["output"], problem_in(row, passages) if row["question"] else None)


def _write_questions(path: Path, columns: dict[str, Any], rows: Iterable[dict[str, Any]]) -> None:
    rows = list(rows)
    filled = {name: _TEXT for name in _OPTIONAL if any(row.get(name) for row in rows)}
    write_table(path, columns | filled, rows)


def candidate_row(candidate: Candidate) -> dict[str, Any]:
    row = _proposal_row(candidate.proposal)
    row.update(
        kept=candidate.kept, reason=candidate.reason, duplicate_of=candidate.duplicate_of, responses=candidate.responses
    )
    if result := candidate.tally:
        votes = [{"answer": answer, "count": count} for answer, count in result.votes]
        row.update(
            pseudo_label=candidate.labelled.answer, p1=result.p1, p2=result.p2, votes=votes, response_count=result.total
        )
    return row


def _candidate(row: dict[str, Any], passages: Mapping[str, str]) -> Candidate:
    result = None
    if row["votes"] is not None:
        result = Tally(tuple((vote["answer"], vote["count"]) for vote in row["votes"]), row["response_count"])
    return Candidate(_proposal(row, passages), row["reason"], result, tuple(row["responses"]), row["duplicate_of"])


def write_proposals(path: Path, proposals: Iterable[Proposal]) -> None:
    _write_questions(path, _PROPOSALS, map(_proposal_row, proposals))


def read_proposals(path: Path, passages: Mapping[str, str] | None = None) -> list[Proposal]:
    return [_proposal(row, passages or {}) for row in read_table(path).to_pylist()]


def write_candidates(path: Path, candidates: Iterable[Candidate]) -> None:
    _write_questions(path, _CANDIDATES, map(candidate_row, candidates))


def read_candidates(path: Path, passages: Mapping[str, str] | None = None) -> list[Candidate]:
    return [_candidate(row, passages or {}) for row in read_table(path).to_pylist()]


def write_curriculum(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    kind = _TEXT if isinstance(rows[0]["prompt"], str) else MESSAGES
    for_trl = {name: kind for name in ("prompt", "completion") if any(name in row for row in rows)}
    _write_questions(path, _QUESTION | _LABEL | for_trl, rows)


def write_attempts(path: Path, attempts: Iterable[Attempt], had_tools: bool = False) -> None:
    """Without tools, what looks like a call is only the model's text."""

    def row(attempt: Attempt) -> dict[str, Any]:
        steps = steps_of(attempt.response) if had_tools else []
        return asdict(attempt) | {"tool_calls": [{"name": each.name, **each._asdict()} for each in steps]}

    write_table(path, _ATTEMPTS | {"tool_calls": _TOOL_CALLS}, map(row, attempts))


def read_attempts(path: Path) -> list[Attempt]:
    return [Attempt(**row) for row in read_table(path, list(_ATTEMPTS)).to_pylist()]


def write_diagnoses(path: Path, diagnoses: Iterable[Diagnosis]) -> None:
    write_table(path, _DIAGNOSES, map(asdict, diagnoses))


def write_weaknesses(path: Path, memory: Memory) -> None:
    """Write what the memory's own round has measured."""
    rows = (
        {"cause_id": cause.id, "description": cause.description, "questions": 0, "confirmed": False}
        | (cause.measured.model_dump() if cause.measured else {})
        for cause in weakest_first(memory.causes)
    )
    write_table(path, _WEAKNESSES, rows)


def write_causes(path: Path, memory: Memory) -> None:
    """Write the memory as a flat table, with the latest measured accuracy and the latest example of each cause."""
    skills = {node.id: node.label for node in memory.nodes}
    rows = (
        {
            **cause.model_dump(exclude={"evidence", "history"}),
            "skill": skills[cause.node_id],
            "failures": sum(record.failures for record in cause.history),
            "first_round": min((record.round for record in cause.history), default=None),
            "accuracy": next((each.accuracy for each in reversed(cause.history) if each.accuracy is not None), None),
            **{f"example_{name}": getattr(last, name) for last in cause.evidence[-1:] for name in _EXAMPLE},
        }
        for cause in memory.causes
    )
    write_table(path, _CAUSES, rows)
