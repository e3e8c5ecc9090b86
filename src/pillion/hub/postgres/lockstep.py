"""Running jobs side by side in one transaction, so that they share their round trips.

Each job runs up to its next statement. Those that have reached the same statement send it
together. So a hundred jobs take as many round trips as one.
"""

from __future__ import annotations

import types
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from pillion.hub.postgres import dialect
from pillion.hub.postgres.locks import Statements
from pillion.hub.store import Job, Parameters, Row, T, Tx

Step = Callable[[Statements], Awaitable[Any]]
"""What a job asks for, if that is not a statement that others may share."""


class Work(NamedTuple):
    job: Job[Any]
    scope: frozenset[str] | None


class Run(Tx):
    """One job, and the `Tx` that it is given."""

    def __init__(self, job: Job[Any], *, writable: bool) -> None:
        super().__init__(writable=writable)
        self.outcome: Any = None
        self._job, self.raised = job, False

    async def all(self, sql: str, *parameters: Any) -> list[Row]:
        return await _ask(sql, parameters)

    async def write_all(self, changes: Mapping[str, Sequence[Parameters]]) -> None:
        self._begin_writing()
        await _ask(partial(_write_all, changes=changes))

    async def gather(self, readers: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        return await _ask(partial(together, coroutines=list(readers)))

    async def main(self) -> None:
        try:
            self.outcome = await self._job(self)
        except Exception as error:
            self.outcome, self.raised, self.events = error, True, []


@types.coroutine
def _ask(what: str | Step, parameters: Parameters = ()) -> Generator[Any, list[Any], list[Any]]:
    return (yield what, parameters)


def rounds(batch: Sequence[Work]) -> list[list[int]]:
    """The positions of the jobs that may run side by side. Those that may not keep their order."""
    found: list[list[int]] = []
    floor = 0  # the round after the last job with no scope
    free: dict[str, int] = {}  # the round after the last job with each name
    for position, (_, scope) in enumerate(batch):
        if scope is None:
            number = len(found)
            floor = number + 1
        else:
            number = max([floor, *(free.get(name, 0) for name in scope)])
            free.update(dict.fromkeys(scope, number + 1))
        if number == len(found):
            found.append([])
        found[number].append(position)
    return found


async def together(connection: Statements, coroutines: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
    """Run these to their ends. A statement that fails raises here, and not in its job."""
    results: list[Any] = [None] * len(coroutines)  # what each is told next, until it ends
    ready: Sequence[int] = range(len(coroutines))
    while ready:
        asked: dict[str | Step, dict[int, Parameters]] = {}
        for number in ready:
            try:
                what, parameters = coroutines[number].send(results[number])
            except StopIteration as end:
                results[number] = end.value
            else:
                asked.setdefault(what, {})[number] = parameters
        ready = [number for group in asked.values() for number in group]
        for what, group in asked.items():
            if isinstance(what, str):
                answers = await _execute(connection, what, list(group.values()))
            else:
                answers = [await what(connection)]
            for number, answer in zip(group, answers, strict=True):
                results[number] = answer
    return results


async def _execute(connection: Statements, sql: str, each: list[Parameters]) -> list[Any]:
    """The rows for each set of parameters."""
    if len(each) == 1 or not each[0] or dialect.returns(sql):
        return [await connection.fetch(sql, one) for one in each]
    if dialect.is_query(sql):
        rows = await connection.fetch(await connection.over_arrays(sql), [*zip(*each, strict=True)])
    else:  # in turn, since two of them may change the same row
        rows = await connection.fetch_each(sql, each)
    answers: list[list[Row]] = [[] for _ in each]
    for row in rows:
        answers[row[-1] - 1].append(row)
    return answers


async def _write_all(connection: Statements, changes: Mapping[str, Sequence[Parameters]]) -> None:
    statements, arrays = [], list[Sequence[Any]]()
    for sql, each in changes.items():
        if each and sql.startswith("INSERT"):
            statements.append(dialect.over_rows(sql))
            arrays.append(each)
        elif each:
            statements.append(await connection.over_arrays(sql))
            arrays += zip(*each, strict=True)
    if statements:
        await connection.fetch(dialect.joined(tuple(statements)), arrays)
