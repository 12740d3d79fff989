"""Trains `tiny-model`: 80,000 weights that ask, solve and diagnose sums in the formats of `tiny.yaml`.

A whole run of it takes seconds, on the real trainer and sampler. The stored runs were made from the stored model, so
this script says how it came about, and is not to be run again.
"""

import json
import random
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

rng = random.Random(0)
CAUSES = [
    f"{verb} the {noun} with care when the story {tail}"
    for verb in ("Add", "Take", "Count")
    for noun in ("amounts", "items")
    for tail in ("has two small groups", "asks how many are left")
]


def problem():
    a, b, sign = rng.randint(5, 9), rng.randint(1, 4), rng.choice("+-")
    who, what = rng.choice(["Ana", "Bo", "Cy", "Di"]), rng.choice(["pens", "figs", "hats"])
    answer = eval(f"{a}{sign}{b}") + rng.choice([0, 0, 0, 1, -1])
    question = f"{who} has {a} {what} and {'gets' if sign == '+' else 'loses'} {b}. How many?"
    return question, f"{a} {sign} {b} is \\boxed{{{answer}}}."


def exchange():
    (question, response), (first, second) = problem(), rng.sample(CAUSES, 2)
    known = rng.choice(["none", f"C1: {first}"])
    extraction = f"{known} {question} {response} {problem()[1]} Extract."
    user, reply = rng.choice(
        [
            *[(question, response)] * 5,
            *[(f"{aim}Ask.", f"<question>{question}</question>") for aim in ("", f"{first} {second} ")],
            (f"{first} {second} {first} Ask.", f"<question>{question}</question>"),
            *[(extraction, json.dumps({"divergence": "They differ.", "cause": second}))] * 2,
            (f"C1: {first} {second} Same?", json.dumps({"comparison": "They differ.", "duplicate_of": None})),
            (f"{known} {second} Place.", json.dumps({"skill": first, "node": None})),
            (f"{first} {second} Merge?", json.dumps({"merged_label": None})),
        ]
    )
    return f"User: {user}\n\nAssistant: {reply}<end>"


def main(folder):
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    options = {"vocab_size": 480, "special_tokens": ["<end>"], "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    inner.train_from_iterator([exchange() for _ in range(3000)], trainers.BpeTrainer(**options))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<end>", pad_token="<end>")
    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "intermediate_size": 128, "num_attention_heads": 3, "num_hidden_layers": 2}
    tokens = {"vocab_size": len(tokenizer), "bos_token_id": None, "eos_token_id": 0}
    model = LlamaForCausalLM(LlamaConfig(tie_word_embeddings=True, max_position_embeddings=1024, **sizes, **tokens))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=900)
    for _ in range(900):
        batch = tokenizer([exchange() for _ in range(16)], padding=True, return_tensors="pt")
        model(**batch, labels=batch.input_ids.masked_fill(batch.attention_mask == 0, -100)).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    main(Path(__file__).parent / "tiny-model")
