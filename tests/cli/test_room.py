import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pillion.hub import Settings, accounts, serve
from pillion.rooms import Client, Workspace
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


def start(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return asyncio.create_subprocess_exec(
        sys.executable, "-m", "pillion", "room", *arguments, **pipes
    )


async def room(*arguments, input=b"", ok=True):
    process = await start(*arguments)
    out, err = (text.decode() for text in await process.communicate(input))
    assert (process.returncode == 0) == ok and "Traceback" not in err, err
    return out if ok else err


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


async def test_a_login_shows_a_code_and_finishes_unaided(hub):
    assert "pillion room login" in await room("status", ok=False)
    login = await start("login")
    code = re.search(r"code (\S+) approved", (await login.stdout.readline()).decode())[1]
    await hub.store.write(lambda tx: accounts.decide_login(tx, code, "ada"))
    assert (await login.communicate())[0].decode() == f"Logged in to {hub.url} as ada.\n"
    assert await room("logout") == "Logged out.\n"


async def test_members_text_cannot_drive_the_terminal_or_forge_a_line(peer):
    await peer.send("ada/terminal", HOSTILE, meta={"file.1": HOSTILE})
    commands = (["members"], ["status"], ["tail", "--no-follow"], ["tail", "--no-follow", "--json"])
    outputs = await asyncio.gather(*(room(*command) for command in commands))
    for output in outputs:
        assert "ada/boss" in output and output.replace("\n", "").isprintable()
        assert not re.search("^2027-01-01 00:00:00", output, re.MULTILINE)
    assert json.loads(outputs[-1].splitlines()[-1])["body"] == HOSTILE


async def test_a_script_sends_its_stdin_and_waits_for_the_reply(peer):
    asking = asyncio.create_task(room("send", "bob/b", "--dm", "--wait", "60", input=b"Ready?"))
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
    tail = await start("tail", "-n2", "--json")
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
    errors = await asyncio.gather(
        room("send", "bob/nobody", "Hi.", ok=False),
        room("--conversation", "new", "send", "@room", "Hi.", ok=False),
        room("send", "bob/b", "Hi.", "--wait", "0.05", ok=False),
    )
    for error, step in zip(errors, ["room members", "room join", "was sent, but"], strict=True):
        assert step in error
