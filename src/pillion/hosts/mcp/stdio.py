"""JSON lines on a pair of pipes, as the SDK's streams.

The SDK's own transport hands each read and each write to a thread pool, and is silent about a line
that is no JSON.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import threading
from collections.abc import Callable
from typing import BinaryIO

import anyio
import mcp_types as types
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from pillion.extension.mounts.mcp.frames import Line, Splitter, encoded, error
from pillion.hosts.mcp.server import MAX_FRAME_BYTES


class Lines(ObjectReceiveStream[SessionMessage], ObjectSendStream[SessionMessage]):
    """`on_end` is called, off the loop, at EOF."""

    def __init__(self, reader: BinaryIO, writer: BinaryIO, on_end: Callable[[], None]) -> None:
        self._writer, self._loop = writer, asyncio.get_running_loop()
        self._lines: asyncio.Queue[Line | None] = asyncio.Queue()
        threading.Thread(target=self._read, args=(reader, on_end), daemon=True).start()

    def _read(self, reader: BinaryIO, on_end: Callable[[], None]) -> None:
        lines, chunk = Splitter(MAX_FRAME_BYTES), b"\n"
        with contextlib.suppress(OSError, RuntimeError):
            try:
                while chunk:
                    chunk = os.read(reader.fileno(), 65536)
                    for line in lines.feed(chunk or b"\n"):
                        self._loop.call_soon_threadsafe(self._lines.put_nowait, line)
            finally:
                on_end()
                self._loop.call_soon_threadsafe(self._lines.put_nowait, None)

    async def receive(self) -> SessionMessage:
        while (line := await self._lines.get()) is not None:
            code, fault = types.INVALID_REQUEST, f"A frame may have {MAX_FRAME_BYTES:,} bytes."
            try:
                if not line.too_long:
                    return SessionMessage(line.message())
            except ValidationError:
                fault = "Invalid request"
            except ValueError:
                code, fault = types.PARSE_ERROR, "Parse error"
            await self.send(SessionMessage(error(line.id(of_reply=False), code, fault)))
        self._lines.put_nowait(None)
        raise anyio.EndOfStream

    async def send(self, item: SessionMessage, /) -> None:
        try:
            self._writer.write(encoded(item.message))
            self._writer.flush()
        except OSError:
            raise anyio.BrokenResourceError from None

    async def aclose(self) -> None:
        """The pipes close with the process."""
