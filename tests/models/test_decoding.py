"""The token loop against transformers' own, on small random models of each kind of attention."""

import random
from collections import defaultdict

import numpy as np
import pytest
import torch
from accelerate.utils import convert_outputs_to_fp32
from transformers import AutoConfig, AutoModelForCausalLM, TopPLogitsWarper

from diagevo import DiagevoError
from diagevo.method.protocols import Sampling
from diagevo.models.local.decoding import Decoder, StockBatch, draw_token
from diagevo.models.local.engine import onednn_linears
from diagevo.models.local.shared_attention import SharedBatch, can_share
from diagevo.models.responses import Row

SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
ARCHITECTURES = {
    "llama": SMALL,
    "qwen3": {**SMALL, "head_dim": 8},
    "mistral": {**SMALL, "sliding_window": 5},
    "gemma3_text": {
        **SMALL,
        "head_dim": 8,
        "sliding_window": 6,
        "layer_types": ["sliding_attention", "full_attention"],
    },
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


def decoder_of(model, slots, sampling, monkeypatch):
    """Return a decoder, and the logits that each row's tokens were drawn from."""
    drawn_from = defaultdict(list)

    def draw(logits, sampling, rng):
        drawn_from[rng].append(logits)
        return draw_token(logits, sampling, rng)

    monkeypatch.setattr("diagevo.models.local.decoding.draw_token", draw)
    batch = (SharedBatch if can_share(model) else StockBatch)(model)
    return Decoder(batch, slots, sampling, stops=lambda row: False, constrain=None), drawn_from


def assert_as_alone(model, rows, drawn_from):
    for row in rows:
        with torch.no_grad():
            logits = model(torch.tensor([[*row.prompt, *row.tokens]])).logits[0, len(row.prompt) - 1 : -1]
        np.testing.assert_allclose(drawn_from[row.rng], logits, atol=1e-4)
        assert (len(row.tokens), row.finish) == (row.max_tokens, "length")


def tokens_read(model):
    read = []
    model.get_input_embeddings().register_forward_hook(lambda _, inputs, __: read.append(inputs[0].numel()))
    return read


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_rows_that_come_go_and_take_further_turns_decode_as_each_does_alone(architecture, seed, monkeypatch):
    model, rng, rows = random_model(architecture), random.Random(seed), []
    monkeypatch.setattr("diagevo.models.local.shared_attention._TOKENS_PER_PASS", 17)
    assert can_share(model) == (architecture != "lfm2")
    decoder, drawn_from = decoder_of(model, 7, Sampling(20, 0.2, 1), monkeypatch)

    def text(most):
        return tuple(rng.choices(range(2, 50), k=rng.randint(1, most)))

    def new_row(prompt, follows=None):
        rows.append(Row(prompt, rng.choice([1, 3, 3, 20]), np.random.default_rng(len(rows)), follows=follows))
        return rows[-1]

    start, passages = text(30), [text(30) for _ in range(2)]
    prompts = [start, start[:1], text(5), *((*start, *each) for each in passages)]
    prompts += [(*start, *rng.choice(passages), *text(3)) for _ in range(6)]
    paused = []
    with onednn_linears(model):
        while len(rows) < 60 or paused or not all(row.finish for row in rows):
            asked = rng.choices(prompts, k=rng.randrange(3) * (len(rows) < 60))
            new = [new_row(prompt) for prompt in asked for _ in range(rng.choice([1, 4]))]
            if paused and rng.random() < 0.4:
                (turn := paused.pop(0)).goes_on = False
                new.append(new_row((*turn.prompt, *turn.tokens, *text(4)), turn))
            for row in decoder.step(new):
                row.goes_on = rng.random() < 0.3
                paused += [row] * row.goes_on
    assert_as_alone(model, rows, drawn_from)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_rows_share_a_place_in_the_batch_until_they_part(architecture, monkeypatch):
    model, rng = random_model(architecture), np.random.default_rng(0)
    prompts = [(3, 4, 5, *rng.integers(2, 50, size).tolist()) for size in range(1, 13)]
    rows = [Row(prompts[seed // 5], 3 + seed % 7, np.random.default_rng(seed)) for seed in range(60)]
    decoder, _ = decoder_of(model, 60, Sampling(9, 0.4, 1), monkeypatch)
    read = tokens_read(model)
    for step in range(9):
        decoder.step([] if step else rows)
    apart = [len({(row.prompt, *row.tokens[:n]) for row in rows if len(row.tokens) > n}) for n in range(1, 9)]
    assert read[-8:] == apart
    assert len(prompts) < apart[0] < apart[1] < len(rows)


def test_examples_a_passage_and_an_earlier_turn_are_read_once(monkeypatch):
    model, examples, passages = random_model("llama"), tuple(range(2, 42)), [(42,) * 20, (43,) * 20]
    rows = [Row((*examples, *text, n, 9), 2, np.random.default_rng(0)) for text in passages for n in range(5)]
    decoder, _ = decoder_of(model, 3, Sampling(2, 0, 1), monkeypatch)
    read = tokens_read(model)
    for step in range(8):
        decoder.step([] if step else rows)
    assert sum(read) == 40 + 2 * 20 + 10 * 3
    last = rows[-1]
    assert decoder.step([Row((*last.prompt, *last.tokens, 7, 7), 1, last.rng, follows=last)])
    assert read[-1] == 3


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
    prompts = [(*range(2, 42), *[token] * 10) for token in range(20)]
    batch = SharedBatch(random_model("llama"))
    with torch.no_grad():
        batch.step([Row(prompt, 1, np.random.default_rng(0)) for prompt in prompts], ())
    held = sum(each.nbytes for level in batch._levels for pair in level.states.values() for each in pair)
    bytes_per_token = 2 * 2 * 16 * 4  # layers, keys and values, their width, fp32
    # The first prompt is the start. Each has the 9 tokens of its rest, and room for 8 of its response.
    assert held == (49 + 20 * (9 + 8)) * bytes_per_token


def test_a_damaged_model_is_not_sampled_from():
    with pytest.raises(DiagevoError, match="not finite"):
        draw_token(np.array([0.0, np.nan]), Sampling(1, 1, 1), np.random.default_rng(0))


def test_a_model_that_trains_in_bf16_shares_its_prompts_too():
    model = random_model("llama")
    model.forward = convert_outputs_to_fp32(model.forward)  # as accelerate prepares it
    with torch.autocast("cpu", torch.bfloat16):
        assert can_share(model)
