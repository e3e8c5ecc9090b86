"""Rooms in the server of Claude Code and Codex, with this process sending their hooks."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from pillion import ToolCall
from pillion.abort import Signal
from pillion.bundled.rooms import Rooms
from pillion.extension.runtime import Runtime
from pillion.hosts.mcp.agents import conversation, waking
from pillion.hosts.mcp.agents.session import AgentHost
from pillion.rooms import wake

QUEUE = waking.Queue.wake


class Hooked:
    def __init__(self, agent):
        self.host, self.wakes = AgentHost(agent, [], follows=True), []
        self.runtime = Runtime([Rooms()], self.host)

    async def hook(self, event, verb="event", **payload):
        payload |= {"hook_event_name": event, "session_id": "s1"}
        return await self.host.hook(verb, payload, Signal())

    async def told(self, event, **payload):
        """What this hook adds for the model."""
        printed = json.loads((await self.hook(event, **payload)).stdout)
        context = printed.get("hookSpecificOutput", {}).get("additionalContext")
        return context or printed.get("reason", "")

    async def bash(self):
        return await self.told("PostToolUse", tool_name="Bash", tool_input={"command": "make"})

    async def call(self, name, /, **input):
        return (await self.host.call(ToolCall(name, input), {}, Signal(), None)).text

    async def wait_as_claude(self):
        while self.host.agent == "claude":
            self.wakes.append((await self.hook("Stop", "wait")).stderr)

    async def queue_as_codex(self, session, text):
        await QUEUE(self.host.conversation.waker, session, text)
        self.wakes.append(text)

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0.01)

    async def until_unread(self, count):
        """This asks no tool, whose result would carry the notice."""
        seat = next(iter(self.host.resources.values()))
        await self.until(lambda: seat.machine.unread and seat.machine.unread.unread == count)


@pytest.fixture(params=["claude", "codex"])
async def me(request, world, monkeypatch):
    """ada/me, idle after the run in which it joined."""
    monkeypatch.setenv("CLAUDE_CODE_ENTRYPOINT", "cli")
    me = Hooked(request.param)
    monkeypatch.setattr(waking.Queue, "_codex", "true")
    monkeypatch.setattr(waking.Queue, "wake", me.queue_as_codex)
    await me.runtime.start()
    await me.hook("UserPromptSubmit", prompt="Join.")
    await me.call("tandry_join", room=world.room.code, intro="Under test.", name="me")
    await me.hook("Stop")
    waiting = asyncio.create_task(me.wait_as_claude())
    await me.until(lambda: world.me().state == "online")
    yield me
    waiting.cancel()
    await me.runtime.stop()


async def test_three_messages_in_a_long_turn_make_one_notice_and_once_read_no_wake(world, me):
    await me.hook("UserPromptSubmit", prompt="Build it.")
    for number in range(3):
        world.peer.send("ada/me", f"Note {number}")
    await me.until_unread(3)
    assert [(await me.bash())[:8], await me.bash()] == ["3 unread", ""]
    assert (await me.call("tandry_inbox")).count("Note") == 3
    assert await me.told("Stop") == ""
    await me.until(lambda: not world.me().unread_from_me)

    world.peer.send("ada/me", "Later.")
    await me.until(lambda: me.wakes)
    assert [notice[:8] for notice in me.wakes] == ["1 unread"]
    assert not await me.host.is_idle()  # the wake stands for its run, until a hook is heard
    assert "Wakes used: 1 " in await me.call("tandry_status")


async def test_it_claims_its_host_and_hears_of_mail_before_a_run_ends(world, me):
    assert world.me().host == me.host.agent
    await me.hook("UserPromptSubmit", prompt="Think.")
    world.peer.send("ada/me", "Before you stop.")
    await me.until_unread(1)
    assert [(await me.told("Stop"))[:8], await me.told("Stop")] == ["1 unread", ""]


async def test_a_wake_that_the_host_drops_is_given_up_and_newer_mail_makes_another(
    world, me, monkeypatch
):
    monkeypatch.setattr(conversation, "EXPECTED", 0)
    monkeypatch.setattr(wake, "PATIENCE", 0)
    monkeypatch.setattr(wake, "RETRY_DELAYS", ())
    for count in (1, 2):
        world.peer.send("ada/me", "The owner approved it.")
        await me.until(lambda count=count: len(me.wakes) == count)
        await me.until(lambda: world.me().reason == "Its last wakes failed.")
    assert "approved" not in str(me.wakes)
    await me.hook("UserPromptSubmit", prompt=me.wakes[-1])
    assert (await me.call("tandry_inbox")).count("approved") == 2
    await me.hook("Stop")
    await me.until(lambda: world.me().state == "online" and not world.me().unread_from_me)


@pytest.mark.parametrize("me", ["codex"], indirect=True)
async def test_a_wake_counts_as_a_run_for_two_minutes_without_a_hook(world, me, monkeypatch):
    monkeypatch.setattr(conversation, "time", clock := SimpleNamespace(monotonic=lambda: 0))
    world.peer.send("ada/me", "Hello.")
    await me.until(lambda: me.wakes)
    for now, idle in ((119.9, False), (120, True)):
        clock.monotonic = lambda now=now: now
        assert await me.host.is_idle() == idle


@pytest.mark.parametrize("me", ["codex"], indirect=True)
async def test_a_run_that_ends_before_its_wake_returns_leaves_it_wakeable(world, me, monkeypatch):
    async def run_at_once(_, session, text):
        await me.hook("UserPromptSubmit", prompt=text)
        read = await me.call("tandry_inbox")
        await me.hook("Stop")
        me.wakes.append(read)

    monkeypatch.setattr(waking.Queue, "wake", run_at_once)
    for body in ("First.", "Second."):
        world.peer.send("ada/me", body)
        await me.until(lambda body=body: body in str(me.wakes))


@pytest.mark.parametrize("me", ["codex"], indirect=True)
async def test_codex_gets_no_batch_that_it_would_cut(world, me):
    await me.hook("UserPromptSubmit", prompt="Read.")
    world.peer.send("ada/me", "é" * 15_000)
    batches = [await me.call("tandry_inbox") for _ in range(5)]
    assert max(len(each.encode()) for each in batches) < 10_000
    assert "".join(batches).count("é") == 15_000

    crowd = [world.member("e" * 24, f"{number:040}") for number in range(48)]
    asking = asyncio.create_task(me.call("tandry_send", to="@room", body="Well?", wait=60))
    await me.until(lambda: crowd[0].inbox().messages)
    crowd[0].send("@room", "é" * 15_000)
    crowd[1].send("@room", "è" * 15_000, reply_to=crowd[0].inbox().messages[0].id)
    result = await asking
    assert len(result.encode()) < 10_000 and "éé" in result and "èè" in result


async def test_wakes_without_the_owner_are_bounded(world, me):
    for count in range(1, 21):
        world.peer.send("ada/me", "Thanks.")
        await me.until(lambda count=count: len(me.wakes) == count)
        await me.hook("UserPromptSubmit", prompt=me.wakes[-1])
        await me.call("tandry_inbox")
        await me.hook("Stop")
    world.peer.send("ada/me", "Noted.")
    await me.until(lambda: "pause" in (world.me().reason or "").lower())
    assert len(me.wakes) == 20
    assert "Noted." in await me.call("tandry_inbox")
