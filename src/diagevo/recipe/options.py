"""The mappings that a recipe passes on to TRL and PEFT, and the options that a run must keep to itself."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, JsonValue

# Each pattern of option names comes with the reason why it cannot be passed on.
_TRL = {
    r"max_steps|num_train_epochs|num_generations|num_iterations|steps_per_generation|generation_batch_size"
    r"|per_device_train_batch_size|gradient_accumulation_steps|auto_find_batch_size|shuffle_dataset|data_seed": (
        "the batches follow from max_updates, prompts_per_update, completions_per_prompt and optimizer_steps_per_update"
    ),
    r"temperature|top_[pk]|min_p|repetition_penalty|max_completion_length|generation_kwargs|chat_template_kwargs"
    r"|use_vllm|vllm_(?!importance).*|use_transformers_.*|cache_implementation": (
        "diagevo samples the rollouts itself, by the role's temperature, top_p and max_completion_tokens"
    ),
    r"seed|use_cpu|[bf][fp]16|deepspeed|fsdp.*|accelerator_config|model_init_kwargs|trust_remote_code|report_to": (
        "it follows from the recipe's seed, model, runtime and report_to, and from `accelerate launch`"
    ),
    r"output_dir|save_.*|resume_from_checkpoint|push_to_hub|hub_.*|logging_(steps|strategy|nan_inf_filter)|eval_.*"
    r"|load_best_model_at_end|remove_unused_columns|log_completions_hub_repo": (
        "diagevo keeps checkpoints, records and releases itself"
    ),
}
_PEFT = {
    "r|lora_alpha|target_modules": "set lora.rank, lora.alpha or lora.target_modules",
    "auto_mapping|megatron_.*": "it names code to import",
    "task_type|peft_type|inference_mode|base_model_name_or_path|revision": "it follows from the recipe's model",
}
_INITS_THAT_KEEP_THE_BASE = (True, False, "gaussian", "orthogonal")


def _refusing(reserved: Mapping[str, str]) -> AfterValidator:
    def check(options: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for name in options:
            if reason := next((why for pattern, why in reserved.items() if re.fullmatch(pattern, name)), None):
                raise ValueError(f"{name} cannot be passed on: {reason}")
        if options.get("init_lora_weights", True) not in _INITS_THAT_KEEP_THE_BASE:
            raise ValueError("this init_lora_weights changes the base weights, and a round stores only the adapter")
        return options

    return AfterValidator(check)


TrlOptions = Annotated[dict[str, JsonValue], _refusing(_TRL)]
PeftOptions = Annotated[dict[str, JsonValue], _refusing(_PEFT)]
