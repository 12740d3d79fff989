"""Writes the table as Markdown, CSV or LaTeX. The names of runs and tasks stay text in each."""

import csv
import io
import re
from collections.abc import Callable

from diagevo.commands.table.scores import Cell, Line, Table
from diagevo.evaluation.display import percent
from diagevo.store.user_files.sheets import as_spreadsheet_text

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # at the start of a row, these would belong to the line break
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def _one_line(text: str) -> str:
    return "".join(sign if sign.isprintable() else " " for sign in text)


def _caption(table: Table) -> str:
    return (
        "Accuracy in percent, as the mean and the standard deviation over seeds. Then the difference from "
        f"{table.against} in points, with a 95 % interval over seeds and questions. Tokens are those that one run's "
        "models wrote, without evaluation."
    )


def _score(cell: Cell | None, plus_minus: str) -> str:
    if cell is None:
        return "-"
    return f"{100 * cell.mean:.1f}" + ("" if cell.deviation is None else f" {plus_minus} {100 * cell.deviation:.1f}")


def _difference(cell: Cell | None) -> str:
    return percent(cell.difference, "+") if cell and cell.difference else ""


def _cells(line: Line, name: str, scores: list[str]) -> list[str]:
    return [name, str(line.seeds), line.rounds, *scores, f"{line.tokens:,.0f}"]


def markdown(table: Table) -> str:
    def text(name: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(name))

    rows = [["Recipe", "Seeds", "Round", *map(text, table.columns), "Tokens"]]
    rows.append(["---", *["---:"] * (len(rows[0]) - 1)])
    for line in table.lines:
        scores = [", ".join(filter(None, (_score(cell, "±"), _difference(cell)))) for cell in line.cells]
        rows.append(_cells(line, text(line.name), scores))
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", text(_caption(table))])


def latex(table: Table) -> str:
    def text(name: str) -> str:
        return _one_line(name).translate(str.maketrans(_LATEX))

    def row(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    header = ["Recipe", "Seeds", "Round", *map(text, table.columns), "Tokens"]
    lines = [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\hline", row(header), r"\hline"]
    for line in table.lines:
        lines.append(row(_cells(line, text(line.name), [_score(cell, r"$\pm$") for cell in line.cells])))
        changes = [re.sub(r"[-+][\d.]+", r"$\g<0>$", _difference(cell)) for cell in line.cells]
        if any(changes):
            lines.append(row(["", "", "", *(change and rf"{{\scriptsize {change}}}" for change in changes), ""]))
    body = [*lines, r"\hline", r"\end{tabular}", rf"\caption{{{text(_caption(table))}}}"]
    return "\n".join([r"\begin{table}", r"\centering", *body, r"\end{table}"])


def as_csv(table: Table) -> str:
    """Each number has a column of its own."""
    parts = ("mean", "sd", "difference", "low", "high")
    names = [as_spreadsheet_text(f"{column} {part}") for column in table.columns for part in parts]
    writer = csv.writer(output := io.StringIO(), lineterminator="\n")
    writer.writerow(["recipe", "seeds", "round", *names, "tokens"])
    for line in table.lines:
        numbers = ["" if share is None else f"{100 * share:.2f}" for cell in line.cells for share in _numbers(cell)]
        name = as_spreadsheet_text(_one_line(line.name))
        writer.writerow([name, line.seeds, line.rounds, *numbers, round(line.tokens)])
    return output.getvalue().removesuffix("\n")


def _numbers(cell: Cell | None) -> list[float | None]:
    mean, deviation, change = cell or (None, None, None)
    return [mean, deviation, *((change.value, change.low, change.high) if change else [None] * 3)]


FORMATS: dict[str, Callable[[Table], str]] = {"md": markdown, "csv": as_csv, "latex": latex}
