"""Group commit: the jobs that arrive during one transaction share the next."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from pillion.errors import Failure
from pillion.hub.store import Job, T
from pillion.rooms.protocol import failure

log = logging.getLogger(__package__)

BATCH = 256


class Work(NamedTuple):
    job: Job[Any]
    scope: str | None
    lane: object
    done: asyncio.Future[Any]


class Batches:
    """A queue for one connection. `run` gives each job's result or exception."""

    def __init__(self, run: Callable[[list[Work]], Awaitable[list[Any]]]) -> None:
        self._run = run
        self._queue: list[Work] = []
        self._draining: asyncio.Task[None] | None = None

    def add(self, job: Job[T], scope: str | None = None, lane: object = None) -> asyncio.Future[T]:
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._queue.append(Work(job, scope, lane, done))
        self._draining = self._draining or asyncio.create_task(self._drain())
        return done

    def refuse_waiting(self, error: Exception) -> None:
        waiting, self._queue = self._queue, []
        _settle(waiting, [error] * len(waiting))

    async def finish(self) -> None:
        if self._draining:
            await self._draining

    async def _drain(self) -> None:
        while self._queue:
            batch, self._queue = self._queue[:BATCH], self._queue[BATCH:]
            try:
                outcomes = await self._run(batch)
            except Exception as error:
                outcomes = [error] * len(batch)
            _settle(batch, outcomes)
        self._draining = None


def _settle(batch: list[Work], outcomes: list[Any]) -> None:
    for (_, _, _, done), outcome in zip(batch, outcomes, strict=True):
        if not done.cancelled():
            (done.set_exception if isinstance(outcome, Exception) else done.set_result)(outcome)


class Faults:
    """Turns a database's fault into `unavailable`, and logs it once, not for each request."""

    def __init__(self) -> None:
        self._last = ""

    def __call__(self, message: str, **data: str) -> Failure:
        if message != self._last:
            self._last = message
            log.error("%s", message)
        return failure("unavailable", message, **data)
