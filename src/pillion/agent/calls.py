"""A reply's tool calls: prepare, execute, finalize. Every call gets a result."""

from __future__ import annotations

import asyncio
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from pillion.agent import tracing
from pillion.agent.run import Run, consult
from pillion.agent.types import OnUpdate, Patch, Tool
from pillion.errors import UsageError
from pillion.events import (
    Block,
    ToolCall,
    ToolExecutionEndEvent,
    ToolExecutionStartEvent,
    ToolExecutionUpdateEvent,
)
from pillion.messages import (
    AssistantMessage,
    Message,
    TextContent,
    ToolCallContent,
    ToolResult,
    ToolResultMessage,
)
from pillion.operations.values import well_formed

log = logging.getLogger("pillion")

STOPPED = "The call was stopped before it started."
CUT_OFF = (
    "The call did not run: the reply was cut off at the token limit, so its arguments may be "
    "incomplete. Send it again, shorter if need be."
)
INTERRUPTED = "The call was interrupted. Check whether it took effect before calling it again."


async def run_calls(run: Run, reply: AssistantMessage) -> tuple[list[ToolResultMessage], bool]:
    """The stored results, and whether the model is to read them."""
    calls, results = reply.tool_calls, run.results
    if not calls:
        return [], False
    tools = {tool.name: tool for tool in run.context.tools}
    cut_off = reply.stop_reason == "length"
    one_by_one = run.sequential or cut_off or len(calls) == 1
    if one_by_one or any(tools[call.name].sequential for call in calls if call.name in tools):
        messages = []
        for index, call in enumerate(calls):
            results[index] = await run_call(run, call, tools.get(call.name), cut_off=cut_off)
            messages.append(await run.add(_message(call, results[index])))
    else:
        await _run_together(run, calls, tools)
        messages = [await run.add(_message(call, results[i])) for i, call in enumerate(calls)]
    run.results = {}
    return messages, not all(result.terminate for result in results.values())


async def run_call(
    run: Run,
    asked: ToolCallContent,
    tool: Tool | None,
    *,
    cut_off: bool = False,
    parent: str | None = None,
) -> ToolResult:
    """One call with its hooks and events. `parent` is the call whose tool made this one."""
    call = ToolCall(asked.name, asked.arguments, asked.id, parent)
    try:
        result = await _prepare(run, asked, call, tool, cut_off)
        if result is None:
            assert tool
            result = await _execute(run, asked, call, tool, together=False)
    except asyncio.CancelledError:
        if parent:  # a stop cancels the calling tool, and the run goes on to its end
            await _announce(run, call, error_result(INTERRUPTED))
        raise
    if run.listeners():
        await _announce(run, call, result)
    return result


async def _run_together(run: Run, calls: list[ToolCallContent], tools: Mapping[str, Tool]) -> None:
    async def finish(index: int, call: ToolCall) -> None:
        result = await _execute(run, calls[index], call, tools[call.tool_name], together=True)
        run.results[index] = result
        await _announce(run, call, result)

    passed = []
    for index, asked in enumerate(calls):
        call = ToolCall(asked.name, asked.arguments, asked.id)
        if refusal := await _prepare(run, asked, call, tools.get(asked.name), False):
            run.results[index] = refusal
            await _announce(run, call, refusal)
        else:
            passed.append((index, call))
    try:
        async with asyncio.TaskGroup() as group:
            for index, call in passed:
                group.create_task(finish(index, call))
    except ExceptionGroup as errors:  # only a listener's get this far
        raise errors.exceptions[0] from None


async def _prepare(
    run: Run, asked: ToolCallContent, call: ToolCall, tool: Tool | None, cut_off: bool
) -> ToolResult | None:
    """The result of a call that is not to run."""
    if run.listeners():
        parent = call.parent_tool_call_id
        await run.emit(ToolExecutionStartEvent(asked.id, asked.name, asked.arguments, parent))
    if cut_off or run.signal.aborted:
        return error_result(CUT_OFF if cut_off else STOPPED)
    if tool is None:
        return error_result(f"Tool {asked.name} not found")
    if asked.arguments_error is not None:
        return error_result(f"Invalid arguments for {asked.name}: {asked.arguments_error}")
    try:
        call.input = _copy(asked.arguments)  # the transcript keeps what the model wrote
        if result := tool.prepare(call):
            return result
    except Exception as error:
        return error_result(describe(error))
    if not (hook := run.hooks.get("before_tool_call")):
        return None
    try:
        block = await consult(hook, call)
        if not isinstance(block, Block | None):
            raise UsageError("before_tool_call must return Block(...) or None.")
    except Exception as error:
        return _hook_failed("before_tool_call", error)
    if run.signal.aborted:
        return error_result(STOPPED)
    return error_result(block.reason, block.terminate) if block else None


