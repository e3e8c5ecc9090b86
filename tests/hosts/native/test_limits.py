"""Each limit, just below and just above. A large one is scaled down."""

import asyncio
import base64
import io
import json

import PIL.Image
import pytest

from pillion import UsageError
from pillion.hosts.native.modes import attachments, rpc
from pillion.hosts.native.session.state import patiently
from pillion.hosts.native.terminal.history import PromptHistory
from pillion.sessions import Session
from pillion.testing import Reply, call


def test_an_attachment_may_be_as_large_as_the_limit(inside, monkeypatch):
    monkeypatch.setattr(attachments, "MAX_BYTES", 10)
    ready = inside()
    for size in (10, 11):
        (ready.cwd / str(size)).write_text("x" * size)
    assert "x" * 10 in ready.run("@10").stdout
    assert "is over" in ready.run("@11").stderr
    assert attachments.piped_text(io.BytesIO(b"x" * 10)) == "x" * 10
    with pytest.raises(UsageError, match="piped text is over"):
        attachments.piped_text(io.BytesIO(b"x" * 11))


async def test_a_handler_has_5_seconds_after_a_stop(monkeypatch):
    loop, now = asyncio.get_running_loop(), [0.0]
    monkeypatch.setattr(loop, "time", lambda: now[0])
    waiting = asyncio.create_task(patiently(asyncio.Event().wait()))
    for now[0], given_up in ((0, False), (4.99, False), (5.01, True)):
        for _ in range(10):
            await asyncio.sleep(0)
        assert waiting.done() == given_up
    assert isinstance(waiting.exception(), TimeoutError)
    monkeypatch.undo()


def test_only_what_a_provider_takes_is_attached(inside):
    ready = inside()
    PIL.Image.new("RGB", (4000, 10)).save(wide := ready.cwd / "misnamed.jpg", "PNG")
    (ready.cwd / "torn.png").write_bytes(wide.read_bytes()[:60])
    (ready.cwd / "a.zip").write_bytes(b"PK\0\0")
    assert "is damaged" in ready.run("@torn.png").stderr
    assert "neither text nor an image" in ready.run("@a.zip").stderr
    with pytest.raises(UsageError, match="is not text"):
        attachments.piped_text(io.BytesIO(wide.read_bytes()))
    ready.run("@misnamed.jpg")
    [request] = ready.model.requests
    kind, data = request["messages"][-1]["content"][-1]["image_url"]["url"].split(",")
    assert kind == "data:image/png;base64"
    assert PIL.Image.open(io.BytesIO(base64.b64decode(data))).size == (2000, 5)


def test_an_rpc_line_may_be_as_long_as_the_limit(monkeypatch):
    line = '{"id":"a\u2028b"}\n'.encode()
    monkeypatch.setattr(rpc, "MAX_LINE_BYTES", len(line))
    heard = []
    rpc.read_commands(io.BytesIO(line + b" " + line + line), heard.append)
    fits, over, after = heard
    assert fits == after == {"id": "a\u2028b"}
    assert "over the limit" in over


@pytest.mark.parametrize("faults", [3, 4])
def test_a_request_is_retried_three_times_at_a_bounded_pace(inside, settings, monkeypatch, faults):
    monkeypatch.setattr("pillion.hosts.native.session.recovery.MAX_DELAY_MS", 3)
    ready = inside(cwd=settings(retry={"baseDelayMs": 1}), args=["--approve"])
    ready.model.add(*[Reply(status=503, error="overloaded")] * faults)
    events = list(map(json.loads, ready.run("--mode", "json", "Go.").stdout.splitlines()))
    assert [event["delayMs"] for event in events if "delayMs" in event] == [1, 2, 3]
    assert [event["success"] for event in events if "success" in event] == [faults == 3]


def test_an_entry_that_could_not_be_read_back_is_not_stored(tmp_path):
    def nested(depth):
        return json.loads("[" * depth + "]" * depth)

    session = Session.create(tmp_path, tmp_path)
    entry = session.append("custom_message", customType="a", content="", details=nested(239))
    with pytest.raises(UsageError, match="240 deep"):
        session.append("custom", data=nested(240))
    with session.path.open("a") as file:
        print(json.dumps(entry | {"id": "deeper", "details": nested(240)}), file=file)
    again = Session.open(session.path)
    assert (again.entries, again.damaged) == ([entry], [3])
    assert again.context()[0].message.to_wire()["details"] == nested(239)


@pytest.mark.parametrize(
    ("count", "size", "complete"),
    [(256, 20, True), (257, 20, False), (4, 8192, True), (1, 8193, False), (5, 8192, False)],
)
def test_the_record_of_nested_calls_is_bounded(inside, extension, count, size, complete):
    source = f"""
        @ext.tool
        async def inner(a: str): ...

        @ext.tool
        async def outer(ctx: Context):
            for _ in range({count}):
                await ctx.execute_tool("inner", {{"a": "x" * ({size} - len('{{"a":""}}'))}})
    """
    ready = inside(extension(source))
    ready.model.add(call("outer"))
    events = map(json.loads, ready.run("--mode", "json", "Go.").stdout.splitlines())
    result = next(event["toolResults"][0] for event in events if event["type"] == "turn_end")
    record = result["nestedCalls"]
    assert (len(record["calls"]), record["complete"]) == (min(count, 256), complete)


def test_the_history_keeps_its_last_two_files(tmp_path):
    history = PromptHistory(tmp_path / "history.jsonl", save=True)
    longest = 2**20 - len('{"version": 1, "text": ""}\n')
    for text in ["a" * 600_000] * 2 + ["b" * longest] * 2 + ["c" * (longest + 1), "d"]:
        history.store_string(text)
    assert [text[0] for text in history.load_history_strings()] == ["d", "b", "b"]
