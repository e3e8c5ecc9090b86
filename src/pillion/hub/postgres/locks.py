"""The advisory locks under which a batch writes. It holds them until its commit is visible.

That is what makes a room's messages appear in order, whichever nodes store them.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from pillion.hub.postgres import dialect
from pillion.hub.store import Parameters

if TYPE_CHECKING:
    from asyncpg import Connection

STORE, SCOPES, NODES = 0x50480000, 0x50480001, 0x50480002

# A snapshot for the whole transaction would date from before its locks were granted.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
# The store is locked before any table is named, or a migration could deadlock with a write.
BEGIN = f"{_BEGIN}; SELECT pg_advisory_xact_lock_shared({STORE}, 0)"
BEGIN_ALONE = f"{_BEGIN}; SELECT pg_advisory_xact_lock({STORE}, 0)"

_TYPES: dict[str, tuple[str, ...]] = {}  # of each statement's parameters


class Statements:
    """Sends a transaction's statements. None of them runs before these scopes are locked.

    The locks travel with the first query. So while a node waits its turn at a room, its query is
    already with PostgreSQL, and the room is not held for the time that it takes to ask.
    """

    def __init__(self, connection: Connection[Any], scopes: Iterable[str] = ()) -> None:
        self._connection = connection
        # Every node takes them in the same order, so none can deadlock.
        self._keys = sorted({zlib.crc32(name.encode(errors="replace")) >> 1 for name in scopes})

    async def fetch(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        if self._keys and dialect.is_query(sql):
            keys, self._keys = self._keys, []
            # It is run twice, since a statement sees only what was committed before it began.
            runs = [(*[None] * len(parameters), keys), (*parameters, ())]
            return await self._connection.fetchmany(_locking(sql, len(parameters)), runs)
        await self._lock()
        return await self._connection.fetch(dialect.native(sql), *parameters)

    async def fetch_each(self, sql: str, each: Sequence[Parameters]) -> list[Any]:
        await self._lock()
        return await self._connection.fetchmany(dialect.native(sql), each)

    async def over_arrays(self, sql: str) -> str:
        if sql not in _TYPES:
            prepared = await self._connection.prepare(dialect.native(sql))
            _TYPES[sql] = tuple(each.name for each in prepared.get_parameters())
        return dialect.over_arrays(sql, _TYPES[sql])

    async def _lock(self) -> None:
        if self._keys:
            await self.fetch("SELECT", ())


@dialect.cached
def _locking(query: str, parameters: int) -> str:
    """Given keys as one more parameter, it locks them and reads nothing. Given none, it reads.

    A LIMIT is worked out first, whatever the plan, and one of NULL is no limit.
    """
    return dialect.native(
        f"""SELECT * FROM ({query}) AS query LIMIT (
            SELECT CASE WHEN count(pg_advisory_xact_lock({SCOPES}, key)) > 0 THEN 0 END
            FROM unnest(CAST(?{parameters + 1} AS int[])) AS key)"""
    )
