"""Writes a cached SmolLM2 model in llama.cpp's format, since its own converter is not part of its packages."""

import json
from pathlib import Path

import gguf
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file


def write_gguf(name, path):
    config, tokenizer, settings = (
        json.loads(Path(hf_hub_download(name, f"{file}.json")).read_bytes())
        for file in ("config", "tokenizer", "tokenizer_config")
    )
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    for key, weight in load_file(hf_hub_download(name, "model.safetensors")).items():
        if key.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates adjacent pairs, not halves
            weight = weight.unflatten(0, (-1, 2, half_head)).transpose(1, 2).flatten(0, 2)
        values = weight.half() if weight.ndim == 2 else weight.float()
        writer.add_tensor(names.get_name(key, try_suffixes=(".weight",)), values.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
