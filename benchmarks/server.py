"""The server's latency and throughput beside the Python call, and a soak test. It reads memory from Linux's /proc.

python benchmarks/server.py [--model words] [--requests 5000] [ARGUMENT OF grcnn serve...]
"""

import argparse
import asyncio
import io
import json
import random
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from PIL import Image, ImageDraw

import grcnn

CLIENT_COUNT = 16
WARM_UP_COUNT = 4  # rounds, after which both processes use the fused kernels


def encode_png(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def render_number(number):
    image = Image.new("L", (40 + 14 * len(str(number)), 32), 255)
    ImageDraw.Draw(image).text((8, 2), str(number), font_size=24)
    return encode_png(image)


def render_page(number):
    image = Image.new("L", (850, 1100), 255)
    lines = (f"Order {number * 97 + row} was shipped in {row + 2} boxes{' on time' * (row % 5)}" for row in range(25))
    ImageDraw.Draw(image).text((70, 80), "\n".join(lines), font_size=20, spacing=18)
    return encode_png(image)


def build_request(path, name, content, content_length=None):
    body = f'--b\r\nContent-Disposition: form-data; name="file"; filename="{name}"\r\n\r\n'.encode()
    body += content + b"\r\n--b--\r\n"
    headers = f"Host: localhost\r\nContent-Type: multipart/form-data; boundary=b\r\nContent-Length: {content_length or len(body)}"  # noqa: E501
    return f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode() + body


async def send_requests(port, requests, client_count):
    """Return (status, body, seconds) for each (kind, bytes). Raw sockets keep the clients' CPU time small."""
    responses, pending = [None] * len(requests), enumerate(requests)

    async def run_client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for index, (kind, request) in pending:
            start = time.perf_counter()
            writer.write(request[:-40] if kind == "dropped" else request)
            status, body = None, b""
            if kind != "dropped":
                head = await reader.readuntil(b"\r\n\r\n")
                status = int(head.split()[1])
                body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            responses[index] = status, body, time.perf_counter() - start
            if kind in ("dropped", "oversized"):
                writer.close()
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.close()

    await asyncio.gather(*(run_client() for _ in range(client_count)))
    return responses


def measure_seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def compare_throughput(label, port, path, function, images, warm_up_count=WARM_UP_COUNT, round_count=7):
    """Alternate `function(images)` with one request per image, so that a change of the machine's speed affects both."""
    requests = [("valid", build_request(path, "a.png", image)) for image in images]

    def send_all():
        assert {status for status, _, _ in asyncio.run(send_requests(port, requests, CLIENT_COUNT))} == {200}

    rounds = [
        (measure_seconds(function, images), measure_seconds(send_all)) for _ in range(warm_up_count + round_count)
    ]
    direct, served = (len(images) / statistics.median(times) for times in zip(*rounds[warm_up_count:], strict=True))
    print(f"{label} a second: {direct:.1f} in process, {served:.1f} served ({served / direct:.0%})", flush=True)


def measure_speed(port, model):
    predictor, path = grcnn.load(model), f"/v1/models/{model}/predict"
    crops = [render_number(10_000 + 37 * index) for index in range(512)]
    compare_throughput("crops of one width", port, path, predictor, crops)
    rng = random.Random(0)
    varied_crops = [render_number(rng.randrange(10 ** rng.randint(2, 12))) for _ in range(512)]
    compare_throughput("crops of 1 to 12 digits", port, path, predictor, varied_crops)
    requests = [("valid", build_request(path, "a.png", crop)) for crop in crops[:200]]
    direct_latency = statistics.median(measure_seconds(predictor, crop) for crop in crops[:200])
    served_latency = statistics.median(row[2] for row in asyncio.run(send_requests(port, requests, 1)))
    print(f"one crop: {1e3 * direct_latency:.1f} ms in process, {1e3 * served_latency:.1f} ms served", flush=True)
    pages = [render_page(index) for index in range(CLIENT_COUNT)]
    compare_throughput("pages", port, "/v1/ocr", grcnn.load_ocr(), pages, warm_up_count=1, round_count=3)


def measure_megabytes(process_id):
    """Return the PSS of the process and its forks, which counts a shared page once."""
    process_ids = [process_id, *Path(f"/proc/{process_id}/task/{process_id}/children").read_text().split()]
    rollups = (Path(f"/proc/{item}/smaps_rollup").read_text() for item in process_ids)
    return sum(int(re.search(r"Pss:\s+(\d+)", rollup)[1]) for rollup in rollups) >> 10


def run_soak_test(port, process_id, request_count):
    """A tenth of the requests are corrupt, oversized or dropped midway; one in fifty is page OCR."""
    statuses, mismatch_count, megabytes = Counter(), 0, []
    for first in range(10_000, 10_000 + request_count, 500):
        requests, numbers = [], range(first, first + 500)
        for number in numbers:
            kind = "valid" if number % 10 else ("corrupt", "oversized", "dropped")[number % 3]
            path = f"/v1/models/{'mnist' if number % 7 == 0 else 'words'}/predict" if number % 50 != 1 else "/v1/ocr"
            content = render_number(number)[: 60 if kind == "corrupt" else None]
            requests.append((kind, build_request(path, number, content, 10**9 if kind == "oversized" else None)))
        responses = asyncio.run(send_requests(port, requests, CLIENT_COUNT))
        for number, (kind, _), (status, body, _) in zip(numbers, requests, responses, strict=True):
            statuses[f"{kind} {status}"] += 1
            if status == 200:
                (result,) = json.loads(body)
                is_crop = "characters" in result
                mismatch_count += result["input"] != str(number) or (is_crop and result["text"] != str(number))
        megabytes.append(measure_megabytes(process_id))
    print(f"{dict(statuses)}; {mismatch_count} wrong names or texts; MB every 500 requests: {megabytes}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="words", help="a bundled model to time, or none")
    parser.add_argument("--requests", type=int, default=5000, help="of the soak test")
    options, serve_arguments = parser.parse_known_args()
    command = [sys.executable, "-m", "grcnn", "serve", "--port", "0", *serve_arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            port = int(server.stdout.readline().rpartition(b":")[2])
            if options.model != "none":
                measure_speed(port, options.model)
            run_soak_test(port, server.pid, options.requests)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
