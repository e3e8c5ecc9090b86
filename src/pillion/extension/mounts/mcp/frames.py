"""MCP's messages as lines on a pipe, for both ends of one. A line is never held past its limit."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

import mcp_types as types
from pydantic_core import from_json

from pillion.operations.values import well_formed

_EDGE = 256
_ID = rb'\s*"id"\s*:\s*(?:(-?\d+)|"([ !#-\[\]-~]*)")\s*'
_WORDS = rb'\s*"\w+"\s*:\s*"[^"\\]*"\s*'
# Python's SDK writes the id ahead of the payload, and TypeScript's after it.
_ID_FIRST = re.compile(rb"\A\s*\{(?:%b,)*%b[,}]" % (_WORDS, _ID))
_ID_LAST = re.compile(rb"\}\s*,(?:%b,)*%b(?:,%b)*\}\s*\Z" % (_WORDS, _ID, _WORDS))
_KIND = re.compile(rb'"(method|params|result|error)"\s*:')


class Line(NamedTuple):
    text: bytes
    """Only its two ends, if it is `too_long`."""
    too_long: bool = False

    def message(self) -> types.JSONRPCMessage:
        """It raises `ValidationError` for JSON that is no message, or else `ValueError`."""
        try:
            data = from_json(self.text)
        except ValueError:
            # A BOM, a stray byte, or half of a surrogate pair, which JavaScript writes freely.
            try:
                data = json.loads(self.text.decode("utf-8-sig", "replace"))
                data = from_json(well_formed(json.dumps(data, ensure_ascii=False)))
            except RecursionError:
                raise ValueError("It is nested too deeply.") from None
        if isinstance(data, dict) and "method" in data:
            kind = types.JSONRPCRequest if "id" in data else types.JSONRPCNotification
            return kind.model_validate(data)
        return types.jsonrpc_message_adapter.validate_python(data)

    def id(self, *, of_reply: bool) -> int | str | None:
        """That of a request, or of a reply, which cannot be read: somebody is waiting for it."""
        start, end = self.text[:_EDGE], self.text[-_EDGE:]
        kind, found = _KIND.search(start), _ID_FIRST.search(start) or _ID_LAST.search(end)
        if not (kind and found) or (kind[1] in (b"result", b"error")) != of_reply:
            return None
        return int(found[1]) if found[1] else found[2].decode()


class Splitter:
    def __init__(self, limit: int) -> None:
        self._limit, self._parts = limit, list[bytes]()
        self.size = 0
        """The bytes so far of the line that has not ended."""

    def feed(self, chunk: bytes) -> Iterator[Line]:
        """The lines that `chunk` ends, less blank ones."""
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            self._add(end)
            line = Line(b"".join(self._parts), self.size > self._limit)
            self._parts, self.size = [], 0
            if line.too_long or (line.text and not line.text.isspace()):
                yield line
        self._add(rest)

    def _add(self, part: bytes) -> None:
        self._parts.append(part)
        self.size += len(part)
        if self.size > self._limit:
            held = b"".join(self._parts)
            self._parts = [held[:_EDGE], held[_EDGE:][-_EDGE:]]


def encoded(message: types.JSONRPCMessage) -> bytes:
    return message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"


def error(id: int | str | None, code: int, message: str) -> types.JSONRPCError:
    return types.JSONRPCError(
        jsonrpc="2.0", id=id, error=types.ErrorData(code=code, message=message)
    )
