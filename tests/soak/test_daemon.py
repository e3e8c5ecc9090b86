"""A daemon under dropped connections, stops, failing tools, jobs, approvals and push sockets."""

import asyncio
import json
import os
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from pillion import Failure
from pillion.abort import Signal
from pillion.operations.remote import connect

SOURCE = """
    import asyncio
    from pydantic import BaseModel
    from pillion import Block, Context, Extension

    ext = Extension("soak")
    ticked = ext.event("ticked", int)

    class Tree(BaseModel):
        left: "Tree | None" = None
        right: "Tree | None" = None

    @ext.tool(idempotency="keyed", retention=5, background=True)
    def write(n: int, ctx: Context, tree: Tree | None = None) -> str:
        for step in range(5):
            ctx.progress(step, 5)
        ticked.emit(n)
        return "x" * 10_000

    @ext.tool(effect="read", background=True)
    async def wait(ctx: Context):
        await ctx.progress(0)
        await asyncio.Event().wait()

    @ext.tool(concurrent=True)
    def fail(password: str):
        raise ValueError(password)

    ext.tool(lambda n: n, name="drop", effect="destructive")
    ext.guard("write")(lambda call: Block() if call.input["n"] < 0 else None)
"""


@pytest.fixture
def daemon(write_extension, scratch_home):
    command = [sys.executable, "-m", "pillion", "serve", write_extension(SOURCE), "--metrics"]
    env = os.environ | {"XDG_RUNTIME_DIR": str(scratch_home / "run")}
    env |= {"PILLION_TOKEN": "token", "PILLION_APPROVER_TOKEN": "approver"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, env=env, **pipes) as process:
        process.url = process.stdout.readline().strip()
        yield process
        process.kill()


async def code(call):
    with pytest.raises(Failure) as raised:
        await call
    return raised.value.code


async def calls(client, n):
    tree = None
    for bit in f"{n:b}":  # a new path through a recursive type
        tree = {"left" if bit == "1" else "right": tree}
    heard = asyncio.Queue()
    await client.subscribe("ticked", heard.put)
    for on_progress in (lambda _: None, None):
        input, key = {"n": n, "tree": tree}, str(n)
        await client.invoke("write", input, idempotency_key=key, on_progress=on_progress)
    assert await heard.get() == n
    assert await code(client.invoke("write", {"n": -1}, idempotency_key="no")) == "blocked"
    assert await code(client.invoke("fail", {"password": f"word-{n}"})) == "handler-failed"
    assert await code(client.invoke(f"unknown{n}", caller_session_id=str(n))) == "not-found"
    with pytest.raises(Failure, match="approval-required") as asked:
        await client.invoke("drop", {"n": n})
    await client.resolve(asked.value.details["requestId"], "granted" if n % 2 else "denied")


async def stops(client, n):
    assert await code(client.invoke("wait", timeout=0.02)) == "deadline-exceeded"
    stop = Signal()
    stopped = client.invoke("wait", signal=stop, on_progress=lambda _: stop.abort())
    assert await code(stopped) == "cancelled"
    await client.run_job("write", {"n": n}, idempotency_key=f"job-{n}")
    await client.cancel(job := await client.submit("wait"))
    assert (await client.poll(job))["status"] == "canceled"


async def vanishing_clients(url):
    body = json.dumps({"name": "wait", "version": 1, "input": {}})
    start = "HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer token\r\n"
    post = f"POST /vehicle/invoke {start}Content-Length: {len(body)}\r\n"
    socket = "Upgrade: websocket\r\nConnection: upgrade\r\nSec-WebSocket-Version: 13\r\n"
    for request in (
        "nonsense\r\n\r\n",
        post,
        f"{post}\r\n{body[:9]}",
        f"{post}\r\n{body}",
        f"{post}Accept: text/event-stream\r\n\r\n{body}",
        f"GET /push {start}{socket}Sec-WebSocket-Key: {'A' * 22}==\r\n\r\n",
    ):
        _, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        writer.write(request.encode())
        await asyncio.sleep(0.02)
        writer.transport.abort()


async def test_a_daemon_stays_flat(daemon, soak):
    for n in soak(daemon.pid):
        async with connect(daemon.url, token="token", approver_token="approver") as client:
            await asyncio.gather(vanishing_clients(daemon.url), calls(client, n))
            await stops(client, n)
