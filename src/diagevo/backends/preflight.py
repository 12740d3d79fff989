"""Finds, before any training, what would otherwise stop a run hours in."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec

import httpx
from safetensors import SafetensorError
from transformers import AutoConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING
from transformers.utils import (
    cached_file,
    find_adapter_config_file,
)

from diagevo.backends import distributed
from diagevo.backends.embedding import load_embedder
from diagevo.backends.hosting import vllm_obstacle
from diagevo.backends.model_files import check_weights, model_file, why_unavailable
from diagevo.backends.models import device, load_format, quiet_loading
from diagevo.backends.vllm_engine import VllmClient
from diagevo.errors import DiagevoError, InputError
from diagevo.method.batching import prompt_multiple
from diagevo.method.diagnosis_prompts import place_schema
from diagevo.method.diagnostician import Diagnostician
from diagevo.method.records import Usage
from diagevo.recipe import LanguageModel, Pretrained, Recipe
from diagevo.terminal.console import warn


def check(recipe: Recipe) -> None:
    quiet_loading()
    device(recipe.runtime)
    for tracker in recipe.report_to:
        if find_spec(tracker) is None:
            raise InputError(f"report_to names {tracker}, which is not installed. Run: pip install {tracker}")
    _check_batches(recipe)
    check_language_model("model.name", recipe.model)
    with suppress(OSError, ValueError):  # so that publishing finds the model's licence later, even offline
        cached_file(recipe.model.name, "README.md", revision=recipe.model.revision)
    _check_vllm(recipe)
    recipe.answers.grader()
    if recipe.memory.enabled and not recipe.start.curriculum:  # with that, only the solver is trained
        check_diagnosis(recipe)


def check_diagnosis(recipe: Recipe) -> None:
    quiet_loading()
    if recipe.diagnostician.endpoint:
        _check_served_diagnostician(recipe)
    else:
        check_language_model("diagnostician.name", recipe.diagnostician)
    with _naming("embedder.name", recipe.embedder):
        load_embedder(recipe.embedder, "cpu").cosines(["Add fractions"], ["Add fractions"])


def _check_batches(recipe: Recipe) -> None:
    ranks = distributed.world_size()
    for name, role in (("challenger", recipe.challenger), ("solver", recipe.solver))[bool(recipe.start.curriculum) :]:
        if role.max_updates and role.prompts_per_update % (
            multiple := prompt_multiple(role.completions_per_prompt, ranks)
        ):
            raise InputError(
                f"{ranks} processes cannot share {role.prompts_per_update} x {role.completions_per_prompt} completions "
                f"equally. Make {name}.prompts_per_update a multiple of {multiple}, or change the number of processes."
            )


def _check_vllm(recipe: Recipe) -> None:
    runtime = recipe.runtime
    if runtime.vllm.url:
        with _naming("model.name", recipe.model):
            VllmClient(recipe.model, runtime.vllm, None, sleeps=False).check_and_close()
    elif runtime.backend == "vllm" and (obstacle := vllm_obstacle(runtime)):
        warn(f"This run samples with transformers, which is far slower on a GPU, because {obstacle}.")


def _check_served_diagnostician(recipe: Recipe) -> None:
    from diagevo.backends.endpoint import Endpoint, EndpointSampler

    settings = recipe.diagnostician
    assert settings.endpoint
    sampler = EndpointSampler(Endpoint(settings.endpoint, settings.name), Usage(), "diagnostician")
    diagnostician = Diagnostician(sampler, settings.prompts, settings.sampling, recipe.subject)
    with _naming("diagnostician.name", settings):
        request = place_schema([]), {"cause": "Find a common denominator before adding two fractions", "nodes": "none"}
        [reply] = diagnostician.ask("place", [request])
    if reply.content is None:
        warn(
            f"The reply of {sampler.endpoint.name} to a trial question does not fit its JSON schema: "
            f"{reply.text[:200]!r}. Such replies are left out. Use a server with structured output, or raise "
            "diagnostician.max_completion_tokens."
        )


def check_language_model(key: str, settings: LanguageModel) -> None:
    with _naming(key, settings):
        model_file(settings, "config.json")  # the Hub's own error says more than what transformers makes of it
        if find_adapter_config_file(settings.name, revision=settings.revision):
            raise ValueError("it is a PEFT adapter. Merge it into its base model and name the result")
        config = AutoConfig.from_pretrained(settings.name, revision=settings.revision, trust_remote_code=False)
        if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder:
            raise ValueError(f"{config.model_type} is not a causal language model")
        check_weights(settings)
        load_format(settings)


@contextmanager
def _naming(key: str, settings: Pretrained) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, DiagevoError, httpx.HTTPError, SafetensorError) as error:
        raise InputError(f"{key} = {settings.name!r} cannot be loaded: {why_unavailable(error)}.") from error
