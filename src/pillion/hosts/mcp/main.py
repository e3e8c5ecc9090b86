"""The server's process, from loaded extensions to its exit."""

from __future__ import annotations

import asyncio
import contextlib
import gc
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, BinaryIO

from mcp.server.runner import serve_loop

from pillion import eventloop
from pillion.hosts.mcp.host import McpHost
from pillion.hosts.mcp.server import McpServer
from pillion.hosts.mcp.stdio import Lines
from pillion.signals import exit_within, on_stop

if TYPE_CHECKING:
    import socket

    from pillion.hosts.mcp.agents.session import AgentHost
    from pillion.hosts.mcp.http import Address

GRACE = 5
"""Seconds from the request to end until the process does, whatever a tool is doing."""

Pipes = tuple[BinaryIO, BinaryIO]


def serve_stdio(host: McpHost, pipes: Pipes) -> None:
    async def transport(server: McpServer, ended: asyncio.Event) -> None:
        lines = Lines(*pipes, _end_soon)
        await _until(ended, server.run(lines, lines, server.create_initialization_options()))

    _run(host, transport)


def serve_agent(host: AgentHost, pipes: Pipes, hooks: socket.socket) -> None:
    from pillion.hosts.mcp.agents import channel

    async def transport(server: McpServer, ended: asyncio.Event) -> None:
        lines = Lines(*pipes, _end_soon)
        async with channel.serving(hooks, host):
            # With a handshake only: a guard in a hook must ask while no request is open.
            await _until(ended, serve_loop(server, lines, lines, lifespan_state=None))

    _run(host, transport)


def serve_http(host: McpHost, address: Address, ready: Callable[[str], None]) -> None:
    from pillion.hosts.mcp import http

    _run(host, lambda server, ended: http.serve(server, address, ready, ended))


def _end_soon() -> None:
    exit_within(GRACE, 0)


async def _until(ended: asyncio.Event, work: Awaitable[None]) -> None:
    task, asked = asyncio.ensure_future(work), asyncio.ensure_future(ended.wait())
    await asyncio.wait([task, asked], return_when=asyncio.FIRST_COMPLETED)
    asked.cancel()
    if not task.cancel():
        task.result()


def _run(host: McpHost, transport: Callable[[McpServer, asyncio.Event], Awaitable[None]]) -> None:
    async def main() -> None:
        server, ended, loop = McpServer(host), asyncio.Event(), asyncio.get_running_loop()

        def end(_: int) -> None:
            _end_soon()
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(ended.set)

        on_stop(end, end)
        await host.runtime.start()
        for gap in host.gaps():
            host.warn(gap)
        await server.start()
        gc.freeze()  # what is loaded by now stays, so collections need not walk it
        gc.enable()
        try:
            await transport(server, ended)
        finally:
            await server.stop()
            await host.runtime.stop()

    eventloop.run(main())
