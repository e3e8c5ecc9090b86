"""Calls that tools make. They leave no entry, only a bounded record on the outermost result."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from pillion.agent.adapter import PipelineTool, run_nested
from pillion.agent.run import Run
from pillion.events import Json, ToolCall
from pillion.extension.host import OnUpdate
from pillion.extension.runtime import Runtime
from pillion.extension.tool import Tool
from pillion.messages import ToolCallContent, ToolResult, ToolResultMessage
from pillion.operations.values import encode
from pillion.sessions.usage import total

MAX_CALLS = 256
MAX_ARGUMENT_BYTES = 8 * 1024
MAX_TOTAL_BYTES = 32 * 1024
MAX_ERROR_CHARACTERS = 500


@dataclass
class _Record:
    calls: list[Json] = field(default_factory=list)
    usages: list[Json] = field(default_factory=list)
    room: int = MAX_TOTAL_BYTES
    complete: bool = True

    def keep(self, call: Json) -> None:
        size = len(encode(call["arguments"]))
        if size > min(self.room, MAX_ARGUMENT_BYTES):
            del call["arguments"]
            call["argumentsBytes"], self.complete = size, False
        else:
            self.room -= size
        if len(self.calls) < MAX_CALLS:
            self.calls.append(call)
        else:
            self.complete = False


class NestedCalls:
    """Those of one turn."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._counts: Counter[str] = Counter()
        self._roots: dict[str, str] = {}
        self._records: dict[str, _Record] = defaultdict(_Record)
        self._alone: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """By caller, so that its `sequential` calls take turns."""

    async def run(
        self,
        run: Run,
        parent: ToolCall,
        name: str,
        input: Json,
        tool: Tool | None,
        on_update: OnUpdate | None,
    ) -> ToolResult:
        caller, runtime = parent.tool_call_id, self._runtime
        self._counts[caller] += 1
        id = f"{caller}/{self._counts[caller]}"
        record = self._records[self._roots.setdefault(id, self._roots.get(caller, caller))]
        about = {"id": id, "name": name, "status": "unfinished", "arguments": input}
        noted = runtime.redact_nested(dict(about))
        record.keep(noted)
        asked, began = ToolCallContent(id=id, name=name, arguments=input), time.monotonic()
        piped = PipelineTool(runtime, tool) if tool else None
        async with self._alone[caller] if tool and tool.sequential else contextlib.nullcontext():
            result = await run_nested(runtime, run, asked, piped, caller, on_update)
        noted["status"] = "error" if result.is_error else "ok"
        noted["durationMs"] = round((time.monotonic() - began) * 1000)
        if result.is_error:
            error = runtime.redact_nested({**about, "error": result.text})["error"]
            noted["error"] = error[:MAX_ERROR_CHARACTERS]
        if result.usage:
            record.usages.append(result.usage.to_wire())
        return result

    def attach(self, message: ToolResultMessage) -> None:
        if record := self._records.pop(message.tool_call_id, None):
            calls = [dict(call) for call in record.calls]
            complete = record.complete and all(call["status"] != "unfinished" for call in calls)
            message.nestedCalls = {"calls": calls, "complete": complete}  # type: ignore[attr-defined]
            if record.usages:
                message.usage = total([*record.usages, message.usage and message.usage.to_wire()])
