"""What the dry run says of a machine, and what a run refuses because of it."""

import re
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from diagevo.cli import main
from diagevo.models import machine
from diagevo.models.sizes import KNOWN_SHAPES, shape_of
from diagevo.recipe.models import Pretrained
from diagevo.recipe.reading import bundled_names, load_recipe
from diagevo.runner.plan.memory import peaks


@pytest.fixture
def plan(capsys):
    def dry_run(recipe, gpus, *overrides):
        assert main(["run", recipe, "--dry-run", "--gpus", gpus, "--set", "seed=0", *overrides]) == 0
        return capsys.readouterr().out

    return dry_run


def figure(text, name):
    return float(re.search(rf"^  {name} +(?:about )?([\d,.]+)", text, re.MULTILINE)[1].replace(",", ""))


@pytest.mark.parametrize("name", [name for name in bundled_names() if load_recipe(name).runtime.device == "cuda"])
def test_each_gpu_recipe_fits_the_hardware_that_the_manual_names(plan, name):
    text = plan(name, "1xRTX4090" if "lora" in name else "8xH100")
    assert "The run fits." in text
    assert figure(text, "main memory") < 200
    assert load_recipe(name).evaluation.backend == "vllm"


def test_the_figures_follow_the_settings(plan):
    text = plan("qwen3-8b", "8xH100")
    assert figure(plan("qwen3-8b", "16xH100"), "in training") < figure(text, "in training") < figure(text, "GPU memory")
    assert figure(plan("qwen3-8b", "8xH100", "runtime.keep_checkpoints=1"), "total disk") < figure(text, "total disk")
    assert figure(text, "release size") == pytest.approx(2 * 2 * 8.19, abs=0.1)
    assert "The releases do not fit the 100 GB" in text
    assert all("The releases fit" in plan(name, "8xH100") for name in ("qwen3-4b", "qwen3-4b-lora"))


def test_hours_come_from_a_printed_assumption(plan):
    text = plan("qwen3-8b", "8xH100")
    assert "at an assumed 800 TFLOP/s" in text
    assert figure(text, "time") == pytest.approx(2 * figure(plan("qwen3-8b", "16xH100"), "time"), abs=0.2)


@pytest.mark.parametrize(
    ("recipe", "gpus", "overrides", "advice"),
    [
        ("qwen3-8b", "1xH100", [], "shard over several GPUs with fsdp.yaml, set lora.rank"),
        ("qwen3-8b", "8xH100", ["runtime.vllm.training_memory_share=0.9"], "lower runtime.vllm.training_memory_share"),
        (
            "qwen3-8b",
            "8xH100",
            ["runtime.vllm.training_memory_share=0.1"],
            "training_memory_share is 0.1. Raise that to 0.22",
        ),
        ("qwen3-8b", "8xH100", ["runtime.activation_checkpointing=false"], "runtime.activation_checkpointing=true"),
        ("qwen3-4b-lora", "1x24GB", ["diagnostician.name=org/model-30B"], "on several GPUs at diagnostician.endpoint"),
        ("qwen3-4b", "7xH100", [], "7 processes cannot share"),
    ],
)
def test_what_does_not_fit_names_its_setting(plan, recipe, gpus, overrides, advice):
    assert advice in plan(recipe, gpus, *overrides).partition("The run does not fit.")[2]


@pytest.mark.parametrize("text", ["8xH100", "8 x h100", "8X NVIDIA H100-80GB", "8\u00d7H100"])
def test_gpus_are_named_as_people_write_them(text):
    found = machine.named_machine(text, load_recipe("qwen3-8b"))
    assert (found.ranks, found.gpu, found.sharding) == (8, "H100", "FSDP")


