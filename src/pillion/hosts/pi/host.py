"""`ctx` in Pi: each action is a request to the shim."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pillion.abort import Signal
from pillion.events import Json, ToolCall
from pillion.extension.bridge import unless_aborted
from pillion.extension.host import (
    Component,
    ContextUsage,
    Delivery,
    Host,
    OnUpdate,
    Placement,
    ToolInfo,
)
from pillion.extension.projection import refused
from pillion.hosts.pi.channel import Channel
from pillion.hosts.pi.model import PiModel
from pillion.hosts.pi.painter import Painter
from pillion.messages import Content, CustomMessage, Message, ToolResult
from pillion.presentation.text import clean

if TYPE_CHECKING:
    from rich.console import RenderableType


def _forward(method: str) -> Any:
    """An action whose arguments and answer are JSON already."""

    async def action(self: PiHost, *arguments: object) -> Any:
        return await self.channel.request(method, *arguments)

    return action


class PiHost(Host):
    def __init__(self, channel: Channel, on_change: Callable[[], None]) -> None:
        super().__init__()
        self.channel, self._on_change = channel, on_change
        self.painter = Painter(self, channel)
        self.watching: dict[int, OnUpdate] = {}
        """Callbacks for the progress of nested calls."""
        self._shown: Component | None = None
        self._fault: Exception | None = None
        self._watch_ids = itertools.count(1)

    def changed(self) -> None:
        self._on_change()

    def warn(self, message: str) -> None:
        super().warn(message)
        self.channel.notify("warn", clean(message))

    select = _forward("select")
    confirm = _forward("confirm")
    input = _forward("input")
    editor = _forward("editor")
    notify = _forward("notify")
    set_title = _forward("setTitle")
    get_commands = _forward("getCommands")
    get_editor_text = _forward("getEditorText")
    set_editor_text = _forward("setEditorText")
    get_active_tools = _forward("getActiveTools")
    set_active_tools = _forward("setActiveTools")
    publish = _forward("publish")
    append_entry = _forward("appendEntry")
    get_entries = _forward("getEntries")
    get_branch = _forward("getBranch")
    get_leaf_entry = _forward("getLeafEntry")
    get_session_name = _forward("getSessionName")
    set_session_name = _forward("setSessionName")
    set_label = _forward("setLabel")
    is_project_trusted = _forward("isProjectTrusted")
    is_idle = _forward("isIdle")
    wait_for_idle = _forward("waitForIdle")
    has_pending_messages = _forward("hasPendingMessages")
    abort = _forward("abort")
    get_system_prompt = _forward("getSystemPrompt")
    get_thinking_level = _forward("getThinkingLevel")
    set_model = _forward("setModel")
    set_thinking_level = _forward("setThinkingLevel")
    compact = _forward("compact")
    new_session = _forward("newSession")
    reload = _forward("reload")
    shutdown = _forward("shutdown")

    async def custom(self, component: Component) -> None:
        self._shown, self._fault = component, None
        try:
            await self.channel.request("custom")
        finally:
            self._shown = None
        if self._fault:
            raise self._fault

    def step(self, keys: list[str], width: int, theme: dict[str, str]) -> list[str] | None:
        """The lines of the open component once it has taken these keys. None closes it."""
        from pillion.presentation.drawing import Canvas

        if (component := self._shown) is None:
            return None
        try:
            for key in keys:
                if not component.done:
                    component.handle(key)
            return None if component.done else Canvas(theme).lines(component.render(width), width)
        except Exception as error:
            self._shown, self._fault = None, error
            return None

    async def set_status(self, key: str, text: RenderableType | None) -> None:
        if text is not None and not isinstance(text, str):
            from pillion.presentation.drawing import paint

            text = " ".join(paint(text, await self.channel.request("theme")))
        await self.channel.request("setStatus", key, text)

    async def set_widget(
        self, key: str, content: RenderableType | None, placement: Placement
    ) -> None:
        self.painter.widgets.pop(key, None)
        beside_editor = placement in ("aboveEditor", "belowEditor")
        lines = None
        if content and self.mode == "tui" and not (beside_editor and isinstance(content, str)):
            self.painter.widgets[key] = content
            await self.channel.request("drawWidget", key, placement)
            return
        if isinstance(content, str):
            lines = content.split("\n") if content else None
        elif content is not None:
            from pillion.presentation.drawing import paint

            lines = paint(content, None)
        await self.channel.request("setWidget", key, lines, placement)

    async def get_all_tools(self) -> list[ToolInfo]:
        # Older Pi keeps no exposure or hints, so ours are read from here.
        ours = self.runtime.tools
        tools = await self.channel.request("getAllTools")
        return [ours[t["name"]].info if t["name"] in ours else ToolInfo(**t) for t in tools]

    async def execute_tool(
        self,
        parent: ToolCall,
        name: str,
        input: Json,
        signal: Signal,
        on_update: OnUpdate | None,
    ) -> ToolResult:
        watch = next(self._watch_ids) if on_update else 0
        if on_update:
            self.watching[watch] = on_update
        asked = self.channel.request("executeTool", parent.tool_call_id, name, input, watch)
        try:
            result = await unless_aborted(asked, signal, None)
        finally:
            self.watching.pop(watch, None)
        return ToolResult.model_validate(result) if result else refused(f"{name} was stopped.")

    async def get_messages(self) -> list[Message]:
        from pillion.sessions.context import build

        items = build(await self.get_branch(None))
        return [item.message for item in items if item.role != "system"]

    async def get_model(self, provider: str, id: str) -> PiModel | None:
        usable = await self.channel.request("hasModel", provider, id)
        return PiModel(provider, id, self.channel) if usable else None

    async def get_context_usage(self) -> ContextUsage | None:
        usage = await self.channel.request("getContextUsage")
        if usage is None:
            return None
        return ContextUsage(usage["tokens"], usage["contextWindow"], usage["percent"])

    async def send_message(
        self, message: CustomMessage, deliver_as: Delivery, trigger_turn: bool | None
    ) -> None:
        await self.channel.request("sendMessage", message.to_wire(), deliver_as, trigger_turn)

    async def send_user_message(self, content: str | list[Content], deliver_as: Delivery) -> None:
        parts = content if isinstance(content, str) else [part.to_wire() for part in content]
        await self.channel.request("sendUserMessage", parts, deliver_as)
