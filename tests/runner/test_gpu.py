"""What only a GPU can show. Run alone, with `pytest -m gpu`: vLLM takes most of the card."""

import os
import socket
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch
from helpers import (
    INSTRUCT_MODEL,
    diagevo_command,
    largest_change,
    launch,
    read_details,
    read_scores,
    serving,
    stage_stats,
    write_rows,
)
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

import diagevo
from diagevo.method.protocols import Sampling
from diagevo.method.records import Usage
from diagevo.models.hosting import load_sampler, release_memory
from diagevo.models.loading import save_whole
from diagevo.models.vllm.server import SERVER_VARIABLES
from diagevo.models.vllm.use import VllmUse
from diagevo.recipe.reading import load_recipe

pytestmark = [pytest.mark.gpu, pytest.mark.models, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
needs_vllm = pytest.mark.skipif(find_spec("vllm") is None, reason="vLLM is not installed")


@pytest.fixture
def questions(tmp_path):
    rows = [{"question": f"Ada has {n} pens and loses 2. How many are left?", "answer": n - 2} for n in range(4, 24)]
    return write_rows(tmp_path / "pens.jsonl", rows)


def scored(model, folder, *flags):
    result = diagevo_command("eval", model, "--output-dir", folder, "--max-tokens", "32", *flags)
    assert result.returncode == 0, result.stderr[-3000:]
    return [row["responses"] for row in read_details(folder, "pens")]


def alike(a, b):
    """The share of greedy responses that start alike. In bf16, two engines part sooner or later."""
    return sum(x[:12] == y[:12] for [x], [y] in zip(a, b, strict=True)) / len(a)


# Two updates, so that the second samples from weights that the first has changed.
ONE_ROUND = ["rounds=1", "solver.max_updates=2", "solver.prompts_per_update=2", "challenger.completions_per_prompt=16"]
QUICK_START = ["--enforce-eager", "--kv-cache-memory-bytes=1000000000"]
ON_VLLM = ["runtime.backend=vllm", f"runtime.vllm.arguments={QUICK_START}"]
ON_VLLM += ["runtime.vllm.memory_share=0.1", "runtime.vllm.training_memory_share=0.1"]


def assert_trained_in_fp32_and_left_the_gpu(root, backend):
    change = largest_change(
        hf_hub_download(INSTRUCT_MODEL, "model.safetensors"), root / "round-001/solver/model.safetensors"
    )
    assert 4e-6 < change < 12e-6
    norm = load_file(root / "round-001/solver/model.safetensors")["model.norm.weight"]
    assert not norm.equal(norm.bfloat16().float())  # a step this small survives only in fp32
    stats = stage_stats(root, 1)
    assert {stage["backend"] for stage in stats.values()} == {backend}
    assert max(stage["gpu_bytes_held_after"] for stage in stats.values()) < 250e6  # the model alone has 540 MB
    assert (stats["diagnose"]["unusable_replies"], bool(diagevo.load_memory(root).causes)) == ({}, True)


@pytest.mark.parametrize(
    ("config", "backend"),
    [
        (None, "transformers"),
        ("fsdp", "transformers"),
        pytest.param(
            "zero3", "transformers", marks=pytest.mark.skipif(not find_spec("deepspeed"), reason="no DeepSpeed")
        ),
        pytest.param("fsdp", "vllm", marks=needs_vllm),
    ],
)
def test_a_round_trains_in_bf16(tmp_path, config, backend):
    arguments = ["run", "smoke", "--output-dir", tmp_path, "--set", *ONE_ROUND, *(ON_VLLM if backend == "vllm" else [])]
    processes = min(torch.cuda.device_count(), 2)
    result = launch(config, *arguments, processes=processes) if config else diagevo_command(*arguments)
    assert result.returncode == 0, result.stderr[-5000:]
    assert_trained_in_fp32_and_left_the_gpu(tmp_path, backend)


@needs_vllm
def test_one_vllm_server_answers_as_each_checkpoint_that_it_is_given(tmp_path, adapter):
    recipe = load_recipe("smoke", ON_VLLM)
    save_whole(recipe.model, adapter, tmp_path / "merged")
    prompts = [
        recipe.solver.prompts.build("sums", f"Ada has {n} pens and loses 2. How many are left?") for n in range(4, 24)
    ]

    def replies(checkpoint, vllm=None):
        sampler = load_sampler(recipe.model, checkpoint, recipe.runtime, seed=0, usage=Usage(), label="", vllm=vllm)
        return [[reply.text] for [reply] in sampler.sample(prompts, Sampling(24, 0, 1))]

    use, checkpoints = (
        VllmUse(lora_rank=2, beside_trainer=True, reloads=True),
        [None, adapter, tmp_path / "merged", None],
    )
    try:
        served = [replies(checkpoint, use) for checkpoint in checkpoints]
    finally:
        release_memory()
    assert min(alike(theirs, replies(each)) for theirs, each in zip(served, checkpoints, strict=True)) >= 0.7
    assert max(alike(served[0], served[1]), alike(served[0], served[2])) <= 0.3


@needs_vllm
def test_a_lora_round_samples_on_the_users_server(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        sys.executable,
        "-m",
        "vllm.entrypoints.cli.main",
        "serve",
        INSTRUCT_MODEL,
        "--enable-lora",
        *QUICK_START,
    ]
    command += ["--host=127.0.0.1", f"--port={port}", "--gpu-memory-utilization=0.1"]
    with serving(command, f"http://127.0.0.1:{port}/health", env=os.environ | SERVER_VARIABLES):
        settings = [*ONE_ROUND, *ON_VLLM, "lora.rank=4", f"runtime.vllm.url=http://127.0.0.1:{port}"]
        result = diagevo_command("run", "smoke", "--output-dir", tmp_path, "--set", *settings)
    assert result.returncode == 0, result.stderr[-5000:]
    assert result.stdout.count("Starting vLLM") == 1  # for the diagnostician
    assert [update["grad_norm"] > 0 for update in stage_stats(tmp_path, 1)["train_solver"]["updates"]].count(True)


def test_a_lora_run_with_checkpointing_is_scored_after_each_round(tmp_path, questions):
    settings = ["lora.rank=4", "solver.learning_rate=1e-4", "runtime.activation_checkpointing=true"]
    settings += [f"evaluation.data={questions}", "evaluation.prompts=solver", "evaluation.max_completion_tokens=32"]
    result = diagevo_command("run", "smoke", "--output-dir", tmp_path / "run", "--set", *settings)
    assert result.returncode == 0, result.stderr[-3000:]
    assert stage_stats(tmp_path / "run", 2)["train_solver"]["updates"][0]["grad_norm"] > 0
    for name in ("untrained", "round-001", "round-002"):
        assert read_scores(tmp_path / "run/eval" / name)["tasks"]["pens"]["accuracy"]["value"] > 0.3


@needs_vllm
def test_vllm_answers_as_transformers_does(tmp_path, questions):
    flags = ["--data", questions, "--prompts", "smoke"]
    with_vllm = scored(INSTRUCT_MODEL, tmp_path / "vllm", *flags, "--backend", "vllm")
    assert alike(with_vllm, scored(INSTRUCT_MODEL, tmp_path / "transformers", *flags)) >= 0.8
    assert read_scores(tmp_path / "vllm")["tasks"]["pens"]["accuracy"]["value"] > 0.3


@needs_vllm
def test_lightevals_vllm_command_applies_an_adapter_and_samples(tmp_path, questions, adapter):
    import pyarrow.parquet as pq

    command = [
        sys.executable,
        "-m",
        "diagevo.lighteval_tasks",
        "vllm",
        f"model_name={adapter}",
        "diagevo_data:pens,diagevo_math:amc23",
    ]
    command += ["--custom-tasks", "diagevo.lighteval_tasks", "--save-details", "--output-dir", tmp_path]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "DIAGEVO_DATA", f"{questions}:amc23={write_rows(tmp_path / 'a.jsonl', [{'question': '1+1?', 'answer': 2}])}"
        )
        patch.setenv("DIAGEVO_MAX_TOKENS", "32")
        subprocess.run(command, check=True)

    def responses(task):
        [file] = tmp_path.glob(f"details/**/*:{task}|*.parquet")
        rows = sorted(pq.read_table(file).to_pylist(), key=lambda row: int(row["doc"]["id"]))
        return [row["model_response"]["text"] for row in rows]

    assert len(set(responses("amc23")[0])) > 16
    assert alike(responses("pens"), scored(adapter, tmp_path / "adapted", "--data", questions)) >= 0.7
    assert alike(responses("pens"), scored(INSTRUCT_MODEL, tmp_path / "plain", "--data", questions)) <= 0.3
