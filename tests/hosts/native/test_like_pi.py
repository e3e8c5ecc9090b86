"""Each test does the same on real Pi and on `pillion run`, and compares what they report."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest

from pillion.testing import Reply, call

QUICK = {"retry": {"baseDelayMs": 1}, "compaction": {"keepRecentTokens": 30}}
SPY = """
    from pillion.events import EVENTS

    for name in EVENTS.keys() - {"ui_prompt_start", "ui_prompt_end"}:
        ext.on(name, lambda event: note(event.type))

    @ext.tool
    async def inner(ctx: Context, password: str = ""):
        await ctx.append_entry("seen", 1)
        return "inside"

    @ext.tool
    async def outer(ctx: Context):
        await ctx.execute_tool("missing")
        return (await ctx.execute_tool("inner", {"password": "s3cret-word"})).text
"""


def outline(host):
    """The events less their texts, ids and times. A streamed piece counts once."""

    def brief(event):
        message, step = event.get("message"), event.get("assistantMessageEvent", {})
        about = [message["role"], message.get("customType")] if isinstance(message, dict) else []
        keys = ("willRetry", "aborted", "reason", "attempt", "success", "steering", "followUp")
        kind = event.get("entry", {}).get("type")
        return [event["type"], step.get("type"), *about, kind, *(event.get(key) for key in keys)]

    events = [e for e in host.events if e["type"] not in ("response", "extension_ui_request")]
    return [each for each, _ in itertools.groupby(map(brief, events))]


def stored(host):
    entries = host.request("get_entries")["entries"]
    return [(e["type"], e.get("message", {}).get("role"), e.get("customType")) for e in entries]


def fields(host):
    records = [e.get("assistantMessageEvent", e) for e in host.events]
    named = {r["type"]: r.keys() - {"durationMs", "timestamp"} for r in records}
    asked = ("get_state", "get_session_stats", "get_tree", "get_fork_messages")
    return named | {name: set(host.request(name)) for name in asked}


@pytest.fixture
def both(pi, pillion_run, new_session, latest_pi_path, extension, settings, here, notes):
    """Play a scene on each host. Their events, entries and handlers' notes must be the same."""

    def hosts(source, launch):
        for start, program in [(pi, latest_pi_path), (pillion_run, None)]:
            (here / "notes").unlink(missing_ok=True)
            if launch:
                yield (host := start(extension(source), cwd=settings(**QUICK), args=["--approve"]))
                host.close()
            else:
                yield new_session(source, program)

    def compare(source, scene, *, launch=False):
        seen = []
        for host in hosts(source, launch):
            value = scene(host)
            noted = [each for each, _ in itertools.groupby(notes())]
            seen.append((outline(host), stored(host), noted, value))
        for ours, theirs in zip(seen[1], seen[0], strict=True):
            assert ours == theirs
        return value

    return compare


def test_a_run_with_nested_calls_has_pis_events_fields_and_order(both):
    def scene(host):
        host.model.add(call("outer"), Reply(thinking="Hm.", text="Done."))
        assert host.prompt("Go.") == "Done."
        result = next(e["message"] for e in host.entries() if "nestedCalls" in e.get("message", ()))
        calls = result["nestedCalls"]["calls"]
        return [(c["id"][-2:], c["name"], c["status"], c["arguments"]) for c in calls], fields(host)

    assert both(SPY, scene, launch=True)[0] == [
        ("/1", "missing", "error", {}),
        ("/2", "inner", "ok", {"password": "[REDACTED]"}),
    ]


def test_a_passing_fault_is_retried_an_overflow_compacted_and_a_lasting_fault_given_up(both):
    def scene(host):
        busy = Reply(status=503, error="overloaded")
        host.model.add(busy, busy, "At last.", *[busy] * 4, Reply(status=401, error="no key"))
        assert [host.prompt(text) for text in ("One.", "Two.", "Three.")] == ["At last."] * 3
        assert len(host.model.requests) == 8

        full = Reply(status=400, error="This model's maximum context length is 8192 tokens")
        host.model.add(full, *["The gist."] * 3)  # Pi may summarise in two requests
        assert host.prompt("Four. " * 40) == "The gist."
        return "The gist." in json.dumps(host.model.requests[-1])

    assert both(SPY, scene, launch=True)


SENDER = """
    async def send(ctx, row):
        deliver_as, wake = row.split()
        wake = {"wake": True, "quiet": False, "default": None}[wake]
        await ctx.send_message(row, f"<{row}>", deliver_as=deliver_as, trigger_turn=wake)

    @ext.command("idle")
    async def idle(args: str, ctx: Context):
        await send(ctx, args)

    @ext.tool
    async def busy(rows: list[str], ctx: Context):
        for row in rows:
            await send(ctx, row)
"""
ROWS = [
    " ".join(row)
    for row in itertools.product(["steer", "followUp", "nextTurn"], ["default", "wake", "quiet"])
]


def first_seen(host):
    """For each row, the number of the first request that held its message."""
    requests = [json.dumps(request) for request in host.model.requests]
    return {row: next(n for n, r in enumerate(requests) if f"<{row}>" in r) for row in ROWS}


def test_each_way_to_send_a_message_while_idle(both):
    def scene(host):
        host.model.add(*["Noted."] * 9)
        for row in ROWS:
            host.command(f"/idle {row}")
            host.wait_for(lambda: not host.request("get_state")["isStreaming"])
        host.prompt("Well?")
        return first_seen(host)

    assert list(both(SENDER, scene).values()) == [0, 0, 1, 1, 1, 2, 2, 2, 2]


