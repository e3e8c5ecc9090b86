"""`ctx.exec`: run a program with no shell, and end it with the call."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pillion.abort import Signal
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
    argv: Sequence[str | Path], cwd: Path, timeout: float | None, signal: Signal
) -> ExecResult:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *argv, cwd=cwd, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe
    )
    output = asyncio.ensure_future(process.communicate())

    async def ended() -> bool:
        await asyncio.wait([output], timeout=timeout)
        return output.done()

    finished = False
    try:
        finished = await unless_aborted(ended(), signal, False)
    finally:
        if not finished:
            kill_tree(process.pid)
    # A daemon that it started may hold the pipes open for ever.
    await asyncio.wait([output], timeout=1)
    stdout, stderr = (b"", b"") if output.cancel() else output.result()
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
