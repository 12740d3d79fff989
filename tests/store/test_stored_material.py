"""Version 1's runs on a user's own material open and go on. `stored/v1-material` must never be made again."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from helpers import stage_stats, write_rows

import diagevo
from diagevo.base.files import sha256
from diagevo.cli import main
from diagevo.recipe.reading import load_recipe
from diagevo.runner.material import copy_material
from diagevo.store.material import Material
from diagevo.store.run_directory import RunDirectory

pytestmark = pytest.mark.usefixtures("stored_material", "marks")
NO_TEST = "evaluation.data=[]"  # `validation` has one question in both its files, which is now refused
FINISHED = ["questions", "documents", "programs", "validation", "signals", "from-diagnosis", "from-documents"]


def results(root):
    return {
        path: sha256(path) for kind in ("parquet", "safetensors") for path in Path(root).glob(f"round-*/**/*.{kind}")
    }


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_opens_whole_and_goes_on(name, capsys):
    before, last = results(name), max(Path(name).glob("round-*"))
    stored = json.loads((last / "memory.json").read_text())
    assert {"format_version": 1, **diagevo.load_memory(name).model_dump(mode="json")} == stored
    assert diagevo.load_curriculum(name).to_list() == pq.read_table(last / "curriculum.parquet").to_pylist()
    for command in ("status", "report", "show", "publish --to-dir out --license mit --weights adapter"):
        assert main([*command.split(), name]) == 0
    assert "Left out" not in capsys.readouterr().err

    number = int(last.name[-3:]) + 1
    assert main(["run", f"{name}/recipe.yaml", "--set", f"rounds={number}", NO_TEST]) == 0
    assert stage_stats(Path(name), number)["train_solver"]["updates"]
    assert before.items() < results(name).items()


@pytest.mark.parametrize(
    ("name", "number", "stage", "work"),
    [
        ("questions", 2, "train_challenger", "updates"),
        ("documents", 2, "vote", "completions"),
        ("programs", 1, "train_solver", "updates"),
        ("validation", 3, "train_solver", "updates"),
    ],
)
def test_an_interrupted_run_takes_over_its_work_under_the_command_that_began_it(name, number, stage, work):
    root = Path(f"{name}-interrupted")
    assert main(["run", f"{name}.yaml", "--output-dir", str(root), "--set", f"rounds={number}", NO_TEST]) == 0
    stages = stage_stats(root, number)
    assert stages[stage]["taken_over"][work] > 0
    assert "diagnose" in stages


def test_a_run_whose_file_now_reads_differently_goes_on_with_its_copy(capsys):
    recipe, run = load_recipe("questions/recipe.yaml"), RunDirectory(Path("questions"))
    before, file = sha256(run.sources / "questions.parquet"), Path(recipe.questions.data)
    rows = [{"question": item.text, "passage": "It was dropped."} for item in Material(run.sources).items("questions")]
    recipe = load_recipe("questions/recipe.yaml", [f"questions.data={write_rows(file.with_name('new.jsonl'), rows)}"])
    assert copy_material(run, recipe, [(1, "vote")]) == run.record(1, "vote").sources
    assert sha256(run.sources / "questions.parquet") == before
    assert "goes on with its copy" in capsys.readouterr().err


@pytest.mark.parametrize(
    "start", ["run=documents-release", "memory=documents-release", "curriculum=documents-release", "memory=diagnosis"]
)
def test_a_release_and_a_diagnosis_start_a_run(start):
    rounds = 2 if start.startswith("run") else 1
    root = diagevo.run("lora.yaml", overrides=[f"start.{start}", f"rounds={rounds}"])
    assert stage_stats(root, rounds)["train_solver"]["updates"]
