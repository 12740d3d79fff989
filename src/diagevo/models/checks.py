"""Downloads and checks a model before the run needs it, and says in one line why that is not possible."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpx
import torch
from huggingface_hub import errors
from safetensors import SafetensorError, safe_open
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM
from transformers.utils import find_adapter_config_file

from diagevo.base.errors import DiagevoError, InputError, causes_of
from diagevo.models.loading import load_config, load_format, model_file, unsharded, weight_files, with_new_adapter
from diagevo.recipe.models import LanguageModel, Pretrained
from diagevo.recipe.schema import Recipe

# The first entry that matches one of an error's causes explains it.
_EXPLANATIONS: tuple[tuple[type[BaseException] | tuple[type[BaseException], ...], str], ...] = (
    (errors.GatedRepoError, "it is gated. Accept its terms on its Hub page, and log in with `hf auth login`"),
    (
        errors.RepositoryNotFoundError,
        "there is no such folder, and the Hub has no such model that you may read. Check its spelling; if it is "
        "private, log in with `hf auth login`",
    ),
    (errors.RevisionNotFoundError, "the Hub has no such revision of it"),
    (errors.HFValidationError, "there is no such folder, and it is not a Hub id such as ORG/NAME"),
    (errors.OfflineModeIsEnabled, "it is not in the cache, and HF_HUB_OFFLINE is set"),
    (
        errors.HfHubHTTPError,
        "it is not in the cache, and the Hub refuses it. Check its spelling, and that your token may read it",
    ),
    (
        (httpx.TransportError, errors.LocalEntryNotFoundError),
        "it is not in the cache, and the Hub cannot be reached. Check the network, or download it elsewhere and name "
        "its folder",
    ),
)


@contextmanager
def explaining_load_errors(key: str, model: Pretrained) -> Iterator[None]:
    """Turn a failure to get the model into one line that names its recipe key and the cause."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, DiagevoError, httpx.HTTPError, SafetensorError) as error:
        causes = list(causes_of(error))
        found = (text for kinds, text in _EXPLANATIONS if any(isinstance(cause, kinds) for cause in causes))
        reason = next(found, " ".join(str(error).split()).rstrip("."))
        raise InputError(f"{key} = {model.name!r} cannot be loaded: {reason}.") from error


def check_language_model(key: str, model: LanguageModel) -> None:
    with explaining_load_errors(key, model):
        config_file = model_file(model, "config.json")  # the Hub's own error says more than transformers' would
        if find_adapter_config_file(model.name, revision=model.revision):
            raise ValueError("it is a PEFT adapter. Merge it into its base model and name the result")
        if not config_file:
            raise ValueError("its config.json is missing")
        config = load_config(model)
        if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder:
            raise ValueError(f"{config.model_type} is not a causal language model")
        check_weights(model)
        load_format(model)


def check_adapter_fits(recipe: Recipe) -> None:
    with unsharded(), torch.device("meta"):  # the model's structure is enough, and takes no memory
        model = AutoModelForCausalLM.from_config(load_config(recipe.model))
        with_new_adapter(model, recipe, init_lora_weights=False)


def check_weights(model: Pretrained) -> None:
    """Download and open the weights now, because a diagnostician is first needed hours into the run."""
    for path in weight_files(model):
        try:
            with safe_open(path, framework="numpy"):
                pass
        except SafetensorError:
            raise ValueError(f"{path} is truncated or damaged. Copy or download it again") from None
