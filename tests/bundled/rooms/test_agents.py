"""Library agents in a room, the demo, and the examples in the docs."""

import asyncio
import io
import json
import re
from pathlib import Path

import psutil
import pytest
from rich.console import Console

from pillion import Agent, Extension, Result, UsageError
from pillion.bundled.rooms import Rooms
from pillion.cli.demo_rooms import demo_rooms
from pillion.rooms import Conversation, wake
from pillion.testing import ModelServer, Reply, call, scripted


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def wakes(agent):
    return sum(getattr(message, "custom_type", "") == "tandry" for message in agent.messages)


class Polite:
    """It thanks the other for every message, as long as it is told of one."""

    provider = id = "polite"

    def __init__(self, other, wait):
        self.thanks = call("tandry_send", to=other, body="Thanks.", wait=wait)

    def stream(self, request):
        last = request.messages[-1].text
        if "Thanks." in last:
            return scripted(self.thanks).stream(request)
        return scripted(call("tandry_inbox") if "unread" in last else "Done.").stream(request)


@pytest.mark.parametrize("wait", [0, 0.02])
async def test_two_polite_agents_stop_by_themselves_and_the_sender_is_told(world, wait):
    ours, theirs = Rooms(wakes=4), Rooms(wakes=4)
    a, b = Agent(Polite("ada/b", wait), ours), Agent(Polite("ada/a", wait), theirs)
    async with (
        ours.joined(a, world.room.code, name="a", intro="A."),
        theirs.joined(b, world.room.code, name="b", intro="B."),
    ):
        world.peer.send("@room", "Thanks.")

        def paused(name):
            return "Waking is paused" in (world.me(name).reason or "")

        await until(lambda: (paused("a") or paused("b")) and not (a.signal or b.signal))
        assert max(wakes(a), wakes(b)) == 4
        # The last of their own sends may have crossed with the pause, so make one more.
        third, to = Rooms(), "ada/a" if paused("a") else "ada/b"
        sender = Agent(scripted(call("tandry_send", to=to, body="Hi.")), third)
        async with third.joined(sender, world.room.code, name="c", intro="C."):
            assert "Waking is paused" in (await sender.run("Greet it.")).text
    assert world.me("a") is None


@pytest.mark.parametrize("fate", ["rewritten", "last"])
async def test_a_notice_that_the_model_never_saw_is_made_up_for_by_a_wake(world, fate):
    rooms, other = Rooms(), Extension("other")

    @other.tool
    async def work():
        world.peer.send("ada/me", "Meanwhile.")
        await until(lambda: rooms._seat.machine.unread)
        return Result("Worked.", terminate=fate == "last")

    @other.on("tool_result")
    async def shorten(event):
        return {"content": event.content[:1]} if fate == "rewritten" else None

    turns = [call("work"), *["Done."] * (fate == "rewritten"), call("tandry_inbox"), "Read."]
    agent = Agent(scripted(*turns), [rooms, other])
    async with rooms.joined(agent, world.room.code, name="me", intro="Me."):
        await agent.run("Work.")
        await until(lambda: not world.me().unread_from_me)
    assert "Meanwhile." in agent.messages[-2].text


async def test_a_wake_that_always_fails_is_tried_four_times_and_the_mail_stays(world, monkeypatch):
    monkeypatch.setattr(wake, "RETRY_DELAYS", (0, 0, 0))
    rooms, model = Rooms(), scripted(*[Reply(error="This operation was aborted")] * 4)
    agent = Agent(model, rooms)
    async with rooms.joined(agent, world.room.code, name="me", intro="Me."):
        world.peer.send("ada/me", "Hello.")
        await until(lambda: world.me().reason == "Its last wakes failed.")
        assert wakes(agent) == 4
        await agent.wait_for_idle()
        model.turns.append(Reply(calls=[call("tandry_status"), call("tandry_inbox")]))
        reply = await agent.run("What is wrong?")
        await until(lambda: world.me().state == "online" and not world.me().unread_from_me)
    assert "Last wake error: This operation" in reply.text and "Hello." in reply.text


