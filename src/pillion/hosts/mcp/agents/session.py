"""The host that Claude Code and Codex share: their hooks judge calls and report the run."""

from __future__ import annotations

import asyncio
import contextvars
import json
import os
from collections import deque
from collections.abc import Collection
from pathlib import Path

from pillion.abort import Signal
from pillion.events import Block, Json, SessionShutdownEvent, SessionStartEvent, ToolCall
from pillion.extension.host import Delivery, Level, OnUpdate, ToolInfo
from pillion.extension.projection import refused
from pillion.extension.runtime import BUILT_IN_TOOLS
from pillion.hosts.mcp.agents import tools
from pillion.hosts.mcp.agents.channel import Reply
from pillion.hosts.mcp.agents.conversation import Conversation
from pillion.hosts.mcp.agents.hook import IF_QUIET
from pillion.hosts.mcp.agents.tools import EVERY, OURS, TITLES, Agent
from pillion.hosts.mcp.host import McpHost, add_to_prompt
from pillion.messages import CustomMessage, TextContent, ToolResult, ToolResultMessage, text_of

_UNTRUSTED = (
    "Tell the user: Codex is not running Pillion's hooks, so its own tools are not guarded and "
    "rooms give no notice. They can trust the hooks in /hooks."
)

_cwd: contextvars.ContextVar[Path] = contextvars.ContextVar("cwd")


