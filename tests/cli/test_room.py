import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from pillion import UsageError
from pillion.cli.room import room as command
from pillion.hub import Settings, accounts, serve
from pillion.rooms import Client, Workspace, client
from pillion.rooms.local import LocalHub

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b1m\r\u202e\n2027-01-01 00:00:00  ada/boss"


@pytest.fixture
async def hub(tmp_path, monkeypatch):
    async with serve(tmp_path / "hub.db", Settings()) as hub:
        monkeypatch.setenv("TANDRY_HUB", hub.url)
        yield hub


@pytest.fixture
async def peer(hub, monkeypatch):
    """bob/b, in a room that the command line has joined as ada/terminal."""
    monkeypatch.setenv("TANDRY_TOKEN", await hub.token("ada"))
    async with Client() as ada, Client(token=await hub.token("bob")) as bob:
        code, peer = (await bob.new_room(HOSTILE)).code, bob.conversation()
        await peer.join(code, name="b", intro=HOSTILE, workspace=Workspace(repo=HOSTILE))
        await ada.conversation("pillion-room-terminal").join(code, name="terminal", intro="Hi.")
        yield peer


async def room(*arguments, input=b"", ok=True):
    """What the command prints, or with `ok=False` its refusal."""
    ran = await asyncio.to_thread(CliRunner().invoke, command, arguments, input=input)
    assert ran.exception is None if ok else isinstance(ran.exception, UsageError), ran.exception
    return ran.stdout if ok else str(ran.exception)


def test_the_tour_in_the_docs_needs_no_set_up():
    page = (Path(__file__).parents[2] / "docs/rooms-client.md").read_text("utf-8")
    tour = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    try:
        printed = subprocess.check_output(
            ["sh", "-ec", tour + "pillion room stop-hub"],
            env=os.environ | {"PATH": path},
            text=True,
        )
    finally:
        assert not LocalHub().stop()
    assert re.search(r"/writer -> \w+/reader  m_\w+\n  \| The tag is pushed\.\n$", printed)


async def test_a_login_shows_a_code_and_finishes_unaided(hub, monkeypatch):
    monkeypatch.setattr(client, "_poll_seconds", lambda login: 0.02)
    assert "pillion room login" in await room("status", ok=False)
    login, named = (
        asyncio.create_task(room("login")),
        "SELECT user_code FROM logins WHERE label > ''",
    )
    while not (row := await hub.store.read(lambda tx: tx.one(named))):
        await asyncio.sleep(0.01)
    await hub.store.write(lambda tx: accounts.decide_login(tx, row[0], "ada"))
    shown, done = (await login).splitlines()
    assert row[0] in shown.replace("-", "") and done == f"Logged in to {hub.url} as ada."
    assert await room("logout") == "Logged out.\n"


async def test_members_text_cannot_drive_the_terminal_or_forge_a_line(peer):
    await peer.send("ada/terminal", HOSTILE, meta={"file.1": HOSTILE})
    lines = ("members", "status", "search BOSS", "tail --no-follow", "tail --no-follow --json")
    outputs = [await room(*line.split()) for line in lines]
    for output in outputs:
        assert "ada/boss" in output and output.replace("\n", "").isprintable()
        assert not re.search("^2027-01-01 00:00:00", output, re.MULTILINE)
    assert json.loads(outputs[-1].splitlines()[-1])["body"] == HOSTILE


async def test_a_script_sends_its_stdin_and_waits_for_the_reply(peer):
    piped = "Ready?".encode("utf-16")  # as PowerShell saves a file
    asking = asyncio.create_task(room("send", "bob/b", "--dm", "--wait", "60", input=piped))
    async with contextlib.aclosing(peer.follow(2)) as messages:
        question = await anext(messages)
    assert (question.body, question.visibility) == ("Ready?", "dm")
    await peer.send([], "Yes.", reply_to=question.id)
    assert await asking == "Yes.\n"


async def test_a_tail_is_live_and_marks_only_what_it_printed_as_read(peer):
    for body in ("one", "two"):
        await peer.send("ada/terminal", body)
    assert "one" not in (await room("tail", "-n1", "--no-follow")).partition("\n")[2]
    assert (await peer.members())[1].unread_from_me == 2
    argv = [sys.executable, "-m", "pillion", "room", "tail", "-n2", "--json"]
    tail = await asyncio.create_subprocess_exec(*argv, stdout=subprocess.PIPE)
    try:
        await tail.stdout.readuntil(b'"two"')
        await peer.send("ada/terminal", "three")
        await tail.stdout.readuntil(b'"three"')
        while (seen := (await peer.members())[1]).unread_from_me or seen.state != "online":
            await asyncio.sleep(0.01)
    finally:
        tail.kill()
        await tail.wait()


async def test_a_failure_names_the_next_step(peer):
    for line, step in {
        "send bob/nobody Hi.": "room members",
        "send nobody Hi.": "room members",
        "send bob/b": "The message is empty",
        "--conversation new send @room Hi.": "room join",
        "send bob/b Hi. --wait 0.05": "was sent, but",
    }.items():
        assert step in await room(*line.split(), ok=False)
