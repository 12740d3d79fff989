"""Whole runs of the tiny model with a tool."""

import re
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from helpers import largest_change, launch, read_details, stage_stats, write_rows
from tool_models import SETTINGS, TASK, model_with, write_task

import diagevo
from diagevo.cli import main
from diagevo.evaluation import scoring
from diagevo.method.transcripts import steps_of
from diagevo.recipe.reading import load_recipe
from diagevo.training.monitor import Monitor

CODES = {"code_of(name='X')": "4", "code_of(name='Y')": "7"}


@pytest.fixture(autouse=True)
def task(stored_run):
    write_task()


def rows(root, name, number=1):
    return pq.read_table(Path(root, f"round-{number:03d}", f"{name}.parquet")).to_pylist()


def with_a_model_that_calls():
    taught = diagevo.run("tiny.yaml", "taught", overrides=[*SETTINGS, "solver.max_updates=0"])
    return [*SETTINGS, f"model.name={taught / 'model'}", "solver.supervised={epochs: 1, learning_rate: 1e-9}"]


def assert_trained_with_calls(root):
    calls = [call for row in rows(root, "attempts") for call in row["tool_calls"]]
    good = [call for call in calls if call["call"] in CODES]
    assert len(good) > 8
    assert all((call["name"], call["result"]) == ("code_of", CODES[call["call"]]) for call in good)
    usage = stage_stats(root, 1)["train_solver"]["usage"]
    errors = sum(call["result"].startswith("Error: ") for call in calls)
    assert (usage["tool_calls"], usage["tool_errors"]) == (len(calls), errors)


def test_a_run_in_qwens_format_learns_to_call_and_its_card_runs_the_tool(capsys):
    model = [f"model.name={model_with('qwen3', 'qwen')}", "model.chat_template_kwargs={enable_thinking: false}"]
    root = diagevo.run("tiny.yaml", overrides=[*SETTINGS, *model])
    assert_trained_with_calls(root)
    assert re.search(r"tool calls .*\d+ in train_solver \(\d+ failed\)", capsys.readouterr().out)
    assert "<tools>" in (root / "model/prompt.txt").read_text()
    assert "<tool_response>" in rows(root, "curriculum")[0]["completion"]

    assert main(["publish", str(root), "--to-dir", "release"]) == 0
    assert not pq.read_table("release/round-001/curriculum/curriculum.parquet").num_rows
    card = Path("release/round-001/solver/README.md").read_text()
    assert "what the owner's tools returned" in card
    capsys.readouterr()
    shutil.copy("codes.py", "release")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("release")
        exec(re.search(r"(?s)```python\n(.*?)```", card)[1].replace("What is 12 * 13?", "5: Y?"), {})
    assert steps_of(capsys.readouterr().out)[0].call in CODES


def test_a_killed_run_ends_as_an_unbroken_one_and_every_stage_sees_the_calls(monkeypatch, capsys):
    from diagevo.evaluation import worker  # slow to import

    write_rows(Path("test.jsonl"), [{"question": "9: Y?", "answer": "7"}])
    calling = with_a_model_that_calls()
    settings = [*calling, "solver.temperature=1"]
    Path("failures.txt").unlink(missing_ok=True)
    whole = diagevo.run("tiny.yaml", "whole", overrides=settings)
    assert_trained_with_calls(whole)
    assert "<result>" in Path("failures.txt").read_text()
    assert "code_of(name=" in (whole / "report.html").read_text()
    assert main(["show", str(whole)]) == 0
    assert "<result>" in capsys.readouterr().out

    on_step_begin = Monitor.on_step_begin

    def dying(self, args, state, *more, **options):
        if state.global_step == 1 and state.max_steps == 2:
            raise KeyboardInterrupt
        return on_step_begin(self, args, state, *more, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Monitor, "on_step_begin", dying)
        with pytest.raises(KeyboardInterrupt):
            diagevo.run("tiny.yaml", "broken", overrides=settings)
    broken = diagevo.run("tiny.yaml", "broken", overrides=settings)
    assert stage_stats(broken, 1)["train_solver"]["taken_over"]["updates"] >= 1
    assert rows(broken, "attempts") == rows(whole, "attempts")
    assert largest_change(*(each / "model/model.safetensors" for each in (whole, broken))) == 0

    monkeypatch.setattr(scoring, "run_job", lambda job: worker.main(scoring.JOB_FORMAT.dump_json(job)))
    assert main(["eval", str(whole), "--data", "test.jsonl", "--round", "1", "--max-tokens", "128"]) == 0
    [detail] = read_details(whole / "eval/round-001", "test")
    assert steps_of(detail["responses"][0])[0].call in CODES

    privilege = ["solver.tool_use.in_training=false", "solver.max_completion_tokens=64"]
    root = diagevo.run("tiny.yaml", "privilege", overrides=[*calling, *privilege])
    stats, curriculum = stage_stats(root, 1), rows(root, "curriculum")
    assert (stats["vote"]["usage"]["tool_calls"] > 8, stats["train_solver"]["usage"]["tool_calls"]) == (True, 0)
    assert not any("code_of" in row["prompt"] + row["completion"] for row in curriculum)
    assert not any(row["tool_calls"] for row in rows(root, "attempts"))


def test_a_tool_that_is_a_plug_in_is_bound_to_its_run_and_never_run_from_a_release():
    settings = [
        "solver.tools=[python, ./codes.py:code_of]",
        "rounds=1",
        "challenger.max_updates=0",
        "memory.enabled=false",
    ]
    settings += ["solver.max_updates=1", "filter={p_low: 0.1, p_high: 1, tau: 1}", "labels.rule=gold", "stopping=null"]
    write_rows(Path("mine.jsonl"), [{"question": "Bo?", "answer": "7"}])
    settings += ["questions={data: mine.jsonl, share: 1, publish_text: true}", "solver.supervised.epochs=1"]
    root = diagevo.run("tiny.yaml", overrides=settings)
    assert main(["publish", str(root), "--to-dir", "release"]) == 0
    assert not pq.read_table("release/round-001/curriculum/curriculum.parquet").num_rows
    with pytest.raises(diagevo.InputError, match="comes from a release and names the plug-in"):
        load_recipe("release/round-001/solver/recipe.yaml")
    diagevo.run("tiny.yaml", overrides=[*settings, "publish.tool_results=true"])
    assert main(["publish", str(root), "--to-dir", "open"]) == 0
    assert pq.read_table("open/round-001/curriculum/curriculum.parquet").num_rows == 1

    Path("codes.py").write_text(TASK.replace('"7"', '"8"'))
    with pytest.raises(diagevo.InputError, match="has changed since round 1"):
        diagevo.run("tiny.yaml", overrides=[*settings, "rounds=2"])


@pytest.mark.slow
def test_every_process_runs_the_tools():
    result = launch("cpu", "run", "tiny.yaml", "--output-dir", "two", "--set", *with_a_model_that_calls(), processes=2)
    assert result.returncode == 0, result.stderr
    assert_trained_with_calls(Path("two"))
    assert stage_stats(Path("two"), 1)["vote"]["usage"]["tool_calls"] > 8
