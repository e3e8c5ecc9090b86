"""Transactions: a node reads on one connection and writes on another, a batch at a time."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Awaitable
from typing import TYPE_CHECKING, Any

from pillion import postgres
from pillion.errors import Failure, UsageError
from pillion.hub.batches import Batches
from pillion.hub.postgres import channel, locks
from pillion.hub.postgres.lockstep import Run, Work, rounds, together
from pillion.hub.schema import migrate
from pillion.hub.store import CHUNK, Chunk, Faults, Job, NeedsWrite, Scope, T, refuse_occupied

if TYPE_CHECKING:
    from asyncpg import Connection

SCHEMA = "pillion_hub"
ANSWER_SECONDS = 10

_LIMITS = {
    "statement_timeout": "8s",
    "idle_in_transaction_session_timeout": "5s",  # frees the rooms that a frozen node has locked
}
# Each query is written for an index. A plan that was made while a table was small would go on
# scanning it when it is large.
_PLANS = {
    "plan_cache_mode": "force_generic_plan",
    "jit": "off",
    **{f"enable_{way}": "off" for way in ("seqscan", "bitmapscan", "hashjoin", "mergejoin")},
}
_SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_ONE_JOBS_FAULT = ("21", "22", "23", "42", "54")  # classes of SQLSTATE


class _Spoiled(Exception):
    """A job has failed half way, and the transaction holds that half."""


_SETBACKS: tuple[type[Exception], ...] = (_Spoiled, *postgres.faults())


class _Session:
    """A connection that is opened again when it has broken, and the queue for it."""

    def __init__(self, url: str, events: channel.Channel | None) -> None:
        self._batches = Batches(self._run)
        self._url, self._channel, self._writes = url, events, events is not None
        self._connection: Connection[Any] | None = None
        self._faults = Faults()

    def add(self, job: Job[T], scope: Scope) -> Awaitable[T]:
        names = [scope] if isinstance(scope, str) else scope
        return self._batches.add(Work(job, frozenset(names) if names else None))

    async def close(self) -> None:
        await self._batches.finish()
        self._hang_up()

    def _hang_up(self) -> None:
        if self._connection:
            self._connection.terminate()
        self._connection = None

    async def _run(self, batch: list[Work], *, again: bool = True) -> list[Any]:
        try:
            connection = self._connection = self._connection or await postgres.connect(
                self._url, ANSWER_SECONDS, search_path=SCHEMA, **_LIMITS, **_PLANS
            )
        except postgres.faults() as error:
            self._batches.refuse_waiting(refusal := self._unavailable(error))
            return [refusal] * len(batch)
        runs = [Run(work.job, writable=self._writes) for work in batch]
        try:
            await self._attempt(connection, batch, runs)
        except _SETBACKS as error:
            broken = connection.is_closed()
            divisible = isinstance(error, _Spoiled) or _is_one_jobs_fault(error)
            if not (divisible and await _rolled_back(connection)):
                self._hang_up()
            # No commit was sent, so nothing is stored, and the jobs may run again.
            if divisible and (half := len(batch) // 2):
                return await self._run(batch[:half]) + await self._run(batch[half:])
            if isinstance(error, _Spoiled):
                return [runs[0].outcome]
            if broken and again:
                return await self._run(batch, again=False)
            return [self._unavailable(error)] * len(batch)
        except BaseException:
            self._hang_up()
            raise
        try:
            if self._channel and (events := [event for run in runs for event in run.events]):
                await self._channel.commit(connection, events)
            else:
                await connection.execute("COMMIT")
        except postgres.faults() as error:
            self._hang_up()
            if self._writes:
                # Even a refusal may have rested on another job's write.
                message = f"The Hub cannot tell whether this was stored: {postgres.cause(error)}."
                return [self._faults(message, outcome="unknown")] * len(batch)
        return [run.outcome for run in runs]

    async def _attempt(
        self, connection: Connection[Any], batch: list[Work], runs: list[Run]
    ) -> None:
        if not self._writes:
            await connection.execute(_SNAPSHOT)
            await together(locks.Statements(connection), [run.main() for run in runs])
            return
        alone = any(work.scope is None for work in batch)
        await connection.execute(locks.BEGIN_ALONE if alone else locks.BEGIN)
        scopes = () if alone else (name for work in batch for name in work.scope or ())
        statements = locks.Statements(connection, scopes)
        for positions in rounds(batch):
            these = [runs[position] for position in positions]
            await together(statements, [run.main() for run in these])
            if any(run.wrote and run.raised for run in these):
                raise _Spoiled

    def _unavailable(self, error: Exception) -> Failure:
        verb = "write to" if self._writes else "read"
        return self._faults(f"The Hub cannot {verb} its database: {postgres.cause(error)}.")


def _is_one_jobs_fault(error: Exception) -> bool:
    return str(getattr(error, "sqlstate", "")).startswith(_ONE_JOBS_FAULT)


async def _rolled_back(connection: Connection[Any]) -> bool:
    with contextlib.suppress(*postgres.faults()):
        return bool(await connection.execute("ROLLBACK"))
    return False


class PostgresStore:
    def __init__(self, url: str) -> None:
        self._url, self._channel = url, channel.Channel(url)
        self._reader, self._writer = _Session(url, None), _Session(url, self._channel)
        self.listening, self.nodes = self._channel.listening, channel.nodes

    @property
    def node(self) -> int | None:
        return self._channel.node

    async def read(self, job: Job[T], scope: Scope = None) -> T:
        try:
            return await self._reader.add(job, scope)
        except NeedsWrite:
            return await self.write(job, scope)

    async def write(self, job: Job[T], scope: Scope = None) -> T:
        return await self._writer.add(job, scope)

    async def dump(self) -> AsyncIterator[Chunk]:
        async with (
            _patiently(self._url) as connection,
            connection.transaction(isolation="repeatable_read", readonly=True),
        ):
            for table in await _tables(connection):
                cursor = await connection.cursor(f'SELECT * FROM "{table}"')
                while rows := await cursor.fetch(CHUNK):
                    yield Chunk(table, list(rows[0].keys()), list(map(tuple, rows)))

    async def load(self, chunks: AsyncIterator[Chunk]) -> None:
        async with _patiently(self._url) as connection:
            await connection.execute(locks.BEGIN_ALONE)
            refuse_occupied(await connection.fetchval("SELECT count(*) FROM accounts"))
            for table in await _tables(connection):
                await connection.execute(f'DELETE FROM "{table}"')
            async for table, columns, rows in chunks:
                await connection.copy_records_to_table(table, columns=columns, records=rows)
            await connection.execute("COMMIT")

    async def aclose(self) -> None:
        await self._reader.close()
        await self._writer.close()


@contextlib.asynccontextmanager
async def open_store(url: str, *, create: bool = True) -> AsyncIterator[PostgresStore]:
    """Open the Hub's schema, creating and migrating it if need be. Nodes may do this at once."""
    async with _patiently(url) as connection:
        await connection.execute(locks.BEGIN_ALONE)
        if not await connection.fetchval(postgres.HAS_SCHEMA, SCHEMA):
            if not create:
                raise UsageError("That PostgreSQL database holds no Hub. Check --db.")
            await connection.execute(f"CREATE SCHEMA {SCHEMA}")
        run = Run(lambda tx: migrate(tx, "The database"), writable=True)
        await together(locks.Statements(connection), [run.main()])
        if run.raised:
            raise run.outcome
        await connection.execute("COMMIT")
    async with contextlib.aclosing(store := PostgresStore(url)):
        yield store


@contextlib.asynccontextmanager
async def _patiently(url: str) -> AsyncIterator[Connection[Any]]:
    """A connection for work that takes as long as the tables are large."""
    faults = postgres.faults()
    try:
        connection = await postgres.connect(url, None, search_path=SCHEMA, statement_timeout="0")
        try:
            if connection.get_server_version().major < 14:
                raise UsageError("A Hub needs PostgreSQL 14 or later. Upgrade the server.")
            yield connection
        finally:
            connection.terminate()
    except faults as error:
        raise postgres.cannot_open(error) from None


async def _tables(connection: Connection[Any]) -> list[str]:
    rows = await connection.fetch("SELECT tablename FROM pg_tables WHERE schemaname = $1", SCHEMA)
    return [row[0] for row in rows]
