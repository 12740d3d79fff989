"""Faults of a vLLM server, played by a stand-in. `tests/models/real_vllm` has what a real one can show."""

import json

import psutil
import pytest
import torch
from helpers import REPOSITORY, STORED

from diagevo import DiagevoError
from diagevo.method.prompts import conversation
from diagevo.method.protocols import Prompt, Sampling
from diagevo.method.records import Usage
from diagevo.models.hosting import load_sampler, release_memory
from diagevo.models.vllm.use import VllmUse, vllm_obstacle
from diagevo.recipe.reading import load_recipe
from diagevo.run import preflight
from diagevo.store.run_directory import RunDirectory

MODEL = STORED / "tiny-model"


@pytest.fixture
def sample(tmp_path, monkeypatch):
    """Samples from each checkpoint in turn, on a machine that seems to have two GPUs."""
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "tests/models/vllm_stand_in"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "6,7")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda gpu: (1, 2))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    for module in ("server", "client"):
        monkeypatch.setattr(f"diagevo.models.vllm.{module}.is_cpu_build", lambda: False)

    def run(*arguments, checkpoints=(None,), timeout=60, **use):
        vllm = {"arguments": list(arguments), "timeout_seconds": timeout}
        recipe = load_recipe({"model": {"name": str(MODEL)}, "runtime": {"device": "cpu", "vllm": vllm}})
        options = {"seed": 0, "usage": Usage(), "label": "", "vllm": VllmUse(log_dir=tmp_path, **use)}
        samplers = [load_sampler(recipe.model, each, recipe.runtime, **options) for each in checkpoints]
        return [each.sample([Prompt(conversation("", [], "A"))], Sampling(16, 1, 1), 2) for each in samplers]

    yield run
    release_memory()


def starts(log):
    release_memory()
    return [json.loads(line) for line in log.read_text().splitlines() if line.startswith("{")]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no memory", r"(?s)did not start.*vllm-0\.log.*No available memory.*runtime\.vllm\.memory_share"),
        ("never starts", r"(?s)did not start within 3 seconds.*vllm-0\.log"),
        ("hangs on /v1/completions", r"(?s)no progress on /v1/completions for 3 seconds.*vllm-0\.log"),
        ("hangs on /collective_rpc", r"(?s)no progress on /collective_rpc for 3 seconds.*vllm-0\.log"),
        ("dies", r"(?s)failed on /v1/completions.*the engine is dead"),
        ("aborts", "gave up on a completion"),
        ("keeps its cache", "kept prompts that it read with other weights"),
        ("short", r"context of only 10 tokens.*runtime\.vllm\.memory_share"),
    ],
)
def test_a_fault_is_named_and_leaves_no_process(sample, tmp_path, fault, message):
    with pytest.raises(DiagevoError, match=message):
        sample(f"--fault={fault}", checkpoints=[None, MODEL], timeout=3, reloads=True)
    [start] = starts(tmp_path / "vllm-0.log")
    assert not [pid for pid in start["pids"] if psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie"]


def test_a_slow_server_that_still_writes_tokens_is_waited_for(sample):
    assert len(sample("--fault=slow", timeout=3)[0][0]) == 2


def test_an_engine_that_is_not_proven_restarts_on_each_checkpoint_and_frees_its_gpu(sample, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_USE_AGENT_STORE", "True")
    sample(checkpoints=[None, STORED / "v1/round-001/solver", None], beside_trainer=True)
    found = starts(tmp_path / "vllm-0.log")
    assert [start["arguments"][1] for start in found] == [str(MODEL), str(STORED / "v1/round-001/solver"), str(MODEL)]
    assert {"--gpu-memory-utilization=0.400", "--enable-sleep-mode"} < set(found[0]["arguments"])
    assert found[0]["environment"]["CUDA_VISIBLE_DEVICES"] == "7"
    assert "TORCHELASTIC_USE_AGENT_STORE" not in found[0]["environment"]


def test_several_engines_take_a_gpu_each_and_no_key_reaches_their_logs(sample, tmp_path):
    sample("--hf-token", "looks-like-nothing", engines=2)
    found = [starts(tmp_path / f"vllm-{number}.log")[0] for number in (0, 1)]
    assert [start["environment"]["CUDA_VISIBLE_DEVICES"] for start in found] == ["6", "7"]
    assert "--gpu-memory-utilization=0.425" in found[0]["arguments"]  # of the half that is free
    assert "looks-like" not in (tmp_path / "vllm-0.log").read_text()


@pytest.mark.skipif(not vllm_obstacle("cpu"), reason="vLLM runs here")
def test_a_recipe_for_vllm_says_when_it_runs_without(capsys, tmp_path):
    preflight.check_vllm(load_recipe("smoke", ["runtime.backend=vllm", "runtime.device=cpu"]), RunDirectory(tmp_path))
    assert "samples with transformers" in capsys.readouterr().err
