"""Pi's events, and what a handler may return from each.

`event.apply(result)` chains one handler's answer into the event that the next handler sees, so
every host follows the same rules. A host then reads the fields named in `event.editable`.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from pydantic import ConfigDict, Field, TypeAdapter

from pillion.errors import UsageError
from pillion.messages import (
    Content,
    CustomMessage,
    Delta,
    ImageContent,
    Message,
    ToolResult,
    ToolResultMessage,
    Usage,
    Wire,
)

Json = dict[str, Any]

EventName = Literal[
    "session_start",
    "session_shutdown",
    "session_before_switch",
    "session_before_fork",
    "session_before_tree",
    "session_before_compact",
    "session_tree",
    "session_compact",
    "input",
    "before_agent_start",
    "context",
    "agent_start",
    "agent_end",
    "agent_before_settle",
    "agent_settled",
    "turn_start",
    "turn_end",
    "message_start",
    "message_update",
    "message_end",
    "tool_execution_start",
    "tool_execution_update",
    "tool_execution_end",
    "tool_call",
    "tool_result",
    "ui_prompt_start",
    "ui_prompt_end",
    "model_select",
]


class EventResult(Wire):
    """Fields that are left out stay as they are. A dict with the same keys works too."""

    model_config = ConfigDict(extra="forbid")


class InputResult(EventResult):
    action: Literal["continue", "transform", "handled"] = "transform"
    text: str | None = None
    images: list[ImageContent] | None = None


class BeforeAgentStartResult(EventResult):
    message: CustomMessage | None = None
    system_prompt: str | None = None


class ContextResult(EventResult):
    messages: list[Message] | None = None


class MessageEndResult(EventResult):
    message: Message | None = None


class ToolResultPatch(EventResult):
    content: list[Content] | None = None
    details: Any = None
    structured_content: Any = None
    is_error: bool | None = None
    usage: Usage | None = None


class BoundaryResult(EventResult):
    entries: list[Json] | None = None
    continue_: bool | None = Field(default=None, validation_alias="continue")


class SessionResult(EventResult):
    cancel: bool | None = None
    summary: str | None = None
    """For a compaction or a move in the tree: use this text, and do not ask the model."""


def _camel(name: str) -> str:
    head, *rest = name.split("_")
    return head + "".join(word.title() for word in rest)


@functools.cache
def _adapter(name: str) -> TypeAdapter[Event]:
    return TypeAdapter(EVENTS[name])


class Event:
    __slots__ = ()
    __pydantic_config__ = ConfigDict(alias_generator=_camel, serialize_by_alias=True)

    type: ClassVar[EventName]
    returns: ClassVar[Any] = None
    """The class of a handler's result. If there is none, what a handler returns is ignored."""
    editable: ClassVar[tuple[str, ...]] = ()

    @staticmethod
    def from_wire(data: Json) -> Event:
        return _adapter(data["type"]).validate_python(data)

    def to_wire(self, only: tuple[str, ...] | None = None) -> Json:
        include = None if only is None else set(only)
        data = _adapter(self.type).dump_python(
            self, mode="json", exclude_none=True, include=include, warnings="error"
        )
        return {"type": self.type, **data}

    def apply(self, result: Any) -> bool:
        """Take in one handler's result. True means that later handlers do not run."""
        for name, value in result:
            if value is not None and name in self.editable:
                setattr(self, name, value)
        return False


# Sessions


@dataclass(slots=True)
class SessionStartEvent(Event):
    type = "session_start"
    reason: Literal["startup", "reload", "new", "resume", "fork"] = "startup"
    previous_session_file: str | None = None


@dataclass(slots=True)
class SessionShutdownEvent(Event):
    type = "session_shutdown"
    reason: Literal["quit", "reload", "new", "resume", "fork"] = "quit"
    target_session_file: str | None = None


@dataclass(kw_only=True)
class _SessionBefore(Event):
    returns = SessionResult
    editable = ("cancel", "summary")
    cancel: bool = False
    summary: str | None = None

    def apply(self, result: SessionResult) -> bool:
        Event.apply(self, result)
        return self.cancel


@dataclass
class SessionBeforeSwitchEvent(_SessionBefore):
    type = "session_before_switch"
    reason: Literal["new", "resume"]
    target_session_file: str | None = None


@dataclass
class SessionBeforeForkEvent(_SessionBefore):
    type = "session_before_fork"
    entry_id: str


@dataclass
class SessionBeforeTreeEvent(_SessionBefore):
    type = "session_before_tree"
    preparation: Json


@dataclass
class SessionBeforeCompactEvent(_SessionBefore):
    type = "session_before_compact"
    preparation: Json
    branch_entries: list[Json]
    custom_instructions: str | None = None


@dataclass(slots=True)
class SessionTreeEvent(Event):
    type = "session_tree"
    new_leaf_id: str | None = None
    old_leaf_id: str | None = None
    summary_entry: Json | None = None


@dataclass(slots=True)
class SessionCompactEvent(Event):
    type = "session_compact"
    compaction_entry: Json
    from_extension: bool = False


# Runs


@dataclass(slots=True)
class InputEvent(Event):
    type = "input"
    returns = InputResult
    editable = ("text", "images", "handled")
    text: str
    images: list[ImageContent] | None = None
    source: str = "interactive"
    streaming_behavior: Literal["steer", "followUp"] | None = None
    handled: bool = False

    def apply(self, result: InputResult) -> bool:
        if result.action == "transform":
            Event.apply(self, result)
        self.handled = result.action == "handled"
        return self.handled


