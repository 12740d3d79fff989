from pathlib import Path

import pyarrow as pa
import pytest
from helpers import stage_stats

import diagevo
from diagevo.base.errors import InputError
from diagevo.cli import main
from diagevo.store.given_curriculum import read_given_curriculum
from diagevo.store.tables import write_table


@pytest.mark.parametrize(
    ("name", "content", "lack"),
    [
        ("a.jsonl", '{"question": "1 + 1?", "answer": "2"}', "lacks values for pseudo_label. Its columns with"),
        ("a.csv", "question,pseudo_label\n1 + 1?,2\n2 + 2?,\n", "a.csv, line 3 has no pseudo_label"),
        ("a.jsonl", "", "has no rows"),
        ("a.parquet", "not a table", "is not a whole Parquet file"),
        ("v1/round-002/attempts.parquet", None, "lacks values for id, question, pseudo_label"),
        ("v1/round-002/candidates.parquet", None, "the filter dropped"),
    ],
)
def test_a_bad_curriculum_says_what_it_lacks_and_what_it_should_hold(stored_run, capsys, name, content, lack):
    if content is not None:
        Path(name).write_text(content)
    for more in ([], ["--dry-run"]):
        assert main(["run", "tiny.yaml", *more, "--set", f"start.curriculum={name}"]) == 2
        message = capsys.readouterr().err
        assert lack in message
        assert "text in the columns question and pseudo_label" in message


@pytest.mark.parametrize(
    ("name", "kind", "value", "lack"),
    [("pseudo_label", pa.int64(), 8, "pseudo_label does not hold text"), ("kept", pa.bool_(), None, "filter dropped")],
)
def test_a_table_of_ours_that_was_edited_is_checked(tmp_path, name, kind, value, lack):
    row = {"id": "a", "question": "7 + 1?", "pseudo_label": "8", "kept": True}
    columns = dict.fromkeys(row, pa.string()) | {"kept": pa.bool_(), name: kind}
    write_table(tmp_path / "a.parquet", columns, [row | {name: value}, row | {name: value or True}])
    with pytest.raises(InputError, match=lack):
        read_given_curriculum(tmp_path / "a.parquet", "a.parquet")


def test_a_users_table_is_trained_on_and_can_be_read(stored_run, capsys):
    Path("mine.csv").write_text("Question,Pseudo label\nBo has 7 pens and gets 1. How many?,8\n", encoding="utf-16")
    run = diagevo.run("tiny.yaml", overrides=["start.curriculum=mine.csv"])
    assert stage_stats(run, 1)["train_solver"]["questions"] == 1
    assert main(["show", str(run)]) == 0
    assert "of 4 responses had the label" in capsys.readouterr().out
    assert "Bo has 7 pens" in (run / "report.html").read_text()
