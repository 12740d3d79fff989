"""The verdict on a hand-over, in bf16 on a real model, where the changed weights magnify rounding.

The engine is transformers with another attention kernel and a cache, so it rounds differently, as vLLM does.
"""

from contextlib import nullcontext

import pytest
import torch

from diagevo.models.loading import load_format, load_model
from diagevo.models.responses import Row
from diagevo.models.vllm.hand_over import _PROMPT_TOKENS, _compare_with_transformers, _new_weights
from diagevo.recipe.reading import load_recipe

pytestmark = [pytest.mark.models, pytest.mark.slow]


def linear(layer, inputs):
    """What a bf16 kernel computes. Without the instructions, PyTorch's own takes several times as long."""
    return (inputs.float() @ layer.weight.float().T).bfloat16()


def test_in_bf16_the_right_weights_pass_and_each_stale_part_is_named(tmp_path, monkeypatch):
    recipe = load_recipe("smoke")  # SmolLM2-135M-Instruct
    change = _new_weights(load_model(recipe.model, None, torch.bfloat16), tmp_path)
    text = load_format(recipe.model).encode(recipe.solver_prompt("What is 12 + 7? " * _PROMPT_TOKENS))
    monkeypatch.setattr(torch.nn.Linear, "forward", linear)

    def sample(variant, prompt_tokens, tokens, count):
        prompt, model = text[:prompt_tokens], change.model
        options = {"do_sample": True, "top_k": 0, "eos_token_id": None, "output_logits": True}
        torch.manual_seed(0)
        model.set_attn_implementation("eager")
        inputs = torch.tensor([prompt] * count)
        options["attention_mask"] = torch.ones_like(inputs)  # or the ends of turns would be taken for padding
        with variant():
            output = model.generate(inputs, max_new_tokens=tokens, return_dict_in_generate=True, **options)
        model.set_attn_implementation("sdpa")
        drawn = output.sequences[:, prompt_tokens:]
        values = torch.stack(output.logits, 1).float().log_softmax(-1).gather(2, drawn[..., None])[..., 0]
        pairs = zip(drawn.tolist(), values.tolist(), strict=True)
        return [Row(prompt, tokens, None, tokens=each, log_probs=log_probs) for each, log_probs in pairs]

    own = sample(change.original, 8, 8, 1)

    def verdicts(rows):  # each row is a draw of its own
        return [_compare_with_transformers(change, own, [row], own) for row in rows]

    assert verdicts(sample(nullcontext, _PROMPT_TOKENS, 24, 3)) == [None] * 3
    for fault, variant in change.stale.items():
        assert [str(each)[: len(fault)] for each in verdicts(sample(variant, 8, 8, 2))] == [fault] * 2