class AgentHost(McpHost):
    def __init__(self, agent: Agent, hooked: Collection[str], *, follows: bool) -> None:
        """`hooked` are the guarded names that the settings have a hook for. With `follows`, they
        have hooks for the course of a run as well."""
        super().__init__()
        self.name = self.agent = agent
        self.how_to_allow = (
            f"The owner can allow it with `pillion install SOURCE --host {agent} --allow {{tool}}`."
        )
        self.broken: list[tuple[str, Collection[str]]] = []
        """For each extension that did not load: why, and the names that it guarded."""
        self.always_allowed: set[str] = set()
        """The tools that need no approval in any conversation."""
        self.conversation = Conversation(self) if follows else None
        self._hooked, self._told = hooked, deque[str](maxlen=20)
        self._changing = asyncio.Lock()
        self._bound = self._proven = self._heard = False
        if agent == "claude" and (known := os.environ.get("CLAUDE_CODE_SESSION_ID")):
            self.session_id, self._bound = known, True

    @property
    def cwd(self) -> Path:
        """For a guard, where the call will run: both hosts let the model change that."""
        return _cwd.get(self._home)

    @cwd.setter
    def cwd(self, path: Path) -> None:
        self._home = path

    def gaps(self) -> list[str]:
        runtime, agent, title = self.runtime, self.agent, TITLES[self.agent]
        guards = runtime.handlers.get("tool_call", [])
        others = [name for guard in guards for name in guard.tools if tools.has(agent, name)]
        found = runtime.unknown_guards([*BUILT_IN_TOOLS, *others])
        for guard in guards:
            names = [
                n for n in guard.tools or [EVERY] if not runtime.spellings([n]) & {*runtime.tools}
            ]
            found += [tools.blind(agent, guard.callback, n) for n in names if tools.hides(agent, n)]
            if EVERY not in self._hooked and not set(names) <= set(self._hooked):
                found.append(
                    f"{title} has no hook for the guard {guard.callback}, which is newer than its "
                    f"installation. Run `pillion update`."
                )
        return found + [problem for problem, _ in self.broken]

    def tell(self, message: str, level: Level) -> None:
        self._told.append(message)  # neither host shows log messages

    async def get_all_tools(self) -> list[ToolInfo]:
        names = dict.fromkeys(sorted(tools.in_pis_words(self.agent)))
        theirs = [
            ToolInfo(name, f"{TITLES[self.agent]}'s own", {"type": "object"}, "direct", hints or {})
            for name, hints in (names | tools.HINTS[self.agent]).items()
            if name not in self.runtime.tools
        ]
        return [*theirs, *await super().get_all_tools()]

    # The session

    async def _bind(self, session: str) -> None:
        """One server may see several conversations, and Codex names even the first one late."""
        async with self._changing:
            if session != self.session_id:
                await self.runtime.stop(SessionShutdownEvent("new"))
                self.session_id, self.entries = session, []
                self.runtime.allowed &= self.always_allowed
                if self.conversation:
                    self.conversation.reset()
                starting = self.runtime.start(SessionStartEvent("new"))
                await asyncio.create_task(starting, context=contextvars.Context())
                self.changed()
            self._bound = True

    def _rank(self, payload: Json) -> int:
        if payload.get("session_id") == self.session_id:
            return 3 if self._proven else 2
        return int(self.agent == "claude" or not self._bound)

    async def call(
        self,
        call: ToolCall,
        meta: Json,
        signal: Signal,
        on_update: OnUpdate | None,
    ) -> ToolResult:
        if isinstance(thread := meta.get("threadId"), str):
            await self._bind(thread)
            self._proven = True
        if block := self._unguarded(call):
            return refused(block.reason)
        result = await super().call(call, meta, signal, on_update)
        if self.agent == "codex" and not self._heard and (self._hooked or self.conversation):
            self._heard = True  # without hooks, a result is the only way to the owner
            result.content = [*result.content, TextContent(text=_UNTRUSTED)]
        return result

    async def delivered(self, result: ToolResultMessage) -> None:
        if self.conversation:
            self.conversation.results.append(result)
        else:
            await super().delivered(result)

    async def is_idle(self) -> bool:
        return self.conversation.idle if self.conversation else await super().is_idle()

    async def send_message(
        self, message: CustomMessage, deliver_as: Delivery, trigger_turn: bool | None
    ) -> None:
        if self.conversation is None:
            await super().send_message(message, deliver_as, trigger_turn)
        elif not add_to_prompt(message.content):
            await self.conversation.send(text_of(message.content), trigger_turn)

    # Hooks

    async def hook(self, verb: str, payload: Json, signal: Signal) -> Reply:
        self._heard = True
        if verb == "rank":
            return Reply(0, str(self._rank(payload)))
        session = payload.get("session_id")
        ours = isinstance(session, str) and self._rank(payload) and not payload.get("agent_id")
        if ours:
            await self._bind(payload["session_id"])
        reply: Json = {}
        if verb == "guard":
            reply = await self._guard(payload, signal)
        elif ours and self.conversation and verb == "wait":
            notice = await self.conversation.waker.wait(signal)
            return Reply(3, stderr=notice) if notice else Reply()
        elif ours and self.conversation:
            reply = await self.conversation.hear(payload)
        if self._told and ours:
            reply["systemMessage"] = "\n".join(self._told)
            self._told.clear()
        # The status denies too, since a shell that prints as it starts spoils the JSON.
        decision = reply.get("hookSpecificOutput", {})
        if denial := decision.get("permissionDecisionReason"):
            return Reply(2, json.dumps(reply), denial)
        fragile = self.agent == "codex" and "updatedInput" in decision
        return Reply(IF_QUIET if fragile else 0, json.dumps(reply))

    async def _guard(self, payload: Json, signal: Signal) -> Json:
        """No decision is how to allow: `allow` would skip Claude Code's own permission prompt."""
        name, input = payload.get("tool_name"), payload.get("tool_input")
        if not (name and isinstance(name, str) and isinstance(input, dict)):
            raise ValueError("the payload has no tool_name and tool_input")
        if name.startswith(OURS) and name.removeprefix(OURS) in self.runtime.tools:
            return {}  # it is judged when it reaches the server
        _cwd.set(Path(payload.get("cwd") or self.cwd))
        decision: Json = {}
        for tool, before in tools.as_pi(self.agent, name, input):
            call = ToolCall(tool, before, str(payload.get("tool_use_id", "")))
            block = self._unguarded(call) or await self.runtime.guard(call, signal, foreign=True)
            if not block and call.input is not before:
                if edited := tools.as_host(self.agent, name, input, before, call.input):
                    # Codex takes an edit only with `allow`, which there skips no approval.
                    decision = {"permissionDecision": "allow"} if self.agent == "codex" else {}
                    decision["updatedInput"] = edited
                else:
                    block = Block(f"Blocked, because {name} cannot take a guard's edit of it.")
            if block:
                decision = {"permissionDecision": "deny", "permissionDecisionReason": block.reason}
                break
        return decision and {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}

    def _unguarded(self, call: ToolCall) -> Block | None:
        for problem, names in self.broken:
            if EVERY in names or call.tool_name in self.runtime.spellings(names):
                return Block(
                    f"Blocked, because an extension that guards this did not load. {problem} "
                    f"Then restart {TITLES[self.agent]}, or delete Pillion's hook in its settings."
                )
        return None
