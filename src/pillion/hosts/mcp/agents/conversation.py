"""A run, as the host's hooks report it, turned into the events that extensions know from Pi."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from typing import TYPE_CHECKING, Literal

from pillion import events
from pillion.events import Json
from pillion.hosts.mcp.agents import tools
from pillion.hosts.mcp.agents.waking import Queue, Rewake
from pillion.messages import AssistantMessage, TextContent, ToolResultMessage, text_of

if TYPE_CHECKING:
    from pillion.hosts.mcp.agents.session import AgentHost

Outcome = Literal["completed", "aborted", "error"]

MAX_RESULTS = 1000
"""Without trusted hooks no run ever ends. Mail in a result that is dropped is offered again."""
EXPECTED = 120.0
"""Seconds for which a wake counts as a run before any hook confirms it. The host may drop one."""


class Conversation:
    def __init__(self, host: AgentHost) -> None:
        self._host, self._turns = host, asyncio.Lock()
        self.waker = Rewake() if host.agent == "claude" else Queue()
        self.reset()

    def reset(self) -> None:
        self._running, self._expected_until = False, 0.0
        self.results: deque[ToolResultMessage] = deque(maxlen=MAX_RESULTS)
        """Those of our tools in this run. They count as saved once the run has ended well."""
        self._unsent: deque[str] = deque(maxlen=50)
        self._urgent, self._woke = False, deque[str](maxlen=8)
        self._host.mode = "rpc" if self.waker.able(stopped=False) else "print"

    @property
    def idle(self) -> bool:
        return not self._running and time.monotonic() >= self._expected_until

    async def send(self, text: str, trigger_turn: bool | None) -> None:
        """Start a run with this, or keep it for the next hook."""
        if trigger_turn and self.idle:
            self._woke.append(text)
            # Beforehand, since the whole run may be over by the time that `wake` returns.
            self._expected_until = time.monotonic() + EXPECTED
            try:
                await self.waker.wake(self._host.session_id, text)
            except BaseException:
                self._expected_until = 0
                raise
        else:
            self._unsent.append(text)
            self._urgent |= not self.idle and trigger_turn is not False

    async def hear(self, payload: Json) -> Json:
        """What the hook prints."""
        event = payload.get("hook_event_name")
        async with self._turns:
            match event:
                case "UserPromptSubmit":
                    await self._prompted(str(payload.get("prompt", "")))
                case "PostToolUse":
                    await self._used(payload)
                case "Stop":
                    await self._end("completed")
                    return {"decision": "block", "reason": self._take()} if self._running else {}
                case "StopFailure" | "Interrupt" | "Notification" if not self.idle:
                    await self._end("error" if event == "StopFailure" else "aborted")
            if event in ("UserPromptSubmit", "PostToolUse") and (context := self._take()):
                return {
                    "hookSpecificOutput": {"hookEventName": event, "additionalContext": context}
                }
        return {}

    def _take(self) -> str:
        text = "\n".join(self._unsent)
        self._unsent.clear()
        self._urgent = False
        return text

    async def _begin(self) -> None:
        if not self._running:
            self._running, self._expected_until = True, 0
            await self._host.runtime.emit(events.AgentStartEvent())

    async def _prompted(self, prompt: str) -> None:
        emit = self._host.runtime.emit
        # A wake comes back as a prompt, and must not pass for the owner's.
        woken = any(text in prompt for text in self._woke)
        await emit(events.InputEvent(prompt, source="extension" if woken else "interactive"))
        await emit(starting := events.BeforeAgentStartEvent("", prompt))
        self._unsent += [text_of(message.content) for message in starting.added]
        await self._begin()

    async def _used(self, payload: Json) -> None:
        """Handlers cannot change the host's result, but what they append reaches the model."""
        await self._begin()
        if (name := payload["tool_name"]).startswith(tools.OURS):
            return
        [(name, input), *_] = tools.as_pi(self._host.agent, name, payload["tool_input"])
        event = events.ToolResultEvent(str(payload.get("tool_use_id", "")), name, input, [])
        await self._host.runtime.emit(event)
        self._unsent += [block.text for block in event.content if isinstance(block, TextContent)]

    async def _end(self, outcome: Outcome) -> None:
        await self._begin()  # no other hook may have told of this run
        emit = self._host.runtime.emit
        results = [*self.results] if outcome == "completed" else []
        self.results.clear()
        reply = AssistantMessage(
            content=[], stop_reason="stop" if outcome == "completed" else outcome
        )
        await emit(events.TurnEndEvent(reply, results, outcome=outcome))
        if outcome == "completed":
            await emit(events.AgentBeforeSettleEvent())
            if self._urgent:
                return
        self._running = False
        self._host.mode = "rpc" if self.waker.able(stopped=True) else "print"
        await emit(events.AgentSettledEvent(aborted=outcome == "aborted"))
