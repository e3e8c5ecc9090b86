"""An `Agent` as a host for extensions: their guards, handlers and `ctx`."""

from __future__ import annotations

import asyncio
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pillion.abort import Signal
from pillion.agent.adapter import PipelineTool, run_nested
from pillion.agent.calls import patched
from pillion.agent.copies import Copies
from pillion.agent.functions import agent_lane, guards_of, tool_of
from pillion.agent.run import Run, consult
from pillion.agent.types import AgentContext, Answer, Approve, Hooks, Listener, Tool, Update
from pillion.errors import UsageError
from pillion.events import (
    AgentSettledEvent,
    BeforeAgentStartEvent,
    Block,
    ContextEvent,
    Event,
    InputEvent,
    Json,
    ToolCall,
)
from pillion.extension import sequence
from pillion.extension.api import Extension
from pillion.extension.host import Approval, Delivery, Host, OnUpdate, ToolInfo
from pillion.extension.lane import Lane
from pillion.extension.runtime import BUILT_IN_TOOLS, Runtime
from pillion.extension.tool import Tool as ExtensionTool
from pillion.messages import (
    Content,
    CustomMessage,
    ImageContent,
    Message,
    SystemMessage,
    TextContent,
    ToolCallContent,
    ToolResult,
    UserMessage,
)
from pillion.models.protocol import Model, ThinkingLevel
from pillion.operations.values import encode


