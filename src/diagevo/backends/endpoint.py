"""Asks a model behind an OpenAI-compatible endpoint."""

import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import openai

from diagevo.evaluation_settings import Judge
from diagevo.method.protocols import Message
from diagevo.report.console import progress

_FAILURES_TO_GIVE_UP = 16  # in a row: the endpoint is down, and each call would wait through its retries


class Endpoint:
    def __init__(self, settings: Judge) -> None:
        self._settings = settings
        self._key = os.environ.get(settings.api_key_variable, "").strip()
        self._client = openai.OpenAI(
            base_url=settings.url,
            api_key=self._key or "none",  # a local server needs no key, but the client does
            timeout=settings.timeout_seconds,
            max_retries=settings.retries,
        )
        self.faults: Counter[str] = Counter()
        self._failures_in_a_row = 0

    def ask(self, conversations: Sequence[Sequence[Message]], label: str) -> list[str | None]:
        """A reply to each conversation. None where the call failed; `faults` counts the causes."""
        replies: list[str | None] = []
        threads = ThreadPoolExecutor(self._settings.concurrency)
        try:
            with progress(label, len(conversations), "call") as bar:
                for reply, fault in threads.map(self._ask, conversations):
                    replies.append(reply)
                    self.faults.update([fault] if fault else [])
                    bar.update()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
        return replies

    def _ask(self, messages: Sequence[Message]) -> tuple[str | None, str | None]:
        if self._failures_in_a_row >= _FAILURES_TO_GIVE_UP:
            return None, f"not sent, after {_FAILURES_TO_GIVE_UP} failures in a row"
        try:
            response = self._client.chat.completions.create(
                model=self._settings.model,
                messages=messages,  # type: ignore[arg-type]
                temperature=0,
            )
            reply = response.choices[0].message.content
        except (
            openai.OpenAIError,
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
        ) as error:  # or another API's reply
            self._failures_in_a_row += 1
            cause = f"{type(error).__name__}: {error}"
            return None, (cause.replace(self._key, "[key]") if self._key else cause)[:200]
        self._failures_in_a_row = 0
        return (reply, None) if isinstance(reply, str) else (None, "a reply without text")
