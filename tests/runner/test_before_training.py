"""What is found before any training: models that cannot be had, a disk that is too small, and keys."""

import os
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from helpers import editing
from transformers import AutoModelForCausalLM

from diagevo.cli import main
from diagevo.runner.runner import Runner

KEY = "a-key-that-looks-like-nothing"
TRY_EACH = """
import sys
from huggingface_hub import constants
from diagevo.cli import main
for number, setting in enumerate(sys.argv[1:]):
    constants.HF_HUB_OFFLINE = "offline" in setting
    print(main(["run", "tiny.yaml", "--set", setting]))
"""


class Refusing(BaseHTTPRequestHandler):
    """As the Hub answers for a gated and for an unknown repository. For others, the connection breaks."""

    def do_HEAD(self):
        if "/gated/" in self.path or "/misspelt/" in self.path:
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo" if "/gated/" in self.path else "RepoNotFound")
            self.send_header("Content-Length", "0")
            self.end_headers()
        else:
            self.connection.shutdown(socket.SHUT_RDWR)

    do_GET = do_HEAD

    def log_message(self, *arguments):
        pass


def test_a_model_that_cannot_be_had_gets_one_line(stored_run):
    expected = {
        "model.name=org/misspelt": "Check its spelling",
        "diagnostician.name=org/gated": "it is gated",
        "embedder.name=org/misspelt": "Check its spelling",
        "model.name=org/unreachable": "the Hub cannot be reached",
        "diagnostician.name=org/offline": "HF_HUB_OFFLINE is set",
    }
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        local = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": "home", "NO_PROXY": "127.0.0.1"}
        command = [sys.executable, "-c", TRY_EACH, *expected]
        result = subprocess.run(command, env=os.environ | local, capture_output=True, text=True, check=True)
        hub.shutdown()
    assert [line for line in result.stdout.splitlines() if line.isdigit()] == ["2"] * len(expected)
    assert len(result.stderr.splitlines()) == len(expected), result.stderr
    for line, (setting, words) in zip(result.stderr.splitlines(), expected.items(), strict=True):
        assert line.startswith("diagevo: error: {} = {!r} cannot be loaded".format(*setting.split("=")))
        assert words in line
    assert not list(Path("runs/tiny").glob("round-*"))


def test_a_missing_or_truncated_shard_is_named(stored_run, capsys):
    shutil.copytree("tiny-model", "sharded", ignore=shutil.ignore_patterns("*.safetensors"))
    AutoModelForCausalLM.from_pretrained("tiny-model").save_pretrained("sharded", max_shard_size="150KB")
    shard, command = (
        max(Path("sharded").glob("*.safetensors")),
        ["run", "tiny.yaml", "--set", "diagnostician.name=sharded"],
    )
    shard.write_bytes(shard.read_bytes()[:-1])
    assert main(command) == 2
    assert f"{shard} is truncated" in capsys.readouterr().err
    shard.unlink()
    assert main(command) == 2
    assert f"its shard {shard.name} is missing" in capsys.readouterr().err


def test_a_disk_that_is_too_small_is_refused_unless_the_run_needs_less(stored_run, capsys, monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=3_000_000))
    run = ["run", "v1/recipe.yaml", "--set", "rounds=5"]
    assert main(run) == 1
    assert "has 3.0 MB free, and the stages that are left need up to 3.9 MB" in capsys.readouterr().err
    assert not (stored_run / "round-003").exists()
    monkeypatch.setattr(Runner, "_execute", lambda *_: sys.exit("started"))
    for way in (["runtime.check_disk=false"], ["runtime.keep_checkpoints=1", "runtime.updates_per_checkpoint=null"]):
        with pytest.raises(SystemExit, match="started"):
            main([*run, *way])


@pytest.mark.parametrize(
    "setting",
    [
        f"diagnostician.endpoint.url=http://me:{KEY}@127.0.0.1/v1",
        f"diagnostician.endpoint.url=http://127.0.0.1/v1?api_key={KEY}",
        f"diagnostician.endpoint={{url: 'http://127.0.0.1/v1', api_key: {KEY}}}",
        f"diagnostician.endpoint={{url: 'http://127.0.0.1/v1', api_key_variable: sk-{KEY}}}",
        f"publish={{token: {KEY}, token: {KEY}}}",
    ],
)
def test_a_key_in_a_recipe_is_refused_and_not_shown(setting, capsys):
    assert main(["run", "smoke", "--dry-run", "--set", setting]) == 2
    assert "looks-like" not in capsys.readouterr().err


def test_keys_stay_out_of_the_stored_recipe_and_the_report(stored_run, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", KEY)
    with editing(stored_run / "round-002/memory.json") as memory:
        memory["causes"][0]["evidence"][0]["failed_response"] = f"The key is {KEY}."
    assert main(["report", "v1"]) == 0
    assert "The key is [token]." in (stored_run / "report.html").read_text()
    monkeypatch.setattr(Runner, "_execute", lambda *_: {}[KEY])
    with pytest.raises(KeyError):
        main(["run", "tiny.yaml", "--set", f"runtime.vllm.arguments=[--hf-token, {KEY}, --enforce-eager]"])
    stored = "".join(path.read_text() for path in Path("runs").rglob("*.*") if path.is_file())
    assert ("--enforce-eager" in stored, "KeyError" in stored, KEY in stored) == (True, True, False)
