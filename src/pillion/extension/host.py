"""What a host does for extensions. Each default is the safe outcome where a host cannot."""

from __future__ import annotations

import asyncio
import itertools
import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict

from pillion.abort import Signal
from pillion.errors import Unsupported
from pillion.events import Json, ToolCall
from pillion.messages import Content, CustomMessage, Message, ToolResult, load_messages

if TYPE_CHECKING:
    from rich.console import RenderableType

    from pillion.extension.handler import Handler
    from pillion.extension.runtime import Runtime
    from pillion.extension.tool import Tool
    from pillion.models.protocol import Model, ThinkingLevel

Mode = Literal["tui", "rpc", "json", "print"]
Level = Literal["info", "warning", "error"]
Placement = Literal["aboveEditor", "belowEditor", "header", "footer"]
Delivery = Literal["steer", "followUp", "nextTurn"]
Exposure = Literal["direct", "model-only", "codemode", "deferred", "hidden"]
Approval = Literal["once", "always", "deny"]
OnUpdate = Callable[[ToolResult], None]
"""Takes a running tool's progress."""

_ANSWERS: dict[str, Approval] = {
    "Allow once": "once",
    "Allow for this conversation": "always",
    "Deny": "deny",
}

log = logging.getLogger("pillion")


class Annotations(TypedDict, total=False):
    """A tool's hints, spelled as in Pi and MCP. Where one is absent, assume the worst."""

    readOnlyHint: bool
    destructiveHint: bool
    idempotentHint: bool
    openWorldHint: bool


@dataclass(frozen=True, slots=True)
class ToolInfo:
    """A tool as `ctx.get_all_tools` describes it."""

    name: str
    description: str
    parameters: Json
    exposure: Exposure = "direct"
    annotations: Annotations = field(default_factory=Annotations)
    namespace: str | None = None
    output_schema: Json | None = None
    needs_approval: bool = False
    """Whether Pillion lets it run only with a person's approval, or the owner's `--allow`."""


@dataclass(frozen=True, slots=True)
class ContextUsage:
    """How full the context window is. The counts are None just after a compaction."""

    tokens: int | None
    context_window: int
    percent: float | None


class Component(Protocol):
    """Something that takes over the keyboard in a terminal until it is `done`.

    Its methods run on the event loop. It is drawn after each key, and twenty times a second.
    """

    @property
    def done(self) -> bool:
        """Whether it has finished."""

    def render(self, width: int) -> Any:
        """What to show in `width` columns: a string, a rich renderable or a list of them."""

    def handle(self, key: str) -> None:
        """Take a typed character, or a key's name such as `up`, `confirm` or `cancel`."""


class Dialogs:
    """Asked one at a time, and only if `has_ui`. Cancelling the task closes one."""

    has_ui = False

    async def select(self, title: str, options: list[str]) -> str | None:
        return None

    async def confirm(self, title: str, message: str) -> bool:
        return False

    async def input(self, title: str, placeholder: str) -> str | None:
        return None

    async def editor(self, title: str, text: str) -> str | None:
        return None

    async def custom(self, component: Component) -> None:
        """Asked only in `tui` mode."""


