"""Mounts, rooms and the example in the docs, for a client with no hooks."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from pillion.bundled.rooms import Rooms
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


def test_mail_is_noticed_in_a_result_and_its_batch_can_be_replayed(
    server, pillion, pillion_mcp, monkeypatch, here
):
    monkeypatch.setenv(
        "TANDRY_TOKEN", pillion("hub", "token", "ada", "--db", here / "db").stdout.strip()
    )
    monkeypatch.setenv("TANDRY_HUB", server("hub", "--port", "0", "--db", here / "db"))
    reader, writer = pillion_mcp(Rooms()), pillion_mcp(Rooms())
    code = re.search(r"code (\S+)\.", reader.call("tandry_new_room", name="work").text)[1]
    for host, name in ((reader, "reader"), (writer, "writer")):
        host.call("tandry_join", room=code, intro="Here.", name=name)
    writer.call("tandry_send", to="ada/reader", body="a letter")
    reader.wait_for(lambda: "Call tandry_inbox" in reader.call("tandry_members").text)
    assert "a letter" in reader.call("tandry_inbox").text
    assert "a letter" not in reader.call("tandry_inbox").text
    assert "a letter" in reader.call("tandry_inbox", replay=True).text


def test_the_example_in_the_docs(pillion_mcp, write_extension):
    page = (Path(__file__).parents[3] / "docs" / "mcp.md").read_text("utf-8")
    source, test = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    path = write_extension(source, "tracker.py")
    exec(test.replace('"tracker.py"', repr(str(path))), scope := {})
    scope["test_closing_needs_a_yes"](pillion_mcp)
