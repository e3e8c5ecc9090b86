"""The two ways to a mounted server. Neither holds more of a reply than `MAX_BYTES`."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import AsyncIterable, AsyncIterator, Callable
from typing import TYPE_CHECKING, Any, TextIO

import anyio
import httpx2
import mcp_types as types
from anyio.abc import ByteReceiveStream, ByteSendStream
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.os.posix.utilities import terminate_posix_process_tree
from mcp.os.win32 import utilities as windows
from mcp.shared.exceptions import MCPError
from mcp.shared.message import SessionMessage

from pillion.extension.mounts.mcp import frames
from pillion.operations.descriptor import MAX_BYTES

if TYPE_CHECKING:
    from pillion.extension.mounts.mcp.mount import McpMount

MAX_LOG_LINES, MAX_STRAY_LINES = 10_000, 100
MAX_SKIPPED_BYTES = 16 * MAX_BYTES
"""A line may be this long before the server, and not only its reply, is given up."""
GRACE = 2
"""Seconds for a server to end once its stdin has closed, and again once it has been told to."""

Streams = tuple[AsyncIterable[Any], Any]
"""What the server sends, and the SDK's stream for what it is sent."""

_TOO_LARGE = "The reply exceeded the byte limit."
_NO_PROXY = dict.fromkeys(["all://localhost", "all://127.0.0.1", "all://[::1]"])
_BROKEN = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError)


class Garbled(Exception):
    """What the server writes is not MCP."""


def too_large(error: MCPError) -> bool:
    """Of an event in a stream, the SDK tells this only in words."""
    words = error.message
    return error.code == types.CONNECTION_CLOSED and "exceeded" in words and "byte limit" in words


def _refusal(id: int | str | None) -> types.JSONRPCError:
    return frames.error(id, types.CONNECTION_CLOSED, _TOO_LARGE)


# HTTP


@contextlib.asynccontextmanager
async def http(mount: McpMount, on_status: Callable[[int], None]) -> AsyncIterator[Streams]:
    class Client(httpx2.AsyncClient):
        async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
            options["stream"] = True
            response = await super().send(request, **options)
            if request.method == "POST":
                on_status(response.status_code)
            kind = response.headers.get("content-type", "").lower()
            streams = response.is_success and kind.startswith("text/event-stream")
            return response if streams else await _read(response)

    async with (
        Client(headers=mount.headers, timeout=None, mounts=_NO_PROXY) as client,
        streamable_http_client(
            str(mount.url),
            http_client=client,
            max_sse_event_size=MAX_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


async def _read(response: httpx2.Response) -> httpx2.Response:
    """The same response with its body read, which the SDK would do with no limit."""
    headers, body = response.headers.copy(), bytearray()
    async with contextlib.aclosing(response):
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > MAX_BYTES:
                body[:], headers["content-type"] = (
                    frames.encoded(_refusal(None)),
                    "application/json",
                )
                break
    headers.pop("content-encoding", None)
    read = httpx2.Response(
        response.status_code, headers=headers, content=bytes(body), request=response.request
    )
    read.next_request = response.next_request
    return read


# Stdio


@contextlib.asynccontextmanager
async def stdio(mount: McpMount, on_log: Callable[[str], None]) -> AsyncIterator[Streams]:
    """The SDK's own transport reads a line whole, however long it is."""
    reading, writing = os.pipe()
    logger = threading.Thread(target=_log, args=[reading, on_log], daemon=True)
    logger.start()
    requests, queued = anyio.create_memory_object_stream[SessionMessage]()
    try:
        with requests, queued, os.fdopen(writing, "w") as stderr:
            process = await _start(mount, stderr)
            try:
                async with anyio.create_task_group() as group:
                    group.start_soon(_write, queued, process.stdin)
                    yield _messages(process.stdout), requests
                    group.cancel_scope.cancel()
            finally:
                with anyio.CancelScope(shield=True):
                    await _end(process)
    finally:
        await anyio.to_thread.run_sync(logger.join, 0.5)  # its last words say why it ended


async def _messages(stdout: ByteReceiveStream) -> AsyncIterator[SessionMessage]:
    lines, stray = frames.Splitter(MAX_BYTES), 0
    async for chunk in stdout:
        for line in lines.feed(chunk):
            message = _message(line)
            stray = 0 if message else stray + 1
            if message:
                yield SessionMessage(message)
            elif stray > MAX_STRAY_LINES:
                raise Garbled
        if lines.size > MAX_SKIPPED_BYTES:
            raise Garbled


def _message(line: frames.Line) -> types.JSONRPCMessage | None:
    if not line.too_long:
        with contextlib.suppress(ValueError):
            return line.message()
    if (id := line.id(of_reply=True)) is None:
        return None
    unreadable = frames.error(id, types.PARSE_ERROR, "Its reply cannot be read.")
    return _refusal(id) if line.too_long else unreadable


async def _write(queued: Any, stdin: ByteSendStream) -> None:
    with queued, contextlib.suppress(*_BROKEN):
        async for item in queued:
            await stdin.send(frames.encoded(item.message))


def _log(descriptor: int, on_log: Callable[[str], None]) -> None:
    with os.fdopen(descriptor, errors="replace", encoding="utf-8") as stderr:
        for number, line in enumerate(iter(lambda: stderr.readline(65536), "")):
            if number < MAX_LOG_LINES:
                on_log(line)


async def _start(mount: McpMount, stderr: TextIO) -> Any:
    """In a group of its own, so that what it starts can be ended with it."""
    env, cwd = get_default_environment() | mount.env, mount.cwd
    if sys.platform == "win32":
        program = windows.get_windows_executable_command(mount.argv[0])
        return await windows.create_windows_process(program, mount.argv[1:], env, stderr, cwd)
    return await anyio.open_process(
        mount.argv, env=env, stderr=stderr, cwd=cwd, start_new_session=True
    )


async def _end(process: Any) -> None:
    async def discard() -> None:
        """A server that is stuck in a write cannot see that its stdin has closed."""
        with contextlib.suppress(*_BROKEN):
            async for _ in process.stdout:
                pass

    async with anyio.create_task_group() as group:
        group.start_soon(discard)
        with anyio.move_on_after(GRACE), contextlib.suppress(*_BROKEN):
            await process.stdin.aclose()
            await process.wait()
        if sys.platform == "win32":
            await windows.terminate_windows_process_tree(process)
        else:
            await terminate_posix_process_tree(process, GRACE)
        group.cancel_scope.cancel()
    if sys.platform != "win32":
        with anyio.move_on_after(GRACE):
            await process.aclose()
