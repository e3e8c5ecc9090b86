"""Running jobs side by side in one transaction, so that they share their round trips.

Each job runs up to its next statement. Those that have reached the same statement send it
together. So a hundred sends take as many round trips as one.
"""

from __future__ import annotations

import functools
import re
import types
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

from pillion.hub.batches import Work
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

    async def all(self, sql: str, *parameters: Any) -> list[Row]:
        return await _ask(sql, parameters)

    async def one(self, sql: str, *parameters: Any) -> Row | None:
        rows = await _ask(sql, parameters)
        return rows[0] if rows else None

    async def write(self, sql: str, *parameters: Any) -> list[Row]:
        if not self._writable:
            raise NeedsWrite
        self.wrote = True
        return await _ask(sql, parameters)

    def emit(self, event: Event) -> None:
        self.events.append(event)

    async def main(self) -> None:
        try:
            self.outcome = await self._job(self)
        except Exception as error:
            self.outcome, self.raised, self.events = error, True, []


@types.coroutine
def _ask(sql: str, parameters: Parameters) -> Generator[Any, list[Row], list[Row]]:
    return (yield sql, parameters)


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
        asked: dict[str, list[tuple[Any, Parameters]]] = {}
        for coroutine, rows in ready:
            try:
                sql, parameters = coroutine.send(rows)
            except StopIteration:
                continue
            asked.setdefault(sql, []).append((coroutine, parameters))
        ready = []
        for sql, group in asked.items():
            coroutines, parameters = zip(*group, strict=True)
            ready += zip(coroutines, await _execute(connection, sql, parameters), strict=True)


async def _execute(
    connection: Connection[Any], sql: str, each: Sequence[Parameters]
) -> list[list[Row]]:
    """The rows for each set of parameters."""
    if len(each) == 1:
        return [await connection.fetch(_dialect(sql), *each[0])]
    answers: list[list[Row]] = [[] for _ in each]
    if numbered := _numbered(sql, len(each[0])):
        arguments = [(*parameters, number) for number, parameters in enumerate(each)]
        for row in await connection.fetchmany(numbered, arguments):
            answers[row[-1]].append(row)
    else:
        await connection.executemany(_dialect(sql), each)
    return answers


@functools.lru_cache(1024)
def _dialect(sql: str) -> str:
    if re.search(r"\b(CREATE|ALTER) TABLE\b", sql):  # text sorts by its bytes, as in SQLite
        return re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', sql).replace("WITHOUT ROWID", "")
    return re.sub(r"\?(?=\d)", "$", sql)


@functools.lru_cache(1024)
def _numbered(sql: str, parameters: int) -> str | None:
    """The statement with a last column that says whose row it is. None, if it gives no rows."""
    sql, number = _dialect(sql), f"${parameters + 1}::int AS asker"
    if re.search(r"\bRETURNING\b", sql, re.I):
        return f"{sql}, {number}"
    if re.match(r"\s*(SELECT|WITH)\b", sql, re.I):
        return f"SELECT *, {number} FROM ({sql}) AS query"
    return None
