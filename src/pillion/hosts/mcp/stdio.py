"""JSON lines on a pair of pipes, as the SDK's streams.

The SDK's own transport hands each read and each write to a thread pool, and is silent about a line
that is no JSON.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import threading
from collections.abc import Callable
from typing import BinaryIO, Self

import anyio
import mcp_types as types
from mcp.shared.message import SessionMessage
from pydantic_core import from_json

from pillion.hosts.mcp.server import MAX_FRAME_BYTES
from pillion.operations.values import well_formed


class Lines:
    """Both the read stream and the write stream. `on_end` is called, off the loop, at EOF."""

    def __init__(self, reader: BinaryIO, writer: BinaryIO, on_end: Callable[[], None]) -> None:
        self._writer, self._loop = writer, asyncio.get_running_loop()
        self._lines: asyncio.Queue[bytes | None] = asyncio.Queue()
        threading.Thread(target=self._read, args=(reader, on_end), daemon=True).start()

    def _read(self, reader: BinaryIO, on_end: Callable[[], None]) -> None:
        with contextlib.suppress(OSError, RuntimeError):
            try:
                while line := reader.readline(MAX_FRAME_BYTES + 1):
                    self._loop.call_soon_threadsafe(self._lines.put_nowait, line)
                    while line and not line.endswith(b"\n"):  # the rest of one that is too long
                        line = reader.readline(1024 * 1024)
            finally:
                on_end()
                self._loop.call_soon_threadsafe(self._lines.put_nowait, None)

    async def receive(self) -> SessionMessage:
        while (line := await self._lines.get()) is not None:
            if line.isspace():
                continue
            try:
                return SessionMessage(_parse(line))
            except _Malformed as error:
                await self.send(SessionMessage(error.reply))
        self._lines.put_nowait(None)
        raise anyio.EndOfStream

    async def send(self, item: SessionMessage, /) -> None:
        text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        try:
            self._writer.write(text.encode() + b"\n")
            self._writer.flush()
        except OSError:
            raise anyio.BrokenResourceError from None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None

    async def aclose(self) -> None:
        """The pipes close with the process."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass


class _Malformed(Exception):
    def __init__(self, code: int, message: str, id: object = None) -> None:
        known = id if isinstance(id, str | int) and not isinstance(id, bool) else None
        error = types.ErrorData(code=code, message=message)
        self.reply = types.JSONRPCError(jsonrpc="2.0", id=known, error=error)


def _parse(line: bytes) -> types.JSONRPCMessage:
    if len(line) > MAX_FRAME_BYTES:
        message = f"A frame may have at most {MAX_FRAME_BYTES} bytes."
        raise _Malformed(types.INVALID_REQUEST, message, _id_at_start(line))
    try:
        data = from_json(line)
    except ValueError:
        try:  # a BOM, or half of a surrogate pair, which JavaScript writes freely
            data = from_json(well_formed(json.dumps(json.loads(line), ensure_ascii=False)))
        except (ValueError, RecursionError):
            raise _Malformed(types.PARSE_ERROR, "Parse error", _id_at_start(line)) from None
    asks = isinstance(data, dict) and "method" in data and "id" in data
    try:
        if asks:
            return types.JSONRPCRequest.model_validate(data)
        return types.jsonrpc_message_adapter.validate_python(data)
    except ValueError:
        id = data["id"] if asks else None
        raise _Malformed(types.INVALID_REQUEST, "Invalid request", id) from None


def _id_at_start(line: bytes) -> object:
    """The id of a request that cannot be read whole, so that its caller is not left waiting."""
    with contextlib.suppress(ValueError):
        start = from_json(line[:256], allow_partial=True)
        if isinstance(start, dict) and "method" in start:
            return start.get("id")
    return None
