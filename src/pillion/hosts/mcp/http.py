"""Streamable HTTP, behind a token and a check of the host and the origin."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import ipaddress
import socket
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import NamedTuple

import anyio
import mcp_types as types
import uvicorn
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.responses import JSONResponse
from starlette.types import Message, Receive, Scope, Send

from pillion import eventloop
from pillion.errors import UsageError
from pillion.hosts.daemon.access import Access, Grant
from pillion.hosts.mcp.server import MAX_FRAME_BYTES, McpServer

MAX_IDLE_SESSIONS = 1000

_SESSION = b"mcp-session-id"


class Address(NamedTuple):
    host: str
    port: int
    names: Sequence[str]
    """Further host names that it answers to."""
    token: str


async def serve(
    server: McpServer, address: Address, ready: Callable[[str], None], ended: asyncio.Event
) -> None:
    eventloop.allow_many_connections()
    listener = _listen(address)
    ip, port = listener.getsockname()[:2]
    public = not ipaddress.ip_address(ip).is_loopback
    access = Access({address.token: Grant()}, [address.host, *address.names], public=public)
    sessions = _Sessions(server, max_request_body_size=MAX_FRAME_BYTES)
    plain = StreamableHTTPSessionManager(server, json_response=True)
    answering: set[asyncio.Task[object]] = set()

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
        if refusal := _refusal(scope["path"], headers, access):
            return await refusal(scope, receive, send)
        if scope["method"] == "POST" and (task := asyncio.current_task()):
            answering.add(task)
            task.add_done_callback(answering.discard)
        read = [first := await receive()]

        async def again() -> Message:
            return read.pop() if read else await receive()

        if _wants_only_a_result(headers, first):
            return await _until_hung_up(plain.handle_request(scope, again, send), receive)
        return await sessions.handle_request(scope, again, send)

    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than clients keep one, or a call may meet its closing
    )
    web = _Web(config)
    async with sessions.run(), plain.run():
        serving = asyncio.create_task(web.serve([listener]))
        ready(f"http://[{ip}]:{port}" if ":" in ip else f"http://{ip}:{port}")
        await ended.wait()
        await server.stop()
        # Stopped calls get their answers. Other streams stay open for as long as clients like.
        if answering:
            await asyncio.wait(answering, timeout=2)
        for connection in list(web.server_state.connections):
            connection.transport.abort()
        web.should_exit = web.force_exit = True
        await serving


class _Sessions(StreamableHTTPSessionManager):
    """Few clients end their session. The SDK keeps each for half an hour, and refuses new ones when
    it is full, so here the one that has been idle longest makes way."""

    @functools.cached_property
    def _open(self) -> dict[bytes, int]:
        """The requests under way in each, with the one that was used last at the end."""
        return {}

    async def handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        session = dict(scope["headers"]).get(_SESSION)

        async def learn(message: Message) -> None:
            nonlocal session
            if not session and (session := dict(message.get("headers", ())).get(_SESSION)):
                self._open[session] = 1
                await self._make_way(scope)
            await send(message)

        if session in self._open:
            self._open[session] += 1
        try:
            await super().handle_request(scope, receive, learn)
        finally:
            if session in self._open:
                left = self._open.pop(session) - 1
                if scope["method"] != "DELETE":
                    self._open[session] = left

    async def _make_way(self, scope: Scope) -> None:
        async def receive() -> Message:
            return {"type": "http.request"}

        async def ignore(_: Message) -> None:
            pass

        idle = [session for session, requests in self._open.items() if not requests]
        for session in idle[: 1 - MAX_IDLE_SESSIONS]:
            ending = {**scope, "method": "DELETE", "headers": [(_SESSION, session)]}
            await self.handle_request(ending, receive, ignore)


class _Web(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the process's


def _listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server((address.host, address.port), family=family, backlog=1024)
    except OSError as error:
        raise UsageError(
            f"Cannot listen on {address.host}:{address.port}: {error.strerror}. "
            "Choose another --host or --port."
        ) from None


def _wants_only_a_result(headers: dict[bytes, str], first: Message) -> bool:
    """Such a call needs no stream, and the SDK's readiness for one is a third of its time."""
    body = first.get("body", b"")
    return (
        headers.get(b"mcp-method") == "tools/call"
        and headers.get(b"mcp-protocol-version") in MODERN_PROTOCOL_VERSIONS
        and not first.get("more_body")
        and b"progressToken" not in body
        and b"logLevel" not in body
    )


async def _until_hung_up(work: Awaitable[None], receive: Receive) -> None:
    """Hanging up is how a client cancels. Most calls end before that is worth watching for."""
    watching: list[asyncio.Future[Message]] = []
    with anyio.CancelScope() as scope:

        def watch() -> None:
            watching.append(asyncio.ensure_future(receive()))
            watching[0].add_done_callback(lambda _: scope.cancel())

        timer = asyncio.get_running_loop().call_later(0.1, watch)
        try:
            await work
        finally:
            timer.cancel()
            for watcher in watching:
                watcher.cancel()


def _refusal(path: str, headers: dict[bytes, str], access: Access) -> JSONResponse | None:
    if not access.welcomes(headers.get(b"host", ""), headers.get(b"origin")):
        return _error(403, "This host or origin is not allowed. The owner can pass --allow-host.")
    scheme, _, token = headers.get(b"authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not access.identify(token.strip()):
        return _error(401, "Send the server's token as `Authorization: Bearer TOKEN`.")
    if path.rstrip("/") not in ("", "/mcp"):
        return _error(404, "The endpoint is /mcp.")
    return None


def _error(status: int, message: str) -> JSONResponse:
    error = {"code": types.INVALID_REQUEST, "message": message}
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, status, challenge)
