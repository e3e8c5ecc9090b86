"""Group commit: what arrives during one transaction shares the next."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Any, Generic

from pillion.hub.store import T

BATCH = 256
LINGER_SECONDS = 0.005


class Batches(Generic[T]):
    """A queue that is worked off a batch at a time.

    Args:
        run: Gives the result or exception of each item of a batch.
        lingers: Let a batch wait to grow as large as the last crowd was, since callers who are
            answered together tend to ask again together. It waits no longer than the last batch
            took to run, and a lone caller never waits.
    """

    def __init__(
        self, run: Callable[[list[T]], Awaitable[list[Any]]], *, lingers: bool = False
    ) -> None:
        self._run, self._lingers = run, lingers
        self._queue: list[tuple[T, asyncio.Future[Any]]] = []
        self._draining: asyncio.Task[None] | None = None
        self._crowd, self._took, self._gathered = 0, 0.0, asyncio.Event()

    def add(self, item: T) -> asyncio.Future[Any]:
        self._queue.append((item, done := asyncio.get_running_loop().create_future()))
        self._draining = self._draining or asyncio.create_task(self._drain())
        if len(self._queue) == self._crowd:
            self._gathered.set()
        return done

    def refuse_waiting(self, error: Exception) -> None:
        waiting, self._queue = self._queue, []
        _settle(waiting, [error] * len(waiting))

    async def finish(self) -> None:
        if self._draining:
            await self._draining

    async def _drain(self) -> None:
        while self._queue:
            if self._lingers and len(self._queue) < self._crowd:
                self._gathered.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(self._took, LINGER_SECONDS)):
                        await self._gathered.wait()
            batch, self._queue = self._queue[:BATCH], self._queue[BATCH:]
            began = time.perf_counter()
            try:
                outcomes = await self._run([item for item, _ in batch])
            except Exception as error:
                outcomes = [error] * len(batch)
            self._took = time.perf_counter() - began
            self._crowd = min(BATCH, len(batch) + len(self._queue))
            _settle(batch, outcomes)
        self._draining = None


def _settle(batch: list[tuple[T, asyncio.Future[Any]]], outcomes: list[Any]) -> None:
    for (_, done), outcome in zip(batch, outcomes, strict=True):
        if not done.cancelled():
            (done.set_exception if isinstance(outcome, Exception) else done.set_result)(outcome)
