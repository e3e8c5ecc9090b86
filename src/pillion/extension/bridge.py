"""How one `ctx` method serves both async and plain code."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Coroutine, Generator
from typing import Any, Generic, TypeVar, cast

from pillion.abort import Signal
from pillion.errors import UsageError
from pillion.extension.lane import block_on

T = TypeVar("T")

_tasks: set[asyncio.Future[Any]] = set()  # the loop holds tasks only weakly


class Pending(Generic[T]):
    """Work that has begun. Await it for its value."""

    __slots__ = ("_future",)

    def __init__(self, future: asyncio.Future[T]) -> None:
        self._future = future
        _tasks.add(future)
        future.add_done_callback(_tasks.discard)

    def __await__(self) -> Generator[Any, None, T]:
        return self._future.__await__()

    def __bool__(self) -> bool:
        # Otherwise `if ctx.ui.confirm(...)` would pass without anyone having answered.
        self._future.cancel()
        raise UsageError("This ctx call was used without `await`. Add `await` before it.")

    def __eq__(self, other: object) -> bool:
        return self is other if isinstance(other, Pending) else bool(self)

    __hash__ = object.__hash__  # `asyncio.gather` needs it


class PendingAnswer(Pending[T]):
    """A dialog's. `ctx.ui.select(...) not in {"No"}` must not pass unanswered either."""

    awaited = False

    def __await__(self) -> Generator[Any, None, T]:
        self.awaited = True
        return super().__await__()

    def __hash__(self) -> int:
        return hash(bool(self))


def submit(
    work: Coroutine[Any, Any, T],
    loop: asyncio.AbstractEventLoop,
    *,
    nested: bool = False,
    pending: type[Pending[Any]] = Pending,
) -> Awaitable[T]:
    """Run `work` on the host's loop. Plain code gets the value itself; async code awaits it."""
    running = asyncio._get_running_loop()
    if running is loop:
        return pending(loop.create_task(work))
    future = asyncio.run_coroutine_threadsafe(work, loop)
    if running:
        return pending(asyncio.wrap_future(future))
    return cast(Awaitable[T], block_on(future, nested=nested))


async def unless_aborted(work: Awaitable[T], signal: Signal, default: T) -> T:
    """The value of `work`, which is cancelled in favour of `default` when `signal` aborts."""
    loop = asyncio.get_running_loop()
    task = asyncio.ensure_future(work, loop=loop)
    if signal.aborted:
        task.cancel()
    unsubscribe = signal.subscribe(lambda: loop.call_soon_threadsafe(task.cancel))
    try:
        return await task
    except asyncio.CancelledError:
        current = asyncio.current_task()
        if current and current.cancelling():
            raise
        return default
    finally:
        unsubscribe()
