import os
import re
import signal
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from pillion.testing import call


@pytest.fixture(autouse=True)
def scratch_temp(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def ended(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_both_streams_come_in_order_and_there_is_no_input(coding):
    result = coding.call("bash", command="pwd; echo err >/dev/stderr; cat; printf 'caf\\xe9'")
    assert result.text == f"{coding.cwd}\nerr\ncaf\ufffd"
    assert result.value["exit_code"] == 0
    assert coding.call("bash", command="true").text == "(no output)"


@pytest.mark.parametrize(("ending", "code"), [("exit 3", 3), ("kill -9 $$", 137)])
def test_a_failed_command_is_an_error_with_its_output(coding, ending, code):
    result = coding.call("bash", command=f"echo oops; {ending}")
    assert result.is_error
    assert result.text.endswith(f"oops\n\nCommand exited with code {code}")


@pytest.mark.parametrize(
    ("command", "extent", "size"),
    [
        ("seq 3000", "lines 1001-3000 of 3000", 13893),
        ("seq -f %099g 1000", "lines 489-1000 of 1000 (50.0KB limit)", 100_000),
        ("yes é | tr -d '\\n' | head -c 60000", "the last 50.0KB of line 1", 60_000),
        ("head -c 30000 /dev/zero | tr '\\0' '\\377'", "the last 50.0KB of line 1", 30_000),
    ],
)
def test_long_output_keeps_its_end_and_is_saved_whole(coding, command, extent, size):
    text = coding.call("bash", command=command).text
    shown, path = re.fullmatch(r"(?s).*\n\n\[Showing (.*)\. Full output: (.*)\]", text).groups()
    assert shown == extent
    assert (Path(path).stat().st_size, Path(path).stat().st_mode & 0o777) == (size, 0o600)


def test_a_flood_takes_little_memory(coding):
    tracemalloc.start()
    text = coding.call("bash", command="yes | head -c 50000000; echo end").text
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "y\nend\n\n[Showing lines 24998002-25000001 of 25000001." in text
    assert peak < 30e6


def test_a_timeout_gives_the_output_so_far_and_ends_the_children(coding, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 2 * len(coding.updates))  # it stands until output
    monkeypatch.setattr("pillion.bundled.coding.shell.time", clock)
    result = coding.call("bash", command="sleep 300 & echo $!; wait", timeout=1)
    assert result.is_error and "timed out after 1 seconds" in result.text
    coding.wait_for(lambda: ended(result.text.split()[-1]))


def test_a_command_ends_with_a_host_that_is_killed(coding):
    program = """if True:
        import asyncio, os
        from pillion.bundled.coding.output import Output
        from pillion.bundled.coding.shell import execute

        async def die():
            print(output.text(), flush=True)
            os.killpg(0, 9)

        asyncio.run(execute("sleep 300 & echo $! $$; wait", ".", output := Output(), None, die))
    """
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, process_group=0)
    child, shell = ran.stdout.split()
    coding.wait_for(lambda: ended(child) and ended(shell))


@pytest.mark.parametrize("host_name", ["native", "pi-1.11.0"])
def test_output_streams_and_a_stop_ends_every_descendant(host):
    coding = host("pillion.bundled.coding")
    command = "(sleep 300 & echo $!); setsid sleep 300 & echo $! $$ started; trap '' TERM; wait"
    run = coding.start(call("bash", command=command))
    text = coding.wait_for(lambda: [u.text for u in coding.updates if "started" in u.text])[0]
    pids = text.split()[:3]
    assert not any(map(ended, pids))
    coding.abort()
    assert run.wait()[0].is_error
    coding.wait_for(lambda: all(map(ended, pids)))


@pytest.mark.parametrize("child", ["sleep 300", "while echo tick; do sleep 0.01; done"])
def test_a_child_in_the_background_lives_on_and_holds_nothing_up(coding, child):
    coding.call("bash", command=f"{child} & echo $! > pid")
    pid = int((coding.cwd / "pid").read_text())
    coding.call("bash", command="true")
    assert not ended(pid)
    os.kill(pid, signal.SIGKILL)


def test_commands_run_together(coding):
    os.mkfifo(coding.cwd / "pipe")
    run = coding.start(call("bash", command="cat pipe"), call("bash", command="echo hi > pipe"))
    assert run.wait()[0].text == "hi\n"
