"""A model that replies from a script, in this process."""

from __future__ import annotations

import asyncio
import dataclasses
import itertools
from collections import deque
from collections.abc import AsyncGenerator, Iterator, Sequence

from pydantic_core import from_json

from pillion.abort import Signal
from pillion.extension.bridge import unless_aborted
from pillion.messages import (
    AssistantMessage,
    Delta,
    Message,
    TextContent,
    ThinkingContent,
    ToolCallContent,
)
from pillion.models.protocol import Request
from pillion.testing.script import Reply, Turn, improvise, reply_of


class ScriptedModel:
    provider = "scripted"

    def __init__(self, turns: Sequence[Turn], id: str = "scripted") -> None:
        self.id = id
        self.turns = deque(map(reply_of, turns))
        """The replies that are still to come."""
        self.requests: list[Request] = []
        """Each request, with the messages and tools that it had at the time."""
        self._ids = itertools.count(1)

    async def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        self.requests.append(
            dataclasses.replace(request, messages=list(request.messages), tools=list(request.tools))
        )
        signal = request.signal or Signal()
        message = AssistantMessage(
            content=[], api="scripted", provider=self.provider, model=self.id
        )
        if not signal.aborted:  # a request that is aborted on arrival uses no turn
            reply = self.turns.popleft() if self.turns else _improvise(request.messages)
            if reply.failure:
                message.stop_reason, message.error_message = "error", reply.failure[1]
                yield Delta("done", message)
                return
            for delta in self._write(reply, message):
                yield delta
                if reply.delay and delta.type.endswith(("_start", "_delta")):
                    await unless_aborted(asyncio.sleep(reply.delay), signal, None)
                if signal.aborted:
                    break
            message.stop_reason = reply.stop
        if signal.aborted:
            message.stop_reason, message.error_message = "aborted", "The request was aborted."
        yield Delta("done", message)

    def _write(self, reply: Reply, message: AssistantMessage) -> Iterator[Delta]:
        """Grow `message` into `reply`, a piece at a time."""
        yield Delta("start", message)
        content = message.content
        if reply.thinking:
            content.append(thought := ThinkingContent(thinking=""))
            yield Delta("thinking_start", message)
            for piece in reply.pieces(reply.thinking):
                thought.thinking += piece
                yield Delta("thinking_delta", message, 0, piece)
            yield Delta("thinking_end", message)
        if reply.text:
            index = len(content)
            content.append(said := TextContent(text=""))
            yield Delta("text_start", message, index)
            for piece in reply.pieces(reply.text):
                said.text += piece
                yield Delta("text_delta", message, index, piece)
            yield Delta("text_end", message, index)
        for index, call in enumerate(reply.calls, len(content)):
            id = f"call_{next(self._ids)}" if call.id is None else call.id
            content.append(block := ToolCallContent(id=id, name=call.name, arguments={}))
            yield Delta("toolcall_start", message, index)
            text = call.text
            for piece in reply.pieces(text):
                yield Delta("toolcall_delta", message, index, piece)
            _read_arguments(block, text)
            yield Delta("toolcall_end", message, index)


def scripted(*turns: Turn) -> ScriptedModel:
    """A model that gives these replies in order: text, `call(...)`, a list of calls or a `Reply`.

    When they run out it repeats tool results and echoes prompts, as the served model does.
    """
    return ScriptedModel(turns)


def _read_arguments(block: ToolCallContent, text: str) -> None:
    try:
        arguments = from_json(text.strip() or "{}", allow_inf_nan=False)
    except ValueError:
        arguments = None
    if isinstance(arguments, dict):
        block.arguments = arguments
    else:
        block.arguments_error = "They are not a JSON object."


def _improvise(messages: Sequence[Message]) -> Reply:
    results = list(itertools.takewhile(lambda m: m.role == "toolResult", reversed(messages)))
    prompt = next((message.text for message in reversed(messages) if message.role == "user"), "")
    return improvise(prompt, [result.text for result in reversed(results)])
