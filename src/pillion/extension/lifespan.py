"""`@ext.lifespan`: resources that last as long as the session."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Callable
from typing import Any

from pillion.errors import UsageError
from pillion.extension.context import Context
from pillion.extension.lane import Lane
from pillion.operations.signature import where


class Lifespan:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function = inspect.unwrap(function)  # it may be a @contextmanager already
        if not (inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)):
            raise UsageError("A lifespan must `yield` once, between opening and closing.")

    def __str__(self) -> str:
        return f"{self._function.__name__} ({where(self._function)})"

    def open(self, ctx: Context, lane: Lane) -> contextlib.AbstractAsyncContextManager[Any]:
        arguments = (ctx,) if inspect.signature(self._function).parameters else ()
        if inspect.isasyncgenfunction(self._function):
            return _in_one_task(contextlib.asynccontextmanager(self._function)(*arguments))
        manager = contextlib.contextmanager(self._function)(*arguments)
        return _on_lane(manager, lane, self._function.__name__)


@contextlib.asynccontextmanager
async def _on_lane(
    manager: contextlib.AbstractContextManager[Any], lane: Lane, name: str
) -> AsyncIterator[Any]:
    value = await lane.run(lane.reserve("handler", name), manager.__enter__)
    try:
        yield value
    finally:
        close = functools.partial(manager.__exit__, None, None, None)
        await lane.run(lane.reserve("handler", name), close)


@contextlib.asynccontextmanager
async def _in_one_task(manager: contextlib.AbstractAsyncContextManager[Any]) -> AsyncIterator[Any]:
    """Task groups and cancel scopes must be left by the task that entered them."""
    loop = asyncio.get_running_loop()
    opened: asyncio.Future[Any] = loop.create_future()
    closing = asyncio.Event()

    async def hold() -> None:
        try:
            async with manager as value:
                opened.set_result(value)
                await closing.wait()
        except SystemExit as error:  # raised in a task, it would end the loop
            raise RuntimeError(f"sys.exit({error.code!r})") from error

    task = loop.create_task(hold())
    try:
        await asyncio.wait([opened, task], return_when=asyncio.FIRST_COMPLETED)
        if opened.done():
            yield opened.result()
    finally:
        closing.set()
        if not opened.done():
            task.cancel()
        await task
