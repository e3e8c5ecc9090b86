"""A worker that is dead, hung or unloadable blocks what it guards and leaves Pi running."""

import json
import os
import signal
import sys
import time

import psutil
import pytest

from pillion.testing import Call, call

GUARD = """
    @ext.guard("bash")
    async def no_pushing(call):
        if "spin" in call.input["command"]:
            until("never")
        if "crash" in call.input["command"]:
            os._exit(9)
        if "push" in call.input["command"]:
            return Block("No pushing.")

    @ext.tool
    def pid():
        return os.getpid()
"""


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_file_that_never_loaded_blocks_everything_and_says_where(
    pillion_pi, latest_pi_path, extension
):
    path = extension("def broken(:")
    pi = pillion_pi(path, pi=latest_pi_path)
    result = pi.call("write", path="a.txt", content="x")
    assert result.is_error
    assert f"{path}:{len(path.read_text().splitlines())}: SyntaxError" in result.text
    assert "plain `pi`" in result.text
    assert not (pi.cwd / "a.txt").exists()
    assert "SyntaxError" in pi.errors[0]
    assert "SyntaxError" in pi.run("-p", "hello").stderr


def test_a_file_that_stops_loading_blocks_what_it_guarded(each_pi, extension):
    pi = each_pi(extension(GUARD), extension("ext.tool(lambda: 'ok', name='other')", name="fine"))
    extension("import no_such_package")
    pi.request("new_session")
    bash, write, other = pi.start(
        call("bash", command="true"), call("write", path="a", content=""), call("other")
    ).wait()
    assert "No module named 'no_such_package'" in bash.text
    assert [bash.is_error, write.is_error, other.is_error] == [True, False, False]
    extension(GUARD)
    pi.request("new_session")
    assert not pi.call("bash", command="true").is_error


def test_an_import_that_hangs_or_exits_is_a_failed_load(pi, extension):
    hung = pi(extension("until('never')"), env={"PILLION_LOAD_TIMEOUT": "1"})
    assert "still running after 1 s" in hung.call("bash", command="true").text
    dead = pi(extension("os._exit(4)"))
    assert "exited with code 4" in dead.call("bash", command="true").text


def test_two_files_cannot_share_a_tool_name(pi, extension):
    host = pi(extension(GUARD), extension(GUARD, name="twin"))
    (error,) = host.wait_for(lambda: host.errors)
    assert "demo.py:" in error
    assert "twin.py:" in error


def test_a_guard_that_dies_blocks_and_the_next_call_restarts_it(in_each_pi):
    pi = in_each_pi(GUARD)
    crashed = pi.call("bash", command="touch crash")
    assert "exited with code 9" in crashed.text
    assert not (pi.cwd / "crash").exists()
    assert pi.call("bash", command="git push").text == "No pushing."
    assert "state was lost" in pi.errors[0]


def test_a_worker_that_dies_while_idle_comes_back_unasked(in_pi, notes):
    host = in_pi('ext.on("session_start", lambda: note(os.getpid()))')
    os.kill(int(notes()[0]), signal.SIGKILL)
    host.wait_for(lambda: len(notes()) == 2)
    assert alive(int(notes()[1]))


def test_a_worker_that_keeps_dying_stays_down_and_blocks(in_pi):
    host = in_pi(GUARD + '\n    ext.on("message_update", lambda: None)')
    host.start(*[call("bash", command="crash")] * 5).wait()
    assert not host.call("bash", command="true").is_error
    host.call("bash", command="crash")
    assert "/reload" in host.call("bash", command="true").text
    assert not host.call("write", path="a", content="").is_error
    assert sum("message_update" in error and "/reload" in error for error in host.errors) == 1


def test_a_guard_that_blocks_the_loop_is_named_and_its_worker_killed(in_each_pi):
    pi = in_each_pi(GUARD.replace('"bash"', '"bash", timeout=0.5'))
    before = int(pi.call("pid").text)
    result = pi.call("bash", command="touch spin")
    assert result.is_error
    assert "stuck in until" in result.text
    assert "state was lost" in result.text
    assert int(pi.call("pid").text) != before
    assert not alive(before)


def test_a_crash_fails_its_call_once_and_a_repeat_keeps_the_key(in_pi, notes):
    host = in_pi("""
        ext.on("session_start", lambda: note("start"))

        @ext.tool(idempotency="keyed")
        def charge(ctx: Context):
            note(ctx.idempotency_key)
            if not (HERE / "crashed").exists():
                (HERE / "crashed").touch()
                os.kill(os.getpid(), 9)
    """)
    assert "outcome is unknown" in host.call("charge").text
    assert not host.call("charge").is_error
    _, key, restarted, again = notes()
    assert (restarted, again) == ("start", key)


def test_a_stop_settles_even_while_a_tool_blocks_the_loop(in_each_pi, here, notes):
    pi = in_each_pi("""
        ext.on("turn_end", lambda: None)
        ext.on("agent_settled", lambda: None)

        @ext.tool
        async def blocker():
            note(os.getpid())
            until("go")
    """)
    running = pi.start(call("blocker"))
    pi.wait_for(notes)
    pi.abort()
    assert "may still be running" in running.wait()[0].text
    (here / "go").touch()
    assert not pi.call("blocker").is_error
    assert len(set(notes())) == 1


SPAWNER = """
    import re, subprocess

    @ext.tool
    async def hog(how: str):
        child = subprocess.Popen(["sleep", "600"])
        note(f"{os.getpid()} {child.pid}")
        if how == "gil":
            re.match("(a*)*b", "a" * 99)
"""


