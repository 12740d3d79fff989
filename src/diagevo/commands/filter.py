"""`diagevo filter`: the vote and the double-confidence filter, on a user's samples."""

import csv
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import pyarrow as pa

from diagevo.base.console import say, table, warn
from diagevo.base.errors import InputError
from diagevo.base.files import output_file
from diagevo.commands.samples import Reading, Sample, Samples, stream_samples
from diagevo.method.filtering import Filter, VoteReason
from diagevo.method.pool import fate_of
from diagevo.method.voting import Tally, with_label
from diagevo.recipe.messages import validated
from diagevo.recipe.reading import RecipeSource, recipe_without_training
from diagevo.recipe.rules import Rules
from diagevo.recipe.schema import Recipe
from diagevo.store.tables import MESSAGES, VOTES, stream_table
from diagevo.store.user_files.sheets import as_spreadsheet_text
from diagevo.tasks.grading.sandbox import reporting_abandoned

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

# Of questions, by their reason and by whether their label equals the gold one.
Counts = Counter[tuple[str, bool | None]]


class FilterOptions(Filter, Reading):
    all: bool = False


@reporting_abandoned()
def filter_samples(samples: Samples, recipe: RecipeSource | None = None, **settings: Any) -> "Dataset":
    """Vote on each question's responses, and return the questions that pass the double-confidence filter.

    `samples` is a path, a `Dataset` or a list of rows. `settings` are the flags of `diagevo filter`, with underscores.
    `recipe` gives the task, the labels, the filter and the prompt; the default is the paper's.

        curriculum = diagevo.filter_samples(rows, p_low=0.3, answer_marker="Final answer:")
    """
    if unknown := set(settings) - set(FilterOptions.model_fields):
        raise InputError(f"{min(unknown)} is not a setting. The settings: {', '.join(FilterOptions.model_fields)}.")
    paths = {name: os.fspath(value) for name, value in settings.items() if isinstance(value, os.PathLike)}
    options = validated(FilterOptions, settings | paths, {})
    columns, rows = _voted(samples, options, _with_flags(recipe_without_training(recipe), options), Counter())
    from datasets import Dataset

    return Dataset(pa.Table.from_pylist(list(rows), pa.schema(columns)))


def _with_flags(recipe: Recipe, options: FilterOptions) -> Recipe:
    flags = options.model_dump(include=options.model_fields_set & set(Filter.model_fields))
    return recipe.model_copy(update={"filter": validated(type(recipe.filter), recipe.filter.model_dump() | flags, {})})


def _voted(
    source: Samples, reading: FilterOptions, recipe: Recipe, counts: Counts
) -> tuple[dict[str, Any], Iterator[dict[str, Any]]]:
    """Return the output's columns and its rows. `counts` is whole once those are read."""
    samples, has_gold = stream_samples(source, reading, recipe)
    rules = Rules(recipe)
    columns = _COLUMNS | (_GOLD_COLUMNS if has_gold else {}) | ({"info": pa.string()} if recipe.task else {})

    def rows() -> Iterator[dict[str, Any]]:
        sizes: Counter[int] = Counter()
        for sample in samples:
            row = _row(sample, rules, recipe.trusts_answers)
            sizes[len(sample.responses)] += 1
            counts.update((group, row["label_correct"]) for group in (row["reason"], "all"))
            if reading.all or row["kept"]:
                yield {name: row[name] for name in columns}
        if max(sizes) < 2:
            raise InputError(
                "Every question has one response, and a vote needs several. Sample more for each question."
            )
        hopeless = sum(count for size, count in sizes.items() if not recipe.filter.is_reachable(size))
        if hopeless and not recipe.has_plugin("filter.rule"):
            warn(f"{hopeless:,} questions have too few responses for any vote to pass this filter.")

    return columns, rows()


def filter_file(source: Path, options: FilterOptions, recipe: Recipe, output: Path) -> None:
    counts: Counts = Counter()
    recipe = _with_flags(recipe, options)
    columns, rows = _voted(source, options, recipe, counts)
    with output_file(output) as partial:
        _write(partial, output.suffix.lower(), columns, rows)
    rule = recipe.filter
    window = f"{rule.p_low} <= p1 <= {rule.p_high} and p1 >= {rule.tau} * p2"
    say(f"\nFilter: {rule.rule if recipe.has_plugin('filter.rule') else window}\n{_summary(counts)}\n")
    kept, total = _size(counts, "kept"), _size(counts, "all")
    say(f"Wrote {total if options.all else kept:,} of {total:,} questions to {output}.")
    if not kept:
        warn("No question passed the filter. Change --p-low, --p-high or --tau, or see each vote with --all.")


def _row(sample: Sample, rules: Rules, trusts_answer: bool) -> dict[str, Any]:
    votes, gold = sample.votes(trusts_answer), sample.question.answer
    reason = fate_of(sample.problem, votes, rules.filter)
    votes = votes or Tally((), len(sample.responses))
    label = with_label(sample.problem, votes).answer
    return {
        "id": sample.id,
        "question": sample.question.asked,
        "pseudo_label": label,
        "p1": votes.p1,
        "p2": votes.p2,
        "kept": reason == "kept",
        "reason": reason,
        "votes": [{"answer": answer, "count": count} for answer, count in votes.votes],
        "responses": sample.responses,
        "prompt": rules.task.solver_prompt(sample.problem).messages,
        "info": sample.question.info,
        "answer": gold or None,
        "label_correct": sample.is_same(label, gold) if gold and not sample.is_checked else None,
    }


def _write(path: Path, suffix: str, columns: dict[str, Any], rows: Iterable[dict[str, Any]]) -> None:
    if suffix == ".parquet":
        return stream_table(path, columns, rows, size_of=lambda row: sum(map(len, row["responses"])) + 1000)
    with path.open("w", encoding="utf-8", newline="") as file:
        if suffix in (".csv", ".tsv"):
            writer = csv.writer(file, delimiter="," if suffix == ".csv" else "\t")
            writer.writerow(columns)
            writer.writerows(map(_csv_cell, row.values()) for row in rows)
        elif suffix == ".json":
            file.write("[")
            file.writelines(
                ",\n"[not place :] + json.dumps(row, ensure_ascii=False, indent=2) for place, row in enumerate(rows)
            )
            file.write("\n]\n")
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)  # escaped: many readers end a line at U+2028


def _csv_cell(value: object) -> object:
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value
    return as_spreadsheet_text(text) if isinstance(text, str) else text


def _size(counts: Counts, group: str) -> int:
    return sum(counts[group, mark] for mark in (True, False, None))


def _summary(counts: Counts) -> str:
    lines: list[list[object]] = [["", "questions", "label equals gold"]]
    reasons = dict.fromkeys(("kept", *get_args(VoteReason), *(reason for reason, _ in counts if reason != "all")))
    for group in (*reasons, "all"):
        marked = counts[group, True] + counts[group, False]
        lines.append([group, _size(counts, group), f"{counts[group, True] / marked:.1%}" if marked else "-"])
    has_gold = counts["all", None] < _size(counts, "all")
    return "\n".join(table([line if has_gold else line[:2] for line in lines]))
