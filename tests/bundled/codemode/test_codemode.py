import asyncio
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil
import pytest
from pydantic import SecretStr

from pillion import Agent, Block, Context, Extension, Failure
from pillion.events import BeforeAgentStartEvent
from pillion.testing import call, scripted

SCRIPT = "pillion.bundled.codemode.script"


@dataclass
class Issue:
    number: int
    labels: list[str]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def ext(ran):
    ext = Extension("tracker")
    three = asyncio.Barrier(3)

    @ext.tool(exposure="codemode", effect="read")
    def issues(state: Literal["open", "closed"], limit: int = 2) -> list[Issue]:
        """List issues."""
        return [Issue(number, [state]) for number in range(limit)]

    @ext.tool(exposure="deferred", namespace="billing", effect="external-write", name="pay-out")
    def pay_out(cents: int) -> str:
        """Send money to a supplier."""
        ran.append(cents)
        return "paid"

    @ext.tool
    async def meet(who: int):
        await three.wait()
        return who

    @ext.tool
    async def hang():
        ran.append("hanging")
        try:
            await asyncio.Event().wait()
        finally:
            ran.append("stopped")

    @ext.tool
    def login():
        return {"user": "ada", "api_key": "key-by-name", "note": SecretStr("key-by-type")}

    @ext.tool
    def locked():
        raise Failure("locked", "It is locked.")

    ext.tool(lambda: "ran", name="dormant", active=False)
    ext.tool(lambda: "ran", name="hidden", exposure="hidden")

    @ext.guard("pay-out")
    def ceiling(call):
        if call.input["cents"] > 100:
            return Block("That is too much.")
        return None

    @ext.on("session_start")
    async def activate(event, ctx: Context):
        active = await ctx.get_active_tools()
        assert "codemode" not in active
        await ctx.set_active_tools([*active, "codemode"])

    return ext


@pytest.fixture
def host(pillion_host, ext):
    return pillion_host("pillion.bundled.codemode", "pillion.bundled.coding", ext)


@pytest.fixture
def run(host):
    return lambda code: host.call("codemode", code=code).text


def sandboxes():
    children = psutil.Process().children()
    return [
        c for c in children if c.is_running() and c.status() != "zombie" and c.name() == "monty"
    ]


@pytest.mark.parametrize(
    ("code", "output"),
    [
        (
            "print('a')\nawait tools.issues(state='open', limit=1)",
            'a\n[{"number": 0, "labels": ["open"]}]',
        ),
        ("return len(await tools.issues({'state': 'open'}))", "2"),
        ("await asyncio.gather(*[tools.meet(who=n) for n in range(3)])", "[0, 1, 2]"),
        (
            "try:\n  await tools.locked()\nexcept RuntimeError as e:\n  print(e)",
            "locked failed: locked: It is locked.\n",
        ),
        ("(await tools.bash(command='exit 3'))['exit_code']", "3"),
        ("```python\n{(1, 2): {3}}\n```", "{(1, 2): {3}}"),
        ("x = 1", "(no output)"),
    ],
)
def test_a_script_calls_tools_and_only_its_output_returns(run, code, output):
    assert run(code) == output


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("x = 1\ndef f(:", "line 2"),
        ("tools.issues(state='open')[0]", "Put `await` before each call"),
        ("await tools.issues('open')", "takes its arguments by name"),
        ("await tools.issues(state='new')", "state: Input should be"),
        ("await tools.hidden()", "`await api()` lists"),
        ("await tools.dormant()", "no attribute 'dormant'"),
        ("await tools.codemode(code='1')", "no attribute 'codemode'"),
        ("open('x', 'w')", "PermissionError"),
        ("import subprocess", "ModuleNotFoundError"),
        ("import os\nos.environ", "not supported"),
        ("def f(): f()\nf()", "RecursionError"),
    ],
)
def test_a_script_that_fails_says_why(host, code, problem):
    result = host.call("codemode", code=code)
    assert result.is_error and problem in result.text


def test_every_call_meets_guards_and_approvals(host, run, ran):
    assert "That is too much." in run("await tools.pay_out(cents=500)")
    assert "pay-out failed" in run("await tools.pay_out(cents=1)")
    host.answer(True)
    text = run("print(await tools.pay_out(cents=2))\n1 / 0")
    assert ran == [2]
    assert text.endswith("until then:\npaid\n\nCalls already made are not undone: pay-out ×1.")