def test_each_way_to_send_a_message_during_a_run(both):
    def scene(host):
        host.model.add(call("busy", rows=ROWS), *["Noted."] * 9)
        host.prompt("Go.")
        host.prompt("Well?")
        return first_seen(host)

    assert list(both(SENDER, scene).values()) == [1, 2, 1, 3, 4, 1, 5, 5, 5]


def test_queued_prompts_wait_their_turn_and_outlast_a_stop(both):
    def scene(host):
        host.hold()
        host.model.add(call("wait"))
        host.request("prompt", message="Go.")
        host.wait_for(lambda: host.dialogs)
        with pytest.raises(AssertionError, match="streamingBehavior"):
            host.request("prompt", message="Too soon.")
        host.request("follow_up", message="Later.")
        host.request("prompt", message="Now.", streamingBehavior="steer")
        host.abort()
        pending = host.request("get_state")["pendingMessageCount"]
        return pending, host.prompt("Again.")

    source = """
        @ext.tool
        async def wait(ctx: Context):
            await ctx.ui.confirm("Hold on.")
    """
    assert both(source, scene) == (1, "echo: Later.")


def test_handlers_can_store_and_go_on_at_a_boundary_and_start_a_run_once_settled(both):
    source = """
        once = {"turn_end", "agent_before_settle", "agent_settled"}

        def more(event):
            if event.type in once:
                once.remove(event.type)
                entry = {"type": "custom_message", "customType": event.type, "content": "More."}
                return {"entries": [entry | {"display": True}], "continue": True}

        ext.on("turn_end", more)
        ext.on("agent_before_settle", more)

        @ext.on("agent_settled")
        async def again(event, ctx):
            if event.type in once:
                once.remove(event.type)
                await ctx.send_user_message("Last.")
            note(await ctx.is_idle())

        ext.on("agent_settled", lambda: note("second handler"))
        ext.on("agent_start", lambda: note("start"))
    """

    def scene(host):
        host.request("prompt", message="Go.")
        host.wait_for(lambda: sum(e["type"] == "agent_settled" for e in host.events) == 2)
        return len(host.model.requests)

    assert both(source, scene) == 4


def test_a_change_of_tools_is_a_system_message(both):
    source = """
        @ext.tool
        async def narrow(ctx: Context):
            await ctx.set_active_tools(["narrow", "grep"])
    """

    def scene(host):
        host.call("narrow")
        messages = host.request("get_messages")["messages"]
        last = [message for message in messages if message["role"] == "system"][-1]
        return [
            sorted(tool["name"] for tool in last[key]) for key in ("toolsAdded", "toolsRemoved")
        ]

    assert both(source, scene) == [["grep"], ["bash", "edit", "read", "write"]]


def test_a_guard_sees_edits_as_a_list_and_no_defaults(both):
    one, two = {"oldText": "a", "newText": "A"}, {"oldText": "b", "newText": ""}
    forms = [one, {"edits": one}, {"edits": json.dumps(one)}, {"edits": json.dumps([one]), **two}]

    def scene(host):
        for n in range(len(forms)):
            (host.cwd / f"{n}.txt").write_text("ab")
        edits = [call("edit", path=f"{n}.txt", **form) for n, form in enumerate(forms)]
        others = [call("bash", command="true"), call("read", path="0.txt", limit="1", offset=None)]
        host.start(*edits, *others).wait()
        return [(host.cwd / f"{n}.txt").read_text() for n in range(len(forms))]

    source = """
        ext.guard(lambda call: note(call.input))
        ext.guard("bash")(lambda: Block("Its updates depend on timing."))
    """
    assert both(source, scene) == ["Ab", "Ab", "Ab", "A"]


def test_a_session_goes_from_pi_to_pillion_and_back(pi, pillion_run, extension, settings, tmp_path):
    options = {"cwd": settings(**QUICK), "args": ["-a", "--session", tmp_path / "shared.jsonl"]}
    left = []
    for lap, start in enumerate([pi, pillion_run, pi]):
        host = start(extension(SPY), **options)
        assert host.request("get_messages")["messages"] == left
        assert not host.call("write", path=f"{lap}.txt", content="text").is_error
        assert lap == 0 or f"Gist {lap - 1}." in json.dumps(host.model.requests[0])
        assert host.call("outer").text == "inside"
        host.prompt("Words. " * 40)
        host.model.add(f"Gist {lap}.")
        details = host.request("compact")["details"]
        assert details["modifiedFiles"] == [f"{n}.txt" for n in range(lap + 1)]
        assert not host.call("read", path=f"{lap}.txt").is_error
        left = host.request("get_messages")["messages"]
        assert [message["role"] for message in left[:2]] == ["system", "compactionSummary"]
        assert host.errors == []
        host.close()


def test_pis_own_rpc_client_drives_it(setup, latest_pi_path):
    ready = setup()
    library = latest_pi_path.parents[1] / "@earendil-works/pi-coding-agent/dist/index.js"
    script = Path(__file__).with_name("rpc_client.mjs")
    env = ready.env | {"PYTHON": sys.executable}
    subprocess.run(["node", script, library], cwd=ready.cwd, env=env, check=True)
    assert len(ready.model.requests) == 4
