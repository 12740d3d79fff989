"""Refuses what vLLM 0.32 cannot do. The dry run uses this too, so it needs no network and no model library."""

from collections.abc import Mapping, Sequence
from typing import Any

from diagevo.base.errors import InputError
from diagevo.recipe.schema import Recipe, Role, Vllm
from diagevo.tasks.grading.turns import NEXT_TURN

_MOST_STOPS, _HIGHEST_TEMPERATURE = 4, 2
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # the capacities that vLLM offers
# vLLM refuses these options of PEFT, or the tensors that they add to an adapter.
_NOT_LOADED = (
    *("use_dora", "bias", "lora_bias", "modules_to_save", "trainable_token_indices", "alora_invocation_tokens"),
    *("layer_replication", "use_bdlora", "use_qalora", "arrow_config", "kasa_config", "monteclora_config"),
    "velora_config",
)


def check_vllm_limits(recipe: Recipe, on_gpu: bool) -> None:
    """Raise InputError for a setting that vLLM would fail on, wherever the recipe asks for vLLM."""
    runtime, evaluation = recipe.runtime, recipe.evaluation
    trains = runtime.backend == "vllm"
    scores = evaluation.backend == "vllm" and bool(evaluation.is_wanted or recipe.validation)
    # With `auto`, only the tokenizer can tell, so the check of the hand-over counts again.
    turn_stops = [NEXT_TURN] * (recipe.model.prompt_format == "plain")
    if trains:
        for name, role in sampling_roles(recipe).items():  # verification samples at the solver's temperature
            check_temperature(f"{name}.temperature", role.temperature)
            check_stops(f"{name}.stop", role.stop, turn_stops)
        if recipe.diagnoses_with_models and not recipe.diagnostician.endpoint:
            check_temperature("diagnostician.temperature", recipe.diagnostician.temperature)
    if scores:
        check_temperature("evaluation.temperature", evaluation.temperature or 0)
        has_own = bool(evaluation.data or recipe.validation)
        if recipe.holds_out or evaluation.prompts == "solver" or (evaluation.prompts == "auto" and has_own):
            check_stops("solver.stop", recipe.solver.stop, turn_stops)
    if (trains or scores) and _has_flag(runtime.vllm, "--api-key"):
        raise InputError("Remove --api-key from runtime.vllm.arguments. A run's servers listen on a private socket.")
    if recipe.lora and (trains or scores):
        has_own_server = scores or not runtime.vllm.url
        check_adapter(recipe.lora.peft, recipe.lora.rank if has_own_server else max(recipe.lora.rank, _LORA_RANKS[-1]))
        if on_gpu and has_own_server and runtime.precision == "fp32":
            refuse_lora_in_fp32(runtime.vllm)


def sampling_roles(recipe: Recipe) -> dict[str, Role]:
    asks = recipe.asks_challenger and not recipe.start.curriculum
    return {"challenger": recipe.challenger, "solver": recipe.solver} if asks else {"solver": recipe.solver}


def check_temperature(key: str, temperature: float) -> None:
    if temperature > _HIGHEST_TEMPERATURE:
        raise _refusal(f"{key} is {temperature:g}, and vLLM takes at most {_HIGHEST_TEMPERATURE}. Lower it")


def check_stops(key: str, stops: Sequence[str], turn_stops: Sequence[str]) -> None:
    if len(stops) > (most := _MOST_STOPS - len(turn_stops)):
        added = "".join(f", one of which is the plain prompt format's {each!r}" for each in turn_stops)
        raise _refusal(f"{key} has {len(stops)} strings, and vLLM takes {_MOST_STOPS}{added}. Keep at most {most}")


def lora_capacity(rank: int) -> int:
    if rank > _LORA_RANKS[-1]:
        raise _refusal(f"lora.rank is {rank}, and vLLM takes at most {_LORA_RANKS[-1]}. Lower it")
    return next(size for size in _LORA_RANKS if size >= rank)


def check_adapter(options: Mapping[str, Any], rank: int) -> None:
    """Check the options of PEFT's `LoraConfig`, for a server that was started for `rank`."""
    for name in _NOT_LOADED:
        if options.get(name) not in (None, False, "none", []):
            raise _refusal(f"vLLM does not load an adapter with lora.peft.{name}. Remove that option")
    ranks, most = options.get("rank_pattern"), lora_capacity(rank)
    if isinstance(ranks, Mapping) and any(isinstance(each, int) and each > most for each in ranks.values()):
        raise _refusal(f"lora.peft.rank_pattern has a rank above the {most} that vLLM keeps room for. Raise lora.rank")


def refuse_lora_in_fp32(settings: Vllm) -> None:
    if not _has_flag(settings, "--dtype"):  # with that flag, the engine's precision is not the trainer's
        raise _refusal(
            "On a GPU, vLLM cannot apply LoRA in fp32. Set runtime.precision=bf16 if the GPU supports that, or add "
            "--dtype=float16 to runtime.vllm.arguments"
        )


def _has_flag(settings: Vllm, flag: str) -> bool:
    return any(each.partition("=")[0].replace("_", "-") == flag for each in settings.arguments)


def _refusal(text: str) -> InputError:
    return InputError(f"{text}, or sample with transformers (runtime.backend, evaluation.backend or --backend).")
