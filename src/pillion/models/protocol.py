"""What the agent needs of a model."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, get_args

from pillion.abort import Signal
from pillion.messages import Delta, Message

ThinkingLevel = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
LEVELS: tuple[ThinkingLevel, ...] = get_args(ThinkingLevel)


def nearest_level(wanted: ThinkingLevel, offered: Sequence[ThinkingLevel]) -> ThinkingLevel:
    """The level asked for, else the next above it that is offered, else the highest."""
    above = (level for level in LEVELS[LEVELS.index(wanted) :] if level in offered)
    return next(above, offered[-1] if offered else "off")


class ToolSpec(Protocol):
    """A tool as a model is told of it."""

    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def parameters(self) -> dict[str, Any]: ...


@dataclass(slots=True)
class Request:
    messages: Sequence[Message]
    """System, user, assistant and tool-result messages. The model must not change them."""
    tools: Sequence[ToolSpec] = ()
    force_tool: str | None = None
    """The reply should be a call of this tool, where the provider can force that."""
    thinking_level: ThinkingLevel = "off"
    api_key: str | None = field(default=None, repr=False)
    signal: Signal | None = None
    on_payload: Callable[[dict[str, Any]], Awaitable[dict[str, Any] | None]] | None = None
    on_response: Callable[[int, Mapping[str, str]], Awaitable[None]] | None = None
    on_provider_stream_event: Callable[[Any], Awaitable[None]] | None = None


class Model(Protocol):
    @property
    def provider(self) -> str: ...
    @property
    def id(self) -> str: ...

    def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        """Stream one reply. The last delta is `done`, and its `partial` is the whole message.

        A failed or aborted request does not raise: it ends in that `stop_reason`.
        """
        ...
