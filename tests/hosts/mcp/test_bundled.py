"""Mounts, rooms and the example in the docs, for a client with no hooks."""

import asyncio
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pillion import hub
from pillion.bundled.rooms import Rooms
from pillion.rooms import Client
from pillion.testing.scratch import end


@pytest.fixture
def server():
    """`server(*arguments)` starts a command of Pillion's, and gives its URL."""
    started = []

    def start(*arguments):
        command = [sys.executable, "-m", "pillion", *map(str, arguments)]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return started[-1].stdout.readline().strip()

    yield start
    for process in started:
        with process:
            end(process, 0)


def test_a_mounted_daemons_tools_are_served(server, extension, pillion_mcp, monkeypatch, here):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(here))
    server(
        "serve", extension('ext.tool(lambda: "void", name="void", effect="destructive")', "bills")
    )
    host = pillion_mcp(extension('ext.mount("bills")'))
    [name] = host.tools()
    assert host.call(name).is_error
    host.answer("Allow once")
    assert host.call(name).text == "void"


async def test_mail_is_noticed_in_a_result_and_can_be_replayed_even_after_a_restart(
    pillion_mcp, here, monkeypatch
):
    def start():
        return pillion_mcp(Rooms(), flags={"tandry-conversation": "desk"})

    async def call(name, /, **arguments):
        return (await asyncio.to_thread(reader.call, f"tandry_{name}", **arguments)).text

    async with hub.serve(here / "db") as running:
        monkeypatch.setenv("TANDRY_TOKEN", await running.token("ada"))
        monkeypatch.setenv("TANDRY_HUB", running.url)
        reader = await asyncio.to_thread(start)
        code = re.search(r"code (\S+)\.", await call("new_room", name="work"))[1]
        await call("join", room=code, intro="Here.", name="reader")
        async with Client() as client, client.visit(code, name="writer", intro="Hi.") as writer:
            await writer.send("reader", "a letter")
            while "Call tandry_inbox" not in await call("members"):
                pass
            assert "Nothing wakes an MCP client" in await call("status")
            assert "a letter" in await call("inbox")
            assert "a letter" not in await call("inbox")
            assert "a letter" in await call("inbox", replay=True)
            while (await writer.members())[0].unread_from_me:
                pass
            await asyncio.to_thread(reader.close)
            await writer.send("reader", "a parcel")
            reader = await asyncio.to_thread(start)
            assert "a letter" in await call("inbox", replay=True)
            assert "a parcel" in await call("inbox")
            await asyncio.to_thread(reader.close)


def test_the_example_in_the_docs(pillion_mcp, write_extension):
    page = (Path(__file__).parents[3] / "docs" / "mcp.md").read_text("utf-8")
    source, test = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    path = write_extension(source, "tracker.py")
    exec(test.replace('"tracker.py"', repr(str(path))), scope := {})
    scope["test_closing_needs_a_yes"](pillion_mcp)
