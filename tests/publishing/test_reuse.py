"""Recipes that start from a release."""

import json
import math
import os
import re
import shutil
import subprocess
import sys

import pytest
from helpers import EMBEDDER, INSTRUCT_MODEL, diagevo_command, largest_change, stage_stats
from hub_server import READ_TOKEN, Fault
from huggingface_hub import ModelCard
from small_runs import small_run

import diagevo
from diagevo.base.files import sha256
from diagevo.cli import main
from diagevo.recipe.reading import load_recipe
from diagevo.runner.runner import open_run
from diagevo.stages import Context
from diagevo.store.unfinished import Unfinished

pytestmark = pytest.mark.models

COMPARE_WITH_RUN = """
import sys
from pathlib import Path
import diagevo
from datasets import load_dataset
from diagevo.recipe.reading import load_recipe
from diagevo.runner.runner import open_run
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

for number, tag in [(1, "round-001"), (2, "round-002")]:
    curriculum = diagevo.load_curriculum(sys.argv[1], number).to_list()
    memory = diagevo.load_memory(sys.argv[1], number)
    assert load_dataset("lab/smoke-curriculum", revision=tag)["train"].to_list() == curriculum
    assert diagevo.load_curriculum("lab/smoke", number).to_list() == curriculum
    assert diagevo.load_memory("lab/smoke", number) == memory
    causes = load_dataset("lab/smoke-memory", revision=tag)["train"]
    assert list(causes["description"]) == [cause.description for cause in memory.causes]
    for role in ("challenger", "solver"):
        weights = AutoModelForCausalLM.from_pretrained(f"lab/smoke-{role}", revision=tag).state_dict()
        local = load_file(f"{sys.argv[1]}/{tag}/{role}/model.safetensors")
        assert all(weights[name].equal(local[name]) for name in local)
assert AutoTokenizer.from_pretrained("lab/smoke-solver", revision=tag).chat_template
assert load_dataset("lab/smoke-curriculum")["train"].to_list() == curriculum
with open_run(load_recipe("smoke", ["rounds=3", "start.run=lab/smoke"]), Path(sys.argv[2])) as runner:
    assert runner.schedule.trained_rounds(3) == [3]
"""


@pytest.mark.slow
def test_a_smoke_run_is_published_loaded_by_tag_and_fetched_elsewhere(smoke_run, hub, online, tmp_path):
    hub.mirror(INSTRUCT_MODEL, EMBEDDER)
    root = shutil.copytree(smoke_run[0], tmp_path / "first", copy_function=os.link)
    published = diagevo_command("run", "smoke", "--output-dir", root, "--set", "publish.repo=lab/smoke", env=online)
    assert published.returncode == 0, published.stderr
    # The last round's own warnings, such as that of truncation, are shown again. Publishing adds none.
    warnings = [line for line in published.stderr.splitlines() if "warning" in line]
    assert [line for line in warnings if not line.startswith("warning: round 2: ")] == []
    consumer = online | {"HF_HOME": str(tmp_path / "empty"), "HF_TOKEN": READ_TOKEN}
    command = [sys.executable, "-c", COMPARE_WITH_RUN, root, tmp_path / "empty/run"]
    compared = subprocess.run(command, env=consumer, capture_output=True, text=True, check=False)
    assert (compared.returncode, "differs" in compared.stderr) == (0, False), compared.stderr
    shutil.rmtree(tmp_path / "empty")
    assert ModelCard.load(hub.files("lab/smoke-solver")["README.md"]).data.license == "apache-2.0"


@pytest.mark.slow
def test_a_release_is_continued_elsewhere_and_an_outage_costs_no_round(stored_run, hub, online):
    assert diagevo_command("publish", "v1", "--repo", "lab/tiny", "--license", "mit", env=online).returncode == 0
    hub.faults = [Fault("commit", 500, times=math.inf)]
    third, settings = stored_run.parent / "third", ["rounds=3", "start.run=lab/tiny", "publish.repo=lab/tiny"]
    result = diagevo_command("run", "tiny.yaml", "--output-dir", third, "--set", *settings, env=online)
    assert result.returncode == 0, result.stderr
    assert "Training goes on, but round 3 was not published" in result.stderr
    assert f"`diagevo publish {third}` catches up" in result.stderr
    for role in ("challenger", "solver"):
        weights = [
            folder / role / "model.safetensors"
            for folder in (stored_run / "round-002", third / "round-002", third / "round-003")
        ]
        assert sha256(weights[0]) == sha256(weights[1])
        assert 5e-5 < largest_change(*weights[1:]) < 4e-4  # three steps of 1e-4 at most
    assert [record.round for record in diagevo.load_memory(third).causes[0].history] == [1, 2, 3]

    hub.faults = []
    assert diagevo_command("publish", third, env=online).returncode == 0
    assert [(len(repo.commits), list(repo.tags)[-1]) for repo in hub.repos.values()] == [(4, "round-003")] * 4


