"""vLLM without a GPU: our side runs against a stand-in, and all that it sent is checked against vLLM's source."""

import ast
import json
import re
import socket
import subprocess
import sys
import tomllib
import zipfile
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import parse_qs

import psutil
import pytest
import torch
from helpers import REPOSITORY, serving
from llguidance import LLMatcher
from small_runs import small_base, small_model

from diagevo import DiagevoError, InputError
from diagevo.backends import grpo, preflight
from diagevo.backends.hosting import VllmUse, load_sampler, release_memory
from diagevo.backends.training import Training
from diagevo.method.diagnosis_prompts import merge_schema
from diagevo.method.prompts import conversation
from diagevo.method.protocols import Prompt, Sampling
from diagevo.method.records import Usage
from diagevo.recipe_file import load_recipe

pytestmark = pytest.mark.models
PROMPT, SAMPLING = Prompt(conversation("", [], "A")), Sampling(8, 0.7, 0.9, ("</question>",))


@pytest.fixture(scope="module")
def source():
    """Reads a file of the vLLM release that the extra pins: the installed one, or else its downloaded wheel."""
    if installed := find_spec("vllm"):
        return lambda name: (Path(installed.origin).parent / name).read_text(encoding="utf-8")
    [pin] = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["optional-dependencies"]["vllm"]
    folder = Path(sys.prefix, "downloads", re.sub(r"\W+", "-", pin))
    command = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:", "-d", folder, pin]
    if not list(folder.glob("*.whl")) and subprocess.run(command, check=False).returncode:
        pytest.skip(f"{pin} cannot be downloaded")
    return lambda name: zipfile.ZipFile(next(folder.glob("*.whl"))).read(f"vllm/{name}").decode()


@pytest.fixture
def events(tmp_path, monkeypatch):
    """Puts the stand-in on the path of child processes, and gives what it has written down."""
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "tests/vllm_stand_in"))
    monkeypatch.setenv("STAND_IN_LOG", str(tmp_path / "log"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "6,7")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (1, 2))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    yield lambda: [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    release_memory()


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return small_base(tmp_path_factory.mktemp("base"))


def recipe_of(base, *overrides):
    solver = {"completions_per_prompt": 4, "learning_rate": 0.01}
    return load_recipe({"model": {"name": str(base)}, "solver": solver}, ["runtime.device=cpu", *overrides])


def sampler(recipe, checkpoint, use):
    return load_sampler(recipe.model, checkpoint, recipe.runtime, seed=0, usage=Usage(), label="", vllm=use)


def who_answers(each):
    return each.roll_out([PROMPT], SAMPLING)[0][1].tokens[0]


def train_three_updates(recipe, use, folder):
    """Returns who wrote each update's rollouts, and who answered as the frozen solver between them."""
    frozen, policies, solvers = sampler(recipe, None, use), [], []

    def reward(completions, completion_ids, **_):
        [policy] = {tokens[0] for tokens in completion_ids}
        policies.append(policy)
        frozen.engine.prepare()
        solvers.append(who_answers(frozen))
        return [float(index % 2) for index in range(len(completions))]

    grpo.train(
        recipe,
        Training("", recipe.solver, None, [PROMPT] * 3, {}, 3, reward, 0, Usage(), folder),
        folder / "out/model",
        use,
    )
    assert [path.name for path in (folder / "out").iterdir()] == ["model"]
    return policies, solvers


def class_fields(text, name):
    [found] = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ClassDef) and node.name == name)
    return {node.target.id for node in found.body if isinstance(node, ast.AnnAssign)}


def assert_vllm_takes(events, source):
    routers = [
        "openai/completion/api_router",
        "openai/models/api_router",
        "serve/instrumentator/health",
        "serve/lora/api_router",
    ]
    routers += [f"serve/dev/{name}/api_router" for name in ("sleep", "rpc", "cache")]
    handlers = {
        (mark.func.attr.upper(), mark.args[0].value): node
        for name in routers
        for node in ast.walk(ast.parse(source(f"entrypoints/{name}.py")))
        for mark in getattr(node, "decorator_list", [])
        if isinstance(mark, ast.Call) and ast.unparse(mark.func).startswith("router.")
    }
    completion, lora = source("entrypoints/openai/completion/protocol.py"), source("entrypoints/serve/lora/protocol.py")
    bodies = {
        "/v1/completions": class_fields(completion, "CompletionRequest"),
        "/v1/load_lora_adapter": class_fields(lora, "LoadLoRAAdapterRequest"),
        "/v1/unload_lora_adapter": class_fields(lora, "UnloadLoRAAdapterRequest"),
        "/collective_rpc": set(re.findall(r"body\.get\('(\w+)'", ast.unparse(handlers["POST", "/collective_rpc"]))),
    }
    start, *calls = events
    flags = set(re.findall(r'"(--[\w-]+)"', source("engine/arg_utils.py")))
    flags |= {f"--{name}" for name in class_fields(source("entrypoints/launchers/cli_args.py"), "FrontendArgs")}
    assert {argument.partition("=")[0] for argument in start["arguments"][2:]} <= flags
    assert all(f'"{name}": lambda' in source("envs.py") for name in start["environment"] if name.startswith("VLLM_"))
    assert '__name__ == "__main__"' in source("entrypoints/cli/main.py")
    for call in {
        (call["path"], *call["body"], bool(call["body"].get("structured_outputs"))): call for call in calls
    }.values():
        path, _, query = call["path"].partition("?")
        handler, body, reply = handlers[call["method"], path], call["body"], call["reply"]
        assert set(parse_qs(query)) <= {argument.arg for argument in handler.args.args}
        assert set(body) <= bodies.get(path, set())
        if path == "/v1/completions":
            assert set(reply["choices"][0]) <= class_fields(completion, "CompletionResponseChoice")
            assert set(body["structured_outputs"] or ()) <= class_fields(
                source("sampling_params.py"), "StructuredOutputsParams"
            )
        elif path == "/v1/models":
            assert all(f"{key}=" in source("entrypoints/openai/models/serving.py") for key in reply["data"][0])
        elif path == "/collective_rpc":
            assert f"def {body['method']}(self, *args, **kwargs)" in source("v1/worker/gpu_worker.py")
            for runner in ("v1/worker/gpu_model_runner.py", "v1/worker/gpu/model_runner.py"):
                [method] = (
                    node
                    for node in ast.walk(ast.parse(source(runner)))
                    if isinstance(node, ast.FunctionDef) and node.name == body["method"]
                )
                assert set(body["kwargs"]) <= {argument.arg for argument in method.args.args}
        else:
            assert all(repr(key) in ast.unparse(handler) for key in reply)


