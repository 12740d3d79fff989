"""The savings, the precision and the checkpoints by time, in whole runs of the stored tiny model."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
from helpers import REPOSITORY, STORED, launch, stage_stats

import diagevo
from diagevo.base.files import sha256
from diagevo.method.prompts import conversation
from diagevo.method.protocols import Prompt
from diagevo.method.records import Usage
from diagevo.models.hosting import load_sampler
from diagevo.models.loading import compute_dtype
from diagevo.recipe.reading import load_recipe
from diagevo.recipe.schema import native_cpu_precision
from diagevo.runner.launch import recipe_for
from diagevo.training.checkpoint import TrainingCheckpoint

SAVINGS = ["curriculum.reuse_scored_questions=true", "voting.max_p1_error=0.2", "voting.min_chance_to_keep=0.2"]
SHORT = ["rounds=1", "solver.max_updates=1", "memory.enabled=false"]


def rows(root, name):
    return pq.read_table(Path(root, "round-001", f"{name}.parquet")).to_pylist()


def test_scored_questions_enter_the_pool_newest_first_also_after_a_kill_in_bf16(stored_run, monkeypatch):
    settings = [*SAVINGS, *SHORT, "runtime.cpu_precision=bf16", "runtime.updates_per_checkpoint=by_time"]
    saved, save = [], TrainingCheckpoint.save

    def save_and_die(self, state, updates):
        save(self, state, updates)
        saved.append(len(updates))
        if len(updates) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(TrainingCheckpoint, "save", save_and_die)
    root = diagevo.run("tiny.yaml", "unbroken", overrides=settings)
    assert saved == []
    with pytest.raises(KeyboardInterrupt):
        diagevo.run("tiny.yaml", "resumed", overrides=[*settings, "runtime.minutes_per_checkpoint=1e-9"])
    resumed = diagevo.run("tiny.yaml", "resumed", overrides=settings)
    assert (saved, stage_stats(resumed, 1)["train_challenger"]["taken_over"]["updates"]) == ([1, 2], 2)
    for name in ("scored.parquet", "candidates.parquet", "solver/model.safetensors"):
        assert sha256(root / "round-001" / name) == sha256(resumed / "round-001" / name)

    scored, candidates, stats = rows(root, "scored"), rows(root, "candidates"), stage_stats(root, 1)
    assert (len(scored), len(candidates), stats["generate"]["usage"]["completions"]) == (24, 40, 16)
    assert [row["output"] for row in candidates[:24]] == [row["output"] for row in scored]
    kept = [(old["responses"], new["responses"]) for old, new in zip(scored, candidates, strict=False) if new["kept"]]
    assert kept
    assert all(len(new) == 6 and old == new[: len(old)] != [] for old, new in kept)
    assert min(len(row["responses"]) for row in scored if row["responses"]) < 6


@pytest.fixture
def cpu_with_bf16(monkeypatch):
    read_text = Path.read_text
    monkeypatch.setattr(
        Path, "read_text", lambda path, **k: "avx512_bf16" if path.name == "cpuinfo" else read_text(path, **k)
    )
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA")
    native_cpu_precision.cache_clear()
    yield
    native_cpu_precision.cache_clear()


def test_auto_is_bf16_where_the_cpu_has_it_but_a_stored_run_keeps_what_it_began_with(stored_run, cpu_with_bf16):
    def dtype(recipe):
        return compute_dtype(recipe.runtime.model_copy(update={"device": "cpu"}))

    assert dtype(recipe_for(Path("new"), "tiny.yaml", [])) == torch.bfloat16
    assert dtype(recipe_for(stored_run, "tiny.yaml", [])) == dtype(load_recipe("v1/recipe.yaml")) == torch.float32


def test_a_diagnostician_that_is_held_in_bf16_writes_what_it_writes_in_fp32(tmp_path):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    AutoModelForCausalLM.from_pretrained(STORED / "tiny-model", dtype=torch.bfloat16).save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(STORED / "tiny-model").save_pretrained(tmp_path)
    replies, sizes = [], []
    for is_low in ("true", "false"):
        recipe = load_recipe(
            STORED / "tiny.yaml", [f"diagnostician.name={tmp_path}", f"runtime.low_memory_diagnostician={is_low}"]
        )
        sampler = load_sampler(recipe.diagnostician, None, recipe.runtime, seed=0, usage=Usage(), label="")
        replies.append(sampler.sample([Prompt(conversation("", [], "Ask."))], recipe.diagnostician.sampling, 8))
        sizes.append(sum(weight.nbytes for weight in sampler.engine._model.parameters()))
    assert (replies[0], 2 * sizes[0]) == (replies[1], sizes[1])


ON_TWO_MACHINES = """
import json, os, pathlib, sys
from types import SimpleNamespace
from accelerate import Accelerator
from transformers import AutoModelForCausalLM
from diagevo.base.files import sha256
from diagevo.models.processes import distributed
from diagevo.training.exports import exported

