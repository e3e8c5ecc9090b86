import json
import signal
import subprocess
import sys
from pathlib import Path

from pillion.sessions import Session
from pillion.testing import call

WORK = """
    @ext.tool
    async def work(seed: int, ctx: Context):
        await ctx.append_entry("step", [seed, "x" * 100_000])
        return "worked"
"""


def test_a_kill_at_any_of_100_points_loses_nothing_that_was_reported(setup, extension):
    ready = setup(extension(WORK))
    prompt = 'call work {"seed": SEED}\ncall work {"seed": SEED}'
    argv = [sys.executable, Path(__file__).with_name("killer.py"), prompt, *ready.argv()[5:]]
    output = subprocess.check_output(argv, cwd=ready.cwd, env=ready.env, input=b"")
    runs = [json.loads(line) for line in output.splitlines()]
    assert [run["killed"] for run in runs] == [True] * 100
    assert len({run["said"][-1]["type"] for run in runs}) > 5
    for run in runs:
        path = ready.cwd / run["session"]
        branch = Session.open(path, ready.cwd).branch()
        messages = [entry.get("message") for entry in branch]
        for event in run["said"]:
            assert event["type"] != "message_end" or event["message"] in messages
            assert event["type"] != "entry_appended" or event["entry"] in branch
            assert event.get("message", {}).get("stopReason") != "error"
    for request in ready.model.requests:
        calls = sum(len(message.get("tool_calls", ())) for message in request["messages"])
        assert calls == sum(message["role"] == "tool" for message in request["messages"])
    assert ready.run("--session", path, "-p", "Still there?").stdout == "echo: Still there?\n"


def test_an_unanswered_call_is_not_run_again_and_a_repeat_has_its_key(
    setup, extension, notes, here
):
    ready = setup(
        extension("""
            @ext.tool(idempotency="keyed")
            def charge(order: int, ctx: Context):
                note(ctx.idempotency_key)
                if not (HERE / "mended").exists():
                    os.kill(os.getpid(), 9)
        """)
    )
    ready.model.add(call("charge", order=7), call("charge", order=7), call("charge", order=7))
    assert ready.run("-p", "Charge.").returncode == -signal.SIGKILL
    (here / "mended").touch()
    (path,) = ready.home.rglob("*.jsonl")
    with path.open("ab") as file:
        file.write(b'{"type":"mess')
    resumed = ready.run("-c", "-p", "Go on.")
    assert resumed.returncode == 0
    assert f"{path} is damaged at line 7" in resumed.stderr
    assert "interrupted" in ready.model.requests[1]["messages"][-2]["content"]
    first, repeat, another = notes()
    assert first == repeat != another


def test_sigterm_stops_the_run_and_closes_the_extensions(setup, extension, notes):
    ready = setup(
        extension("""
            @ext.lifespan
            def resources():
                yield
                note("closed")

            @ext.tool
            async def stall():
                os.kill(os.getpid(), 15)
                await asyncio.sleep(99)
        """)
    )
    assert ready.run("-p", "call stall").returncode == 143
    assert notes() == ["closed"]
    (path,) = ready.home.rglob("*.jsonl")
    assert "toolResult" in [item.role for item in Session.open(path).context()]


def test_ending_a_forked_child_ends_the_child_and_not_the_run(setup, extension):
    ready = setup(
        extension("""
            import multiprocessing, time

            @ext.tool
            async def fork():
                child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[99])
                child.start()
                child.terminate()
                child.join()
                return child.exitcode
        """)
    )
    done = ready.run("-p", "call fork")
    assert (done.returncode, "-15" in done.stdout) == (0, True)


def test_a_session_that_cannot_be_written_fails_the_run_before_any_request(
    inside, tmp_path, caplog
):
    (tmp_path / "file").touch()
    ready = inside(args=["--session-dir", tmp_path / "file/sessions"])
    for mode in (["-p"], ["--mode", "json"]):
        done = ready.run(*mode, "hello")
        assert (done.returncode, done.stderr.count("Cannot write to")) == (1, 1)
        assert "message_end" not in done.stdout
    assert ready.model.requests == []
    assert "Traceback" not in caplog.text  # with a read-only home, the log is stderr


def test_a_handler_that_hangs_does_not_keep_the_process_when_its_client_has_gone(setup, extension):
    source = """
        sys.modules["pillion.hosts.native.session.state"].PATIENCE = 0.2
        ext.on("agent_start", lambda: until("never"))
    """
    process = setup(extension(source)).spawn("--mode=rpc")
    _, err = process.communicate(b'{"type":"prompt","message":"Go."}\n', timeout=60)
    assert process.returncode == 0
    assert b"The agent_start handlers went on" in err


def test_a_signal_ends_the_process_even_if_no_python_can_run(setup, extension):
    ready = setup(
        extension("""
            import re

            @ext.tool
            async def stall():
                sys.modules["pillion.hosts.native.stopping"].LAST_RESORT = 0.2
                os.kill(os.getpid(), 15)
                re.match("(a+)+$", "a" * 99 + "!")  # it keeps the GIL
        """)
    )
    assert ready.run("-p", "call stall").returncode == 1
    assert "in stall" in ready.log