class Host(Dialogs):
    """As it stands, a host with no person, model or conversation. Subclass it to add those."""

    runtime: Runtime
    name = "pi"
    """`pi` (also for Pillion's own agent), `claude`, `codex`, or `mcp` for any other client."""
    shows_exceptions = True
    """Whether a caller may read the text of a guard's exception."""
    ordered = True
    """Whether calls come in an order that plain tools must keep. Many clients' calls have none."""
    how_to_allow = "The owner can allow it with `--allow {tool}`."
    """The way out, when a gated tool is refused because nobody can be asked."""

    def __init__(self) -> None:
        self.cwd = Path.cwd()
        self.mode: Mode = "print"
        self.session_id = os.urandom(16).hex()
        self.session_file: Path | None = None
        self.turn = ""
        """Names the assistant message whose calls are running."""
        self.model: Model | None = None
        self.state: Any = None
        self.flags: Mapping[str, bool | str | None] = {}
        self.log: Path | None = None
        """Where tracebacks go, for rows to name."""
        self.dialog_lock = asyncio.Lock()
        self.questions = 0
        """How many dialogs are open, or wait for their turn."""
        self.resources: dict[object, Any] = {}
        self.entries: list[Json] = []
        self._session_name: str | None = None
        self._chosen: dict[str, bool] = {}
        self._nested_ids = itertools.count(1)

    # The runtime tells the host

    def changed(self) -> None:
        """Tools, handlers or availability changed. Any thread may call this."""

    def warn(self, message: str) -> None:
        """Tell the owner of a fault that no tool result shows."""
        log.warning("%s", message)

    def handler_failed(self, handler: Handler, message: str) -> None:
        """Like `warn`, for a handler, command, shortcut or subscriber that raised."""
        self.warn(message)

    def report(self, message: str, error: BaseException) -> None:
        """Sees each exception from an extension's code, which has been logged already."""

    # The person

    async def approve(self, tool: Tool, input: Json) -> Approval:
        """Ask whether a gated call may run."""
        from pillion.presentation.approval import approval_text

        effect = f" ({tool.descriptor.effect})" if tool.descriptor.effect else ""
        question = (
            f"Allow {tool.name}?{effect}\n{approval_text(input, tool.signature.input_schema)}"
        )
        return _ANSWERS.get(await self.select(question.rstrip(), list(_ANSWERS)) or "", "deny")

    async def notify(self, message: str, level: Level) -> None:
        log.log(logging.getLevelNamesMapping()[level.upper()], "%s", message)

    async def set_status(self, key: str, text: RenderableType | None) -> None:
        pass

    async def set_widget(
        self, key: str, content: RenderableType | None, placement: Placement
    ) -> None:
        pass

    async def set_title(self, title: str) -> None:
        pass

    async def get_editor_text(self) -> str:
        return ""

    async def set_editor_text(self, text: str) -> None:
        pass

    async def get_commands(self) -> list[Json]:
        return [
            {"name": name, "description": handler.description, "source": "extension"}
            for name, handler in self.runtime.commands.items()
        ]

    # Tools

    async def get_all_tools(self) -> list[ToolInfo]:
        return [tool.info for tool in self.runtime.tools.values()]

    async def get_active_tools(self) -> list[str]:
        return [
            name
            for name, tool in self.runtime.tools.items()
            if tool.usable and self._chosen.get(name, tool.active)
        ]

    async def set_active_tools(self, names: list[str]) -> None:
        tools = self.runtime.tools.items()  # one that is withdrawn keeps its state for its return
        self._chosen |= {name: name in names for name, tool in tools if tool.usable}

    async def execute_tool(
        self,
        parent: ToolCall,
        name: str,
        input: Json,
        signal: Signal,
        on_update: OnUpdate | None,
    ) -> ToolResult:
        call_id = f"{parent.tool_call_id}/{next(self._nested_ids)}"
        call = ToolCall(name, input, call_id, parent.tool_call_id)
        return await self.runtime.call(call, signal=signal, on_update=on_update)

    async def run_tool(self, call: ToolCall, signal: Signal) -> ToolResult | None:
        """Run one of the host's own tools for `Runtime.call`. None if there is no such tool."""
        return None

    async def publish(self, channel: str, data: Any) -> None:
        await self.runtime.deliver(channel, data)

    # The session

    async def append_entry(self, custom_type: str, data: Any) -> None:
        self.entries.append({"type": "custom", "customType": custom_type, "data": data})

    async def get_entries(self, custom_type: str | None) -> list[Json]:
        return [entry for entry in self.entries if custom_type in (None, entry.get("customType"))]

    async def get_branch(self, custom_type: str | None) -> list[Json]:
        return await self.get_entries(custom_type)

    async def get_messages(self) -> list[Message]:
        return load_messages(entry["message"] for entry in self.entries if "message" in entry)

    async def get_leaf_entry(self) -> Json | None:
        return self.entries[-1] if self.entries else None

    async def get_session_name(self) -> str | None:
        return self._session_name

    async def set_session_name(self, name: str) -> None:
        self._session_name = name

    async def set_label(self, entry_id: str, label: str | None) -> None:
        pass

    async def is_project_trusted(self) -> bool:
        return False

    # The conversation

    async def is_idle(self) -> bool:
        return True

    async def wait_for_idle(self) -> None:
        pass

    async def has_pending_messages(self) -> bool:
        return False

    async def get_context_usage(self) -> ContextUsage | None:
        return None

    async def send_message(
        self, message: CustomMessage, deliver_as: Delivery, trigger_turn: bool | None
    ) -> None:
        raise _no_conversation("send_message")

    async def send_user_message(self, content: str | list[Content], deliver_as: Delivery) -> None:
        raise _no_conversation("send_user_message")

    async def abort(self) -> None:
        raise _no_conversation("abort")

    async def get_system_prompt(self) -> str:
        return ""

    async def get_model(self, provider: str, id: str) -> Model | None:
        model = self.model
        return model if model and (model.provider, model.id) == (provider, id) else None

    async def get_thinking_level(self) -> ThinkingLevel:
        return "off"

    async def set_model(self, provider: str, id: str) -> bool:
        return False

    async def set_thinking_level(self, level: ThinkingLevel) -> None:
        raise _no_conversation("set_thinking_level")

    async def compact(self, instructions: str | None) -> None:
        raise _no_conversation("compact")

    async def new_session(self, prompt: str, draft: str) -> bool:
        raise _no_conversation("new_session")

    async def reload(self) -> None:
        raise _no_conversation("reload")

    async def shutdown(self) -> None:
        raise _no_conversation("shutdown")


def _no_conversation(method: str) -> Unsupported:
    return Unsupported(f"ctx.{method} is not possible in this host. Run the extension in Pi.")
