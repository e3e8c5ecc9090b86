"""Builds an assistant message, and the deltas that describe it, from any provider's stream."""

from __future__ import annotations

import os
from collections.abc import Hashable
from typing import Literal

from pillion.messages import (
    AssistantMessage,
    Delta,
    DeltaType,
    StopReason,
    TextContent,
    ThinkingContent,
    ToolCallContent,
    Usage,
)
from pillion.models.encoding import Json, decode_arguments
from pillion.models.failures import ProviderError, cut_short
from pillion.models.prices import Prices
from pillion.operations.values import well_formed

MAX_CHARACTERS = 32 * 2**20
MAX_BLOCKS = 4096
MAX_TOKENS = 2**40
"""A count is held to this, so that its price and any sum of counts stay finite."""

Block = TextContent | ThinkingContent | ToolCallContent

_DELTAS: dict[str, tuple[DeltaType, DeltaType, DeltaType]] = {
    "text": ("text_start", "text_delta", "text_end"),
    "thinking": ("thinking_start", "thinking_delta", "thinking_end"),
    "toolCall": ("toolcall_start", "toolcall_delta", "toolcall_end"),
}
_SIGNATURES = {
    "text": "text_signature",
    "thinking": "thinking_signature",
    "toolCall": "thought_signature",
}


class _Open:
    """A block that is still growing."""

    __slots__ = ("arguments", "block", "half", "index")

    def __init__(self, block: Block, index: int) -> None:
        self.block = block
        self.index = index
        self.arguments: list[str] = []
        self.half = ""  # The first half of a surrogate pair, waiting for the second.


