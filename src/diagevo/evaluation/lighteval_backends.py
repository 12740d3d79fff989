"""Mends the back ends of lighteval's command line, where they cannot run our tasks.

Its transformers back end has one temperature for all tasks and never turns sampling on, its adapter back end fails on
a missing attribute, and its vLLM back end refuses every release that TRL accepts.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import lighteval.pipeline
from lighteval.models import model_loader
from lighteval.models.transformers.adapter_model import AdapterModelConfig
from lighteval.models.transformers.transformers_model import TransformersModel, TransformersModelConfig
from lighteval.models.vllm.vllm_model import VLLMModelConfig
from transformers.utils import find_adapter_config_file

from diagevo.base.errors import InputError
from diagevo.evaluation.checkpoints import find_checkpoint
from diagevo.evaluation.sampler_model import SamplerModel
from diagevo.evaluation.task_configs import is_ours
from diagevo.recipe.reading import load_recipe

_PRECISIONS = {"auto": "auto", "float32": "fp32", "bfloat16": "bf16"}
_OUR_ARGUMENTS = ("model_name", "revision", "dtype", "batch_size", "base_model")


class _TransformersModel(TransformersModel):
    generation_config_dict: dict[str, Any]
    _runs_our_task = False

    @property
    def add_special_tokens(self) -> bool:
        if self._runs_our_task and "add_special_tokens" not in self.config.model_fields_set:
            return not self.use_chat_template  # a chat template writes its own
        return bool(super().add_special_tokens)

    def greedy_until(self, docs: Sequence[Any]) -> list[Any]:
        given, responses = self.generation_config_dict, []
        for _, adjacent in groupby(docs, lambda doc: doc.task_name):
            task = list(adjacent)
            self._runs_our_task = is_ours(task[0])
            if self._runs_our_task:
                self._follow_protocol(task[0])
            responses += super().greedy_until(task)
            self.generation_config_dict, self._runs_our_task = given, False
        return responses

    def _follow_protocol(self, doc: Any) -> None:
        """Sample as the task asks. The user's model arguments override that, but the model's own defaults do not."""
        given = dict(self.generation_config_dict)
        temperature = given.pop("temperature") or doc.specific["temperature"]
        sampling = {"do_sample": True, "top_p": doc.specific["top_p"], "top_k": 0} if temperature else {}
        self.generation_config_dict = {"temperature": temperature, "repetition_penalty": 1.0, **sampling, **given}
        self.generation_config_dict["output_scores"] = False  # unused, and a vocabulary's worth for every token


def _sampler_model(config: Any, backend: str) -> SamplerModel:
    given = {name: getattr(config, name) for name in config.model_fields_set - {"base_model"}}
    if others := sorted(set(given) - set(_OUR_ARGUMENTS)):
        raise InputError(f"With vLLM or an adapter, the model arguments are {', '.join(_OUR_ARGUMENTS)}; not {others}.")
    if given.get("dtype", "auto") not in _PRECISIONS:
        raise InputError(f"With vLLM or an adapter, dtype is one of {', '.join(_PRECISIONS)}.")
    runtime = {"precision": _PRECISIONS[given.get("dtype", "auto")]}
    runtime |= {"completions_per_sampling_batch": given["batch_size"]} if "batch_size" in given else {}
    recipe = load_recipe({"model": {"name": config.model_name}, "evaluation": {"backend": backend}, "runtime": runtime})
    checkpoint = find_checkpoint(config.model_name, given.get("revision"), getattr(config, "base_model", None))
    return SamplerModel(checkpoint, recipe, config.model_name)


def load_model(config: Any) -> Any:
    if isinstance(config, VLLMModelConfig):
        return _sampler_model(config, "vllm")
    if type(config) not in (TransformersModelConfig, AdapterModelConfig):
        return model_loader.load_model(config)
    if find_adapter_config_file(config.model_name, revision=config.revision):
        return _sampler_model(config, "transformers")
    return _TransformersModel(config)


def install() -> None:
    """Replace lighteval's model loader, for which it has no hook. It imports custom tasks before it loads a model."""
    lighteval.pipeline.load_model = load_model
