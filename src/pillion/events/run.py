"""A run, its turns and their messages."""

from __future__ import annotations

from dataclasses import KW_ONLY, field
from typing import TYPE_CHECKING, Literal

from pillion.errors import UsageError
from pillion.events.base import Event, Json, event
from pillion.messages import CustomMessage, Delta, ImageContent, Message, ToolResultMessage

if TYPE_CHECKING:
    from pillion.events.results import BeforeAgentStartResult, InputResult, MessageEndResult


@event
class InputEvent(Event):
    """A prompt has arrived, and is not a command."""

    type = "input"
    returns = "InputResult"
    editable = ("text", "images", "handled")
    text: str
    images: list[ImageContent] | None = None
    source: str = "interactive"
    streaming_behavior: Literal["steer", "followUp"] | None = None
    handled: bool = False

    def _apply(self, result: InputResult) -> bool:
        if result.action == "transform":
            super()._apply(result)
        self.handled = result.action == "handled"
        return self.handled


@event
class BeforeAgentStartEvent(Event):
    """A run is about to start."""

    type = "before_agent_start"
    returns = "BeforeAgentStartResult"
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

    def _apply(self, result: BeforeAgentStartResult) -> bool:
        if result.message:
            self.added.append(result.message)
        return super()._apply(result)


@event
class ContextEvent(Event):
    """The messages of one request, without system messages. The transcript is not changed."""

    type = "context"
    returns = "ContextResult"
    editable = ("messages",)
    messages: list[Message]


@event
class BeforeProviderRequestEvent(Event):
    """The body of a request to the model. Edit `payload` in place, or return another."""

    type = "before_provider_request"
    editable = ("payload",)
    payload: Json

    def take(self, returned: object) -> bool:
        if isinstance(returned, dict):
            self.payload = returned
        elif returned is not None:
            raise UsageError("A before_provider_request handler must return a dict or None.")
        return False


@event
class AfterProviderResponseEvent(Event):
    """The model's provider has answered, and its reply has yet to be read."""

    type = "after_provider_response"
    status: int
    headers: dict[str, str]


@event
class AgentStartEvent(Event):
    """A run has started."""

    type = "agent_start"


@event
class AgentEndEvent(Event):
    """A run has ended, with these new messages. A retry may follow."""

    type = "agent_end"
    messages: list[Message]


@event
class _Boundary(Event):
    """A point at which a handler can store entries and ask for another request."""

    returns = "BoundaryResult"
    editable = ("entries", "continue_")
    _: KW_ONLY
    entries: list[Json] = field(default_factory=list)
    continue_: bool = False
    outcome: Literal["completed", "aborted", "error"] = "completed"


@event
class AgentBeforeSettleEvent(_Boundary):
    """No work is left, unless a handler asks to continue."""

    type = "agent_before_settle"


@event
class AgentSettledEvent(Event):
    """The agent is idle."""

    type = "agent_settled"
    aborted: bool = False


@event
class TurnStartEvent(Event):
    """A request and its tool calls are about to begin."""

    type = "turn_start"
    turn_index: int = 0


@event
class TurnEndEvent(_Boundary):
    """A reply and all its results have been stored."""

    type = "turn_end"
    message: Message
    tool_results: list[ToolResultMessage]
    turn_index: int = 0


# Messages


@event
class MessageStartEvent(Event):
    """A message has begun. An assistant's is still empty."""

    type = "message_start"
    message: Message


@event
class MessageUpdateEvent(Event):
    """A piece of the model's reply has arrived."""

    type = "message_update"
    assistant_message_event: Delta

    @property
    def message(self) -> Message:
        """The reply so far."""
        return self.assistant_message_event.partial


@event
class MessageEndEvent(Event):
    """A message is complete, and about to be stored."""

    type = "message_end"
    returns = "MessageEndResult"
    editable = ("message",)
    message: Message

    def _apply(self, result: MessageEndResult) -> bool:
        if result.message and result.message.role != self.message.role:
            raise UsageError("A message_end handler must return a message with the same role.")
        return super()._apply(result)
