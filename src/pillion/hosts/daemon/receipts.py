"""Receipts on disk, so that a key still runs once after a crash."""

from __future__ import annotations

import contextlib
import time
from collections.abc import AsyncIterator
from pathlib import Path
from sqlite3 import Connection

from pillion.operations.database import Database
from pillion.operations.receipts import Receipt, store_full, without_output

MAX_OUTPUT_BYTES = 2**30
"""Once the file holds this much, receipts are kept without their outputs."""
MAX_BYTES = 2**31
"""Once it holds this much, new keys are refused."""

SCHEMA = """
CREATE TABLE receipts (
    key TEXT PRIMARY KEY, request TEXT NOT NULL, attempt TEXT NOT NULL, expires REAL NOT NULL,
    failure BLOB, output BLOB  -- both null until the call has ended
);
CREATE INDEX expiry ON receipts (expires);
CREATE TABLE store (id TEXT NOT NULL);
INSERT INTO store VALUES (lower(hex(randomblob(16))))
"""


class SQLiteReceipts:
    def __init__(self, database: Database, id: str) -> None:
        self.id = id
        """Tells a client whether a restarted daemon still has the same receipts."""
        self._database = database
        self._size, self._tidied = 0, 0.0

    async def has(self, key: str) -> bool:
        return await self._database.run(lambda db: _find(db, key)) is not None

    async def claim(self, receipt: Receipt) -> Receipt | None:
        def claim(db: Connection) -> Receipt | None:
            if earlier := _find(db, receipt.key):
                return earlier
            self._tidy(db)
            if self._size > MAX_BYTES:
                raise store_full()
            row = (receipt.key, receipt.request, receipt.attempt, receipt.expires)
            db.execute("REPLACE INTO receipts VALUES (?, ?, ?, ?, NULL, NULL)", row)
            return None

        return await self._database.run(claim)

    async def settle(self, receipt: Receipt) -> None:
        def settle(db: Connection) -> None:
            kept = receipt
            if isinstance(receipt.outcome, bytes):
                if self._size + len(receipt.outcome) > MAX_OUTPUT_BYTES:
                    kept = without_output(receipt)
                else:
                    self._size += len(receipt.outcome)
            row = (kept.key, kept.request, kept.attempt, kept.expires, *kept.columns)
            db.execute("REPLACE INTO receipts VALUES (?, ?, ?, ?, ?, ?)", row)

        await self._database.run(settle)

    async def release(self, receipt: Receipt) -> None:
        query = "DELETE FROM receipts WHERE key = ? AND attempt = ?"
        await self._database.run(lambda db: db.execute(query, (receipt.key, receipt.attempt)))

    def _tidy(self, db: Connection) -> None:
        if abs(time.time() - self._tidied) < 1:
            return
        self._tidied = time.time()
        expired = "SELECT rowid FROM receipts WHERE expires <= ? LIMIT 20000"
        db.execute(f"DELETE FROM receipts WHERE rowid IN ({expired})", (self._tidied,))
        pages, free, size = (
            db.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        self._size = (pages - free) * size


def _find(db: Connection, key: str) -> Receipt | None:
    query = "SELECT request, expires, failure, output FROM receipts WHERE key = ? AND expires > ?"
    row = db.execute(query, (key, time.time())).fetchone()
    return Receipt.from_row(key, *row) if row else None


@contextlib.asynccontextmanager
async def on_disk(path: Path) -> AsyncIterator[SQLiteReceipts]:
    async with contextlib.aclosing(Database(path, SCHEMA)) as database:
        [id] = await database.run(lambda db: db.execute("SELECT id FROM store").fetchone())
        yield SQLiteReceipts(database, id)
