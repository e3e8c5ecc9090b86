"""The steps that Pi takes around a tool call, for calls that no agent loop makes."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pillion.abort import Signal
from pillion.events import (
    ToolCall,
    ToolExecutionEndEvent,
    ToolExecutionStartEvent,
    ToolExecutionUpdateEvent,
    ToolResultEvent,
)
from pillion.extension.host import OnUpdate
from pillion.extension.projection import refused
from pillion.messages import ToolResult

if TYPE_CHECKING:
    from pillion.extension.runtime import Runtime


async def run(
    runtime: Runtime, calls: Sequence[ToolCall], signal: Signal, on_update: OnUpdate | None
) -> list[ToolResult]:
    """The calls of one message, as Pi runs them: judged in order, then run together."""
    tools = [runtime.tools.get(call.tool_name) for call in calls]
    if len(calls) > 1 and any(tool and tool.sequential for tool in tools):
        return [(await run(runtime, [call], signal, on_update))[0] for call in calls]
    refusals = [await _prepare(runtime, call, signal) for call in calls]
    finishing = [
        _finish(runtime, call, refusal, signal, on_update)
        for call, refusal in zip(calls, refusals, strict=True)
    ]
    return [await finishing[0]] if len(calls) == 1 else await asyncio.gather(*finishing)


async def _prepare(runtime: Runtime, call: ToolCall, signal: Signal) -> ToolResult | None:
    call.tool_call_id = call.tool_call_id or f"call_{os.urandom(8).hex()}"
    await runtime.emit(ToolExecutionStartEvent(*_about(call), call.input, call.parent_tool_call_id))
    if not await _reachable(runtime, call):
        return refused(f"Tool {call.tool_name} not found")
    if block := await runtime.guard(call, signal):
        return refused(block.reason, block.terminate)
    return None


async def _reachable(runtime: Runtime, call: ToolCall) -> bool:
    """The exposures' rules for a call by another tool. A person may call any that is not hidden."""
    tool = runtime.tools.get(call.tool_name)
    if tool is None or call.parent_tool_call_id is None:
        return tool is None or tool.exposure != "hidden"
    return tool.open_to_tools(call.tool_name in await runtime.host.get_active_tools())


async def _finish(
    runtime: Runtime,
    call: ToolCall,
    refusal: ToolResult | None,
    signal: Signal,
    report: OnUpdate | None,
) -> ToolResult:
    parent = call.parent_tool_call_id
    updates: list[asyncio.Task[None]] = []

    def on_update(partial: ToolResult) -> None:
        if report:
            report(partial)
        if runtime.handles("tool_execution_update"):
            event = ToolExecutionUpdateEvent(*_about(call), call.input, partial, parent)
            updates.append(asyncio.create_task(runtime.emit(event, signal)))

    result = refusal
    if result is None:
        if call.tool_name in runtime.tools:
            result = await runtime.execute(call, signal=signal, on_update=on_update)
        else:
            result = await runtime.host.run_tool(call, signal)
        await asyncio.gather(*updates)
        result = result and await patch(runtime, call, result, signal)
    result = result or refused(f"Tool {call.tool_name} not found")
    await runtime.emit(
        ToolExecutionEndEvent(*_about(call), result, result.is_error, parent), signal
    )
    return result


async def patch(runtime: Runtime, call: ToolCall, result: ToolResult, signal: Signal) -> ToolResult:
    """The result as the `tool_result` handlers leave it."""
    if not runtime.handles("tool_result"):
        return result
    fields = {name: getattr(result, name) for name in ToolResultEvent.editable}
    event = ToolResultEvent(
        *_about(call), call.input, parent_tool_call_id=call.parent_tool_call_id, **fields
    )
    await runtime.emit(event, signal)
    fields = {name: getattr(event, name) for name in event.editable}
    if event.structured_content is result.structured_content:
        fields["unredacted"] = result.unredacted
    if event.structured_content is None:
        del fields["structured_content"]
    return ToolResult(**fields, terminate=result.terminate)


def _about(call: ToolCall) -> tuple[str, str]:
    return call.tool_call_id, call.tool_name
