"""Calls models at an OpenAI-compatible endpoint: the judge, and a served diagnostician or embedder."""

import asyncio
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
import openai
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, wait_exponential_jitter

from diagevo.base.console import progress, warn
from diagevo.base.errors import DiagevoError
from diagevo.base.secrets import for_logs
from diagevo.method.protocols import Completion, Message, Prompt, Sampling
from diagevo.method.records import Usage
from diagevo.method.transcripts import call_text
from diagevo.models.tool_calls import ToolCalls
from diagevo.models.tool_formats import control_tokens, result_messages, with_tool_messages
from diagevo.recipe.models import EndpointSettings

T = TypeVar("T")
R = TypeVar("R")

_FAILURES_TO_GIVE_UP = 16  # in a row: the endpoint is down, and each call would wait through its retries
_MAX_FAILURE_SHARE = 0.25
_TEXTS_PER_CALL = 32
_ACCOUNT_HEADERS = ("OpenAI-Organization", "OpenAI-Project")
_NOTICEABLE_WAIT, _LONGEST_WAIT = 3, 120  # seconds
_FAULTS = (openai.OpenAIError, TimeoutError, AttributeError, LookupError, TypeError, ValueError)  # or it is another API
# A server that cannot hold a reply to its schema leaves the model free to think first, or to fence its JSON.
_WRAPPED_JSON = re.compile(r"\s*(?:<think>.*?</think>)?\s*(?:```(?:json)?)?\s*(\{.*\})\s*(?:```)?\s*", re.DOTALL)


