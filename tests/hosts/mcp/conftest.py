import json
import subprocess
import sys

import pytest

from pillion.testing.scratch import end

PILLION = [sys.executable, "-P", "-m", "pillion"]
HELLO = {"name": "test", "version": "1"}


class Peer:
    """A client that writes its own frames."""

    def __init__(self, process):
        self.process, self._ids = process, iter(range(1, 10**6))

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def read(self):
        return json.loads(self.process.stdout.readline())

    def send(self, method, **params):
        frame = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        self.write(json.dumps(frame).encode())

    def ask(self, method, **params):
        self.send(method, **params)
        while "id" not in (frame := self.read()):
            pass
        return frame

    def shake_hands(self, **capabilities):
        self.ask(
            "initialize", protocolVersion="2025-06-18", capabilities=capabilities, clientInfo=HELLO
        )
        self.write(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}')
        self.ask("ping")
        return self

    def call(self, name, /, **arguments):
        result = self.ask("tools/call", name=name, arguments=arguments)["result"]
        return "\n".join(block["text"] for block in result["content"])


@pytest.fixture
def serve():
    """`serve(*arguments)` starts `pillion mcp`."""
    started = []

    def start(*arguments):
        command, pipe = [*PILLION, "mcp", *map(str, arguments)], subprocess.PIPE
        started.append(subprocess.Popen(command, stdin=pipe, stdout=pipe))
        return Peer(started[-1])

    yield start
    for process in started:
        with process:
            end(process, 0)


@pytest.fixture
def pillion():
    def run(*arguments):
        return subprocess.run([*PILLION, *map(str, arguments)], capture_output=True, text=True)

    return run
