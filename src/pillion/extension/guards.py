"""Running guards. Whatever goes wrong, the call is blocked."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic_core import from_json

from pillion.abort import Signal
from pillion.events import Block, Json, ToolCall
from pillion.extension.bridge import unless_aborted
from pillion.extension.context import Context
from pillion.extension.handler import Handler
from pillion.extension.ui import cut_short, last_waited, require_awaited
from pillion.operations.race import one_pass
from pillion.operations.values import encode

if TYPE_CHECKING:
    from pillion.extension.runtime import Runtime

STOPPED = Block("The call was stopped before it started.")


async def judge(
    runtime: Runtime,
    guards: Sequence[Handler],
    call: ToolCall,
    signal: Signal,
    final: bool,
    foreign: bool,
) -> Block | None:
    """Run the guards in order, then once more each one that saw an input which was later edited.

    Edits land in `call.input`. On a second look, or if the input is `final`, they are dropped: a
    guard that adds a prefix would otherwise add it for ever.
    """

    def normalized() -> Json:
        return call.input if foreign else runtime.normalize(call.tool_name, call.input)

    seen: list[Json] = []
    text = encode(normal := normalized())
    for guard in guards:
        view = ToolCall(
            call.tool_name, from_json(text), call.tool_call_id, call.parent_tool_call_id
        )
        if block := await _ask(runtime, guard, view, normal, signal):
            return block
        # Compared as JSON, since Python takes True for 1.
        if not final and encode(view.input) != text:
            call.input = view.input
            text = encode(normal := normalized())
        seen.append(normal)
    stale = [guard for guard, input in zip(guards, seen, strict=True) if input is not normal]
    return await judge(runtime, stale, call, signal, True, foreign) if stale else None


async def _ask(
    runtime: Runtime, guard: Handler, view: ToolCall, input: Json, signal: Signal
) -> Block | None:
    if signal.aborted:
        return STOPPED
    own = Signal()  # a guard that is given up on must not open a dialog afterwards
    unsubscribe = signal.subscribe(own.abort)
    ctx = Context(runtime.host, guard.extension, own)
    task = asyncio.create_task(_verdict(runtime, guard, view, input, ctx))
    try:
        await one_pass()  # most guards answer in this one pass, and then need no timer
        if task.done():
            verdict = task.result()
        else:
            verdict = await unless_aborted(_in_time(task, guard, ctx), signal, STOPPED)
        return STOPPED if signal.aborted else verdict
    finally:
        unsubscribe()
        if not task.done():
            own.abort()
            task.cancel()


async def _in_time(
    task: asyncio.Future[Block | None], guard: Handler, ctx: Context
) -> Block | None:
    start = time.monotonic()
    while (left := max(start, last_waited(ctx.ui)) + guard.timeout - time.monotonic()) > 0:
        await asyncio.wait([task], timeout=left)
        if task.done():
            return task.result()
    return _fault(guard, f"did not answer within {guard.timeout:g} s")


async def _verdict(
    runtime: Runtime, guard: Handler, view: ToolCall, input: Json, ctx: Context
) -> Block | None:
    if problem := runtime.not_started.get(guard.extension):
        return _fault(guard, f"cannot run ({problem})")
    given = ToolCall(view.tool_name, input)  # the guard may take a secret out of its view
    with runtime.catching(guard.callback, lambda: runtime.secrets_in(given), warn=False) as caught:
        # Never on the extension's lane, where it could wait behind a tool.
        verdict = await guard.callback(view, ctx, lane=None)
        require_awaited(ctx.ui)
        match verdict:
            case Block():
                return verdict
            case {"block": True, **rest}:  # as in TypeScript
                return Block(str(rest.get("reason") or ""), bool(rest.get("terminate")))
            case None | {"block": False}:
                return _fault(guard, "was cancelled by the user") if cut_short(ctx.ui) else None
        return _fault(guard, f"returned {type(verdict).__name__} in place of Block(...) or None")
    shown = caught.summary if runtime.host.shows_exceptions else "an exception"
    return _fault(guard, f"raised {shown}")


def _fault(guard: Handler, fault: str) -> Block:
    return Block(f"Blocked, because the guard {guard.callback} {fault.removesuffix('.')}.")
