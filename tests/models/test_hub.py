"""Hub downloads against a mock hub on loopback."""

import hashlib
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants

from grcnn.models.hub import HubError, download_checkpoint, download_weights

CONFIG = b'{"format_version": 1}'


class MockHub(BaseHTTPRequestHandler):
    """Serves `server.files`. `server.errors` maps a file name to the statuses to return first."""

    def do_HEAD(self):
        name = self.path.split("/", 5)[5]
        errors, content = self.server.errors.get(name), self.server.files.get(name)
        self.send_response(errors.pop() if errors else 404 if content is None else 200)
        if content is None:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", self.server.commit)
        self.send_header("ETag", hashlib.sha256(content or b"").hexdigest())
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        return content or b""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), MockHub) as server:
        server.files, server.errors, server.commit = {"config.json": CONFIG, "model.safetensors": b"v1"}, {}, "a" * 40
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setenv("NO_PROXY", "*")
        monkeypatch.setattr(time, "sleep", lambda _: None)  # the library's backoff
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def read_checkpoint_weights():
    return (download_checkpoint("hf-hub:owner/name") / "model.safetensors").read_bytes()


@pytest.mark.parametrize("status", [429, 503])
def test_transient_error_is_retried(hub, status):
    hub.errors["model.safetensors"] = [status] * 2
    assert download_weights("owner/name").read_bytes() == b"v1"


def test_very_long_timeout_does_not_overflow(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**10)
    assert download_weights("owner/name").read_bytes() == b"v1"


def test_persistent_error_names_its_status(hub):
    hub.errors["model.safetensors"] = [503] * 100
    with pytest.raises(HubError, match="HTTP 503"):
        download_weights("owner/name")


@pytest.mark.parametrize("status", [401, 403, 503])
def test_cached_checkpoint_is_served_when_the_hub_fails(hub, status):
    read_checkpoint_weights()
    hub.errors = {name: [status] * 100 for name in hub.files}
    assert read_checkpoint_weights() == b"v1"


def test_interrupted_update_serves_the_last_complete_snapshot(hub, capsys):
    read_checkpoint_weights()
    hub.commit, hub.files["model.safetensors"], hub.errors["model.safetensors"] = "b" * 40, b"v2", [503] * 100
    assert read_checkpoint_weights() == b"v1"
    assert "last complete download" in capsys.readouterr().err
    hub.errors.clear()
    assert read_checkpoint_weights() == b"v2"


def test_missing_checkpoint_names_the_status(hub):
    hub.files.clear()
    with pytest.raises(HubError, match="HTTP 404"):
        read_checkpoint_weights()
