"""Served models: llama.cpp's real server, and a scripted one for the faults that it cannot be made to have."""

import json
import shutil
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from gguf_files import write_gguf
from helpers import INSTRUCT_MODEL, boxed, proposal_of, responses_with, serving, write_rows

from diagevo import DiagevoError, InputError, tally
from diagevo.cli import main
from diagevo.evaluation.judge import request
from diagevo.method.candidates import Candidate
from diagevo.method.diagnosis.failures import Attempt
from diagevo.method.protocols import Prompt, Sampling
from diagevo.method.records import Target, Usage
from diagevo.models.embedding import load_embedder
from diagevo.models.endpoint import Endpoint, EndpointSampler
from diagevo.recipe.models import EmbeddingModel, EndpointSettings
from diagevo.recipe.reading import load_recipe
from diagevo.runner import preflight
from diagevo.runner.execution import execute
from diagevo.stages import Context
from diagevo.store.records import read_memory
from diagevo.store.run_directory import RunDirectory
from diagevo.store.tables import write_attempts, write_candidates
from diagevo.store.unfinished import Unfinished


@pytest.fixture(scope="module")
def llama_url(tmp_path_factory):
    installed = Path(sys.prefix, "downloads/llama.cpp")
    program = shutil.which("llama-server") or installed / "bin/llama-server"
    if not Path(program).exists():
        if not shutil.which("micromamba"):
            pytest.skip("neither llama.cpp's llama-server nor micromamba is on the PATH")
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", installed, "-c", "conda-forge", "llama.cpp=*=cpu*"], check=True
        )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    model = write_gguf(INSTRUCT_MODEL, tmp_path_factory.mktemp("gguf") / "model.gguf")
    command = [program, "-m", model, "--host", "127.0.0.1", "--port", port, "--embeddings", "--pooling", "mean"]
    with serving([*command, "-c", 4096, "-np", 2, "-t", 1, "--log-disable"], f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"


@pytest.mark.models
@pytest.mark.slow
@pytest.mark.xdist_group("llama")
def test_a_round_is_diagnosed_by_a_served_diagnostician_and_embedder(llama_url, tmp_path, capsys):
    recipe = load_recipe("smoke", [f"{role}.endpoint.url={llama_url}" for role in ("diagnostician", "embedder")])
    run, question = RunDirectory(tmp_path), "Ada has 3 bags of 4 pens. How many pens is that?"
    context = Context(recipe, run, 1, "diagnose", run.begin(1, "diagnose"), Unfinished(run.unfinished(1, "diagnose")))
    right = ("3 * 4 = 12. The answer is \\boxed{12}.",)
    write_candidates(
        run.path(1, "candidates.parquet"),
        [Candidate(proposal_of("q", Target(), "", question), "kept", tally(right), right)],
    )
    write_attempts(
        run.path(1, "attempts.parquet"), [Attempt("q", 1, text, -1) for text in ("3 + 4 = 7.", *responses_with(1))]
    )
    preflight.check(recipe)
    stats = execute(context)
    assert (stats["backend"], stats["unusable_replies"], capsys.readouterr().err.count("warning")) == (
        "endpoint",
        {},
        0,
    )
    assert (context.usage.completions, context.usage.completion_tokens > 20) == (sum(stats["calls"].values()), True)
    assert sum(cause.frequency for cause in read_memory(context.output / "memory.json").causes) == 2


@pytest.mark.models
@pytest.mark.slow
@pytest.mark.xdist_group("llama")
def test_a_real_server_embeds_and_answers_the_judge(llama_url):
    settings = EndpointSettings(url=llama_url)
    texts = ["Add two fractions", "Add three fractions", "import numpy as np"]
    [[same, alike, unlike]] = load_embedder(EmbeddingModel(endpoint=settings), "cpu").cosines(texts[:1], texts)
    assert pytest.approx(1, abs=1e-4) == same > alike > unlike
    reply, _ = Endpoint(settings, "judge").chat(request("What is 1 + 1?", "2", "two"), temperature=0, max_tokens=8)
    assert reply.strip()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if raw := getattr(self.server, "raw", None):
            return raw(self, body)
        reply = self.server.reply(body["messages"][-1]["content"] if "messages" in body else body["input"])
        choices = {"choices": [{"finish_reason": "stop", "message": {"content": reply}}]}
        self.send_response(reply if isinstance(reply, int) else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps({"data": reply} if isinstance(reply, list) else choices).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def scripted():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.handle_error = f"http://127.0.0.1:{server.server_port}/v1", lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def sample(server, texts, **settings):
    usage, prompts = Usage(), [Prompt([{"role": "user", "content": text}], schema={"type": "object"}) for text in texts]
    sampler = EndpointSampler(Endpoint(EndpointSettings(url=server.url, **settings), "m"), usage, "")
    return [(reply.text, reply.finish) for [reply] in sampler.sample(prompts, Sampling(9, 0, 1))], usage


def test_calls_overlap_are_retried_and_time_out_and_a_failure_is_counted(scripted):
    together, faults, released = threading.Barrier(2), [429, 503], threading.Event()
    replies = {
        "meet": lambda: together.wait(20) * 0 or "{}",
        "busy": lambda: faults.pop() if faults else "<think>{hm}</think>\n```json\n{}\n```",
        "stuck": lambda: released.wait(60) and "{}",
    }
    scripted.reply = lambda text: replies[text]()
    results, usage = sample(scripted, ["meet", "meet", "busy"], retries=2)
    assert (results, usage.completions) == ([("{}", "stop")] * 3, 3)
    results, usage = sample(scripted, ["stuck", *["busy"] * 3], retries=0, timeout_seconds=2.0)
    released.set()
    assert (results[0], usage.failed_calls, usage.completions) == (("", "failed"), 1, 3)


def test_an_endpoint_that_is_down_ends_the_stage_soon(scripted):
    calls = []
    scripted.reply = lambda text: calls.append(text) or 500
    with pytest.raises(DiagevoError, match=r"200 of 200 calls to m at .* failed"):
        sample(scripted, ["a"] * 200, retries=0)
    assert len(calls) < 30


@pytest.mark.parametrize("reply", [500, [], [{"index": 0, "embedding": [0.0, 0.0]}]])
def test_no_embedding_is_made_up(scripted, reply):
    scripted.reply = lambda texts: reply
    embedder = load_embedder(EmbeddingModel(endpoint=EndpointSettings(url=scripted.url, retries=0)), "cpu")
    with pytest.raises(DiagevoError, match="gave no embeddings"):
        embedder.cosines(["a"], ["a"])


@pytest.mark.models
def test_a_served_diagnostician_is_tried_before_training(scripted, capsys):
    recipe = load_recipe("smoke", [f"diagnostician.endpoint.url={scripted.url}"])
    scripted.reply = lambda text: 404
    with pytest.raises(InputError, match=r"diagnostician\.name .* NotFoundError"):
        preflight.check(recipe)
    scripted.reply = lambda text: "Sure!"
    preflight.check(recipe)
    assert "does not fit its JSON schema: 'Sure!'" in capsys.readouterr().err


def send(handler, content, status=200, **headers):
    handler.send_response(status)
    for name, value in {"Content-Type": "application/json", **headers}.items():
        handler.send_header(name, value)
    handler.end_headers()
    handler.wfile.write((content if isinstance(content, str) else json.dumps(content)).encode())


REPLY = {"choices": [{"finish_reason": "stop", "message": {"content": "{}"}}]}


def trickle(handler, body):
    send(handler, "")
    for _ in range(600):
        handler.wfile.write(b" ")
        time.sleep(0.1)


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        (trickle, "no whole reply within timeout_seconds"),
        (lambda h, _: send(h, "<html>Sign in</html>", **{"Content-Type": "text/html"}), "not JSON but '<html>Sign in"),
        (lambda h, _: send(h, REPLY | {"usage": {"prompt_tokens": "3"}}), "token counts must be whole numbers"),
        (lambda h, _: send(h, {}, 429, **{"Retry-After": "3600"}), "Retry-After asks to wait 3,600 s"),
    ],
)
def test_a_reply_that_cannot_be_used_is_named(scripted, raw, message):
    scripted.raw = raw
    with pytest.raises(DiagevoError, match=message):
        sample(scripted, ["a"], retries=0, timeout_seconds=1.0 if raw is trickle else 60.0)


