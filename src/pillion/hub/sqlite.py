"""The store on one SQLite file, with group commit.

Statements run on the event loop, where each takes microseconds. On a thread, each would have to
win the GIL back from a busy loop. Only the commit, which waits for the disk, goes to a thread.
Writes that arrive meanwhile share the next commit.
"""

from __future__ import annotations

import asyncio
import contextlib
import secrets
import sqlite3
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pillion.errors import Failure, UsageError
from pillion.hub.batches import Batches
from pillion.hub.schema import migrate
from pillion.hub.store import (
    CHUNK,
    Chunk,
    Event,
    Faults,
    Job,
    NeedsWrite,
    Parameters,
    Row,
    Scope,
    T,
    Tx,
    refuse_occupied,
)

LOCK_SECONDS = 10

_TUNING = (
    "fullfsync = ON",  # on macOS, a plain sync stops at the drive's cache
    "secure_delete = ON",
    "temp_store = MEMORY",
    "cache_size = -32768",
    "wal_autocheckpoint = 8192",  # pages, so that a busy one is copied less often
)


class _Tx(Tx):
    def __init__(self, connection: sqlite3.Connection, *, writable: bool) -> None:
        super().__init__(writable=writable)
        self.connection, self.execute = connection, connection.cursor().execute

    async def all(self, sql: str, *parameters: Any) -> list[Row]:
        return self.execute(sql, parameters).fetchall()

    async def write_all(self, changes: Mapping[str, Sequence[Parameters]]) -> None:
        self._begin_writing()
        for sql, each in changes.items():
            self.connection.executemany(sql, each)

    async def gather(self, readers: Iterable[Awaitable[T]]) -> list[T]:
        return [await reader for reader in readers]


