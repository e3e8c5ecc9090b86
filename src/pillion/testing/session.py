"""The side of the in-process `Host` that extensions see."""

from __future__ import annotations

import asyncio
import contextlib
import io
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar, cast

from pillion import events
from pillion.abort import Signal
from pillion.events import ToolCall
from pillion.extension import host as base
from pillion.extension import sequence
from pillion.extension.runtime import BUILT_IN_TOOLS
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
from pillion.testing.driver import Answer, Dialog
from pillion.testing.script import Call

if TYPE_CHECKING:
    from rich.console import RenderableType

    from pillion.testing.host import Host

M = TypeVar("M", bound=Message)


class Session(base.Host):
    """It passes what extensions show and ask on to the driver."""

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
        results = await sequence.run(self.runtime, calls, signal, updates)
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


def _lines(content: RenderableType) -> list[str]:
    if isinstance(content, str):
        return content.split("\n")
    from rich.console import Console

    text = io.StringIO()
    Console(file=text, width=80, color_system=None).print(content)
    return [line.rstrip() for line in text.getvalue().splitlines()]
