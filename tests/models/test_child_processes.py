"""A child, its own children and its folder never outlive the process that started it."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from diagevo import DiagevoError, InputError
from diagevo.models.processes.child import run_child

WORKER = """
import json, os, pathlib, subprocess, sys, time
from diagevo.base.errors import InputError

def main(job):
    if job == b"refuse":
        raise InputError("It is refused.")
    if job == b"die":
        os.kill(os.getpid(), 9)
    helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    found = json.dumps({"pids": [os.getpid(), helper.pid], "folder": sys.argv[2]})
    if job == b"hang":
        print(found, flush=True)
        time.sleep(600)
    return found
"""


@pytest.fixture(autouse=True)
def worker(tmp_path, monkeypatch):
    (tmp_path / "worker.py").write_text(WORKER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def assert_gone(found):
    deadline = time.monotonic() + 20
    while (any(map(is_alive, found["pids"])) or Path(found["folder"]).exists()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_alive, found["pids"]))
    assert not Path(found["folder"]).exists()


def test_a_child_that_returns_leaves_nothing_behind():
    assert_gone(json.loads(run_child("worker", b"return", "works")))


def test_a_failure_reaches_the_parent():
    with pytest.raises(InputError, match="It is refused"):
        run_child("worker", b"refuse", "works")
    with pytest.raises(DiagevoError, match="The process that works was killed by signal 9"):
        run_child("worker", b"die", "works")


@pytest.mark.parametrize("with_its_children", [False, True])
def test_a_killed_parent_leaves_nothing_behind(with_its_children):
    code = "from diagevo.models.processes.child import run_child; run_child('worker', b'hang', '')"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE) as parent:
        found = json.loads(parent.stderr.readline())
        assert all(map(is_alive, found["pids"]))
        assert Path(found["folder"]).is_dir()
        children = psutil.Process(parent.pid).children(recursive=True) if with_its_children else []  # as Ctrl-C does
        for process in (parent, *children):
            with suppress(psutil.NoSuchProcess):
                process.kill()
    assert_gone(found)
