"""What the loop needs of a tool, and what each hook is given and may answer."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias, TypedDict, TypeVar

from pillion.abort import Signal
from pillion.events import Block, Event, Json, ToolCall
from pillion.messages import (
    AssistantMessage,
    Content,
    Message,
    ToolResult,
    ToolResultMessage,
    Usage,
)
from pillion.models.protocol import Model, ThinkingLevel, ToolSpec

T = TypeVar("T")

Answer: TypeAlias = T | Awaitable[T]
"""Hooks and listeners may be plain or async. A plain one runs on the event loop."""

Listener = Callable[[Event], object]
OnUpdate = Callable[[ToolResult], Awaitable[None]]
Approve = Callable[[ToolCall], Answer[bool]]


class Tool(ToolSpec, Protocol):
    """All that the loop knows of a tool. An exception from either method is an error result."""

    @property
    def sequential(self) -> bool:
        """Whether a reply that calls this tool must run its calls one at a time."""

    def prepare(self, call: ToolCall) -> ToolResult | None:
        """Check `call.input`, which is a private copy and may be edited.

        A result answers the call at once: it reaches neither the hooks nor `execute`.
        """

    async def execute(self, call: ToolCall, signal: Signal, on_update: OnUpdate) -> ToolResult:
        """Run the call. On an abort the loop waits for this, so it should heed `signal`."""


@dataclass(slots=True)
class AgentContext:
    """What a run makes its next request from. It starts as a copy of the agent's own."""

    model: Model
    messages: list[Message]
    tools: Sequence[Tool]
    thinking_level: ThinkingLevel = "off"
    force_tool: str | None = None


@dataclass(slots=True)
class Turn:
    """A reply, and the results of its calls."""

    message: AssistantMessage
    tool_results: list[ToolResultMessage]
    context: AgentContext
    new_messages: list[Message]
    """All that this run has added so far."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Update:
    """Changes to the context for the rest of the run. Fields that are left out stay."""

    model: Model | str | None = None
    messages: Sequence[Message] | None = None
    tools: Sequence[Tool] | None = None
    thinking_level: ThinkingLevel | None = None
    append: Sequence[Message] = ()
    """New messages, which enter the transcript as well."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Patch:
    """Changes to a result. New `content` without `structured_content` drops the latter."""

    content: str | list[Content] | None = None
    details: Any = None
    structured_content: Any = None
    is_error: bool | None = None
    usage: Usage | None = None
    terminate: bool | None = None


class Hooks(TypedDict, total=False):
    """In firing order. None is always an answer, and changes nothing.

    If one of the two tool hooks raises, its call fails. If another does, the run ends in an error.
    """

    prepare_next_turn: Callable[[Turn], Answer[Update | None]]
    """Before each turn but the first. What it appends goes ahead of queued messages."""
    prepare_request: Callable[[AgentContext], Answer[Update | None]]
    """Before each request, once the incoming messages are stored."""
    transform_context: Callable[[list[Message]], Answer[Sequence[Message] | None]]
    """What this one request shows. The transcript is untouched."""
    convert_to_llm: Callable[[list[Message]], Answer[Sequence[Message] | None]]
    """How other roles become the four that a model knows."""
    get_api_key: Callable[[str], Answer[str | None]]
    """The key for this provider."""
    on_payload: Callable[[Json], Answer[Json | None]]
    """The provider's request body, which it may replace."""
    on_response: Callable[[int, Mapping[str, str]], object]
    """The status and headers. It decides nothing."""
    on_provider_stream_event: Callable[[Any], object]
    """Each raw event. It decides nothing."""
    before_tool_call: Callable[[ToolCall], Answer[Block | None]]
    """After validation: the only refusal that comes ahead of the effect."""
    after_tool_call: Callable[[ToolCall, ToolResult], Answer[Patch | ToolResult | None]]
    """After the body returned or raised. The effect stands, whatever this answers."""
    finish_turn: Callable[[Turn], Answer[Literal["end", "continue"] | None]]
    """After the results are stored. It is not heeded after a failed or aborted reply."""
