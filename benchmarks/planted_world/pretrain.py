"""Trains the world's model from scratch, into `model/` beside this file.

cd benchmarks && python -m planted_world.pretrain
"""

import random
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, get_cosine_schedule_with_warmup

from planted_world.skills import FAMILY_OF, SKILLS, SLIP, SOUND_WAYS, VARIABLES, WEAK, planted_response, random_question

MODEL = Path(__file__).with_name("model")
STEPS, BATCH = 2400, 96
FAMILIES = sorted(set(FAMILY_OF.values()))
WORDS = [
    *("<pad>", "<eos>", "<unk>", "User:", "Assistant:", "ask", "<question>", "</question>", "\\boxed{", "}"),
    *"0123456789",
    *(f"{name}={digit}" for name in VARIABLES for digit in range(10)),
    *FAMILIES,
    *SKILLS,
    *(f"{skill}/{way}" for skill in SKILLS for way in (*SOUND_WAYS, SLIP)),
]


def example(rng: random.Random) -> tuple[str, str]:
    """Return a request and its reply, for the challenger or for the solver."""
    count = 2 if rng.random() < 0.3 else 1
    if rng.random() < 0.8:  # weak skills come more often, because their rates take more examples to learn
        question = random_question(rng, *rng.choices([*SKILLS, *WEAK], k=count))
        return str(question), planted_response(question, rng)
    skills = rng.sample(SKILLS, count)
    reply = f"<question> {random_question(rng, *skills)} </question>"
    if count == 1 and rng.random() < 0.5:
        return "ask", reply
    # The node's label may be wrong, so the challenger must go by the cause.
    return " ".join([rng.choice(FAMILIES), *skills, "ask"]), reply


def main() -> None:
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>", unk_token="<unk>")
    torch.manual_seed(0)
    sizes = {"hidden_size": 96, "intermediate_size": 288, "num_hidden_layers": 3, "num_attention_heads": 4}
    tokens = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(WORDS), max_position_embeddings=64, **sizes, **tokens))
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, betas=(0.9, 0.98), fused=True)
    schedule, rng = get_cosine_schedule_with_warmup(optimizer, 100, STEPS), random.Random(0)
    for step in range(1, STEPS + 1):
        texts = [f"User: {request} Assistant: {reply} <eos>" for request, reply in (example(rng) for _ in range(BATCH))]
        ids = tokenizer(texts, padding=True, return_tensors="pt")["input_ids"]
        turn = ids == WORDS.index("Assistant:")
        is_reply = (turn.cumsum(1) > 0) & ~turn & (ids != 0)
        loss = model(input_ids=ids, labels=ids.masked_fill(~is_reply, -100)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if step % 250 == 0:
            print(f"step {step} of {STEPS}: loss {loss.item():.3f}", flush=True)
    model.save_pretrained(MODEL)
    tokenizer.save_pretrained(MODEL)
    print(f"{model.num_parameters():,} weights are in {MODEL}.")


if __name__ == "__main__":
    main()
