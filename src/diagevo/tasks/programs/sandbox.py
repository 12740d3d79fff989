"""CPython compiled to WebAssembly, with no files, network, clock or environment. It is built once for each machine."""

import atexit
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from diagevo.base.console import say
from diagevo.base.errors import DiagevoError
from diagevo.base.files import replacing

_GUEST = Path(__file__).with_name("guest")
_MAX_BYTES, _MAX_STACK_BYTES = 1 << 27, 1 << 20
_TRAPS = {
    "all fuel consumed": "over_limit",
    "call stack exhausted": "over_limit",
    "clock_": "not_deterministic",
    "ProgramDecodedText": "program_failed",  # a syntax error looks for its file
}


class Sandbox:
    """A new interpreter, which shares nothing with any other."""

    def __init__(self) -> None:
        from wasmtime import Store
        from wasmtime.component import Linker

        engine, component = _loaded()
        self._store = Store(engine)
        self._store.set_limits(memory_size=_MAX_BYTES)
        self._store.set_fuel(1 << 30)
        self._run: Any = Linker(engine).instantiate(self._store, component).get_func(self._store, "run")
        self.fuel_used = 0

    def run(self, code: str, call: str, order: int | None, fuel: int) -> tuple[str, str, int]:
        """Call the guest's `run`. A unit of fuel is about one instruction, so the limit does not depend on load."""
        from wasmtime import Trap, WasmtimeError

        self._store.set_fuel(fuel)
        try:
            result: tuple[str, str, int] = self._run(self._store, code, call, order)
        except (Trap, WasmtimeError) as error:  # any call to the system ends here too
            return next((reason for sign, reason in _TRAPS.items() if sign in str(error)), "unsupported"), "", 0
        self.fuel_used += fuel - self._store.get_fuel()
        return result


@cache
def _loaded() -> tuple[Any, Any]:
    from filelock import FileLock
    from huggingface_hub import cached_assets_path
    from wasmtime import Config, Engine, WasmtimeError
    from wasmtime.component import Component

    config = Config()
    config.consume_fuel, config.max_wasm_stack = True, _MAX_STACK_BYTES
    if sys.platform == "linux":  # a named target uses no optional instructions, so unlike nodes can share the build
        config.target = f"{platform.machine()}-unknown-linux-gnu"
    engine = Engine(config)
    sources = [file.read_bytes() for file in sorted(_GUEST.glob("*.*"))]
    inputs = repr([sources, version("componentize-py"), version("wasmtime"), sys.platform, platform.machine()])
    try:
        path = cached_assets_path("diagevo", "sandbox") / f"{hashlib.sha256(inputs.encode()).hexdigest()[:16]}.cwasm"
        if not path.exists():
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    say("Building the sandbox for programs. This takes about a minute, once.")
                    compiled = Component(engine, _built()).serialize()
                    with replacing(path) as partial:
                        partial.write_bytes(compiled)
        return engine, Component.deserialize_file(engine, str(path))
    except (OSError, WasmtimeError) as error:
        raise DiagevoError(
            f"The sandbox for programs cannot be built or loaded: {error}\nIt is kept in diagevo/sandbox in the "
            "Hugging Face assets cache. Delete that folder, or set HF_ASSETS_CACHE to another."
        ) from None


def _built() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(_GUEST, Path(folder, "guest"), ignore=shutil.ignore_patterns("__pycache__"))
        Path(folder, "site-packages").mkdir()
        words = ["-d", "guest/world.wit", "-w", "guest", "componentize", "--stub-wasi", "guest", "-o", "guest.wasm"]
        done = subprocess.run(
            [sys.executable, "-c", "import componentize_py; componentize_py.script()", *words],
            cwd=folder,
            env={**os.environ, "VIRTUAL_ENV": folder},  # or it would search the user's packages
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise DiagevoError(f"The sandbox for programs cannot be built: {done.stderr.strip()[-2000:]}")
        return Path(folder, "guest.wasm").read_bytes()


atexit.register(_loaded.cache_clear)  # while wasmtime can still free them
