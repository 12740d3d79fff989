"""Stands in for `vllm serve` in the faults that a real server does not have on demand. `--fault` names one."""

import json
import os
import socket
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

OPTIONS = dict(argument.partition("=")[::2] for argument in sys.argv[3:])
FAULT = OPTIONS.get("--fault")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, reply = self.act(self.path.partition("?")[0])
        self.send_response(status)
        self.end_headers()
        self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply)).encode())

    do_POST = do_GET

    def act(self, path):
        key = os.environ.get("VLLM_API_KEY")
        if path.startswith("/v1") and self.headers.get("Authorization") != (key and f"Bearer {key}"):
            return 401, {"error": "Unauthorized"}
        if path == "/v1/load_lora_adapter" and FAULT == "refuses adapters":
            return 400, {"error": "expected other target modules"}
        if path == "/v1/models":
            return 200, {"data": [{"id": sys.argv[2], "max_model_len": 10 if FAULT == "short" else 1024}]}
        if path == "/metrics":
            return 200, f"vllm:generation_tokens_total {time.monotonic() if FAULT == 'slow' else 0}\n"
        if f"hangs on {path}" == FAULT:
            time.sleep(600)
        if path != "/v1/completions":
            return 200, {"success": FAULT != "keeps its cache"}
        if FAULT == "dies":
            print("RuntimeError: the engine is dead", flush=True)
            os._exit(1)
        time.sleep(7 * (FAULT == "slow"))
        choice = {"token_ids": [5], "logprobs": {"token_logprobs": [-1.0]}}
        return 200, {"choices": [choice | {"finish_reason": "abort" if FAULT == "aborts" else "stop"}]}

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    address_family, request_queue_size = socket.AF_UNIX, 128

    def server_bind(self):
        self.socket.bind(self.server_address)


if __name__ == "__main__":
    worker = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    shown = {name: value for name, value in os.environ.items() if name.startswith(("CUDA", "VLLM", "TORCH"))}
    print(json.dumps({"arguments": sys.argv[1:], "environment": shown, "pids": [os.getpid(), worker.pid]}), flush=True)
    if FAULT == "no memory":
        sys.exit("ValueError: No available memory for the cache blocks.")
    print("INFO Available KV cache memory: 20 GiB", flush=True)
    if FAULT == "bad access":
        sys.exit("RuntimeError: CUDA error: an illegal memory access was encountered")
    if FAULT == "no nvcc" and os.environ.get("VLLM_USE_FLASHINFER_SAMPLER") != "0":
        sys.exit("RuntimeError: Could not find nvcc")
    time.sleep(600 * (FAULT == "never starts"))
    Server(OPTIONS["--uds"], Handler).serve_forever()
