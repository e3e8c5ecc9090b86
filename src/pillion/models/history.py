"""Makes any transcript one that a provider accepts, whichever models wrote it."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pillion.messages import (
    AssistantMessage,
    Content,
    ImageContent,
    Message,
    TextContent,
    ToolCallContent,
    ToolResultMessage,
)
from pillion.models.encoding import encode
from pillion.models.reply import Block

INTERRUPTED = "The call was interrupted before it gave a result. It may or may not have run."
NO_IMAGE = "(An image was left out: this model does not take images.)"


class Reader(NamedTuple):
    """The model that a transcript is prepared for."""

    api: str
    provider: str
    model: str
    images: bool


class Said(NamedTuple):
    """A user's message."""

    content: list[Content]


class Replied(NamedTuple):
    """A model's reply, with one result for each of its calls, in their order."""

    content: list[Block]
    results: list[ToolResultMessage]


Turn = Said | Replied
Group = tuple[Any, Sequence[ToolResultMessage]]


def split(messages: Iterable[Message]) -> tuple[str, list[Group]]:
    """The system prompt, and each other message with the tool results that follow it.

    Later system messages are folded into the prompt, as many models take no other.
    Failed replies are left out with their results.
    """
    prompt: list[str] = []
    sections: dict[str, str] = {}
    groups: list[Group] = []
    results: list[ToolResultMessage] = []
    message: Any
    for message in messages:
        role = message.role
        if role == "toolResult":
            results.append(message)
        elif role == "assistant":
            results = []
            if message.stop_reason not in ("error", "aborted"):
                groups.append((message, results))
        elif role == "system":
            prompt.append(message.text)
            for name, text in (message.sections or {}).items():
                if text is None:
                    sections.pop(name, None)
                else:
                    sections[name] = text
        elif role in ("user", "custom"):
            groups.append((message, ()))
    return "\n\n".join(filter(str.strip, [*prompt, *sections.values()])), groups


def clean(group: Group, reader: Reader, used_ids: set[str]) -> Turn | None:
    """A group as `reader` may see it, if anything is left. Its call ids join `used_ids`."""
    message, results = group
    if not isinstance(message, AssistantMessage):
        said = _visible(message.content, reader)
        return Said(said) if said else None

    own = (message.api, message.provider, message.model) == reader[:3]
    waiting: dict[str, list[ToolResultMessage]] = {}
    for result in reversed(results):
        waiting.setdefault(result.tool_call_id, []).append(result)
    turn = Replied([], [])
    for block in message.content:
        if block.type == "toolCall":
            call = _portable(block, own, used_ids)
            found = waiting.get(block.id)
            turn.content.append(call)
            turn.results.append(_answer(call, found.pop() if found else None, reader))
        elif block.type == "text":
            if block.text.strip():
                turn.content.append(block if own else TextContent(text=block.text))
        elif own:
            turn.content.append(block)
    # Thinking that led to nothing is refused. In Chat Completions it has no place among the blocks,
    # and the signature that Gemini wants back may come after them all.
    ends = [index for index, block in enumerate(turn.content, 1) if block.type != "thinking"]
    if ends and reader.api != "openai-completions":
        del turn.content[ends[-1] :]
    return turn if ends else None


def _visible(content: str | list[Content], reader: Reader) -> list[Content]:
    blocks = [TextContent(text=content)] if isinstance(content, str) else content
    return [
        block if block.type == "text" or reader.images else TextContent(text=NO_IMAGE)
        for block in blocks
        if block.type == "image" or block.text.strip()
    ]


def _portable(call: ToolCallContent, own: bool, used_ids: set[str]) -> ToolCallContent:
    # Pi stores a call from the Responses API as "call id|item id".
    call_id, _, item_id = call.id.partition("|")
    usable = call_id and (own or re.fullmatch(r"[A-Za-z0-9_-]{1,40}", call_id))
    while not usable or call_id in used_ids:
        # Not random: the same transcript must give the same bytes, or the prompt cache is lost.
        call_id, usable = f"call_{len(used_ids)}_{zlib.crc32(encode(call_id)):08x}", True
    used_ids.add(call_id)
    return call.model_copy(
        update={
            "id": call_id,
            # A model may call a tool that has no name, or one that no provider would allow.
            "name": re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed",
            "thought_signature": (call.thought_signature or item_id or None) if own else None,
        }
    )


def _answer(
    call: ToolCallContent, result: ToolResultMessage | None, reader: Reader
) -> ToolResultMessage:
    content = _visible(result.content if result else INTERRUPTED, reader)
    if not any(block.type == "text" for block in content):
        content.insert(0, TextContent(text="(See the image.)" if content else "(No output.)"))
    return ToolResultMessage(
        tool_call_id=call.id,
        tool_name=call.name,
        content=content,
        is_error=result.is_error if result else True,
        timestamp=0,
    )


def images_of(results: Iterable[ToolResultMessage]) -> list[Content]:
    """The results' images under captions, for a provider that takes them only from the user."""
    content: list[Content] = []
    for result in results:
        if images := [block for block in result.content if isinstance(block, ImageContent)]:
            content += [TextContent(text=f"From the result of {result.tool_call_id}:"), *images]
    return content