@pytest.mark.parametrize("how", ["idle", "gil"])
def test_nothing_outlives_a_pi_that_is_killed(pi, extension, notes, how):
    host = pi(extension(SPAWNER))
    host.start(call("hog", how=how))
    host.wait_for(notes)
    family = psutil.Process(host.pid).children(recursive=True)
    assert {int(pid) for pid in notes()[0].split()} <= {process.pid for process in family}
    os.kill(host.pid, signal.SIGKILL)
    while any(alive(process.pid) for process in family):  # or until the test's own deadline
        time.sleep(0.02)


def test_an_old_session_leaves_nothing_running_or_talking(in_each_pi, notes):
    pi = in_each_pi(
        SPAWNER
        + """
    @ext.on("session_start")
    def chatter(event, ctx):
        def talk():
            while True:
                ctx.ui.set_status("clock", "tick")
                time.sleep(0.01)
        threading.Thread(target=talk).start()
    """
    )
    pi.call("hog", how="idle")
    pi.request("new_session")
    pi.wait_for(lambda: not any(alive(int(pid)) for pid in notes()[0].split()))
    assert not pi.call("hog", how="idle").is_error
    assert pi.errors == []


def test_a_message_past_a_limit_is_refused_and_nobody_is_left_waiting(in_pi):
    host = in_pi("""
        @ext.tool
        def take(data: list): ...

        @ext.tool
        async def hoard(ctx: Context):
            await ctx.append_entry("big", "x" * 70_000_000)

        @ext.tool
        def flood():
            return "x" * 17_000_000
    """)
    assert "64 MiB" in host.call("hoard").text
    assert host.call("flood").text.startswith("response-too-large")
    deep = [Call("take", '{"data": ' + "[" * depth + "]" * depth + "}") for depth in (300, 1100)]
    host.model.add(deep)
    assert host.run("-p", "go").stdout.count("nested") == 2  # the driver cannot read such events
    assert json.loads(host.call("take", data=[]).text) is None


def test_a_set_up_that_hangs_blocks_what_it_will_guard_until_it_ends(pi, write_extension, here):
    # It imports nothing that the worker lacks, since the import has the same deadline.
    source = f"""
        import os, time
        from pillion import Block, Extension

        ext = Extension("slow")

        @ext.lifespan
        def set_up():
            while not os.path.exists("{here}/go"):
                time.sleep(0.005)
            ext.guard("bash")(lambda call: Block("No."))
            yield
    """
    (here / "go").touch()
    host = pi(write_extension(source), env={"PILLION_LOAD_TIMEOUT": "2"})
    (here / "go").unlink()
    host.request("new_session")
    assert "still running after 2 s" in host.errors[0]
    assert "still running after 2 s" in host.call("bash", command="true").text
    assert not host.call("write", path="a", content="").is_error
    (here / "go").touch()
    host.wait_for(lambda: host.call("bash", command="true").text == "No.")


def test_a_stop_does_not_wait_for_a_handler_or_an_editor(in_pi, notes):
    host = in_pi("""
        @ext.tool
        def ask(how: str, ctx: Context):
            return getattr(ctx.ui, how)(how)

        @ext.on("tool_result")
        async def hang(event):
            if event.tool_name == "bash":
                note("hanging")
                await asyncio.Event().wait()
    """)
    host.hold()
    for how in ("editor", "confirm"):
        host.start(call("ask", how=how))
        host.wait_for(lambda how=how: how in [dialog.kind for dialog in host.dialogs])
        host.abort()
    host.start(call("bash", command="true"))
    host.wait_for(notes)
    host.abort()
    assert "still running after the stop" in host.errors[0]


def test_guards_are_checked_against_powershell_and_late_mcp_tools(pi, extension, tmp_path):
    server = tmp_path / "server.py"
    server.write_text(
        "from mcp.server import MCPServer\n"
        "server = MCPServer('s')\nserver.tool('hi')(lambda: 'hi')\nserver.run()"
    )
    servers = {"s": {"command": sys.executable, "args": [str(server)], "exposure": "direct"}}
    (tmp_path / ".pi").mkdir()
    (tmp_path / ".pi/mcp.json").write_text(json.dumps({"mcpServers": servers}))
    guard = extension('ext.guard("bash", "mcp__s__hi", "mcp__s__ho")(lambda: Block("No."))')
    host = pi(guard, cwd=tmp_path, args=["--approve", "--tools", "bash,powershell,mcp__s__hi"])
    assert host.call("mcp__s__hi").text == "No."
    powershell, typo = host.errors
    assert "also has powershell" in powershell
    assert "names 'mcp__s__ho'" in typo


def test_the_persons_command_does_not_run_if_its_handler_dies(in_each_pi):
    pi = in_each_pi("ext.on('user_bash', lambda: os._exit(1))")
    assert pi.request("bash", command="touch here")["output"].startswith("Not run")
    assert not (pi.cwd / "here").exists()


def test_the_persons_command_does_not_run_while_its_handler_cannot_load(in_pi):
    for source, runs in [("ext.on('user_bash', lambda: None)", False), (GUARD, True)]:
        in_pi(source)
        pi = in_pi("1 / 0")
        output = pi.request("bash", command="touch here")["output"]
        assert (pi.cwd / "here").exists() == runs
        assert runs or "ZeroDivisionError" in output
