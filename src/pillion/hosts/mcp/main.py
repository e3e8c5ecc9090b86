"""The server's process, from loaded extensions to its exit."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import os
import threading
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, BinaryIO

from mcp.server.runner import serve_loop

from pillion import eventloop
from pillion.hosts.mcp.host import McpHost
from pillion.hosts.mcp.server import McpServer
from pillion.hosts.mcp.stdio import Lines
from pillion.signals import on_stop

if TYPE_CHECKING:
    import socket

    from pillion.hosts.mcp.agents.session import AgentHost
    from pillion.hosts.mcp.http import Address

GRACE = 5
"""Seconds from the request to end until the process does, whatever a tool is doing."""

Pipes = tuple[BinaryIO, BinaryIO]


def serve_stdio(host: McpHost, pipes: Pipes) -> None:
    async def transport(server: McpServer, end: _End) -> None:
        lines = Lines(*pipes, end.soon)
        await end.cuts(server.run(lines, lines, server.create_initialization_options()))

    _run(host, transport)


def serve_agent(host: AgentHost, pipes: Pipes, hooks: socket.socket) -> None:
    from pillion.hosts.mcp.agents import channel

    async def transport(server: McpServer, end: _End) -> None:
        lines = Lines(*pipes, end.soon)
        async with channel.serving(hooks, host):
            # With a handshake only: a guard in a hook must ask while no request is open.
            await end.cuts(serve_loop(server, lines, lines, lifespan_state=None))

    _run(host, transport)


def serve_http(host: McpHost, address: Address, ready: Callable[[str], None]) -> None:
    from pillion.hosts.mcp import http

    _run(host, lambda server, end: http.serve(server, address, ready, end.asked))


class _End:
    def __init__(self) -> None:
        self.asked, self._loop = asyncio.Event(), asyncio.get_running_loop()
        on_stop(self._now, self._now)

    def soon(self) -> None:
        timer = threading.Timer(GRACE, os._exit, [0])
        timer.daemon = True
        timer.start()

    def _now(self, *_: object) -> None:
        self.soon()
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self.asked.set)

    async def cuts(self, work: Awaitable[None]) -> None:
        task, asked = asyncio.ensure_future(work), asyncio.ensure_future(self.asked.wait())
        await asyncio.wait([task, asked], return_when=asyncio.FIRST_COMPLETED)
        asked.cancel()
        if not task.cancel():
            task.result()


def _run(host: McpHost, transport: Callable[[McpServer, _End], Awaitable[None]]) -> None:
    async def main() -> None:
        server, end = McpServer(host), _End()
        await host.runtime.start()
        for gap in host.gaps():
            host.warn(gap)
        await server.start()
        gc.freeze()  # what is loaded by now stays, so collections need not walk it
        gc.enable()
        try:
            await transport(server, end)
        finally:
            await server.stop()
            await host.runtime.stop()

    eventloop.run(main())
