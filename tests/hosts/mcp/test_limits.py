"""What a client can leave behind or send too much of. The server runs in this process."""

import asyncio
import contextlib
import json
import os
import threading
from types import SimpleNamespace

import httpx2
import pytest
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client

from pillion import Context, Extension
from pillion.extension.runtime import Runtime
from pillion.hosts.mcp import exchange, http, stdio
from pillion.hosts.mcp.agents import channel
from pillion.hosts.mcp.agents.hook import PROTOCOL
from pillion.hosts.mcp.agents.session import AgentHost
from pillion.hosts.mcp.host import McpHost
from pillion.hosts.mcp.server import McpServer

LIMIT = 10_000
ANSWERED = {"wipe": "wiped", "plain": "Ada"}
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}


@pytest.fixture
def ext():
    ext = Extension("demo")
    ext.tool(lambda: "read", name="look")
    ext.tool(lambda: "wiped", name="wipe", effect="destructive")
    ext.command("pick", complete=lambda prefix: range(int(prefix)))(lambda: None)
    ext.stopped = asyncio.Queue()

    @ext.tool
    def plain(ctx: Context):
        return ctx.ui.input("Name?")

    @ext.tool
    async def outer(ctx: Context):
        return (await ctx.execute_tool("plain", {})).text

    @ext.tool
    async def ask(ctx: Context):
        name = await ctx.ui.input("Name?")
        if name is None:
            ext.stopped.put_nowait(True)
        return name

    return ext


@contextlib.asynccontextmanager
async def serving(ext, **options):
    runtime = Runtime([ext], host := McpHost(**options))
    await runtime.start()
    await (server := McpServer(host)).start()
    try:
        yield server
    finally:
        await server.stop()
        await runtime.stop()


@contextlib.asynccontextmanager
async def calling(ext, **options):
    """`call(name)` gives a question, and `call(name, question, answer)` goes on from that."""

    async def call(name, asked=None, answer=None):
        reply = types.ElicitResult(action="accept", content={"answer": answer})
        result = await client.session.call_tool(
            name,
            request_state=asked and asked.request_state,
            input_responses=asked and dict.fromkeys(asked.input_requests, reply),
            allow_input_required=True,
        )
        return result.content[0].text if isinstance(result, types.CallToolResult) else result

    async with (
        serving(ext, **options) as server,
        Client(server, elicitation_callback=lambda *_: None) as client,
    ):
        yield call


async def test_an_abandoned_question_holds_up_no_later_one_and_can_still_be_answered(
    ext, monkeypatch
):
    monkeypatch.setattr(exchange, "ABANDONED", 0.01)
    async with calling(ext) as call:
        first, second, third = await asyncio.gather(call("ask"), call("ask"), call("ask"))
        assert await call("ask", third, "Cy") == "Cy"
        assert await call("ask", first, "Ada") == "Ada"
        assert await call("ask", second, "Bo") == "Bo"


@pytest.mark.parametrize(("name", "answer"), [("wipe", "Allow once"), ("plain", "Ada")])
async def test_a_clients_own_call_waits_for_its_question_unless_it_came_late(
    ext, monkeypatch, name, answer
):
    async with calling(ext) as call:
        monkeypatch.setattr(exchange, "ABANDONED", 0.01)
        monkeypatch.setattr(exchange, "time", clock := SimpleNamespace(monotonic=lambda: 0))
        asked = await call(name)
        looking = asyncio.create_task(call("look"))
        assert not (await asyncio.wait([looking], timeout=0.3))[0]
        assert [await call(name, asked, answer), await looking] == [ANSWERED[name], "read"]

        abandoned = await call(name)
        clock.monotonic = lambda: 0.01
        assert await call("look") == "read"
        assert (await call(name, abandoned, answer)).startswith("cancelled")


async def test_one_question_too_many_stops_the_oldest(ext, monkeypatch):
    monkeypatch.setattr(exchange, "MAX_WAITING", 2)
    async with calling(ext, shared=True) as call:
        oldest, older = await call("ask"), await call("ask")
        assert ext.stopped.empty()
        await call("ask")
        with pytest.raises(MCPError, match="has expired"):
            await call("ask", oldest, "Ada")
        assert await call("ask", older, "Bo") == "Bo"


