"""`ctx` in Pillion's own agent."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

from pillion.abort import Signal
from pillion.errors import Unsupported, UsageError
from pillion.events import Json, ToolCall, UIPromptEndEvent, UIPromptStartEvent
from pillion.extension.handler import Handler
from pillion.extension.host import (
    Component,
    ContextUsage,
    Delivery,
    Host,
    Level,
    OnUpdate,
    Placement,
    ToolInfo,
)
from pillion.extension.projection import refused
from pillion.hosts.native.front_end import FrontEnd
from pillion.hosts.native.session.scheduler import Scheduler, in_command
from pillion.hosts.native.session.state import SessionState
from pillion.messages import Content, CustomMessage, ImageContent, Message, ToolResult, text_of
from pillion.operations.signature import where
from pillion.presentation.text import clean

if TYPE_CHECKING:
    from typing import Any

    from rich.console import RenderableType

    from pillion.hosts.native.chat import Chat
    from pillion.models.protocol import Model, ThinkingLevel

T = TypeVar("T")


class NativeHost(Host):
    scheduler: Scheduler
    """Set once the extensions have loaded."""

    def __init__(self, chat: Chat) -> None:
        super().__init__()
        self._chat = chat
        self.front = chat.front
        self.mode, self.has_ui = chat.options.mode, chat.front.has_ui
        self._ended = False

    def detach(self) -> None:
        """What an old instance still does must not reach the session that follows it."""
        self._ended, self.has_ui, self.front = True, False, FrontEnd()

    @property
    def _scheduler(self) -> Scheduler:
        if self._ended:
            raise Unsupported("This ctx belongs to a session that has ended.")
        return self.scheduler

    @property
    def _state(self) -> SessionState:
        return self._scheduler.state

    def warn(self, message: str) -> None:
        super().warn(message)
        self.front.warn(clean(message))

    def handler_failed(self, handler: Handler, message: str) -> None:
        super().warn(message)
        event = handler.topic.partition(":")[0]
        self.front.handler_failed(clean(message), _file_of(handler), event)

    # The person

    async def _ask(self, kind: str, title: str | None, show: Callable[[], Awaitable[T]]) -> T:
        # Not awaited, or a handler's own dialog would wait for this one.
        state = self._state
        state.spawn(self.runtime.emit(UIPromptStartEvent(kind, title)))
        try:
            return await show()
        finally:
            state.spawn(self.runtime.emit(UIPromptEndEvent(kind, title)))

    async def select(self, title: str, options: list[str]) -> str | None:
        return await self._ask("select", title, lambda: self.front.select(title, options))

    async def confirm(self, title: str, message: str) -> bool:
        return await self._ask("confirm", title, lambda: self.front.confirm(title, message))

    async def input(self, title: str, placeholder: str) -> str | None:
        return await self._ask("input", title, lambda: self.front.input(title, placeholder))

    async def editor(self, title: str, text: str) -> str | None:
        return await self._ask("editor", title, lambda: self.front.editor(title, text))

    async def custom(self, component: Component) -> None:
        await self._ask("custom", None, lambda: self.front.custom(component))

    async def notify(self, message: str, level: Level) -> None:
        self.front.notify(message, level)

    async def set_status(self, key: str, text: RenderableType | None) -> None:
        self.front.set_status(key, text)

    async def set_widget(
        self, key: str, content: RenderableType | None, placement: Placement
    ) -> None:
        self.front.set_widget(key, content, placement)

    async def set_title(self, title: str) -> None:
        self.front.set_title(title)

    async def get_commands(self) -> list[Json]:
        def origin(name: str) -> Json:
            if handler := self.runtime.commands.get(name):
                return {"source": "extension", "sourceInfo": {"path": _file_of(handler)}}
            skill = self._state.project.skills[name.removeprefix("skill:")]
            return {"source": "skill", "sourceInfo": {"path": str(skill.path)}}

        listed = self._state.commands().items()
        return [{"name": name, "description": text, **origin(name)} for name, text in listed]

    async def get_editor_text(self) -> str:
        return self.front.get_editor_text()

    async def set_editor_text(self, text: str) -> None:
        self.front.set_editor_text(text)

    # Tools

    async def get_all_tools(self) -> list[ToolInfo]:
        return self._state.toolset.infos()

    async def get_active_tools(self) -> list[str]:
        return [tool.name for tool in self._state.toolset.active()]

    async def set_active_tools(self, names: list[str]) -> None:
        self._state.toolset.choose(names)

    async def execute_tool(
        self,
        parent: ToolCall,
        name: str,
        input: Json,
        signal: Signal,
        on_update: OnUpdate | None,
    ) -> ToolResult:
        run = self.scheduler.run
        result = await run.call_nested(parent, name, input, signal, on_update) if run else None
        return result or refused(f"{name} did not run: the run that called for it has ended.")

    # The session

    async def append_entry(self, custom_type: str, data: Any) -> None:
        self._state.store_aloud("custom", customType=custom_type, data=data)

    async def get_entries(self, custom_type: str | None) -> list[Json]:
        return _copies(self._state.session.entries, custom_type)

    async def get_branch(self, custom_type: str | None) -> list[Json]:
        return _copies(self._state.session.branch(), custom_type)

    async def get_messages(self) -> list[Message]:
        items = self._state.session.context()
        return copy.deepcopy([item.message for item in items if item.role != "system"])

    async def get_leaf_entry(self) -> Json | None:
        session = self._state.session
        return copy.deepcopy(session.by_id.get(session.leaf_id or ""))

    async def get_session_name(self) -> str | None:
        return self._state.session.name

    async def set_session_name(self, name: str) -> None:
        self._state.set_name(name)

    async def set_label(self, entry_id: str, label: str | None) -> None:
        self._state.store("label", targetId=self._state.session.entry(entry_id)["id"], label=label)

    async def is_project_trusted(self) -> bool:
        return self._state.project.trusted

    # The conversation

    async def is_idle(self) -> bool:
        return not (self._scheduler.run or self._scheduler.recovery.compacting)

    async def has_pending_messages(self) -> bool:
        return any(self._scheduler.queues.texts().values())

    async def get_context_usage(self) -> ContextUsage | None:
        return self._state.context_usage()

    async def send_message(
        self, message: CustomMessage, deliver_as: Delivery, trigger_turn: bool | None
    ) -> None:
        await self._scheduler.send(message, deliver_as, trigger_turn)

    async def send_user_message(self, content: str | list[Content], deliver_as: Delivery) -> None:
        images = [part for part in content if isinstance(part, ImageContent)]
        behavior: Any = "steer" if deliver_as == "steer" else "followUp"
        await self._scheduler.prompt(text_of(content), images, behavior, source="extension")

    async def abort(self) -> None:
        self._scheduler.interrupt()

    async def get_system_prompt(self) -> str:
        run = self._scheduler.run
        return run.system_prompt if run else self._state.system_prompt({})

    async def get_model(self, provider: str, id: str) -> Model | None:
        try:
            return self._chat.find_model(f"{provider}/{id}")
        except UsageError:
            return None

    async def set_model(self, provider: str, id: str) -> bool:
        if model := await self.get_model(provider, id):
            await self._state.set_model(model)
        return model is not None

    async def get_thinking_level(self) -> ThinkingLevel:
        return self._state.thinking_level

    async def set_thinking_level(self, level: ThinkingLevel) -> None:
        self._state.set_thinking_level(level)

    async def compact(self, instructions: str | None) -> None:
        self._scheduler.later(lambda: self._scheduler.compact(instructions))

    async def shutdown(self) -> None:
        async def when_idle() -> None:
            await self._chat.wait_for_idle()
            self._chat.front.shutdown()

        self._state.spawn(when_idle())

    # Each of these waits for the run, so a tool or a handler would wait for itself.

    async def wait_for_idle(self) -> None:
        self._require_command("wait_for_idle")
        await self.scheduler.wait_for_idle()

    async def new_session(self, prompt: str, draft: str) -> bool:
        self._require_command("new_session")
        chat = self._chat

        async def hand_over() -> bool:
            if not await chat.new(self.session_file if prompt or draft else None):
                return False
            if draft:
                chat.front.set_editor_text(draft)
            if prompt:
                await chat.scheduler.prompt(prompt, behavior="followUp", source="extension")
            return True

        return await asyncio.shield(hand_over())

    async def reload(self) -> None:
        self._require_command("reload")
        await asyncio.shield(self._chat.reload())

    def _require_command(self, method: str) -> None:
        if not in_command.get() or self._scheduler.closed:
            raise Unsupported(f"ctx.{method} is possible only in a command.")


def _file_of(handler: Handler) -> str:
    return where(handler.callback.function).rpartition(":")[0]


def _copies(entries: Iterable[Json], custom_type: str | None) -> list[Json]:
    return copy.deepcopy([e for e in entries if custom_type in (None, e.get("customType"))])