def test_a_wait_that_the_server_asks_for_is_shown(scripted, capsys, monkeypatch):
    replies, waits = [(REPLY, 200), ({}, 429)], []
    scripted.raw = lambda handler, _: send(handler, *replies.pop(), **{"Retry-After": "50"})
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=waits.append))
    assert (sample(scripted, ["a"])[0], waits) == ([("{}", "stop")], [50])
    assert "asks to wait 50 s" in capsys.readouterr().err


def test_a_reasoning_model_is_asked_without_the_options_that_it_refuses(scripted, capsys):
    def strict(handler, body):
        for name in {"max_tokens", "temperature"} & set(body):
            return send(handler, {"error": {"message": f"Unsupported parameter: '{name}'", "param": name}}, 400)
        return send(handler, REPLY, 200 if body["max_completion_tokens"] == 9 else 500)

    scripted.raw = strict
    assert sample(scripted, ["a"] * 20, retries=0)[0] == [("{}", "stop")] * 20
    assert capsys.readouterr().err.count("refuses the temperature") == 1


@pytest.mark.models
def test_a_diagnosis_without_a_usable_reply_fails_and_can_be_run_again(scripted, stored_run, capsys):
    write_rows(stored_run.parent / "a.jsonl", [{"question": "Two?", "answer": 2, "responses": boxed(2, 3)}])
    command = ["diagnose", "a.jsonl", "--output", "found", "--recipe", "tiny.yaml"]
    command += ["--set", f"diagnostician.endpoint.url={scripted.url}"]
    scripted.reply = lambda text: "Sure!"
    assert main(command) == 1
    assert "None of the 1 failures was diagnosed" in capsys.readouterr().err
    scripted.reply = lambda text: json.dumps({"divergence": "It miscounts.", "cause": None})
    assert main(command) == 0
    assert json.loads((stored_run.parent / "found/diagnosis.json").read_text())["stats"]["outcomes"]["slip"] == 1
