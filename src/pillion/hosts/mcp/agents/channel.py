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
from typing import TYPE_CHECKING, Any, NamedTuple

from pillion.abort import Signal
from pillion.hosts.mcp.agents.hook import PROTOCOL, lives
from pillion.operations.values import well_formed

if TYPE_CHECKING:
    from pillion.hosts.mcp.agents.session import AgentHost

MAX_PAYLOAD_BYTES = 32 * 1024 * 1024
HEARTBEAT = 5

log = logging.getLogger("pillion")


class Reply(NamedTuple):
    """How a hook ends."""

    status: int = 0
    stdout: str = ""
    """One line."""
    stderr: str = ""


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
            status, stdout, stderr = await _reply(host, reader, writer)
            text = well_formed(f"{status}{stdout}\n{stderr}").replace("\0", "")
            writer.write(text.encode() + b"\0")
            await writer.drain()

    server = await asyncio.start_unix_server(attend, sock=listener)
    try:
        yield
    finally:
        server.close()


async def _reply(
    host: AgentHost, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> Reply:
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
            reason = f"Blocked, because Pillion's guards could not judge this call: {error}."
            return Reply(2, stderr=reason)
        return Reply()


async def _while_heard(
    host: AgentHost,
    verb: str,
    payload: dict[str, Any],
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> Reply:
    """Work for a hook for as long as it listens."""
    signal = Signal()
    work = asyncio.ensure_future(host.hook(verb, payload, signal))
    gone = asyncio.ensure_future(reader.read(1))
    try:
        while not work.done():
            await asyncio.wait([work, gone], timeout=HEARTBEAT, return_when=asyncio.FIRST_COMPLETED)
            if gone.done() and not work.done():
                raise EOFError("the hook has ended")
            writer.write(b".")
        return work.result()
    finally:
        signal.abort()
        gone.cancel()
