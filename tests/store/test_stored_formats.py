"""What an earlier release stored opens whole. The folders `stored/v1*` must never be made again."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from helpers import edit_rows, editing, stage_stats

import diagevo
from diagevo.base.files import sha256
from diagevo.cli import main
from diagevo.recipe.reading import load_recipe
from diagevo.store.run_directory import RunDirectory


def test_every_file_of_version_1_opens_whole(stored_run, capsys):
    for source in ("v1", "v1-release"):
        stored = json.loads((stored_run / "round-001/memory.json").read_text())
        opened = diagevo.load_memory(source, 1).model_dump(mode="json")
        assert all(opened[key] == value for key, value in stored.items() if key != "format_version")
        curriculum = pq.read_table(stored_run / "round-001/curriculum.parquet").to_pylist()
        assert diagevo.load_curriculum(source, 1).to_list() == curriculum
    for command in ("status v1", "report v1", "compare v1/eval/untrained v1", "publish v1 --to-dir out --license mit"):
        assert main(command.split()) == 0
    assert "Left out" not in capsys.readouterr().err


def test_a_run_of_version_1_goes_on_and_prunes_only_what_is_scored(stored_run, capsys):
    before = {path: sha256(path) for path in stored_run.glob("round-*/*.parquet")}
    more = ["run", "v1/recipe.yaml", "--set", "rounds=3", "runtime.keep_checkpoints=1"]
    assert main([*more, "evaluation.data=absent.csv"]) == 0
    assert capsys.readouterr().out.count("already complete") == 10
    assert stage_stats(stored_run, 3)["vote"]["candidates_by_mode"]["single"] > 0
    assert len(list(stored_run.glob("round-*/solver"))) == 3
    assert main([*more, "evaluation.data=null"]) == main(more) == 0
    assert sorted(path.relative_to(stored_run).parts[0] for path in stored_run.rglob("*.safetensors")) == [
        "model",
        "round-003",
        "round-003",
    ]
    assert "is missing" not in capsys.readouterr().err
    assert {path: sha256(path) for path in before} == before
    assert "after round 2" in (stored_run / "report.html").read_text()


def test_a_run_of_version_1_keeps_its_values_under_the_command_that_began_it(stored_run, capsys):
    command = ["run", "tiny.yaml", "--output-dir", "v1", "--set"]
    for rounds in (3, 3):  # the second time, this release has written its recipe.yaml
        assert main([*command, f"rounds={rounds}"]) == 0
        assert "keeps these values that it began with" in capsys.readouterr().out
    settings = RunDirectory(stored_run).record(3, "train_challenger").settings
    assert (settings["voting"]["candidates_per_cause"], settings["challenger"]["importance_cap"]) == (4, None)
    fresh = load_recipe("tiny.yaml")
    assert (fresh.voting.candidates_per_cause, fresh.challenger.importance_cap) == (None, 2)


@pytest.mark.parametrize(
    "change", ["voting.candidates_per_cause=null", "solver.optimizer_steps_per_update=2", "solver.max_passes=2"]
)
def test_a_new_key_cannot_change_under_a_run_of_version_1(stored_run, capsys, change):
    assert main(["run", "v1/recipe.yaml", "--set", change]) == 2
    assert f"{change.partition('=')[0]}: was" in capsys.readouterr().err


def test_an_interrupted_run_of_version_1_goes_on_from_its_checkpoint(stored_run, capsys):
    """It was killed in `train_solver`. Its vote has no record of the solver's sizes, but its recipe has them."""
    command = ["run", "tiny.yaml", "--output-dir", "v1-interrupted", "--set", "rounds=1"]
    copy = shutil.copytree("v1-interrupted", "voted", ignore=shutil.ignore_patterns("*.unfinished"))
    assert main(["run", "tiny.yaml", "--output-dir", copy, "--set", "solver.max_updates=9"]) == 2
    assert "solver.max_updates: was 3, is now 9" in capsys.readouterr().err
    assert main([*command, "solver.optimizer_steps_per_update=2"]) == 2
    assert main(command) == 0
    assert stage_stats(Path("v1-interrupted"), 1)["train_solver"]["taken_over"]["updates"] == 1


def test_a_key_that_no_record_has_must_keep_its_default(stored_run, capsys):
    """So it is with any key that a later release adds, be it a whole section or a part of one."""
    for path in Path("v1").glob("round-*/stages/*.json"):
        with editing(path) as record:
            record["settings"].pop("subject")
            record["settings"].get("filter", {}).pop("tau", None)
    assert main(["run", "v1/recipe.yaml"]) == 0
    assert main(["run", "v1/recipe.yaml", "--set", "subject=logic", "filter.tau=2"]) == 2
    message = capsys.readouterr().err
    assert "subject: was 'competition mathematics', is now 'logic'" in message
    assert "filter.tau: was 1.6, is now 2.0" in message


def make_newer(path):
    if path.suffix == ".json":
        with editing(path) as content:
            content["format_version"] = 2
    elif path.suffix == ".yaml":
        path.write_text("format_version: 2\na_key_of_the_future: 1\n" + path.read_text())
    else:
        pq.write_table(pq.read_table(path).replace_schema_metadata({"diagevo_format_version": "2"}), path)


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("v1/run.json", "run tiny.yaml --output-dir v1"),
        ("v1/run.json", "report v1"),
        ("v1/recipe.yaml", "run v1/recipe.yaml"),
        ("v1/round-002/stages/vote.json", "run v1/recipe.yaml"),
        ("v1/round-002/memory.json", "run tiny.yaml --set start.memory=v1/round-002"),
        ("v1/round-002/curriculum.parquet", "run tiny.yaml --set start.curriculum=v1/round-002"),
        ("v1/eval/untrained/scores.json", "compare v1/eval/untrained v1"),
        ("v1-release/round-001/memory/diagevo.json", "run tiny.yaml --set start.memory=v1-release"),
    ],
)
def test_a_newer_format_is_refused_and_left_alone(stored_run, capsys, name, command):
    make_newer(path := Path(name))
    content = path.read_bytes()
    assert main(command.split()) == 2
    assert f"{path.name} has format version 2; this release reads 1. Upgrade" in capsys.readouterr().err
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    "change", [{"transformers_weights": "adapter_model.bin"}, {"attn_implementation": "org/kernel"}]
)
def test_a_released_model_cannot_ask_for_a_pickle_or_for_code(stored_run, capsys, change):
    folder = Path("v1-release/round-001/solver")
    with editing(folder / "config.json") as config:
        config.update(change)
    with editing(folder / "diagevo.json") as manifest:
        manifest["files"]["config.json"]["sha256"] = sha256(folder / "config.json")
    assert main(["run", "tiny.yaml", "--set", "start.run=v1-release"]) == 2
    assert "could load code or a pickle" in capsys.readouterr().err
    assert not Path("runs/tiny/round-001/solver").exists()


def test_a_question_that_fills_the_context_is_counted_and_the_rest_are_trained_on(stored_run, capsys):
    path = shutil.copy(stored_run / "round-001/curriculum.parquet", "long.parquet")
    first = diagevo.load_curriculum(path)[0]["id"]
    edit_rows(path, lambda row: {"question": "figs " * 2000} if row["id"] == first else {})
    root = diagevo.run("tiny.yaml", overrides=["start.curriculum=long.parquet"])
    assert "1 of 12 prompts fill the model's context" in capsys.readouterr().err
    assert len(trained := set(pq.read_table(root / "round-001/attempts.parquet")["question_id"].to_pylist())) == 11
    assert first not in trained
