"""Backing up, restoring and moving a Hub. Each is a copy of whatever tables there are."""

from __future__ import annotations

import contextlib
import sqlite3
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from pillion.errors import UsageError
from pillion.hub.database import Db, open_store, path_of, sole_server
from pillion.hub.store import Chunk, Store, Tx, fact, set_fact
from pillion.postgres import is_url
from pillion.rooms.protocol import now

SEQS_PER_MS = 100
"""Far more than a room can store, so the clock times this is past every seq given out so far."""


async def backup(db: Db, file: Path) -> None:
    """Write a snapshot of a Hub, which may be running, to a new SQLite file."""
    if file.exists():
        raise UsageError(f"{file} exists. Name a new file.")
    async with open_store(db, create=False) as source:
        await source.read(refuse_if_moved)
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".backup-") as scratch:
            async with open_store(draft := Path(scratch, "hub.db")) as target:
                await target.load(_as_backup(source))
            with contextlib.closing(sqlite3.connect(draft)) as finished:
                finished.execute("PRAGMA journal_mode = DELETE")  # readable on read-only media
            draft.replace(file)


async def restore(file: Path, db: Db) -> None:
    """Fill an empty database from a backup."""
    with tempfile.TemporaryDirectory() as scratch:
        _copy(file, copy := Path(scratch, "hub.db"))  # opening it as a store may migrate it
        with sole_server(db):
            async with open_store(copy) as source, open_store(db) as target:
                # First, since nodes may be up already, and serve the rows as soon as they commit.
                await source.write(_go_live)
                await target.load(source.dump())


async def move(db: Db, destination: Db) -> None:
    """Copy a stopped Hub to an empty database, and retire its file."""
    if is_url(db):
        raise UsageError("Only a SQLite file can move. Stop the nodes, then back up and restore.")
    with sole_server(db), sole_server(destination):
        async with open_store(db, create=False) as source, open_store(destination) as target:
            await source.write(resume)
            await target.load(source.dump())
            await source.write(lambda tx: set_fact(tx, "standing", "moved"))


async def resume(tx: Tx) -> None:
    """Make a database fit to serve. A backup is, once it has skipped ahead, however it got here."""
    await refuse_if_moved(tx)
    if await fact(tx, "standing") == "backup":
        await _go_live(tx)


async def _go_live(tx: Tx) -> None:
    await skip_ahead(tx)
    await set_fact(tx, "standing", "live")


async def refuse_if_moved(tx: Tx) -> None:
    """A script that still names the old file must not seem to back up, or to revoke."""
    if await fact(tx, "standing") == "moved":
        raise UsageError("This Hub has moved to another database. Give --db that one.")


async def skip_ahead(tx: Tx) -> None:
    """Clients remember seqs that a restore has lost, and would ignore new mail that had them.

    A fixed gap would not do: one backup may be restored twice.
    """
    await tx.write("UPDATE rooms SET seq = ?1 WHERE seq < ?1", now() * SEQS_PER_MS)


async def _as_backup(source: Store) -> AsyncIterator[Chunk]:
    async for chunk in source.dump():
        if chunk.table == "hub_facts":
            yield chunk._replace(rows=[row for row in chunk.rows if row[0] != "standing"])
        else:
            yield chunk
    yield Chunk("hub_facts", ["name", "value"], [("standing", "backup")])


def _copy(file: Path, copy: Path) -> None:
    try:
        with (
            contextlib.closing(sqlite3.connect(f"{path_of(file).as_uri()}?mode=ro", uri=True)) as a,
            contextlib.closing(sqlite3.connect(copy)) as b,
        ):
            a.execute("SELECT 1 FROM hub_facts").fetchall()
            a.backup(b)
    except sqlite3.Error as error:
        raise UsageError(f"{file} is not a Hub's backup: {error}. Check the path.") from None
