"""`diagevo filter`: the vote and the double-confidence filter, on a user's samples."""

import csv
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import pyarrow as pa

from diagevo.base.console import say, table, warn
from diagevo.base.errors import InputError
from diagevo.base.files import output_file
from diagevo.evaluation.marking import solver_question
from diagevo.method.filtering import Filter, VoteReason
from diagevo.method.grading.sandbox import reporting_abandoned
from diagevo.method.prompts import SolverPrompts
from diagevo.recipe.messages import validated
from diagevo.store.tables import MESSAGES, VOTES, write_table
from diagevo.tools.sample_columns import Reading
from diagevo.tools.samples import Sample, Samples, read_samples

if TYPE_CHECKING:
    from datasets import Dataset

_COLUMNS = {
    **dict.fromkeys(("id", "question", "pseudo_label"), pa.string()),
    **dict.fromkeys(("p1", "p2"), pa.float64()),
    "kept": pa.bool_(),
    "reason": pa.string(),
    "votes": VOTES,
    "responses": pa.list_(pa.string()),
    "prompt": MESSAGES,
}
_GOLD_COLUMNS = {"answer": pa.string(), "label_correct": pa.bool_()}


class FilterOptions(Filter, Reading):
    all: bool = False


@reporting_abandoned()
def filter_samples(samples: Samples, **settings: Any) -> "Dataset":
    """Vote on each question's responses, and return the questions that pass the double-confidence filter.

    `samples` is a path, a `Dataset` or a list of rows. `settings` are the flags of `diagevo filter`, with underscores.

        curriculum = diagevo.filter_samples(rows, p_low=0.3, answer_marker="Final answer:")
    """
    if unknown := set(settings) - set(FilterOptions.model_fields):
        raise InputError(f"{min(unknown)} is not a setting. The settings: {', '.join(FilterOptions.model_fields)}.")
    options = validated(FilterOptions, settings, {})
    columns, rows = _voted(read_samples(samples, options), options)
    from datasets import Dataset

    return Dataset(pa.Table.from_pylist([row for row in rows if options.all or row["kept"]], pa.schema(columns)))


def _voted(samples: Sequence[Sample], rule: Filter) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the output's columns, and a row for each question."""
    sizes = Counter(len(sample.responses) for sample in samples)
    if max(sizes) < 2:
        raise InputError("Every question has one response, and a vote needs several. Sample more for each question.")
    if hopeless := sum(count for size, count in sizes.items() if not rule.is_reachable(size)):
        warn(f"{hopeless:,} questions have too few responses for any vote to pass this filter.")
    rows = [_row(sample, rule) for sample in samples]
    return _COLUMNS | (_GOLD_COLUMNS if any(row["answer"] for row in rows) else {}), rows


def filter_file(source: Path, rule: FilterOptions, output: Path) -> None:
    columns, rows = _voted(read_samples(source, rule), rule)
    written = [{name: row[name] for name in columns} for row in rows if rule.all or row["kept"]]
    with output_file(output) as partial:
        _write(partial, output.suffix.lower(), columns, written)
    say(f"\nFilter: {rule.p_low} <= p1 <= {rule.p_high} and p1 >= {rule.tau} * p2\n{_summary(rows)}\n")
    say(f"Wrote {len(written):,} of {len(rows):,} questions to {output}.")
    if not any(row["kept"] for row in rows):
        warn("No question passed the filter. Change --p-low, --p-high or --tau, or see each vote with --all.")


def _row(sample: Sample, rule: Filter) -> dict[str, Any]:
    votes, gold = sample.tally, sample.question.answer
    reason = rule.rejection(votes) or "kept"
    return {
        "id": sample.id,
        "question": sample.question.asked,
        "pseudo_label": votes.label,
        "p1": votes.p1,
        "p2": votes.p2,
        "kept": reason == "kept",
        "reason": reason,
        "votes": [{"answer": answer, "count": count} for answer, count in votes.votes],
        "responses": sample.responses,
        "prompt": SolverPrompts().build("", solver_question(sample.question)).messages,
        "answer": gold or None,
        "label_correct": sample.is_same(votes.label, gold) if gold else None,
    }


def _write(path: Path, suffix: str, columns: dict[str, Any], rows: Sequence[dict[str, Any]]) -> None:
    if suffix == ".parquet":
        return write_table(path, columns, rows)
    with path.open("w", encoding="utf-8", newline="") as file:
        if suffix in (".csv", ".tsv"):
            writer = csv.writer(file, delimiter="," if suffix == ".csv" else "\t")
            writer.writerow(columns)
            for cells in map(dict.values, rows):
                writer.writerow(json.dumps(c, ensure_ascii=False) if isinstance(c, list) else c for c in cells)
        elif suffix == ".json":
            json.dump(rows, file, ensure_ascii=False, indent=2)
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)  # escaped: many readers end a line at U+2028


def _summary(rows: Sequence[dict[str, Any]]) -> str:
    groups = {reason: [row for row in rows if row["reason"] == reason] for reason in ("kept", *get_args(VoteReason))}
    lines: list[list[object]] = [["", "questions", "label equals gold"]]
    for name, group in (groups | {"all": list(rows)}).items():
        marks = [row["label_correct"] for row in group if row["answer"]]
        lines.append([name, len(group), f"{sum(marks) / len(marks):.1%}" if marks else "-"])
    return "\n".join(table([line if any(row["answer"] for row in rows) else line[:2] for line in lines]))
