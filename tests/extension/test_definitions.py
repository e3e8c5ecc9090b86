import asyncio
import gc
import inspect
import json
import logging
import re
import subprocess
import sys
import threading
import typing

import pytest

import pillion
from pillion import Block, Context, Extension, Failure, UsageError
from pillion.events import EVENTS, ContextEvent, EventName
from pillion.extension.host import Component
from pillion.extension.ui import UI
from pillion.testing import Host


@pytest.fixture
def ext():
    return Extension("demo")


def test_the_public_names_all_exist():
    assert pillion.__all__ == sorted(pillion.__all__)
    assert [getattr(pillion, name) is not None for name in pillion.__all__].count(False) == 0
    assert set(typing.get_args(EventName)) == set(EVENTS)


def test_defining_a_tool_loads_no_heavy_library():
    code = "import sys, pillion; pillion.Extension('a').tool(lambda: 1); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"rich", "aiohttp", "click", "numpy", "pandas", "psutil"} & set(loaded)


def test_the_events_package_offers_each_class_and_loads_few_until_asked():
    offered = {getattr(pillion.events, name) for name in pillion.events.__all__ if name != "EVENTS"}
    assert {*EVENTS.values()} <= offered
    assert {kind.returns for kind in EVENTS.values()} <= {"", *pillion.events.__all__}
    code = "import sys, pillion.hosts.pi.worker; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    ours = {name for name in loaded if name.startswith("pillion.events.")}
    assert ours == {"pillion.events.base", "pillion.events.lifecycle"}


@pytest.mark.parametrize("kind", [Extension, Context, UI, Component])
def test_each_public_member_has_a_summary_line(kind):
    members = inspect.getmembers(kind, lambda m: callable(m) or inspect.isdatadescriptor(m))
    for name, member in [(kind.__name__, kind), *members]:
        assert name[0] == "_" or (member.__doc__ or "").partition("\n")[0].endswith("."), name


def test_names_suit_every_provider(ext):
    long = "x" * 55
    for name in ("issues.list", "getUser", "Größe ändern", "大小", long, long + "y"):
        ext.tool(lambda: None, name=name)
    for version in (1, 2):
        ext.tool(lambda: None, name="sync", version=version)
    names = list(ext.tools)
    assert names[:2] + names[-2:] == ["issues_list", "getUser", "sync_v1", "sync_v2"]
    assert names[4] == "x" * 39 + "_ce74275c"  # stored sessions hold such names
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,48}", name) for name in names)
    assert len(names) == 8


@pytest.mark.parametrize("second", ["a.b", "a_b"])
def test_a_name_cannot_be_used_twice(ext, second):
    ext.tool(lambda: 1, name="a.b")
    with pytest.raises(UsageError, match=r"share a name: a\.b \(.*test_definitions\.py:\d+\)"):
        ext.tool(lambda: 2, name=second)
    assert list(ext.tools) == ["a_b"]


def generator():
    yield


@pytest.mark.parametrize(
    ("define", "advice"),
    [
        (lambda ext: ext.tool(print, efect="read"), "Did you mean 'effect'"),
        (lambda ext: ext.tool(generator), "cannot yield"),
        (lambda ext: ext.tool(lambda: 1, effect="write"), "local-write"),
        (lambda ext: ext.tool(lambda: 1, timeout=2, max_timeout=1), "must not exceed"),
        (lambda ext: ext.tool(lambda *names: 1), r"`\*names`"),
        (lambda ext: ext.tool("name"), "name="),
        (lambda ext: ext.on("sesion_start"), "Did you mean 'session_start'"),
        (lambda ext: ext.on(lambda event: 1), "Name the event"),
        (lambda ext: ext.tool(lambda self, path: 1), "from an instance"),
        (lambda ext: ext.guard(lambda self, call: 1), "from an instance"),
        (lambda ext: ext.guard(["bash"]), "by a string"),
        (lambda ext: ext.guard("mcp__*"), "no patterns"),
        (lambda ext: ext.guard("edit|write"), "of its own"),
        (lambda ext: ext.guard(ext.tool(lambda: 1)), "by a string"),
        (lambda ext: ext.guard(lambda a, b, c: 1), r"must take \(call, ctx\)"),
        (lambda ext: ext.guard(generator), "never run"),
        (lambda ext: ext.guard("bash", timeout=None), "positive number"),
        (lambda ext: pillion.Result([1, 2], terminate=True), r"Result\(value="),
        (lambda ext: ext.lifespan(lambda: 1), "must `yield`"),
        (lambda ext: [ext.command("a")(lambda: 1) for _ in "12"], "is taken"),
    ],
)
def test_a_mistaken_definition_says_what_to_do(ext, define, advice):
    with pytest.raises(UsageError, match=advice):
        define(ext)


def test_a_guard_that_never_awaits_its_question_blocks(ext):
    @ext.guard
    async def careless(call, ctx):
        return Block() if ctx.ui.confirm("Really?") is False else None

    with Host(ext) as host:
        host.answer(True)
        assert host.call("bash", command="true").text.endswith("Add `await` before it.")
        assert host.ran == []


