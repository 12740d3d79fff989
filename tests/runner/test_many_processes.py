"""Two real processes on the CPU, started by the shipped config. The shared smoke run is one such."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import psutil
import pyarrow.parquet as pq
import pytest
from accelerate.commands.config.config_args import load_config_from_file
from helpers import REPOSITORY, STORED, largest_change, launch, launch_command, stage_stats
from sharding_on_cpu import SHARD_ON_CPU
from small_runs import small_base

from diagevo import InputError
from diagevo.base.files import sha256
from diagevo.models.processes import distributed
from diagevo.recipe.reading import load_recipe
from diagevo.runner import preflight

CONFIGS = REPOSITORY / "recipes/accelerate_configs"


@pytest.mark.models
def test_every_stage_of_the_smoke_run_had_both_processes_and_only_one_spoke(smoke_run):
    root, result = smoke_run
    assert [stage["world_size"] for number in (1, 2) for stage in stage_stats(root, number).values()] == [2] * 10
    assert result.stdout.count("Running on 2 processes") == result.stdout.count("Finished") == 1
    stats = stage_stats(root, 1)
    candidates = pq.read_table(root / "round-001/candidates.parquet").to_pylist()
    assert stats["generate"]["usage"]["completions"] == 12
    sampled = sum(len(row["responses"]) for row in candidates) + stats["vote"]["topped_up"]
    surplus = sum(row["reason"] == "surplus" for row in candidates)  # the last batch may have voted on some of these
    assert sampled <= stats["vote"]["usage"]["completions"] <= sampled + 6 * surplus
    attempts = pq.read_table(root / "round-001/attempts.parquet").to_pylist()
    assert [row["question_id"] for row in attempts] == [row["question_id"] for row in attempts[::4] for _ in range(4)]
    assert stats["diagnose"]["failures"] == sum(row["reward"] < 0 for row in attempts)


@pytest.mark.models
@pytest.mark.slow
def test_one_ranks_death_ends_the_job_and_the_resumed_run_equals_the_unbroken_one(smoke_run, tmp_path):
    later = shutil.ignore_patterns("round-002", "solver", "train_solver.json", "diagnose.json", ".lock")
    root = shutil.copytree(smoke_run[0], tmp_path / "run", ignore=later, copy_function=os.link)
    arguments = ["run", "smoke", "--output-dir", root, "--set", "rounds=1"]
    with subprocess.Popen(launch_command("cpu", *arguments), stdout=subprocess.PIPE, text=True) as job:
        next(line for line in job.stdout if line.startswith("round 1 train_solver: done"))
        ranks = {child.environ().get("RANK"): child for child in psutil.Process(job.pid).children()}
        ranks["1"].kill()
        job.communicate()
    assert (job.returncode != 0, ranks["0"].is_running()) == (True, False)
    assert not (root / "round-001/stages/diagnose.json").exists()
    resumed = launch("cpu", *arguments)
    assert (resumed.returncode, resumed.stdout.count("already complete")) == (0, 4), resumed.stderr
    for name in ("attempts.parquet", "memory.json", "solver/model.safetensors"):
        assert not (root / "round-001" / name).samefile(smoke_run[0] / "round-001" / name)
        assert sha256(root / "round-001" / name) == sha256(smoke_run[0] / "round-001" / name)


TRAIN_AND_SAMPLE = """
import gc, json, pathlib, sys
from functools import partial
from diagevo.models.processes import distributed
from diagevo.training import grpo, supervised
from diagevo.models.hosting import load_sampler
from diagevo.models.sharded_sampler import ShardedSampler
from diagevo.training.job import Training
from diagevo.method.prompts import conversation
from diagevo.method.protocols import Prompt
from diagevo.method.records import Usage
from diagevo.recipe.reading import load_recipe
from diagevo.store.unfinished import Unfinished

