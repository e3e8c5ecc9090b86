"""Events between nodes, by LISTEN and NOTIFY, and which nodes there are, by advisory locks.

A node exists for as long as its listening connection does. So a node that cannot hear of mail
is never one whose links count as online.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import secrets
import typing
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json, to_json

from pillion import postgres
from pillion.hub.postgres import locks
from pillion.hub.store import Event, Missed, Tx

if TYPE_CHECKING:
    from asyncpg import Connection

log = logging.getLogger("pillion.hub")

NAME = "pillion_hub"
PIECE = 7900  # a payload must be under 8,000 bytes
PING_SECONDS = 2
RETRY_SECONDS = 0.25
SILENCE = "10s"
"""After this, PostgreSQL ends the session of a node that has frozen or been cut off."""

_KINDS = {kind.__name__: kind for kind in typing.get_args(Event)}


class Channel:
    def __init__(self, url: str) -> None:
        self.node: int | None = None
        self._url, self._origin, self._count = url, secrets.token_hex(8), 0
        self._publish: Callable[[Event], None] = lambda event: None
        self._unpublished: set[int] = set()
        self._pieces: list[str] = []

    async def commit(self, connection: Connection[Any], events: list[Event]) -> None:
        """Commit a transaction, with these events for every node.

        If the answer to the commit is lost, this node still hears of them as the others do.
        """
        number = self._count = self._count + 1
        listed = to_json([(type(event).__name__, *event) for event in events], ensure_ascii=True)
        # To share the commit's round trip it must be a literal, which a `$` could end.
        text = listed.decode().replace("$", r"\u0024")
        # The count also keeps equal pieces apart, which PostgreSQL would fold into one.
        starts = range(0, len(text), PIECE)
        payloads = [
            f"{self._origin} {number} {len(starts) - count} {text[start : start + PIECE]}"
            for count, start in enumerate(starts, 1)
        ]
        self._unpublished.add(number)
        await connection.execute(
            "".join(f"NOTIFY {NAME}, $${each}$$;" for each in payloads) + "COMMIT"
        )
        self._publish_once(number, events)

    def _publish_once(self, number: int, events: list[Event]) -> None:
        if number in self._unpublished:
            self._unpublished.remove(number)
            for event in events:
                self._publish(event)

    def _hear(self, _connection: object, _pid: int, _channel: str, payload: object) -> None:
        origin, number, left, piece = str(payload).split(" ", 3)
        self._pieces.append(piece)  # a transaction's pieces arrive together and in order
        if left != "0":
            return
        text, self._pieces = "".join(self._pieces), []
        if origin != self._origin:
            for event in _decode(text):
                self._publish(event)
        elif int(number) in self._unpublished:
            self._publish_once(int(number), _decode(text))

    @contextlib.asynccontextmanager
    async def listening(self, publish: Callable[[Event], None]) -> AsyncIterator[None]:
        self._publish = publish
        try:
            connection = await self._connect()
        except postgres.faults() as error:
            raise postgres.cannot_open(error) from None
        task = asyncio.create_task(self._keep_listening(connection))
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            connection.terminate()

    async def _connect(self) -> Connection[Any]:
        connection = await postgres.connect(
            self._url,
            postgres.CONNECT_SECONDS,
            application_name="pillion listener",
            idle_session_timeout=SILENCE,
        )
        try:
            self._pieces, node = [], 1 + secrets.randbelow(2**31 - 1)
            await connection.add_listener(NAME, self._hear)
            await connection.execute("SELECT pg_advisory_lock($1, $2)", locks.NODES, node)
        except BaseException:
            connection.terminate()
            raise
        self.node = node
        return connection

    async def _keep_listening(self, connection: Connection[Any]) -> None:
        while True:
            try:
                await _until_lost(connection)
            finally:
                self.node = None
                connection.terminate()
            log.warning("The Hub has lost its listening connection to PostgreSQL.")
            while self.node is None:
                try:
                    connection = await self._connect()
                except postgres.faults():
                    await asyncio.sleep(RETRY_SECONDS)
            log.warning("The Hub is listening again.")
            self._publish(Missed())


async def nodes(tx: Tx) -> set[int]:
    rows = await tx.all(
        "SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND classid = ?1 AND objsubid = 2",
        locks.NODES,
    )
    return {row[0] for row in rows}


async def _until_lost(connection: Connection[Any]) -> None:
    closed = asyncio.Event()
    connection.add_termination_listener(lambda _: closed.set())
    with contextlib.suppress(*postgres.faults()):
        while True:
            await connection.execute("SELECT")
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(PING_SECONDS):
                    await closed.wait()


def _decode(text: str) -> list[Event]:
    # During an upgrade, a newer node may know kinds that this one does not.
    return [_KINDS[kind](*fields) for kind, *fields in from_json(text) if kind in _KINDS]
