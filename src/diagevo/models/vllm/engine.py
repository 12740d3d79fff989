"""Runs the sampler's rows on one vLLM server, or shares them among one server for each GPU."""

import json
import resource
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import cycle
from multiprocessing.pool import ThreadPool
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from diagevo.base.errors import DiagevoError
from diagevo.method.protocols import Sampling
from diagevo.models.json_constraint import LAYOUT
from diagevo.models.loading import declared_end_tokens, is_adapter, usable_context
from diagevo.models.processes.watchdog import note_progress
from diagevo.models.prompt_format import PromptFormat
from diagevo.models.responses import Row
from diagevo.models.vllm.client import VllmClient
from diagevo.models.vllm.limits import check_adapter, check_stops, check_temperature

_SECONDS_TO_WAIT, _SECONDS_BETWEEN_CHECKS = 0.05, 5


def require_context(client: VllmClient, tokens: int) -> None:
    """Raise if vLLM shortened its context to fit in memory. Responses would be cut off, and punished as wrong."""
    if client.context >= tokens:
        return
    if client.use.on_users_server:
        remedy = "Start the server at runtime.vllm.url with a larger --max-model-len"
    else:
        share = "training_memory_share" if client.use.beside_trainer else "memory_share"
        remedy = f"Give it more memory with runtime.vllm.{share} (on a CPU, with VLLM_CPU_KVCACHE_SPACE)"
    raise DiagevoError(
        f"vLLM has a context of only {client.context:,} tokens for {client.model.name}, and {tokens:,} are needed. "
        f"{remedy}, or accept shorter responses with runtime.vllm.max_context_tokens={client.context}."
    )


class VllmEngine:
    is_repeatable = False

    def __init__(self, clients: Sequence[VllmClient], checkpoint: Path | None, prompt_format: PromptFormat) -> None:
        model, self._settings = clients[0].model, clients[0].runtime.vllm
        self.context = usable_context(model, self._settings.max_context_tokens)
        self.clients, self._checkpoint, self._turn_stops = clients, checkpoint, prompt_format.turn_stops
        self.end_tokens = sorted(prompt_format.end_tokens(declared_end_tokens(model)))
        if checkpoint and is_adapter(checkpoint) and (rank := clients[0].use.lora_rank):
            check_adapter(json.loads((checkpoint / "adapter_config.json").read_bytes()), rank)

    def prepare(self) -> None:
        if self.clients[0].use.on_users_server:
            self.clients[0].load_for_all(self._checkpoint)

    @property
    def slots(self) -> int:
        return self._settings.concurrency * len(self.clients)

    @contextmanager
    def stream(self, sampling: Sampling) -> Iterator[Callable[[Sequence[Row]], list[Row]]]:
        """The servers start or wake when the first row is sent."""
        # A run has checked its recipe. Other commands, such as `eval` and `audit`, learn of the limits here.
        check_temperature("The temperature", sampling.temperature)
        check_stops("solver.stop or challenger.stop", sampling.stop, self._turn_stops)
        back: SimpleQueue[Row | BaseException] = SimpleQueue()
        clients, checked = cycle(self.clients), time.monotonic()

        @cache
        def threads() -> ThreadPool:
            for client in self.clients:
                client.start(self._checkpoint)
            for client in self.clients:
                stack.enter_context(client.serving(self._checkpoint))
            _allow_sockets(self.slots)
            # Unlike an executor's, these threads do not keep the process alive while a server hangs.
            return stack.enter_context(ThreadPool(self.slots))

        def ask(client: VllmClient, row: Row) -> Row:
            _fill(row, client.complete(self._request(row, sampling)))
            return row

        def send(rows: Sequence[Row]) -> list[Row]:
            nonlocal checked
            if rows:
                pool = threads()
                for client in self.clients:
                    require_context(client, max(len(row.prompt) + row.max_tokens for row in rows))
                for row in rows:
                    pool.apply_async(ask, (next(clients), row), callback=back.put, error_callback=back.put)
            if done := _drained(back):
                checked = time.monotonic()
            elif time.monotonic() - checked > min(_SECONDS_BETWEEN_CHECKS, self._settings.timeout_seconds):
                for client in self.clients:
                    client.check_progress()
                checked = time.monotonic()
                note_progress()  # the servers have a time limit of their own
            return done

        with ExitStack() as stack:
            yield send

    def _request(self, row: Row, sampling: Sampling) -> dict[str, Any]:
        schema = json.dumps({**row.schema, "x-guidance": LAYOUT}) if row.schema else None
        return {
            "prompt": row.prompt,
            "max_tokens": row.max_tokens,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            # These are spelt out, because a user's server takes its defaults from the model's generation_config.json.
            "top_k": 0,
            "min_p": 0.0,
            "repetition_penalty": 1.0,
            "seed": int(row.rng.integers(1 << 62)),
            "stop": [] if schema else [*sampling.stop, *self._turn_stops],
            "stop_token_ids": self.end_tokens,
            "ignore_eos": not self.end_tokens,
            "structured_outputs": {"json": schema} if schema else None,
            "return_token_ids": True,
            "logprobs": None if row.log_probs is None else 0,  # 0 is the sampled token's alone
        }


def _drained(back: "SimpleQueue[Row | BaseException]") -> list[Row]:
    """Wait a moment for a row, and return all that are there. Raise what a request raised."""
    rows: list[Row] = []
    with suppress(Empty):
        while isinstance(item := back.get(block=not rows, timeout=_SECONDS_TO_WAIT), Row):
            rows.append(item)
        raise item
    return rows


def _fill(row: Row, choice: dict[str, Any]) -> None:
    if choice["finish_reason"] not in ("stop", "length"):
        raise DiagevoError(f"vLLM gave up on a completion: {choice['finish_reason']}.")
    row.tokens, row.finish = choice["token_ids"], choice["finish_reason"]
    if row.log_probs is not None:
        row.log_probs += (choice.get("logprobs") or {}).get("token_logprobs", [])
        if len(row.log_probs) != len(row.tokens):
            raise DiagevoError(f"vLLM gave {len(row.log_probs)} log-probabilities for {len(row.tokens)} tokens.")


def _allow_sockets(count: int) -> None:
    """Raise the limit on open files. Each request takes one, and the usual 1,024 are too few for several engines."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < count + 512:
        with suppress(ValueError):  # above the hard limit, the failed request says so
            resource.setrlimit(resource.RLIMIT_NOFILE, (count + 512, hard))
