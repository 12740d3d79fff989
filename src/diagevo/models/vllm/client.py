"""Talks to a vLLM server, ours or the user's, and gives it each checkpoint of its model in turn."""

import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import httpx
import torch

from diagevo.base.console import say
from diagevo.base.errors import DiagevoError
from diagevo.models.loading import is_adapter, weight_files
from diagevo.models.processes import distributed
from diagevo.models.vllm.server import LocalServer
from diagevo.models.vllm.use import VllmUse, is_cpu_build
from diagevo.recipe.models import Pretrained
from diagevo.recipe.schema import Runtime

_UNKNOWN = Path("unknown")
_TOKEN_COUNTERS = re.compile(r"^vllm:(?:prompt|generation)_tokens_total\b.*", re.MULTILINE)


class VllmClient:
    """A server of our own starts when it is first needed, on the checkpoint that it is needed for."""

    starts = 0  # of all servers of this process

    def __init__(self, model: Pretrained, runtime: Runtime, use: VllmUse, engine: int = 0) -> None:
        self.model, self.runtime, self.use, self._engine = model, runtime, use, engine
        self._timeout = runtime.vllm.timeout_seconds
        self._server: LocalServer | None = None
        self._http: httpx.Client | None = None
        self._weights: Path | None = _UNKNOWN  # the checkpoint whose weights it has; None is the model's own
        self._adapter: Path | None = None
        self._adapter_name: str | None = None
        self._is_asleep = False
        self._waiting: set[int] = set()  # the requests that are under way
        self._counters, self._last_progress = [""], time.monotonic()

    @cached_property
    def _base_weights(self) -> Path:
        return weight_files(self.model)[0].parent

    def start(self, checkpoint: Path | None) -> None:
        """Start our own server if need be. This returns at once, so that several servers can load side by side."""
        weights, adapter = _weights_and_adapter(checkpoint)
        if self._http and not self.use.reloads and (weights, adapter) != (self._weights, self._adapter):
            self.close()
        if not (self._server or self.use.on_users_server):
            say(f"Starting vLLM for {checkpoint or self.model.name}.")
            self._server = LocalServer(self.model, weights, self.runtime, self.use, self._engine)
            self._weights = weights
            VllmClient.starts += 1

    def connect(self) -> None:
        if self._http:
            return
        server, key = self._server, "" if self._server else os.environ.get("VLLM_API_KEY", "")
        if server:
            server.wait_until_ready(self._timeout)
        # No connection is kept: httpx scans its idle ones on every request, and the server drops them after seconds.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._http = httpx.Client(
            base_url="http://vllm" if server else str(self.runtime.vllm.url).removesuffix("/v1"),
            transport=httpx.HTTPTransport(uds=server.socket if server else None, limits=limits),
            timeout=self._timeout,
            headers={"Authorization": f"Bearer {key}"} if key else {},
        )
        served = self._call("GET", "/v1/models").json()["data"][0]
        self.context: int = served["max_model_len"]
        self._base_name: str = served["id"]
        if not server and self.model.name not in (served["id"], served.get("root")):
            raise DiagevoError(f"the server at runtime.vllm.url has {self._base_name}. Start it with this model.")

    def _call(self, method: str, path: str, body: Any = None, attempts: int = 4, **options: Any) -> Any:
        for attempt in range(attempts):
            http = self._http
            if not http:  # another thread may close it between two attempts
                raise DiagevoError("vLLM has been stopped.")
            try:
                response = http.request(method, path, json=body, **options)
                break
            except httpx.TimeoutException:
                raise self._stalled(path) from None
            except httpx.TransportError as error:
                if attempt == attempts - 1:
                    raise self._failure(f"failed on {path} ({type(error).__name__}: {error})") from None
                time.sleep(0.25 * 2**attempt)
        if not response.is_success:
            raise self._failure(f"failed on {path} (HTTP {response.status_code}: {response.text[:300]})")
        return response

    def _failure(self, what: str) -> DiagevoError:
        theirs = "See the log of the server at runtime.vllm.url. The manual shows how to start it."
        return DiagevoError(f"vLLM {what}. {self._server.log_excerpt() if self._server else theirs}")

    def _stalled(self, path: str) -> DiagevoError:
        return self._failure(f"made no progress on {path} for {self._timeout:g} seconds (runtime.vllm.timeout_seconds)")

    @contextmanager
    def serving(self, checkpoint: Path | None) -> Iterator[None]:
        """Serve the checkpoint in here. Beside a trainer, the server gives up the GPU's memory afterwards."""
        self.start(checkpoint)
        self.connect()
        self._load(checkpoint)
        self._last_progress = time.monotonic()
        yield
        if self.use.sleeps:
            self._unload_adapter()
            self._call("POST", "/sleep?level=2")  # drops the weights, where level 1 would keep a copy in main memory
            self._weights, self._is_asleep = _UNKNOWN, True
        elif self.use.beside_trainer and not is_cpu_build():
            self.close()

    def load_for_all(self, checkpoint: Path | None) -> None:
        """Load the checkpoint into a user's server, which all ranks share. All ranks call this."""
        self.connect()
        distributed.barrier()  # nobody is still sampling from the old weights
        if distributed.rank() == 0:
            self._load(checkpoint)
        held = self._weights, self._adapter, self._adapter_name
        self._weights, self._adapter, self._adapter_name = distributed.gather(held)[0]

    def _load(self, checkpoint: Path | None) -> None:
        weights, adapter = _weights_and_adapter(checkpoint)
        if (weights, adapter) == (self._weights, self._adapter):
            return
        self._unload_adapter()
        if self._is_asleep:  # the cache wakes last, because loading needs room of its own
            torch.cuda.empty_cache()
            self._call("POST", "/wake_up?tags=weights")
        if weights != self._weights:
            self._weights, folder = _UNKNOWN, (weights or self._base_weights).resolve()
            self._call("POST", "/collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": str(folder)}})
        if self._is_asleep:
            self._call("POST", "/wake_up")
            self._is_asleep = False
        if adapter:
            name = f"diagevo-{uuid.uuid4().hex}"
            self._call("POST", "/v1/load_lora_adapter", {"lora_name": name, "lora_path": str(adapter.resolve())})
            self._adapter, self._adapter_name = adapter, name
        if not self._call("POST", "/reset_prefix_cache?reset_running_requests=true").json()["success"]:
            raise DiagevoError("vLLM kept prompts that it read with other weights. Is anything else using the server?")
        self._weights = weights

    def _unload_adapter(self, **options: Any) -> None:
        name, self._adapter, self._adapter_name = self._adapter_name, None, None
        if name:
            self._call("POST", "/v1/unload_lora_adapter", {"lora_name": name}, **options)

    def complete(self, request: dict[str, Any]) -> dict[str, Any]:
        """Request one completion. It may queue behind many others, so `check_progress` replaces a time limit."""
        body = {"model": self._adapter_name or self._base_name, **request}
        self._waiting.add(id(body))
        try:
            return self._call("POST", "/v1/completions", body, timeout=None).json()["choices"][0]
        finally:
            self._waiting.discard(id(body))
            self._last_progress = time.monotonic()

    def check_progress(self) -> None:
        """Raise if requests are waiting, and the server has neither ended one nor computed a token for too long."""
        if not self._http:  # it has not been asked anything yet
            return
        with suppress(httpx.HTTPError):
            counters = _TOKEN_COUNTERS.findall(self._http.get("/metrics", timeout=min(self._timeout, 10)).text)
            if counters != self._counters:
                self._counters, self._last_progress = counters, time.monotonic()
        if self._waiting and time.monotonic() - self._last_progress > self._timeout:
            raise self._stalled("/v1/completions")

    def close(self) -> None:
        if self._http and not self._server and distributed.rank() == 0:
            with suppress(DiagevoError):  # this may follow the server's failure
                self._unload_adapter(attempts=1, timeout=min(self._timeout, 10))
        http, server, self._http, self._server = self._http, self._server, None, None
        self._weights, self._adapter, self._adapter_name, self._is_asleep = _UNKNOWN, None, None, False
        if server:
            server.stop()
        if http:
            http.close()


def _weights_and_adapter(checkpoint: Path | None) -> tuple[Path | None, Path | None]:
    return (None, checkpoint) if is_adapter(checkpoint) else (checkpoint, None)
