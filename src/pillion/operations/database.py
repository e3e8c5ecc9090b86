"""A SQLite file that one process owns, with group commit.

Statements run on the event loop, where each takes microseconds; on a thread, each would have to
win the GIL back. Only the commit, which waits for the disk, goes to a thread.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from pillion.errors import Failure, UsageError

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

FORMAT = 1

log = logging.getLogger("pillion")


class Database:
    def __init__(self, path: Path | None, schema: str, *, durable: bool = True) -> None:
        """With no `path`, it is in memory. Unless `durable`, a power cut may undo late commits."""
        self._path = path
        self._loop = asyncio.get_running_loop() if path else None
        self._queue: list[tuple[Work[Any], bool, asyncio.Future[Any]]] = []
        self._draining: asyncio.Task[None] | None = None
        self._disk = ThreadPoolExecutor(1, "commit")
        self._fault = ""
        if path:
            with contextlib.suppress(FileExistsError):
                path.touch(0o600, exist_ok=False)
        try:
            self._connection = sqlite3.connect(path or ":memory:", check_same_thread=False)
            self._prepare(schema, durable)
        except sqlite3.Error as error:
            advice = "Check the disk, or move the file away to start afresh."
            raise UsageError(f"Cannot open {path}: {error}. {advice}") from None

    def _prepare(self, schema: str, durable: bool) -> None:
        execute = self._connection.execute
        if (found := execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            self._connection.close()
            raise UsageError(f"{self._path} was written by a newer Pillion. Update Pillion.")
        execute("PRAGMA journal_mode = WAL")
        execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        execute(f"PRAGMA fullfsync = {int(durable)}")
        if not found:
            script = f"BEGIN; {schema}; PRAGMA user_version = {FORMAT}; COMMIT"
            self._connection.executescript(script)

    def run(self, work: Work[T], *, slow: bool = False) -> asyncio.Future[T]:
        """Do `work` after all that came before it, even if nobody waits. The result comes once it
        is on disk. If it raises a `Failure`, it must have written nothing."""
        loop = asyncio.get_running_loop()
        if self._loop and self._loop is not loop:  # a plain tool may run a loop of its own

            async def at_home() -> T:
                return await self.run(work, slow=slow)

            return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(at_home(), self._loop))
        done: asyncio.Future[T] = loop.create_future()
        done.add_done_callback(_noted)
        self._queue.append((work, slow, done))
        self._draining = self._draining or asyncio.create_task(self._drain())
        return done

    async def aclose(self) -> None:
        if self._draining:
            await self._draining
        self._disk.shutdown()
        self._connection.close()

    async def _drain(self) -> None:
        try:
            while self._queue:
                batch, self._queue = self._queue, []
                try:
                    outcomes = [await self._attempt(work, slow) for work, slow, _ in batch]
                    if self._connection.in_transaction:
                        await self._off_loop(sqlite3.Connection.commit)
                except sqlite3.Error as error:
                    with contextlib.suppress(sqlite3.Error):
                        self._connection.rollback()
                    outcomes = [self._unavailable(error) for _ in batch]
                for (_, _, done), outcome in zip(batch, outcomes, strict=True):
                    if not done.cancelled():
                        failed = isinstance(outcome, Exception)
                        (done.set_exception if failed else done.set_result)(outcome)
        finally:
            self._draining = None

    async def _attempt(self, work: Work[Any], slow: bool) -> Any:
        try:
            return await self._off_loop(work) if slow else work(self._connection)
        except sqlite3.Error:
            raise
        except Exception as error:
            return error

    async def _off_loop(self, work: Work[T]) -> T:
        if self._path is None:
            return work(self._connection)
        return await asyncio.get_running_loop().run_in_executor(self._disk, work, self._connection)

    def _unavailable(self, error: sqlite3.Error) -> Failure:
        if str(error) != self._fault:  # once, and not for each call
            self._fault = str(error)
            log.error("Cannot use %s: %s. Is the disk full?", self._path, error)
        return unavailable()


def unavailable() -> Failure:
    message = "The daemon cannot use its database just now."
    return Failure("operation-unavailable", message, category="unavailable", retryable=True)


def _noted(done: asyncio.Future[Any]) -> None:
    """A fault of the disk has been logged, so asyncio need not report an unawaited one again."""
    if not done.cancelled():
        done.exception()