@pytest.fixture
def released(run, tmp_path):
    assert main(["publish", str(run), "--to-dir", str(tmp_path / "out")]) == 0
    return tmp_path / "out"


def start(root, base, *overrides):
    """Fetch what the recipe starts from, and train nothing."""
    recipe = load_recipe("smoke", [f"model.name={base}", "rounds=3", *overrides])
    with open_run(recipe, root) as runner:
        return recipe, runner


def test_a_solver_trains_on_a_released_curriculum_alone(released, base, tmp_path, capsys):
    settings = [f"model.name={base}", f"start.curriculum={released}", "start.round=1", "diagnostician.name=/not/needed"]
    root = diagevo.run("smoke", tmp_path / "new", overrides=settings)
    assert list(stage_stats(root, 1)) == ["fetch", "train_solver"]
    assert diagevo.load_curriculum(root).to_list() == diagevo.load_curriculum(released, 1).to_list()
    assert ((root / "round-001/solver").is_dir(), (root / "round-002").exists()) == (True, False)
    assert "one round that only trains the solver" in capsys.readouterr().out
    assert main(["stage", "vote", str(root / "recipe.yaml"), "--round", "1"]) == 2
    assert main(["publish", str(root), "--to-dir", str(tmp_path / "again")]) == 0
    assert [path.name for path in (tmp_path / "again/round-001").iterdir()] == ["solver"]
    assert str(tmp_path) not in (tmp_path / "again/round-001/solver/README.md").read_text()


@pytest.mark.parametrize("source", ["out", "run", "out/round-002/memory", "run/round-002/memory.json"])
def test_a_released_memory_aims_the_first_round(released, base, tmp_path, source):
    recipe, runner = start(tmp_path / "new", base, f"start.memory={tmp_path / source}")
    context = Context(recipe, runner.directory, 1, "generate", tmp_path, Unfinished(tmp_path))
    assert (context.memory.round, [cause.frequency for cause in context.memory.causes]) == (0, [2, 0])
    assert (context.memory.causes[0].evidence[0].round, context.previous("solver")) == (-1, None)
    assert runner.schedule.trained_rounds(3) == [1, 2, 3]


def test_a_lora_run_continues_from_its_adapter(base, tmp_path):
    run = small_run(tmp_path / "run", base, "lora.rank=2", rounds=1)
    main(["publish", str(run), "--to-dir", str(tmp_path / "out")])
    with pytest.raises(diagevo.InputError, match=r"lora\.rank: was 2, is now 4"):
        start(tmp_path / "new", base, f"start.run={tmp_path / 'out'}", "lora.rank=4")
    start(tmp_path / "new", base, f"start.run={tmp_path / 'out'}", "lora.rank=2")
    solver = tmp_path / "new/round-001/solver"
    assert sha256(solver / "adapter_model.safetensors") == sha256(run / "round-001/solver/adapter_model.safetensors")
    assert json.loads((solver / "adapter_config.json").read_text())["base_model_name_or_path"] == str(base)
    assert not (solver / "model.safetensors").exists()


def test_a_run_keeps_to_what_it_started_from(run, released, base, tmp_path, capsys):
    _, runner = start(tmp_path / "new", base, f"start.run={run}", "start.round=1", "filter.tau=2")
    assert runner.schedule.trained_rounds(3) == [2, 3]
    assert "filter.tau: was 1.6, is now 2.0" in capsys.readouterr().err
    for root, overrides, message in [
        ("new", [f"start.run={run}", "start.round=2"], "start.round: was 1, is now 2"),
        ("new", [], "start.run: was"),
        ("run", [f"start.memory={released}"], "began without a `start` section"),
        ("newer", [f"start.run={released}", "rounds=2"], "set rounds to 3 or more"),
        ("newer", [f"start.run={released}", f"start.memory={released}"], "exactly one of"),
    ]:
        with pytest.raises(diagevo.InputError, match=re.escape(message)):
            start(tmp_path / root, base, *overrides)


def renamed(old, new):
    return lambda manifest: manifest["files"].update({new: manifest["files"].pop(old)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (renamed("config.json", "../../../escaped.json"), "is not valid"),
        (renamed("config.json", "/escaped.json"), "is not valid"),
        (renamed("model.safetensors", "pytorch_model.bin"), "no weights in safetensors format"),
        (lambda manifest: manifest["files"]["config.json"].update(sha256="0" * 64), "has changed"),
        (lambda manifest: manifest["lineage"].update({"2": "another"}), "come from different runs"),
        (lambda manifest: manifest.update(format_version=2), "Upgrade diagevo"),
    ],
)
def test_a_release_is_not_trusted(released, base, tmp_path, change, message):
    path = released / "round-002/solver/diagevo.json"
    manifest = json.loads(path.read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))
    with pytest.raises(diagevo.InputError, match=message):
        start(tmp_path / "new", base, f"start.run={released}")
    assert not list(tmp_path.glob("new/*/stages/*"))