async def test_a_call_whose_client_never_comes_back_is_stopped(ext, monkeypatch):
    monkeypatch.setattr(exchange, "PATIENCE", 0)

    @ext.tool
    async def wait(ctx: Context):
        ctx.on_cancel(lambda: ext.stopped.put_nowait(True))
        await ctx.ui.input("Name?")

    async with calling(ext) as call:
        asked = await call("wait")
        await ext.stopped.get()
        with pytest.raises(MCPError, match="has expired"):
            await call("wait", asked, "Ada")


async def test_a_hundred_completions_are_offered_at_most(ext):
    async with serving(ext) as server, Client(server) as client:
        for offered in ("100", "101"):
            typed = {"name": "args", "value": offered}
            reply = await client.complete(types.PromptReference(name="pick"), typed)
            assert len(reply.completion.values) == 100


def ping(size=0, depth=1, *, id_last=False):
    """Python's SDK writes the id first, and TypeScript's last."""
    nested = "[" * (depth - 1) + "]" * (depth - 1)
    id, call = '"jsonrpc":"2.0","id":7', f'"method":"ping","params":{{"id":8,"x":{nested or 0}%s}}'
    frame = f"{{{call},{id}}}" if id_last else f"{{{id},{call}}}"
    return (frame % (" " * (size - len(frame) + 2))).encode()


@pytest.mark.parametrize("id_last", [False, True])
async def test_a_line_past_a_limit_gets_an_error_under_its_own_id(ext, monkeypatch, id_last):
    monkeypatch.setattr(stdio, "MAX_FRAME_BYTES", LIMIT)
    (ours, theirs), (replies, written) = (
        (os.fdopen(reading, "rb"), os.fdopen(writing, "wb", 0))
        for reading, writing in (os.pipe(), os.pipe())
    )
    with ours, replies, written:
        async with serving(ext) as server:
            lines = stdio.Lines(ours, written, lambda: None)
            running = asyncio.create_task(
                server.run(lines, lines, server.create_initialization_options())
            )

            async def code(**shape):
                theirs.write(ping(**shape, id_last=id_last) + b"\n")
                reply = json.loads(await asyncio.to_thread(replies.readline))
                assert reply["id"] == 7
                return reply.get("error", {}).get("code")

            with theirs:
                assert [await code(size=LIMIT), await code(size=LIMIT + 1)] == [None, -32600]
                assert [await code(depth=200), await code(depth=201)] == [None, -32700]
            await running


@contextlib.asynccontextmanager
async def over_http(ext):
    headers = {"Authorization": "Bearer token", "Content-Type": "application/json"}
    headers["Accept"] = "application/json, text/event-stream"
    url, ended = asyncio.Future(), asyncio.Event()
    async with serving(ext, shared=True) as server, asyncio.TaskGroup() as group:
        address = http.Address("127.0.0.1", 0, [], "token")
        group.create_task(http.serve(server, address, url.set_result, ended))
        async with httpx2.AsyncClient(base_url=await url, headers=headers, timeout=None) as client:
            yield client
        ended.set()


