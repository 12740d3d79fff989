"""Retries the Hub's transient failures, and explains the others."""

import json
import re
import time
from collections.abc import Callable
from contextlib import suppress

import httpx
from huggingface_hub import constants, get_session, get_token, set_client_factory
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, OfflineModeIsEnabled

from diagevo.base.console import warn
from diagevo.base.errors import DiagevoError, InputError, causes_of
from diagevo.publishing.redaction import without_secrets

_PAUSES_SECONDS = (1, 4)  # the client repeats most single requests itself, but never a commit or a tag
_LONGEST_PAUSE_SECONDS = 60
_TIMEOUT = httpx.Timeout(120, connect=15)
# 409 and 412 mean that a commit or a tag arrived although its reply was lost. The next attempt reads what is there.
_TRANSIENT_STATUSES = (408, 409, 412, 425, 429)
# This leaves out the quota of requests, which recovers by itself.
_OVER_QUOTA = re.compile(r"storage (?:limit|quota|space)(?: \w+)?|(?<!request )quota (?:is )?exceeded", re.IGNORECASE)
_REQUEST_ERRORS = (httpx.HTTPError, json.JSONDecodeError, LocalEntryNotFoundError, OfflineModeIsEnabled)


def require_token() -> None:
    if not get_token():
        raise InputError("Publishing needs a Hub token with write access. Run `hf auth login`, or set HF_TOKEN.")


def with_retries(attempt: Callable[[], object]) -> None:
    """Call `attempt`. Raise InputError if the token is at fault, and DiagevoError for any other failure of the Hub."""
    require_token()
    # The default client waits for ever on a silent server. Its hooks enforce the offline mode, so they are kept.
    hooks = get_session().event_hooks
    set_client_factory(lambda: httpx.Client(event_hooks=hooks, follow_redirects=True, timeout=_TIMEOUT))
    for pause in (*_PAUSES_SECONDS, None):
        try:
            attempt()
            return
        except DiagevoError:
            raise
        except Exception as error:
            _refuse_if_over_quota(error)
            cause = _failed_request(error)
            if cause is None:
                raise
            message, asked = _transient_fault(error, cause)
        if pause is None:
            raise DiagevoError(message)
        seconds = min(int(asked), _LONGEST_PAUSE_SECONDS) if asked.isdecimal() else pause
        warn(f"{message} Trying again in {seconds} s.")
        time.sleep(seconds)


def with_or_without_xet(upload: Callable[[], str]) -> str:
    """Call `upload`, and again without Xet storage if it fails. Xet has its own hosts, which a mirror may lack."""
    try:
        return upload()
    except Exception as error:
        # Xet's errors are of no particular class, but it never makes its requests through the Hub's client.
        if constants.HF_HUB_DISABLE_XET or _failed_request(error):
            raise
        warn(f"The upload failed, and goes on without Xet storage: {without_secrets(str(error))}")
    constants.HF_HUB_DISABLE_XET = True
    return upload()


def _transient_fault(error: BaseException, cause: BaseException) -> tuple[str, str]:
    """Return the message and the Retry-After of a failure that may pass, and raise any other."""
    if not isinstance(cause, HfHubHTTPError | httpx.HTTPStatusError):
        message = without_secrets(f"The Hub failed: {type(cause).__name__}: {cause}".rstrip(". ")) + "."
        if isinstance(cause, OfflineModeIsEnabled):
            raise DiagevoError(message) from None
        return message, ""
    # An HTTP error's own text is not shown, because it has the URL, which for a large file holds a signature.
    is_explanation = isinstance(error, ValueError) and not isinstance(error, httpx.HTTPError)
    said = str(error) if is_explanation else getattr(cause, "server_message", None) or ""
    status = cause.response.status_code
    reason = without_secrets(f"HTTP {status}: {' '.join(said.split())[:300]}".rstrip(".: "))
    if status in (401, 403, 404):
        raise InputError(f"The Hub refused the token ({reason}). It needs write access to the repositories.") from None
    if status < 500 and status not in _TRANSIENT_STATUSES:
        raise DiagevoError(f"The Hub failed: {reason}.") from None
    return f"The Hub failed: {reason}.", cause.response.headers.get("retry-after", "")


def _refuse_if_over_quota(error: BaseException) -> None:
    """The Hub reports a full account with a 403, as it does a bad token, or inside its reply about large files."""
    for each in causes_of(error):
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


def _failed_request(error: BaseException) -> BaseException | None:
    return next((each for each in causes_of(error) if isinstance(each, _REQUEST_ERRORS)), None)
