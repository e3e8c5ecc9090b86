"""Makes any transcript one that a provider accepts, whichever models wrote it."""

from __future__ import annotations

import re
import weakref
import zlib
from collections.abc import Callable, Iterable, Sequence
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
from pillion.models.encoding import Json, encode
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
    said = [index for index, block in enumerate(turn.content, 1) if block.type != "thinking"]
    if said and reader.api != "openai-completions":
        del turn.content[said[-1] :]
    return turn if said else None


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


class _Encoded(NamedTuple):
    results: Sequence[ToolResultMessage]
    parts: list[Any]
    """Each list and dict that the turn was made from."""
    copies: list[Any]
    """Shallow ones. An unchanged item is the same object, and compares at once however large."""
    call_ids: list[str]
    data: bytes
    watcher: object


class Encoder:
    """Encodes transcripts for one model. A turn is converted again only if it has changed."""

    def __init__(self, reader: Reader, convert: Callable[[Turn], list[Json]]) -> None:
        self._reader = reader
        self._convert = convert
        self._known: dict[int, _Encoded] = {}

    def encode(self, groups: Iterable[Group]) -> list[bytes]:
        """Each turn's items as JSON, with commas between them and no brackets."""
        known = self._known
        used_ids: set[str] = set()
        encoded = []
        for message, results in groups:
            if entry := known.get(id(message)):
                answers, parts, copies, call_ids, data, _ = entry
                if parts == copies and answers == results and used_ids.isdisjoint(call_ids):
                    used_ids.update(call_ids)
                    encoded.append(data)
                    continue
            encoded.append(self._learn(message, results, used_ids))
        return list(filter(None, encoded))

    def _learn(
        self, message: Any, results: Sequence[ToolResultMessage], used_ids: set[str]
    ) -> bytes:
        turn = clean((message, results), self._reader, used_ids)
        data = encode(self._convert(turn))[1:-1] if turn else b""
        ids = [result.tool_call_id for result in turn.results] if isinstance(turn, Replied) else []
        known, key = self._known, id(message)
        parts, copies = _parts([message, *results])
        watcher = weakref.ref(message, lambda _: known.pop(key, None))
        known[key] = _Encoded(results, parts, copies, ids, data, watcher)
        return data


def _parts(messages: list[Any]) -> tuple[list[Any], list[Any]]:
    """All that `clean` reads and that can be edited in place, and a copy of each."""
    parts = [vars(message) for message in messages]
    arguments = []
    for content in (message.content for message in messages):
        if not isinstance(content, str):
            parts += [content, *map(vars, content)]
            arguments += [block.arguments for block in content if block.type == "toolCall"]
    copies = [part.copy() for part in parts]
    for each in arguments:  # which grows as it is read
        copies.append(copy := each.copy())
        for key, item in each.items() if isinstance(each, dict) else enumerate(each):
            if isinstance(item, (dict, list)):
                arguments.append(item)
            elif item in (0, 1):
                copy[key] = _Exactly(item)
    return parts + arguments, copies


class _Exactly:
    """Python takes True for 1, and JSON does not."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return other is self._value
