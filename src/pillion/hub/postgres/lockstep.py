"""Running jobs side by side in one transaction, so that they share their round trips.

Each job runs up to its next statement. Those that have reached the same statement send it
together. So a hundred sends take as many round trips as one. A job's changes to different tables
travel as one statement, too.
"""

from __future__ import annotations

import types
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

from pillion.hub.batches import Work
from pillion.hub.postgres import dialect
from pillion.hub.store import Event, Job, NeedsWrite, Row

if TYPE_CHECKING:
    from asyncpg import Connection

Parameters = tuple[Any, ...]


class Run:
    """One job, and the `Tx` that it is given."""

    def __init__(self, job: Job[Any], *, writable: bool) -> None:
        self.events: list[Event] = []
        self.outcome: Any = None
        self.wrote = self.raised = False
        self._job, self._writable = job, writable
        self._held: dict[str, str] = {}  # changes that are not sent yet, by their table
        self._parameters: Parameters = ()

    async def all(self, sql: str, *parameters: Any) -> list[Row]:
        if self._held:
            await self._send_held()
        return await _ask(sql, parameters, True)

    async def one(self, sql: str, *parameters: Any) -> Row | None:
        rows = await self.all(sql, *parameters)
        return rows[0] if rows else None

    async def write(self, sql: str, *parameters: Any) -> list[Row]:
        if not self._writable:
            raise NeedsWrite
        self.wrote, table = True, dialect.sole_table(sql)
        if self._held and (table is None or table in self._held):
            await self._send_held()
        if table is None:
            return await _ask(sql, parameters, dialect.returns(sql))
        self._held[table] = sql
        self._parameters += parameters
        return await self._send_held() if dialect.returns(sql) else []

    def emit(self, event: Event) -> None:
        self.events.append(event)

    async def main(self) -> None:
        try:
            self.outcome = await self._job(self)
            if self._held:
                await self._send_held()
        except Exception as error:
            self.outcome, self.raised, self.events = error, True, []

    async def _send_held(self) -> list[Row]:
        sql, parameters = dialect.joined(tuple(self._held.values())), self._parameters
        self._held, self._parameters = {}, ()
        return await _ask(sql, parameters, dialect.returns(sql))


@types.coroutine
def _ask(sql: str, parameters: Parameters, rows: bool) -> Generator[Any, list[Row], list[Row]]:
    return (yield (sql, rows), parameters)


def rounds(batch: Sequence[Work]) -> list[list[int]]:
    """The positions of the jobs that may run side by side. Those that may not keep their order."""
    found: list[list[int]] = []
    floor = 0  # the round after the last job with no scope
    ends: dict[str, dict[object, int]] = {}  # the round after each lane's last job
    for position, (_, scope, lane, _) in enumerate(batch):
        if scope is None:
            number = len(found)
            floor = number + 1
        else:
            lanes = ends.setdefault(scope, {None: 0})
            before = lanes.values() if lane is None else (lanes[None], lanes.get(lane, 0))
            number = max(floor, *before)
            lanes[lane] = number + 1
        if number == len(found):
            found.append([])
        found[number].append(position)
    return found


async def together(connection: Connection[Any], runs: Sequence[Run]) -> None:
    """Run these to their ends. A statement that fails raises here, and not in its job."""
    ready: list[tuple[Any, list[Row] | None]] = [(run.main(), None) for run in runs]
    while ready:
        asked: dict[tuple[str, bool], list[tuple[Any, Parameters]]] = {}
        for coroutine, rows in ready:
            try:
                statement, parameters = coroutine.send(rows)
            except StopIteration:
                continue
            asked.setdefault(statement, []).append((coroutine, parameters))
        ready = []
        for statement, group in asked.items():
            coroutines, parameters = zip(*group, strict=True)
            ready += zip(
                coroutines, await _execute(connection, *statement, parameters), strict=True
            )


async def _execute(
    connection: Connection[Any], sql: str, rows: bool, each: Sequence[Parameters]
) -> list[list[Row]]:
    """The rows for each set of parameters."""
    if len(each) == 1:
        return [await connection.fetch(dialect.native(sql), *each[0])]
    answers: list[list[Row]] = [[] for _ in each]
    if rows:
        arguments = [(*parameters, number) for number, parameters in enumerate(each)]
        for row in await connection.fetchmany(dialect.numbered(sql, len(each[0])), arguments):
            answers[row[-1]].append(row)
    else:
        await connection.executemany(dialect.native(sql), each)
    return answers
