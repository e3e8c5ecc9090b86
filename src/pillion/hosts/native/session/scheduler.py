"""One piece of work at a time, and where each new message goes meanwhile."""

from __future__ import annotations

import asyncio
import contextvars
import functools
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, TypeVar

from pillion.abort import Signal
from pillion.errors import UsageError
from pillion.events import AgentSettledEvent, InputEvent, Json
from pillion.extension.host import Delivery
from pillion.hosts.native.session.prompt_run import PromptRun
from pillion.hosts.native.session.queues import Queues
from pillion.hosts.native.session.recovery import Recovery
from pillion.hosts.native.session.state import SessionState
from pillion.messages import (
    AssistantMessage,
    CustomMessage,
    ImageContent,
    Message,
    TextContent,
    UserMessage,
)
from pillion.operations.values import well_formed

T = TypeVar("T")
Disposition = Literal["started", "queued", "handled"]
Behavior = Literal["steer", "followUp"]

in_command = contextvars.ContextVar("in_command", default=False)


class Scheduler:
    def __init__(self, state: SessionState) -> None:
        self.state = state
        self.queues, self.recovery = Queues(state), Recovery(state)
        self.run: PromptRun | None = None
        """Set from a prompt until just before `agent_settled`."""
        self.reply: AssistantMessage | None = None
        """The last one to the latest prompt."""
        self.broke = False
        """Whether a run could not go on at all, which the front end has been warned of."""
        self.closed = False
        self._signal = Signal()
        self._work: asyncio.Task[object] | None = None
        self._deferred: deque[Callable[[], Awaitable[object]]] = deque()
        """Messages that came while the work in hand could take none."""
        self._waited_for: set[asyncio.Task[None]] = set()

    @property
    def busy(self) -> bool:
        return self._work is not None

    # Messages

    async def prompt(
        self,
        text: str,
        images: Sequence[ImageContent] = (),
        behavior: Behavior | None = None,
        *,
        source: str,
        start: bool = True,
    ) -> Disposition:
        """Without `start`, the message is queued even if no run is there to take it."""
        event = InputEvent(text, list(images) or None, source, behavior if self.run else None)
        await self.state.runtime.emit(event)
        if event.handled:
            return "handled"
        text = well_formed(event.text if source == "extension" else self._expand(event.text))
        if not text.strip() and not event.images:
            raise UsageError("The prompt is empty. Give some text.")
        message = UserMessage(content=[TextContent(text=text), *(event.images or ())])
        if behavior and not start:
            self.queues.put(message, behavior)
            return "queued"
        if not behavior and (self.run or self.recovery.compacting):
            raise UsageError(
                "The agent is busy. Set streamingBehavior to 'steer' or 'followUp', or wait."
            )
        return await self._deliver(message, behavior or "followUp")

    def _expand(self, text: str) -> str:
        word, args = split_command(text)
        skill = self.state.project.skills.get(word.removeprefix("skill:"))
        return skill.expand(args) if skill and word.startswith("skill:") else text

    async def send(self, message: CustomMessage, deliver_as: Delivery, wake: bool | None) -> None:
        if deliver_as == "nextTurn":
            self.queues.next_turn.append(message)
        elif wake or (self.run and wake is None):
            await self._deliver(message, deliver_as)
        else:
            self.add(message)

    def add(self, message: Message) -> None:
        """Store a message that causes no request: now, or after the turn in progress."""
        self.queues.held.append(message)
        if not self.run:
            self.queues.flush()

    async def _deliver(self, message: UserMessage | CustomMessage, behavior: str) -> Disposition:
        if self.closed:
            raise UsageError("This session has ended, so the message was not sent.")
        if self.run:
            self.queues.put(message, behavior)
            return "queued"
        self.state.require_model()
        if self._work:
            self._deferred.append(functools.partial(self._deliver, message, behavior))
            return "started"
        self._signal, self.reply = Signal(), None
        self.run = PromptRun(self.state, self.queues, self.recovery, self._signal)
        self._begin(self._settle(self.run, message))
        return "started"

    async def _settle(self, run: PromptRun, first: UserMessage | CustomMessage) -> None:
        state, signal = self.state, self._signal
        try:
            self.reply = await run.take(first)
            self.queues.flush()
        except Exception as error:  # such as a full disk, so nothing more can be stored
            self.broke = True
            state.failed(error)
        self.recovery.end_retries("Retry cancelled")
        self.run, self._signal = None, Signal()  # these handlers may ask things after a stop
        if self.closed:
            self.interrupt()
        event = AgentSettledEvent(signal.aborted)
        await state.emit(event, self._signal)
        self._work = None
        state.publish(event)

    # One piece of work at a time

    def _begin(self, work: Awaitable[T]) -> asyncio.Task[T]:
        async def do() -> T:
            in_command.set(False)
            try:
                return await work
            finally:
                if self._work is task:
                    self._work = None
                while self._deferred and not self.closed:
                    self.later(self._deferred.popleft())

        self._work = task = asyncio.create_task(do())
        return task

    def later(self, action: Callable[[], Awaitable[object]]) -> None:
        """Do this soon. The conversation is not idle until then."""

        async def do() -> None:
            await action()

        task = self.state.spawn(do())
        self._waited_for.add(task)
        task.add_done_callback(self._waited_for.discard)

    async def alone(self, work: Callable[[Signal], Awaitable[T]]) -> T:
        """Stop what is going on, and do this in its place. An abort reaches its signal."""
        await self.abort()
        self._signal = Signal()
        return await asyncio.shield(self._begin(work(self._signal)))

    async def compact(self, focus: str | None) -> Json:
        return await self.alone(lambda signal: self.recovery.compact("manual", signal, focus))

    def interrupt(self) -> None:
        self._signal.abort()

    async def abort(self) -> None:
        """Stop the run, retry or compaction, and wait for that. Queued messages are kept."""
        while self._work:
            self.interrupt()
            await asyncio.wait([self._work])

    async def wait_for_idle(self) -> None:
        while waits := [*filter(None, [self._work]), *self._waited_for]:
            await asyncio.wait(waits)
            await asyncio.sleep(0)


def split_command(text: str) -> tuple[str, str]:
    """The name and the arguments in `/name args`. The name is empty if that is not the form."""
    if not text.startswith("/") or not text[1:2].strip():
        return "", ""
    name = text[1:].split(maxsplit=1)[0]
    return name, text[len(name) + 2 :]
