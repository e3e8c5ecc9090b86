"""The socket on which a server hears its host's hooks. Only the owner can enter its folder."""

from __future__ import annotations

import asyncio
import contextlib
import json
import logging
import os
import socket
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pillion.abort import Signal
from pillion.hosts.mcp.agents.hook import PROTOCOL, lives
from pillion.hosts.mcp.agents.installed import TIMEOUT
from pillion.operations.values import well_formed

if TYPE_CHECKING:
    from pillion.hosts.mcp.agents.session import AgentHost

MAX_PAYLOAD_BYTES = 32 * 1024 * 1024
HEARTBEAT = 5

log = logging.getLogger("pillion")


@contextlib.contextmanager
def listening(folder: Path) -> Iterator[socket.socket]:
    """It is named after the host's process, which the hooks know too."""
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    name = f"{os.getppid()}.{os.getpid()}"
    for old in folder.glob("[0-9]*.[0-9]*"):
        if old.name == name or not lives(old.name):
            old.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        with contextlib.chdir(folder):  # a socket's path must be short
            listener.bind("." + name)
        listener.listen(128)
        (folder / f".{name}").rename(folder / name)
        try:
            yield listener
        finally:
            (folder / name).unlink(missing_ok=True)


@contextlib.asynccontextmanager
async def serving(listener: socket.socket, host: AgentHost) -> AsyncIterator[None]:
    async def attend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            status, text = await _reply(host, reader, writer)
            writer.write(b"%d%b\0" % (status, well_formed(text).replace("\0", "").encode()))
            await writer.drain()

    server = await asyncio.start_unix_server(attend, sock=listener)
    try:
        yield
    finally:
        server.close()


async def _reply(
    host: AgentHost, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> tuple[int, str]:
    verb = "guard"
    try:
        protocol, verb, size = (await reader.readline()).decode().split()
        if protocol != PROTOCOL.decode():
            raise ValueError("the hook is from another Pillion; run `pillion update`")
        if int(size) > MAX_PAYLOAD_BYTES:
            for start in range(0, int(size), 65536):
                await reader.readexactly(min(65536, int(size) - start))
            raise ValueError(f"the call has more than {MAX_PAYLOAD_BYTES} bytes")
        payload = json.loads(await reader.readexactly(int(size)))
        if not isinstance(payload, dict):
            raise TypeError("the payload is no JSON object")
        return await _while_heard(host, verb, payload, reader, writer)
    except Exception as error:
        log.warning("A %s hook failed: %r", verb, error)
        if verb == "guard":
            return 2, f"Blocked, because Pillion's guards could not judge this call: {error}."
        return 0, ""


async def _while_heard(
    host: AgentHost,
    verb: str,
    payload: dict[str, Any],
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> tuple[int, str]:
    """Work for a hook until the host ends it, or is about to."""
    signal, beats = Signal(), 0
    work = asyncio.ensure_future(host.hook(verb, payload, signal))
    gone = asyncio.ensure_future(reader.read(1))
    try:
        while not work.done():
            await asyncio.wait([work, gone], timeout=HEARTBEAT, return_when=asyncio.FIRST_COMPLETED)
            beats += verb != "wait"
            if not work.done() and (gone.done() or beats * HEARTBEAT > TIMEOUT * 0.9):
                raise TimeoutError("nobody answered in time")
            writer.write(b".")
        return work.result()
    finally:
        signal.abort()
        gone.cancel()
