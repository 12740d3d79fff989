"""What only a GPU can show. Run alone, with `pytest -m gpu`: vLLM takes most of the card."""

import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch
from helpers import INSTRUCT_MODEL, diagevo_command, largest_change, read_details, read_scores, stage_stats, write_rows
from huggingface_hub import hf_hub_download

import diagevo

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


def test_two_rounds_train_in_bf16(smoke_run):
    root, _ = smoke_run
    solvers = [root / f"round-00{number}/solver/model.safetensors" for number in (1, 2)]
    assert largest_change(hf_hub_download(INSTRUCT_MODEL, "model.safetensors"), solvers[0]) == pytest.approx(
        5e-6, rel=0.5
    )
    assert largest_change(*solvers) == pytest.approx(5e-6, rel=0.5)
    assert all(diagevo.load_curriculum(root, number) and diagevo.load_memory(root, number).causes for number in (1, 2))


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
def test_lightevals_vllm_command_applies_an_adapter_and_samples(tmp_path, questions, adapter, lighteval_offline_step):
    import pyarrow.parquet as pq

    command = [
        sys.executable,
        "-m",
        "lighteval",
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
