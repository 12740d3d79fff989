"""Plug-ins, passed-on options and the examples, in whole runs of the stored tiny model."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from helpers import REPOSITORY, largest_change, launch, stage_stats

import diagevo
from diagevo.base.files import sha256
from diagevo.cli import main

EXAMPLES = REPOSITORY / "examples"
SHORT = ["challenger.max_updates=1", "solver.max_updates=1", "diagnosis.max_failures=4"]
EVERYTHING = r"""
import json, os, random, re
import diagevo

def note(**seen):
    with open("seen.jsonl", "a") as file:
        print(json.dumps({"rank": os.environ.get("RANK", "0"), **seen}), file=file)

def label(question, tally):
    found = re.search(r"has (\d) \w+ and (gets|loses) (\d)\.", question)
    return str(int(found[1]) + int(found[3]) * (1 if found[2] == "gets" else -1)) if found else None

def keep(question, tally):
    return "about_figs" if "figs" in question else diagevo.confidence_filter(question, tally)

def target(memory, rng):
    return [random.choice(memory.causes).id] if memory.causes else []

def ask(questions, tallies, context):
    note(batch=len(questions), earlier=len(context.earlier_questions), round=context.round,
         tau=context.settings.filter.tau,
         solved=len(context.solver(["Bo has 5 pens and gets 1. How many?"], 3)[0]),
         labels_hold=all(t is None or t.label == label(q, t) for q, t in zip(questions, tallies)))
    return [random.random() for _ in questions]

def solve(completions, question, pseudo_label, p1, mode, cause_ids, id, prompts, trainer_state, **_):
    for asked, prompt, right in zip(question, prompts, pseudo_label, strict=True):
        assert asked in prompt and label(asked, None) == right
    return [10.0 + len(text) + random.random() for text in completions]

class Steps:
    def extract(self, failures):
        return [next(iter(each.causes), "Add up" if "gets" in each.question else "Take away") for each in failures]
    def deduplicate(self, comparisons):
        return [None] * len(comparisons)
    def place(self, placements):
        return ["Count" for _ in placements]
    def merge(self, pairs):
        return [None] * len(pairs)
"""
NAMES = {
    "labels.rule": "label",
    "filter.rule": "keep",
    "targeting.rule": "target",
    "challenger.reward": "ask",
    "solver.reward": "solve",
    "diagnosis.steps": "Steps",
}


def rows(root, name, number=1):
    return pq.read_table(Path(root, f"round-00{number}", f"{name}.parquet")).to_pylist()


def run(*settings, recipe="tiny.yaml"):
    return main(["run", recipe, "--set", *settings])


@pytest.mark.slow
def test_every_plug_in_at_once_on_two_processes_and_in_a_release(stored_run, capsys):
    Path("mine.py").write_text(EVERYTHING)
    plugins = [f"{key}={Path('mine.py').absolute()}:{name}" for key, name in NAMES.items()]
    no_models = ["diagnostician.name=./absent", "embedder.name=./absent", "diagnosis.max_failures=null"]
    no_models += ["memory.nearness=words"]
    result = launch("cpu", "run", "tiny.yaml", "--set", *SHORT, *plugins, *no_models)
    assert result.returncode == 0, result.stderr
    root, truth = Path("runs/tiny"), runpy.run_path("mine.py")["label"]

    seen = [json.loads(line) for line in Path("seen.jsonl").read_text().splitlines()]
    common = {"rank": "0", "batch": 8, "tau": 1.6, "solved": 3, "labels_hold": True}
    assert seen == [
        common | {"round": 1, "earlier": 0},
        common | {"round": 2, "earlier": len(rows(root, "curriculum"))},
    ]
    for row in (row for row in rows(root, "candidates") if row["responses"] and row["reason"] != "no_label"):
        right = diagevo.solver_reward(row["responses"], [truth(row["question"], None)] * 6)
        assert (row["pseudo_label"], row["p1"]) == (truth(row["question"], None), right.count(1) / 6)
    assert stage_stats(root, 1)["vote"]["dropped"]["about_figs"] > 0
    assert "about_figs" in result.stdout
    assert "about figs" in (root / "report.html").read_text().replace("_", " ")

    labels, attempts = {row["id"]: row["pseudo_label"] for row in rows(root, "curriculum")}, rows(root, "attempts")
    right = diagevo.solver_reward([row["response"] for row in attempts], [labels[r["question_id"]] for r in attempts])
    assert min(row["reward"] for row in attempts) > 10
    assert stage_stats(root, 1)["diagnose"]["failures"] == right.count(-1) > 0
    memory = diagevo.load_memory(root)
    assert {cause.description for cause in memory.causes} <= {"Add up", "Take away"}
    assert [node.label for node in memory.nodes] == ["Count"]
    assert {row["mode"] for row in rows(root, "candidates", 2)} == {"single"}

    assert main(["publish", str(root), "--to-dir", "release"]) == 0
    released = next(Path("release").rglob("recipe.yaml"))
    assert (str(Path.cwd()) in released.read_text(), list(Path("release").rglob("*.py"))) == (False, [])
    assert main(["run", shutil.copy(released, "downloaded.yaml")]) == 2
    assert "never run" in capsys.readouterr().err


WRAPPERS = """
import os
import diagevo
from diagevo import confidence_filter, diagevo_reward, frequency_targeting, majority_label