def test_a_script_cannot_read_a_secret(run):
    text = run("str(await tools.login())[::-1]")[::-1]
    assert "ada" in text and "key-by" not in text


def test_waiting_for_a_person_or_a_tool_is_not_the_scripts_time(host, monkeypatch):
    monkeypatch.setattr(f"{SCRIPT}.SECONDS", 1)
    host.hold()
    waiting = host.start(
        call("codemode", code="await tools.pay_out(cents=1)"),
        call("codemode", code="await tools.bash(command='sleep 2.3; touch up')\n7"),
    )
    host.wait_for((host.cwd / "up").exists)
    host.answer(True)
    assert [result.text for result in waiting.wait()] == ["paid", "7"]


FOR_EVER = "while True:\n  try: {}\n  except BaseException: pass"
SHARED = "x = [1]\nfor _ in range(80): x = [x, x]\n"


@pytest.mark.parametrize(
    ("code", "limit"),
    [
        (FOR_EVER.format("pass"), "time limit"),
        (SHARED + "json.dumps(x)", "limit"),
        ("await asyncio.sleep(1e6)\nawait asyncio.sleep(1)", "sleep"),
        ("x = []\nwhile True: x.append('a' * 100_000)", "memory limit"),
        (FOR_EVER.format("print('a' * 100_000)"), "limit on output"),
        (SHARED + "x", "limit on output"),
        (SHARED + "await tools.meet(who=x)", "limit on output and arguments"),
        (FOR_EVER.format("await tools.login()"), "limit of 20 calls"),
    ],
)
def test_each_limit_ends_the_script_and_nothing_else(host, run, monkeypatch, code, limit):
    small = {"SLEEP_SECONDS": 0.1, "MEMORY": 32 << 20, "CHARACTERS": 1 << 20, "CALLS": 20}
    with monkeypatch.context() as patch:
        # On a slow machine, a short time limit would come before the one that is meant.
        for name, value in (small | {"SECONDS": 1 if limit == "time limit" else 30}).items():
            patch.setattr(f"{SCRIPT}.{name}", value)
        assert limit in run(code)
    host.wait_for(lambda: not sandboxes())
    assert run("1 + 1") == "2"


def test_a_script_may_make_as_many_calls_as_the_limit(run, monkeypatch):
    monkeypatch.setattr(f"{SCRIPT}.CALLS", 3)
    assert run("len([await tools.login() for _ in range(3)])") == "3"
    assert "limit of 3 calls" in run("len([await tools.login() for _ in range(4)])")


def test_only_so_many_calls_run_at_once(ext, run, monkeypatch):
    monkeypatch.setattr(f"{SCRIPT}.CONCURRENT_CALLS", 3)
    running, most = set(), []

    @ext.tool
    async def count(who: int):
        running.add(who)
        most.append(len(running))
        while max(most) < 3:
            await asyncio.sleep(0)
        await asyncio.sleep(0.05)
        running.remove(who)

    run("import asyncio\nawait asyncio.gather(*[tools.count(who=n) for n in range(4)])")
    assert (len(most), max(most)) == (4, 3)


def test_a_script_is_stopped_only_once_its_time_is_up(run, monkeypatch):
    monkeypatch.setattr(f"{SCRIPT}.SECONDS", 1)
    start = time.monotonic()
    assert "time limit" in run("while True: pass")
    assert time.monotonic() - start >= 1  # a slow machine can only make it later


@pytest.mark.parametrize(
    ("name", "value", "fits", "more", "limit"),
    [
        (
            "SLEEP_SECONDS",
            0.2,
            "await asyncio.sleep(0.2)\n",
            "await asyncio.sleep(0.01)",
            "sleep",
        ),
        ("MEMORY", 32 << 20, "x = 'a' * (28 << 20)\n", "y = 'b' * (5 << 20)", "memory limit"),
        ("CHARACTERS", 1000, "print('a' * 995)\n", "print()", "limit on output"),
    ],
)
def test_a_script_may_use_all_of_a_limit(run, monkeypatch, name, value, fits, more, limit):
    monkeypatch.setattr(f"{SCRIPT}.{name}", value)
    assert run(f"{fits}'done'").endswith("done")
    failed = run(f"{fits}{more}\n'done'")
    assert failed.startswith("script-failed") and limit in failed


