"""The state of one run, which the loop's functions share."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, cast

from pillion import models
from pillion.abort import Signal
from pillion.agent.types import AgentContext, Answer, Hooks, Listener
from pillion.errors import UsageError
from pillion.events import Event, MessageEndEvent, MessageStartEvent
from pillion.messages import Message, ToolResult
from pillion.models.protocol import Model

T = TypeVar("T")

QueueMode = Literal["one-at-a-time", "all"]


class Queue(deque[Message]):
    """Messages that wait for their point in a run."""

    mode: QueueMode = "one-at-a-time"

    def drain(self) -> list[Message]:
        if not self:
            return []
        return [self.popleft() for _ in range(len(self) if self.mode == "all" else 1)]


@dataclass(slots=True)
class Run:
    context: AgentContext
    transcript: list[Message]
    hooks: Hooks
    listeners: Callable[[], Sequence[Listener]]
    signal: Signal
    steering: Queue
    follow_ups: Queue
    sequential: bool
    new_messages: list[Message] = field(default_factory=list)
    plain: list[Message] = field(default_factory=list)
    """The last request's messages, if none of them needed converting."""
    results: dict[int, ToolResult] = field(default_factory=dict)
    """Of the latest reply's calls, by position, in case the run ends before they are stored."""

    async def emit(self, event: Event) -> None:
        for listener in self.listeners():
            if (pending := listener(event)) is not None and inspect.isawaitable(pending):
                await pending

    async def add(self, message: T, *, started: bool = False) -> T:
        """Store a message, and return it as the listeners left it."""
        stored: Any = message
        heard = self.listeners()
        if heard and not started:
            await self.emit(MessageStartEvent(stored))
        self.transcript.append(stored)
        if heard:
            await self.emit(event := MessageEndEvent(stored))
            if event.message is not stored:
                stored = self.transcript[-1] = event.message
        self.context.messages.append(stored)
        self.new_messages.append(stored)
        return cast(T, stored)


async def consult(hook: Callable[..., Answer[T]] | None, *arguments: Any) -> T | None:
    """A plain or async hook's answer. None if there is no hook."""
    if hook is None or (answer := hook(*arguments)) is None:
        return None
    return cast(T, await answer if inspect.isawaitable(answer) else answer)


def model_of(model: Model | str, hooks: Hooks) -> Model:
    if not isinstance(model, str) and hasattr(model, "stream"):
        return model
    try:
        return models.resolve(model)
    except UsageError:
        if not hooks.get("get_api_key"):
            raise
        return models.resolve(model, api_key="")  # each request brings its own
