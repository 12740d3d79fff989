"""Keeps keys and passwords out of what is printed and stored."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache

HIDDEN = "[token]"
_SECRET_NAME = re.compile(r"(?:^|[_.-])(?:token|(?:api_?)?key|secret|password)$", re.IGNORECASE)
_TOKEN = re.compile(r"\b(?:hf_[A-Za-z0-9]{30,}|sk-[\w-]{30,})")
_IN_URL = re.compile(r"(?<=://)[^/\s@]{1,500}(?=@)|(?<=key=)[^&\s'\"]+|(?<=token=)[^&\s'\"]+", re.IGNORECASE)
_SHORTEST = 8  # a shorter value, such as "none", is an ordinary word


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


@lru_cache(maxsize=1)
def _secret_variables(names: tuple[str, ...]) -> list[str]:
    return list(filter(is_secret_name, names))


def without_tokens(text: str) -> str:
    """Hide what looks like an access token, and the values of variables such as HF_TOKEN and OPENAI_API_KEY."""
    for name in _secret_variables(tuple(os.environ)):
        if len(value := os.environ.get(name, "").strip()) >= _SHORTEST:
            text = text.replace(value, HIDDEN)
    return _TOKEN.sub(HIDDEN, text)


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
