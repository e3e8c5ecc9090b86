"""The host's events, as the wake machine and the mailbox need them."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from pillion import Context, events
from pillion.bundled.rooms.listener import note
from pillion.bundled.rooms.mailbox import NOT_SAVED
from pillion.bundled.rooms.seat import Seat
from pillion.bundled.rooms.waker import NOTICE
from pillion.messages import AssistantMessage, CustomMessage, TextContent
from pillion.presentation import clean, clip
from pillion.rooms.wake import UNFINISHED, notice_text

PAUSE_SECONDS = 60.0
"""An MCP client says nothing of its prompts, so a pause this long between calls counts as one."""


async def session_start(seat: Seat, event: events.SessionStartEvent) -> None:
    await seat.start()


async def input(seat: Seat, event: events.InputEvent) -> None:
    # In print and JSON modes, and in a library agent, every prompt is the application's own.
    if event.source != "extension" or not seat.waker.interactive:
        seat.owner_spoke()
    seat.machine.engage()  # the host looks idle until the run starts


async def before_agent_start(
    seat: Seat, event: events.BeforeAgentStartEvent
) -> events.BeforeAgentStartResult | None:
    seat.machine.engage()
    await seat.listener.caught_up()
    if event.message_type == "user" and (unread := seat.machine.notice()):
        message = CustomMessage(custom_type=NOTICE, content=notice_text(unread))
        return events.BeforeAgentStartResult(message=message)
    return None


async def agent_start(seat: Seat, event: events.AgentStartEvent) -> None:
    seat.machine.engage()
    seat.waker.fault = "The run ended before its first reply was stored."
    seat.waker.stopped = seat.waker.unanswered = False


async def tool_result(seat: Seat, event: events.ToolResultEvent) -> events.ToolResultPatch | None:
    # The model never reads a nested call's result.
    if event.parent_tool_call_id or not (unread := seat.machine.notice()):
        return None
    seat.waker.appended = event.tool_call_id, (text := notice_text(unread))
    content = [*event.content, TextContent(text=text)]
    return events.ToolResultPatch(content=content, structured_content=event.structured_content)


async def turn_end(seat: Seat, event: events.TurnEndEvent) -> None:
    seat.turn_ended_at = time.monotonic()
    seat.waker.unanswered = False
    id, notice = seat.waker.appended or (None, "")
    for result in (each for each in event.tool_results if each.tool_call_id == id):
        seat.waker.appended = None
        if notice not in result.text:  # a later handler has rewritten it
            seat.machine.retract()
        elif isinstance(event.message, AssistantMessage):
            seat.waker.unanswered = bool(event.message.tool_calls)
    lost, redacted = await seat.mailbox.confirm(event.tool_results)
    seat.listener.acknowledge()
    if lost and event.outcome != "aborted":
        await seat.ctx.ui.notify(f"{NOT_SAVED} That mail stays unread.", "warning")
    if redacted:
        ids = ", ".join(dict.fromkeys(redacted))
        text = f"A secret was redacted from this copy of {ids}. The Hub has the original."
        await note(seat.ctx, text)


async def agent_settled(seat: Seat, event: events.AgentSettledEvent) -> None:
    await seat.mailbox.confirm([])  # a turn that could not be stored has no end
    seat.listener.acknowledge()
    before, stopped = seat.machine.reason, event.aborted or seat.waker.stopped
    if seat.waker.unanswered and not stopped:  # as when a tool ends the run
        seat.machine.retract()
    seat.machine.settle(time.monotonic(), seat.waker.fault, stopped=stopped)
    if before != seat.machine.reason == UNFINISHED:
        await seat.waker.warn_unfinished()


async def ui_prompt_start(seat: Seat, event: events.UIPromptStartEvent) -> None:
    seat.waker.dialogs += 1


async def ui_prompt_end(seat: Seat, event: events.UIPromptEndEvent) -> None:
    seat.waker.dialogs = max(seat.waker.dialogs - 1, 0)


async def model_select(seat: Seat, event: events.ModelSelectEvent) -> None:
    """A conversation that had no model can be woken now."""


HOOKS: dict[events.EventName, Callable[[Seat, Any], Any]] = {
    "session_start": session_start,
    "input": input,
    "before_agent_start": before_agent_start,
    "agent_start": agent_start,
    "tool_result": tool_result,
    "turn_end": turn_end,
    "agent_settled": agent_settled,
    "ui_prompt_start": ui_prompt_start,
    "ui_prompt_end": ui_prompt_end,
    "model_select": model_select,
}


async def replied(event: events.TurnEndEvent, ctx: Context) -> None:
    """Tell a stop from a failure. Older Pi words both as errors, so only the signal can."""
    if (seat := ctx.resource) and isinstance(reply := event.message, AssistantMessage):
        failed = reply.stop_reason == "error"
        if failed and ctx.host == "pi":
            await ctx.is_idle()  # Pi's news of a stop follows the event, and precedes this answer
        seat.waker.stopped = reply.stop_reason == "aborted" or (failed and ctx.cancelled)
        seat.waker.fault = None
        if failed and not seat.waker.stopped:
            seat.waker.fault = clip(clean(reply.error_message or "The model failed."), 300)


async def before_settle(event: events.AgentBeforeSettleEvent, ctx: Context) -> None:
    """For hosts other than Pi, which cannot always be woken once they have stopped."""
    if (seat := ctx.resource) and (unread := seat.machine.notice()):
        await ctx.send_message(NOTICE, notice_text(unread), deliver_as="followUp")


async def before_call(event: events.ToolExecutionStartEvent, ctx: Context) -> None:
    """For an MCP client, whose budget nothing else would ever refill."""
    if (seat := ctx.resource) and time.monotonic() - seat.turn_ended_at >= PAUSE_SECONDS:
        seat.owner_spoke()


async def handle(event: events.Event, ctx: Context) -> Any:
    if (seat := ctx.resource) is None:  # the lifespan failed, and has said why
        return None
    try:
        return await HOOKS[event.type](seat, event)
    finally:
        seat.changed()
