"""What the daemon sends as it happens: a call's progress, and events on the push socket."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Awaitable, Callable

from aiohttp import WSCloseCode, WSMsgType, web
from pydantic_core import to_json

from pillion.hosts.daemon.connections import PATIENCE, SLOWEST, Peer, Reply, Response
from pillion.hosts.daemon.requests import BadRequest
from pillion.operations import marks, wire
from pillion.operations.invocation import Invocation

MAX_BACKLOG = 4 * 1024 * 1024
MAX_SOCKETS = 64
MAX_TOPICS = 32
HEARTBEAT = 30.0
GATHER = 0.01
"""Seconds for which frames that follow a write gather, unless they come to `WORTH_A_WRITE`."""
WORTH_A_WRITE = 64 * 1024

EVENT_STREAM = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}
_WHOLE_STREAM = "".join(f"{name}: {value}\r\n" for name, value in EVENT_STREAM.items())


class Outbox:
    """Frames that wait for one client. If it falls far behind, it loses the oldest."""

    def __init__(self) -> None:
        self._frames: deque[bytes] = deque()
        self._bytes = 0
        self._loop, self._lock = asyncio.get_running_loop(), threading.Lock()
        self._sleeper: asyncio.Future[None] | None = None
        self._wake_at = 0
        """The backlog, in bytes, that is worth waking the sleeper for."""
        self._closed = False

    def put(self, frame: bytes) -> None:
        """Any thread may call this."""
        with self._lock:
            if self._closed:
                return
            self._frames.append(frame)
            self._bytes += len(frame)
            while self._bytes > MAX_BACKLOG and len(self._frames) > 1:
                self._bytes -= len(self._frames.popleft())
            if self._sleeper and self._bytes >= self._wake_at:
                self._loop.call_soon_threadsafe(_wake, self._sleeper)
                self._sleeper = None

    def close(self, *last: bytes) -> None:
        """However large `last` is, it costs no earlier frame its place."""
        with self._lock:
            self._closed = True
            self._frames += last
            if self._sleeper:
                _wake(self._sleeper)

    def take(self) -> deque[bytes]:
        with self._lock:
            frames, self._frames, self._bytes = self._frames, deque(), 0
        return frames

    async def pour(self, send: Callable[[deque[bytes]], Awaitable[object]]) -> None:
        """Send frames until closed. Raises `TimeoutError` if the client stops taking them."""
        while not self._closed or self._frames:
            await self._sleep(1)
            if frames := self.take():
                async with asyncio.timeout(PATIENCE + sum(map(len, frames)) / SLOWEST):
                    await send(frames)
                await self._sleep(WORTH_A_WRITE, GATHER)

    async def _sleep(self, until_bytes: int, at_most: float | None = None) -> None:
        with self._lock:
            if self._closed or self._bytes >= until_bytes:
                return
            sleeper = self._sleeper = self._loop.create_future()
            self._wake_at = until_bytes
        await asyncio.wait([sleeper], timeout=at_most)


def _wake(sleeper: asyncio.Future[None]) -> None:
    if not sleeper.done():
        sleeper.set_result(None)


async def stream(
    request: web.BaseRequest, peer: Peer, outbox: Outbox, last: Awaitable[bytes]
) -> Response:
    """Send what comes to `outbox`, then `last`. A short call's whole stream is one write."""
    pouring: list[asyncio.Task[web.StreamResponse]] = []
    timer = asyncio.get_running_loop().call_later(
        GATHER, lambda: pouring.append(asyncio.create_task(_pour(request, peer, outbox)))
    )
    try:
        outbox.close(await last)
    finally:
        timer.cancel()
        outbox.close()
    return await pouring[0] if pouring else Reply(*outbox.take(), headers=_WHOLE_STREAM)


async def _pour(request: web.BaseRequest, peer: Peer, outbox: Outbox) -> web.StreamResponse:
    response = web.StreamResponse(headers=EVENT_STREAM)
    try:
        await response.prepare(request)
        await outbox.pour(lambda frames: response.write(b"".join(frames)))
    except (TimeoutError, ConnectionError):
        peer.transport.abort()  # which stops the call
    return response


def event(name: bytes, data: bytes, call: Invocation) -> bytes:
    """A reader of server-sent events ignores a field that it does not know."""
    secrets = marks.secrets_in(data, call)
    listed = b"secrets: %b\n" % to_json(secrets) if secrets else b""
    return b"event: %b\ndata: %b\n%b\n" % (name, data, listed)


class Push:
    def __init__(self) -> None:
        self._sockets: dict[web.WebSocketResponse, tuple[set[str], Outbox]] = {}

    def publish(self, topic: str, payload: bytes) -> None:
        """Any thread may call this."""
        frame = b'{"topic":%b,"payload":%b}' % (to_json(topic), payload)
        for topics, outbox in list(self._sockets.values()):
            if topic in topics:
                outbox.put(frame)

    async def serve(self, request: web.BaseRequest) -> web.StreamResponse:
        socket = web.WebSocketResponse(
            timeout=1, heartbeat=HEARTBEAT, compress=False, max_msg_size=64 * 1024
        )
        if not socket.can_prepare(request):
            raise BadRequest("expected a WebSocket upgrade")
        if len(self._sockets) >= MAX_SOCKETS:
            raise BadRequest("too many push connections", 503)
        topics, outbox = self._sockets[socket] = (set(), Outbox())
        sending = asyncio.create_task(_send(request, socket, outbox))
        try:
            await socket.prepare(request)
            async for message in socket:
                if message.type is WSMsgType.TEXT:
                    with contextlib.suppress(ValueError):
                        _obey(wire.loads(message.data.encode()), topics, outbox)
        finally:
            del self._sockets[socket]
            outbox.close()
            sending.cancel()
        return socket

    async def close(self) -> None:
        closing = (
            socket.close(code=WSCloseCode.GOING_AWAY, drain=False) for socket in self._sockets
        )
        await asyncio.gather(*closing, return_exceptions=True)


def _obey(frame: object, topics: set[str], outbox: Outbox) -> None:
    match frame:
        case {"op": "ping"}:
            outbox.put(b'{"op":"pong"}')
        case {"op": "subscribe", "topic": str(topic)} if len(topics) < MAX_TOPICS:
            topics.add(topic)
        case {"op": "unsubscribe", "topic": str(topic)}:
            topics.discard(topic)


async def _send(request: web.BaseRequest, socket: web.WebSocketResponse, outbox: Outbox) -> None:
    async def send(frames: deque[bytes]) -> None:
        for frame in frames:
            await socket.send_frame(frame, WSMsgType.TEXT)

    try:
        await outbox.pour(send)
    except (TimeoutError, ConnectionError):
        if request.transport:
            request.transport.abort()