def _copy(data: Any) -> Any:
    if type(data) is dict:
        return {key: _copy(value) for key, value in data.items()}
    return [_copy(value) for value in data] if type(data) is list else data


async def _execute(
    run: Run, asked: ToolCallContent, call: ToolCall, tool: Tool, *, together: bool
) -> ToolResult:
    if run.signal.aborted:
        return error_result(STOPPED)
    listening = True
    faults: list[Exception] = []

    async def on_update(partial: ToolResult) -> None:
        parent = call.parent_tool_call_id
        event = ToolExecutionUpdateEvent(asked.id, asked.name, asked.arguments, partial, parent)
        try:
            if listening:
                await run.emit(event)
        except Exception as error:  # a listener's fault is not the tool's
            faults.append(error)

    with tracing.tool(call, tool) as span:
        result = await _run_body(run, tool, call, on_update)
        if span:
            span.returned(result)
    listening = False
    if faults:
        raise faults[0]
    if together:  # as in Pi, every body starts before any call ends
        await asyncio.sleep(0)
    if hook := run.hooks.get("after_tool_call"):
        try:
            result = patched(result, await consult(hook, call, result))
        except Exception as error:
            result = _hook_failed("after_tool_call", error)
    return result


async def _run_body(run: Run, tool: Tool, call: ToolCall, on_update: OnUpdate) -> ToolResult:
    try:
        result = await tool.execute(call, run.signal, on_update)
    except (Exception, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise asyncio.CancelledError from error
        return error_result(describe(error))
    if not isinstance(result, ToolResult):
        return error_result(f"{tool.name} ran, but gave no ToolResult.")
    return result


def patched(result: ToolResult, patch: Patch | ToolResult | None) -> ToolResult:
    if patch is None or isinstance(patch, ToolResult):
        return patch or result
    if not isinstance(patch, Patch):
        raise UsageError("after_tool_call must return Patch(...), a ToolResult or None.")
    fields = {name: getattr(result, name) for name in result.model_fields_set}
    if patch.content is not None or patch.structured_content is not None:
        # These may say what the new content hides.
        fields.pop("structured_content", None)
        fields.pop("unredacted", None)
    fields |= {
        name: value for name in Patch.__slots__ if (value := getattr(patch, name)) is not None
    }
    if isinstance(patch.content, str):
        fields["content"] = [TextContent(text=patch.content)]
    return ToolResult(**fields)


async def _announce(run: Run, call: ToolCall, result: ToolResult) -> None:
    await run.emit(
        ToolExecutionEndEvent(
            call.tool_call_id, call.tool_name, result, result.is_error, call.parent_tool_call_id
        )
    )


def unanswered(messages: Sequence[Message], known: Mapping[int, ToolResult]) -> list[Message]:
    """Results for the last reply's calls that have none. Such a call is never run again."""
    ids = []
    for reply in reversed(messages):
        if not isinstance(reply, ToolResultMessage):
            break
        ids.append(reply.tool_call_id)
    else:
        return []
    if not isinstance(reply, AssistantMessage) or reply.stop_reason in ("error", "aborted"):
        return []
    answered = Counter(ids)
    missing: list[Message] = []
    for index, call in enumerate(reply.tool_calls):
        answered[call.id] -= 1
        if answered[call.id] < 0:
            missing.append(_message(call, known.get(index) or error_result(INTERRUPTED)))
    return missing


def _message(call: ToolCallContent, result: ToolResult) -> ToolResultMessage:
    for block in result.content:
        if block.type == "text" and not block.text.isascii():
            block.text = well_formed(block.text)
    return ToolResultMessage(
        tool_call_id=call.id,
        tool_name=call.name,
        content=result.content,
        details=result.details,
        usage=result.usage,
        is_error=result.is_error,
    )


def error_result(reason: str, terminate: bool = False) -> ToolResult:
    content = TextContent(text=well_formed(reason))
    return ToolResult(content=[content], is_error=True, terminate=terminate or None)


def describe(error: BaseException) -> str:
    return well_formed(str(error)) or type(error).__name__


def _hook_failed(name: str, error: Exception) -> ToolResult:
    log.error("%s failed", name, exc_info=error)
    return error_result(describe(error))
