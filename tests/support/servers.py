"""Servers on loopback, for tests and benchmarks."""

import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import uvicorn


@contextmanager
def start_server_process(*arguments):
    """Run `grcnn serve` on a free port. Yield the process and its URL."""
    command = [sys.executable, "-m", "grcnn", "serve", "--port", "0", "--device", "cpu", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


@contextmanager
def start_server_thread(app):
    """Run the ASGI application `app` on a free port. Yield its URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(30)


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition did not become true"
        time.sleep(0.01)
