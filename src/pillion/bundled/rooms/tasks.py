"""Background work, of which there is at most one piece by each name."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Coroutine
from typing import Any


class Tasks:
    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def spawn(self, name: str, work: Coroutine[Any, Any, None]) -> None:
        """Start this work, unless the task of that name is still at it."""
        if name in self._tasks and not self._tasks[name].done():
            work.close()
        else:
            self._tasks[name] = asyncio.create_task(work, name=f"rooms {name}")

    async def cancel(self, *names: str) -> None:
        """End these tasks, or all, and wait for them."""
        tasks = [self._tasks.pop(name) for name in names or [*self._tasks] if name in self._tasks]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks)


async def at_most(seconds: float | None, work: Awaitable[object]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await work
