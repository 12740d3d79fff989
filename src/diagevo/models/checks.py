"""Gets a model's files before the run needs them, and says in one line why that is not possible."""

from pathlib import Path

import httpx
from huggingface_hub import errors, hf_hub_download
from safetensors import SafetensorError, safe_open
from transformers.utils import cached_file

from diagevo.base.errors import causes_of
from diagevo.models.sizes import INDEX, UNSHARDED, shard_names
from diagevo.recipe.models import Pretrained

# The first that is among an error's causes explains it.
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


def why_unavailable(error: BaseException) -> str:
    causes = list(causes_of(error))
    found = (text for kinds, text in _EXPLANATIONS if any(isinstance(cause, kinds) for cause in causes))
    return next(found, " ".join(str(error).split()).rstrip("."))


def model_file(model: Pretrained, name: str) -> Path | None:
    """None if the model has no such file. Raises if the model cannot be reached at all."""
    if Path(model.name).is_dir():
        return path if (path := Path(model.name, name)).is_file() else None
    try:
        return Path(hf_hub_download(model.name, name, revision=model.revision))
    except errors.RemoteEntryNotFoundError:
        return None


def check_weights(model: Pretrained) -> None:
    """Downloads them now: a diagnostician is first needed hours into the run."""
    # This knows, also offline, that a repository has no index.
    index = cached_file(
        model.name,
        INDEX,
        revision=model.revision,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )
    names = shard_names(Path(index)) if index else []
    for name in names or [UNSHARDED]:
        if (path := model_file(model, name)) is None:
            raise ValueError(f"its shard {name} is missing" if names else "no weights in safetensors format were found")
        try:
            with safe_open(path, framework="numpy"):
                pass
        except SafetensorError:
            raise ValueError(f"{path} is truncated or damaged. Copy or download it again") from None
