"""The token loop against transformers' own, on small random models of each kind of attention."""

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, TopPLogitsWarper

from diagevo import DiagevoError
from diagevo.method.protocols import Sampling
from diagevo.models.local.decoding import Decoder, draw_token
from diagevo.models.local.engine import onednn_linears
from diagevo.models.local.kv_cache import PrefixCache
from diagevo.models.local.shared_attention import can_share
from diagevo.models.responses import Row

SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
ARCHITECTURES = {
    "llama": SMALL,
    "qwen3": {**SMALL, "head_dim": 8},
    "mistral": {**SMALL, "sliding_window": 5},
    "lfm2": {**SMALL, "layer_types": ["conv", "full_attention"]},
    "deepseek_v3": {**SMALL, "num_key_value_heads": 4, "kv_lora_rank": 8, "q_lora_rank": 8, "first_k_dense_replace": 2},
    "gpt2": {"n_embd": 32, "n_head": 4},
}


def random_model(architecture):
    torch.manual_seed(0)
    common = {
        "vocab_size": 50,
        "num_hidden_layers": 2,
        "initializer_range": 0.3,
        "bos_token_id": 1,
        "eos_token_id": None,
    }
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(architecture, **common, **ARCHITECTURES[architecture])
    )
    return model.eval()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_ragged_batch_decodes_as_each_prompt_does_alone(architecture):
    model = random_model(architecture)
    prompts = [(3, 4, 5, 6, 7, 8, 9), (3, 4, 5), (3, 4, 5, 6, 7, 8, 9), (3, 4, 20, 21), (30,)]
    lengths = [2, 80, 9, 1, 70]  # rows leave from the front and the middle, and the cache has to grow
    decoder = Decoder(model)
    assert can_share(model) == (architecture in ("llama", "qwen3", "gpt2"))
    for count in (5, 4, 1):  # the prompts share nothing, their start, or all; and each has been read before
        rows = [
            Row(prompt, length, np.random.default_rng(0))
            for prompt, length in zip(prompts[:count], lengths, strict=False)
        ]
        done = []
        with onednn_linears(model):
            decoder.complete(rows, Sampling(80, 0, 1), stops=lambda row: False, on_progress=done.append, constraints={})
        assert sum(done) == pytest.approx(len(rows))
        for row in rows:
            with torch.no_grad():
                logits = model(torch.tensor([[*row.prompt, *row.tokens]])).logits[0, len(row.prompt) - 1 : -1]
            assert row.tokens == logits.argmax(-1).tolist()
            assert (len(row.tokens), row.finish) == (row.max_tokens, "length")


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_rows_share_a_place_in_the_batch_until_they_part(architecture, monkeypatch):
    model, sampling, rng = random_model(architecture), Sampling(9, 0.4, 1), np.random.default_rng(0)
    tails = [*(rng.integers(2, 50, size).tolist() for size in range(1, 12)), [7] * 100]  # the last is read alone
    prompts = [(3, 4, 5, *tail) for tail in tails for _ in range(5)]
    rows = [Row(prompt, 3 + seed % 7, np.random.default_rng(seed)) for seed, prompt in enumerate(prompts)]
    decoder, widths, drawn_from = Decoder(model), [], {row.rng: [] for row in rows}

    def draw(logits, sampling, rng):
        drawn_from[rng].append(logits)
        return draw_token(logits, sampling, rng)

    monkeypatch.setattr("diagevo.models.local.decoding.draw_token", draw)
    hook = model.register_forward_hook(lambda _, __, output: widths.append(len(output.logits)))
    decoder.complete(rows, sampling, stops=lambda row: False, on_progress=lambda _: None, constraints={})
    hook.remove()
    for row in rows:
        with torch.no_grad():
            logits = model(torch.tensor([[*row.prompt, *row.tokens]])).logits[0, len(row.prompt) - 1 : -1]
        np.testing.assert_allclose(drawn_from[row.rng], logits, atol=1e-4)
    apart = [len({(row.prompt, *row.tokens[:n]) for row in rows if len(row.tokens) > n}) for n in range(1, 9)]
    assert widths[-8:] == apart
    assert len(tails) < apart[0] < apart[1] < len(rows)


@pytest.mark.parametrize(("temperature", "top_p"), [(1.0, 1.0), (1.0, 0.8), (0.5, 0.9), (2.0, 0.1)])
def test_tokens_are_drawn_from_transformers_distribution(temperature, top_p):
    logits = np.full(900, -np.inf, dtype=np.float32)  # several blocks, of which one is empty and one is short
    logits[[0, 1, 255, 256, 800, 899]] = 0.3, 2.0, 1.1, -0.4, 1.5, -2.0
    expected = TopPLogitsWarper(top_p)(None, torch.tensor(logits)[None] / temperature).softmax(-1)[0].numpy()
    rng = np.random.default_rng(0)
    draws = [draw_token(logits, Sampling(1, temperature, top_p), rng) for _ in range(8000)]
    shares = np.bincount(draws, minlength=len(logits)) / len(draws)
    np.testing.assert_allclose(shares, expected, atol=0.02)
    assert not shares[expected == 0].any()


def test_the_tokens_that_all_prompts_start_with_are_held_once():
    prompts = [(*range(2, 42), *[token] * (token % 5 + 1)) for token in range(20)]
    start, rests, _ = PrefixCache(random_model("llama")).read(prompts, 40)
    held = sum(each.untyped_storage().nbytes() for states in (start, *rests) for pair in states for each in pair)
    bytes_per_token = 2 * 2 * 16 * 4  # layers, keys and values, their width, fp32
    assert held == (40 + sum(len(each) - 40 for each in prompts)) * bytes_per_token


def test_a_damaged_model_is_not_sampled_from():
    with pytest.raises(DiagevoError, match="not finite"):
        draw_token(np.array([0.0, np.nan]), Sampling(1, 1, 1), np.random.default_rng(0))
