import asyncio
import contextlib
import os
import subprocess
import sys
import time
from dataclasses import dataclass

import aiohttp
import pytest

from pillion import Extension, Failure
from pillion.hosts.daemon.access import Access, Grant
from pillion.hosts.daemon.daemon import Daemon
from pillion.hosts.daemon.server import Server
from pillion.operations.remote import connect

TOKENS = {"ordinary": Grant(), "other": Grant(["read"]), "approver": Grant((), approves=True)}


class Gate:
    """A tool body that says when it has started and ended, and waits to be let through."""

    def __init__(self):
        self.started, self.open, self.ended = (asyncio.Event() for _ in range(3))

    async def wait(self):
        self.started.set()
        try:
            await self.open.wait()
        finally:
            self.ended.set()


@pytest.fixture(autouse=True)
def own_runtime_directory(scratch_home, monkeypatch):
    """So that a test sees, and ends, only its own daemons."""
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(scratch_home / "run"))


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
def ext():
    return Extension("demo")


@pytest.fixture
def failure():
    async def caught(call):
        with pytest.raises(Failure) as raised:
            await call
        return raised.value

    return caught


@pytest.fixture
async def exits():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
async def http(exits):
    return await exits.enter_async_context(aiohttp.ClientSession())


@dataclass
class Served:
    daemon: Daemon
    port: int
    http: aiohttp.ClientSession
    exits: contextlib.AsyncExitStack
    stop: object

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def client(self, token="ordinary", **options):
        client = connect(self.url, token=token, **{"approver_token": "approver"} | options)
        self.exits.push_async_callback(client.close)
        return client

    async def post(self, route, body, token="ordinary", **headers):
        """The status and the JSON of the reply."""
        data = {"json": body} if isinstance(body, dict) else {"data": body}
        headers["Authorization"] = f"Bearer {token}"
        async with self.http.post(f"{self.url}/vehicle/{route}", **data, headers=headers) as reply:
            return reply.status, await reply.json(content_type=None)

    async def socket(self, request=b""):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.exits.callback(writer.close)
        writer.write(request)
        return reader, writer


@pytest.fixture
def serve(exits, http, tmp_path):
    """`await serve(ext)` runs a daemon on the test's own loop."""

    async def start(*extensions, tokens=TOKENS, hosts=(), allow=(), metrics=None, port=0):
        stack = await exits.enter_async_context(contextlib.AsyncExitStack())
        daemon = Daemon(list(extensions), allow)
        await stack.enter_async_context(daemon.running(tmp_path, metrics=metrics))
        server = Server(daemon, Access(tokens, hosts))
        port = await stack.enter_async_context(server.listening("127.0.0.1", port))
        stack.push_async_callback(daemon.drain, 0, asyncio.Event())
        return Served(daemon, port, http, exits, stack.aclose)

    return start


@pytest.fixture
def launch():
    """`launch(*arguments, **environment)` starts `pillion serve`. Its `url` is the first line."""
    processes = []

    def start(*arguments, wait=True, **environment):
        command = [sys.executable, "-m", "pillion", "serve", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(
            process := subprocess.Popen(command, env=os.environ | environment, **pipes)
        )
        process.url = process.stdout.readline().strip() if wait else None
        return process

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def until():
    async def wait(condition):
        async with asyncio.timeout(60):
            while not (value := condition()):
                await asyncio.sleep(0.005)
        return value

    return wait


@pytest.fixture
def skip(monkeypatch):
    """`skip(seconds)` puts the clock forward. So a deadline can be too long for a slow machine to
    reach, and still pass at the moment that the test chooses."""

    def forward(seconds):
        before = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: before() + seconds)

    return forward
