"""One tool call: its turn, its key, its approval, its progress and what follows it."""

from __future__ import annotations

import asyncio
import functools
import os
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from pillion.abort import Signal
from pillion.errors import Failure
from pillion.events import ToolCall
from pillion.extension.approval import refusal
from pillion.extension.context import Context
from pillion.extension.host import Host, OnUpdate
from pillion.extension.lane import Job, Kind
from pillion.extension.projection import Projection
from pillion.extension.tool import Result, Tool
from pillion.messages import ToolResult
from pillion.operations.receipts import fingerprint
from pillion.operations.values import encode

if TYPE_CHECKING:
    from pillion.extension.runtime import Runtime

BURST = 32
PER_SECOND = 30

_UNWORDED: Result[Any] = Result()


class ToolRun:
    def __init__(self, runtime: Runtime, tool: Tool, call: ToolCall, signal: Signal) -> None:
        self.runtime, self.host, self.tool, self.call = runtime, runtime.host, tool, call
        self.signal = signal
        self.wording = _UNWORDED
        """What the body or its follow-up asked the model to be told."""
        self._projection = Projection(runtime, tool, call)
        self._turn: Job | None = None

    async def run(self, turn: str, on_update: OnUpdate | None) -> ToolResult:
        """`turn` identifies the assistant message that made the call."""
        if self.tool.takes_turns and self.host.ordered:
            self._turn = self.take_turn()  # now, so that an approval does not cost it its place
        project = self._projection
        progress = Throttle(functools.partial(project.progress, on_update)) if on_update else None
        try:
            output = await self._invoke_once(turn, progress)
        except Exception as error:
            return project.failure(error)
        finally:
            if self._turn:
                self.tool.extension.lane.release(self._turn)
            if progress:
                progress.close()
        try:
            if self.tool.on_invoked or self.tool.follow_up:
                output = await self._follow_up(output)
            return project.result(output, self.wording)
        except Exception as error:
            return project.failure(_effect_stands(self.tool, error))

    def take_turn(self) -> Job:
        """This call's place on the lane. Middleware that retries gets a new one."""
        turn, self._turn = self._turn, None
        kind: Kind = "nested" if self.call.parent_tool_call_id else "tool"
        return turn or self.tool.extension.lane.reserve(kind, self.tool.name)

    async def _invoke_once(self, turn: str, progress: Throttle | None) -> Any:
        descriptor = self.tool.descriptor
        if problem := self.runtime.not_started.get(self.tool.extension):
            raise Failure("operation-unavailable", problem, category="unavailable")
        self.tool.refuse_placeholders(self.call.input)
        if descriptor.idempotency != "keyed":
            return await self._invoke(None, progress)
        keys, turn = self.runtime.keys, turn or os.urandom(8).hex()
        try:
            output = await self._invoke(keys.key(self.call, turn), progress)
        except Failure as failure:
            if failure.details.get("outcome") == "unknown":
                keys.unsettled(self.call, turn)
            elif failure.code in descriptor.errors:
                keys.settled(self.call)
            raise
        keys.settled(self.call)
        return output

    async def _invoke(self, key: str | None, progress: Throttle | None) -> Any:
        tool, input, report = self.tool, self.call.input, progress.push if progress else None
        options = {
            "version": tool.descriptor.version,
            "operation_id": self.call.tool_call_id,
            "correlation_id": self.host.session_id,
            "caller_session_id": self.host.session_id,
            "caller_project_root": str(self.host.cwd),
            "permissions": tool.permissions,
            "idempotency_key": key,
            "signal": self.signal,
            "on_progress": report,
            "context": self,
            "secrets": self._projection.returned,
        }
        try:
            return await tool.invoke(input, options)
        except Failure as failure:
            request = failure.details.get("requestId")
            if failure.code != "approval-required" or not isinstance(request, str):
                raise
        capability = await tool.approve(request, input, ctx := self.context(), report)
        if capability is None and not self.signal.aborted:  # the call below reports a stop
            raise refusal(tool, ctx)
        return await tool.invoke(input, options | {"approval_capability": capability})

    async def _follow_up(self, output: Any) -> Any:
        tool, lane = self.tool, self.tool.extension.lane
        if tool.on_invoked:
            with self.runtime.catching(
                tool.on_invoked, self._projection.secrets(output), warn=False
            ):
                await tool.on_invoked(from_json(encode(output)), self.context(), lane=lane)
        if tool.follow_up is None:
            return output
        with self.runtime.catching(
            tool.follow_up, self._projection.secrets(output), warn=False
        ) as caught:
            reply = await tool.follow_up(output, self.context(), lane=lane)
        if caught.error:
            raise RuntimeError(f"its follow-up raised {caught.summary}")
        if reply is not None:
            self.wording = reply if isinstance(reply, Result) else Result(str(reply))
            if self.wording.value is not None:
                return from_json(encode(self.wording.value, None, self._projection.returned))
        return output

    def context(self) -> Context:
        return Context(self.host, self.tool.extension, self.signal, self.call)


class Keys:
    """Each call gets its own idempotency key, except that a repeat of one whose outcome is unknown
    gets that one's key, and so cannot take effect twice."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._unsettled: dict[str, str] = {}

    def key(self, call: ToolCall, turn: str) -> str:
        """`turn` names the assistant message, since providers repeat call ids."""
        same = _same(call)
        fresh = fingerprint(self._host.session_id, turn, call.tool_call_id, same)
        return self._unsettled.get(same, fresh)

    def unsettled(self, call: ToolCall, turn: str) -> None:
        self._unsettled[_same(call)] = self.key(call, turn)

    def settled(self, call: ToolCall) -> None:
        self._unsettled.pop(_same(call), None)


def _same(call: ToolCall) -> str:
    return fingerprint(call.tool_name, call.input)


class Throttle:
    """Thins progress. A short burst passes whole; then the newest wins, and the last arrives."""

    def __init__(self, send: Callable[[Any], None]) -> None:
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[Any] = deque(maxlen=BURST)
        self._allowance, self._checked = float(BURST), time.monotonic()
        self._due = self._closed = False

    def push(self, update: Any) -> None:
        """Any thread may call this."""
        self._waiting.append(update)
        if not self._due and not self._closed:
            self._due = True
            self._loop.call_soon_threadsafe(self._flush)

    def close(self) -> None:
        if self._waiting:
            self._allowance += 1
            self._flush()
        self._closed = True

    def _flush(self) -> None:
        if self._closed:
            return
        now = time.monotonic()
        self._allowance = min(BURST, self._allowance + (now - self._checked) * PER_SECOND)
        self._checked = now
        if self._allowance < 1:
            self._loop.call_later(1 / PER_SECOND, self._flush)
            return
        self._due = False
        updates = [self._waiting.popleft() for _ in range(len(self._waiting))]
        for update in updates[-int(self._allowance) :]:
            self._allowance -= 1
            self._send(update)


def _effect_stands(tool: Tool, error: Exception) -> Failure:
    failure = Failure(
        "projection-failed",
        f"{tool.name} succeeded, but its result could not be presented.",
        recovery="Its effect stands, so do not repeat it.",
        category="internal",
        details={"outcome": "succeeded"},
    )
    failure.__cause__ = error
    return failure
