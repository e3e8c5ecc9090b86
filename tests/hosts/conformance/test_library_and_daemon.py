"""The same rules where no driver reaches: in an `Agent`, and across a daemon's wire to one."""

import asyncio
import contextlib
import json
import runpy
from pathlib import Path

import pytest

from pillion import Agent, Extension
from pillion.extension.loader import load
from pillion.extension.mounts import connection
from pillion.testing import Call, Reply, call, scripted

HERE = Path(__file__).parent
FILING = runpy.run_path(str(HERE / "test_arguments.py"))["FILING"]
serving = runpy.run_path(str(HERE.parent / "daemon" / "threaded.py"))["serving"]


@pytest.fixture(params=["library", "daemon"])
def play(request, extension, monkeypatch):
    """`play(source, *turns)` gives the tools of each request, and the results."""
    for name in ("PATIENCE", "FIRST_PATIENCE"):
        monkeypatch.setattr(connection, name, 60)

    def run(source, *turns):
        path, model = extension(source), scripted(*turns, "Done.")
        with serving(path) if request.param == "daemon" else contextlib.nullcontext() as url:
            ext = Extension("near") if url else load(str(path))[0]
            if url:
                ext.mount(path.stem)
            asyncio.run((agent := Agent(model, ext)).run("Go."))
        tools = [{tool.name: tool.parameters for tool in each.tools} for each in model.requests]
        return tools, [message for message in agent.messages if message.role == "toolResult"]

    return run


def test_schemas_and_names_suit_every_provider_and_stay_the_same(play):
    (tools, again), _ = play(FILING, call("pay", amount=1))
    assert "$ref" not in json.dumps(tools)
    assert tools["file"]["required"] == ["kind", "owner"]
    assert tools["file"]["properties"]["cursor"] == {"type": "string"}
    assert "codes_check" in tools and max(map(len, tools)) == 48
    assert json.dumps(tools) == json.dumps(again) == json.dumps(play(FILING)[0][0])


def test_slips_are_undone_and_a_refusal_quotes_no_value(play, caplog):
    calls = [
        call("file", kind="bug", owner='{"name": "Ada"}', cursor=None),
        call("file", kind="bug", owner='{"age": "s3cret"}'),
        call("login", pin="s3cret-pin", token="s3cret"),
    ]
    _, (filed, nested, missing) = results = play(FILING, calls)
    assert filed.text == "(<Kind.BUG: 'bug'>, Person(name='Ada', age=30), None, 20)"
    assert "owner" in nested.text and "user" in missing.text
    assert "s3cret" not in repr(results) + caplog.text


def test_text_arrives_whole_and_well_formed_within_a_bound(play):
    source = """
        ext.tool(lambda text, times=1: text * times, name="say", effect="read")
        ext.tool(lambda text: len(text), name="measure", effect="read")
        ext.tool(lambda: "x\\ud83d", name="broken", effect="read")
    """
    calls = [call("say", text="a\u2028b"), call("measure", text="y" * 2_000_000), call("broken")]
    _, (*small, long) = play(source, [*calls, call("say", text="é", times=2_500_000)])
    assert [result.text for result in small] == ["a\u2028b", "2000000", "x\ufffd"]
    assert len(long.text.encode()) <= 16_384 and "omitted" in long.text
    assert len(json.dumps(long.details, ensure_ascii=False).encode()) < 33_500


def test_a_guard_that_raises_or_hangs_blocks_and_is_named(play, notes):
    source = """
        for name in ("raises", "hangs"):
            ext.tool(lambda: note("ran"), name=name)

        @ext.guard("raises")
        def moody():
            raise KeyError

        @ext.guard("hangs", timeout=0.05)
        async def moody_too():
            await asyncio.Event().wait()
    """
    _, results = play(source, [call("raises"), call("hangs")])
    assert [result.is_error and "moody" in result.text for result in results] == [True, True]
    assert notes() == []


@pytest.mark.parametrize("play", ["library"], indirect=True)
def test_a_deferred_tool_is_not_declared_and_a_cut_off_reply_runs_no_call(play, notes):
    source = """
        ext.tool(lambda text: note(text), name="save")
        ext.tool(lambda: None, name="rare", exposure="deferred")
    """
    calls = [call("save", text="whole"), Call("save", '{"text": "ha')]
    tools, results = play(source, Reply(calls=calls, stop_reason="length"))
    assert list(tools[0]) == ["save"]
    assert ["token limit" in result.text for result in results] == [True, True]
    assert notes() == []


@pytest.mark.parametrize("play", ["library"], indirect=True)
def test_a_repeat_after_an_unknown_outcome_does_not_run_again(play, notes):
    source = """
        @ext.tool(effect="local-write", idempotency="keyed", timeout=0.05)
        async def charge():
            note("charged")
            await asyncio.Event().wait()
    """
    _, results = play(source, call("charge"), call("charge"))
    assert ["unknown" in result.text for result in results] == [True, True]
    assert notes() == ["charged"]
