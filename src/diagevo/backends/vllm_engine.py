"""The engine on a vLLM server, ours or the user's. A server takes each checkpoint of its model in turn."""

import json
import os
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
import torch

from diagevo.backends import distributed
from diagevo.backends.json_constraint import LAYOUT
from diagevo.backends.models import declared_end_tokens, is_adapter, weights_folder
from diagevo.backends.prompt_format import PromptFormat
from diagevo.backends.sampler import Row
from diagevo.backends.vllm_server import LocalServer
from diagevo.errors import DiagevoError
from diagevo.method.protocols import Sampling
from diagevo.recipe import Pretrained, Vllm
from diagevo.terminal.console import progress

_UNKNOWN = Path("unknown")
_ATTEMPTS = 4


class VllmClient:
    def __init__(self, model: Pretrained, settings: Vllm, server: LocalServer | None, sleeps: bool) -> None:
        self.model, self.server, self.concurrency, self._sleeps = model, server, settings.concurrency, sleeps
        key = "" if server else os.environ.get("VLLM_API_KEY", "")
        # No connection is kept: httpx scans its idle ones on every request, and the server drops them after seconds.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._http = httpx.Client(
            base_url="http://vllm" if server else str(settings.url).removesuffix("/v1"),
            transport=httpx.HTTPTransport(uds=server.socket if server else None, limits=limits),
            timeout=httpx.Timeout(settings.timeout_seconds),
            headers={"Authorization": f"Bearer {key}"} if key else {},
        )
        served = self._call("GET", "/v1/models").json()["data"][0]
        self.context: int = served["max_model_len"]
        self._base_name: str = served["id"]
        self._served_as = served["id"], served.get("root")
        self._adapter_name: str | None = None
        self._held = None if server else _UNKNOWN  # a user's server still has what it was last given
        self._is_asleep = False
        self._sleep()

    def _call(
        self, method: str, path: str, body: dict[str, Any] | None = None, attempts: int = _ATTEMPTS
    ) -> httpx.Response:
        try:
            response = self._http.request(method, path, json=body)
        except httpx.TransportError as error:
            if attempts > 1:
                time.sleep(2 ** (_ATTEMPTS - attempts) / 4)
                return self._call(method, path, body, attempts - 1)
            fault = f"{type(error).__name__}: {error}"
        else:
            if response.is_success:
                return response
            fault = f"HTTP {response.status_code}: {response.text[:300]}"
        advice = (
            self.server.last_words() if self.server else "The manual shows how to start the server at runtime.vllm.url."
        )
        raise DiagevoError(f"vLLM failed on {path} ({fault}). {advice}")

    def _sleep(self) -> None:
        if self._sleeps:
            self._call("POST", "/sleep?level=1")  # the weights wait in main memory
            self._is_asleep = True

    @contextmanager
    def holding(self, checkpoint: Path | None) -> Iterator[None]:
        """Beside a trainer, the server has the GPU's memory only in here."""
        if self._is_asleep:
            torch.cuda.empty_cache()
            self._call("POST", "/wake_up")
            self._is_asleep = False
        self._load(checkpoint)
        yield
        self._sleep()

    def load_for_all(self, checkpoint: Path | None) -> None:
        distributed.barrier()  # nobody is still sampling from the old weights
        if distributed.rank() == 0:
            self._load(checkpoint)
        self._held, self._adapter_name = distributed.gather((self._held, self._adapter_name))[0]

    def _load(self, checkpoint: Path | None) -> None:
        if checkpoint == self._held:
            return
        adapter, whole = (checkpoint, None) if is_adapter(checkpoint) else (None, checkpoint)
        if self._adapter_name:
            self._call("POST", "/v1/unload_lora_adapter", {"lora_name": self._adapter_name})
        if whole != (None if self._adapter_name else self._held):
            folder = (whole or weights_folder(self.model)).resolve()
            self._call("POST", "/collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": str(folder)}})
        self._adapter_name = f"diagevo-{uuid.uuid4().hex}" if adapter else None
        if adapter:
            self._call(
                "POST", "/v1/load_lora_adapter", {"lora_name": self._adapter_name, "lora_path": str(adapter.resolve())}
            )
        if not self._call("POST", "/reset_prefix_cache?reset_running_requests=true").json()["success"]:
            raise DiagevoError("vLLM kept prompts that it read with other weights. Is anything else using the server?")
        self._held = checkpoint

    def complete(self, request: dict[str, Any]) -> dict[str, Any]:
        body = {"model": self._adapter_name or self._base_name, **request}
        return self._call("POST", "/v1/completions", body).json()["choices"][0]

    def check_and_close(self) -> None:
        """For a user's server: it has this model, and lets its weights be replaced."""
        if self.model.name not in self._served_as:
            raise DiagevoError(f"the server at runtime.vllm.url has {self._base_name}. Start it with this model.")
        self._load(None)
        self.close()

    def close(self) -> None:
        if self._adapter_name and not self.server and distributed.rank() == 0:
            with suppress(DiagevoError):  # this may follow the server's failure
                self._call("POST", "/v1/unload_lora_adapter", {"lora_name": self._adapter_name}, attempts=1)
        self._http.close()
        if self.server:
            self.server.stop()


class VllmEngine:
    def __init__(self, client: VllmClient, checkpoint: Path | None, prompt_format: PromptFormat) -> None:
        self.context: int | None = client.context
        self._client, self._checkpoint, self._turn_stops = client, checkpoint, prompt_format.turn_stops
        self._end_tokens = sorted(prompt_format.end_tokens(declared_end_tokens(client.model)))

    def prepare(self) -> None:
        if self._client.server is None:
            self._client.load_for_all(self._checkpoint)

    def complete(self, rows: Sequence[Row], sampling: Sampling, label: str) -> None:
        requests = (self._request(row, sampling) for row in rows)
        threads = ThreadPoolExecutor(self._client.concurrency)
        try:
            with self._client.holding(self._checkpoint), progress(label, len(rows), "completion") as bar:
                for row, choice in zip(rows, threads.map(self._client.complete, requests), strict=True):
                    if choice["finish_reason"] not in ("stop", "length"):
                        raise DiagevoError(f"vLLM gave up on a completion: {choice['finish_reason']}.")
                    row.tokens, row.finish = choice["token_ids"], choice["finish_reason"]
                    bar.update()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def _request(self, row: Row, sampling: Sampling) -> dict[str, Any]:
        schema = json.dumps({**row.schema, "x-guidance": LAYOUT}) if row.schema else None
        return {
            "prompt": row.prompt,
            "max_tokens": row.max_tokens,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            # Spelt out, because a user's server takes its defaults from the model's generation_config.json.
            "top_k": 0,
            "min_p": 0.0,
            "repetition_penalty": 1.0,
            "seed": int(row.rng.integers(1 << 62)),
            "stop": [] if schema else [*sampling.stop, *self._turn_stops],
            "stop_token_ids": self._end_tokens,
            "structured_outputs": {"json": schema} if schema else None,
            "return_token_ids": True,
        }
