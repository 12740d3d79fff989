"""Input past a limit is refused in a process whose memory could not hold it written out."""

import gzip
import json
import resource

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import diagevo_command

from diagevo import InputError
from diagevo.base import limits
from diagevo.recipe.reading import load_recipe
from diagevo.store.user_files import json_rows
from diagevo.store.user_files.sources import Rows

CAP_BYTES = 1 << 30


def endless(start):
    def write(path):
        with path.open("w") as file:
            file.write(start + "x" * (limits.MAX_ROW_CHARACTERS + 99))
            file.truncate(4 * CAP_BYTES)  # sparse

    return write


def repeated_text(path):
    text = pa.DictionaryArray.from_arrays([0] * 10_000, ["x" * 1_000_000])
    table = pa.table({"question": ["?"], "responses": pa.ListArray.from_arrays([0, 10_000], text)})
    pq.write_table(table, path, store_schema=False, compression="zstd", dictionary_pagesize_limit=1 << 30)


def laughs(leaf, join):
    levels = [f"a0: &a0 {leaf}", *(f"a{n}: &a{n} {join(f'*a{n - 1}')}" for n in range(1, 40))]
    return lambda path: path.write_text("\n".join(levels))


FILES = {
    "row.jsonl": (endless('{"question": "?", "response": "1"}\n{"question": "'), "line 2: the row is larger"),
    "row.csv": (endless('question,response\n?,"'), "line 2: the row is larger"),
    "objects.jsonl": (lambda path: path.write_text('{"responses": [' + "{}," * 10_000_000), "the row is larger"),
    "lists.jsonl": (
        lambda path: path.write_text('{"question": "\U0001f600", "a": [' + "[]," * 10_000_000),
        "the row is larger",
    ),
    "numbers.jsonl": (
        lambda path: path.write_text('{"question": "\U0001f600", "a": [' + "12," * 10_000_000),
        "the row is larger",
    ),
    "cells.csv": (lambda path: path.write_text("question,response\n" + "ab," * 5_000_000), "the row is larger"),
    "row.jsonl.gz": (
        lambda path: path.write_bytes(gzip.compress(b'{"question": "') + gzip.compress(b"x" * 2**24) * 99),
        "the row is larger",
    ),
    "deep.json": (lambda path: path.write_text('[{"a":' * 1_000_000), "nested too deeply"),
    "text.parquet": (repeated_text, "unpacks to more"),
    "rows.parquet": (
        lambda path: pq.write_table(pa.table({"question": pa.nulls(50_000_000)}), path),
        "unpacks to more",
    ),
    "large.yaml": (endless("subject: "), "larger than a recipe's limit"),
    "aliases.yaml": (laughs("x", lambda alias: f"[{alias}, {alias}]"), "with its aliases written out"),
    "merges.yaml": (laughs("{x: 1}", lambda alias: f"{{<<: [{alias}, {alias}]}}"), "with its aliases written out"),
    "loop.yaml": (lambda path: path.write_text("model: &m {name: *m}"), "line 1: nested too deeply"),
    "deep.yaml": (lambda path: path.write_text("model:\n" + "- " * 400_000), "line 2: nested too deeply"),
}


@pytest.mark.parametrize("name", FILES)
def test_input_past_a_limit_is_refused_under_a_memory_cap(tmp_path, name):
    write, message = FILES[name]
    write(tmp_path / name)
    command = ["run", name] if name.endswith(".yaml") else ["filter", name, "--output", "out.jsonl"]
    result = diagevo_command(
        *command, cwd=tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES,) * 2)
    )
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr[-2000:]
    assert name in result.stderr
    assert message in result.stderr


def test_input_within_the_limits_is_read(tmp_path):
    path = tmp_path / "a.jsonl"
    for depth in (limits.MAX_NESTING - 1, limits.MAX_NESTING):
        path.write_text('{"question": "' + "x" * 10_000_000 + '", "a": ' + "[" * depth + "1" + "]" * depth + "}")
        if depth < limits.MAX_NESTING:
            assert len(next(iter(Rows(path))).cells["question"]) == 10_000_000
    with pytest.raises(InputError, match="line 1: nested too deeply"):
        list(Rows(path))
    path = tmp_path / "a.yaml"
    path.write_text("model: {name: m}\nchallenger: &both {learning_rate: 2e-6}\nsolver: {<<: *both, top_p: 0.5}")
    assert load_recipe(path).solver.learning_rate == 2e-6


@pytest.mark.parametrize("as_array", [False, True])
def test_rows_are_read_whole_wherever_the_window_ends(tmp_path, monkeypatch, as_array):
    monkeypatch.setattr(json_rows, "_CHUNK", 20)
    rows, path = [{"q": "é" * (n % 7) + "x", "ok": True} for n in range(200)], tmp_path / "a.json"
    path.write_text(json.dumps(rows) if as_array else (" " * 150 + "\n").join(map(json.dumps, rows)))
    found = list(Rows(path))
    assert [row.cells for row in found] == rows
    assert found[-1].place.endswith("item 200" if as_array else "line 200")


def test_a_csv_row_that_passes_the_limit_over_many_lines_is_refused(tmp_path):
    cell = '"' + "x" * 1_000_000 + '\n",'
    (tmp_path / "a.csv").write_text("question,response\n?,1\n" + cell * 20)
    with pytest.raises(InputError, match="line 3: the row is larger"):
        list(Rows(tmp_path / "a.csv"))