model = AutoModelForCausalLM.from_pretrained("tiny-model")
with distributed.joined("cpu"):
    trainer = SimpleNamespace(model=model, accelerator=Accelerator(cpu=True), is_fsdp_enabled=0, is_deepspeed_enabled=0)
    seen, distributed._PART_BYTES = {}, 50_000
    for name, per_machine, needs_file in (("one", "2", False), ("two", "1", False), ("file", "2", True)):
        os.environ["LOCAL_WORLD_SIZE"] = per_machine
        with exported(trainer, None, pathlib.Path("on-disk"), needs_file) as folder:
            seen[name] = distributed.gather((str(folder), sha256(folder / "model.safetensors")))
    pathlib.Path(f"seen-{distributed.rank()}.json").write_text(json.dumps(seen))
"""


@pytest.mark.slow
def test_weights_pass_through_each_machines_shared_memory_once(stored_run):
    Path("export.py").write_text(ON_TWO_MACHINES)
    result = launch("cpu", module="export")
    assert result.returncode == 0, result.stderr
    seen = json.loads(Path("seen-0.json").read_text())
    folders = {name: sorted({folder for folder, _ in ranks}) for name, ranks in seen.items()}
    assert [[folder[:8] for folder in each] for each in folders.values()] == [
        ["/dev/shm"],
        ["/dev/shm"] * 2,
        ["on-disk"],
    ]
    assert len({digest for ranks in seen.values() for _, digest in ranks}) == 1
    assert not any(Path(folder).exists() for each in folders.values() for folder in each)


def test_a_kill_leaves_nothing_in_shared_memory():
    code = "import os\nfrom diagevo.training.exports import _in_shared_memory\n"
    code += "with _in_shared_memory() as folder:\n  print(folder, flush=True); os.kill(os.getpid(), 9)"
    folder = Path(subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True).stdout.strip())
    assert folder.parent == Path("/dev/shm")
    for _ in range(600):
        time.sleep(0.1 * folder.exists())
    assert not folder.exists()


STREAMING = """
import pathlib
from diagevo.method.prompts import conversation
from diagevo.method.protocols import Prompt, Sampling
from diagevo.method.records import Usage
from diagevo.models.processes import distributed
from diagevo.models.sharded_sampler import ShardedSampler
from diagevo.store.journal import JournaledSampler
from diagevo.store.unfinished import Unfinished
from diagevo.models.hosting import load_sampler, release_memory
from diagevo.models.vllm.use import VllmUse
from diagevo.recipe.reading import load_recipe
from functools import partial

recipe = load_recipe("tiny.yaml", ["runtime.vllm.concurrency=4"])
load = partial(load_sampler, recipe.model, None, recipe.runtime, seed=0, usage=Usage(), label="", vllm=VllmUse())
with distributed.joined("cpu"):
    if distributed.rank():
        distributed.serve_calls()
    else:
        for count, replayed in ((30, 0), (50, 30)):
            usage, unfinished = Usage(), Unfinished(pathlib.Path("journal"))
            sharded = ShardedSampler("", load, seed=0, usage=usage)
            sampler = JournaledSampler(sharded, usage, unfinished, "", 0, 8, "", 8)
            prompts = [Prompt(conversation("", [], str(n)), seed=n) for n in range(count)]
            assert len(sampler.sample(prompts, Sampling(4, 1, 1))) == usage.completions == count
            assert unfinished.completions == replayed
        distributed.stop_serving()
    release_memory()
"""


@pytest.mark.slow
def test_a_stream_spans_the_servers_of_all_ranks_and_is_replayed(stored_run, monkeypatch):
    Path("stream.py").write_text(STREAMING)
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "tests/models/vllm_stand_in"), prepend=os.pathsep)
    monkeypatch.setenv("VLLM_TARGET_DEVICE", "cpu")
    result = launch("cpu", module="stream")
    assert result.returncode == 0, result.stderr[-3000:]
