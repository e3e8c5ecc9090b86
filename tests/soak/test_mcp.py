"""`pillion mcp`, with clients that hang up, cancel, and leave questions and sessions behind."""

import contextlib
import http.client
import itertools
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from pillion.hosts.mcp.exchange import MAX_WAITING
from pillion.hosts.mcp.http import MAX_IDLE_SESSIONS
from pillion.testing.scratch import end

PILLION = [sys.executable, "-P", "-m", "pillion"]
PLAIN = Path(__file__).parents[1] / "hosts" / "mount" / "mcp_servers" / "plain.py"
TOKEN = "t" * 32
MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
}
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"elicitation": {}},
    "clientInfo": {"name": "soak", "version": "1"},
}
SOURCE = """
    import asyncio

    from pillion import Block, Context, Extension

    ext = Extension("soak")


    @ext.tool
    def echo(text: str, ctx: Context) -> str:
        ctx.progress(1, 2)
        return text


    @ext.tool
    def fail() -> None:
        raise ValueError("no")


    @ext.tool
    async def hang(ctx: Context) -> None:
        await ctx.progress(1, 2)
        await asyncio.Event().wait()


    @ext.tool
    async def ask(ctx: Context) -> str | None:
        return await ctx.ui.input("Name?")


    @ext.guard("bash", timeout=0.2)
    async def gate(call):
        if call.input["command"] == "hang":
            await asyncio.Event().wait()
        return Block("No.") if call.input["command"] == "deploy" else None
"""
_ids = itertools.count(1)


def request(method, **params):
    return {"jsonrpc": "2.0", "id": next(_ids), "method": method, "params": params}


def notice(method, **params):
    return {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}


def call(name, meta, **arguments):
    meta = meta | {"progressToken": next(_ids)}
    return request("tools/call", name=name, arguments=arguments, _meta=meta)


@pytest.fixture
def serve(closing, tmp_path):
    def start(*arguments):
        log, pipe = closing((tmp_path / "log").open("w")), subprocess.PIPE
        command = [*PILLION, "mcp", *arguments]
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log)
        closing(stack := contextlib.ExitStack())
        stack.callback(end, stack.enter_context(process), 0)
        return process

    return start


def write(process, frame):
    process.stdin.write(json.dumps(frame).encode() + b"\n")
    process.stdin.flush()


def read(process, wanted):
    while not wanted(frame := json.loads(process.stdout.readline())):
        pass
    return frame


def exchange(process, frame):
    write(process, frame)
    return read(process, lambda reply: reply.get("id") == frame["id"] and "method" not in reply)


def test_http(serve, write_extension, soak):
    os.environ["PILLION_TOKEN"] = TOKEN
    process = serve("-e", write_extension(SOURCE), "--http")
    address = process.stdout.readline().decode().strip().removeprefix("http://")

    @contextlib.contextmanager
    def post(frame, session=None, method="POST"):
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        headers["Accept"] = "application/json, text/event-stream"
        if session:
            headers["Mcp-Session-Id"] = session
        elif frame["method"] != "initialize":
            headers |= {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": frame["method"]}
            headers["Mcp-Name"] = frame["params"].get("name", "")
        with contextlib.closing(http.client.HTTPConnection(address, timeout=60)) as connection:
            connection.request(method, "/mcp", frame and json.dumps(frame), headers)
            with connection.getresponse() as response:
                assert response.status < 300, response.read()
                yield response

    def answer(frame, session=None, method="POST"):
        with post(frame, session, method) as response:
            return response.read()

    def hang_up(frame, session=None, method="POST"):
        with post(frame, session, method):
            pass

    def open_session():
        with post(request("initialize", **HELLO)) as response:
            response.read()
        answer(notice("initialized"), session := response.headers["Mcp-Session-Id"])
        return session

    def abandon():
        assert b"input_required" in answer(call("ask", MODERN))
        hang_up(call("hang", {}), session := open_session())
        hang_up(None, session, "GET")

    for _ in range(max(MAX_IDLE_SESSIONS, MAX_WAITING)):  # it may hold that many of each
        abandon()
    steady = open_session()
    for _ in soak(process.pid, pace=0.7):
        abandon()
        assert b"xxx" in answer(call("echo", MODERN, text="x" * 50_000))
        assert b"ValueError" in answer(call("fail", {}), steady)
        hang_up(call("hang", MODERN))
        changes = {"toolsListChanged": True}
        hang_up(request("subscriptions/listen", notifications=changes, _meta=MODERN))
        with post(frame := call("hang", {}), steady) as response:
            while b"progress" not in response.readline():
                pass
            answer(notice("cancelled", requestId=frame["id"]), steady)
        with socket.create_connection(address.split(":")) as half:
            head = f"POST /mcp HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {TOKEN}\r\n"
            half.sendall(f"{head}Content-Length: 999\r\n\r\n{{".encode())


@pytest.mark.parametrize("meta", [MODERN, {}], ids=["2026", "2025"])
def test_stdio(serve, write_extension, soak, meta):
    tool = {"name": "far", "inputSchema": {"type": "object"}}
    command = [sys.executable, "-S", str(PLAIN), json.dumps({"tools": [tool]})]
    mount = f"    ext.mount('plain', command={command}, approval=False, timeout=5)"
    process = serve("-e", write_extension(SOURCE + mount))
    if not meta:
        exchange(process, request("initialize", **HELLO))
        write(process, notice("initialized"))

    def text(name, **arguments):
        return exchange(process, call(name, meta, **arguments))["result"]["content"][0]["text"]

    for round in soak(process.pid):
        assert text("echo", text="x" * 50_000).startswith("xxx")
        assert "ValueError" in text("fail")
        assert text("far").isdigit()
        write(process, hanging := call("hang", meta))
        read(process, lambda frame: frame.get("method") == "notifications/progress")
        write(process, notice("cancelled", requestId=hanging["id"]))
        write(process, ["no frame"])
        if round % 10 == 0:
            assert text("far", run="os._exit(1)").startswith("connection-lost")
            assert text("far").isdigit()
        if not meta:
            write(process, asking := call("ask", meta))
            read(process, lambda frame: frame.get("method") == "elicitation/create")
            write(process, notice("cancelled", requestId=asking["id"]))
        elif round % 10 == 0:
            write(process, call("ask", meta))  # its question is never answered


def test_hooks(serve, write_extension, soak):
    install = [*PILLION, "install", write_extension(SOURCE), "--host", "claude"]
    subprocess.run(install, check=True)
    hooks = json.loads((Path.home() / ".claude" / "settings.json").read_text())["hooks"]
    process = serve("--agent", "claude")
    exchange(process, request("initialize", **HELLO))

    def status(command, session):
        call = {"tool_name": "Bash", "tool_input": {"command": command}, "session_id": session}
        hook, payload = hooks["PreToolUse"][0]["hooks"][0]["command"], json.dumps(call).encode()
        return subprocess.run(hook, shell=True, input=payload, capture_output=True).returncode

    for round in soak(process.pid, pace=1.5):
        session = f"conversation {round // 5}"
        assert [status(each, session) for each in ("ls", "deploy", "hang", 7)] == [0, 2, 2, 2]
