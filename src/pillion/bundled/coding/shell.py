"""`bash`: run a command in a process group of its own, and show its output as it comes."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import math
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from pillion import Context, Failure, Result
from pillion.bundled.coding.output import Output

TICK = 0.1
LINGER = 1.0
"""Seconds that output is awaited after the shell has ended, while a child goes on writing."""


async def run(command: str, timeout: float | None, ctx: Context) -> Result[Any]:
    if ctx.cancelled:
        raise asyncio.CancelledError
    started, output = time.monotonic(), Output()
    code = await execute(
        command, ctx.cwd, output, timeout, lambda: ctx.progress(message=output.tail(4096))
    )
    text = output.text()
    if code is None:
        message = f"The command timed out after {timeout:g} seconds, and was killed.\n\n{text}"
        raise Failure("timed-out", message.rstrip(), category="timeout")
    if code:
        text = f"{text.rstrip()}\n\nCommand exited with code {code}".lstrip("\n")
    seconds = round(time.monotonic() - started, 1)
    value = output.fields() | {"exit_code": code, "wall_time_seconds": seconds}
    return Result(text or "(no output)", value, is_error=code != 0)


async def execute(
    command: str,
    cwd: Path,
    output: Output,
    timeout: float | None = None,
    on_output: Callable[[], Awaitable[None]] | None = None,
) -> int | None:
    """The exit code, or None after a timeout. It closes `output`. Cancelling kills the command."""
    process = _start(command, cwd)
    exited, drained = _in_thread(process.wait), _in_thread(lambda: _drain(process, output))
    deadline, seen, reaper = time.monotonic() + (timeout or math.inf), 0, None
    try:
        reaper = _start_reaper(process)
        while not exited.done() and (left := deadline - time.monotonic()) > 0:
            await asyncio.wait([exited], timeout=min(left, TICK))
            if on_output and output.size > seen and not exited.done():
                seen = output.size
                await on_output()
        if timed_out := not exited.done():
            _kill(process)
        # A child in the background may hold the pipe open for ever.
        deadline, seen = time.monotonic() + LINGER, -1
        while not drained.done() and output.size > seen and time.monotonic() < deadline:
            seen = output.size
            await asyncio.wait([drained], timeout=2 * TICK)
    except BaseException:
        _kill(process)
        raise
    finally:
        output.close()
        if reaper:
            reaper.kill()
            reaper.communicate()
    if timed_out:
        return None
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def _start(command: str, cwd: Path) -> subprocess.Popen[bytes]:
    shell = shutil.which("bash") or shutil.which("sh")
    if shell is None:
        raise Failure(
            "no-shell",
            "bash is not on PATH.",
            recovery="Ask the user to install it. On Windows it comes with Git.",
            category="unavailable",
        )
    if "\0" in command:
        raise Failure("invalid-input", "A command cannot hold a NUL character.")
    try:
        return subprocess.Popen(
            [shell, "-c", command],
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
        )
    except OSError as error:
        recovery = "Write it to a file, and run that." if error.errno == errno.E2BIG else None
        message = f"The command could not start: {error}."
        raise Failure("not-started", message, recovery=recovery) from None


def _start_reaper(process: subprocess.Popen[bytes]) -> subprocess.Popen[bytes] | None:
    """It kills the group when its input closes, so however abruptly this process ends."""
    if sys.platform == "win32":
        return None
    return subprocess.Popen(
        ["/bin/sh", "-c", 'read _; kill -9 -"$0"', str(process.pid)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _drain(process: subprocess.Popen[bytes], output: Output) -> None:
    """It outlasts the call, so that a server in the background does not die of a closed pipe."""
    assert process.stdout
    with process.stdout as pipe:
        while chunk := pipe.read(1 << 16):
            output.add(chunk)


def _in_thread(function: Callable[[], object]) -> asyncio.Future[None]:
    """A daemon thread, since an executor's would keep the host from exiting."""
    loop = asyncio.get_running_loop()
    done: asyncio.Future[None] = loop.create_future()

    def work() -> None:
        function()
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(done.set_result, None)

    threading.Thread(target=work, name="bash", daemon=True).start()
    return done


def _kill(process: subprocess.Popen[bytes]) -> None:
    """End its process group, and any descendant that has left that."""
    import psutil

    family = []
    if process.returncode is None:
        with contextlib.suppress(psutil.Error):
            shell = psutil.Process(process.pid)
            family = [shell, *shell.children(recursive=True)]
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    for member in family:
        with contextlib.suppress(psutil.Error):
            member.kill()
