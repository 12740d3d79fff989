"""The sections that name a model, which is either loaded by the run or served at an endpoint."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from diagevo.base.secrets import without_tokens
from diagevo.method.diagnosis.prompts import DiagnosticianPrompts
from diagevo.method.prompts import SolverPrompts
from diagevo.method.protocols import Sampling
from diagevo.method.settings import Count, NonNegative, Settings, Text

KEY_VARIABLES = [
    f"{section}.api_key_variable"
    for section in ("diagnostician.endpoint", "embedder.endpoint", "teacher.endpoint", "evaluation.judge")
]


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
    """The base URL of the server, such as `http://localhost:8000/v1`."""
    api_key_variable: Annotated[Text, AfterValidator(_names_a_variable)] | None = None
    """The environment variable that holds the key. With null, OpenAI gets `OPENAI_API_KEY`, and other hosts no key."""
    concurrency: Count = 8
    """The number of requests that are sent at a time."""
    timeout_seconds: Annotated[float, Field(gt=0)] = 60.0
    """The time limit of one attempt, from its start to the last byte of the reply."""
    retries: Annotated[int, Field(ge=0)] = 3
    """How often a failed call is tried again."""

    @property
    def is_openai(self) -> bool:
        parts = urlsplit(self.url)
        return parts.scheme == "https" and parts.hostname == "api.openai.com"


class Pretrained(Settings):
    name: Text
    """A Hub id, or a folder relative to the working directory."""
    revision: Text | None = None
    """A branch, tag or commit on the Hub."""


class LanguageModel(Pretrained):
    prompt_format: Literal["auto", "chat", "plain"] = "auto"
    """`chat` (the tokenizer's template), `plain` (User: and Assistant: turns) or `auto` (`chat` if possible)."""
    chat_template_kwargs: dict[str, bool | int | str] = {}
    """Arguments for the chat template."""


class DiagnosticianSettings(LanguageModel):
    name: Text = "Qwen/Qwen3-4B-Instruct-2507"
    chat_template_kwargs: dict[str, bool | int | str] = {"enable_thinking": False}
    max_completion_tokens: Count = 512
    """The token limit of a reply."""
    temperature: NonNegative = 0.0
    """The sampling temperature. 0 is greedy."""
    prompts: DiagnosticianPrompts = DiagnosticianPrompts()
    endpoint: EndpointSettings | None = None
    """An OpenAI-compatible server to call in place of loading the model. `name` is then its name there."""

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.max_completion_tokens, self.temperature, top_p=1.0)


class TeacherSettings(LanguageModel):
    endpoint: EndpointSettings | None = None
    """An OpenAI-compatible server to call in place of loading the model. `name` is then its name there."""
    max_questions: Count = 1000
    """A round's budget. Questions that target a cause come first, and those beyond it are dropped."""
    responses_per_question: Count = 1
    """The number of replies to a question. They give a label only if all agree."""
    temperature: NonNegative = 0.0
    """The sampling temperature. 0 is greedy."""
    max_completion_tokens: Count | None = None
    """The token limit of a reply. Null is the solver's."""
    prompts: SolverPrompts | None = None
    """Its own prompts. With null, it is asked as the solver is, and with the solver's `stop`."""

    @model_validator(mode="after")
    def _can_disagree(self) -> Self:
        if self.responses_per_question > 1 and self.temperature == 0:
            raise ValueError("at temperature 0 all replies are the same. Raise it, or set responses_per_question to 1")
        return self


class EmbeddingModel(Pretrained):
    name: Text = "sentence-transformers/all-mpnet-base-v2"
    endpoint: EndpointSettings | None = None
    """An OpenAI-compatible server to call in place of loading the model. `name` is then its name there."""


class Oracle(LanguageModel):
    """The stronger model of `diagevo audit`."""

    endpoint: EndpointSettings | None = None
    responses: Count = 16  # as in the paper
    max_questions: Count = 200
    max_tokens: Count | None = None
    temperature: NonNegative = 0.7
