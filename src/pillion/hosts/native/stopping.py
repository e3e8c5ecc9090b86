"""Ending the process: tidily if the extensions let it, and in any case soon."""

from __future__ import annotations

import asyncio
import contextlib
import faulthandler
import os
import threading
import time
from collections.abc import Coroutine
from typing import Any, NoReturn

from pillion import signals
from pillion.hosts.native.session.state import PATIENCE
from pillion.hosts.native.streams import Streams

LAST_RESORT = 4 * PATIENCE
"""Seconds from a signal to the end, whatever runs. Each step of a tidy stop has its patience."""


def until_signalled(work: Coroutine[Any, Any, int], streams: Streams) -> int:
    """The exit status. The first signal cancels the work. A second does not wait for that."""
    with asyncio.Runner(loop_factory=signals.SharingLoop) as runner:
        return runner.run(_supervise(work, streams))


async def _supervise(work: Coroutine[Any, Any, int], streams: Streams) -> int:
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
    caught: list[int] = []

    def leave(number: int, why: str = "") -> NoReturn:
        for restore in streams.restorers:
            restore(True)
        if why:
            streams.say(why)
        os._exit(128 + number)

    def stop(number: int) -> None:
        caught.append(number)
        # This timer needs no GIL, and leaves the stacks in the log.
        faulthandler.dump_traceback_later(LAST_RESORT, exit=True, file=2)
        for restore in streams.restorers:
            restore(False)
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(task.cancel)
        threading.Thread(target=watch, args=[number], daemon=True).start()

    def watch(number: int) -> None:
        while _turns(loop):
            time.sleep(0.1)
        faulthandler.dump_traceback(2)
        leave(number, f"The stop was held up. See by what in {streams.log or 'the above'}.")

    signals.on_stop(stop, leave)
    status = 1
    try:
        status = await task or int(streams.lost)
    except asyncio.CancelledError:
        if not caught:
            raise
        status = 128 + caught[0]
    finally:
        signals.exit_within(PATIENCE, status)
    return status


def _turns(loop: asyncio.AbstractEventLoop) -> bool:
    answered = threading.Event()
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(answered.set)
    return answered.wait(PATIENCE)
