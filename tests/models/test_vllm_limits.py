"""The recipes that vLLM would fail on, which are refused without loading anything."""

import subprocess
import sys

import pytest

from diagevo import InputError
from diagevo.models.vllm.limits import check_vllm_limits
from diagevo.recipe.reading import bundled_names, load_recipe

SCORED, THEIRS = "evaluation.tasks=gsm8k", "runtime.vllm.url=http://127.0.0.1:8000"
NO_VLLM = "runtime.backend=transformers"


def check(*overrides, on_gpu=True):
    check_vllm_limits(load_recipe("qwen3-4b-lora", overrides), on_gpu)


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        (["runtime.precision=fp32"], "runtime.precision"),
        (["runtime.precision=fp32", THEIRS, SCORED], "runtime.precision"),
        (["lora.rank=513"], "lora.rank"),
        (["lora.rank=513", THEIRS], "lora.rank"),
        (["lora.peft.use_dora=true"], "lora.peft.use_dora"),
        (["lora.peft.use_dora=true", NO_VLLM, "stopping.validation=held.jsonl"], "lora.peft.use_dora"),
        (["lora.peft.bias=all"], "lora.peft.bias"),
        (["lora.peft.lora_bias=true"], "lora.peft.lora_bias"),
        (["lora.peft.modules_to_save=[lm_head]"], "lora.peft.modules_to_save"),
        (["lora.peft.trainable_token_indices=[1]"], "lora.peft.trainable_token_indices"),
        (["lora.peft.kasa_config={}"], "lora.peft.kasa_config"),
        (["lora.peft.rank_pattern={q_proj: 17}"], "lora.peft.rank_pattern"),
        (["challenger.stop=[a, b, c, d, e]"], "challenger.stop"),
        (["solver.stop=[a, b, c, d]", "model.prompt_format=plain"], "solver.stop"),
        (["solver.stop=[a, b, c, d, e]", NO_VLLM, SCORED, "evaluation.prompts=solver"], "solver.stop"),
        (["challenger.temperature=2.1"], "challenger.temperature"),
        (["solver.temperature=2.1"], "solver.temperature"),
        (["diagnostician.temperature=2.1"], "diagnostician.temperature"),
        (["evaluation.temperature=2.1", NO_VLLM, SCORED], "evaluation.temperature"),
        (["runtime.vllm.arguments=[--api_key=word]"], "runtime.vllm.arguments"),
    ],
)
def test_a_refusal_names_its_key(overrides, key):
    with pytest.raises(InputError, match=key):
        check(*overrides)


@pytest.mark.parametrize(
    "overrides",
    [
        ["solver.temperature=2", "solver.stop=[a, b, c, d]", "model.prompt_format=chat", "lora.rank=512"],
        ["lora.peft={use_rslora: true, use_dora: false, bias: none, modules_to_save: null}"],
        ["lora.rank=9", "lora.peft={rank_pattern: {q_proj: 16}, alpha_pattern: {q_proj: 4}}"],
        ["runtime.precision=fp32", "lora.peft.rank_pattern={q_proj: 64}", THEIRS],
        ["runtime.precision=fp32", "runtime.vllm.arguments=[--dtype, float16]"],
        ["runtime.precision=fp32", "lora=null"],
        [NO_VLLM, "runtime.precision=fp32", "lora.peft.use_dora=true", "solver.temperature=3"],
        [NO_VLLM, SCORED, "solver.stop=[a, b, c, d, e]", "evaluation.prompts=protocol"],
        ["evaluation.temperature=3", SCORED, "evaluation.backend=transformers"],
        ["diagnostician.temperature=3", "diagnostician.endpoint.url=http://127.0.0.1:8001/v1"],
        ["diagnostician.temperature=3", "memory.enabled=false"],
    ],
)
def test_what_vllm_takes_or_never_sees_is_accepted(overrides):
    check(*overrides)


def test_lora_in_fp32_is_accepted_on_a_cpu():
    check("runtime.precision=fp32", on_gpu=False)


def test_every_bundled_recipe_is_accepted_on_vllm():
    for name in bundled_names():
        check_vllm_limits(load_recipe(name, ["runtime.backend=vllm", "evaluation.backend=vllm", SCORED]), on_gpu=True)


def test_the_limits_need_no_model_library():
    code = "import sys, diagevo.models.vllm.limits; sys.exit(bool({'torch', 'transformers', 'vllm'} & {*sys.modules}))"
    subprocess.run([sys.executable, "-c", code], check=True)
