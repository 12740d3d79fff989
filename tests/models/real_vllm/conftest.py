"""These tests run real vLLM, on whichever platform it is built for. `make test-slow` installs a CPU build for them."""

import os
import socket
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from helpers import STORED, serving
from transformers import AutoModelForCausalLM, AutoTokenizer

from diagevo.models.hosting import release_memory
from diagevo.models.vllm.server import CPU_ARGUMENTS, CPU_VARIABLES, SERVER_VARIABLES
from diagevo.models.vllm.use import is_cpu_build


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.slow)
            item.add_marker(pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed"))
            if "server" in item.fixturenames:  # a start takes a minute, so they share one
                item.add_marker(pytest.mark.xdist_group("server"))


@pytest.fixture(autouse=True)
def no_engine_is_left():
    yield
    release_memory()


def widened(folder, tied):
    """The stored tiny model, computing the same with heads of 32, the smallest that vLLM has."""
    small = AutoModelForCausalLM.from_pretrained(STORED / "tiny-model")
    small.config.head_dim, small.config.tie_word_embeddings = 32, tied
    weights = {}
    for name, weight in small.state_dict().items():
        if "self_attn" in name:  # the even places of a head have the rotary frequencies of one that is half as wide
            rows = weight.T if "o_proj" in name else weight * (2**0.5 if "q_proj" in name else 1)
            rows = torch.stack([rows, torch.zeros_like(rows)], dim=1).flatten(0, 1)
            weight = rows.T if "o_proj" in name else rows
        weights[name] = weight
    model = AutoModelForCausalLM.from_config(small.config)
    model.load_state_dict(weights)
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(STORED / "tiny-model").save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def untied(tmp_path_factory):
    return widened(tmp_path_factory.mktemp("untied"), tied=False)


@pytest.fixture(scope="session")
def tied(tmp_path_factory):
    return widened(tmp_path_factory.mktemp("tied"), tied=True)


@pytest.fixture(scope="session")
def server(untied):
    """The settings for a user's own server, started as the manual says."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", untied, "--host=127.0.0.1", f"--port={port}"]
    command += ["--enable-lora", "--max-model-len=512", "--dtype=float32"]
    command += CPU_ARGUMENTS if is_cpu_build() else ["--enforce-eager", "--gpu-memory-utilization=0.1"]
    with serving(command, f"http://127.0.0.1:{port}/health", env=os.environ | CPU_VARIABLES | SERVER_VARIABLES):
        yield [f"model.name={untied}", "runtime.backend=vllm", f"runtime.vllm.url=http://127.0.0.1:{port}/v1"]
