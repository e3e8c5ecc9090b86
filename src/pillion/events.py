"""Pi's events, and what a handler may return from each.

`event.apply(result)` chains one handler's answer into the event that the next handler sees, so
every host follows the same rules. A host then reads the fields named in `event.editable`.
"""

from __future__ import annotations

import functools
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Literal, TypeVar, dataclass_transform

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

E = TypeVar("E", bound="Event")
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


EVENTS: dict[str, type[Event]] = {}


@dataclass_transform(field_specifiers=(field,))
def _event(kind: type[E]) -> type[E]:
    if hasattr(kind, "type"):
        EVENTS[kind.type] = kind
    # `Event` has these two methods. Compiling them for each class would slow every launch.
    return dataclass(kind, repr=False, eq=False)


class Event:
    __pydantic_config__ = ConfigDict(alias_generator=_camel, serialize_by_alias=True)

    type: ClassVar[EventName]
    returns: ClassVar[Any] = None
    """The class of a handler's result. If there is none, what a handler returns is ignored."""
    editable: ClassVar[tuple[str, ...]] = ()

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{self.__class__.__name__}({fields})"

    def __eq__(self, other: object) -> bool:
        return other.__class__ is self.__class__ and vars(other) == vars(self)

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


@_event
class SessionStartEvent(Event):
    """The extension has loaded, and its lifespans are open."""

    type = "session_start"
    reason: Literal["startup", "reload", "new", "resume", "fork"] = "startup"
    previous_session_file: str | None = None


@_event
class SessionShutdownEvent(Event):
    """The session is ending. Lifespans close after this."""

    type = "session_shutdown"
    reason: Literal["quit", "reload", "new", "resume", "fork"] = "quit"
    target_session_file: str | None = None


@_event
class _SessionBefore(Event):
    """A change of session that a handler can cancel."""

    returns = SessionResult
    editable = ("cancel", "summary")
    _: KW_ONLY
    cancel: bool = False
    summary: str | None = None

    def apply(self, result: SessionResult) -> bool:
        super().apply(result)
        return self.cancel


@_event
class SessionBeforeSwitchEvent(_SessionBefore):
    """A new or a resumed session is about to replace this one."""

    type = "session_before_switch"
    reason: Literal["new", "resume"]
    target_session_file: str | None = None


@_event
class SessionBeforeForkEvent(_SessionBefore):
    """The session is about to be forked at an entry."""

    type = "session_before_fork"
    entry_id: str


@_event
class SessionBeforeTreeEvent(_SessionBefore):
    """The leaf is about to move to another branch."""

    type = "session_before_tree"
    preparation: Json


@_event
class SessionBeforeCompactEvent(_SessionBefore):
    """Older messages are about to be replaced by a summary."""

    type = "session_before_compact"
    preparation: Json
    branch_entries: list[Json]
    custom_instructions: str | None = None


@_event
class SessionTreeEvent(Event):
    """The leaf has moved. Rebuild any state from the branch."""

    type = "session_tree"
    new_leaf_id: str | None = None
    old_leaf_id: str | None = None
    summary_entry: Json | None = None


@_event
class SessionCompactEvent(Event):
    """A compaction has been stored."""

    type = "session_compact"
    compaction_entry: Json
    from_extension: bool = False


# Runs


@_event
class InputEvent(Event):
    """A prompt has arrived, and is not a command."""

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
            super().apply(result)
        self.handled = result.action == "handled"
        return self.handled


@_event
class BeforeAgentStartEvent(Event):
    """A run is about to start."""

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
        return super().apply(result)


@_event
class ContextEvent(Event):
    """The messages of one request, without system messages. The transcript is not changed."""

    type = "context"
    returns = ContextResult
    editable = ("messages",)
    messages: list[Message]


@_event
class AgentStartEvent(Event):
    """A run has started."""

    type = "agent_start"


@_event
class AgentEndEvent(Event):
    """A run has ended, with these new messages. A retry may follow."""

    type = "agent_end"
    messages: list[Message]


@_event
class _Boundary(Event):
    """A point at which a handler can store entries and ask for another request."""

    returns = BoundaryResult
    editable = ("entries", "continue_")
    _: KW_ONLY
    entries: list[Json] = field(default_factory=list)
    continue_: bool = False
    outcome: Literal["completed", "aborted", "error"] = "completed"


@_event
class AgentBeforeSettleEvent(_Boundary):
    """No work is left, unless a handler asks to continue."""

    type = "agent_before_settle"


@_event
class AgentSettledEvent(Event):
    """The agent is idle."""

    type = "agent_settled"
    aborted: bool = False


@_event
class TurnStartEvent(Event):
    """A request and its tool calls are about to begin."""

    type = "turn_start"
    turn_index: int = 0


@_event
class TurnEndEvent(_Boundary):
    """A reply and all its results have been stored."""

    type = "turn_end"
    message: Message
    tool_results: list[ToolResultMessage]
    turn_index: int = 0


# Messages


@_event
class MessageStartEvent(Event):
    """A message has begun. An assistant's is still empty."""

    type = "message_start"
    message: Message


@_event
class MessageUpdateEvent(Event):
    """A piece of the model's reply has arrived."""

    type = "message_update"
    assistant_message_event: Delta

    @property
    def message(self) -> Message:
        return self.assistant_message_event.partial


@_event
class MessageEndEvent(Event):
    """A message is complete, and about to be stored."""

    type = "message_end"
    returns = MessageEndResult
    editable = ("message",)
    message: Message

    def apply(self, result: MessageEndResult) -> bool:
        if result.message and result.message.role != self.message.role:
            raise UsageError("A message_end handler must return a message with the same role.")
        return super().apply(result)


# Tools


@_event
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


@_event
class ToolResultEvent(Event):
    """A tool has run. A handler can change its result, but its effect stands."""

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
        return super().apply(result)


@_event
class ToolExecutionStartEvent(Event):
    """A call is about to be validated and guarded."""

    type = "tool_execution_start"
    tool_call_id: str
    tool_name: str
    args: Any
    parent_tool_call_id: str | None = None


@_event
class ToolExecutionUpdateEvent(Event):
    """A running tool has reported progress."""

    type = "tool_execution_update"
    tool_call_id: str
    tool_name: str
    args: Any
    partial_result: ToolResult
    parent_tool_call_id: str | None = None


@_event
class ToolExecutionEndEvent(Event):
    """A call has its final result, whether or not it ran."""

    type = "tool_execution_end"
    tool_call_id: str
    tool_name: str
    result: ToolResult
    is_error: bool
    parent_tool_call_id: str | None = None


# The person


@_event
class UIPromptStartEvent(Event):
    """A dialog has opened."""

    type = "ui_prompt_start"
    kind: str
    title: str | None = None


@_event
class UIPromptEndEvent(Event):
    """A dialog has closed."""

    type = "ui_prompt_end"
    kind: str
    title: str | None = None


@_event
class ModelSelectEvent(Event):
    """The session's model has changed."""

    type = "model_select"
    model: Json
    previous_model: Json | None = None
    source: str = "set"
