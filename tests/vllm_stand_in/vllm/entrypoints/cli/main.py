"""Stands in for `vllm serve`, whose published package needs a GPU. It writes down each call for the tests to check.

A completion starts with a checksum of the checkpoint that it holds, so a test can tell which one answered.
"""

import json
import os
import socket
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from safetensors.numpy import load_file

MODEL, OPTIONS = sys.argv[2], dict(argument.partition("=")[::2] for argument in sys.argv[3:])


def tokens_of(folder):
    weights = load_file(next(Path(folder).glob("*.safetensors")))
    return [1000 + int(sum(abs(weight).sum(dtype="float64") for weight in weights.values()) * 1000) % 40_000]


def note(**event):
    with Path(os.environ["STAND_IN_LOG"]).open("a") as log:
        log.write(json.dumps(event) + "\n")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        reply = self.act(self.path.partition("?")[0], body)
        note(method=self.command, path=self.path, body=body, reply=reply)
        self.send_response(200 if reply is not None else 400)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_GET

    def act(self, path, body):
        server = self.server
        if path in ("/sleep", "/wake_up"):
            server.asleep = path == "/sleep"
        elif path == "/v1/models":
            return {"data": [{"id": MODEL, "root": MODEL, "max_model_len": 64}]}
        elif server.asleep or body.get("max_tokens") == 13:
            return None
        elif path == "/collective_rpc":
            server.models[MODEL] = tokens_of(body["kwargs"]["weights_path"])
        elif path == "/v1/load_lora_adapter":
            server.models[body["lora_name"]] = tokens_of(body["lora_path"])
        elif path == "/v1/unload_lora_adapter":
            del server.models[body["lora_name"]]
        elif path == "/v1/completions":
            return {
                "choices": [
                    {"token_ids": [*server.models[body["model"]], 50 + body["seed"] % 50], "finish_reason": "stop"}
                ]
            }
        return {"success": True} if path == "/reset_prefix_cache" else {}

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    address_family, request_queue_size = socket.AF_UNIX if "--uds" in OPTIONS else socket.AF_INET, 128

    def server_bind(self):
        self.socket.bind(self.server_address)


if __name__ == "__main__":
    if "--fail" in OPTIONS:
        sys.exit("ValueError: No available memory for the cache blocks.")
    worker = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    note(arguments=sys.argv[1:], environment=dict(os.environ), pids=[os.getpid(), worker.pid])
    server = Server(OPTIONS.get("--uds") or ("127.0.0.1", int(OPTIONS["--port"])), Handler)
    server.asleep, server.models = False, {MODEL: tokens_of(MODEL)}
    server.serve_forever()
