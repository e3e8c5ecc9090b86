"""From a prompt to `agent_settled`: the agent's loop, joined to a session and its extensions."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from pillion.abort import Signal
from pillion.agent.adapter import PipelineTool
from pillion.agent.loop import run_loop
from pillion.agent.run import Run
from pillion.agent.types import AgentContext, Hooks, Turn, Update
from pillion.events import (
    AfterProviderResponseEvent,
    AgentBeforeSettleEvent,
    AgentEndEvent,
    BeforeAgentStartEvent,
    BeforeProviderRequestEvent,
    ContextEvent,
    Event,
    Json,
    MessageEndEvent,
    MessageStartEvent,
    ToolCall,
    TurnEndEvent,
    TurnStartEvent,
)
from pillion.extension import sequence
from pillion.extension.host import OnUpdate
from pillion.hosts.native.front_end import RunEnded
from pillion.hosts.native.project import system_prompt
from pillion.hosts.native.session.nested_calls import NestedCalls
from pillion.hosts.native.session.queues import Queues
from pillion.hosts.native.session.recovery import Recovery
from pillion.hosts.native.session.state import SessionState, patiently
from pillion.messages import (
    AssistantMessage,
    CustomMessage,
    ImageContent,
    Message,
    SystemMessage,
    ToolResult,
    ToolResultMessage,
    UserMessage,
)
from pillion.sessions.context import for_model, system_state


class PromptRun:
    """The runs that one prompt leads to: the first, its retries, and those for late messages."""

    def __init__(
        self, state: SessionState, queues: Queues, recovery: Recovery, signal: Signal
    ) -> None:
        self._state, self._queues, self._recovery, self._signal = state, queues, recovery, signal
        self._runtime = state.runtime
        self._nested = NestedCalls(self._runtime)
        self._loop: Run | None = None
        self._sections: dict[str, str] = {}
        self._forced: str | None = None
        """A handler's own system prompt. It holds for these runs, and is not stored."""

    @property
    def system_prompt(self) -> str:
        return self._state.system_prompt(self._sections) if self._forced is None else self._forced

    async def take(self, first: UserMessage | CustomMessage) -> AssistantMessage:
        state, queues, signal = self._state, self._queues, self._signal
        state.answer_interrupted()
        await self._recovery.compact_if_due(signal)
        added = await self._before_start(first)
        queues.flush()
        opening: list[Message] = [first, *queues.take_next_turn(), *added]
        poll = True
        while True:
            reply = await self._run(opening, poll)
            again = not signal.aborted and await self._recovery.after_run(reply, signal)
            if not (again or queues.pending or signal.aborted):
                again = await self._before_settle(reply)
            if signal.aborted or not (again or queues.pending):
                return reply
            poll = self._can_continue()
            opening = [] if poll else queues.steering.drain() or queues.follow_ups.drain()

    async def _before_start(self, first: UserMessage | CustomMessage) -> list[CustomMessage]:
        if not self._runtime.handles("before_agent_start"):
            return []
        system = self.system_prompt
        if isinstance(first, CustomMessage):
            event = BeforeAgentStartEvent(system, message_type="custom", message=first)
        else:
            images = [part for part in first.content if isinstance(part, ImageContent)]
            event = BeforeAgentStartEvent(system, first.text, images or None)
        await self._state.emit(event, self._signal)
        self._sections = event.sections
        self._forced = None if event.system_prompt == system else event.system_prompt
        return event.added

    async def _run(self, opening: list[Message], poll: bool) -> AssistantMessage:
        self._loop = Run(
            AgentContext(self._state.require_model(), [], ()),
            [],  # the session is the transcript
            self._hooks(self._signal),
            lambda: (self._hear,),
            self._signal,
            self._queues.steering,
            self._queues.follow_ups,
            sequential=False,
        )
        return await run_loop(self._loop, [*self._declare(), *opening], poll=poll)

    async def _before_settle(self, reply: AssistantMessage) -> bool:
        event = AgentBeforeSettleEvent(
            outcome="error" if reply.stop_reason == "error" else "completed"
        )
        await self._state.emit(event, self._signal)
        self._state.commit(event.entries)
        self._queues.flush()
        return event.continue_ and self._may_continue(event)

    def _can_continue(self) -> bool:
        """Whether the model has something to answer."""
        said = (item for item in reversed(self._state.session.context()) if item.role != "system")
        return next((item.role != "assistant" for item in said), False)

    def _may_continue(self, event: Event) -> bool:
        if self._can_continue() or self._queues.pending or self._queues.held:
            return True
        self._state.warn(f"A handler of {event.type} asked to continue, but the model spoke last.")
        return False

    def _declare(self) -> list[Message]:
        """A system message, if the prompt or the tools are no longer as the session has them."""
        state = self._state
        tools = state.toolset.active()
        usable = {tool.name for tool in state.toolset.permitted() if tool.usable}
        wanted = system_prompt.sections(state.project, tools, self._sections)
        change = system_prompt.change(system_state(state.session.context()), wanted, tools, usable)
        return [change] if change else []

    # Hooks

    def _hooks(self, signal: Signal) -> Hooks:
        runtime = self._runtime

        async def after_tool_call(call: ToolCall, result: ToolResult) -> ToolResult:
            if not runtime.handles("tool_result"):
                return result
            return await patiently(sequence.patch(runtime, call, result, signal), signal)

        hooks: Hooks = {
            "prepare_next_turn": self._prepare_next_turn,
            "prepare_request": self._prepare_request,
            "transform_context": self._transform_context,
            "convert_to_llm": for_model,
            "before_tool_call": lambda call: runtime.guard(call, signal),
            "after_tool_call": after_tool_call,
        }
        if runtime.handles("before_provider_request"):  # it has each request decoded again
            hooks["on_payload"] = self._on_payload
        if runtime.handles("after_provider_response"):
            hooks["on_response"] = self._on_response
        return hooks

    async def _on_payload(self, payload: Json) -> Json:
        await self._state.emit(event := BeforeProviderRequestEvent(payload), self._signal)
        return event.payload

    async def _on_response(self, status: int, headers: Mapping[str, str]) -> None:
        await self._state.emit(AfterProviderResponseEvent(status, dict(headers)), self._signal)

    async def _prepare_next_turn(self, _: Turn) -> Update:
        await self._recovery.compact_if_due(self._signal)
        return Update(append=self._declare())

    def _prepare_request(self, _: AgentContext) -> Update:
        state = self._state
        return Update(
            model=state.model,
            thinking_level=state.thinking_level,
            messages=[item.message for item in state.session.context()],
            tools=[PipelineTool(self._runtime, tool) for tool in state.toolset.active()],
            append=self._declare(),
        )

    async def _transform_context(self, messages: list[Message]) -> list[Message]:
        said = [message for message in messages if message.role != "system"]
        if self._runtime.handles("context"):
            event = ContextEvent(self._state.copies.lend(said))
            await self._state.emit(event, self._signal)
            said = event.messages
        if self._forced is not None:
            return [SystemMessage(content=self._forced, timestamp=0), *said]
        return [*(message for message in messages if message.role == "system"), *said]

    async def call_nested(
        self,
        parent: ToolCall,
        name: str,
        input: Json,
        signal: Signal,
        on_update: OnUpdate | None,
    ) -> ToolResult | None:
        """None if the loop has not begun, so the caller is left over from an earlier prompt."""
        if self._loop is None:
            return None
        run = dataclasses.replace(self._loop, signal=signal, hooks=self._hooks(signal))
        tool = self._state.toolset.callable(name)
        return await self._nested.run(run, parent, name, input, tool, on_update)

    # Events

    async def _hear(self, event: Event) -> None:
        """Extensions come first, then the file, then the listeners."""
        state, recovery = self._state, self._recovery
        match event:
            case TurnStartEvent():
                self._nested = NestedCalls(self._runtime)
            case MessageStartEvent(message=ToolResultMessage() as result):
                self._nested.attach(result)
            case MessageStartEvent(message=UserMessage()):
                recovery.prompted()
                self._queues.report()
        await self._state.emit(event, self._signal)
        match event:
            case MessageEndEvent(message=message):
                entry = state.store_message(message)
                state.publish(event)
                if isinstance(message, AssistantMessage):
                    self._runtime.host.turn, self._reply = entry["id"], message
                    recovery.replied(message)
            case TurnEndEvent():
                state.commit(event.entries)
                event.continue_ = event.continue_ and self._may_continue(event)
                state.publish(event)
                self._queues.flush()
            case AgentEndEvent():
                again = not self._signal.aborted and recovery.will_retry(self._reply)
                state.publish(RunEnded(event.messages, again))
            case _:
                state.publish(event)