def test_a_gpu_may_be_named_by_its_number_or_its_size():
    sizes = {"4090": 23.5, "RTX A6000": 47, "A100 40GB": 39, "A100-80GB": 79, "80GB": 78.4}
    found = {name: machine.named_machine(name, load_recipe("qwen3-8b")).gpu_memory / 2**30 for name in sizes}
    assert found == pytest.approx(sizes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--gpus 8xH900", "Names: B200"),
        ("--gpus 0xH100", "write a count"),
        ("--set model.name=./absent", "there is no such folder"),
        ("--set diagnostician.name=/no/such/model", "there is no such folder"),
        ("--set model.name=v1", "its config.json is missing"),
        ("--set evaluation.data=absent.csv", "absent.csv"),
        ("--set stopping.validation=absent.jsonl", "absent.jsonl"),
        ("--set start.run=v1/absent", "does not exist"),
        ("--set start.memory=absent.json", "does not exist"),
        ("--set start.curriculum=/no/such/run", "/no/such/run"),
        ("--set answers.equality=absent.py:equal", "absent.py does not exist"),
    ],
)
def test_the_dry_run_refuses_what_is_missing(stored_run, capsys, arguments, message):
    assert main(["run", "tiny.yaml", "--dry-run", "--set", "start.run=null", "evaluation.data=sums.jsonl"]) == 0
    assert main(["run", "tiny.yaml", "--dry-run", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments",
    [
        "--set solver.trl.bogus=1",
        "--set challenger.trl.warmup_steps=many",
        "--set lora.peft.bogus=1",
        "--set lora.target_modules=[nothing]",
        "--set filter.rule=rules.py:one_argument",
        "--set filter.rule=broken.py:rule",
        "--set start.run=v1",
        "--set start.run=v1 rounds=3 lora.rank=2",
        "--set start.memory=v1 start.round=7",
        "--set model.prompt_format=chat",
        "--set publish.repo=lab/run",
        "--output-dir v1 --set solver.learning_rate=1",
        "--output-dir v1 --set start.memory=v1-release",
        "--output-dir v1-release",
    ],
)
def test_the_dry_run_refuses_what_the_run_refuses_in_the_same_words(stored_run, capsys, monkeypatch, arguments):
    monkeypatch.setenv("HF_TOKEN_PATH", "absent")
    monkeypatch.delenv("HF_TOKEN", raising=False)
    Path("rules.py").write_text("def one_argument(question): ...")
    Path("broken.py").write_text("import absent_module\ndef rule(question, tally): ...")
    before, messages = set(Path().rglob("*")), []
    for flags in (["--dry-run"], []):
        assert main(["run", "tiny.yaml", *flags, *arguments.split()]) == 2
        messages.append(capsys.readouterr().err.partition("diagevo: error: ")[2][:60])
        assert not flags or set(Path().rglob("*")) == before
    assert messages[0] == messages[1] != ""


def test_the_dry_run_refuses_what_vllm_would(capsys):
    assert main(["run", "qwen3-4b-lora", "--dry-run", "--gpus", "1xH100", "--set", "runtime.precision=fp32"]) == 2
    assert "cannot apply LoRA in fp32" in capsys.readouterr().err


def test_a_printed_command_quotes_its_path(stored_run, capsys):
    stored_run.rename("my run; $x")
    assert main(["run", "my run; $x/recipe.yaml", "--set", "seed=1"]) == 2
    assert "--set 'start.run=my run; $x'" in capsys.readouterr().err


def test_a_run_that_cannot_fit_stops_before_it_loads_a_model_unless_told_to_go_on(stored_run, capsys, monkeypatch):
    monkeypatch.setattr(machine, "_main_memory", lambda: 1e8)
    monkeypatch.setattr(import_module("diagevo.runner.preflight"), "check", lambda recipe: sys.exit("started"))
    assert main(["run", "tiny.yaml"]) == 1
    assert re.search(r"(?s)of main memory.*runtime\.completions_per.*check_memory=false", capsys.readouterr().err)
    assert not list(Path("runs/tiny").glob("round-*"))
    with pytest.raises(SystemExit, match="started"):
        main(["run", "tiny.yaml", "--set", "runtime.check_memory=false"])


def test_a_bundled_recipe_that_cannot_fit_is_refused_without_the_hub(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(machine, "_main_memory", lambda: 64e9)
    monkeypatch.setattr(
        import_module("diagevo.runner.preflight"), "model_file", lambda *_: sys.exit("it asked the Hub")
    )
    assert main(["run", "qwen3-8b", "--output-dir", str(tmp_path), "--set", "runtime.device=cpu"]) == 1
    assert "set lora.rank=16" in capsys.readouterr().err


def test_sharding_needs_main_memory_for_one_copy_however_many_ranks_there_are():
    recipe = load_recipe("qwen3-8b")
    eight = machine.named_machine("8xH100", recipe)
    sharded, whole = (max(peak.main for peak in peaks(recipe, each)) for each in (eight, replace(eight, sharding="")))
    assert whole - sharded == pytest.approx(7 * 4 * 8.19e9, rel=0.01)


@pytest.mark.parametrize(
    ("name", "published"), [("Qwen3-4B", 4.02e9), ("Qwen3-8B", 8.19e9), ("OctoThinker-8B", 8.03e9)]
)
def test_known_shapes_give_the_published_sizes(name, published):
    assert KNOWN_SHAPES[name].parameters == pytest.approx(published, rel=0.002)


def test_a_shape_that_is_read_from_a_configuration_counts_as_transformers_does(tmp_path):
    config = AutoConfig.for_model("qwen3", num_hidden_layers=3, num_key_value_heads=8)
    config.save_pretrained(tmp_path)
    with torch.device("meta"):
        counted = AutoModelForCausalLM.from_config(config).num_parameters()
    assert shape_of(Pretrained(name=str(tmp_path))).parameters == pytest.approx(counted, rel=1e-3)
