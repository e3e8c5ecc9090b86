"""Rooms for an MCP client with no hooks: its calls overlap, and it says nothing of its prompts."""

import asyncio
import re
from types import SimpleNamespace

import pytest

from pillion import Extension
from pillion.bundled.rooms import Rooms, hooks
from pillion.rooms import Conversation
from pillion.testing import call


@pytest.fixture
def start(world, pillion_mcp):
    def start(*others):
        client = pillion_mcp(Rooms(), *others, flags={"tandry-conversation": "desk"})
        world.join(client)
        return client

    return start


def noticed(client):
    return "Call tandry_inbox" in client.call("tandry_members").text


def test_a_call_that_ends_beside_the_inbox_repeats_no_mail(world, start):
    other, read, ended = Extension("other"), asyncio.Event(), asyncio.Event()

    @other.tool
    async def beside():
        await read.wait()

    @other.on("tool_result")
    async def slow(event):
        if event.tool_name == "tandry_inbox":
            read.set()
            await ended.wait()

    @other.on("turn_end")
    async def note(event):
        if event.tool_results[0].tool_name == "beside":
            ended.set()

    me = start(other)
    world.peer.send("ada/me", "Once.")
    assert "Once." in me.start(call("tandry_inbox"), call("beside")).wait()[0].text
    assert "No unread mail" in me.call("tandry_inbox").text and me.errors == []


def test_mail_that_is_taken_back_during_another_read_is_not_passed_over(world, start, monkeypatch):
    other, asking, ended = Extension("other"), asyncio.Event(), asyncio.Event()
    inbox, first = Conversation.inbox, [True]

    @other.on("tool_result")
    async def cut(event):
        if event.tool_name == "tandry_inbox" and first and first.pop():
            await asking.wait()
            return {"content": [{"type": "text", "text": "Cut."}]}
        return None

    @other.on("turn_end")
    async def note(event):
        if asking.is_set():
            ended.set()

    async def overtaken(self, *, after, max_bytes):
        if after:
            asking.set()
            await ended.wait()
        return await inbox(self, after=after, max_bytes=max_bytes)

    me = start(other)
    for number in range(21):
        world.peer.send("ada/me", f"#{number}#")
    monkeypatch.setattr(Conversation, "inbox", overtaken)
    read = "".join(
        each.text for each in me.start(call("tandry_inbox"), call("tandry_inbox")).wait()
    )
    while "No unread mail" not in (text := me.call("tandry_inbox").text):
        read += text
    assert re.findall(r"#(\d+)#", read) == [str(number) for number in range(21)]


def test_a_reply_that_was_waited_for_stays_unread_since_the_client_may_have_gone(world, start):
    me = start()
    waiting = me.start(call("tandry_send", to="bob/peer", body="Well?", wait=60))
    [asked] = world.until(lambda: world.peer.inbox().messages)
    world.peer.send([], "Yes.", reply_to=asked.id)
    assert ">\nYes." in waiting.wait()[0].text
    assert 'repeat="true">\nYes.' in me.call("tandry_inbox").text


def test_news_of_expired_mail_comes_with_the_inbox_and_notices_go_on(world, start):
    me = start()
    mine = re.search(r"m_\w+", me.call("tandry_send", to="bob/peer", body="Old.").text)[0]
    world.do(world.hub.store.write(lambda tx: tx.write("UPDATE messages SET created_at = 1")))
    world.do(world.hub.sweep())
    told = "SELECT 1 FROM expired WHERE told = 1"
    world.until(lambda: world.do(world.hub.store.read(lambda tx: tx.all(told))))
    world.peer.send("ada/me", "New.")
    world.until(lambda: noticed(me))
    assert f"expired unread: {mine}" in me.call("tandry_inbox").text and me.errors == []


def test_a_minute_without_a_call_stands_for_a_prompt(world, start, monkeypatch):
    monkeypatch.setenv("TANDRY_WAKES", "1")
    monkeypatch.setattr(hooks, "time", clock := SimpleNamespace(monotonic=lambda: 0))
    me = start()
    for now, waits in ((0, True), (0, False), (59.9, False), (119.9, True)):
        clock.monotonic = lambda now=now: now
        sent = me.call("tandry_send", to="bob/peer", body=f"At {now}.", wait=0.001).text
        assert ("No reply within" in sent) == waits


def test_a_server_takes_up_the_link_that_another_took(world, start, monkeypatch):
    me, twin = start(), start()
    world.until(lambda: "Another process" in me.call("tandry_status").text)
    twin.close()
    monkeypatch.setattr(hooks, "PAUSE_SECONDS", 0)
    world.peer.send("ada/me", "Hello.")
    world.until(lambda: noticed(me))


def test_the_owner_is_told_of_a_secret_that_was_redacted(world, start):
    (keeper := Extension("keeper")).conceal("rooms-test-hunter2")
    me = start(keeper)
    sent = world.peer.send("ada/me", "It is rooms-test-hunter2.")
    assert "hunter2" not in me.call("tandry_inbox").text
    assert me.errors == [] and sent.id in me.notices[-1]
