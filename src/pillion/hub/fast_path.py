"""A short way in for plain operations, whose HTTP would cost as much as all the rest of them.

It recognises one strict form of request, and is no parser: at the first that has any other form,
the connection is aiohttp's for good. So aiohttp still serves every page and link, and judges
whatever is malformed, chunked, compressed or too large.
"""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import NamedTuple, cast

from pillion.rooms.protocol import REQUEST_BYTES

Answer = Callable[[str, Mapping[str, str], bytes], Awaitable[tuple[int, bytes]]]
"""From an operation's name, headers by lower-case name, and body, to a status and JSON."""

HEAD_BYTES = 4096
HEADERS = 64
FIRST_SECONDS = 60
IDLE_SECONDS = 3600  # longer than any proxy keeps a connection

_PLAIN = re.compile(
    rb"POST /v1/([a-z_]+) HTTP/1\.1\r\n((?:[A-Za-z0-9-]+: [!-~][ -~]*(?<! )\r\n)+)\r\n"
).match
_SPECIAL = frozenset(
    {"transfer-encoding", "content-encoding", "expect", "upgrade", "proxy-connection"}
)
_HEADS: dict[int, bytes] = {
    status: f"HTTP/1.1 {status} {status.phrase}\r\nCache-Control: no-store\r\n"
    "Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b".encode()
    for status in HTTPStatus
}


class Plain(NamedTuple):
    """A request, and where its body starts and ends."""

    name: str
    headers: dict[str, str]
    start: int
    end: int


def recognise(data: bytes | bytearray) -> Plain | None:
    """The request that these bytes begin with, if its head is whole and has the plain form."""
    if not (head := _PLAIN(data, 0, HEAD_BYTES)):
        return None
    lines, headers = head[2].decode().splitlines(), {}
    for line in lines:
        field, _, value = line.partition(": ")
        headers[field.lower()] = value
    length = headers.get("content-length", "")
    if (
        len(headers) == len(lines) <= HEADERS
        and "host" in headers
        and _SPECIAL.isdisjoint(headers)
        and headers.get("connection", "keep-alive").lower() == "keep-alive"
        and length.isdigit()
        and int(length) <= REQUEST_BYTES
    ):
        return Plain(head[1].decode(), headers, head.end(), head.end() + int(length))
    return None


class FastPath:
    """Makes the protocol for each connection.

    Args:
        names: The operations that may take this way.
        fallback: Makes the protocol for any other request.
    """

    def __init__(
        self, names: set[str], answer: Answer, fallback: Callable[[], asyncio.Protocol]
    ) -> None:
        self.names, self.answer, self.fallback = names, answer, fallback
        self.connections: dict[_Connection, asyncio.Task[None]] = {}

    def __call__(self) -> asyncio.Protocol:
        return _Connection(self)

    async def close(self, seconds: float) -> None:
        """Close each connection, once it has had the answer that it is waiting for."""
        for connection in self.connections:
            connection.end()
        if self.connections:
            _, late = await asyncio.wait(self.connections.values(), timeout=seconds)
            for task in late:
                task.cancel()


class _Connection(asyncio.Protocol):
    def __init__(self, path: FastPath) -> None:
        self._path, self._loop = path, asyncio.get_running_loop()
        self._buffer = bytearray()
        self._news: asyncio.Future[None] | None = None
        self._ending = self._congested = self._used = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast("asyncio.Transport", transport)
        self._timer = self._loop.call_later(FIRST_SECONDS, self._end_if_idle)
        self._path.connections[self] = self._loop.create_task(self._serve())

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        if len(self._buffer) > HEAD_BYTES + REQUEST_BYTES:
            self._transport.pause_reading()
        self._wake()

    def pause_writing(self) -> None:
        self._congested = True

    def resume_writing(self) -> None:
        self._congested = False
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self.end()

    def end(self) -> None:
        self._ending = True
        self._wake()

    async def _serve(self) -> None:
        try:
            while await self._received(1):
                if not (plain := recognise(self._buffer)) or plain.name not in self._path.names:
                    return self._hand_over()
                name, headers, start, end = plain
                if len(self._buffer) < end and not await self._received(end):
                    break
                body, self._used = bytes(self._buffer[start:end]), True
                del self._buffer[:end]
                status, json = await self._path.answer(name, headers, body)
                if not self._transport.is_closing():
                    self._transport.write(_HEADS[status] % (len(json), json))
                if self._buffer:  # it has asked ahead, and others must have their turn
                    await asyncio.sleep(0)
            self._transport.close()
        except BaseException:
            self._transport.abort()
            raise
        finally:
            self._timer.cancel()
            del self._path.connections[self]

    async def _received(self, size: int) -> bool:
        """Wait for this much, and for the peer to take its answers. False if the end has come."""
        while not self._ending and (self._congested or len(self._buffer) < size):
            if not self._congested:
                self._transport.resume_reading()
            self._news = self._loop.create_future()
            await self._news
        return not (self._ending or self._transport.is_closing())

    def _wake(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)

    def _hand_over(self) -> None:
        self._transport.resume_reading()
        self._transport.set_protocol(protocol := self._path.fallback())
        protocol.connection_made(self._transport)
        protocol.data_received(bytes(self._buffer))

    def _end_if_idle(self) -> None:
        if self._used:
            self._used, self._timer = False, self._loop.call_later(IDLE_SECONDS, self._end_if_idle)
        else:
            self._transport.abort()