def test_an_exception_or_a_number_will_do_for_text(ext):
    @ext.tool
    def save(ctx):
        ctx.ui.set_status("count", 3)
        raise Failure("unsaved", OSError("It is full."), cause=ValueError("no room"))

    ext.guard("bash")(lambda: Block(OSError("Not \udcff.")))
    with Host(ext) as host:
        assert host.call("bash", command="true").text == "Not ?."
        assert host.call("save").text == "unsaved: It is full. (no room)"
        assert host.statuses == {"count": "3"}


def test_a_tool_without_its_permissions_is_not_offered_and_does_not_run():
    ext = Extension("demo", permissions=["read"])
    ext.tool(lambda: 1, name="look", permissions=["read"])
    ext.tool(lambda: 1, name="edit", permissions=["read", "write"])
    with Host(ext) as host:
        assert list(host.tools()) == ["look"]
        assert host.call("edit").text.startswith("permission-denied")


def test_a_failure_that_cannot_be_described_is_reported_as_such(ext, tmp_path, monkeypatch, caplog):
    class Hostile(Exception):
        def __str__(self):
            raise TypeError("cannot say")

    @ext.tool
    def crash():
        raise Hostile("s3cret")

    monkeypatch.setenv("VEHICLE_CLIENT_DIAG", "1")
    monkeypatch.setenv("VEHICLE_CLIENT_DIAG_PATH", str(tmp_path / "diag.log"))
    with Host(ext) as host, caplog.at_level(logging.WARNING, "pillion.diagnostics"):
        assert host.call("crash").text.startswith("vehicle-client-classification-failed")
    record = json.loads((tmp_path / "diag.log").read_text())
    assert record == caplog.records[-1].diagnostic
    assert record.pop("ts") > 0
    assert record == {
        "originalErrorKind": "Hostile",
        "internalFailureKind": "TypeError",
        "internalFailureMessage": "TypeError: cannot say",
    }


def test_a_failures_details_are_redacted_and_bounded(ext):
    @ext.tool
    def refuse():
        raise Failure("no", "No.", details={"api_key": "s3cret", "why": "y" * 99_999})

    with Host(ext) as host:
        text = host.call("refuse").text
    assert "s3cret" not in text
    assert len(text) <= 16_384


def test_a_plain_tool_may_call_its_sibling_without_a_deadlock(ext):
    ext.tool(lambda: "inner", name="inner")
    ext.tool(lambda ctx: ctx.execute_tool("inner").text, name="outer")
    ext.on("tool_result", lambda event: None)
    with Host(ext) as host:
        assert host.call("outer").text == "inner"


def test_a_thread_that_a_guard_borrowed_ends_once_it_is_not_needed(ext):
    threads = []
    ext.guard("bash")(lambda: threads.append(threading.current_thread()))
    with Host(ext) as host:
        host.call("bash", command="true")
    threads[0].join(30)
    assert not threads[0].is_alive()


def test_an_extensions_thread_ends_with_it():
    ext = Extension("brief")
    ext.tool(lambda: 1, name="one")
    asyncio.run(ext.client().invoke("one"))
    thread = ext.lane.thread
    del ext
    for _ in range(50):  # the thread lets go of its job just after answering
        gc.collect()
        thread.join(0.1)
        if not thread.is_alive():
            break
    assert not thread.is_alive()


@pytest.mark.parametrize(
    ("slip", "choice"),
    [
        (lambda ctx: ctx.send_message("mail", "hello", deliver_as="follow_up"), "followUp"),
        (lambda ctx: ctx.send_user_message("hello", deliver_as="nextTurn"), "steer"),
        (lambda ctx: ctx.ui.set_widget("key", "text", placement="below_editor"), "belowEditor"),
        (lambda ctx: ctx.ui.notify("hello", "warn"), "warning"),
        (lambda ctx: ctx.set_thinking_level("hard"), "high"),
    ],
)
def test_a_misspelt_choice_is_refused_with_the_right_ones(slip, choice):
    (ext := Extension("demo")).command("go")(lambda args, ctx: slip(ctx))
    with Host(ext) as host:
        host.command("/go")
    assert choice in host.errors[0].partition("Use one of")[2]


def test_one_name_is_not_read_as_its_letters_and_options_need_not_be_text():
    @(ext := Extension("demo")).tool
    def pick(ctx: Context):
        ctx.set_active_tools("pick")
        return [ctx.get_active_tools(), ctx.ui.select("How many?", [1, 2])]

    with Host(ext) as host:
        host.answer("2")
        assert host.call("pick").value == [["pick"], 2]


def test_a_handler_gets_ctx_wherever_it_asks_for_it(ext):
    got = []

    @ext.command
    async def alone(here: Context):
        got.append(type(here))

    @ext.on("context")
    def named_alike(ctx: ContextEvent):
        got.append(type(ctx))

    ext.command("first")(lambda ctx, args: got.extend([type(ctx), args]))
    with Host(ext) as host:
        host.command("/alone")
        host.command("/first words")
        host.emit(ContextEvent([]))
    assert got == [Context, Context, "words", ContextEvent]
