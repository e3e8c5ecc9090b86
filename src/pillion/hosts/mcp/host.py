"""What extensions see of an MCP client: forms for dialogs, and log messages for notices."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any, get_args

import mcp_types as types
from mcp import MCPError
from mcp.server.session import ServerSession
from mcp.shared.exceptions import MCPDeprecationWarning

from pillion.abort import Signal
from pillion.events import Json, ToolCall, TurnEndEvent
from pillion.extension.host import Delivery, Host, Level, OnUpdate
from pillion.extension.runtime import BUILT_IN_TOOLS
from pillion.extension.tool import Tool
from pillion.hosts.mcp import exchange
from pillion.messages import (
    AssistantMessage,
    Content,
    CustomMessage,
    TextContent,
    ToolResult,
    ToolResultMessage,
)

log = logging.getLogger("pillion")

_LEVELS = get_args(types.LoggingLevel)
_FOR_GOOD = "Allow for this conversation"
_MADE_WAY = "Its question went unanswered while other calls waited for it, so it was stopped."


class McpHost(Host):
    name = "mcp"

    def __init__(self, *, shared: bool = False) -> None:
        """A `shared` server has many clients, so nothing of one's may reach another."""
        super().__init__()
        self.shared, self.ordered = shared, not shared
        self.turn = "mcp"  # each call has an id of its own
        self.peer: ServerSession | None = None
        """The one client, if it can be spoken to between its requests."""
        self.level: types.LoggingLevel = "info"
        self.on_change: Callable[[], None] = lambda: None
        self.untold: deque[tuple[str, Level]] = deque(maxlen=50)
        self.news = asyncio.Event()

    def changed(self) -> None:
        self.on_change()

    def gaps(self) -> list[str]:
        """A warning for each guard that this host cannot run."""
        return self.runtime.unknown_guards(BUILT_IN_TOOLS) + [
            f"The guard {guard.callback} cannot see the client's own {name} over MCP. "
            "In Claude Code and Codex, use `pillion install --host`."
            for guard in self.runtime.handlers.get("tool_call", ())
            for name in guard.tools
            if name in BUILT_IN_TOOLS and name not in self.runtime.tools
        ]

    def is_active(self, tool: Tool) -> bool:
        return self._chosen.get(tool.name, tool.active)

    async def set_active_tools(self, names: list[str]) -> None:
        await super().set_active_tools(names)
        self.changed()

    # Calls

    async def call(
        self,
        call: ToolCall,
        meta: Json,
        signal: Signal,
        on_update: OnUpdate | None,
    ) -> ToolResult:
        def lost() -> None:
            """A cancelled request gets no answer, so the client knows no outcome."""
            if self.runtime.tools[call.tool_name].descriptor.idempotency == "keyed":
                self.runtime.keys.unsettled(call, self.turn)

        served, unsubscribe = exchange.current(), signal.subscribe(lost)
        result = await self.runtime.call(call, signal=signal, on_update=on_update)
        unsubscribe()
        if served and served.made_way:
            content = [*result.content, TextContent(text=_MADE_WAY)]
            result = result.model_copy(update={"content": content})
        if signal.aborted:
            signal.subscribe(lost)  # again, as the body may have finished in spite of it
        elif self.runtime.handles("turn_end"):
            about = {"tool_call_id": call.tool_call_id, "tool_name": call.tool_name}
            kept = {"content": result.content, "is_error": result.is_error}
            await self.delivered(ToolResultMessage.model_validate(about | kept))
        return result

    async def delivered(self, result: ToolResultMessage) -> None:
        """A client says nothing of its turns, so each call counts as one."""
        await self.runtime.emit(TurnEndEvent(AssistantMessage(content=[]), [result]))

    async def is_idle(self) -> bool:
        served = exchange.current()
        return served is None or served.prompt is not None

    # Dialogs

    @property
    def has_ui(self) -> bool:
        served = exchange.current()
        session = served.request.session if served else self.peer
        return session is not None and exchange.can_ask(session)

    @has_ui.setter
    def has_ui(self, _: bool) -> None:
        """It is the client's to say."""

    @property
    def dialog_lock(self) -> asyncio.Lock:
        if served := exchange.current():
            return served.turn(asyncio.Lock() if self.shared else self._dialog_lock)
        return self._dialog_lock

    @dialog_lock.setter
    def dialog_lock(self, lock: asyncio.Lock) -> None:
        self._dialog_lock = lock

    async def select(self, title: str, options: list[str]) -> str | None:
        offered = [each for each in options if not (self.shared and each == _FOR_GOOD)]
        answer = offered and await self._ask(title, type="string", enum=offered)
        return answer if answer in offered else None

    async def confirm(self, title: str, message: str) -> bool:
        # A required field, since some clients accept an empty form without showing it.
        return await self._ask(f"{title}\n\n{message}".strip(), type="boolean", title="Yes") is True

    async def input(self, title: str, placeholder: str) -> str | None:
        answer = await self._ask(title, type="string", description=placeholder)
        return answer if isinstance(answer, str) else None

    async def editor(self, title: str, text: str) -> str | None:
        answer = await self._ask(title, type="string", default=text)
        return answer if isinstance(answer, str) else None

    async def _ask(self, message: str, /, **field: Any) -> Any:
        schema = {"type": "object", "properties": {"answer": field}, "required": ["answer"]}
        reply: object = None
        with contextlib.suppress(MCPError, ValueError):  # the client could not show the form
            if served := exchange.current():
                lanes = [each.lane for each in self.runtime.extensions]
                reply = await served.ask(message, schema, lanes)
            elif self.peer:
                reply = await self.peer.elicit_form(message, schema)
        if isinstance(reply, types.ElicitResult) and reply.action == "accept":
            return (reply.content or {}).get("answer")
        return None

    # Notices

    def warn(self, message: str) -> None:
        log.warning("%s", message)
        self.tell(message, "warning")

    async def notify(self, message: str, level: Level) -> None:
        self.tell(message, level)

    def tell(self, message: str, level: Level) -> None:
        if served := exchange.current():
            if served.prompt is not None:
                served.notices.append(message)
            served.post(lambda r: self.send_notice(r.session, message, level, r.request_id))
        elif not self.shared:
            self.untold.append((message, level))
            self.news.set()

    async def send_notice(
        self, session: ServerSession, message: str, level: Level, request: int | str | None = None
    ) -> None:
        if _LEVELS.index(level) < _LEVELS.index(self.level):
            return
        # Logging is on its way out of the protocol, with nothing yet in its place.
        with warnings.catch_warnings(action="ignore", category=MCPDeprecationWarning):
            sending = session.send_log_message(level, message, "pillion", request)
        await sending

    # What a command sends is its prompt

    async def send_message(
        self, message: CustomMessage, deliver_as: Delivery, trigger_turn: bool | None
    ) -> None:
        if not add_to_prompt(message.content):
            await super().send_message(message, deliver_as, trigger_turn)

    async def send_user_message(self, content: str | list[Content], deliver_as: Delivery) -> None:
        if not add_to_prompt(content):
            await super().send_user_message(content, deliver_as)


def add_to_prompt(content: str | list[Content]) -> bool:
    """False unless a command is running."""
    served = exchange.current()
    if served is None or served.prompt is None:
        return False
    served.prompt += [TextContent(text=content)] if isinstance(content, str) else content
    return True
