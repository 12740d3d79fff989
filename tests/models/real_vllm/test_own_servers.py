"""The servers that diagevo starts itself. Each start takes a minute, so each test shows several things."""

import json

import psutil
import pytest
from helpers import STORED, diagevo_command, largest_change, launch, read_details, read_scores, stage_stats
from sharding_on_cpu import SHARD_ON_CPU

import diagevo
from diagevo.evaluation.checkpoints import find_checkpoint
from diagevo.evaluation.scoring import score_checkpoint
from diagevo.evaluation.tasks import resolve
from diagevo.method.prompts import conversation
from diagevo.method.protocols import Prompt, Sampling
from diagevo.method.records import Usage
from diagevo.models.hosting import load_sampler, release_memory
from diagevo.models.local.engine import TransformersEngine
from diagevo.models.vllm import limits
from diagevo.models.vllm.server import SERVER_VARIABLES, LocalServer
from diagevo.models.vllm.use import VllmUse, is_cpu_build
from diagevo.recipe.reading import load_recipe
from diagevo.runner import preflight
from diagevo.store.run_directory import RunDirectory
from diagevo.training import grpo
from diagevo.training.job import Training

ASK = Prompt(conversation("", [], "Ask."))
on_cpu_only = pytest.mark.skipif(not is_cpu_build(), reason="it depends on the CPU build")


@pytest.fixture
def servers(monkeypatch):
    """For each server that this process starts, its processes at the moment when it was ready."""
    started, wait = [], LocalServer.wait_until_ready

    def wait_and_note(server, seconds):
        wait(server, seconds)
        leader = psutil.Process(server._process.pid)
        started.append([leader, *leader.children(recursive=True)])

    monkeypatch.setattr(LocalServer, "wait_until_ready", wait_and_note)
    return started


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def recipe_of(model, *overrides):
    return load_recipe(STORED / "tiny.yaml", [f"model.name={model}", "runtime.backend=vllm", *overrides])


def alternating(completions, **_):
    return [float(index % 2) for index in range(len(completions))]


def assert_sampled_from_each_new_policy(updates):
    """The gap exists only where vLLM sampled, and stale weights would make it as large as the policy's drift."""
    assert updates[-1]["kl"] > 1e-3
    assert max(update["log_prob_gap"] for update in updates) < 1e-4


def test_every_stage_of_a_round_samples_on_vllm(untied, tmp_path, monkeypatch, servers):
    monkeypatch.setattr(TransformersEngine, "stream", lambda *_: pytest.fail("It sampled with transformers."))
    models = [f"model.name={untied}", f"diagnostician.name={untied}", f"embedder.name={STORED / 'tiny-model'}"]
    settings = ["runtime.backend=vllm", "rounds=1", "solver.learning_rate=1e-3", "solver.optimizer_steps_per_update=2"]
    settings += ["voting.max_p1_error=0.2", "runtime.vllm.concurrency=16"]
    root = diagevo.run(STORED / "tiny.yaml", tmp_path, overrides=[*models, *settings])
    stats = stage_stats(root, 1)
    assert [stage["backend"] for stage in stats.values()] == ["vllm"] * 5
    for stage in (stats["train_challenger"], stats["train_solver"]):
        assert (stage["hand_over"], len(stage["updates"]) > 1) == ("reload", True)
        assert max(update["log_prob_gap"] for update in stage["updates"]) < 1e-3
    assert stats["train_solver"]["updates"][-1]["kl"] > 1e-3  # or stale weights would leave no gap either
    assert largest_change(untied / "model.safetensors", root / "round-001/solver/model.safetensors") > 1e-3
    assert diagevo.load_memory(root).causes
    log = (root / "logs/vllm-0.log").read_text()
    assert (log.count("Starting vLLM server"), "Reloading weights" in log, "fall asleep" in log) == (3, True, True)
    assert [stage["engine_starts"] for stage in stats.values()] == [0, 1, 0, 0, 1]  # and one for the whole run
    assert len(servers) == 3
    assert not [process for processes in servers for process in processes if is_alive(process)]


@on_cpu_only
def test_a_tied_head_that_stays_stale_is_found_and_the_engine_restarts(tied, tmp_path, capsys, servers):
    recipe = recipe_of(tied, "solver.learning_rate=0.01")
    assert not preflight.check_vllm(recipe, RunDirectory(tmp_path))
    assert "keeps its old output head" in capsys.readouterr().err
    job = Training("", recipe.solver, None, [ASK] * 4, {}, 2, alternating, 0, Usage(), tmp_path)
    updates = grpo.train(recipe, job, tmp_path / "out/model", VllmUse(beside_trainer=True))
    assert_sampled_from_each_new_policy(updates)
    assert len(servers) == 3  # for the check, and for each update