def main(base, folder):
    settings = {"completions_per_prompt": 2, "max_completion_tokens": 5, "learning_rate": 1e-3}
    recipe = load_recipe({"model": {"name": base}, "solver": settings, "runtime": {"device": "cpu"}})
    models = lambda: gc.collect() * 0 + sum(type(each).__name__.endswith("ForCausalLM") for each in gc.get_objects())
    held = models()
    prompts, usage = [Prompt(conversation("", [], text)) for text in "ABCDEF"], Usage()
    reward = lambda completions, **_: [float(len(text)) for text in completions]
    # Three groups in an update, so that one is split between the ranks.
    for name, updates_taken_over in (("unbroken", 0), ("model", 1)):  # the second goes on from the first's checkpoint
        unfinished = Unfinished(folder / "unfinished")
        job = Training("", recipe.solver, None, prompts, {}, 2, reward, 0, Usage(), folder, unfinished)
        grpo.train(recipe, job, folder / name)
        assert unfinished.updates == updates_taken_over
    assert len({(folder / name / "model.safetensors").read_bytes() for name in ("unbroken", "model")}) == 1
    rows = {"prompt_ids": [[1, 2, 3 + n] for n in range(12)], "completion_ids": [[4] * (1 + n % 5) for n in range(12)]}
    rows["env_mask"] = [[1, 0, 1, 1, 1][: len(tokens)] for tokens in rows["completion_ids"]]
    role = recipe.solver.model_copy(update={"kl_beta": 0})
    for name, updates_taken_over in (("imitated-unbroken", 0), ("imitated", 1)):
        unfinished = Unfinished(folder / "imitating")
        job = Training("", role, None, prompts * 2, rows, 2, None, 0, Usage(), folder, unfinished)
        supervised.train(recipe, job, folder / name)
        assert unfinished.updates == updates_taken_over
    assert len({(folder / name / "model.safetensors").read_bytes() for name in ("imitated-unbroken", "imitated")}) == 1
    assert models() <= held  # or every stage would leave a model on the GPU
    if distributed.rank():
        return distributed.serve_calls()
    load = partial(load_sampler, recipe.model, None, recipe.runtime, seed=0, usage=usage, label="")
    sampler = ShardedSampler(str(folder), load, seed=0, usage=usage)
    groups = [group for count in (5, 1) for group in sampler.sample(prompts[:count], recipe.solver.sampling, 2)]
    texts = [[each.text for each in group] for group in groups]
    distributed.stop_serving()
    (folder / "sampled.json").write_text(json.dumps([texts, usage.completions, distributed.world_size()]))

if __name__ == "__main__":
    with distributed.joined("cpu"):
        main(sys.argv[1], pathlib.Path(sys.argv[2]))
"""


@pytest.mark.models
@pytest.mark.parametrize("config", ["cpu", *(pytest.param(name, marks=pytest.mark.slow) for name in ("fsdp", "zero3"))])
def test_two_processes_sample_and_learn_what_one_does(tmp_path, monkeypatch, config):
    if config == "zero3" and not find_spec("deepspeed"):
        pytest.skip("DeepSpeed is not installed")
    base, script = small_base(tmp_path / "base"), {"__name__": "one"}
    (tmp_path / "both.py").write_text((config != "cpu") * SHARD_ON_CPU + TRAIN_AND_SAMPLE)
    monkeypatch.chdir(tmp_path)
    result = launch(config, base, tmp_path / "two", module="both", processes=2)
    assert result.returncode == 0, result.stderr
    exec(TRAIN_AND_SAMPLE, script)
    script["main"](str(base), tmp_path / "one")
    one, two = (json.loads((tmp_path / name / "sampled.json").read_text()) for name in ("one", "two"))
    assert (one[0], one[1:], two[1:]) == (two[0], [12, 1], [12, 2])
    for name in ("model", "imitated"):
        weights = [folder / "model.safetensors" for folder in (base, tmp_path / "one" / name, tmp_path / "two" / name)]
        assert largest_change(*weights[:2]) > 1e-3 > 20 * largest_change(*weights[1:])


CHECK_SHARDS = """
import pathlib, sys, torch
from torch.distributed.fsdp import FSDPModule
from diagevo.models.processes import distributed
from diagevo.training import fsdp, grpo
from diagevo.training.job import Training
from diagevo.training.monitor import Monitor
from diagevo.method.prompts import conversation
from diagevo.method.protocols import Prompt
from diagevo.method.records import Usage
from diagevo.recipe.reading import load_recipe

loaded, load_model, checked = [], fsdp.load_model, []
fsdp.load_model = lambda *arguments: loaded.append(1) or load_model(*arguments)

def check(self, *_, **__):  # between two passes of one step
    policy, reference = self._trainer.model, self._trainer.ref_model
    for model in (policy, reference):
        assert all(isinstance(layer, FSDPModule) for layer in model.model.layers)
        assert all(2 * w.to_local().numel() == w.numel() for w in model.model.layers.parameters())
    assert {(w.dtype, w.grad.dtype) for w in policy.parameters()} == {(torch.float32, torch.float32)}
    assert self._trainer.accelerator.state.fsdp_plugin.mixed_precision_policy.reduce_dtype == torch.float32
    checked.append(1)

