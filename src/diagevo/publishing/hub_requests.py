"""Tells a Hub failure that may pass from one that will not, and tries the first kind again."""

import json
import re
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress

import httpx
from huggingface_hub import constants, get_token, set_client_factory
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, OfflineModeIsEnabled
from huggingface_hub.utils._http import default_client_factory

from diagevo.base.console import warn
from diagevo.base.errors import DiagevoError, InputError
from diagevo.publishing.privacy import without_secrets

_PAUSES_SECONDS = (1, 4)  # the client repeats most single requests itself, but never a commit or a tag
_LONGEST_PAUSE_SECONDS = 60
_TIMEOUT = httpx.Timeout(120, connect=15)
# 409 and 412: a commit or a tag arrived although its reply was lost. The next attempt reads what is there.
_PASSING_STATUSES = (408, 409, 412, 425, 429)
# Not the quota of requests, which passes.
_OVER_QUOTA = re.compile(r"storage (?:limit|quota|space)(?: \w+)?|(?<!request )quota (?:is )?exceeded", re.IGNORECASE)
_NETWORK_ERRORS = (httpx.HTTPError, json.JSONDecodeError, LocalEntryNotFoundError, OfflineModeIsEnabled)


def with_retries(attempt: Callable[[], object]) -> None:
    """Raises InputError where the token is at fault, and DiagevoError for any other failure of the Hub."""
    if not get_token():
        raise InputError("Publishing needs a Hub token with write access. Run `hf auth login`, or set HF_TOKEN.")
    set_client_factory(_client)
    for pause in (*_PAUSES_SECONDS, None):
        try:
            _with_or_without_xet(attempt)
            return
        except DiagevoError:
            raise
        except Exception as error:
            _refuse_if_over_quota(error)
            cause = next((each for each in _chain(error) if isinstance(each, _NETWORK_ERRORS)), None)
            if cause is None:
                raise
            response = cause.response if isinstance(cause, HfHubHTTPError | httpx.HTTPStatusError) else None
            status = response.status_code if response is not None else None
            reason = without_secrets(_reason(error, cause, status))
            if status in (401, 403, 404):
                raise InputError(
                    f"The Hub refused the token ({reason}). It needs write access to the repositories."
                ) from None
            passing = status is None or status >= 500 or status in _PASSING_STATUSES
            if pause is None or not passing or isinstance(cause, OfflineModeIsEnabled):
                raise DiagevoError(f"The Hub failed: {reason}.") from None
            asked = response.headers.get("retry-after", "") if response is not None else ""
            pause = min(int(asked), _LONGEST_PAUSE_SECONDS) if asked.isdigit() else pause
            warn(f"The Hub failed: {reason}. Trying again in {pause} s.")
            time.sleep(pause)


def _refuse_if_over_quota(error: BaseException) -> None:
    """The Hub says so with a 403, as it does of a bad token, or inside its reply about large files."""
    for each in _chain(error):
        if not isinstance(each, OSError) or isinstance(each, HfHubHTTPError):  # a disk has a quota too
            said = str(each)
            with suppress(AttributeError, httpx.ResponseNotRead):  # the client leaves the `message` of Git LFS out
                said += each.response.text  # type: ignore[attr-defined]
            if found := _OVER_QUOTA.search(said):
                raise DiagevoError(
                    f"The account's storage quota on the Hub is used up ({without_secrets(found[0])!r}). Delete old "
                    "repositories, raise the quota, or make the releases smaller with publish.weights (--weights) set "
                    "to bf16 or adapter. `diagevo publish` then catches up."
                ) from None


def _client() -> httpx.Client:
    client = default_client_factory()
    client.timeout = _TIMEOUT  # it would wait for ever on a silent server
    return client


def _with_or_without_xet(attempt: Callable[[], object]) -> None:
    """Xet storage has hosts of its own, which mirrors and firewalls may lack. Its errors are of no particular class."""
    try:
        attempt()
    except Exception as error:
        if not any(frame.name == "_upload_xet_files" for frame in traceback.extract_tb(error.__traceback__)):
            raise
        warn(f"Uploading without Xet storage, which failed: {without_secrets(str(error))}")
        constants.HF_HUB_DISABLE_XET = True
        attempt()


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The client wraps the failure of a large file's upload in a RuntimeError."""
    while error is not None:
        yield error
        error = error.__cause__


def _reason(error: BaseException, cause: BaseException, status: int | None) -> str:
    if status is None:
        return f"{type(cause).__name__}: {cause}".rstrip(". ")
    # Not the request's URL, which for a large file holds a signature.
    said = error if isinstance(error, ValueError) and not isinstance(error, httpx.HTTPError) else None
    said = said or getattr(cause, "server_message", None)
    return f"HTTP {status}: {' '.join(str(said).split())[:300]}".rstrip(". ") if said else f"HTTP {status}"