@dataclass(slots=True)
class BeforeAgentStartEvent(Event):
    type = "before_agent_start"
    returns = BeforeAgentStartResult
    editable = ("system_prompt", "sections", "added")
    system_prompt: str
    prompt: str = ""
    images: list[ImageContent] | None = None
    message_type: Literal["user", "custom"] = "user"
    message: CustomMessage | None = None
    """The message that starts the run, if `message_type` is `custom`."""
    sections: dict[str, str] = field(default_factory=dict)
    """Named parts of the system prompt. Edit them in place."""
    added: list[CustomMessage] = field(default_factory=list)
    """The messages that earlier handlers returned."""

    def apply(self, result: BeforeAgentStartResult) -> bool:
        if result.message:
            self.added.append(result.message)
        return Event.apply(self, result)


@dataclass(slots=True)
class ContextEvent(Event):
    type = "context"
    returns = ContextResult
    editable = ("messages",)
    messages: list[Message]


@dataclass(slots=True)
class AgentStartEvent(Event):
    type = "agent_start"


@dataclass(slots=True)
class AgentEndEvent(Event):
    type = "agent_end"
    messages: list[Message]


@dataclass(kw_only=True)
class _Boundary(Event):
    returns = BoundaryResult
    editable = ("entries", "continue_")
    entries: list[Json] = field(default_factory=list)
    continue_: bool = False
    outcome: Literal["completed", "aborted", "error"] = "completed"


@dataclass
class AgentBeforeSettleEvent(_Boundary):
    type = "agent_before_settle"


@dataclass(slots=True)
class AgentSettledEvent(Event):
    type = "agent_settled"
    aborted: bool = False


@dataclass(slots=True)
class TurnStartEvent(Event):
    type = "turn_start"
    turn_index: int = 0


@dataclass
class TurnEndEvent(_Boundary):
    type = "turn_end"
    message: Message
    tool_results: list[ToolResultMessage]
    turn_index: int = 0


# Messages


@dataclass(slots=True)
class MessageStartEvent(Event):
    type = "message_start"
    message: Message


@dataclass(slots=True)
class MessageUpdateEvent(Event):
    type = "message_update"
    assistant_message_event: Delta

    @property
    def message(self) -> Message:
        return self.assistant_message_event.partial


@dataclass(slots=True)
class MessageEndEvent(Event):
    type = "message_end"
    returns = MessageEndResult
    editable = ("message",)
    message: Message

    def apply(self, result: MessageEndResult) -> bool:
        if result.message and result.message.role != self.message.role:
            raise UsageError("A message_end handler must return a message with the same role.")
        return Event.apply(self, result)


# Tools


@dataclass(slots=True)
class ToolCall(Event):
    """A call that has not run yet. A guard may edit `input` in place."""

    type = "tool_call"
    tool_name: str
    input: Json
    tool_call_id: str = ""
    parent_tool_call_id: str | None = None
    """Set when another tool made this call."""


@dataclass(frozen=True, slots=True)
class Block:
    """A guard's refusal. The model reads `reason`; `terminate` asks to end the run as well."""

    reason: str = "A guard blocked this call."
    terminate: bool = False


@dataclass(slots=True)
class ToolResultEvent(Event):
    type = "tool_result"
    returns = ToolResultPatch
    editable = ("content", "details", "structured_content", "is_error", "usage")
    tool_call_id: str
    tool_name: str
    input: Json
    content: list[Content]
    details: Any = None
    structured_content: Any = None
    is_error: bool = False
    usage: Usage | None = None
    parent_tool_call_id: str | None = None

    def apply(self, result: ToolResultPatch) -> bool:
        if result.content is not None:
            self.structured_content = None  # it may say what the new content hides
        return Event.apply(self, result)


@dataclass(slots=True)
class ToolExecutionStartEvent(Event):
    type = "tool_execution_start"
    tool_call_id: str
    tool_name: str
    args: Any
    parent_tool_call_id: str | None = None


@dataclass(slots=True)
class ToolExecutionUpdateEvent(Event):
    type = "tool_execution_update"
    tool_call_id: str
    tool_name: str
    args: Any
    partial_result: ToolResult
    parent_tool_call_id: str | None = None


@dataclass(slots=True)
class ToolExecutionEndEvent(Event):
    type = "tool_execution_end"
    tool_call_id: str
    tool_name: str
    result: ToolResult
    is_error: bool
    parent_tool_call_id: str | None = None


# The person


@dataclass(slots=True)
class UIPromptStartEvent(Event):
    type = "ui_prompt_start"
    kind: str
    title: str | None = None


@dataclass(slots=True)
class UIPromptEndEvent(Event):
    type = "ui_prompt_end"
    kind: str
    title: str | None = None


@dataclass(slots=True)
class ModelSelectEvent(Event):
    type = "model_select"
    model: Json
    previous_model: Json | None = None
    source: str = "set"


EVENTS: dict[str, type[Event]] = {
    kind.type: kind
    for kind in list(globals().values())
    if isinstance(kind, type) and issubclass(kind, Event) and hasattr(kind, "type")
}
