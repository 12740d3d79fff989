"""Runs diagevo's real command line in processes that a fault can strike.

They are forked from one that has imported the libraries, which makes a restart take a second and not twenty.
"""

import os
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import psutil

PATIENCE_SECONDS = 300
_CHANGES = ("os.rename", "os.rmdir", "shutil.rmtree")


def preload():
    os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false", HF_HUB_OFFLINE="1")
    ours = (
        "cli",
        "runner.launch",
        "training.grpo",
        "runner.execution",
        "runner.preflight",
        "models.endpoint",
        "report.page",
    )
    for name in (*(f"diagevo.{name}" for name in ours), "sentence_transformers", "sklearn.decomposition"):
        import_module(name)
    for name in ("models.llama.modeling_llama", "models.auto.processing_auto", "models.auto.tokenization_auto"):
        import_module(f"transformers.{name}")


def at_change(count, strike):
    """A saboteur that strikes before the `count`th rename or deletion of a folder in the run, from 0.

    Every write ends in one, so these are the moments between all the states that a run directory goes through.
    """

    def arm():
        seen = iter(range(1 << 30))

        def audit(event, arguments):
            path = str(arguments[0]) if event in _CHANGES else ""
            if path.startswith("run/") and "progress.json" not in path:
                with Path("changes.log").open("a") as log:
                    print(event, path, file=log)
                if next(seen) == count:
                    strike()

        sys.addaudithook(audit)

    return arm


def at_sampling(count, strike, rank=0):
    """A saboteur that strikes in one rank's `count`th call to a model, from 0."""

    def arm():
        from diagevo.models.local.engine import TransformersEngine

        seen, stream = iter(range(1 << 30)), TransformersEngine.stream

        def struck(*arguments):
            if next(seen) == count and int(os.environ.get("RANK", 0)) == rank:
                strike()
            return stream(*arguments)

        TransformersEngine.stream = struck

    return arm


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def _count_completions():
    from diagevo import stages
    from diagevo.models.local.decoding import Decoder

    step, stages.WAVES_PER_CHUNK = Decoder.step, 1  # so that these tiny stages have several chunks

    def counted(self, rows):
        if done := step(self, rows):
            with Path("sampled.log").open("a") as log:
                print(len(done), file=log)
        return done

    Decoder.step = counted


@dataclass
class Outcome:
    statuses: list[int]  # of each rank; negative for a signal
    output: str
    ended: float

    @property
    def status(self):
        return next(filter(None, self.statuses), 0)


class Job:
    def __init__(self, folder, arguments, saboteur=None, processes=1):
        self._log = folder / f"output-{time.monotonic_ns()}.log"
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.pids = []
        for rank in range(processes):
            launch = {"WORLD_SIZE": processes, "RANK": rank, "LOCAL_RANK": rank, "LOCAL_WORLD_SIZE": processes}
            launch |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "ACCELERATE_USE_CPU": "true"}
            if not (pid := os.fork()):
                self._be_victim(folder, arguments, saboteur, launch if processes > 1 else {})
            self.pids.append(pid)

    def _be_victim(self, folder, arguments, saboteur, environment):
        status = 1
        try:
            os.setsid()
            os.chdir(folder)
            os.environ.update({name: str(value) for name, value in environment.items()})
            log = os.open(self._log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            os.dup2(log, 1)
            os.dup2(log, 2)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            _count_completions()
            if saboteur:
                saboteur()
            sys.argv = ["diagevo", *map(str, arguments)]
            status = import_module("diagevo.cli").main()
            sys.stdout.flush()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def send(self, number):
        for pid in self.pids:
            os.kill(pid, number)

    def wait(self):
        """Fails if the job hangs, or if a process that it started outlives it."""
        try:
            statuses = [int(psutil.Process(pid).wait(PATIENCE_SECONDS)) for pid in self.pids]
            outcome = Outcome(statuses, self._log.read_text(errors="replace"), time.time())
            left = [process for process in psutil.process_iter() if _session(process) in self.pids]
            assert not still_running(left), "a child process was left behind"
            return outcome
        finally:
            for pid in self.pids:
                with suppress(ProcessLookupError):
                    os.killpg(pid, signal.SIGKILL)


def _session(process):
    with suppress(ProcessLookupError):
        return os.getsid(process.pid)


def still_running(processes, seconds=10):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + seconds
    while (processes := list(filter(is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return processes
