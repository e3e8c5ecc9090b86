"""Requests in both directions between the worker and the shim, served concurrently."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import time
from collections.abc import Awaitable, Callable
from typing import Any

from pillion.abort import Signal
from pillion.errors import Unsupported
from pillion.events import Json
from pillion.extension import faults
from pillion.hosts.pi.pipes import Pipes

LINGER = 1.5
"""Seconds that lifespans and exit handlers get once Pi has gone."""


class Channel:
    def __init__(self, pipes: Pipes) -> None:
        self.methods: dict[str, Callable[[Any, Signal], Awaitable[Any]]] = {}
        self.off_loop: dict[str, Callable[[Json], None]] = {}
        """Called on the reader's thread, so they work while the loop is blocked."""
        self.before_send: Callable[[], None] = lambda: None
        self.closed = asyncio.Event()
        self._pipes = pipes
        self.loop = asyncio.get_running_loop()
        self._ids = itertools.count(1)
        self._asked: dict[int, asyncio.Future[Any]] = {}
        self._serving: dict[int, tuple[Signal, asyncio.Task[None]]] = {}

    def listen(self) -> None:
        """Read until Pi has gone. It runs on a thread, which sees that even if the loop hangs."""
        while frame := self._pipes.read():
            if handler := self.off_loop.get(frame.get("method", "")):
                handler(frame)
            else:
                self.loop.call_soon_threadsafe(self.receive, frame)
        with contextlib.suppress(RuntimeError):
            self.loop.call_soon_threadsafe(self.closed.set)
        time.sleep(LINGER)
        os._exit(0)

    def receive(self, frame: Json) -> None:
        method = frame.get("method")
        if method == "cancel":
            for id in self._serving.keys() & frame["params"]:
                self._serving[id][0].abort()
        elif method:
            signal = Signal()
            self._serving[frame["id"]] = signal, self.loop.create_task(self._serve(frame, signal))
        elif (future := self._asked.get(frame["id"])) and not future.done():
            if "error" in frame:
                future.set_exception(Unsupported(frame["error"]))
            else:
                future.set_result(frame.get("result"))

    async def _serve(self, frame: Json, signal: Signal) -> None:
        try:
            result = await self.methods[frame["method"]](frame.get("params"), signal)
            self.before_send()
            self.reply(frame, result)
        except Exception as error:
            faults.log_traceback(f"The worker could not serve {frame['method']}", error)
            self._pipes.write({"id": frame["id"], "error": faults.summarize(error)})
        finally:
            self._serving.pop(frame["id"], None)

    def reply(self, frame: Json, result: object) -> None:
        self._pipes.write({"id": frame["id"], "result": result})

    def notify(self, method: str, *params: object) -> None:
        self._pipes.write({"method": method, "params": params})

    async def request(self, method: str, *params: object) -> Any:
        """Ask Pi. Cancelling the task cancels the request."""
        id = next(self._ids)
        future = self._asked[id] = self.loop.create_future()
        try:
            self.before_send()
            self._pipes.write({"id": id, "method": method, "params": params})
            return await future
        except asyncio.CancelledError:
            self.notify("cancel", id)
            raise
        finally:
            del self._asked[id]

    def stop_all(self) -> None:
        for signal, _ in list(self._serving.values()):
            signal.abort()
