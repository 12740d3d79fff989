from pathlib import Path

import pytest

import diagevo
from diagevo.cli import main
from diagevo.store.run_directory import RunDirectory

SMALL = ["rounds=1", "challenger.max_updates=1", "solver.max_updates=1", "diagnosis.max_failures=2"]


def outputs(root):
    return {stage: record.outputs for stage, record in RunDirectory(Path(root)).records(1).items()}


def test_each_seed_is_the_run_that_it_would_be_alone_and_the_command_resumes(stored_run, capsys):
    assert main(["run", "tiny.yaml", "--seeds", "3", "--set", *SMALL]) == 0
    assert main(["run", "tiny.yaml", "--seeds", "3", "1", "--set", *SMALL]) == 0
    assert capsys.readouterr().out.count("already complete") == 5
    alone = diagevo.run("tiny.yaml", "alone", overrides=[*SMALL, "seed=1"])
    assert outputs(alone) == outputs("runs/tiny/seed-1") != outputs("runs/tiny/seed-3")

    assert main(["status", "runs/tiny"]) == main(["report", "runs/tiny"]) == 0
    assert capsys.readouterr().out.count(": finished") == 2
    assert "<h1>seed-3</h1>" in Path("runs/tiny/overlay.html").read_text()
    assert main(["show", "runs/tiny"]) == 2
    assert "such as runs/tiny/seed-1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("0 -1", "from 0 up"), ("0 1 --set seed=2", "both give the seed"), ("0 1 --set publish.repo=a/b", "publish.repo")],
)
def test_seeds_that_cannot_work_are_refused_before_any_runs(stored_run, capsys, arguments, message):
    assert main(["run", "tiny.yaml", "--seeds", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()
