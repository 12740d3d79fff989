"""Finds, before any training, what would otherwise stop a run hours in."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec

from transformers import AutoConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING
from transformers.utils import (
    SAFE_WEIGHTS_INDEX_NAME,
    SAFE_WEIGHTS_NAME,
    cached_file,
    find_adapter_config_file,
    has_file,
)
from transformers.utils.logging import disable_progress_bar

from diagevo.backends.embedding import SentenceEmbedder
from diagevo.backends.models import device, load_format
from diagevo.errors import InputError
from diagevo.recipe import LanguageModel, Pretrained, Recipe


def check(recipe: Recipe) -> None:
    disable_progress_bar()  # transformers would draw one for every model that a stage loads or saves
    device(recipe.runtime)
    for tracker in recipe.report_to:
        if find_spec(tracker) is None:
            raise InputError(f"report_to names {tracker}, which is not installed. Run: pip install {tracker}")
    _check_language_model("model", recipe.model)
    with suppress(OSError, ValueError):  # so that publishing finds the model's licence later, even offline
        cached_file(recipe.model.name, "README.md", revision=recipe.model.revision)
    if recipe.start.curriculum:
        return  # only the solver is trained
    _check_language_model("diagnostician", recipe.diagnostician)
    with _naming("embedder", recipe.embedder):
        SentenceEmbedder(recipe.embedder, "cpu")


def _check_language_model(key: str, settings: LanguageModel) -> None:
    with _naming(key, settings):
        if find_adapter_config_file(settings.name, revision=settings.revision):
            raise ValueError("it is a PEFT adapter. Merge it into its base model and name the result")
        config = AutoConfig.from_pretrained(settings.name, revision=settings.revision, trust_remote_code=False)
        if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder:
            raise ValueError(f"{config.model_type} is not a causal language model")
        weights = (SAFE_WEIGHTS_NAME, SAFE_WEIGHTS_INDEX_NAME)
        if not any(has_file(settings.name, file, revision=settings.revision) for file in weights):
            raise ValueError("no weights in safetensors format were found")
        load_format(settings)


@contextmanager
def _naming(key: str, settings: Pretrained) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(f"{key}.name = {settings.name!r} cannot be loaded: {error}") from error