class AgentHost(Host):
    """A host whose conversation is one `Agent`'s runs."""

    how_to_allow = "The application can allow it by passing approve= to Agent or step."
    _run: Run

    def __init__(
        self,
        extensions: Extension | Iterable[Extension],
        tools: Iterable[Tool | Callable[..., Any]],
        approve: Approve | None,
    ) -> None:
        super().__init__()
        self._approve, self.has_ui = approve, approve is not None
        self._own: dict[str, Any] = {}
        """Tools that implement the protocol themselves."""
        functions = Extension("agent")
        for each in [tools] if callable(tools) or isinstance(tools, Extension) else tools:
            tool: Any = each if hasattr(each, "prepare") else tool_of(each)  # type: ignore[arg-type]
            group = functions.tools if isinstance(tool, ExtensionTool) else self._own
            if group.setdefault(tool.name, tool) is not tool:
                raise _name_taken(tool.name)
        functions.handlers = [g for tool in functions.tools.values() for g in guards_of(tool)]
        listed = [extensions] if isinstance(extensions, Extension | str) else list(extensions)
        if not all(isinstance(each, Extension) for each in listed):
            raise UsageError("extensions takes Extension objects. Give functions in tools=.")
        self._stale, self._holders = True, 0
        self.running = False
        self._waiting: list[Message] = []
        self._ids = itertools.count(1)
        self._copies = Copies()
        self.listeners: tuple[Listener, ...] = (self.hear,) if listed else ()
        Runtime([*listed, functions], self)
        for name in self._own.keys() & self.runtime.tools.keys():
            raise _name_taken(name)
        if listed:
            for warning in self.runtime.unknown_guards([*BUILT_IN_TOOLS, *self._own]):
                self.warn(warning)

    async def open(self, model: Model, state: Any) -> None:
        """Follow this with `close`, even if it raises."""
        self.model, self.state = model, state
        self._holders += 1
        if self._holders == 1:
            self._lane = Lane.borrow("agent")
            self.dialog_lock = asyncio.Lock()  # this may be another event loop than last time
            if self.listeners:  # functions alone have nothing to start
                await self.runtime.start()

    async def close(self) -> None:
        self._holders -= 1
        self.running = False
        if self._holders == 0:
            self._lane.give_back()
            if self.listeners:
                await self.runtime.stop()

    # A run

    async def begin(self, run: Run, prompts: list[Message]) -> list[Message] | None:
        """Join in a run. Gives the messages that open it, or None if the prompt is dealt with."""
        agent_lane.set(self._lane)
        self._run, self._hooks, self._stale, self.running = run, run.hooks, True, True
        run.hooks = self._hooks_for(run.signal)
        prompt = prompts[-1] if prompts else None
        added: Sequence[Message] = ()
        if isinstance(prompt, UserMessage) and self.runtime.handlers:
            images = [part for part in prompt.content if isinstance(part, ImageContent)]
            given = InputEvent(prompt.text, images or None, "extension")
            await self.runtime.emit(given, run.signal)
            if given.handled:
                return None
            if (given.text, given.images or []) != (prompt.text, images):
                content = [TextContent(text=given.text), *(given.images or ())]
                prompts = [*prompts[:-1], UserMessage(content=content)]
            added = await self._before_start(run, given)
        waiting, self._waiting = self._waiting, []
        return [*prompts, *waiting, *added]

    async def _before_start(self, run: Run, given: InputEvent) -> Sequence[Message]:
        """A changed system prompt holds for this run only, so it stays out of the transcript."""
        messages = run.context.messages
        lead = 1 if messages and messages[0].role == "system" else 0
        system = messages[0].text if lead else ""
        event = BeforeAgentStartEvent(system, given.text, given.images)
        await self.runtime.emit(event, run.signal)
        if event.system_prompt != system or event.sections:
            sections: Any = event.sections or None
            messages[:lead] = [SystemMessage(content=event.system_prompt, sections=sections)]
        return event.added

    async def settle(self) -> None:
        self.running = False
        if self.listeners:
            await self.hear(AgentSettledEvent(self._run.signal.aborted))

    async def hear(self, event: Event) -> None:
        if self.runtime.handles(event.type):
            await self.runtime.emit(event, self._run.signal)

    def _hooks_for(self, signal: Signal) -> Hooks:
        """The caller's hooks, each joined by the extensions' part at that point."""
        hooks, runtime = self._hooks, self.runtime

        def watched() -> bool:
            hooked = "before_tool_call" in hooks or "after_tool_call" in hooks
            return hooked or bool(self._run.listeners())

        async def renew_tools(context: AgentContext) -> Update | None:
            self._stale = False
            active = [runtime.tools[name] for name in await Host.get_active_tools(self)]
            context.tools = [PipelineTool(runtime, tool, watched) for tool in active]
            context.tools += self._own.values()
            return await consult(hooks.get("prepare_request"), context)

        def prepare_request(context: AgentContext) -> Answer[Update | None]:
            hook = renew_tools if self._stale else hooks.get("prepare_request")
            return hook(context) if hook else None

        async def transform_context(messages: list[Message]) -> Sequence[Message] | None:
            if runtime.handles("context"):
                event = ContextEvent(self._copies.lend(m for m in messages if m.role != "system"))
                await runtime.emit(event, signal)
                messages = [m for m in messages if m.role == "system"] + event.messages
            changed = await consult(hooks.get("transform_context"), messages)
            return messages if changed is None else changed

        async def before_tool_call(call: ToolCall) -> Block | None:
            hook = hooks.get("before_tool_call")
            if hook and call.tool_name in runtime.tools:
                block = await self._judge_decoded(hook, call)
            else:
                block = await consult(hook, call)
            # Guards come last, so that they judge the final input.
            return await runtime.guard(call, signal) if block is None else block

        async def after_tool_call(call: ToolCall, result: ToolResult) -> ToolResult:
            result = await sequence.patch(runtime, call, result, signal)
            return patched(result, await consult(hooks.get("after_tool_call"), call, result))

        joined: Hooks = {**hooks, "prepare_request": prepare_request}
        if self.listeners or runtime.handles("tool_call") or hooks.get("before_tool_call"):
            joined["before_tool_call"] = before_tool_call
        if self.listeners:
            joined["transform_context"] = transform_context
            joined["after_tool_call"] = after_tool_call
        return joined

    async def _judge_decoded(self, hook: Callable[..., Any], call: ToolCall) -> Any:
        """The hook sees what the function would get. Only an edit is kept, or validators would
        work on their own output."""
        view = dataclasses.replace(call, input=self.runtime.normalize(call.tool_name, call.input))
        before = encode(view.input)
        block = await consult(hook, view)
        if encode(view.input) != before:
            call.input = view.input
        return block

    # What `ctx` asks of its host

    def changed(self) -> None:
        self._stale = True

    async def approve(self, tool: ExtensionTool, input: Json) -> Approval:
        return (
            "once" if await consult(self._approve, ToolCall(tool.name, input)) is True else "deny"
        )

    async def get_all_tools(self) -> list[ToolInfo]:
        own = [ToolInfo(t.name, t.description, t.parameters) for t in self._own.values()]
        return await super().get_all_tools() + own

    async def get_active_tools(self) -> list[str]:
        return [*await super().get_active_tools(), *self._own]

    async def set_active_tools(self, names: list[str]) -> None:
        await super().set_active_tools(names)
        self.changed()

    async def execute_tool(
        self,
        parent: ToolCall,
        name: str,
        input: Json,
        signal: Signal,
        on_update: OnUpdate | None,
    ) -> ToolResult:
        id = f"{parent.tool_call_id}/{next(self._ids)}"
        tool = self._own.get(name)
        found = self.runtime.tools.get(name)
        if found and found.open_to_tools(name in await self.get_active_tools()):
            tool = PipelineTool(self.runtime, found)
        run = dataclasses.replace(self._run, signal=signal, hooks=self._hooks_for(signal))
        asked = ToolCallContent(id=id, name=name, arguments=input)
        return await run_nested(self.runtime, run, asked, tool, parent.tool_call_id, on_update)

    async def is_idle(self) -> bool:
        return not self.running

    async def has_pending_messages(self) -> bool:
        return self.running and bool(self._run.steering or self._run.follow_ups)

    async def send_message(
        self, message: CustomMessage, deliver_as: Delivery, trigger_turn: bool | None
    ) -> None:
        self._queue(message, "nextTurn" if trigger_turn is False else deliver_as)

    async def send_user_message(self, content: str | list[Content], deliver_as: Delivery) -> None:
        self._queue(UserMessage(content=content), deliver_as)

    def _queue(self, message: Message, deliver_as: Delivery) -> None:
        """Only the application starts a run, so between runs a message waits for the next."""
        if deliver_as == "nextTurn" or not self.running:
            self._waiting.append(message)
        else:
            (self._run.steering if deliver_as == "steer" else self._run.follow_ups).append(message)

    async def abort(self) -> None:
        if self.running:
            self._run.signal.abort()

    async def set_thinking_level(self, level: ThinkingLevel) -> None:
        if self.running:
            self._run.context.thinking_level = level


def _name_taken(name: str) -> UsageError:
    return UsageError(f"Two tools would share the name {name!r}. Rename one.")