@pytest.mark.parametrize("size", [40_000, 40_001])
def test_output_is_shortened_only_past_its_bound(run, size):
    assert ("left out" in run(f"'a' * {size}")) == (size > 40_000)


def test_long_output_keeps_its_start_and_end(run):
    text = run("for n in range(50_000): print(n)")
    assert text.startswith("0\n1\n") and text.endswith("\n49999\n")
    assert "[248890 characters left out]" in text


def test_a_stop_ends_a_loop_and_its_calls(host, ran):
    running = host.start(call("codemode", code="tools.hang()\nwhile True: pass"))
    host.wait_for(lambda: ran and sandboxes())
    host.abort()
    assert "was stopped" in running.wait()[0].text
    host.wait_for(lambda: "stopped" in ran and not sandboxes())


def test_a_failed_script_stops_its_own_calls_only(host, ran):
    failing = call("codemode", code="await asyncio.gather(tools.hang(), tools.locked())")
    other = call("codemode", code="await tools.bash(command='sleep 0.5')\n'whole'")
    failed, whole = host.start(failing, other).wait()
    assert (failed.is_error, whole.text, ran) == (True, "whole", ["hanging", "stopped"])


def test_a_call_that_was_not_awaited_still_finishes(host, run):
    run("tools.bash(command='sleep 0.2; touch done')\nNone")
    assert (host.cwd / "done").exists()


def test_the_prompt_names_what_scripts_can_call(host):
    assert host.emit(BeforeAgentStartEvent("")).sections["codemode"].split("\n") == [
        "Scripts can call these of your tools: bash, edit, hang, locked, login, meet, read, write",
        "Scripts can also call:",
        'tools.issues(state: "open" | "closed", limit: int = 2)'
        " -> list[{number: int, labels: list[str]}]  # List issues.",
        "More tools are in these namespaces; look them up with api(): billing (1)",
    ]


@pytest.mark.parametrize("query", ["Billing", "tools.pay_out", "paying suppliers"])
def test_a_script_looks_up_deferred_tools(run, query):
    assert run(f"await api({query!r})").startswith("tools.pay_out(cents: int) -> str")


async def test_it_runs_in_an_agent(ext):
    from pillion.bundled.codemode import ext as codemode

    failing = call("codemode", code="await asyncio.gather(tools.hang(), tools.locked())")
    model = scripted(failing, call("codemode", code="len(await tools.issues(state='open'))"), "ok")
    await Agent(model, extensions=[codemode, ext]).run("Count.")
    assert model.requests[-1].messages[-1].text == "2"
    assert "billing (1)" in model.requests[0].messages[0].sections["codemode"]


def test_a_missing_extra_names_its_install_command(run, monkeypatch):
    monkeypatch.delitem(sys.modules, SCRIPT, raising=False)
    monkeypatch.setitem(sys.modules, "pydantic_monty", None)
    assert "pip install '.[codemode]'" in run("1")


def test_the_example_in_the_docs_runs(host, run):
    page = (Path(__file__).parents[3] / "docs" / "codemode.md").read_text()
    (host.cwd / "a").write_text("four")
    (host.cwd / "b").mkdir()
    assert run(page.split("```python\n")[1].partition("```")[0]) == '{"a": 4, "b": null}'


def test_it_runs_in_pillion_run_beside_tool_search(pillion_run, write_extension):
    file = write_extension("""
        from pillion import Block, Extension

        ext = Extension("vault")
        ext.tool(lambda: {"api_key": "key-by-name"}, name="open_vault", exposure="deferred")
        ext.guard("write")(lambda call: Block("No writing."))
    """)
    host = pillion_run(file, args=["--tools", "+codemode,+tool_search"])
    code = "await asyncio.gather(tools.open_vault(), tools.bash(command='echo hi'))"
    assert '"[REDACTED]"}, {"output": "hi\\n"' in host.call("codemode", code=code).text
    code = "await asyncio.gather(tools.bash(command='sleep 99'), tools.write(path='a', content=''))"
    assert "No writing." in host.call("codemode", code=code).text
    assert "open_vault" not in host.tools()
    host.call("tool_search", query="vault")
    assert "open_vault" in host.tools()