@pytest.mark.parametrize("lora_rank", [None, 2])
def test_a_colocated_server_takes_turns_as_policy_and_frozen_solver(
    base, events, source, tmp_path, monkeypatch, lora_rank
):
    monkeypatch.setenv("TORCHELASTIC_USE_AGENT_STORE", "True")
    recipe = recipe_of(base, "model.revision=main", *(["lora.rank=2"] if lora_rank else []))
    policies, solvers = train_three_updates(recipe, VllmUse(False, lora_rank, beside_trainer=True), tmp_path)
    assert (len(set(policies)), solvers) == (3, [policies[0]] * 3)
    start, *calls = events()
    assert (start["environment"]["CUDA_VISIBLE_DEVICES"], calls[-1]["path"]) == ("7", "/sleep?level=1")
    assert "TORCHELASTIC_USE_AGENT_STORE" not in start["environment"]
    processes = [psutil.Process(pid) for pid in start["pids"]]
    release_memory()
    assert not any(process.is_running() and process.status() != "zombie" for process in processes)
    assert_vllm_takes(events(), source)


def test_the_users_server_is_checked_and_given_each_checkpoint(base, events, source, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", base, f"--port={url.rpartition(':')[2]}"]
    settings, use = ["runtime.backend=vllm", f"runtime.vllm.url={url}/v1"], VllmUse(on_users_server=True)
    small_model(1).save_pretrained(tmp_path / "other")
    with serving(command, f"{url}/health"):
        with pytest.raises(InputError, match="Start it with this model"):
            preflight.check(recipe_of(small_base(tmp_path / "another"), *settings))
        recipe = recipe_of(base, *settings)
        left_behind = who_answers(sampler(recipe, tmp_path / "other", use))
        release_memory()
        policies, solvers = train_three_updates(recipe, use, tmp_path)
        release_memory()
    assert (len({left_behind, *policies}), solvers) == (4, [policies[0]] * 3)
    assert_vllm_takes(events(), source)


def test_requests_carry_the_schema_the_stops_and_their_own_seeds(base, events, source):
    served = sampler(recipe_of(base), None, VllmUse())
    too_long = Prompt(conversation("", [], "word " * 64))
    finishes = [[each.finish for each in group] for group in served.sample([PROMPT, too_long], SAMPLING, n=2)]
    assert finishes == [["stop"] * 2, ["prompt_too_long"] * 2]
    served.sample([Prompt(PROMPT.messages, schema=merge_schema())], SAMPLING)
    start, *calls = events()
    first, second, structured = (call["body"] for call in calls if call["path"] == "/v1/completions")
    assert (first["stop"], first["temperature"], first["seed"] != second["seed"]) == (["</question>"], 0.7, True)
    assert served.format.tokenizer.eos_token_id in first["stop_token_ids"]
    assert (
        LLMatcher.validate_grammar(LLMatcher.grammar_from_json_schema(structured["structured_outputs"]["json"])) == ""
    )
    assert "--gpu-memory-utilization=0.425" in start["arguments"]  # of the half that is free
    assert_vllm_takes(events(), source)
    with pytest.raises(DiagevoError, match="vLLM failed on /v1/completions"):
        served.sample([PROMPT], Sampling(13, 1, 1))


def test_a_server_that_cannot_start_is_explained(base, events):
    with pytest.raises(DiagevoError, match=r"(?s)No available memory.*runtime\.vllm\.memory_share"):
        sampler(recipe_of(base, "runtime.vllm.arguments=[--fail]"), None, VllmUse())


def test_a_recipe_for_vllm_says_when_it_runs_without(capsys):
    preflight.check(load_recipe("smoke", ["runtime.backend=vllm", "runtime.device=cpu"]))
    assert "samples with transformers" in capsys.readouterr().err
