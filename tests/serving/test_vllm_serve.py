"""The manual's command, as a server on the CPU."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from serving.engines import ROOT

SMALL = [
    *("--enforce-eager", "--compilation-config", '{"custom_ops": ["none"]}'),
    *("--max-model-len", "128", "--max-num-batched-tokens", "128", "--max-num-seqs", "1"),
    *("--kv-cache-memory-bytes", str(1 << 26), "--gpu-memory-utilization", "0.01"),
]
STARTS_WITHIN = 600  # seconds


@contextmanager
def serving(arguments, log):
    """Yields the port, once the server listens on it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    program = Path(sys.executable).with_name("vllm")
    command = [program, *arguments, *SMALL, "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as file:
        server = subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True)
    try:
        deadline = time.monotonic() + STARTS_WITHIN
        while "Application startup complete" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline
            time.sleep(0.5)
        yield port
    finally:
        print(log.read_text())
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)


def test_a_chat_with_smollm(vllm, tmp_path):
    line = re.search(r"^vllm (serve .*)", (ROOT / "docs" / "serving.md").read_text(), re.MULTILINE)
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    body = json.dumps({"messages": chat, "temperature": 0, "max_tokens": 9}).encode()
    with serving(shlex.split(line[1]), log := tmp_path / "log") as port:
        address = f"http://127.0.0.1:{port}/v1/chat/completions"
        request = Request(address, body, {"Content-Type": "application/json"})
        answer = json.load(build_opener(ProxyHandler({})).open(request, timeout=300))
    assert "Paris" in answer["choices"][0]["message"]["content"]
    # Each of its 30 layers has four products.
    assert "tilewright runs 120 weights in nvfp4 with 16-bit activations" in log.read_text()
