"""Clients that are slow, greedy or gone: what each connection may cost."""

from __future__ import annotations

import asyncio
import functools
import logging
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from aiohttp import HttpVersion11, web

from pillion.abort import Signal
from pillion.errors import Failure
from pillion.hosts.daemon.requests import BadRequest
from pillion.operations.checks import too_large
from pillion.operations.race import one_pass

PATIENCE = 10.0
"""Seconds that a client has to send a request, or to take a piece of a stream."""
KEEP_ALIVE = 75.0
SLOWEST = 32 * 1024
"""Each of this many bytes that a client sends or is sent earns it another second."""
MAX_CONNECTIONS = 8192
MAX_UPLOADING = 128 * 1024 * 1024
SMALL_REPLY = 64 * 1024
"""Small replies are cheaper to write together. A large one is cheaper to be rid of at once."""

_JSON = "Content-Type: application/json;charset=utf-8\r\n"

# aiohttp quotes malformed requests in its log, and a request line may hold a token.
_silent = logging.Logger("aiohttp.server", logging.CRITICAL + 1)


@dataclass(slots=True)
class Peer:
    transport: asyncio.Transport
    due: float
    """When it is dropped, unless the next move is ours."""
    stop: Signal | None = None

    def watch(self) -> Signal:
        """A signal that is aborted if it goes away, or has gone."""
        self.stop = Signal()
        if self.transport.is_closing():
            self.stop.abort()
        return self.stop


class Reply:
    """A whole response in one write. aiohttp's own costs as much as the whole pipeline, and its
    server asks no more of a response than this."""

    __slots__ = ("_head", "_parts", "keep_alive", "size")

    def __init__(self, *parts: bytes, status: int = 200, headers: str = _JSON) -> None:
        self._parts, self._head, self.size = parts, _head(status, headers), sum(map(len, parts))

    async def prepare(self, request: web.BaseRequest) -> None:
        if small := self.size < SMALL_REPLY:
            await one_pass()
        self.keep_alive = request.keep_alive and request.version == HttpVersion11
        if (transport := request.transport) is None or transport.is_closing():
            raise ConnectionResetError
        head = self._head % (self.size, b"" if self.keep_alive else b"Connection: close\r\n")
        parts = (head,) if request.method == "HEAD" else (head, *self._parts)
        if small:
            transport.write(b"".join(parts))
        else:
            transport.writelines(parts)
        if transport.get_write_buffer_size():
            await request.writer.drain()

    async def write_eof(self, data: bytes = b"") -> None:
        self._parts = ()


Response = Reply | web.StreamResponse


@functools.cache
def _head(status: int, headers: str) -> bytes:
    headers += "WWW-Authenticate: Bearer\r\n" if status == 401 else ""
    line = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}"
    return f"{line}\r\n{headers}Content-Length: %d\r\n%b\r\n".encode()


class Connections(web.Server):
    def __init__(self, handler: Callable[[web.BaseRequest], Awaitable[Any]]) -> None:
        super().__init__(handler, access_log=None, logger=_silent, auto_decompress=False)
        self.peers: dict[object, Peer] = {}
        self._uploading = 0

    def connection_made(self, handler: Any, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        if len(self.peers) >= MAX_CONNECTIONS:  # the longest silent makes room
            min(self.peers.values(), key=lambda peer: peer.due).transport.abort()
        self.peers[handler] = Peer(transport, time.monotonic() + PATIENCE)

    def connection_lost(self, handler: Any, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        if (peer := self.peers.pop(handler, None)) and peer.stop:
            peer.stop.abort()

    async def sweep(self) -> None:
        while True:
            await asyncio.sleep(PATIENCE / 10)
            now = time.monotonic()
            for peer in [peer for peer in self.peers.values() if peer.due < now]:
                peer.due = math.inf
                peer.transport.abort()

    async def read(self, request: web.BaseRequest, limit: int) -> bytes:
        """The body, which is refused as soon as it is known to be over `limit`."""
        stream = request.content
        if stream.is_eof() and stream.total_bytes <= limit:
            return stream.read_nowait()
        if (size := request.content_length or 0) > limit:
            raise too_large("request", size, limit)
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        chunks, size = [], 0
        start = asyncio.get_running_loop().time() + PATIENCE
        try:
            async with asyncio.timeout_at(start) as timer:
                while chunk := await stream.readany():
                    chunks.append(chunk)
                    size += len(chunk)
                    self._uploading += len(chunk)
                    if size > limit:
                        raise too_large("request", size, limit)
                    if self._uploading > max(MAX_UPLOADING, limit):
                        raise _busy()
                    timer.reschedule(min(start + size / SLOWEST, _now() + PATIENCE))
        except TimeoutError:
            raise BadRequest("the body came too slowly", 408) from None
        except (web.RequestPayloadError, ConnectionError):
            raise BadRequest("the body is incomplete") from None
        finally:
            self._uploading -= size
        return b"".join(chunks)


def _now() -> float:
    return asyncio.get_running_loop().time()


def _busy() -> Failure:
    message = "The daemon is receiving too many large requests at once, so this did not run."
    return Failure("capacity-exceeded", message, category="capacity", retryable=True)