class Reply:
    """An adapter names each block by a key of its own choosing, from its start to its end."""

    def __init__(self, message: AssistantMessage, prices: Prices | None) -> None:
        self.message = message
        self.deltas: list[Delta] = []
        """Those not yet handed on."""
        self.size = 0
        self.stop_reason: StopReason | None = None
        """The provider's word. The message has none until the stream has ended well."""
        self.text_calls: str | None = None
        """Text is JSON that was forced by a schema, and becomes a call of this tool."""
        self._prices = prices
        self._open: dict[Hashable, _Open] = {}
        self._ids: set[str] = set()
        self._begun = False

    def begin(self) -> None:
        if not self._begun:
            self._begun = True
            self.deltas.append(Delta("start", self.message))

    def block(self, key: Hashable) -> Block | None:
        return found.block if (found := self._open.get(key)) else None

    def text(self, key: Hashable, delta: str) -> None:
        if key not in self._open:
            if self.text_calls:
                self.call(key, None, self.text_calls)
            else:
                self._start(key, TextContent(text=""))
        self.append(key, delta)

    def thinking(self, key: Hashable, delta: str, *, redacted: bool | None = None) -> None:
        if key not in self._open:
            self._start(key, ThinkingContent(thinking="", redacted=redacted))
        self.append(key, delta)

    def call(self, key: Hashable, call_id: object, name: str | None) -> None:
        """Start a call. One with no id, or with a sibling's, gets a new one."""
        self.end(key)
        unique = well_formed(str(call_id or ""))
        if not unique or unique in self._ids:
            unique = f"call_{os.urandom(12).hex()}"
        self._ids.add(unique)
        name = well_formed(name or "")
        self.count(unique + name)
        self._start(key, ToolCallContent(id=unique, name=name, arguments={}))

    def append(self, key: Hashable, delta: str) -> None:
        """Add to a block's text, thinking or arguments."""
        growing = self._open[key]
        if growing.half or not delta.isascii():
            delta, growing.half = growing.half + delta, ""
            if "\ud800" <= delta[-1] <= "\udbff":
                delta, growing.half = delta[:-1], delta[-1]
            delta = well_formed(delta)
        if not delta:
            return
        self.count(delta)
        kind = growing.block.type
        if kind == "toolCall":
            growing.arguments.append(delta)
        else:
            # CPython extends a string in place only while a local holds its sole reference.
            # `block.text += delta` would copy the whole text for each token.
            fields = growing.block.__dict__
            text, fields[kind] = fields[kind], ""
            text += delta
            fields[kind] = text
        self.deltas.append(Delta(_DELTAS[kind][1], self.message, growing.index, delta))

    def has_arguments(self, key: Hashable) -> bool:
        """Whether a call's arguments came whole, in one piece."""
        pieces = self._open[key].arguments
        return len(pieces) == 1 and _read_arguments(pieces)[1] is None and bool(pieces[0].strip())

    def complete(self, key: Hashable, whole: str) -> None:
        """Take a block's final content, for servers that stream none of it, or not all."""
        growing = self._open[key]
        block = growing.block
        so_far = getattr(block, block.type, None) or "".join(growing.arguments)
        if whole.startswith(so_far):
            growing.half = ""
            self.append(key, whole[len(so_far) :])
        elif whole and block.type == "toolCall":
            self.count(whole)
            growing.arguments = [well_formed(whole)]

    def sign(self, key: Hashable, signature: str) -> None:
        """Keep what the provider wants back with this block."""
        block = self._open[key].block
        self.count(signature)
        setattr(block, _SIGNATURES[block.type], well_formed(signature))

    def end(self, key: Hashable) -> None:
        if (growing := self._open.get(key)) is None:
            return
        if growing.half:
            growing.half = ""
            self.append(key, "\ufffd")
        del self._open[key]
        block = growing.block
        if block.type == "toolCall":
            block.arguments, block.arguments_error = _read_arguments(growing.arguments)
        self.deltas.append(Delta(_DELTAS[block.type][2], self.message, growing.index))

    def count(self, text: str) -> None:
        """Charge text that is kept for this reply against its limit."""
        self.size += len(text)
        if self.size > MAX_CHARACTERS:
            raise ProviderError(f"The reply is over {MAX_CHARACTERS:,} characters long")

    def identify(self, response_id: object) -> None:
        if isinstance(response_id, str) and response_id:
            self.message.response_id = well_formed(response_id)

    def use(self, fresh: int, output: int, cache_read: int, cache_write: int) -> None:
        fresh, output, cache_read, cache_write = (
            min(max(count, 0), MAX_TOKENS) for count in (fresh, output, cache_read, cache_write)
        )
        usage = self.message.usage = Usage(
            input=fresh,
            output=output,
            cache_read=cache_read,
            cache_write=cache_write,
            total_tokens=fresh + output + cache_read + cache_write,
        )
        if self._prices:
            usage.cost = self._prices.cost(usage)

    def finish(self) -> None:
        """The stream ended. That is only a success if the provider said why it stopped."""
        if self.stop_reason is None:
            raise cut_short()
        for key in list(self._open):
            self.end(key)
        if self.stop_reason == "length":
            self._done("length")
        else:
            self._done("toolUse" if self._ids else "stop")

    def fail(self, reason: Literal["error", "aborted"], wording: str) -> None:
        for call in self.message.tool_calls:
            call.arguments_error = "The reply ended before it was complete."
        self.message.error_message = wording
        self._done(reason)

    def _start(self, key: Hashable, block: Block) -> None:
        content = self.message.content
        if len(content) >= MAX_BLOCKS:
            raise ProviderError(f"The reply has over {MAX_BLOCKS:,} blocks")
        self.begin()
        self._open[key] = _Open(block, len(content))
        self.deltas.append(Delta(_DELTAS[block.type][0], self.message, len(content)))
        content.append(block)

    def _done(self, reason: StopReason) -> None:
        self.begin()
        self.message.stop_reason = reason
        self.deltas.append(Delta("done", self.message))


def _read_arguments(pieces: list[str]) -> tuple[Json, str | None]:
    try:
        return decode_arguments("".join(pieces)), None
    except ValueError as error:
        return {}, f"The arguments are not a valid JSON object: {error}."
