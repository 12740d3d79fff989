"""A Qwen3 with random weights, and a tokenizer to go with it, made without the network."""

from itertools import product
from pathlib import Path
from string import ascii_lowercase

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen3Config

from diagevo.models.sizes import Shape

_END = "<|endoftext|>"


def save_random_model(shape: Shape, folder: Path, device: str) -> None:
    head_width = min(128, shape.key_width)
    config = Qwen3Config(
        num_hidden_layers=shape.layers,
        hidden_size=shape.width,
        intermediate_size=shape.mlp_width,
        head_dim=head_width,
        num_attention_heads=shape.query_width // head_width,
        num_key_value_heads=shape.key_width // head_width,
        vocab_size=shape.vocabulary,
        tie_word_embeddings=shape.is_tied,
        max_position_embeddings=shape.context,
        eos_token_id=0,
    )
    torch.manual_seed(0)
    with torch.device(device):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    _tokenizer(shape.vocabulary).save_pretrained(folder)


def _tokenizer(size: int) -> PreTrainedTokenizerFast:
    """A token for each byte, and then made-up words that only the model writes."""
    words = [_END, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, product(ascii_lowercase, repeat=4))]
    tokenizer = Tokenizer(models.BPE({word: number for number, word in enumerate(words[:size])}, merges=[]))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=_END)
