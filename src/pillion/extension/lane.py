"""Threads for plain `def` code. An extension's own thread is its lane."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from pillion.errors import Failure

T = TypeVar("T")
Kind = Literal["import", "tool", "nested", "handler", "command"]

PATIENCE = 2.0
"""Seconds that a stopped body may go on before the jobs behind it fail."""

BRIEF = 0.0005
"""Seconds for which the event loop waits in place for a job that was that quick last time."""

_here = threading.local()


def _held_lock() -> threading.Lock:
    lock = threading.Lock()
    lock.acquire()
    return lock


@dataclass(eq=False, slots=True)
class Job:
    kind: Kind
    name: str
    function: Callable[[], Any] | None = None
    """None while the job only holds its place in the queue."""
    future: Future[Any] = field(default_factory=Future)
    ended: threading.Lock = field(default_factory=_held_lock)
    """Released once the lane is free again."""
    stopped_at: float | None = None

    def run(self) -> None:
        if self.function and self.future.set_running_or_notify_cancel():
            try:
                self.future.set_result(self.function())
            except StopIteration as error:  # asyncio cannot carry one
                fault = RuntimeError("StopIteration")
                self.future.set_exception(fault.with_traceback(error.__traceback__))
            except BaseException as error:
                self.future.set_exception(error)


class Lane:
    """Runs jobs one at a time, in order, on one thread that starts when first needed."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._changed = threading.Condition()
        self._queue: list[Job] = []
        self._running: list[Job] = []  # several only while the outer ones wait on `ctx`
        self._slow: set[str] = set()
        self._closed = False
        self.thread: threading.Thread | None = None

    @staticmethod
    def importing() -> Lane | None:
        """The lane that is importing an extension on this thread."""
        lane: Lane | None = getattr(_here, "lane", None)
        return lane if lane and lane._running[-1].kind == "import" else None

    def reserve(self, kind: Kind, name: str) -> Job:
        """Take a place in the queue. Either `start` the job or `release` it."""
        job = Job(kind, name)
        with self._changed:
            self._queue.append(job)
        return job

    def release(self, job: Job) -> None:
        with self._changed:
            if job in self._queue:
                self._queue.remove(job)
                self._changed.notify()

    def start(self, job: Job, function: Callable[[], T]) -> Future[T]:
        context = contextvars.copy_context()
        with self._changed:
            job.function = lambda: context.run(function)
            if self.thread is None:
                self.thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
                self.thread.start()
            self._changed.notify()
        return job.future

    async def run(self, job: Job, function: Callable[[], T]) -> T:
        if threading.current_thread() is self.thread:  # a plain tool is running a loop of its own
            self.release(job)
            return await self._inner.run(self._inner.reserve(job.kind, job.name), function)
        brief = not self._running and self._queue[0] is job and job.name not in self._slow
        future = self.start(job, function)
        # Waking the loop from another thread costs more than most small tools do.
        if brief and job.ended.acquire(timeout=BRIEF):
            return future.result()
        self._watch()

        def stopped() -> None:
            job.stopped_at = time.monotonic()
            self._watch()

        return await _outcome(future, stopped, linger=job.kind in ("tool", "nested"))

    @functools.cached_property
    def _inner(self) -> Lane:
        lane = Lane(self._name)
        lane.close()
        return lane

    def close(self) -> None:
        """End the thread once it is idle. Another starts if there is more work after all."""
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _serve(self) -> None:
        _here.lane = self
        self._work(self._retire, ("import", "tool", "nested", "handler", "command"))

    def _retire(self) -> bool:
        if self._closed and not self._queue:
            self.thread = None
        return self.thread is None

    def _work(self, until: Callable[[], bool], kinds: tuple[Kind, ...]) -> None:
        while job := self._take(until, kinds):
            start = time.perf_counter()
            job.run()
            quick = time.perf_counter() - start < BRIEF
            (self._slow.discard if quick else self._slow.add)(job.name)
            self._running.pop()
            job.ended.release()
            del job  # an idle lane must not keep its extension alive

    def _take(self, until: Callable[[], bool], kinds: tuple[Kind, ...]) -> Job | None:
        with self._changed:
            while not until():
                if job := self._next(kinds):
                    self._queue.remove(job)
                    self._running.append(job)
                    return job
                self._changed.wait()
        return None

    def _next(self, kinds: tuple[Kind, ...]) -> Job | None:
        for job in self._queue:
            if job.kind in kinds and job.function:
                return job
            if job.kind == "tool":  # one that awaits approval still holds up later tools
                kinds = tuple(kind for kind in kinds if kind != "tool")
        return None

    def _wait(self, future: Future[Any], nested: bool) -> None:
        """Serve what the answer may depend on, but never interleave a tool with a sibling."""
        kinds: tuple[Kind, ...] = ("tool", "nested", "handler", "command")
        if any(job.kind in ("tool", "nested") for job in self._running):
            kinds = ("handler", "nested") if nested else ("handler",)

        def wake(_: object) -> None:
            with self._changed:
                self._changed.notify()

        future.add_done_callback(wake)
        self._work(future.done, kinds)

    def _watch(self) -> None:
        for job in list(self._running):
            if job.stopped_at is not None:
                delay = job.stopped_at + PATIENCE - time.monotonic()
                asyncio.get_running_loop().call_later(delay, self._fail_queued, job)

    def _fail_queued(self, stuck: Job) -> None:
        if stuck.future.done():
            return
        with self._changed:
            behind = [job for job in self._queue if job.function]
            self._queue = [job for job in self._queue if not job.function]
        for job in behind:
            if job.future.set_running_or_notify_cancel():
                job.future.set_exception(_held_up(job, stuck))


def _held_up(job: Job, stuck: Job) -> Failure:
    return Failure(
        "operation-unavailable",
        f"{job.name} did not run, because {stuck.name} was stopped but is still running.",
        recovery="Try again once it has ended, or ask the user to /reload.",
        category="unavailable",
        retryable=True,
    )


async def on_new_thread(name: str, function: Callable[[], T], *, linger: bool = False) -> T:
    """A daemon thread, unlike an executor's, cannot keep the process from ending."""
    context = contextvars.copy_context()
    job = Job("handler", name, lambda: context.run(function))
    threading.Thread(target=job.run, name=name, daemon=True).start()
    result: T = await _outcome(job.future, lambda: None, linger)
    return result


async def _outcome(future: Future[T], stopped: Callable[[], None], linger: bool) -> T:
    """A thread cannot be cancelled. With `linger`, the task lasts as long as the body does."""
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        if future.cancel():
            raise
        stopped()
        if not linger:
            raise
        return await asyncio.wrap_future(future)


def block_on(future: Future[T], *, nested: bool = False) -> T:
    """Wait in plain code. `nested` says that the answer may need one of this lane's own tools."""
    if lane := getattr(_here, "lane", None):
        lane._wait(future, nested)
    return future.result()
