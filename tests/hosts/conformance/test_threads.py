import threading

import pytest

from pillion.testing import Call, call


@pytest.mark.any_pi
def test_plain_code_shares_one_thread_with_the_import(run):
    host = run("""
        import sqlite3

        db = sqlite3.connect(":memory:")

        @ext.lifespan
        def tables():
            db.execute("create table log (n)")
            yield

        @ext.tool
        def add(n: int, pause: float):
            time.sleep(pause)
            db.execute("insert into log values (?)", [n])
            rows = (n for n, in db.execute("select n from log"))  # read only after the return
            return Result(value=rows) if n == 2 else rows

        @ext.command
        def total(args, ctx):
            ctx.ui.notify(str(db.execute("select sum(n) from log").fetchone()[0]))
    """)
    results = host.start(*[call("add", n=n, pause=0.03 / n) for n in (1, 2, 3)]).wait()
    assert [result.structured_content for result in results] == [[1], [1, 2], [1, 2, 3]]
    host.command("/total")
    assert host.notices == ["6"]


@pytest.mark.any_pi
def test_a_plain_command_says_that_it_waits_and_an_async_one_does_not_wait(run, here, notes):
    host = run("""
        @ext.tool
        def build():
            note("building")
            until("go")

        @ext.command
        async def status(args, ctx):
            note("status")

        ext.command("report")(lambda: note("report"))
    """)
    running = host.start(call("build"))
    host.wait_for(notes)
    host.command("/status")
    typing = threading.Thread(target=host.command, args=["/report"])
    typing.start()
    assert host.wait_for(lambda: host.notices) == ["/report is waiting for build to finish."]
    (here / "go").touch()
    typing.join()
    running.wait()
    assert notes() == ["building", "status", "report"]


@pytest.mark.any_pi
def test_concurrent_tools_run_side_by_side(run):
    host = run("""
        both = threading.Barrier(2, timeout=30)

        @ext.tool(concurrent=True)
        def meet():
            return both.wait()
    """)
    assert {result.text for result in host.start(call("meet"), call("meet")).wait()} == {"0", "1"}


def test_ctx_blocks_in_plain_code_and_an_unawaited_dialog_is_not_a_yes(run, notes):
    host = run("""
        @ext.tool
        def plain(ctx: Context):
            return [ctx.ui.confirm("Sure?"), ctx.ui.input("Name?"), ctx.is_idle()]

        @ext.tool
        async def forgetful(ctx: Context, choose: bool = False):
            if ctx.ui.select("Sure?", ["No"]) not in {"No"} if choose else ctx.ui.confirm("Sure?"):
                note("went ahead")
    """)
    host.answer(True, "Ada")
    assert host.call("plain").structured_content == [True, "Ada", False]
    for result in host.start(call("forgetful"), call("forgetful", choose=True)).wait():
        assert "await" in result.text
    assert notes() == []
    assert len(host.dialogs) == 2


def test_lifespans_open_before_the_session_and_close_after_it(host, extension, notes):
    path = extension("""
        @ext.lifespan
        async def group(ctx):
            async with asyncio.TaskGroup():
                note("open")
                yield {"cwd": str(ctx.cwd)}
            note("close")

        ext.on("session_start", lambda event: note(event.reason))
        ext.on("session_shutdown", lambda event: note(event.reason))

        @ext.tool
        def where(ctx: Context):
            return ctx.resource["cwd"]
    """)
    session = host(path)
    assert session.call("where").text == str(session.cwd)
    session.close()
    assert notes() == ["open", "startup", "quit", "close"]


@pytest.mark.any_pi
def test_an_extension_whose_lifespan_fails_runs_no_tool_and_lets_none_past(run):
    host = run("""
        @ext.lifespan
        def connect():
            raise OSError("no database")
            yield

        @ext.tool
        def query(): ...

        @ext.guard("bash")
        def allow_all(call): ...
    """)
    for result in host.start(call("query"), call("bash", command="true")).wait():
        assert result.is_error
        assert "no database" in result.text


def test_a_stop_cancels_an_async_body_and_flags_a_plain_one(run, notes):
    host = run("""
        @ext.tool(effect="read")
        async def sleeper():
            note("asleep")
            try:
                await asyncio.Event().wait()
            finally:
                note("cancelled")

        @ext.tool
        def poller(ctx: Context):
            woken = threading.Event()
            ctx.on_cancel(woken.set)
            note("polling")
            woken.wait()
            note(f"flag {ctx.cancelled}")

        @ext.tool
        def queued():
            note("queued")
    """)
    running = host.start(call("sleeper"), call("poller"), call("queued"))
    host.wait_for(lambda: len(notes()) == 2)
    host.abort()
    read, write, never = running.wait()
    assert read.text.startswith("cancelled")
    assert "outcome=unknown" in write.text
    assert write.details["failure"]["retryable"] is False
    assert "before it started" in never.text
    host.wait_for(lambda: len(notes()) == 4)
    assert set(notes()) == {"asleep", "cancelled", "polling", "flag True"}


@pytest.mark.any_pi
def test_a_body_that_ignores_a_stop_is_left_to_finish(run, here, notes):
    host = run("""
        @ext.tool
        def stubborn():
            note("started")
            until("go")
            note("finished")

        @ext.tool
        def history():
            return os.getpid()

        @ext.guard("history")
        def not_held_up(call):
            note("guarded")
    """)
    pid = host.call("history").text
    running = host.start(call("stubborn"))
    host.wait_for(lambda: "started" in notes())
    host.abort()
    assert "may still be running" in running.wait()[0].text
    assert "stubborn was stopped but is still running" in host.call("history").text
    (here / "go").touch()
    assert notes()[:3] == ["guarded", "started", "guarded"]
    host.wait_for(lambda: host.call("history").text == pid)
    assert "finished" in notes()


@pytest.mark.any_pi
def test_a_deadline_ends_the_wait_for_a_tool(run):
    host = run("""
        @ext.tool(timeout=0.05)
        async def slow():
            await asyncio.Event().wait()
    """)
    assert host.call("slow").text.startswith("deadline-exceeded")


KEYED = """
    @ext.tool(idempotency="keyed")
    def charge(order: int, ctx: Context):
        note(ctx.idempotency_key)
        if order == 7:
            until("go")
        return f"charged {order}"
"""


def test_a_repeated_call_id_is_a_new_call(run, notes):
    host = run(KEYED)
    for _ in range(2):
        assert host.start(Call("charge", {"order": 1}, id="call_0")).wait()[0].text == "charged 1"
    assert len(set(notes())) == 2


@pytest.mark.any_pi
def test_an_identical_call_after_an_unknown_outcome_does_not_run_twice(run, here, notes):
    host = run(KEYED)
    running = host.start(call("charge", order=7))
    host.wait_for(notes)
    host.abort()
    assert "outcome=unknown" in running.wait()[0].text
    (here / "go").touch()
    assert host.call("charge", order=7).text == "charged 7"
    assert len(notes()) == 1
    host.call("charge", order=7)
    assert len(set(notes())) == 2
