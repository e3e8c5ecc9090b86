"""Run a call against its deadline and its caller's stop, and settle at once on either."""

from __future__ import annotations

import asyncio
import time
import types
from collections.abc import Coroutine, Generator
from typing import Any, TypeVar

from pillion.abort import Signal
from pillion.errors import Failure
from pillion.operations.descriptor import Descriptor
from pillion.operations.invocation import Invocation

T = TypeVar("T")

GRACE = 0.05
"""Seconds that a stopped body has to end before the caller is told that it may be running."""
STILL_RUNNING = " It may still be running."

_left_running: set[asyncio.Task[Any]] = set()  # the loop holds tasks only weakly


async def race(
    body: Coroutine[Any, Any, T], descriptor: Descriptor, call: Invocation, timeout: float | None
) -> T:
    """The body gets a signal of its own in `call.signal`, which the deadline aborts too."""
    outer, inner = call.signal, Signal()
    call.signal = inner
    start = time.monotonic()
    task = asyncio.get_running_loop().create_task(body)
    try:
        await one_pass()  # most bodies end in this one pass, and then need no timer
        late = not task.done() and await _wait(task, outer, timeout and start + timeout)
    except asyncio.CancelledError:
        _abandon(task, inner)
        raise
    if task.done():
        return task.result()
    _abandon(task, inner)
    await asyncio.wait([task], timeout=GRACE)
    raise interrupted(descriptor, call, timeout if late else None, not task.done())


@types.coroutine
def one_pass() -> Generator[None, None, None]:
    """Let everything else that is ready run first. It is `sleep(0)`, at less cost."""
    yield


async def _wait(task: asyncio.Task[Any], stop: Signal | None, deadline: float | None) -> bool:
    """Until the task ends or is stopped. True if the deadline came first."""
    loop = task.get_loop()
    over: asyncio.Future[bool] = loop.create_future()

    def end(late: bool) -> None:
        if not over.done():
            over.set_result(late)

    task.add_done_callback(lambda _: end(False))
    timer = deadline and loop.call_later(deadline - time.monotonic(), end, True)
    unsubscribe = stop and stop.subscribe(lambda: loop.call_soon_threadsafe(end, False))
    try:
        return await over
    finally:
        if timer:
            timer.cancel()
        if unsubscribe:
            unsubscribe()


def _abandon(task: asyncio.Task[Any], signal: Signal) -> None:
    signal.abort()
    task.cancel()
    keep(task)


def any_left_running() -> bool:
    """Whether something goes on that nobody awaits, such as a stopped body on a thread."""
    return bool(_left_running)


def keep(task: asyncio.Task[Any]) -> None:
    """Let a task that nobody awaits run to its end, whatever that is."""

    def forget(_: object) -> None:
        _left_running.discard(task)
        if not task.cancelled():
            task.exception()

    _left_running.add(task)
    task.add_done_callback(forget)


def interrupted(
    descriptor: Descriptor, call: Invocation, timeout: float | None = None, running: bool = False
) -> Failure:
    """The failure for a stop or, given `timeout`, for a missed deadline."""
    what = "was stopped" if timeout is None else f"passed its deadline of {timeout:g} s"
    message = f"{call.name} {what}" + (" before it started." if call.waiting else ".")
    if running and not call.waiting:
        message += STILL_RUNNING
    unknown = descriptor.writes and not call.waiting
    return Failure(
        "cancelled" if timeout is None else "deadline-exceeded",
        message,
        recovery="Check whether it took effect before calling it again." if unknown else None,
        category="cancelled" if timeout is None else "timeout",
        details={"outcome": "unknown"} if unknown else None,
    )
