"""The HTTP routes of a real `grcnn serve`, against the commands."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx2
import pytest
from support.documents import SENTENCES, create_paragraph, create_text_pdf, encode_image, open_pdf, render_texts
from support.factories import FORMAT1_DIRECTORY
from support.handwriting_data import format_inkml, make_strokes
from support.servers import start_server_process
from support.text_data import render_text

pytestmark = pytest.mark.slow

WORDS = "/v1/models/words/predict"
CROP = encode_image(render_text("exit"), "PNG")
PDF = create_text_pdf(*(create_paragraph([sentence]) for sentence in SENTENCES[:3]))
PHOTO = min(FORMAT1_DIRECTORY.glob("detect/data/**/*.png")).read_bytes()


def upload(client, path, content=CROP, name="a.png", **fields):
    return client.post(path, files={"file": (name, content)}, data=fields)


def round_floats(text):
    return json.loads(text, parse_float=lambda number: round(float(number), 2))


@pytest.mark.parametrize(
    ("model", "name", "content", "options"),
    [
        ("words", "a.png", CROP, {"top": 2, "pattern": "[a-z]+"}),
        ("cifar10", "a.png", CROP, {"top": 3, "min_confidence": 0.99}),
        ("pen-digits", "a.inkml", format_inkml(make_strokes("17")).encode(), {}),
        ("shapes", "a.png", PHOTO, {"min_confidence": 0, "top": 3}),
    ],
    ids=["recognizer", "classifier", "pen", "detector"],
)
def test_predict_matches_the_command(model, name, content, options, client, command, detector_directory, monkeypatch):
    monkeypatch.chdir(detector_directory.parent)
    (detector_directory.parent / name).write_bytes(content)
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    expected = command("predict", model, name, "--json", "--device=cpu", *flags).stdout
    response = upload(client, f"/v1/models/{model}/predict", content, name, **options)
    assert round_floats(response.text) == [round_floats(expected)]


@pytest.mark.parametrize("output_format", ["text", "tsv", "hocr", "alto"])
def test_ocr_format_matches_the_command(output_format, client, python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.pdf").write_bytes(PDF)
    expected = python("-m", "grcnn", "ocr", "a.pdf", "--format", output_format, "--pages", "2-3").stdout
    assert SENTENCES[1].split()[0] in expected
    assert upload(client, "/v1/ocr", PDF, "a.pdf", format=output_format, pages="2-3").text == expected


def test_ocr_reads_a_scan_into_json_and_pdf(client):
    scan = encode_image(render_texts(create_paragraph()), "PNG")
    (page,) = upload(client, "/v1/ocr", scan).json()
    assert page["input"] == "a.png"
    assert {"committee", "Rainfall", "depot."} <= set(page["text"].split())
    assert len(open_pdf(upload(client, "/v1/ocr", scan, format="pdf").content).pages) == 1


def test_jsonl_streams_the_pages_of_the_json_array(client):
    response = upload(client, "/v1/ocr", PDF, format="jsonl")
    assert response.headers["x-page-count"] == "3"
    assert [json.loads(line) for line in response.text.splitlines()] == upload(client, "/v1/ocr", PDF).json()


@pytest.mark.parametrize(
    "fields",
    ['total = { label = "Total", amounts = "any" }', '[{"name": "total", "label": "Total", "amounts": "any"}]'],
)
def test_fields_are_toml_or_json(fields, client):
    (page,) = upload(client, "/v1/ocr", create_text_pdf(create_paragraph(["Total 42.25"])), fields=fields).json()
    assert page["fields"]["total"]["value"] == "42.25"


def test_fields_and_lexicon_can_be_file_parts(client):
    files = {"file": create_text_pdf(create_paragraph(["Total 42.25"])), "fields": b'total = { label = "Total" }'}
    assert client.post("/v1/ocr", files=files).json()[0]["fields"]["total"]["value"] == "42.25"
    files = {"file": CROP, "lexicon": "edit\r\nentry\r\n".encode("utf-16")}
    assert client.post(WORDS, files=files).json()[0]["top"][0]["text"] == "edit"
    assert client.post(WORDS, files=files | {"lexicon": b"a\n" * 250_001}).status_code == 422


def test_corrupt_file_fails_alone_in_json_and_fails_other_formats(client):
    files = [("file", ("good.png", CROP)), ("file", ("bad.png", b"junk"))]
    good, bad = client.post(WORDS, files=files).json()
    assert (good["text"], bad["input"], "error" in bad) == ("exit", "bad.png", True)
    response = client.post("/v1/ocr", files=files, data={"format": "text"})
    assert (response.status_code, "bad.png" in response.json()["detail"]) == (422, True)


@pytest.mark.parametrize(
    ("path", "content", "fields", "status", "message"),
    [
        (WORDS, b"junk", {}, 422, "a.png"),
        (WORDS, b"", {}, 422, "empty"),
        (WORDS, CROP, {"pattern": "("}, 422, "pattern"),
        (WORDS, CROP, {"pattern": "a" * 1001}, 422, "at most 1000"),
        (WORDS, CROP, {"lexicon": "a\n" * 250_001}, 422, "at most 500000"),
        (WORDS, CROP, {"top": "many"}, 422, "`top`"),
        (WORDS, CROP, {"lm": "model.arpa"}, 422, "`lm`"),
        (WORDS + "?top=2", CROP, {}, 422, "query parameters"),
        ("/v1/models/mnist/predict", CROP, {"pattern": "a"}, 422, "`pattern`"),
        ("/v1/models/mnist/gates", CROP, {}, 422, "gates"),
        ("/v1/models/word/predict", CROP, {}, 404, "did you mean words"),
        ("/v1/ocr", PDF, {"pages": "x"}, 422, "`pages`"),
        ("/v1/ocr", PDF, {"fields": "[["}, 422, "TOML or JSON"),
        ("/v1/ocr", PDF, {"recognizer": "mnist"}, 422, "`recognizer`"),
        ("/v1/ocr", create_text_pdf(*[[]] * 201), {}, 413, "200 pages"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_invalid_request_gets_a_status_and_a_message(path, content, fields, status, message, client):
    response = upload(client, path, content, **fields)
    assert (response.status_code, message in response.json()["detail"]) == (status, True), response.text


@pytest.mark.parametrize("content_type", ["image/png", "application/x-www-form-urlencoded"])
def test_raw_body_is_rejected_and_not_echoed(content_type, client):
    response = client.post("/v1/ocr", content=CROP, headers={"Content-Type": content_type})
    assert (response.status_code, "multipart" in response.text, "IHDR" in response.text) == (422, True, False)


def test_paths_in_a_request_are_never_opened(client, tmp_path):
    (lexicon := tmp_path / "words.txt").write_text("exit\n")
    (image := tmp_path / "a.png").write_bytes(CROP)
    (form := tmp_path / "form.toml").write_text("a = [0, 0, 80, 32]")
    assert upload(client, WORDS, lexicon="exit\nentry").json()[0]["text"] == "exit"
    assert '"exit"' not in upload(client, WORDS, lexicon=str(lexicon)).text
    assert upload(client, WORDS, b"", str(image)).status_code == 422
    assert client.post(WORDS, data={"file": str(image)}).status_code == 422
    assert upload(client, "/v1/ocr", recognizer=str(FORMAT1_DIRECTORY / "read/run")).status_code == 404
    for fields in (
        str(form),
        json.dumps(str(form)),
        json.dumps({"a": {"box": [0, 0, 80, 32], "lexicon": str(lexicon)}}),
    ):
        assert [upload(client, path, fields=fields).status_code for path in (WORDS, "/v1/ocr")] == [422, 422]


def test_concurrent_requests_get_matching_results(client):
    def recognize(number):
        if number % 10 == 0:
            return upload(client, WORDS, b"junk").status_code
        options = {"pattern": r"\d+"} if number % 3 else {}
        return upload(client, WORDS, encode_image(render_text(str(number)), "PNG"), **options).json()[0]["text"]

    numbers = range(4200, 4300)
    with ThreadPoolExecutor(16) as executor:
        assert list(executor.map(recognize, numbers)) == [str(number) if number % 10 else 422 for number in numbers]


def test_openapi_lists_the_routes(client):
    assert {"/v1/ocr", "/v1/models/{name}/predict", "/v1/models", "/health"} <= set(
        client.get("/openapi.json").json()["paths"]
    )
    assert {"words", "mnist", "shapes"} <= {model["name"] for model in client.get("/v1/models").json()}


def test_sigterm_finishes_the_request_in_flight():
    with start_server_process() as (process, url):
        request = httpx2.Request("POST", url + WORDS, files={"file": ("a.png", CROP)})
        body = request.read()
        headers = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
        with socket.create_connection(("127.0.0.1", urlsplit(url).port), 120) as connection:
            connection.sendall(f"POST {WORDS} HTTP/1.1\r\nExpect: 100-continue\r\n{headers}\r\n".encode())
            assert b"100 Continue" in connection.recv(1000)
            process.send_signal(signal.SIGTERM)
            connection.sendall(body)
            assert b'"text": "exit"' in connection.makefile("rb").read()
        assert process.wait(60) == -signal.SIGTERM


def test_forked_workers_exit_with_a_killed_server():
    with start_server_process() as (process, _):
        process.kill()
        assert process.communicate(timeout=60)[0] == ""  # the pipe ends only when every process that holds it has
