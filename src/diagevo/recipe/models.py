"""Where a served model is, and how patiently it is called."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from diagevo.base.secrets import without_tokens
from diagevo.method.settings import Count, Settings, Text


def _is_a_base_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must be a URL such as http://localhost:8000/v1")
    if "@" in parts.netloc or parts.query:  # the URL is stored in the run directory
        raise ValueError("must not hold a password or a query. The key comes from an environment variable")
    return url.rstrip("/").removesuffix("/chat/completions").removesuffix("/embeddings")


def _names_a_variable(name: str) -> str:
    if without_tokens(name) != name or name.startswith("sk-"):
        raise ValueError("must be the name of the environment variable that holds the key, and not the key")
    return name


Url = Annotated[str, AfterValidator(_is_a_base_url)]


class EndpointSettings(Settings):
    url: Url
    api_key_variable: Annotated[Text, AfterValidator(_names_a_variable)] = "OPENAI_API_KEY"
    concurrency: Count = 8
    timeout_seconds: Annotated[float, Field(gt=0)] = 60.0
    retries: Annotated[int, Field(ge=0)] = 3
