"""Starts `vllm serve` on this process's GPU. vLLM gives its memory back only when its processes end."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import torch

from diagevo.backends.child import child_environment
from diagevo.backends.models import compute_dtype
from diagevo.errors import DiagevoError
from diagevo.recipe import Pretrained, Runtime

_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # the capacities that vLLM offers
_LOG_LINES_SHOWN = 25
# When the pipe on its standard input closes, so also when the run is killed, this ends the server and its workers.
_SUPERVISOR = """
import os, signal, subprocess, sys, threading
def end(*_):
    os.killpg(0, signal.SIGKILL)
threading.Thread(target=lambda: end(os.read(0, 1)), daemon=True).start()
end(subprocess.call(sys.argv[1:], stdin=subprocess.DEVNULL))
"""
SERVER_VARIABLES = {"VLLM_SERVER_DEV_MODE": "1", "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1", "VLLM_NO_USAGE_STATS": "1"}


def serve_arguments(
    model: Pretrained, runtime: Runtime, lora_rank: int | None, share: float, sleeps: bool
) -> list[str]:
    options: dict[str, object] = {
        "--dtype": str(compute_dtype(runtime)).removeprefix("torch."),
        "--load-format": "safetensors",
        "--generation-config": "vllm",  # or the model's own file would add a top-k or a repetition penalty
        "--gpu-memory-utilization": f"{share:.3f}",
        "--max-model-len": runtime.vllm.max_context_tokens or -1,  # -1 is as much of the model's context as fits
        "--structured-outputs-config": json.dumps({"backend": "guidance"}),  # the same library as on transformers
    }
    if model.revision:
        options |= {"--revision": model.revision, "--tokenizer-revision": model.revision}
    if lora_rank:
        options["--max-lora-rank"] = next((size for size in _LORA_RANKS if size >= lora_rank), lora_rank)
    switches = ["--enable-lora"] * bool(lora_rank) + ["--enable-sleep-mode"] * sleeps
    return [model.name, *(f"{flag}={value}" for flag, value in options.items()), *switches, *runtime.vllm.arguments]


class LocalServer:
    def __init__(self, model: Pretrained, runtime: Runtime, lora_rank: int | None, beside_trainer: bool) -> None:
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info()
        settings = runtime.vllm
        share = settings.training_memory_share if beside_trainer else settings.memory_share * free / total
        # A socket in a private folder: the routes that load weights have no password.
        self._folder = tempfile.TemporaryDirectory(prefix="diagevo-")
        self.socket, self._log = str(Path(self._folder.name, "vllm")), Path(self._folder.name, "log")
        command = [sys.executable, "-P", "-m", "vllm.entrypoints.cli.main", "serve"]
        command += [*serve_arguments(model, runtime, lora_rank, share, beside_trainer), f"--uds={self.socket}"]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-c", _SUPERVISOR, *command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=child_environment() | SERVER_VARIABLES | {"CUDA_VISIBLE_DEVICES": _this_gpu()},
                start_new_session=True,
            )

    def wait_until_ready(self) -> None:
        with httpx.Client(transport=httpx.HTTPTransport(uds=self.socket)) as client:
            while self._process.poll() is None:
                try:
                    if client.get("http://vllm/health").is_success:
                        return
                except httpx.TransportError:
                    pass  # it is still loading
                time.sleep(0.5)
        raise DiagevoError(f"vLLM did not start. {self.last_words()}")

    def last_words(self) -> str:
        lines = self._log.read_text(encoding="utf-8", errors="replace").splitlines()
        errors = list(dict.fromkeys(line.partition("] ")[2] or line for line in lines if "Error" in line))
        return (
            "Its log has:\n  "
            + "\n  ".join((errors or lines)[-_LOG_LINES_SHOWN:])
            + ("\nFor lack of memory, change runtime.vllm.memory_share, training_memory_share or max_context_tokens.")
        )

    def stop(self) -> None:
        """Returns when its processes are gone, and their memory with them."""
        assert self._process.stdin
        self._process.stdin.close()
        self._process.wait()
        deadline = time.monotonic() + 10  # where nothing reaps orphans, they linger without their memory
        try:
            while time.monotonic() < deadline:
                os.killpg(self._process.pid, signal.SIGKILL)
                time.sleep(0.1)
        except ProcessLookupError:
            pass
        self._folder.cleanup()


def _this_gpu() -> str:
    index, visible = torch.cuda.current_device(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[index].strip() if visible else str(index)
