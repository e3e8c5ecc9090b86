"""Threads for plain `def` code. An extension's own thread is its lane."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any, Literal, TypeVar

from pillion.errors import Failure

T = TypeVar("T")
Kind = Literal["import", "tool", "nested", "handler", "command"]

PATIENCE = 2.0
"""Seconds that a stopped body may go on before the jobs behind it fail."""

BRIEF = 0.0005
"""Seconds for which the event loop waits in place for a job that was that quick last time."""

SPARE = 4
"""How many idle threads are kept for the next borrower."""

SPARE_FOR = 1.0
"""And for how many seconds, at most."""

_here = threading.local()
_spare: list[Lane] = []


class Job:
    """One call on a thread. It does a `Future`'s work, which would cost more than a small tool."""

    def __init__(self, kind: Kind, name: str) -> None:
        self.kind, self.name = kind, name
        self.context = contextvars.copy_context()
        """That of the code which asked for it."""
        self.function: Callable[[], Any] | None = None
        """None while the job only holds its place in the queue."""
        self.value: Any = None
        self.error: BaseException | None = None
        self.stopped_at: float | None = None
        self._done = False
        self._wake: Callable[[], None] | None = None
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def run(self) -> None:
        assert self.function
        try:
            self.value = self.function()
        except StopIteration as error:  # asyncio cannot carry one
            self.error = RuntimeError("StopIteration").with_traceback(error.__traceback__)
        except BaseException as error:
            self.error = error

    def end(self) -> None:
        self._done = True
        if self._wake:
            self._wake()
        self._unfinished.release()

    def ends_within(self, seconds: float) -> bool:
        return self._unfinished.acquire(timeout=seconds)

    async def ended(self) -> None:
        loop, over = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed, so nothing waits
                loop.call_soon_threadsafe(over.set)

        self._wake = wake
        if not self._done:
            await over.wait()

    def result(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


class Lane:
    """Runs jobs one at a time, in order, on one thread that starts when first needed."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.RLock()
        self._bell: SimpleQueue[None] = SimpleQueue()  # far cheaper than a `Condition`
        self._queue: list[Job] = []
        self._running: list[Job] = []  # several only while the outer ones wait on `ctx`
        self._slow: set[str] = set()
        self._closed = False
        self._borrowable = False
        self.thread: threading.Thread | None = None

    @staticmethod
    def importing() -> Lane | None:
        """The lane that is importing an extension on this thread."""
        lane: Lane | None = getattr(_here, "lane", None)
        return lane if lane and lane._running[-1].kind == "import" else None

    @staticmethod
    def borrow(name: str) -> Lane:
        """A lane for the caller alone, until `give_back`. To start a thread costs many calls."""
        with contextlib.suppress(IndexError):
            lane = _spare.pop()
            if lane.thread and lane.thread.is_alive():  # it is not, after a fork
                lane._name = lane.thread.name = name
                return lane
        lane = Lane(name)
        lane._borrowable = True
        return lane

    def give_back(self) -> None:
        with self._lock:
            idle = self.thread and not self._queue and not self._running
        if idle and len(_spare) < SPARE:
            _spare.append(self)
        else:
            self.close()

    def ahead_of(self, name: str) -> str | None:
        """The name of the running job, if one called `name` still waits in the queue."""
        with self._lock:
            waits = any(job.name == name for job in self._queue)
            return next((job.name for job in reversed(self._running) if waits), None)

    def line(self) -> list[Job]:
        """The tool that has the turn, if any, and then the jobs that wait for it to end."""
        with self._lock:
            if running := [job for job in self._running if job.kind in ("tool", "nested")]:
                return [running[-1], *(job for job in self._queue if job.kind != "handler")]
            return [job for job in self._queue if job.kind == "tool"]

    def reserve(self, kind: Kind, name: str) -> Job:
        """Take a place in the queue. Either `start` the job or `release` it."""
        job = Job(kind, name)
        with self._lock:
            self._queue.append(job)
        return job

    def release(self, job: Job) -> bool:
        """Give up a place. False if the job has already left the queue."""
        with self._lock:
            if job not in self._queue:
                return False
            self._queue.remove(job)
        self._ring()
        return True

    def start(self, job: Job, function: Callable[[], object]) -> Job:
        with self._lock:
            job.function = functools.partial(contextvars.copy_context().run, function)
            if self.thread is None:
                self.thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
                self.thread.start()
        self._ring()
        return job

    async def run(self, job: Job, function: Callable[[], T]) -> T:
        if getattr(_here, "lane", None) is self:  # a plain tool is running a loop of its own
            self.release(job)
            inner: Lane = self._inner
            return await inner.run(inner.reserve(job.kind, job.name), function)
        free = self.thread and not self._running and self._queue[0] is job
        brief = free and job.name not in self._slow
        self.start(job, function)
        # Waking the loop from another thread costs more than most small tools do.
        if not (brief and job.ends_within(BRIEF)):
            await self._follow(job)
        result: T = job.result()
        return result

    async def _follow(self, job: Job) -> None:
        """A thread cannot be cancelled, so a tool's task lasts as long as its body does."""
        self._watch()
        try:
            await job.ended()
        except asyncio.CancelledError:
            if self.release(job):
                raise
            job.stopped_at = time.monotonic()
            self._watch()
            if job.kind not in ("tool", "nested"):
                raise
            await job.ended()

    @functools.cached_property
    def _inner(self) -> Lane:
        lane = Lane(self._name)
        lane.close()
        return lane

    def close(self) -> None:
        """End the thread once it is idle. Another starts if there is more work after all."""
        self._closed = True
        self._ring()

    def _ring(self, _: object = None) -> None:
        """Have the thread look again. Call this after the change that it should see."""
        if self._bell.empty():
            self._bell.put(None)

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
            job.end()
            del job  # an idle lane must not keep its extension alive

    def _take(self, until: Callable[[], bool], kinds: tuple[Kind, ...]) -> Job | None:
        while True:
            with self._lock:
                if until():
                    return None
                if job := self._next(kinds):
                    self._queue.remove(job)
                    self._running.append(job)
                    return job
            try:
                self._bell.get(timeout=SPARE_FOR if self._borrowable else None)
            except Empty:
                with contextlib.suppress(ValueError):  # it is in use
                    _spare.remove(self)
                    self.close()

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
        future.add_done_callback(self._ring)
        self._work(future.done, kinds)

    def _watch(self) -> None:
        for job in list(self._running):
            if job.stopped_at is not None:
                delay = job.stopped_at + PATIENCE - time.monotonic()
                asyncio.get_running_loop().call_later(delay, self._fail_queued, job)

    def _fail_queued(self, stuck: Job) -> None:
        if stuck not in self._running:
            return
        with self._lock:
            behind = [job for job in self._queue if job.function]
            self._queue = [job for job in self._queue if not job.function]
        for job in behind:
            job.error = _held_up(job, stuck)
            job.end()


def _held_up(job: Job, stuck: Job) -> Failure:
    return Failure(
        "operation-unavailable",
        f"{job.name} did not run, because {stuck.name} was stopped but is still running.",
        recovery="Try again once it has ended, or ask the user to /reload.",
        category="unavailable",
        retryable=True,
    )


async def on_new_thread(name: str, function: Callable[[], T], *, linger: bool = False) -> T:
    """Run on a thread that has no other work. It is a daemon thread, which unlike an executor's
    cannot keep the process from ending. With `linger`, a cancelled task waits for the body."""
    lane = Lane.borrow(name)
    try:
        return await lane.run(lane.reserve("tool" if linger else "handler", name), function)
    finally:
        lane.give_back()


def block_on(future: Future[T], *, nested: bool = False) -> T:
    """Wait in plain code. `nested` says that the answer may need one of this lane's own tools."""
    if lane := getattr(_here, "lane", None):
        lane._wait(future, nested)
    return future.result()
