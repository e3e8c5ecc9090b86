"""A host in the test's own process, over the dispatch that Pi's worker uses."""

from __future__ import annotations

import asyncio
import contextlib
import io
import json
import logging
import os
import threading
from collections.abc import Callable, Coroutine, Iterable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from pillion import events
from pillion.abort import Signal
from pillion.errors import UsageError
from pillion.events import Event, ToolCall
from pillion.extension import host as base
from pillion.extension.api import Extension
from pillion.extension.loader import load
from pillion.extension.runtime import BUILT_IN_TOOLS, Runtime
from pillion.messages import (
    AssistantMessage,
    Content,
    CustomMessage,
    Message,
    TextContent,
    ToolCallContent,
    ToolResult,
    ToolResultMessage,
    UserMessage,
)
from pillion.packages.sources import bundled
from pillion.testing.driver import Answer, Declared, Dialog, Driver, Json
from pillion.testing.scratch import Source, locate, scratch_directory
from pillion.testing.script import Call

if TYPE_CHECKING:
    from rich.console import RenderableType

    from pillion.models.protocol import Model

T = TypeVar("T")
E = TypeVar("E", bound=Event)
M = TypeVar("M", bound=Message)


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
        self._session = session = _Session(self)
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


class _Session(base.Host):
    """The side that extensions see. It passes what they show and ask on to the driver."""

    def __init__(self, driver: Host) -> None:
        super().__init__()
        self._driver = driver
        self._signal = Signal()
        self._playing = asyncio.Lock()
        self._busy = asyncio.Lock()
        """Released sooner: handlers of `agent_settled` find the host idle."""

    async def play(self, calls: list[ToolCall]) -> list[ToolResult]:
        """A run of one turn, in which the model makes these calls."""
        async with self._playing:
            async with self._busy:
                self._signal = Signal()
                await self.runtime.emit(events.AgentStartEvent(), self._signal)
                results, messages = await self._turn(calls, self._signal)
                await self.runtime.emit(events.AgentEndEvent(messages), self._signal)
            await self.runtime.emit(events.AgentSettledEvent(self._signal.aborted))
            return results

    async def _turn(
        self, calls: list[ToolCall], signal: Signal
    ) -> tuple[list[ToolResult], list[Message]]:
        await self.runtime.emit(events.TurnStartEvent(), signal)
        blocks = [
            ToolCallContent(id=call.tool_call_id, name=call.tool_name, arguments=call.input)
            for call in calls
        ]
        reply = await self._add(AssistantMessage(content=[*blocks], stop_reason="toolUse"))
        updates = self._driver.updates.append
        results = await self.runtime.call_all(calls, signal=signal, on_update=updates)
        stored = []
        for block, result in zip(blocks, results, strict=True):
            kept = result.model_dump(include={"content", "details", "usage", "is_error"})
            message = ToolResultMessage(tool_call_id=block.id, tool_name=block.name, **kept)
            stored.append(await self._add(message))
        ended = events.TurnEndEvent(reply, stored)
        ended.outcome = "aborted" if signal.aborted else "completed"
        await self.runtime.emit(ended, signal)
        return results, [reply, *stored]

    async def _add(self, message: M) -> M:
        """Store a message as the handlers of `message_end` leave it."""
        await self.runtime.emit(events.MessageStartEvent(message), self._signal)
        await self.runtime.emit(ended := events.MessageEndEvent(message), self._signal)
        self._store(ended.message)
        return cast(M, ended.message)

    def _store(self, message: Message) -> None:
        self.entries.append({"type": "message", "message": message.to_wire()})

    async def stop(self) -> None:
        await self.abort()
        async with self._playing:
            pass

    async def run_tool(self, call: ToolCall, signal: Signal) -> ToolResult | None:
        if call.tool_name not in BUILT_IN_TOOLS:
            return None
        self._driver.ran.append(Call(call.tool_name, call.input))
        return ToolResult(content=[TextContent(text=f"Pi would run {call.tool_name} here.")])

    async def get_all_tools(self) -> list[base.ToolInfo]:
        absent = [name for name in BUILT_IN_TOOLS if name not in self.runtime.tools]
        stand_ins = [base.ToolInfo(name, f"Pi's {name}", {"type": "object"}) for name in absent]
        return [*stand_ins, *await super().get_all_tools()]

    # Dialogs

    async def _ask(self, dialog: Dialog) -> Any:
        answer: Future[Answer] = Future()

        def send(value: Answer) -> None:
            if answer.set_running_or_notify_cancel():
                answer.set_result(value)

        respond = self._driver._ask(dialog, send)
        try:
            return await asyncio.wrap_future(answer)
        finally:
            with self._driver._lock, contextlib.suppress(ValueError):
                self._driver._held.remove(respond)

    async def select(self, title: str, options: list[str]) -> str | None:
        return await self._text(Dialog("select", title, options=options))

    async def confirm(self, title: str, message: str) -> bool:
        return await self._ask(Dialog("confirm", title, message)) is True

    async def input(self, title: str, placeholder: str) -> str | None:
        return await self._text(Dialog("input", title, placeholder))

    async def editor(self, title: str, text: str) -> str | None:
        return await self._text(Dialog("editor", title, text))

    async def _text(self, dialog: Dialog) -> str | None:
        answer = await self._ask(dialog)
        return answer if isinstance(answer, str) else None

    # Display

    def warn(self, message: str) -> None:
        super().warn(message)
        self._driver._notify(message, "warning")

    async def notify(self, message: str, level: base.Level) -> None:
        self._driver._notify(message, level)

    async def set_status(self, key: str, text: RenderableType | None) -> None:
        shown = None if text is None else " ".join(_lines(text))
        self._driver._show(self._driver.statuses, key, shown)

    async def set_widget(
        self, key: str, content: RenderableType | None, placement: base.Placement
    ) -> None:
        self._driver._show(self._driver.widgets, key, None if content is None else _lines(content))

    # The conversation: messages are stored, and no model reads them

    async def send_message(
        self, message: CustomMessage, deliver_as: base.Delivery, trigger_turn: bool | None
    ) -> None:
        fields = message.to_wire()
        del fields["role"]
        self.entries.append({"type": "custom_message", **fields})

    async def send_user_message(
        self, content: str | list[Content], deliver_as: base.Delivery
    ) -> None:
        blocks: list[Content] = [TextContent(text=content)] if isinstance(content, str) else content
        self._store(UserMessage(content=blocks))

    async def abort(self) -> None:
        self._signal.abort()

    async def is_idle(self) -> bool:
        return not self._busy.locked()

    async def wait_for_idle(self) -> None:
        async with self._busy:
            pass


def _extensions(source: Source | Extension) -> list[Extension]:
    if isinstance(source, Extension):
        return [source]
    return load(bundled(target := locate(source)) or target)


def _lines(content: RenderableType) -> list[str]:
    if isinstance(content, str):
        return content.split("\n")
    from rich.console import Console

    text = io.StringIO()
    Console(file=text, width=80, color_system=None).print(content)
    return [line.rstrip() for line in text.getvalue().splitlines()]