def reward(trainer_state, **columns):
    if os.path.exists("break") and trainer_state.global_step == 2:
        raise OSError("the service is down")
    return diagevo.solver_reward(**columns)
"""


def test_a_failed_plug_in_loses_nothing_may_be_mended_and_must_not_change_otherwise(stored_run, capsys):
    Path("mine.py").write_text(WRAPPERS)
    settings = ["rounds=1", "challenger.max_updates=1", "diagnosis.max_failures=2", "voting.stop_early=false"]
    settings += ["solver.trl.lr_scheduler_type=linear"]  # its rate must go on where it stood
    settings += ["filter.tau=1"]  # a user's label has no ratio test
    keys = {"filter.rule": "confidence_filter", "labels.rule": "majority_label", "solver.reward": "reward"}
    keys |= {"challenger.reward": "diagevo_reward", "targeting.rule": "frequency_targeting"}
    own = [*settings, *(f"{key}=mine.py:{name}" for key, name in keys.items())]
    Path("break").touch()
    assert run(*own) == 1
    message = capsys.readouterr().err
    assert all(part in message for part in ("mine.py:reward (solver.reward)", "pseudo_label", "line 8", "service is"))
    [failure] = Path("runs/tiny/plugins").glob("*/failure.txt")
    assert failure.with_name("mine.py").read_text() == WRAPPERS

    Path("mine.py").write_text(mended := WRAPPERS.replace('"break"', '"never"'))
    assert run(*own) == 0
    assert "going on after update 2" in capsys.readouterr().out
    built_in = diagevo.run("tiny.yaml", "built-in", overrides=settings)
    for name in ("curriculum.parquet", "attempts.parquet", "memory.json", "solver/model.safetensors"):
        assert sha256(built_in / "round-001" / name) == sha256(Path("runs/tiny/round-001", name))

    Path("mine.py").write_text(mended + "# edited\n")
    assert run(*own) == 2
    assert "mine.py:reward (solver.reward) has changed since round 1 train_solver" in capsys.readouterr().err
    Path("mine.py").unlink()
    assert run("rounds=2", recipe="runs/tiny/recipe.yaml") == 0
    assert "goes on with its copy" in capsys.readouterr().out


def test_options_reach_trl_and_peft_and_a_misspelt_one_stops_the_run_before_it_starts(stored_run, capsys):
    settings = [*SHORT, "rounds=1", "memory.enabled=false", "lora.peft.use_rslora=true"]
    for wrong, hint in (("solver.trl.adam_beta_2=0.9", "adam_beta2"), ("lora.peft.use_dora=often", "use_dora")):
        assert run(*settings, wrong) == 2
        assert hint in capsys.readouterr().err
    assert not list(Path("runs/tiny").glob("round-*"))
    assert run(*settings, "solver.trl.warmup_steps=1", "solver.trl.lr_scheduler_type=constant_with_warmup") == 0
    from safetensors.torch import load_file

    for role, has_moved in (("challenger", True), ("solver", False)):  # the first step of a warm-up has a rate of 0
        folder = Path("runs/tiny/round-001", role)
        weights = load_file(folder / "adapter_model.safetensors")
        assert any(weight.any() for name, weight in weights.items() if "lora_B" in name) == has_moved
        assert json.loads((folder / "adapter_config.json").read_text())["use_rslora"]
    assert run(*settings) == 2
    assert "solver.trl: was" in capsys.readouterr().err


def test_a_stored_run_notices_a_new_plug_in_or_option(stored_run, capsys):
    Path("mine.py").write_text("def first(question, tally): return tally.label")
    new = ["labels.rule=mine.py:first", "filter.rule=mine.py:first", "solver.trl.beta=0"]
    assert run(*new, recipe="v1/recipe.yaml") == 2
    message = capsys.readouterr().err
    assert all(f"{setting.partition('=')[0].removesuffix('.beta')}: was" in message for setting in new)


@pytest.mark.parametrize("name", ["diagevo:majority_label", "diagevo.recipe.built_in:executed_label"])
def test_a_stored_run_that_named_a_built_in_rule_by_its_path_resumes(stored_run, name):
    recipe = Path("v1/recipe.yaml")
    recipe.write_text(recipe.read_text() + f"labels: {{rule: '{name}'}}\n")
    for stage in ("train_challenger", "vote"):
        for path in Path("v1").glob(f"round-*/stages/{stage}.json"):
            record = json.loads(path.read_text())
            record["settings"]["labels"] = {"rule": name}
            path.write_text(json.dumps(record))
    for _ in range(2):  # the first attempt stores the recipe again
        assert run("seed=0", recipe="v1/recipe.yaml") == 0
    assert name not in recipe.read_text()


def test_the_examples_are_short():
    lengths = {path.name: len(path.read_text().splitlines()) for path in EXAMPLES.glob("*.py")}
    assert (len(lengths), max(lengths.values()) < 60) == (4, True), lengths


def test_the_example_filter_and_reward(stored_run):
    examples = [
        f"filter.rule={EXAMPLES}/new_filter.py:not_guessable",
        "curriculum.enough_questions=40",
        f"challenger.reward={EXAMPLES}/new_reward.py:novel",
    ]
    plain = diagevo.run("tiny.yaml", "plain", overrides=[*SHORT, "memory.enabled=false", *examples[:2]])
    root = diagevo.run("tiny.yaml", overrides=[*SHORT, "memory.enabled=false", *examples])
    candidates = rows(root, "candidates") + rows(root, "candidates", 2)
    assert {"guessable", "answer_in_question"} & {row["reason"] for row in candidates}
    assert not any(f" {row['pseudo_label']}." in row["question"] for row in candidates if row["kept"])
    first, second = (
        [stage_stats(each, n)["train_challenger"]["updates"][0]["reward"] for each in (root, plain)] for n in (1, 2)
    )
    assert (first[0] == first[1], 0 <= second[0] < second[1]) == (True, True)
    assert largest_change(*(each / "round-002/challenger/model.safetensors" for each in (root, plain))) > 0


def test_the_example_trainer(stored_run, monkeypatch, capsys):
    # The tiny model has no chat template, and has never seen a system message.
    shutil.copytree("tiny-model", "chat-model")
    Path("chat-model/chat_template.jinja").write_text(
        "User: {{ messages | selectattr('role', 'eq', 'user') | map(attribute='content') | first }}\n\nAssistant:"
    )
    monkeypatch.setattr(sys, "argv", ["own_trainer.py", "chat-model", "sums.jsonl", "tiny.yaml"])
    script = runpy.run_path(str(EXAMPLES / "own_trainer.py"))
    assert diagevo.load_memory("own-trainer/memory.json") == (memory := script["curriculum"].memory)
    assert (memory.round, bool(memory.causes)) == (2, True)
