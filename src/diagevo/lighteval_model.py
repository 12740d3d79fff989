"""The model definition file for `lighteval custom MODEL FILE TASKS`, which then samples as `diagevo eval` does.

DIAGEVO_BACKEND chooses between transformers and vllm.
"""

import os
from typing import Any

from diagevo.evaluation import sampler_model  # lighteval takes the first model class that it finds in this module
from diagevo.evaluation.checkpoints import find_checkpoint
from diagevo.recipe_file import load_recipe

__all__: list[str] = []


class _Model(sampler_model.SamplerModel):
    def __init__(self, config: Any) -> None:
        evaluation = {"backend": os.environ.get("DIAGEVO_BACKEND") or "transformers"}
        recipe = load_recipe({"model": {"name": config.model_name}, "evaluation": evaluation})
        super().__init__(find_checkpoint(config.model_name), recipe, config.model_name)
