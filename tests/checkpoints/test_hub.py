"""Models on the hub, which a small server on the loopback interface stands in for."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

import huggingface_hub
import pytest
import torch
from checkpoints.saved import LINEAR, names
from safetensors.torch import save

import tilewright as tw

NAME, COMMIT, INDEX = "someone/model", "c" * 40, "model.safetensors.index.json"
SHARDS = {name: f"part[{number}].safetensors" for number, name in enumerate(LINEAR)}
STOP = b"\nraise SystemExit('this code must not run')"
CODE = {
    "own.py": b"from .helpers import f\nfrom . import (first,\n second)" + STOP,
    "words.py": STOP,
    **dict.fromkeys(["helpers.py", "first.py", "second.py"], b"from .own import g" + STOP),
}
TOKENIZER = {
    "tokenizer_config.json": b'{"auto_map": {"AutoTokenizer": ["words.Tokenizer", null]}}',
    **dict.fromkeys(["tekken.json", "tokenizer.model.v3", "source.spm"], b"{}"),
}
FILES = {
    "config.json": b'{"auto_map": {"AutoModel": "own.Model"}}',
    INDEX: json.dumps({"weight_map": SHARDS}).encode(),
    **{file: save({name: LINEAR[name]}) for name, file in SHARDS.items()},
    **dict.fromkeys(["consolidated.safetensors", "original/model.safetensors"], b"the same again"),
    **CODE,
    **TOKENIZER,
    "params.json": b"{}",
    "train.py": STOP,
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    state = SimpleNamespace(files=dict(FILES), fetched=set(), is_gated=False)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            file = unquote(self.path).partition("/resolve/")[2].partition("/")[2]
            status, headers = 200, {"X-Repo-Commit": COMMIT}
            if "/tree/" in self.path:
                sizes = ({"path": name, "size": len(data)} for name, data in state.files.items())
                body = json.dumps([{"type": "file", "oid": COMMIT, **s} for s in sizes]).encode()
            elif not file:
                body = json.dumps({"id": NAME, "sha": COMMIT}).encode()
            elif state.is_gated:
                status, headers, body = 403, {"X-Error-Code": "GatedRepo"}, b""
            else:
                body = state.files[file]
                state.fetched.add(file)
            self.send_response(status)
            headers |= {"ETag": hashlib.sha1(body).hexdigest(), "Content-Length": len(body)}
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        address = f"http://127.0.0.1:{server.server_port}"
        for key, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(huggingface_hub.constants, key, value)
        yield state
        server.shutdown()


def assert_loads():
    checkpoint = tw.load(NAME)
    assert set(checkpoint) == set(LINEAR)
    assert all(torch.equal(checkpoint[name], w) for name, w in LINEAR.items())


def test_only_the_shards_that_the_index_names_are_fetched(hub):
    assert_loads()
    assert hub.fetched == {"config.json", "params.json", INDEX, *SHARDS.values()}


@pytest.mark.parametrize("file", ["model.safetensors", "weights.safetensors"])
def test_a_model_without_an_index(hub, file):
    hub.files = {file: save(LINEAR)}
    if file == "model.safetensors":
        hub.files["consolidated.safetensors"] = b"the same again"
    assert_loads()
    assert hub.fetched == {file}


def test_a_cached_config_and_shards_load_offline(hub, cli, tmp_path, monkeypatch):
    huggingface_hub.snapshot_download(NAME, allow_patterns=["config.json", INDEX, "part*"])
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert_loads()
    assert "cache lacks some tokenizer" in cli("quantize", NAME, tmp_path / "out")[1]
    next(tmp_path.rglob("part*")).unlink()
    with pytest.raises(ValueError, match=r"part.*missing"):
        tw.load(NAME)
    assert "params.json" not in hub.fetched


def test_a_gated_model_says_how_to_get_access(hub):
    hub.is_gated = True
    with pytest.raises(ValueError, match=f"gated.*access at http.*/{NAME}.*hf auth login"):
        tw.load(NAME)


def test_the_command_carries_code_and_tokenizer_along_without_running_them(hub, cli, tmp_path):
    code, _, error = cli("quantize", NAME, tmp_path / "out")
    assert code == 0, error
    assert set(names(tmp_path / "out")) == {"config.json", "model.safetensors", *CODE, *TOKENIZER}
