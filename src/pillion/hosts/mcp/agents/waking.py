"""Starting a run in an idle Claude Code or Codex."""

from __future__ import annotations

import asyncio
import functools
import os
from pathlib import Path

from pillion.abort import Signal
from pillion.errors import Unsupported
from pillion.extension.bridge import unless_aborted
from pillion.extension.process import execute

TIMEOUT = 15


class Rewake:
    """Claude Code keeps a hook running in the background, and wakes when that exits with 2."""

    def __init__(self) -> None:
        self._hook: asyncio.Future[str | None] | None = None
        self._came = asyncio.Event()

    def able(self, *, stopped: bool) -> bool:
        return not os.environ.get("CLAUDE_CODE_ENTRYPOINT", "sdk").startswith("sdk")

    async def wait(self, signal: Signal) -> str | None:
        """Hold a hook until there is a notice for it, or a newer hook."""
        if not self.able(stopped=False):
            return None
        if self._hook and not self._hook.done():
            self._hook.set_result(None)
        hook = self._hook = asyncio.Future[str | None]()
        self._came.set()

        async def notice() -> str | None:
            return await hook

        return await unless_aborted(notice(), signal, None)

    async def wake(self, session: str, text: str) -> None:
        try:
            async with asyncio.timeout(TIMEOUT):
                while self._hook is None or self._hook.done():
                    self._came.clear()
                    await self._came.wait()
        except TimeoutError:
            raise Unsupported("Claude Code is not running Pillion's wake hook.") from None
        self._hook.set_result(text)


class Queue:
    """`codex queue` gives a thread its next prompt."""

    @functools.cached_property
    def _codex(self) -> str | None:
        """The very program that started this server, unless it ends with its run."""
        import psutil

        try:
            parent = psutil.Process(os.getppid())
            program, words = parent.exe(), parent.cmdline()[1:]
        except psutil.Error:
            return None
        lasts = Path(program).name.startswith("codex") and {"exec", "e", "review"}.isdisjoint(words)
        return program if lasts else None

    def able(self, *, stopped: bool) -> bool:
        """Only a Stop shows that the owner has trusted the hooks which tell when it is idle."""
        return stopped and self._codex is not None

    async def wait(self, signal: Signal) -> None:
        """No hook waits here."""

    async def wake(self, session: str, text: str) -> None:
        if self._codex is None:
            raise Unsupported("Nothing wakes this run of Codex.")
        command = [self._codex, "queue", f"--thread={session}", f"--message={text}"]
        done = await execute(command, Path.cwd(), None, TIMEOUT, max_bytes=2**20, signal=Signal())
        if done.code:
            raise Unsupported(f"`codex queue` failed: {done.stderr.strip()[-200:]}")
