"""`Agent`: a transcript, two queues and listeners, over the loop."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import weakref
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from typing import Any, Literal, Self, Unpack

from pillion.abort import Signal
from pillion.agent import tracing
from pillion.agent.calls import unanswered
from pillion.agent.host import AgentHost
from pillion.agent.loop import end_in_error, run_loop
from pillion.agent.prompts import Prompt, Transcript, read_prompt, read_transcript
from pillion.agent.run import Queue, QueueMode, Run, model_of
from pillion.agent.types import AgentContext, Approve, Hooks, Listener, Tool
from pillion.errors import UsageError
from pillion.events import Event
from pillion.extension.api import Extension
from pillion.extension.tool import suggest
from pillion.messages import AssistantMessage, Message
from pillion.models.protocol import Model, ThinkingLevel
from pillion.operations.descriptor import require_one_of

log = logging.getLogger("pillion")

ToolExecution = Literal["parallel", "sequential"]

GRACE = 0.25
"""Seconds that a cancelled run has to end as an aborted one does, before it is cut short."""
CLOSING = 5
"""Seconds after which its lifespans' clean-up is cut short too."""


class Agent:
    """A conversation with a model that can call tools. It makes one run at a time.

    Args:
        model: `"provider/id"`, or a model object such as `ctx.model`.
        extensions: Their tools, guards, event handlers and lifespans all take part.
        system: The system prompt. It replaces the one that `messages` starts with.
        tools: Functions, or objects with the `Tool` protocol.
        messages: An earlier transcript, as messages or as JSON.
        approve: Says whether a call that needs approval may run. Without it, none does.
        state: What `ctx.state` is in a run that is given none.
    """

    def __init__(
        self,
        model: Model | str,
        extensions: Extension | Iterable[Extension] = (),
        *,
        system: str | None = None,
        tools: Iterable[Tool | Callable[..., Any]] = (),
        messages: Transcript = (),
        approve: Approve | None = None,
        state: Any = None,
        thinking_level: ThinkingLevel = "off",
        tool_execution: ToolExecution = "parallel",
        steering_mode: QueueMode = "one-at-a-time",
        follow_up_mode: QueueMode = "one-at-a-time",
        **hooks: Unpack[Hooks],
    ) -> None:
        require_one_of("thinking_level", thinking_level, ThinkingLevel)
        require_one_of("tool_execution", tool_execution, ToolExecution)
        require_one_of("steering_mode", steering_mode, QueueMode)
        require_one_of("follow_up_mode", follow_up_mode, QueueMode)
        _check_hooks(hooks, approve)
        self.model, self.thinking_level = model_of(model, hooks), thinking_level
        self.hooks, self.state, self.tool_execution = hooks, state, tool_execution
        self.messages = read_transcript(messages, system)
        self.steering, self.follow_ups = Queue(), Queue()
        self.steering.mode, self.follow_ups.mode = steering_mode, follow_up_mode
        self.signal: Signal | None = None
        """The signal of the run in progress. None when the agent is idle."""
        self.error: Exception | None = None
        """What a hook or listener raised, if that ended the last run."""
        self._host = AgentHost(extensions, tools, approve)
        self._listeners: tuple[Listener, ...] = ()
        self._idle: asyncio.Event | None = None
        self._reader: weakref.ref[Any] | None = None

    async def run(self, prompt: Prompt | None = None, *, state: Any = None) -> AssistantMessage:
        """Run to the end and return the last reply. With no prompt, go on from the transcript.

        A failed or aborted run does not raise: the reply's `stop_reason` says so.
        """
        return await self._run(prompt, state, Signal())

    def stream(
        self, prompt: Prompt | None = None, *, state: Any = None
    ) -> AsyncGenerator[Event, None]:
        """Like `run`, but give each event. The run waits for its reader, and stops if it leaves."""

        async def read() -> AsyncGenerator[Event, None]:
            handed: asyncio.Queue[Event | None] = asyncio.Queue()
            signal, reading = Signal(), True

            async def hand_over(event: Event) -> None:
                if reading:
                    handed.put_nowait(event)
                    await handed.join()

            task = asyncio.create_task(self._run(prompt, state, signal, hand_over, reader))
            task.add_done_callback(lambda _: handed.put_nowait(None))
            try:
                while event := await handed.get():
                    yield event
                    handed.task_done()
                await task
            finally:
                reading = False
                if task.cancel():
                    signal.abort()
                    with contextlib.suppress(ValueError):
                        while True:  # let go of every event that waits to be read
                            handed.task_done()
                    await _outlast(task)

        events = read()
        reader = weakref.ref(events)
        return events

    def steer(self, prompt: Prompt) -> None:
        """Queue a message for when this turn's calls have ended. It skips none of them."""
        self.steering.extend(read_prompt(prompt))

    def follow_up(self, prompt: Prompt) -> None:
        """Queue a message for when the run would otherwise end."""
        self.follow_ups.extend(read_prompt(prompt))

    def abort(self) -> None:
        """Ask the run in progress to stop. Any thread may call this."""
        if signal := self.signal:
            signal.abort()

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Hear every event, in order. The run awaits its listeners. Returns an unsubscriber."""
        self._listeners += (listener,)

        def unsubscribe() -> None:
            self._listeners = tuple(each for each in self._listeners if each is not listener)

        return unsubscribe

    async def wait_for_idle(self) -> None:
        while self._idle:
            await self._idle.wait()

    async def __aenter__(self) -> Self:
        """Keep the extensions' lifespans open across runs. Otherwise each run opens its own."""
        try:
            await self._host.open(self.model, self.state)
        except BaseException:
            await self._host.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.abort()
        try:
            await self.wait_for_idle()
        finally:
            await self._host.close()

    async def _run(
        self,
        prompt: Prompt | None,
        state: Any,
        signal: Signal,
        listener: Listener | None = None,
        reader: weakref.ref[Any] | None = None,
    ) -> AssistantMessage:
        # Python closes a stream that was left with `break` only on a later pass of the loop.
        if self._idle and self._reader and self._reader() is None:
            await self._idle.wait()
        if self.signal:
            raise UsageError(
                "This agent is in a run. Queue the message with steer() or follow_up(), wait for "
                "the run to end, or close its stream with aclose()."
            )
        self.model = model_of(self.model, self.hooks)
        self.messages += unanswered(self.messages, {})
        prompts, poll = self._continuation() if prompt is None else (read_prompt(prompt), True)
        own = (listener,) if listener else ()
        run = Run(
            AgentContext(self.model, list(self.messages), (), self.thinking_level),
            self.messages,
            self.hooks,
            lambda: self._host.listeners + self._listeners + own,
            signal,
            self.steering,
            self.follow_ups,
            self.tool_execution == "sequential",
        )
        idle = asyncio.Event()
        self.signal, self._idle, self._reader, self.error = signal, idle, reader, None
        try:
            return await self._supervise(run, self.state if state is None else state, prompts, poll)
        finally:
            self.signal = self._idle = self._reader = None
            idle.set()

    async def _supervise(
        self, run: Run, state: Any, prompts: list[Message], poll: bool
    ) -> AssistantMessage:
        """Cancellation becomes an abort first, so that calls settle and lifespans close."""
        closing = False

        async def work() -> AssistantMessage:
            nonlocal closing
            try:
                await self._host.open(self.model, state)
                return await self._loop(run, prompts, poll)
            finally:
                closing = True
                await self._host.close()

        task = asyncio.create_task(work())
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            run.signal.abort()
            later = task.get_loop().call_later
            timers = later(GRACE, lambda: closing or task.cancel()), later(CLOSING, task.cancel)
            await _outlast(task)
            for timer in timers:
                timer.cancel()
            last = run.new_messages[-1] if run.new_messages else None
            if isinstance(last, AssistantMessage) and last.stop_reason == "aborted":
                run.transcript.pop()  # it would stand in the way of continuing
            run.transcript += unanswered(run.transcript, run.results)
            raise

    def _continuation(self) -> tuple[list[Message], bool]:
        """What opens a run that has no prompt, and whether it polls for steering first."""
        if all(message.role == "system" for message in self.messages):
            raise UsageError("There is nothing to continue. Give a prompt.")
        if self.messages[-1].role != "assistant":
            return [], True
        if steering := self.steering.drain():
            return steering, False
        if follow_ups := self.follow_ups.drain():
            return follow_ups, True
        raise UsageError(
            "The model spoke last, so there is nothing to continue. Give a prompt, or ask again "
            "after dropping a failed reply with agent.messages.pop()."
        )

    async def _loop(self, run: Run, prompts: list[Message], poll: bool) -> AssistantMessage:
        with tracing.run(self.model) as span:
            try:
                opening = await self._host.begin(run, prompts)
                if opening is None:  # an extension has dealt with the prompt
                    return AssistantMessage(stop_reason="stop")
                reply = await run_loop(run, opening, poll=poll)
            except Exception as error:
                self.error = error
                run.transcript += unanswered(run.transcript, run.results)
                reply = await end_in_error(run, error)
                if isinstance(error, UsageError):
                    raise
                log.error("The agent's run failed", exc_info=error)
            if span:
                span.ended(reply)
        await self._host.settle()
        return reply


async def _outlast(task: asyncio.Task[Any]) -> None:
    """Wait through further cancellation, which anyio, and so Starlette, repeats at every await."""
    while not task.done():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait([task])


_ELSEWHERE = {
    **dict.fromkeys(["system_prompt", "instructions"], " Write system=."),
    **dict.fromkeys(["temperature", "max_tokens"], " Give it to the model: models.resolve(...)."),
    **dict.fromkeys(["output_type", "max_turns"], " For a bounded run and a type, use step."),
}
"""What other libraries' agents take."""


def _check_hooks(hooks: Hooks, approve: Approve | None) -> None:
    known: Sequence[str] = [*Hooks.__optional_keys__, "approve"]
    for name, hook in {**hooks, "approve": approve}.items():
        if name not in known:
            advice = suggest(name, known) or _ELSEWHERE.get(name, "")
            raise UsageError(f"An agent has no option or hook {name!r}.{advice}")
        if hook is not None and not callable(hook):
            raise UsageError(f"{name} must be a function.")