@contextlib.asynccontextmanager
async def person(web, mode):
    """An official client, whose person answers nothing until `answers` has something."""

    async def show(_, form):
        client.asked.set()
        return types.ElicitResult(action="accept", content={"answer": await client.answers.get()})

    transport = streamable_http_client(f"{web.base_url}/mcp", http_client=web)
    async with Client(transport, elicitation_callback=show, mode=mode) as official:
        client = SimpleNamespace(call=official.call_tool, asked=asyncio.Event())
        client.answers, client.prompt = asyncio.Queue(), official.get_prompt
        yield client


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_one_clients_question_holds_up_no_other_client_for_long(ext, monkeypatch, mode):
    async def asking(name):
        ada.asked.clear()
        call = asyncio.create_task(ada.call(name))
        await ada.asked.wait()
        return call

    async with over_http(ext) as web, person(web, mode) as ada, person(web, mode) as bob:
        approval = await asking("wipe")  # its body has not begun, so it need hold up nobody
        assert (await bob.call("look")).content[0].text == "read"
        ada.answers.put_nowait("Allow once")
        assert (await approval).content[0].text == "wiped"

        monkeypatch.setattr(exchange, "ABANDONED", 0.01)
        slow = await asking("plain")  # nobody waits, so it may take its time
        assert not (await asyncio.wait([slow], timeout=0.05))[0]
        ada.answers.put_nowait("Ada")
        assert (await slow).content[0].text == "Ada"

        for name in ("plain", "outer"):
            abandoned = await asking(name)
            assert (await bob.call("look")).content[0].text == "read"
            ada.answers.put_nowait("Ada")
            stopped, why = (await abandoned).content
            assert stopped.text.startswith("cancelled") and "unanswered" in why.text
            ada.answers = asyncio.Queue()


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_question_is_not_stopped_for_what_another_call_of_its_tool_holds_up(
    ext, monkeypatch, mode
):
    monkeypatch.setattr(exchange, "ABANDONED", 0.01)
    begun, may_end = threading.Event(), threading.Event()

    @ext.tool(effect="destructive")
    def deploy():
        begun.set()
        return may_end.wait(60) and "deployed"

    async with over_http(ext) as web, person(web, mode) as ada, person(web, mode) as bob:
        bob.answers.put_nowait("Allow once")
        running = asyncio.create_task(bob.call("deploy"))
        await asyncio.to_thread(begun.wait)
        waiting = asyncio.create_task(bob.call("look"))
        while not ext.lane.ahead_of("look"):
            await asyncio.sleep(0.01)
        thinking = asyncio.create_task(ada.call("deploy"))
        await ada.asked.wait()
        await asyncio.wait([thinking], timeout=0.05)
        may_end.set()
        ada.answers.put_nowait("Allow once")
        said = [each.content[0].text for each in await asyncio.gather(running, waiting, thinking)]
    assert said == ["deployed", "read", "deployed"]


async def test_a_question_is_stopped_for_a_plain_command_that_waits(ext, monkeypatch):
    monkeypatch.setattr(exchange, "ABANDONED", 0.01)
    async with over_http(ext) as web, person(web, "auto") as ada, person(web, "auto") as bob:
        abandoned = asyncio.create_task(ada.call("plain"))
        await ada.asked.wait()
        assert (await bob.prompt("pick")).messages
        ada.answers.put_nowait("Ada")
        assert (await abandoned).is_error


async def open_session(client):
    frame = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}
    return {"Mcp-Session-Id": (await client.post("/mcp", json=frame)).headers["Mcp-Session-Id"]}


async def test_a_body_past_the_limit_gets_413(ext, monkeypatch):
    monkeypatch.setattr(http, "MAX_FRAME_BYTES", LIMIT)
    async with over_http(ext) as client:
        session = await open_session(client)
        for size, status in ((LIMIT, 200), (LIMIT + 1, 413)):
            reply = await client.post("/mcp", content=ping(size), headers=session)
            assert reply.status_code == status


async def test_the_session_that_has_been_idle_longest_makes_way(ext, monkeypatch):
    monkeypatch.setattr(http, "MAX_IDLE_SESSIONS", 2)

    async def status(session):
        return (await client.post("/mcp", content=ping(), headers=session)).status_code

    async with over_http(ext) as client:
        listening = await open_session(client)
        async with client.stream("GET", "/mcp", headers=listening):
            used, unused = await open_session(client), await open_session(client)
            assert [await status(unused), await status(used)] == [200, 200]
            new = await open_session(client)
            assert [await status(each) for each in (listening, used, new, unused)] == [
                *(200, 200, 200),
                404,
            ]


async def test_a_hooks_payload_past_the_limit_is_denied(ext, monkeypatch, tmp_path):
    monkeypatch.setattr(channel, "MAX_PAYLOAD_BYTES", LIMIT)
    monkeypatch.chdir(tmp_path)
    Runtime([ext], host := AgentHost("claude", ["bash"], follows=False))
    payload = json.dumps({"tool_name": "Bash", "tool_input": {"command": "ls"}}).encode()

    async def answer(size):
        [name] = tmp_path.glob("[0-9]*.[0-9]*")
        reader, writer = await asyncio.open_unix_connection(name.name)
        with contextlib.closing(writer):
            writer.write(b"%b guard %d\n%b" % (PROTOCOL, size, payload.ljust(size)))
            return (await reader.read()).lstrip(b".")

    with channel.listening(tmp_path) as listener:
        async with channel.serving(listener, host):
            assert (await answer(LIMIT)).startswith(b"0{}")
            assert (await answer(LIMIT + 1)).startswith(b"2\nBlocked")
