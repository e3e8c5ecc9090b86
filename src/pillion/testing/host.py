"""A host in the test's own process, over the dispatch that Pi's worker uses."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import threading
from collections.abc import Callable, Coroutine, Iterable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pillion.errors import UsageError
from pillion.events import Event, ToolCall
from pillion.extension.api import Extension
from pillion.extension.loader import load
from pillion.extension.runtime import Runtime
from pillion.messages import (
    ToolResult,
)
from pillion.packages.sources import bundled
from pillion.testing.driver import Declared, Driver, Json
from pillion.testing.scratch import Source, locate, scratch_directory
from pillion.testing.script import Call
from pillion.testing.session import Session

if TYPE_CHECKING:
    from pillion.models.protocol import Model

T = TypeVar("T")
E = TypeVar("E", bound=Event)


class Host(Driver):
    """Runs extensions in milliseconds, with no Node. It has no conversation and no terminal.

    Guards judge a call of one of Pi's own tools, such as `bash`, but nothing is executed.

    Args:
        sources: `Extension` objects, files, module names or bundled names.
        cwd: `ctx.cwd`. By default, an empty scratch directory.
        allow: Tools that run without approval.
        ui: False if nobody can be asked.
        flags: Values for `ctx.flags`.
        model: What `ctx.model` gives, such as `scripted(...)`.
    """

    def __init__(
        self,
        *sources: Source | Extension,
        cwd: Source | None = None,
        allow: Iterable[str] = (),
        ui: bool = True,
        flags: Mapping[str, bool | str] | None = None,
        model: Model | None = None,
    ) -> None:
        super().__init__()
        self.ran: list[Call] = []
        """The calls of Pi's own tools that the guards let through."""
        self._sources, self._cwd, self._allow = sources, cwd, allow
        self._session = session = Session(self)
        session.has_ui, session.mode = ui, "rpc" if ui else "print"
        session.flags, session.model = flags or {}, model

    def _open(self) -> None:
        scratch = self._cleanup.enter_context(scratch_directory())
        (scratch / "project").mkdir()
        self.cwd = self._session.cwd = Path(self._cwd or scratch / "project").resolve()
        self._session.log = self._log = scratch / "extensions.log"
        handler = logging.FileHandler(self._log, encoding="utf-8", errors="replace")
        logging.getLogger("pillion").addHandler(handler)
        self._cleanup.callback(handler.close)
        self._cleanup.callback(logging.getLogger("pillion").removeHandler, handler)
        extensions = [each for source in self._sources for each in _extensions(source)]
        self.runtime = Runtime(extensions, self._session, self._allow)
        self._start_loop()
        self._cleanup.callback(lambda: self._run(self._stop(), "the session to end"))
        self._run(self.runtime.start(), "the session to start")
        for warning in self.runtime.warnings:
            self._session.warn(warning)

    def emit(self, event: E) -> E:
        """Send any event to the handlers, and return it as they left it."""
        self._run(self.runtime.emit(event), f"the {event.type} handlers")
        return event

    # The driver

    def tools(self) -> dict[str, Declared]:
        active = self._run(self._session.get_active_tools(), "the tools")
        return {
            name: Declared(tool.description, tool.parameters)
            for name, tool in self.runtime.tools.items()
            if name in active
        }

    def abort(self) -> None:
        self._run(self._session.stop(), "the run to settle")

    @property
    def log(self) -> str:
        return self._log.read_text("utf-8")

    def _start(self, calls: tuple[Call, ...]) -> Callable[[], list[ToolResult] | None]:
        # Through JSON, as a model's arguments come.
        made = [
            ToolCall(call.name, json.loads(call.text), call.id or f"call_{os.urandom(8).hex()}")
            for call in calls
        ]
        future = self._submit(self._session.play(made))
        return lambda: future.result() if future.done() else None

    def _command(self, name: str, args: str) -> Callable[[], bool]:
        if name not in self.runtime.commands:
            raise UsageError(f"There is no command /{name}.")
        return self._submit(self.runtime.command(name, args)).done

    def _entries(self) -> list[Json]:
        return self._session.entries

    # The loop

    def _start_loop(self) -> None:
        self._loop = asyncio.new_event_loop()

        def serve() -> None:
            with asyncio.Runner(loop_factory=lambda: self._loop):  # it cancels what is left
                self._loop.run_forever()

        thread = threading.Thread(target=serve, name="pillion test host", daemon=True)
        thread.start()
        self._cleanup.callback(thread.join, 5)
        self._cleanup.callback(self._loop.call_soon_threadsafe, self._loop.stop)

    async def _stop(self) -> None:
        await self._session.stop()
        await self.runtime.stop()

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        future.add_done_callback(lambda _: self._news.set())
        return future

    def _run(self, work: Coroutine[Any, Any, T], what: str) -> T:
        future = self._submit(work)
        self.wait_for(future.done, what=what)
        return future.result()


def _extensions(source: Source | Extension) -> list[Extension]:
    if isinstance(source, Extension):
        return [source]
    return load(bundled(target := locate(source)) or target)
