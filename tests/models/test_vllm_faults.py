"""Faults of a vLLM server, played by a stand-in. `tests/models/real_vllm` has what a real one can show."""

import json
import threading
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest
import torch
from helpers import REPOSITORY, STORED

from diagevo import DiagevoError, InputError
from diagevo.method.prompts import conversation
from diagevo.method.protocols import Prompt, Sampling
from diagevo.method.records import Usage
from diagevo.models.hosting import load_sampler, release_memory
from diagevo.models.loading import load_model
from diagevo.models.vllm.client import VllmClient
from diagevo.models.vllm.engine import VllmEngine
from diagevo.models.vllm.hand_over import hand_over_fault
from diagevo.models.vllm.use import VllmUse, vllm_obstacle
from diagevo.recipe.reading import load_recipe
from diagevo.runner import preflight
from diagevo.store.run_directory import RunDirectory

MODEL = STORED / "tiny-model"


@pytest.fixture
def stand_in(monkeypatch):
    """Servers are the stand-in, on a machine that seems to have two GPUs."""
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "tests/models/vllm_stand_in"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "6,7")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda gpu: (1, 2))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    for module in ("server", "client"):
        monkeypatch.setattr(f"diagevo.models.vllm.{module}.is_cpu_build", lambda: False)
    yield
    release_memory()


@pytest.fixture
def sample(stand_in, tmp_path):
    """Samples from each checkpoint in turn."""

    def run(*arguments, checkpoints=(None,), timeout=60, temperature=1, stop=(), **use):
        vllm = {"arguments": list(arguments), "timeout_seconds": timeout}
        recipe = load_recipe({"model": {"name": str(MODEL)}, "runtime": {"device": "cpu", "vllm": vllm}})
        options = {"seed": 0, "usage": Usage(), "label": "", "vllm": VllmUse(log_dir=tmp_path, **use)}
        samplers = [load_sampler(recipe.model, each, recipe.runtime, **options) for each in checkpoints]
        sampling = Sampling(16, temperature, 1, stop)
        return [each.sample([Prompt(conversation("", [], "A"))], sampling, 2) for each in samplers]

    return run


def check_hand_over(folder, *overrides, fault=None):
    runtime = {"device": "cpu", "vllm": {"arguments": ["--dtype=bfloat16", f"--fault={fault}"]}}
    recipe = load_recipe({"model": {"name": str(MODEL)}, "runtime": runtime, "lora": {"rank": 2}}, overrides)
    return hand_over_fault(recipe, VllmUse(lora_rank=2, beside_trainer=True), folder / "scratch")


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


def test_a_failed_start_is_not_blamed_on_memory_unless_an_error_says_so(sample):
    with pytest.raises(DiagevoError, match=r"(?s)did not start.*illegal memory access was encountered$"):
        sample("--fault=bad access")


def test_our_server_needs_no_nvcc_and_neither_does_the_manuals(sample):
    assert sample("--fault=no nvcc")
    guide = (REPOSITORY / "docs/first-gpu-run.md").read_text()
    assert "VLLM_USE_FLASHINFER_SAMPLER=0 " in guide.partition("```sh\nVLLM")[2]


def test_exported_keys_do_not_lock_us_out_of_our_own_server(sample, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "for-another-server")
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    assert sample()  # the stand-in also refuses a key that it did not ask for


@pytest.mark.parametrize(("key", "sent"), [("theirs", "Bearer theirs"), ("", None)])
def test_a_users_server_gets_its_own_key_and_never_openais(monkeypatch, key, sent):
    monkeypatch.setenv("VLLM_API_KEY", key)
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers.get("Authorization"))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"data": [{"id": "mine", "max_model_len": 8}]}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        runtime = {"backend": "vllm", "vllm": {"url": f"http://127.0.0.1:{server.server_port}"}}
        recipe = load_recipe({"model": {"name": "mine"}, "runtime": runtime})
        client = VllmClient(recipe.model, recipe.runtime, VllmUse(on_users_server=True))
        client.connect()
        client.close()
    assert seen == [sent]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": 3}, "temperature is 3, and vLLM takes at most 2"),
        ({"stop": tuple("abcde")}, "stop has 5 strings"),
        ({"lora_rank": 2}, "cannot apply LoRA in fp32"),
        ({"lora_rank": 513}, "lora.rank is 513"),
    ],
)
def test_commands_without_a_runs_checks_are_refused_before_a_server_starts(sample, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        sample(**options)
    assert not list(tmp_path.iterdir())


def test_a_stored_adapter_that_vllm_does_not_load_is_refused(sample, tmp_path):
    (tmp_path / "adapter_config.json").write_text(json.dumps({"r": 2, "bias": "none", "use_dora": True}))
    with pytest.raises(InputError, match="use_dora"):
        sample("--dtype=bfloat16", checkpoints=[tmp_path], lora_rank=2)


def test_the_hand_over_counts_the_stop_string_of_the_prompt_format(stand_in, tmp_path):
    with pytest.raises(InputError, match=r"solver\.stop has 4 strings.*User:.*at most 3"):
        check_hand_over(tmp_path, "model.prompt_format=plain", "solver.stop=[a, b, c, d]")


def test_an_adapter_that_the_server_refuses_is_an_error(stand_in, tmp_path):
    with pytest.raises(InputError, match=r"(?s)after a restart.*expected other target modules.*lora\.target_modules"):
        check_hand_over(tmp_path, fault="refuses adapters")


@pytest.mark.parametrize("restart_helps", [True, False])
def test_an_ignored_adapter_is_harmless_only_if_a_restart_mends_it(stand_in, tmp_path, monkeypatch, restart_helps):
    @torch.no_grad()
    def send(engine, rows):
        [client] = engine.clients
        adapter = engine._checkpoint if restart_helps and not client.use.reloads else None
        model = load_model(client.model, adapter, torch.float32)
        for row in rows:
            log_probs = model(torch.tensor([row.prompt])).logits[0, -1].log_softmax(-1)
            row.tokens, row.log_probs = [int(log_probs.argmax())], [float(log_probs.max())]
        return rows

    monkeypatch.setattr(VllmEngine, "stream", lambda engine, _: nullcontext(lambda rows: send(engine, rows)))
    if restart_helps:
        assert check_hand_over(tmp_path).startswith("ignores the adapter")
    else:
        with pytest.raises(InputError, match="Even after a restart, vLLM ignores the adapter"):
            check_hand_over(tmp_path)


def test_a_slurm_job_asks_for_all_the_memory_of_its_machines():
    header = (REPOSITORY / "recipes/accelerate_configs/slurm.sh").read_text().partition("\nset ")[0]
    assert "#SBATCH --mem=0" in header.splitlines()  # sbatch reads no option after the first command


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
