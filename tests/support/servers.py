"""Real vLLM servers on loopback, and a proxy in front of one that injects faults."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import urllib3
from models import REAL_MODEL

CPU_ENVIRONMENT = {
    "VLLM_TARGET_DEVICE": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "TRITON_INTERPRET": "1",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "PYTHONPATH": str(Path(__file__).parent),
}
CPU_ENGINE = {
    "distributed_executor_backend": "uni",
    "enforce_eager": True,
    "compilation_config": {"custom_ops": ["none"]},
    "block_size": 32,
    "worker_cls": "cpu_worker.Worker",
    "max_model_len": 1024,
    "max_num_seqs": 32,
}


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    log: Path

    def wait_until_ready(self):
        for _ in range(600):
            assert self.process.poll() is None, self.log.read_text()[-4000:]
            with suppress(urllib3.exceptions.HTTPError):
                if urllib3.request("GET", f"{self.url}/health", retries=False).status == 200:
                    return
            time.sleep(1)
        raise TimeoutError(self.log.read_text()[-4000:])

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def running_servers(stack, folder):
    """Two started by `hotpate serve`, and one that is the same but for the logits processor."""
    serve = [sys.executable, "-m", "hotpate", "serve", "--model", REAL_MODEL]
    serve += ["--engine-args", json.dumps(CPU_ENGINE)]
    printed = subprocess.check_output([*serve, "--dry-run"], text=True).splitlines()[-1]
    plain = shlex.split(printed)
    at = plain.index("--logits-processors")
    del plain[at : at + 2]

    servers = {}
    with ExitStack() as held:
        ports = [
            held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for _ in range(3)
        ]
    for name, command, port in zip(
        ("first", "second", "plain"), (serve, serve, plain), ports, strict=True
    ):
        log = folder / f"{name}.log"
        process = subprocess.Popen(
            [*command, "--port", str(port)],
            stdout=stack.enter_context(log.open("w")),
            stderr=subprocess.STDOUT,
            start_new_session=True,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
        )
        servers[name] = Server(f"http://127.0.0.1:{port}", process, log)
        stack.callback(servers[name].kill)
    for server in servers.values():
        server.wait_until_ready()
    return servers


@contextmanager
def proxy(target):
    """Passes requests on. `fault(body)` may return (status, headers, text) to answer instead."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = json.loads(raw or "{}")
            server.seen.append((dict(self.headers), body))
            if (injected := server.fault(body)) is None:
                reply = urllib3.request(
                    self.command, target + self.path, json=body or None, timeout=600
                )
                injected = reply.status, {}, reply.data.decode()
            status, headers, text = injected
            server.replies.append(text)
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(text.encode())

        do_GET = do_POST = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.seen = f"http://127.0.0.1:{server.server_port}", []
        server.replies, server.fault = [], lambda body: None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