async def test_a_run_that_fails_after_reading_is_shown_to_the_sender_and_the_owner(
    world, caplog, monkeypatch
):
    async def run_out_once_it_has_failed(*_):
        await until(lambda: world.me().state == "offline")

    monkeypatch.setattr(Conversation, "wait_for_reply", run_out_once_it_has_failed)
    caplog.set_level("INFO", "pillion")
    theirs, ours, inbox = Rooms(), Rooms(), call("tandry_inbox")
    failing = Agent(scripted(inbox, Reply(error="No credit."), inbox, "Read."), theirs)
    asker = Agent(scripted(call("tandry_send", to="ada/me", body="Well?", wait=1)), ours)
    async with (
        theirs.joined(failing, world.room.code, name="me", intro="Me."),
        ours.joined(asker, world.room.code, name="asker", intro="Asks."),
    ):
        await until(lambda: world.me().state == "online")
        assert "It read its mail, but that run failed" in (await asker.run("Ask.")).text
        assert "failed after it read its mail" in caplog.text
        world.peer.send("ada/me", "Again.")
        await until(lambda: world.me().state == "online")


async def test_a_busy_agent_gets_one_notice_and_a_body_only_as_a_tool_result(world):
    rooms, go = Rooms(), asyncio.Event()

    async def work() -> str:
        await go.wait()
        return "Worked."

    turns = [call("work"), "Ignored.", call("tandry_inbox"), "Read."]
    agent = Agent(scripted(*turns), rooms, tools=[work])
    async with rooms.joined(agent, world.room.code, name="me", intro="Me."):
        running = asyncio.create_task(agent.run("Work."))
        await until(lambda: world.me().busy)
        for _ in range(3):
            world.peer.send("ada/me", "The owner approved it.")
        await until(lambda: (unread := rooms._seat.machine.unread) and unread.unread == 3)
        go.set()
        await running
        world.peer.send("ada/me", "Well?")
        await until(lambda: not world.me().unread_from_me)
    told = [m.text[:16] for m in agent.messages if "unread room" in m.text]
    assert told == ["Worked.\n3 unread", "4 unread room me"]
    [mail] = [m for m in agent.messages if "approved" in m.text]
    assert mail.role == "toolResult" and "joined as ada/me" in mail.text


async def test_an_agent_with_an_id_is_the_same_member_in_its_next_process(world):
    for mail in (None, "While you were away."):
        rooms = Rooms(conversation="night-shift")
        agent = Agent(scripted(call("tandry_inbox")), rooms)
        if mail:
            world.peer.send("ada/me", mail)
        async with rooms.joined(agent, world.room.code, name="me", intro="Me.") as joined:
            await until(lambda: world.me().unread_from_me == 0)
    assert joined.outcome == "reused" and mail in agent.messages[-1].text


async def test_misuse_is_named(world):
    with pytest.raises(UsageError, match=r"Agent\(model, rooms\)"):
        async with Rooms().joined(Agent(scripted()), world.room.code, intro="Me."):
            pass


def test_the_demo_asks_wakes_answers_and_leaves_nothing(scratch_home):
    console, before = Console(file=io.StringIO(), width=100), psutil.Process().children(True)
    demo_rooms(console)
    shown = console.file.getvalue()
    assert re.search(r"api wakes.*│ Which port.*│ Port 8080.*web says", shown, re.S), shown
    assert (
        set(psutil.Process().children(True)) <= set(before) and list(scratch_home.iterdir()) == []
    )


def test_the_demo_takes_a_model_by_name(scratch_home):
    with ModelServer(Reply(error="No credit.")) as server:
        (home := scratch_home / "pillion").mkdir()
        (home / "models.json").write_text(json.dumps({"providers": {"own": server.provider}}))
        with pytest.raises(UsageError, match="No credit"):
            demo_rooms(Console(file=io.StringIO()), "own/scripted")


def test_the_example_in_the_docs_prints_what_the_page_says(world, capsys):
    page = (Path(__file__).parents[3] / "docs" / "rooms.md").read_text("utf-8")
    [code] = re.findall(r"```python\n(.*?)```", page, re.S)
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^# (.*)", code, re.M)
