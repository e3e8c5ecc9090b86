"""The worker inside real Pi, through failing, hanging and stopped tools, crashes and reloads."""

import psutil
import pytest

from pillion.testing import call

SOURCE = """
    import asyncio, os, threading

    from pillion import Block, Context, Extension

    ext = Extension("soak")
    ext.on("message_update", lambda: None)
    ext.on("turn_end", lambda: 1 / 0)
    ext.command("again")(lambda args, ctx: ctx.reload())


    @ext.guard("work", timeout=5)
    def judge(call):
        if call.input["how"] == "unjudged":
            raise KeyError("guard")
        return Block("No.") if call.input["how"] == "blocked" else None


    @ext.tool(effect="read")
    def work(how: str, ctx: Context):
        for n in range(50):
            ctx.progress(n, 50)
        if how == "raise":
            raise ValueError("x" * 10_000)
        if how == "crash":
            os._exit(1)
        if how == "wait":
            stopped = threading.Event()
            ctx.on_cancel(stopped.set)
            ctx.ui.notify("waiting")
            stopped.wait()
        return [{"n": n} for n in range(100)]


    @ext.tool(timeout=0.05)
    async def hang():
        await asyncio.Event().wait()


    @ext.tool
    async def child(ctx: Context):
        return (await ctx.exec("sleep", ["60"], timeout=0.02)).killed


    @ext.tool(effect="destructive")
    def wipe(): ...
"""


def play(pi):
    ways = [call("work", how=how) for how in ("fine", "raise", "blocked", "unjudged", 5)]
    results = pi.start(*ways, call("hang"), call("child"), call("wipe")).wait()
    errors = [result.is_error for result in results]
    assert errors == [False, *[True] * 5, False, True], [result.text[:300] for result in results]
    running = pi.start(call("work", how="wait"))
    pi.wait_for(lambda: "waiting" in pi.notices)
    pi.abort()
    assert running.wait()[0].text.startswith("cancelled")
    for record in (pi.notices, pi.errors, pi.updates, pi.model.requests):
        record.clear()


@pytest.fixture
def session(pi, write_extension):
    return pi(write_extension(SOURCE))


def test_one_worker_stays_flat(session, soak):
    """Pi's own memory grows with its session, so this watches the worker alone."""
    (worker,) = [p for p in psutil.Process(session.pid).children() if "python" in p.name()]
    for _ in soak(worker.pid, pace=6):
        play(session)


def test_pi_stays_flat_through_new_sessions_reloads_and_crashes(session, soak):
    for round in soak(session.pid, pace=12):
        play(session)
        if round % 3 == 0:
            assert "outcome is unknown" in session.call("work", how="crash").text
        if round % 3 == 1:
            session.command("/again")
        session.request("new_session")
