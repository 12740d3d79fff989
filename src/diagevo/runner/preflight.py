"""Finds, before any training, what would otherwise stop a run hours in."""

import random
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from diagevo.base.console import say, warn
from diagevo.base.errors import InputError
from diagevo.base.files import MARKER, write_json
from diagevo.method.diagnosis.diagnostician import Diagnostician
from diagevo.method.diagnosis.prompts import place_schema
from diagevo.method.records import Usage
from diagevo.models.checks import check_language_model, check_weights, explaining_load_errors
from diagevo.models.embedding import load_embedder
from diagevo.models.hosting import release_memory, start_asleep
from diagevo.models.loading import (
    check_base_model,
    device,
    load_format,
    model_file,
    quiet_loading,
    usable_context,
    weights_fingerprint,
)
from diagevo.models.processes import distributed
from diagevo.models.sizes import known_shape
from diagevo.models.vllm.hand_over import hand_over_fault
from diagevo.models.vllm.limits import check_vllm_limits
from diagevo.models.vllm.use import VllmUse, vllm_obstacle, vllm_use
from diagevo.recipe.schema import Recipe
from diagevo.runner.checks import check_model, check_settings
from diagevo.runner.plan.work import solver_lengths, tokens_shown_to_challenger
from diagevo.store.run_directory import RunDirectory


def check(recipe: Recipe) -> None:
    quiet_loading()
    device(recipe.runtime)
    check_settings(recipe)
    if not vllm_obstacle(device(recipe.runtime)):
        check_vllm_limits(recipe, on_gpu=device(recipe.runtime) == "cuda")
    if uneven := recipe.uneven_batches(distributed.world_size()):
        raise InputError(uneven[0])
    check_model(recipe)
    with suppress(OSError, ValueError):  # so that publishing finds the model's licence later, even offline
        model_file(recipe.model, "README.md")
    if recipe.teacher and "teacher" in recipe.loaded_models:
        check_language_model("teacher.name", recipe.teacher)
    check_diagnosis(recipe)


def bind_base_model(recipe: Recipe, run: RunDirectory) -> None:
    """Note the weights that a LoRA run begins on, and refuse others from then on."""
    with explaining_load_errors("model.name", recipe.model):
        if recipe.lora and run.base_model and run.rounds():
            check_base_model(recipe.model, run.base_model, run.root)
            return
        marker = {"base_model": weights_fingerprint(recipe.model)} if recipe.lora else {}
    write_json(run.root / MARKER, marker)


def fetch_shapes(recipe: Recipe) -> None:
    """Download the models' configurations, which say how much memory they take."""
    device(recipe.runtime)  # a missing GPU is a better message than a lack of memory
    for key, model in recipe.loaded_models.items():
        if key == "embedder":
            continue
        with explaining_load_errors(f"{key}.name", model):
            if Path(model.name).is_dir():
                check_weights(model)  # missing weights are a better message than a lack of memory
            elif not known_shape(model):
                model_file(model, "config.json")


def check_diagnosis(recipe: Recipe) -> None:
    quiet_loading()
    if recipe.diagnoses_with_models and recipe.diagnostician.endpoint:
        _check_served_diagnostician(recipe)
    elif recipe.diagnoses_with_models:
        check_language_model("diagnostician.name", recipe.diagnostician)
    if recipe.uses_embedder:
        with explaining_load_errors("embedder.name", recipe.embedder):
            load_embedder(recipe.embedder, "cpu").cosines(["Add fractions"], ["Add fractions"])


def check_vllm(recipe: Recipe, run: RunDirectory) -> bool:
    """Return whether vLLM takes new weights while it runs. If it is used and does not, it restarts for each."""
    runtime, rank = recipe.runtime, recipe.lora.rank if recipe.lora else None
    wanted = VllmUse(lora_rank=rank, beside_trainer=True, log_dir=run.logs)
    if runtime.backend == "vllm" and (obstacle := vllm_obstacle(device(runtime))):
        subject = "The diagnostician" if runtime.vllm.url else "This run"
        warn(f"{subject} samples with transformers, which is far slower on a GPU, because {obstacle}.")
    if not (use := vllm_use(runtime, device(runtime), wanted, is_trained_model=True)):
        return False
    say("Checking that vLLM samples from the weights that it is handed.")
    with explaining_load_errors("model.name", recipe.model) if use.on_users_server else nullcontext():
        fault = hand_over_fault(recipe, use, run.root / ".hand-over", _context_needed(recipe))
    if fault and use.on_users_server:
        raise InputError(
            f"The server at runtime.vllm.url {fault} It would sample from stale weights, and only a server that "
            "diagevo starts can be restarted for each checkpoint. Set runtime.vllm.url=null."
        )
    if fault:
        warn(f"vLLM {fault} It is therefore restarted for each checkpoint, which is slower and changes no result.")
        release_memory()
    elif not use.on_users_server and distributed.world_size() > 1:
        distributed.everywhere(start_asleep, recipe.model, runtime, replace(use, reloads=True))
    return not fault


def _context_needed(recipe: Recipe) -> int:
    """Return the tokens of the longest question and response, as far as the model and the user's limit allow."""
    challenger, solver, encode = recipe.challenger, recipe.solver, load_format(recipe.model).encode
    asking = len(encode(challenger.prompts.build(recipe.subject, random.Random(0))))
    solving = len(encode(solver.prompts.build(recipe.subject, ""))) + solver.max_completion_tokens
    needed = max(
        asking + tokens_shown_to_challenger(recipe) + challenger.max_completion_tokens,
        solving + solver_lengths(recipe).own,
    )
    if (limit := recipe.runtime.vllm.max_context_tokens) and limit < needed:
        warn(f"runtime.vllm.max_context_tokens is {limit:,}, and may cut off responses that need {needed:,}.")
    return min(needed, usable_context(recipe.model, limit) or needed)


def _check_served_diagnostician(recipe: Recipe) -> None:
    from diagevo.models.endpoint import Endpoint, EndpointSampler

    settings = recipe.diagnostician
    assert settings.endpoint
    sampler = EndpointSampler(Endpoint(settings.endpoint, settings.name), Usage(), "diagnostician")
    diagnostician = Diagnostician(sampler, settings.prompts, settings.sampling, recipe.subject)
    with explaining_load_errors("diagnostician.name", settings):
        request = place_schema([]), {"cause": "Find a common denominator before adding two fractions", "nodes": "none"}
        [reply] = diagnostician.ask("place", [request])
    if reply.content is None:
        warn(
            f"The reply of {sampler.endpoint.name} to a trial question does not fit its JSON schema: "
            f"{reply.text[:200]!r}. Such replies are left out. Use a server with structured output, or raise "
            "diagnostician.max_completion_tokens."
        )
