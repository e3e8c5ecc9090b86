"""Run a call against its deadline and its caller's stop, and settle at once on either."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from pillion.abort import Signal
from pillion.errors import Failure
from pillion.operations.descriptor import Descriptor
from pillion.operations.invocation import Invocation

T = TypeVar("T")

GRACE = 0.05
"""Seconds that a stopped body has to end before the caller is told that it may be running."""

_left_running: set[asyncio.Task[Any]] = set()  # the loop holds tasks only weakly


async def race(
    body: Coroutine[Any, Any, T], descriptor: Descriptor, call: Invocation, timeout: float | None
) -> T:
    """The body gets a signal of its own in `call.signal`, which the deadline aborts too."""
    loop = asyncio.get_running_loop()
    over: asyncio.Future[str] = loop.create_future()

    def end(why: str) -> None:
        if not over.done():
            over.set_result(why)

    async def run() -> T:
        try:
            return await body
        finally:
            end("done")  # sooner, by one pass of the loop, than a done callback

    outer, inner = call.signal, Signal()
    call.signal = inner
    task = loop.create_task(run())
    timer = loop.call_later(timeout, end, "deadline") if timeout is not None else None
    unsubscribe = outer and outer.subscribe(lambda: loop.call_soon_threadsafe(end, "stop"))
    try:
        why = await over
    except asyncio.CancelledError:
        _abandon(task, inner, body)
        raise
    finally:
        if timer:
            timer.cancel()
        if unsubscribe:
            unsubscribe()
    if task.done():
        return task.result()
    _abandon(task, inner, body)
    await asyncio.wait([task], timeout=GRACE)
    raise interrupted(descriptor, call, timeout if why == "deadline" else None, not task.done())


def _abandon(task: asyncio.Task[Any], signal: Signal, body: Coroutine[Any, Any, Any]) -> None:
    def forget(_: object) -> None:
        _left_running.discard(task)
        body.close()  # it never started if the task was cancelled before its first step
        if not task.cancelled():
            task.exception()

    signal.abort()
    task.cancel()
    _left_running.add(task)
    task.add_done_callback(forget)


def interrupted(
    descriptor: Descriptor, call: Invocation, timeout: float | None = None, running: bool = False
) -> Failure:
    """The failure for a stop or, given `timeout`, for a missed deadline."""
    what = "was stopped" if timeout is None else f"passed its deadline of {timeout:g} s"
    message = f"{call.name} {what}" + (" before it started." if call.waiting else ".")
    if running and not call.waiting:
        message += " It may still be running."
    unknown = descriptor.writes and not call.waiting
    return Failure(
        "cancelled" if timeout is None else "deadline-exceeded",
        message,
        recovery="Check whether it took effect before calling it again." if unknown else None,
        category="cancelled" if timeout is None else "timeout",
        details={"outcome": "unknown"} if unknown else None,
    )