@on_cpu_only
def test_one_server_takes_each_adapter_and_two_score_the_last_as_transformers_does(tied, tmp_path, servers):
    data = [
        f"evaluation.data={STORED / 'sums.jsonl'}",
        "evaluation.max_completion_tokens=12",
        "evaluation.prompts=solver",
    ]
    recipe = recipe_of(tied, "lora.rank=2", "solver.learning_rate=0.05", "evaluation.backend=vllm", *data)
    job = Training("", recipe.solver, None, [ASK] * 6, {}, 3, alternating, 0, Usage(), tmp_path)
    use = VllmUse(lora_rank=2, beside_trainer=True, reloads=True, log_dir=tmp_path)
    assert_sampled_from_each_new_policy(grpo.train(recipe, job, tmp_path / "adapter", use))
    release_memory()
    log = (tmp_path / "vllm-0.log").read_text()
    assert (len(servers), log.count("Loaded new LoRA adapter"), "fall asleep" in log) == (1, 2, True)

    [task] = resolve(recipe.evaluation)
    score_checkpoint(find_checkpoint(str(tmp_path / "adapter")), "", [task], recipe, tmp_path / "scores", engines=2)
    assert read_scores(tmp_path / "scores")["tasks"]["sums"]["protocol"]["backend"] == "vllm"
    assert all("Loaded new LoRA adapter" in (tmp_path / f"scores/vllm-{each}.log").read_text() for each in (0, 1))
    prompts = [recipe.solver_prompt(question.text) for question in task.questions]
    samplers = [
        load_sampler(recipe.model, each, recipe.runtime, seed=0, usage=Usage(), label="")
        for each in (tmp_path / "adapter", None)
    ]
    adapted, plain = ([[one.text] for [one] in each.sample(prompts, Sampling(12, 0, 1))] for each in samplers)
    assert [row["responses"] for row in read_details(tmp_path / "scores", "sums")] == adapted != plain


TRAIN_SHARDED = """
import json, pathlib, sys
from diagevo.models.processes import distributed
from diagevo.training import grpo
from diagevo.training.monitor import Monitor
from diagevo.models.hosting import release_memory
from diagevo.training.job import Training
from diagevo.models.vllm.use import VllmUse
from diagevo.method.prompts import conversation
from diagevo.method.protocols import Prompt
from diagevo.method.records import Usage
from diagevo.recipe.reading import load_recipe

folder = pathlib.Path(sys.argv[2])
solver = {"completions_per_prompt": 4, "max_completion_tokens": 12, "learning_rate": 0.01, "temperature": 0.8}
recipe = load_recipe({"model": {"name": sys.argv[1]}, "solver": solver, "runtime": {"device": "cpu"}})
reward = lambda completions, **_: [float(index % 2) for index in range(len(completions))]
sharded = []
Monitor.on_step_end = lambda self, *_, **__: sharded.append(hasattr(self._trainer.model.lm_head.weight, "to_local"))
with distributed.joined("cpu"):
    prompts = [Prompt(conversation("", [], "Ask."))] * 6
    job = Training("", recipe.solver, None, prompts, {}, 3, reward, 0, Usage(), folder)
    updates = grpo.train(recipe, job, folder / "out/model", VllmUse(beside_trainer=True, reloads=True, log_dir=folder))
    release_memory()
    assert sharded == [True] * 3
    (folder / f"updates-{distributed.rank()}.json").write_text(json.dumps(updates))
"""


@on_cpu_only
def test_each_rank_of_a_sharded_trainer_hands_its_engine_the_new_weights(untied, tmp_path, monkeypatch):
    (tmp_path / "both.py").write_text(SHARD_ON_CPU + TRAIN_SHARDED)
    monkeypatch.chdir(tmp_path)
    result = launch("fsdp", untied, tmp_path, module="both", processes=2)
    assert result.returncode == 0, result.stderr
    for rank in (0, 1):
        assert_sampled_from_each_new_policy(json.loads((tmp_path / f"updates-{rank}.json").read_text()))
        log = (tmp_path / f"vllm-{rank}.log").read_text()
        assert (log.count("Starting vLLM server"), "Reloading weights" in log) == (1, True)


def test_the_parts_of_gpu_check_that_need_vllm_pass(tmp_path):
    result = diagevo_command("gpu-check", "--tiny", "--only", "vllm", "hand-over", "challenger", cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert all(f"{part}: passed" in result.stdout for part in ("vllm", "hand-over", "challenger"))
    # One for `vllm`, two for `hand-over`, and one for `challenger`, which need not restart after that proof.
    assert result.stderr.count("Starting vLLM") == 4
    assert all(words in result.stdout for words in ("takes new layers", "gap to vLLM"))


def test_vllm_knows_the_flags_that_only_a_gpu_gets(untied, monkeypatch):
    from vllm.entrypoints.launchers.cli_args import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    from diagevo.models.vllm import server as vllm_server

    monkeypatch.setattr(vllm_server, "is_cpu_build", lambda: False)
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda gpu: (1, 2))
    recipe = recipe_of(untied, "model.revision=main", "runtime.vllm.max_context_tokens=9000", "runtime.precision=bf16")
    flags = vllm_server._serve_arguments(recipe.model, None, recipe.runtime, VllmUse(False, 3, beside_trainer=True), 0)
    parsed = make_arg_parser(FlexibleArgumentParser()).parse_args(flags)
    assert (parsed.enable_sleep_mode, parsed.enable_lora, parsed.gpu_memory_utilization) == (True, True, 0.4)
    assert (parsed.max_lora_rank, parsed.max_model_len) == (8, 1024)


def test_our_limits_are_vllms():
    from typing import get_args

    from vllm import SamplingParams, envs
    from vllm.config.lora import MaxLoRARanks

    assert (envs.VLLM_MAX_STOP_STRINGS, get_args(MaxLoRARanks)[1:]) == (limits._MOST_STOPS, limits._LORA_RANKS)
    assert SERVER_VARIABLES.keys() <= envs.environment_variables.keys()
    SamplingParams(temperature=limits._HIGHEST_TEMPERATURE)
    with pytest.raises(Exception, match="temperature must be"):
        SamplingParams(temperature=limits._HIGHEST_TEMPERATURE + 0.01)
