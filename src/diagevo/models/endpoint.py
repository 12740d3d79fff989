"""Calls models at an OpenAI-compatible endpoint: the judge, and a served diagnostician or embedder."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import openai

from diagevo.base.console import progress
from diagevo.base.errors import DiagevoError
from diagevo.base.secrets import for_logs
from diagevo.method.protocols import Completion, Finish, Message, Prompt, Sampling
from diagevo.method.records import Usage
from diagevo.recipe.models import EndpointSettings

T = TypeVar("T")
R = TypeVar("R")

_FAILURES_TO_GIVE_UP = 16  # in a row: the endpoint is down, and each call would wait through its retries
_MAX_FAILURE_SHARE = 0.25
_TEXTS_PER_CALL = 32
# A server that cannot hold a reply to its schema leaves the model free to think first, or to fence its JSON.
_WRAPPED_JSON = re.compile(r"\s*(?:<think>.*?</think>)?\s*(?:```(?:json)?)?\s*(\{.*\})\s*(?:```)?\s*", re.DOTALL)


class Endpoint:
    def __init__(self, settings: EndpointSettings, model: str) -> None:
        self.name = f"{model} at {settings.url}"
        self.faults: Counter[str] = Counter()
        self._model, self.concurrency = model, settings.concurrency
        self._key = os.environ.get(settings.api_key_variable, "").strip()
        self._client: Any = openai.OpenAI(
            base_url=settings.url,
            api_key=self._key or "none",  # a local server needs no key, but the client does
            timeout=settings.timeout_seconds,
            max_retries=settings.retries,
        )
        self._failures_in_a_row = 0

    @property
    def is_down(self) -> bool:
        return self._failures_in_a_row >= _FAILURES_TO_GIVE_UP

    def causes(self) -> str:
        return "; ".join(f"{count} x {cause}" for cause, count in self.faults.most_common(3))

    def ask(self, conversations: Sequence[Sequence[Message]], label: str) -> list[str | None]:
        """Return a greedy reply to each conversation, or None where the call failed. `faults` counts the causes."""
        return self.each(lambda messages: self.chat(messages, temperature=0)[0], conversations, label)

    def chat(self, messages: Sequence[Message], **options: Any) -> tuple[str, Any]:
        response = self._client.chat.completions.create(model=self._model, messages=messages, **options)
        if not isinstance(text := response.choices[0].message.content, str):
            raise ValueError("a reply without text")
        return text.encode(errors="replace").decode(), response  # JSON can hold half of a surrogate pair

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        data = self._client.embeddings.create(model=self._model, input=list(texts), encoding_format="float").data
        vectors = np.array([item.embedding for item in sorted(data, key=lambda item: item.index)], dtype=np.float32)
        if vectors.ndim != 2 or len(vectors) != len(texts) or not (np.isfinite(vectors).all() and vectors.any(1).all()):
            raise ValueError("the reply does not hold one vector for each text")
        return vectors

    def each(self, call: Callable[[T], R], items: Sequence[T], label: str) -> list[R | None]:
        def guarded(item: T) -> tuple[R | None, str | None]:
            if self.is_down:
                return None, f"not sent, after {_FAILURES_TO_GIVE_UP} failures in a row"
            try:
                result = call(item)
            except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError) as error:  # or another API
                self._failures_in_a_row += 1
                cause = f"{type(error).__name__}: {error}"
                return None, for_logs(cause.replace(self._key, "[key]") if self._key else cause)[:200]
            self._failures_in_a_row = 0
            return result, None

        results: list[R | None] = []
        threads = ThreadPoolExecutor(self.concurrency)
        try:
            with progress(label, len(items), "call") as bar:
                for result, fault in threads.map(guarded, items):
                    results.append(result)
                    self.faults.update([fault] if fault else [])
                    bar.update()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
        return results


class EndpointSampler:
    """A failed call is counted. An endpoint that is down ends the stage, as the round's memory would stay empty."""

    def __init__(self, endpoint: Endpoint, usage: Usage, label: str) -> None:
        self.endpoint, self._usage, self._label = endpoint, usage, label
        self._calls = 0

    def sample(self, prompts: Sequence[Prompt], sampling: Sampling, n: int = 1) -> list[list[Completion]]:
        repeated = [prompt for prompt in prompts for _ in range(n)]
        results = self.endpoint.each(lambda prompt: self._complete(prompt, sampling), repeated, self._label)
        self._calls += len(results)
        failed = self.endpoint.faults.total()
        if self.endpoint.is_down or failed > _MAX_FAILURE_SHARE * self._calls:
            causes = self.endpoint.causes()
            raise DiagevoError(f"{failed} of {self._calls} calls to {self.endpoint.name} failed: {causes}")
        completions = []
        for completion, prompt_tokens, tokens in (result or (Completion("", "failed"), 0, 0) for result in results):
            self._usage.add(prompt_tokens, tokens, completion.finish)
            completions.append(completion)
        return [completions[start : start + n] for start in range(0, len(completions), n)]

    def _complete(self, prompt: Prompt, sampling: Sampling) -> tuple[Completion, int, int]:
        options: dict[str, Any] = {"max_tokens": sampling.max_tokens, "temperature": sampling.temperature}
        if prompt.schema:
            named = {"name": "reply", "schema": prompt.schema, "strict": True}
            options["response_format"] = {"type": "json_schema", "json_schema": named}
        text, response = self.endpoint.chat(prompt.messages, **options)
        if prompt.schema and (found := _WRAPPED_JSON.fullmatch(text)):
            text = found[1]
        finish: Finish = "length" if response.choices[0].finish_reason == "length" else "stop"
        counts = [getattr(response.usage, name, None) or 0 for name in ("prompt_tokens", "completion_tokens")]
        return Completion(text.strip(), finish), counts[0], counts[1]


def embed_all(endpoint: Endpoint, texts: Sequence[str]) -> np.ndarray:
    parts = [texts[start : start + _TEXTS_PER_CALL] for start in range(0, len(texts), _TEXTS_PER_CALL)]
    found = [vectors for vectors in endpoint.each(endpoint.embed, parts, "embeddings") if vectors is not None]
    if len(found) < len(parts):
        raise DiagevoError(f"{endpoint.name} gave no embeddings: {endpoint.causes()}")
    return np.concatenate(found)
