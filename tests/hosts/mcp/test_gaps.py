"""What docs/mcp.md promises where MCP cannot do as the other hosts do."""

import json
import re
import runpy
from pathlib import Path

import pytest

from pillion.testing import call

HERE = Path(__file__).parent


@pytest.fixture(params=["2026", "2025"])
def run(request, pillion_mcp, extension):
    return lambda source: pillion_mcp(extension(source), handshake=request.param == "2025")


def test_each_gap_names_a_conformance_test_and_a_test_here():
    gaps = runpy.run_path(HERE / "gaps.py")["GAPS"]
    suite = "".join(path.read_text() for path in HERE.parent.glob("conformance/*.py"))
    assert gaps.keys() <= set(re.findall(r"def (test_\w+)", suite))
    assert set(gaps.values()) <= globals().keys()


def test_a_result_is_its_text_and_has_no_row(run):
    host = run("""
        class Count(BaseModel):
            count: int

        @ext.tool(row=Row(lambda output: output["count"], lambda row, _: str(row), max_bytes=9))
        def count(n: int) -> Count:
            return Count(count=n)

        @ext.tool
        def worded() -> Result[Count]:
            return Result("Six of them.", Count(count=6))

        @ext.tool(follow_up=lambda output, ctx: f"Chose {ctx.ui.select('Which?', output)}.")
        def offer():
            return ["a", "b"]

        @ext.tool
        def picture():
            return ["A dot.", Image(b"\\x89PNG\\r\\n\\x1a\\n")]

        @ext.tool
        def fetch(token: str):
            raise ValueError(f"bad {token} " + "x" * 99_999)
    """)
    counted = host.call("count", n=1)
    assert (counted.structured_content, counted.details) == ({"count": 1}, None)
    assert "do not repeat" in host.call("count", n=10**12).text
    assert host.call("worded").structured_content == {"text": "Six of them."}
    host.answer("b")
    assert host.call("offer").text == "Chose b."
    assert [block.type for block in host.call("picture").content] == ["text", "image"]
    failed = host.call("fetch", token="s3cret-token")
    assert "ValueError: bad [REDACTED]" in failed.text
    assert len(failed.text) < 3000


def test_structured_content_is_bounded_and_redacted_and_fits_its_schema(run):
    host = run("""
        class Account(BaseModel):
            notes: str
            password: int

        @ext.tool
        def account(size: int) -> Account:
            return Account(notes="x" * size, password=1234)
    """)
    host.tools()  # from here on, the client checks each result against the schema
    assert host.call("account", size=1).structured_content == {
        "notes": "x",
        "password": "[REDACTED]",
    }
    long = host.call("account", size=5_000_000)
    assert long.structured_content == {"text": long.text}
    assert len(long.text) <= 16_384


def test_a_command_is_a_prompt_with_no_status_or_widget(run):
    host = run("""
        @ext.command
        async def triage(args: str, ctx: Context):
            colour = await ctx.ui.select("Colour?", ["red", "blue"])
            notes = await ctx.ui.editor("Notes", "draft")
            await ctx.ui.set_status("demo", "ready")
            await ctx.ui.set_widget("demo", ["ready"])
            await ctx.ui.notify("A stranger wrote this.")
            await ctx.send_user_message(f"Triage {args}: {colour}, {notes}.")

        ext.command("crash")(lambda: 1 / 0)

        @ext.tool
        async def speak(ctx: Context):
            await ctx.send_user_message("Hello")
    """)
    host.answer("blue", "final")
    host.command("/triage bugs")
    [entry] = host.entries()
    assert entry["message"]["content"] == [{"type": "text", "text": "Triage bugs: blue, final."}]
    assert host.wait_for(lambda: host.notices) == ["A stranger wrote this."]
    assert host.statuses == host.widgets == {}
    host.command("/crash")
    assert "ZeroDivisionError" in host.wait_for(lambda: host.errors)[0]
    assert "ZeroDivisionError" not in json.dumps(host.entries())
    assert "not possible in this host" in host.call("speak").text


def test_a_guard_on_the_clients_own_tool_is_reported(run):
    host = run("""
        @ext.guard("bash", "Write")
        def gate(call): ...
    """)
    host.wait_for(lambda: "cannot see the client's own bash" in host.log)
    assert "Did you mean 'write'?" in host.log
    assert host.call("bash", command="true").text == "There is no tool 'bash'."


def test_a_cancelled_call_gets_no_answer_but_stops_as_elsewhere(run, here, notes):
    host = run("""
        @ext.tool
        async def sleeper():
            note("asleep")
            try:
                await asyncio.Event().wait()
            finally:
                note("cancelled")

        @ext.tool(idempotency="keyed")
        def charge(ctx: Context):
            ctx.on_cancel(lambda: note("flagged"))
            note("charging")
            until("go")
            return "charged"
    """)
    running = host.start(call("sleeper"), call("charge"))
    host.wait_for(lambda: len(notes()) == 2)
    host.abort()
    assert [result.text for result in running.wait()] == ["cancelled", "cancelled"]
    host.wait_for(lambda: {"cancelled", "flagged"} <= set(notes()))
    (here / "go").touch()
    assert host.call("charge").text == "charged"
    assert notes().count("charging") == 1
