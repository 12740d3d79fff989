"""The sections that name a model, which is either loaded by the run or served at an endpoint."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from diagevo.base.secrets import without_tokens
from diagevo.method.diagnosis.prompts import DiagnosticianPrompts
from diagevo.method.protocols import Sampling
from diagevo.method.settings import Count, NonNegative, Settings, Text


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


class Pretrained(Settings):
    name: Text
    revision: Text | None = None


class LanguageModel(Pretrained):
    prompt_format: Literal["auto", "chat", "plain"] = "auto"
    chat_template_kwargs: dict[str, bool | int | str] = {}


class DiagnosticianSettings(LanguageModel):
    name: Text = "Qwen/Qwen3-4B-Instruct-2507"
    chat_template_kwargs: dict[str, bool | int | str] = {"enable_thinking": False}
    max_completion_tokens: Count = 512
    temperature: NonNegative = 0.0
    prompts: DiagnosticianPrompts = DiagnosticianPrompts()
    endpoint: EndpointSettings | None = None

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.max_completion_tokens, self.temperature, top_p=1.0)


class EmbeddingModel(Pretrained):
    name: Text = "sentence-transformers/all-mpnet-base-v2"
    endpoint: EndpointSettings | None = None


class Oracle(LanguageModel):
    """The stronger model of `diagevo audit`."""

    endpoint: EndpointSettings | None = None
    responses: Count = 16  # as in the paper
    max_questions: Count = 200
    max_tokens: Count | None = None
    temperature: NonNegative = 0.7
