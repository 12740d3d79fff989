"""Starts `vllm serve` on one GPU, or on the CPU if it is built for that. Only its end gives all its memory back."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import httpx
import torch

from diagevo.base.errors import DiagevoError
from diagevo.base.secrets import HIDDEN, for_logs, secret_flag_values
from diagevo.models.loading import compute_dtype, usable_context
from diagevo.models.processes import distributed
from diagevo.models.processes.child import child_environment, start_guarded
from diagevo.models.processes.watchdog import note_progress
from diagevo.models.vllm.limits import lora_capacity, refuse_lora_in_fp32
from diagevo.models.vllm.use import CPU_CACHE_BYTES, VllmUse, is_cpu_build
from diagevo.recipe.models import Pretrained
from diagevo.recipe.schema import Runtime

_LOG_LINES_SHOWN = 25
_NO_MEMORY = re.compile(r"(out of|allocate|available|free|KV cache|GPU) memory|MemoryError", re.IGNORECASE)
SERVER_VARIABLES = {
    "VLLM_SERVER_DEV_MODE": "1",
    "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",  # its warm-up needs nvcc, and seeded requests never use it
}
# These are set for a CPU build, unless the user has set them.
CPU_VARIABLES = {
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",  # it shares the cores with the trainer
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # spares the start of a worker process
    "TORCH_COMPILE_DISABLE": "1",  # compiling needs a C++ compiler, and takes longer than it saves
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}
# With chunked prefill, a seeded request ends the engine.
CPU_ARGUMENTS = ("--enforce-eager", "--no-enable-chunked-prefill", f"--kv-cache-memory-bytes={CPU_CACHE_BYTES}")


def _serve_arguments(model: Pretrained, weights: Path | None, runtime: Runtime, use: VllmUse, gpu: int) -> list[str]:
    settings = runtime.vllm
    options = {
        "--revision": None if weights else model.revision,
        "--tokenizer": model.name,
        "--tokenizer-revision": model.revision,
        "--dtype": str(compute_dtype(runtime)).removeprefix("torch."),
        "--load-format": "safetensors",
        "--generation-config": "vllm",  # or the model's own file would add a top-k or a repetition penalty
        # -1 is as much of the model's context as fits.
        "--max-model-len": usable_context(model, settings.max_context_tokens) if settings.max_context_tokens else -1,
        "--structured-outputs-config": json.dumps({"backend": "guidance"}),  # the same library as on transformers
    }
    switches = ["--disable-uvicorn-access-log"]  # a line for each completion would bury the rest
    if use.lora_rank:
        options["--max-lora-rank"] = lora_capacity(use.lora_rank)
        switches.append("--enable-lora")
    if is_cpu_build():
        switches += CPU_ARGUMENTS
    else:
        if use.lora_rank and compute_dtype(runtime) == torch.float32:  # also `auto`, on a GPU without bf16
            refuse_lora_in_fp32(settings)
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info(gpu)
        share = settings.training_memory_share if use.beside_trainer else settings.memory_share * free / total
        options["--gpu-memory-utilization"] = f"{share:.3f}"
        switches += ["--enable-sleep-mode"] * use.beside_trainer
    flags = [f"{flag}={value}" for flag, value in options.items() if value]
    return [str(weights.resolve() if weights else model.name), *flags, *switches, *settings.arguments]


class LocalServer:
    """The server starts on `weights`, or on the model's own. `engine` numbers the servers of this process."""

    def __init__(self, model: Pretrained, weights: Path | None, runtime: Runtime, use: VllmUse, engine: int) -> None:
        gpu = engine if use.engines > 1 or is_cpu_build() else torch.cuda.current_device()
        # The socket lies in a private folder, because the routes that load weights have no password.
        self._folder = tempfile.TemporaryDirectory(prefix="diagevo-")
        self.socket = str(Path(self._folder.name, "vllm"))
        self._log = use.log_dir and use.log_dir / f"vllm-{distributed.rank() + engine}.log"
        self._last_lines: deque[str] = deque(maxlen=_LOG_LINES_SHOWN)
        self._errors: dict[str, None] = {}
        command = [sys.executable, "-P", "-m", "vllm.entrypoints.cli.main", "serve"]
        command += [*_serve_arguments(model, weights, runtime, use, gpu), f"--uds={self.socket}"]
        own = child_environment() | SERVER_VARIABLES | {"PYTHONUNBUFFERED": "1"}
        own.pop("VLLM_API_KEY", None)  # it is meant for a user's server, and would lock us out of ours
        if own.get("VLLM_LOGGING_LEVEL") == "ERROR":  # importing TRL sets this, and would leave the log empty
            del own["VLLM_LOGGING_LEVEL"]
        self._process = start_guarded(
            command,
            self._folder.name,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            env=CPU_VARIABLES | own if is_cpu_build() else own | {"CUDA_VISIBLE_DEVICES": _visible_name(gpu)},
        )
        self._reader = threading.Thread(target=self._keep_log, args=(runtime.vllm.arguments,), daemon=True)
        self._reader.start()

    def _keep_log(self, arguments: list[str]) -> None:
        """Copy the server's output to the log without keys. vLLM prints its arguments, which may hold some."""
        assert self._process.stdout
        secrets = secret_flag_values(arguments)
        with self._process.stdout as output:
            for line in map(for_logs, output):
                for secret in secrets:
                    line = line.replace(secret, HIDDEN)
                self._last_lines.append(line.rstrip())
                if "Error" in line:
                    self._errors[(line.rpartition("] ")[2]).strip()] = None
                if self._log:
                    with suppress(OSError):  # a full disk is for the stage to report
                        self._log.parent.mkdir(parents=True, exist_ok=True)
                        with self._log.open("a", encoding="utf-8") as log:
                            log.write(line)

    def wait_until_ready(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with httpx.Client(transport=httpx.HTTPTransport(uds=self.socket), timeout=1) as client:
            while self._process.poll() is None:
                note_progress()  # this wait has a limit of its own
                with suppress(httpx.TransportError):  # it is still loading
                    if client.get("http://vllm/health").is_success:
                        return
                if time.monotonic() > deadline:
                    limit = f"{seconds:g} seconds (runtime.vllm.timeout_seconds)"
                    raise DiagevoError(f"vLLM did not start within {limit}. {self.log_excerpt()}")
                time.sleep(0.5)
        self.stop()  # which reads the rest of its log
        message = f"vLLM did not start. {self.log_excerpt()}"
        if any(map(_NO_MEMORY.search, self._errors)):  # a sound start logs its memory too
            settings = "runtime.vllm.memory_share, training_memory_share or max_context_tokens"
            message += f"\nIt lacks memory. Change {settings}."
        raise DiagevoError(message)

    def log_excerpt(self) -> str:
        lines = list(self._errors)[-_LOG_LINES_SHOWN:] or list(self._last_lines)
        return "\n  ".join([f"Its log, {self._log}, has:" if self._log else "Its log has:", *(lines or ["nothing"])])

    def stop(self) -> None:
        """Return only when the server's processes are gone, and their memory with them."""
        assert self._process.stdin
        if self._process.stdin.closed:  # its group's id may be another's by now
            return
        with suppress(ProcessLookupError):
            for _ in range(100):  # where nothing reaps orphans, they linger without their memory
                os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait()
                time.sleep(0.1)
        self._process.stdin.close()
        self._reader.join(5)
        self._folder.cleanup()


def _visible_name(gpu: int) -> str:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[gpu].strip() if visible else str(gpu)