class SQLiteStore:
    def __init__(self, writer: sqlite3.Connection, reader: sqlite3.Connection) -> None:
        self.node = 1 + secrets.randbelow(2**62)
        self._publish: Callable[[Event], None] = lambda event: None
        self._writer, self._reader = _Tx(writer, writable=True), _Tx(reader, writable=False)
        self._batches, self._faults = Batches(self._run), Faults()
        self._disk = ThreadPoolExecutor(1, "hub-commit")

    async def nodes(self, tx: Tx) -> set[int]:
        return {self.node}

    @contextlib.asynccontextmanager
    async def listening(self, publish: Callable[[Event], None]) -> AsyncIterator[None]:
        self._publish = publish
        yield

    async def read(self, job: Job[T], scope: Scope = None) -> T:
        # A job never suspends here, so one connection serves every reader.
        try:
            self._reader.execute("BEGIN")
            try:
                return await job(self._reader)
            finally:
                self._reader.connection.rollback()
        except NeedsWrite:
            return await self.write(job)
        except sqlite3.DatabaseError as error:
            raise self._unavailable("read", error) from None

    async def write(self, job: Job[T], scope: Scope = None) -> T:
        result: T = await self._batches.add(job)
        return result

    async def dump(self) -> AsyncIterator[Chunk]:
        with self._reader.connection as connection:
            connection.execute("BEGIN")
            for table in await _tables(connection):
                cursor = connection.execute(f'SELECT * FROM "{table}"')
                while rows := cursor.fetchmany(CHUNK):
                    yield Chunk(table, rows[0].keys(), list(map(tuple, rows)))

    async def load(self, chunks: AsyncIterator[Chunk]) -> None:
        with self._writer.connection as connection:
            await _when_free(connection, "BEGIN IMMEDIATE")
            refuse_occupied(connection.execute("SELECT count(*) FROM accounts").fetchone()[0])
            for table in await _tables(connection):
                connection.execute(f'DELETE FROM "{table}"')
            async for table, columns, rows in chunks:
                names = ", ".join(f'"{column}"' for column in columns)
                values = ", ".join("?" * len(columns))
                connection.executemany(f'INSERT INTO "{table}" ({names}) VALUES ({values})', rows)

    async def close(self) -> None:
        await self._batches.finish()
        self._disk.shutdown()

    async def _run(self, jobs: list[Job[Any]]) -> list[Any]:
        self._writer.events.clear()
        try:
            outcomes = await self._commit(jobs)
        except sqlite3.Error as error:
            with contextlib.suppress(sqlite3.Error):
                self._writer.connection.rollback()
            raise self._unavailable("write to", error) from None
        for event in self._writer.events:
            self._publish(event)
        return outcomes

    async def _commit(self, jobs: list[Job[Any]]) -> list[Any]:
        """Each job's result or exception. A fault of the database itself fails them all."""
        tx, outcomes = self._writer, list[Any]()
        await _when_free(tx.connection, "BEGIN IMMEDIATE")
        # Jobs check before they write, so a savepoint for each is seldom worth its cost. If one
        # does fail half way, the batch starts again with them.
        careful = False
        while len(outcomes) < len(jobs):
            tx.wrote, emitted = False, len(tx.events)
            if careful:
                tx.execute("SAVEPOINT job")
            try:
                outcomes.append(await jobs[len(outcomes)](tx))
            except sqlite3.OperationalError:
                raise
            except Exception as error:
                outcomes.append(error)
                del tx.events[emitted:]
                if careful:
                    tx.execute("ROLLBACK TO job")
                elif tx.wrote:
                    tx.connection.rollback()
                    careful, outcomes, tx.events = True, [], []
                    await _when_free(tx.connection, "BEGIN IMMEDIATE")
        await self._sync()
        return outcomes

    def _sync(self) -> asyncio.Future[None]:
        """Commit on the thread, which is under way when this returns.

        Left to win the GIL, it would start only once the loop had run out of work, and the two
        would take turns where they could overlap.
        """
        started = threading.Event()

        def commit() -> None:
            started.set()
            self._writer.connection.commit()

        done = asyncio.get_running_loop().run_in_executor(self._disk, commit)
        started.wait()
        return done

    def _unavailable(self, verb: str, error: sqlite3.Error) -> Failure:
        full = getattr(error, "sqlite_errorname", "") == "SQLITE_IOERR_WRITE"
        message = f"The Hub cannot {verb} its database: {error}." + " Is its disk full?" * full
        return self._faults(message)


@contextlib.asynccontextmanager
async def open_store(path: Path) -> AsyncIterator[SQLiteStore]:
    """Open the file, creating and migrating it if need be. Many processes may do this at once."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)
    async with contextlib.AsyncExitStack() as stack:
        try:
            writer = stack.enter_context(contextlib.closing(_connect(path)))
            if (tables := await _tables(writer)) and "hub_facts" not in tables:
                raise UsageError(f"{path} is another program's database. Name a new file.")
            await _when_free(writer, "PRAGMA journal_mode = WAL")
            await _when_free(writer, "PRAGMA synchronous = FULL")
            for pragma in _TUNING:
                writer.execute(f"PRAGMA {pragma}")
            reader = stack.enter_context(contextlib.closing(_connect(path, wait=1)))
            store = SQLiteStore(writer, reader)
            stack.push_async_callback(store.close)
            await store.write(lambda tx: migrate(tx, path))
            yield store
        except sqlite3.Error as error:
            raise UsageError(f"Cannot use {path}: {error}. Check the path and the disk.") from None


def _connect(path: Path, wait: float = 0) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path, timeout=wait, isolation_level=None, check_same_thread=False, cached_statements=512
    )
    connection.row_factory = sqlite3.Row
    return connection


async def _tables(connection: sqlite3.Connection) -> list[str]:
    sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
    return [row[0] for row in await _when_free(connection, sql)]


async def _when_free(connection: sqlite3.Connection, sql: str) -> list[Row]:
    """Wait out another process's lock. SQLite's own wait would stop the loop."""
    deadline = time.monotonic() + LOCK_SECONDS
    while True:
        try:
            return connection.execute(sql).fetchall()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.002)
