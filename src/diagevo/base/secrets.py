"""Keeps keys and passwords out of what is printed and stored."""

import os
import re
from collections.abc import Callable, Sequence
from functools import cache

HIDDEN = "[token]"
_SECRET_NAME = re.compile(r"(?:^|[_.-])(?:token|(?:api_?)?key|secret|password)$", re.IGNORECASE)
_TOKEN = re.compile(r"\b(?:hf_[A-Za-z0-9]{30,}|sk-[\w-]{30,})")
_IN_URL = re.compile(r"(?<=://)[^/\s@]{1,500}(?=@)|(?<=key=)[^&\s'\"]+|(?<=token=)[^&\s'\"]+", re.IGNORECASE)
_SHORTEST = 8  # a shorter value, such as "none", is an ordinary word


@cache
def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def token_hider() -> Callable[[str], str]:
    """Return `without_tokens` for many texts. It reads the environment once."""
    values = [os.environ[name].strip() for name in os.environ if is_secret_name(name)]

    def hide(text: str) -> str:
        for value in values:
            text = text.replace(value, HIDDEN) if len(value) >= _SHORTEST else text
        return _TOKEN.sub(HIDDEN, text) if "hf_" in text or "sk-" in text else text

    return hide


def without_tokens(text: str) -> str:
    """Hide what looks like an access token, and the values of variables such as HF_TOKEN and OPENAI_API_KEY."""
    return token_hider()(text)


def for_logs(text: str) -> str:
    """Hide tokens, and also the credentials in a URL."""
    return _IN_URL.sub(HIDDEN, without_tokens(text))


def without_secret_flags(arguments: Sequence[str]) -> list[str]:
    """Drop each flag such as `--hf-token`, with its value."""
    kept, is_dropping = [], False
    for argument in arguments:
        if argument.startswith("-"):
            is_dropping = is_secret_name(argument.partition("=")[0])
        if not is_dropping:
            kept.append(argument)
    return kept


def secret_flag_values(arguments: Sequence[str]) -> list[str]:
    dropped = set(arguments) - set(without_secret_flags(arguments))
    return [value for each in dropped if (value := each.partition("=")[2] if each.startswith("-") else each)]
