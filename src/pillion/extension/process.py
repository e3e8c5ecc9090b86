"""`ctx.exec`: run a program with no shell, and end it with the call."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pillion.abort import Signal
from pillion.errors import Failure
from pillion.extension.bridge import unless_aborted


@dataclass(frozen=True, slots=True)
class ExecResult:
    """What a program wrote, and how it ended."""

    stdout: str
    stderr: str
    code: int
    killed: bool
    """It was ended by the timeout or a stop."""


async def execute(
    argv: Sequence[str | Path],
    cwd: Path,
    input: bytes | None,
    timeout: float | None,
    max_bytes: int,
    signal: Signal,
) -> ExecResult:
    pipe = asyncio.subprocess.PIPE
    stdin = asyncio.subprocess.DEVNULL if input is None else pipe
    try:
        process = await asyncio.create_subprocess_exec(
            *argv, cwd=cwd, stdin=stdin, stdout=pipe, stderr=pipe
        )
    except OSError as error:
        error.filename = error.filename or str(argv[0] if cwd.is_dir() else cwd)  # uvloop has none
        raise
    if process.stdin and not process.stdin.is_closing():  # a quick program has ended already
        process.stdin.write(input or b"")  # it is sent as the program reads, and then closed
        process.stdin.close()
    stdout, stderr = bytearray(), bytearray()
    flooded = asyncio.get_running_loop().create_future()

    async def read(stream: asyncio.StreamReader | None, kept: bytearray) -> None:
        while stream and (chunk := await stream.read(2**16)):
            if not flooded.done():
                kept += chunk
                if len(stdout) + len(stderr) > max_bytes:
                    flooded.set_result(None)

    async def collect() -> None:
        await asyncio.gather(read(process.stdout, stdout), read(process.stderr, stderr))
        await process.wait()

    output = asyncio.create_task(collect())

    async def ended() -> bool:
        await asyncio.wait([output, flooded], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        return output.done()

    finished = False
    try:
        finished = await unless_aborted(ended(), signal, False)
    finally:
        if not finished:
            kill_tree(process.pid)
    # A daemon that it started may hold the pipes open for ever.
    await asyncio.wait([output], timeout=1)
    output.cancel()
    if flooded.done():
        raise Failure(
            "output-too-large",
            f"{Path(argv[0]).name} wrote over {max_bytes:,} bytes, and was cut short.",
            recovery="Ask for less, or have it write to a file.",
            category="capacity",
        )
    code = -1 if process.returncode is None else process.returncode
    return ExecResult(
        stdout.decode(errors="replace"), stderr.decode(errors="replace"), code, not finished
    )


def kill_tree(pid: int) -> None:
    # Not a process group of its own: then it would outlive a worker that is killed.
    import psutil

    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                process.kill()
