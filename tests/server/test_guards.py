"""Access control, limits and scheduling, with a stub predictor."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx2
import pytest
from support.servers import start_server_thread

from grcnn.server import Limits, create_app

PREDICT = "/v1/models/stub/predict"
FILE = {"file": ("a", b"content")}
MULTIPART = {"Content-Type": "multipart/form-data; boundary=b"}
PART = b'--b\r\nContent-Disposition: form-data; name="file"; filename="%b"\r\n\r\ncontent\r\n'
TOKEN = "0123456789abcdef"


class StubPredictor:
    """Returns each input's name. The input called `slow` waits for `release`."""

    config = SimpleNamespace(task="classify", architecture=None, takes_strokes=False)

    def __init__(self):
        self.started, self.release = threading.Event(), threading.Event()

    def stream_with_images(self, sources, **_):
        for source in sources:
            if source.name == "slow":
                self.started.set()
                self.release.wait(60)
            yield source, SimpleNamespace(as_dict=lambda name=source.name: {"input": name})


@contextmanager
def connect(token=None, **limits):
    predictor = StubPredictor()
    app = create_app({"stub": predictor}, token=token, limits=Limits(**limits))
    with start_server_thread(app) as url, httpx2.Client(base_url=url, trust_env=False, timeout=60) as client:
        try:
            yield client, predictor
        finally:
            predictor.release.set()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "other.test"}, 403),
        ({"Host": "127.0.0.1.other.test"}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:9000"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin_are_checked(headers, status):
    with connect() as (client, _):
        assert client.post(PREDICT, files=FILE, headers=headers).status_code == status


def test_token_protects_the_api_but_not_the_page():
    with connect(TOKEN) as (client, _):
        assert [client.get(path).status_code for path in ("/", "/health", "/v1/models")] == [200, 200, 401]
        for token, status in (("wrong", 401), (TOKEN, 200)):
            headers = {"Authorization": f"Bearer {token}", "Host": "server.test"}
            assert client.post(PREDICT, files=FILE, headers=headers).status_code == status


@pytest.mark.parametrize(
    ("arguments", "message"), [(("--host", "0.0.0.0"), "GRCNN_TOKEN"), (("--token", "short"), "at least 16")]
)
def test_unsafe_configuration_is_rejected_before_binding(arguments, message, command, monkeypatch):
    monkeypatch.delenv("GRCNN_TOKEN", raising=False)
    monkeypatch.setattr(socket, "create_server", None)
    result = command("serve", *arguments)
    assert (result.returncode, message in result.stderr) == (2, True)


@pytest.mark.parametrize("is_chunked", [False, True])
def test_oversized_upload_gets_413(is_chunked):
    request = httpx2.Request("POST", "http://localhost", files={"file": ("a", bytes(2000))})
    content, headers = request.read(), {"Content-Type": request.headers["content-type"]}
    with connect(max_upload_bytes=1000) as (client, _):
        response = client.post(PREDICT, content=iter([content]) if is_chunked else content, headers=headers)
        assert (response.status_code, "1,000 bytes" in response.json()["detail"]) == (413, True)


@pytest.mark.parametrize("limits", [{"max_requests": 1}, {"max_buffered_bytes": 1200}])
def test_full_queue_gets_503_and_recovers(limits):
    with connect(**limits) as (client, predictor), ThreadPoolExecutor() as executor:
        slow = executor.submit(client.post, PREDICT, files={"file": ("slow", bytes(1000))})
        assert predictor.started.wait(60)
        response = client.post(PREDICT, files=FILE)
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        assert client.get("/health").status_code == 200
        predictor.release.set()
        assert (slow.result().status_code, client.post(PREDICT, files=FILE).status_code) == (200, 200)


def test_timeout_gets_503():
    with connect(timeout_seconds=1) as (client, _):
        response = client.post(PREDICT, files={"file": ("slow", b"content")})
        assert (response.status_code, "1 seconds" in response.json()["detail"]) == (503, True)


def test_stalled_upload_gets_408_and_frees_its_slot():
    with connect(idle_timeout_seconds=0.5, max_requests=1) as (client, _):
        with socket.create_connection(("127.0.0.1", urlsplit(str(client.base_url)).port), 60) as connection:
            headers = "Host: localhost\r\nContent-Length: 99\r\nContent-Type: multipart/form-data; boundary=b"
            connection.sendall(f"POST {PREDICT} HTTP/1.1\r\n{headers}\r\n\r\n--b".encode())
            assert b" 408 " in connection.makefile("rb").read()
        assert client.post(PREDICT, files=FILE).status_code == 200


def test_long_request_does_not_block_a_single_prediction():
    with connect() as (client, predictor), ThreadPoolExecutor() as executor:
        long_request = executor.submit(client.post, PREDICT, files=[("file", ("slow", b"content"))] * 2)
        assert predictor.started.wait(60)
        assert client.post(PREDICT, files=FILE).json() == [{"input": "a"}]
        assert not long_request.done()
        predictor.release.set()


@pytest.mark.parametrize("content", [b"", b"junk", b"--b\r\nno header\r\n\r\n", b"--b--\r\n", PART % b"a"])
def test_malformed_multipart_body_is_a_client_error(content):
    with connect() as (client, _):
        response = client.post(PREDICT, content=content, headers=MULTIPART)
        assert (response.status_code, list(response.json())) == (422, ["detail"])


def test_empty_field_is_ignored():
    with connect() as (client, _):
        assert client.post(PREDICT, files=FILE, data={"top": ""}).json() == [{"input": "a"}]


def test_form_must_be_utf8():
    def post_file_name(name):
        return client.post(PREDICT, content=PART % name + b"--b--\r\n", headers=MULTIPART)

    with connect() as (client, _):
        assert post_file_name("à 名前.png".encode()).json() == [{"input": "à 名前.png"}]
        latin1 = "reçu".encode("latin-1")
        for response in post_file_name(latin1), client.post(PREDICT, files=FILE, data={"pattern": latin1}):
            assert (response.status_code, "UTF-8" in response.text) == (422, True)


def test_too_many_parts_get_413():
    with connect() as (client, _):
        response = client.post(PREDICT, content=PART % b"a" * 10_001 + b"--b--\r\n", headers=MULTIPART)
        assert (response.status_code, "10,000 parts" in response.text) == (413, True)