@cache
def _event_loop(process: int) -> asyncio.AbstractEventLoop:
    """Return this process's loop for calls. It has a thread of its own, because a notebook already runs a loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, openai.APIStatusError):
        return error.status_code in (408, 409, 429) or error.status_code >= 500
    return isinstance(error, openai.APIConnectionError | TimeoutError)


def _retry_after(error: object) -> float:
    """Return the seconds that the server asks to wait, or 0."""
    headers: Any = error.response.headers if isinstance(error, openai.APIStatusError) else {}
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) / scale)
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0.0


class Endpoint:
    def __init__(self, settings: EndpointSettings, model: str) -> None:
        self.name = f"{model} at {settings.url}"
        self.faults: Counter[str] = Counter()
        self._model, self.concurrency = model, settings.concurrency
        variable = settings.api_key_variable or ("OPENAI_API_KEY" if settings.is_openai else None)
        self._key = os.environ.get(variable, "").strip() if variable else ""
        # The client would also send an OpenAI account's ids from the environment to any host.
        withheld: dict[str, Any] = dict.fromkeys(() if settings.is_openai else _ACCOUNT_HEADERS, openai.Omit())
        # A local server needs no key, but the client does. `_call` has the time limit and the retries.
        self._client: Any = openai.AsyncOpenAI(
            base_url=settings.url, api_key=self._key or "none", timeout=None, max_retries=0, default_headers=withheld
        )
        self._settings = settings
        _event_loop(os.getpid())  # before several threads would each start one
        self._refused: set[str] = set()  # the options that the model does not take
        self._warned: set[str] = set()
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
        sent = {name: value for name, value in options.items() if name not in self._refused}
        if "max_tokens" in options and "max_tokens" not in sent:
            sent["max_completion_tokens"] = options["max_tokens"]
        try:
            response = self._call(self._client.chat.completions, messages=messages, **sent)
        except openai.BadRequestError as error:
            # Reasoning models have another name for the limit, and only one temperature.
            is_refusal = re.search(r"(?i)unsupported|not support|max_completion_tokens' instead|deprecated", str(error))
            name = next((name for name in ("max_tokens", "temperature") if name in sent and name in str(error)), None)
            if not is_refusal or not name:
                raise
            self._refused.add(name)
            if name == "temperature":
                self._warn_once(f"{self.name} refuses the temperature {sent[name]}, and samples at its own.")
            return self.chat(messages, **options)
        if not response.choices:
            raise ValueError("a reply without choices")
        choice = response.choices[0]
        may_be_empty = choice.finish_reason == "length" or ("tools" in options and choice.message.tool_calls)
        text = choice.message.content or ("" if may_be_empty else choice.message.content)
        if not isinstance(text, str):
            raise ValueError("a reply without text")
        return text.encode(errors="replace").decode(), response  # JSON can hold half of a surrogate pair

    def _call(self, resource: Any, **request: Any) -> Any:
        retrying = Retrying(
            retry=retry_if_exception(_may_pass),
            stop=stop_after_attempt(self._settings.retries + 1),
            wait=self._wait,
            reraise=True,
        )
        raw = retrying(self._attempt, partial(resource.with_raw_response.create, model=self._model, **request))
        if not raw.text.lstrip().startswith("{"):
            raise ValueError(f"the reply is not JSON but {raw.text[:40]!r}. Check the URL, which usually ends in /v1")
        return raw.parse()

    def _attempt(self, send: Callable[[], Any]) -> Any:
        # The client's own limit starts again with each byte, so a server that trickles would never meet it.
        limited = asyncio.wait_for(send(), seconds := self._settings.timeout_seconds)
        try:
            return asyncio.run_coroutine_threadsafe(limited, _event_loop(os.getpid())).result()
        except TimeoutError:
            raise TimeoutError(f"no whole reply within timeout_seconds ({seconds:g} s)") from None
        except openai.APIStatusError as error:
            if (asked := _retry_after(error)) > _LONGEST_WAIT:
                raise ValueError(f"status {error.status_code}, and Retry-After asks to wait {asked:,.0f} s") from None
            raise

    def _wait(self, state: RetryCallState) -> float:
        if (asked := _retry_after(state.outcome and state.outcome.exception())) >= _NOTICEABLE_WAIT:
            self._warn_once(f"{self.name} asks to wait {asked:,.0f} s (Retry-After). Its calls go on after that.")
        return asked or wait_exponential_jitter(initial=0.4, max=8, jitter=0.1)(state)

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            warn(text)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        data = self._call(self._client.embeddings, input=list(texts), encoding_format="float").data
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
            except _FAULTS as error:
                self._failures_in_a_row += 1
                if isinstance(error, openai.AuthenticationError) and not self._key:
                    self._warn_once(
                        f"{self.name} wants a key, and got none. Export it, and name its variable in the endpoint's "
                        "api_key_variable, or with --judge-key-variable or --oracle-key-variable."
                    )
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

    def __init__(
        self, endpoint: Endpoint, usage: Usage, label: str, on_reply: Callable[[Prompt, Completion], None] | None = None
    ) -> None:
        self.endpoint, self._usage, self._label, self._on_reply = endpoint, usage, label, on_reply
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
        for completion, usage in (result or (Completion("", "failed"), Usage(failed_calls=1)) for result in results):
            self._usage.include(usage)
            completions.append(completion)
        return [completions[start : start + n] for start in range(0, len(completions), n)]

    def _complete(self, prompt: Prompt, sampling: Sampling) -> tuple[Completion, Usage]:
        options: dict[str, Any] = {"temperature": sampling.temperature}
        if prompt.schema:
            named = {"name": "reply", "schema": prompt.schema, "strict": True}
            options["response_format"] = {"type": "json_schema", "json_schema": named}
        messages, calls, usage = list[Any](prompt.messages), None, Usage(completions=1)
        if prompt.tools:
            options["tools"], calls = prompt.tools.schemas, ToolCalls(prompt.tools, control_tokens())
            messages = with_tool_messages(messages, prompt.tools, as_json=True)
        while True:
            room = sampling.max_tokens - usage.completion_tokens
            text, response = self.endpoint.chat(messages, max_tokens=room, **options)
            usage.include(_tokens_of(response))
            wanted = calls and response.choices[0].message.tool_calls
            is_spent = calls and (calls.are_spent or usage.completion_tokens >= sampling.max_tokens)
            usage.truncated = int(response.choices[0].finish_reason == "length" or bool(wanted and is_spent))
            if not (calls and wanted) or usage.truncated:
                break
            listed = [each.model_dump(exclude_none=True) for each in wanted]
            calls.start(text and f"{text.strip()}\n", list(map(call_text, listed)))
            messages.append({"role": "assistant", "content": text, "tool_calls": listed})
            messages += result_messages(messages[-1], [step.result for step in calls.wait()])
        if calls:
            text = calls.transcript("" if wanted else text)
            usage.include(calls.usage)
        if prompt.schema and (found := _WRAPPED_JSON.fullmatch(text)):
            text = found[1]
        completion = Completion(text.strip(), "length" if usage.truncated else "stop")
        if self._on_reply:
            self._on_reply(prompt, completion)
        return completion, usage


def _tokens_of(response: Any) -> Usage:
    counts = [getattr(response.usage, name, None) or 0 for name in ("prompt_tokens", "completion_tokens")]
    if not all(type(count) is int for count in counts):
        raise ValueError(f"the reply's token counts must be whole numbers, and are {counts[0]!r} and {counts[1]!r}")
    return Usage(prompt_tokens=counts[0], completion_tokens=counts[1])


def embed_all(endpoint: Endpoint, texts: Sequence[str]) -> np.ndarray:
    parts = [texts[start : start + _TEXTS_PER_CALL] for start in range(0, len(texts), _TEXTS_PER_CALL)]
    found = [vectors for vectors in endpoint.each(endpoint.embed, parts, "embeddings") if vectors is not None]
    if len(found) < len(parts):
        raise DiagevoError(f"{endpoint.name} gave no embeddings: {endpoint.causes()}")
    return np.concatenate(found)
