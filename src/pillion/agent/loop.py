"""The loop: request, run the calls, and go on while anything is due."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

from pillion.agent import tracing
from pillion.agent.calls import describe, run_calls
from pillion.agent.run import Run, consult, model_of
from pillion.agent.types import Turn, Update
from pillion.errors import UsageError
from pillion.events import (
    AgentEndEvent,
    AgentStartEvent,
    MessageStartEvent,
    MessageUpdateEvent,
    TurnEndEvent,
    TurnStartEvent,
)
from pillion.messages import (
    AssistantMessage,
    CustomMessage,
    Message,
    SystemMessage,
    ToolResultMessage,
    UserMessage,
)
from pillion.models.protocol import Request

_MODEL_MESSAGES = (SystemMessage, UserMessage, AssistantMessage, ToolResultMessage)
_MODEL_KINDS = frozenset(_MODEL_MESSAGES)
_PROVIDER_HOOKS = ("on_payload", "on_response", "on_provider_stream_event")


async def run_loop(run: Run, prompts: Sequence[Message], *, poll: bool = True) -> AssistantMessage:
    """Run to the end, and return the last reply. `poll` takes in steering before the first one."""
    await run.emit(AgentStartEvent())
    await run.emit(TurnStartEvent())
    for message in prompts:
        await run.add(message)
    incoming = run.steering.drain() if poll else []
    for index in itertools.count():
        for message in incoming:
            await run.add(message)
        turn, due = await _take_turn(run, index)
        if due is None:
            break
        incoming = due
        if hook := run.hooks.get("prepare_next_turn"):
            # Preparing can take long. A second poll would bring two messages where one is due.
            incoming = _apply(run, await consult(hook, turn)) + (due or run.steering.drain())
        if run.listeners():
            await run.emit(TurnStartEvent(index + 1))
    await run.emit(AgentEndEvent(run.new_messages))
    return turn.message


async def _take_turn(run: Run, index: int) -> tuple[Turn, list[Message] | None]:
    """The turn, and the queued messages that open the next one; None if there is to be none."""
    if hook := run.hooks.get("prepare_request"):
        update = await consult(hook, run.context)
        for message in _apply(run, update) if update else ():
            await run.add(message)
    reply = await _request(run)
    failed = reply.stop_reason in ("error", "aborted")
    results, unread = ([], False) if failed else await run_calls(run, reply)
    turn = Turn(reply, results, run.context, run.new_messages)
    decision = await consult(finish, turn) if (finish := run.hooks.get("finish_turn")) else None
    if decision not in (None, "end", "continue"):
        raise UsageError('finish_turn must return "end", "continue" or None.')
    ended = TurnEndEvent(reply, results, index)
    if failed:
        ended.outcome = "error" if reply.stop_reason == "error" else "aborted"
    if run.listeners():
        await run.emit(ended)
    if failed or decision == "end":
        return turn, None
    if (due := run.steering.drain()) or unread:
        return turn, due
    due = run.follow_ups.drain()
    return turn, due if due or decision == "continue" or ended.continue_ else None


def _apply(run: Run, update: Update | None) -> list[Message]:
    """Change the context, and return the messages to append."""
    if update is None:
        return []
    context = run.context
    context.model = model_of(update.model or context.model, run.hooks)
    context.thinking_level = update.thinking_level or context.thinking_level
    if update.messages is not None:
        context.messages = list(update.messages)
    if update.tools is not None:
        context.tools = update.tools
    return list(update.append)


async def _request(run: Run) -> AssistantMessage:
    faults: list[Exception] = []
    model, request = run.context.model, await _build_request(run, faults)
    too_late = run.signal.aborted
    reply, started = None, False
    with tracing.request(model, request) as span:
        async with contextlib.aclosing(model.stream(request)) as deltas:
            async for delta in deltas:
                if delta.type == "done":
                    reply = delta.partial
                elif started:
                    await run.emit(MessageUpdateEvent(delta))
                elif delta.type == "start":
                    started = True
                    await run.emit(MessageStartEvent(delta.partial))
        if faults:  # the model took it for a failed request
            raise faults[0]
        reply = reply or _failed_reply(run, "The model's stream ended before its reply did.")
        if too_late:  # even if the model pays no heed, or the run would never end
            reply.stop_reason = "aborted"
        if span:
            span.replied(reply)
    return await run.add(reply, started=started)


async def _build_request(run: Run, faults: list[Exception]) -> Request:
    """`faults` gets what the hooks raise while the model has the request."""

    async def lend(hook: Any, *arguments: Any) -> Any:
        try:
            return await consult(hook, *arguments)
        except Exception as error:
            faults.append(error)
            raise

    context, hooks = run.context, run.hooks
    messages = list(context.messages)
    for hook in (hooks.get("transform_context"), hooks.get("convert_to_llm")):
        if hook and (changed := await consult(hook, messages)) is not None:
            messages = list(changed)
    shown, level = _for_model(run, messages), context.thinking_level
    request = Request(shown, context.tools, context.force_tool, level, None, run.signal)
    if get_api_key := hooks.get("get_api_key"):
        request.api_key = await consult(get_api_key, context.model.provider)
    for name in _PROVIDER_HOOKS:
        if given := hooks.get(name):
            setattr(request, name, partial(lend, given))
    return request


def _for_model(run: Run, messages: list[Message]) -> list[Message]:
    """An extension's message is user text. Roles that no hook has converted are left out."""
    if _MODEL_KINDS.issuperset(map(type, new := messages[len(run.plain) :])):
        run.plain += new
        if run.plain == messages:  # which looks into no message that it has seen before
            return messages
    run.plain.clear()
    return [
        UserMessage(content=message.content, timestamp=message.timestamp)
        if isinstance(message, CustomMessage)
        else message
        for message in messages
        if isinstance(message, (*_MODEL_MESSAGES, CustomMessage))
    ]


async def end_in_error(run: Run, error: Exception) -> AssistantMessage:
    """Close a run that a hook or listener broke, with the events that end any other."""
    reply = await run.add(_failed_reply(run, describe(error)))
    await run.emit(TurnEndEvent(reply, [], outcome="aborted" if run.signal.aborted else "error"))
    await run.emit(AgentEndEvent([reply]))
    return reply


def _failed_reply(run: Run, reason: str) -> AssistantMessage:
    return AssistantMessage(
        provider=run.context.model.provider,
        model=run.context.model.id,
        stop_reason="aborted" if run.signal.aborted else "error",
        error_message=reason,
    )