Monitor.on_substep_end = check
solver = {"completions_per_prompt": 4, "max_completion_tokens": 5, "learning_rate": 3e-3}
solver["optimizer_steps_per_update"], folder = 2, pathlib.Path("out")
runtime = {"device": "cpu", "precision": "bf16", "completions_per_backward_pass": 2}
recipe = load_recipe({"model": {"name": sys.argv[1]}, "solver": solver, "runtime": runtime})
reward = lambda completions, **_: [float(index % 2) for index in range(len(completions))]
with distributed.joined("cpu"):
    prompts = [Prompt(conversation("", [], "Ask."))] * 8
    job = Training("", recipe.solver, None, prompts, {}, 2, reward, 0, Usage(), folder)
    first, second = grpo.train(recipe, job, folder)
    assert (len(loaded), len(checked)) == (2 * (distributed.rank() == 0), 4)
    assert 0 < first["kl"] < second["kl"] and first["clipped_token_ratio"] > 0
"""


@pytest.mark.slow
def test_fsdp_loads_on_one_rank_shards_both_models_by_layer_and_accumulates_in_fp32(tmp_path, monkeypatch):
    (tmp_path / "both.py").write_text(SHARD_ON_CPU + CHECK_SHARDS)
    monkeypatch.chdir(tmp_path)
    result = launch("fsdp", STORED / "tiny-model", module="both", processes=2)
    assert result.returncode == 0, result.stderr


HANG_ON_ONE_RANK = """
import os, sys, time
from diagevo.models.local.engine import TransformersEngine
from diagevo.cli import main
from diagevo.runner import runner

def hang_here(*_):
    time.sleep(600)

if os.environ["RANK"] == "1":
    TransformersEngine.stream = hang_here
else:  # outside a stage, the leader may take as long as it needs
    runner.Runner._check_disk = lambda *_: time.sleep(20)
sys.exit(main())
"""


@pytest.mark.slow
def test_a_rank_that_hangs_ends_the_job_with_where_it_was(stored_run):
    (stored_run.parent / "hanging.py").write_text(HANG_ON_ONE_RANK)
    result = launch("cpu", "run", "tiny.yaml", "--set", "runtime.stall_seconds=15", module="hanging")
    assert (result.returncode, "no process has made progress for 15 seconds" in result.stderr) == (1, True)
    assert "hang_here" in (stored_run.parent / "runs/tiny/logs/stalled-1.log").read_text()


def test_a_batch_that_the_processes_cannot_share_is_refused(monkeypatch):
    monkeypatch.setattr(distributed, "world_size", lambda: 4)
    with pytest.raises(InputError, match=r"challenger\.prompts_per_update a multiple of 2"):
        preflight.check(load_recipe("smoke"))


def test_accelerate_reads_the_shipped_configs():
    kinds = {path.stem: load_config_from_file(str(path)).distributed_type.value for path in CONFIGS.glob("*.yaml")}
    assert kinds == {"cpu": "MULTI_GPU", "ddp": "MULTI_GPU", "fsdp": "FSDP", "zero3": "DEEPSPEED"}


def test_the_slurm_example_gives_each_machine_its_own_launch(tmp_path):
    from accelerate.commands.launch import launch_command_parser

    stand_ins = {
        "scontrol": "echo first; echo second",
        "srun": 'shift; for id in 0 1; do SLURM_NODEID=$id "$@"; done',
        "accelerate": f"""exec {sys.executable} -c 'import json, sys; print(json.dumps(sys.argv[2:]))' "$@" """,
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURM_NNODES": "2", "SLURM_GPUS_ON_NODE": "8", "SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "n"}
    environment = slurm | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    lines = subprocess.check_output(["bash", CONFIGS / "slurm.sh", "smoke", "--set", "subject=a b"], env=environment)
    launches = [launch_command_parser().parse_args(json.loads(line)) for line in lines.splitlines()]
    assert [(each.machine_rank, each.num_processes, each.main_process_ip) for each in launches] == [
        (0, 16, "first"),
        (1, 16, "first"),
    ]
    assert launches[0].training_script_args == ["run", "smoke", "--set", "subject=a b"]
