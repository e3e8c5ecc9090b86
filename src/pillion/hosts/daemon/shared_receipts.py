"""Receipts in PostgreSQL, so that a key runs once across a daemon's replicas.

A claim names its replica, which holds an advisory lock for as long as its connection lives. So
the others can tell a call that is running from one that was interrupted.
"""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import logging
import secrets
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pillion import postgres
from pillion.errors import UsageError
from pillion.operations.database import unavailable
from pillion.operations.receipts import Receipt

if TYPE_CHECKING:
    from asyncpg import Connection

log = logging.getLogger("pillion")

FORMAT = 1
ANSWER_SECONDS = 10
SCHEMA_LOCK = 0x50440000

SCHEMA = f"""
CREATE SCHEMA pillion_daemon;
CREATE TABLE receipts (
    key BYTEA PRIMARY KEY, request TEXT NOT NULL, attempt TEXT NOT NULL, replica BIGINT NOT NULL,
    expires DOUBLE PRECISION NOT NULL,
    failure BYTEA, output BYTEA  -- both null until the call has ended
);
CREATE INDEX expiry ON receipts (expires);
CREATE TABLE store (id TEXT NOT NULL, format INTEGER NOT NULL);
INSERT INTO store VALUES (gen_random_uuid(), {FORMAT})
"""
_FIND = """
    SELECT request, expires, failure, output,
        CASE WHEN failure IS NULL AND output IS NULL THEN NOT pg_try_advisory_xact_lock(replica) END
    FROM receipts WHERE key = $1 AND expires > $2"""
# It can be repeated when its answer is lost.
_STORE = """
    INSERT INTO receipts VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (key) DO UPDATE
    SET request = $2, attempt = $3, replica = $4, expires = $5, failure = $6, output = $7
    WHERE receipts.attempt = $3 OR receipts.expires <= $8 RETURNING 1"""
_TIDY = """
    DELETE FROM receipts WHERE key IN
        (SELECT key FROM receipts WHERE expires <= $1 LIMIT 20000 FOR UPDATE SKIP LOCKED)"""
# So that PostgreSQL frees the lock of a replica whose machine has gone.
_KEEPALIVE = {f"tcp_keepalives_{name}": "5" for name in ("idle", "interval", "count")}


class SharedReceipts:
    id: str
    """Tells a client whether another replica, or a restarted one, has the same receipts."""

    def __init__(self, url: str, daemon: str) -> None:
        self._url, self._daemon = url, daemon
        self._loop, self._turn = asyncio.get_running_loop(), asyncio.Lock()
        self._connection: Connection[Any] | None = None
        self._replica, self._tidied, self._fault = secrets.randbits(63), 0.0, ""

    async def has(self, key: str) -> bool:
        sql = "SELECT 1 FROM receipts WHERE key = $1 AND expires > $2"
        return bool(await self._fetch(sql, self._digest(key), time.time()))

    async def claim(self, receipt: Receipt) -> Receipt | None:
        if abs(time.time() - self._tidied) > 1:
            self._tidied = time.time()
            await self._fetch(_TIDY, self._tidied)
        while not await self._store(receipt):
            for *row, running in await self._fetch(_FIND, self._digest(receipt.key), time.time()):
                return replace(Receipt.from_row(receipt.key, *row), elsewhere=bool(running))
        return None

    async def settle(self, receipt: Receipt) -> None:
        await self._store(receipt)

    async def release(self, receipt: Receipt) -> None:
        sql = "DELETE FROM receipts WHERE key = $1 AND attempt = $2"
        await self._fetch(sql, self._digest(receipt.key), receipt.attempt)

    async def _store(self, receipt: Receipt) -> bool:
        row = (self._digest(receipt.key), receipt.request, receipt.attempt, self._replica)
        return bool(await self._fetch(_STORE, *row, receipt.expires, *receipt.columns, time.time()))

    def _digest(self, key: str) -> bytes:
        return hashlib.sha256(f"{self._daemon}:{key}".encode(errors="surrogatepass")).digest()

    async def _fetch(self, sql: str, *parameters: object) -> list[Any]:
        """After all that came before it, even if nobody waits, and from any event loop."""
        done = asyncio.run_coroutine_threadsafe(self._in_turn(sql, parameters), self._loop)
        if (rows := await asyncio.shield(asyncio.wrap_future(done))) is None:
            raise unavailable()
        return rows

    async def _in_turn(self, sql: str, parameters: tuple[object, ...]) -> list[Any] | None:
        async with self._turn:
            for _ in range(2):  # the connection may have broken while it was idle
                try:
                    return await (await self._connected()).fetch(sql, *parameters)
                except postgres.faults() as error:
                    self._hang_up()
                    fault = postgres.cause(error)
            # A claim may now never be settled, and no replica must wait for that.
            self._replica = secrets.randbits(63)
            if fault != self._fault:  # once, and not for each call
                self._fault = fault
                log.error("Cannot use PostgreSQL: %s.", fault)
            return None

    async def _connected(self) -> Connection[Any]:
        if self._connection is None:
            self._connection = await postgres.connect(
                self._url,
                ANSWER_SECONDS,
                search_path="pillion_daemon",
                default_transaction_isolation="read committed",
                **_KEEPALIVE,
            )
            await self._connection.execute("SELECT pg_advisory_lock_shared($1)", self._replica)
        return self._connection

    def _hang_up(self) -> None:
        if self._connection:
            self._connection.terminate()
        self._connection = None

    async def open(self) -> None:
        faults = postgres.faults()
        try:
            async with (connection := await self._connected()).transaction():
                await connection.execute("SELECT pg_advisory_xact_lock($1, 0)", SCHEMA_LOCK)
                if not await connection.fetchval(postgres.HAS_SCHEMA, "pillion_daemon"):
                    await connection.execute(SCHEMA)
                [[self.id, found]] = await connection.fetch("SELECT id, format FROM store")
        except faults as error:
            raise postgres.cannot_open(error) from None
        if found > FORMAT:
            raise UsageError("The database was written by a newer Pillion. Update Pillion.")

    async def aclose(self) -> None:
        async with self._turn:
            self._hang_up()


@contextlib.asynccontextmanager
async def in_postgres(url: str, daemon: str) -> AsyncIterator[SharedReceipts]:
    async with contextlib.aclosing(SharedReceipts(url, daemon)) as store:
        await store.open()
        yield store
