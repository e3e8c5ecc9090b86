import contextlib
import json
import os
import runpy
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from pillion.extension.mounts import connection

serving = runpy.run_path(str(Path(__file__).parents[1] / "daemon" / "threaded.py"))["serving"]

PATIENT = """
from pillion.extension.mounts import connection
connection.PATIENCE = connection.FIRST_PATIENCE = 60
"""
LIMITS = {
    "defaultTimeoutMs": 20_000,
    "maxTimeoutMs": 20_000,
    "maxRequestBytes": 65536,
    "maxResponseBytes": 65536,
}


@pytest.fixture(autouse=True)
def runtime_dir(scratch_home):
    os.environ["XDG_RUNTIME_DIR"] = str(scratch_home / "run")


@pytest.fixture(autouse=True)
def usual_patience(monkeypatch):
    """`PATIENT` may run in this process, and must not outlast its test."""
    for name in ("PATIENCE", "FIRST_PATIENCE"):
        monkeypatch.setattr(connection, name, getattr(connection, name))


@pytest.fixture
def patient(monkeypatch):
    """A session waits for its manifests, however busy the machine is. It gives source that does
    the same in another process."""
    for name in ("PATIENCE", "FIRST_PATIENCE"):
        monkeypatch.setattr(connection, name, 60)
    return PATIENT


@pytest.fixture
def start(host, host_name):
    """Like `host`, in a home from which the test's daemons can be found."""
    env = {"XDG_RUNTIME_DIR": os.environ["XDG_RUNTIME_DIR"]}
    shared = {} if host_name == "in-process" else {"env": env}
    return lambda *sources, **options: host(*sources, **shared, **options)


@pytest.fixture
def serve():
    """`serve(file, *arguments, **environment)` starts `pillion serve`. It has a `url`."""
    processes = []

    def launch(*arguments, **environment):
        command = [sys.executable, "-m", "pillion", "serve", *map(str, arguments)]
        process = subprocess.Popen(
            command, env=os.environ | environment, stdout=subprocess.PIPE, text=True
        )
        processes.append(process)
        process.url = process.stdout.readline().strip()
        return process

    yield launch
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def serve_here(closing):
    """`serve_here(file, **settings)` gives the URL of a daemon that needs no process of its own."""
    return lambda path, **settings: closing(serving(path, **settings))


@pytest.fixture
def pillion(here):
    def run(*arguments, **environment):
        command = [sys.executable, "-m", "pillion", *map(str, arguments)]
        pipes = {"capture_output": True, "text": True, "input": ""}
        return subprocess.run(command, cwd=here, env=os.environ | environment, **pipes)

    return run


class Foreign(ThreadingHTTPServer):
    """A daemon in the manner of Vehicle 0.18: a manifest and calls, with no jobs or events.

    A call's output is its input, unless `replies` has a status and a body for the operation.
    """

    def __init__(self, name):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.manifest = {"name": name, "version": "1.0.0", "description": "", "operations": []}
        self.calls, self.paths, self.replies = [], [], {}
        self.answering = threading.Event()
        self.answering.set()

    def add(self, name, schema=None, **fields):
        self.manifest["operations"].append(
            {
                "name": name,
                "version": 1,
                "description": "Returns {echoed: input}.",
                "inputSchema": {"type": "object"} if schema is None else schema,
                "outputSchema": {"type": "object"},
                "permissions": [],
                "effect": "read",
                "idempotency": {"mode": "safe"},
                "streaming": False,
                "longRunning": False,
                "limits": LIMITS,
                "errors": [],
                "available": True,
            }
            | fields
        )

    def mount(self, options=""):
        return f"{PATIENT}ext.mount({self.url!r}, token='ordinary', {options})\n"

    def handle_error(self, request, client_address):
        pass  # a client that gave up


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        self.server.answering.wait()
        found = self.path == "/vehicle/manifest"
        self.reply(*((200, self.server.manifest) if found else (404, {"error": "not found"})))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/vehicle/invoke":
            return self.reply(404, {"error": "not found"})
        self.server.calls.append(body | {"token": self.headers["Authorization"].split()[1]})
        reply = self.server.replies.get(body["name"], (200, {"output": {"echoed": body["input"]}}))
        return self.reply(*(reply(body) if callable(reply) else reply))

    def reply(self, status, value):
        data = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json;charset=utf-8")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def foreign():
    with contextlib.ExitStack() as stack:

        def make(name="demo"):
            server = stack.enter_context(Foreign(name))
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
            stack.callback(server.answering.set)
            return server

        yield make
