"""A row for each call: when, what and how it ended. Never inputs, outputs or paths."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import hmac
from collections.abc import AsyncIterator
from pathlib import Path
from sqlite3 import Connection
from typing import Annotated, Any, Literal

from annotated_types import Interval, MaxLen

from pillion.errors import Failure
from pillion.operations.database import Database
from pillion.operations.descriptor import DAY, Json
from pillion.operations.invocation import Invocation, Operation
from pillion.operations.registry import Registry
from pillion.operations.wire import now

RECORD_PERMISSION = "vehicle:metrics:record-client-event"

KEEP_DAYS = 30
MAX_ROWS = 100_000
BATCH = 1024
BUCKETS = (10, 50, 100, 500, 1000)

SCHEMA = """
CREATE TABLE calls (
    at INTEGER NOT NULL, source TEXT NOT NULL, vehicle TEXT NOT NULL, tool TEXT NOT NULL,
    version INTEGER, outcome TEXT NOT NULL, error TEXT, duration REAL, session TEXT, principal TEXT
);
CREATE TABLE salt (value BLOB NOT NULL);
INSERT INTO salt VALUES (randomblob(32))
"""

COLUMNS = {
    "source": "source",
    "toolName": "tool",
    "vehicleName": "vehicle",
    "callerSessionId": "session",
    "outcome": "outcome",
    "errorCode": "error",
    "day": "strftime('%Y-%m-%d', at / 1000, 'unixepoch')",
    "hour": "strftime('%Y-%m-%dT%H:00', at / 1000, 'unixepoch')",
}

Group = Literal[
    "source", "toolName", "vehicleName", "callerSessionId", "outcome", "errorCode", "day", "hour"
]
Milliseconds = Annotated[int, Interval(ge=0, lt=2**53)]


class Metrics:
    def __init__(self, registry: Registry, database: Database, salt: bytes, prefix: str) -> None:
        self._vehicle, self._database = registry.name, database
        self._rows: list[tuple[Any, ...]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._disguise = functools.lru_cache(1024)(
            lambda id: hmac.new(salt, id.encode(), "sha256").hexdigest()[:32] if id else None
        )

        @functools.wraps(self.query, assigned=("__doc__",))
        async def rows_only(**arguments: Any) -> Any:
            return (await self.query(**arguments))["rows"]

        record, query = self._own = f"{prefix}.recordClientEvent", f"{prefix}.query"
        for operation in (
            Operation.built_in(record, self.record, permissions=(RECORD_PERMISSION,)),
            Operation.built_in(query, rows_only, effect="read"),
            Operation.built_in(query, self.query, effect="read", version=2),
        ):
            registry.register(operation)
        registry.observers.append(self._observe)

    async def record(
        self,
        call: Invocation,
        toolName: Literal["tools_list", "tools_man", "tools_type"],
        outcome: Literal["success", "failure"],
        durationMs: Milliseconds | None = None,
    ) -> dict[str, bool]:
        """Record a client's use of one of its own look-up tools."""
        self._add(call, "client", toolName, None, outcome, None, durationMs)
        return {"recorded": True}

    async def query(
        self,
        since: Milliseconds | None = None,
        until: Milliseconds | None = None,
        source: Literal["server", "client"] | None = None,
        toolName: str | None = None,
        vehicleName: str | None = None,
        callerSessionId: str | None = None,
        groupBy: Annotated[list[Group], MaxLen(len(COLUMNS))] | None = None,
        limit: Annotated[int, Interval(ge=1)] = 100,
    ) -> Any:
        """Count calls, their failures and their durations. Times are Unix milliseconds."""
        limit, groups = min(limit, 1000), list(dict.fromkeys(groupBy or ()))
        tests = {
            "at >= ?": max(since or 0, _oldest()),
            "at < ?": until,
            "source = ?": source,
            "tool = ?": toolName,
            "vehicle = ?": vehicleName,
            "session = ?": callerSessionId and self._disguise(callerSessionId),
        }
        tests = {test: value for test, value in tests.items() if value is not None}
        keys = [COLUMNS[group] for group in groups]
        counts = [f"total(duration <= {bound})" for bound in BUCKETS] + ["total(duration > 1000)"]
        columns = ["count(*)", "total(outcome = 'success')", "avg(duration)", *counts, *keys]
        sql = f"SELECT {', '.join(columns)} FROM calls WHERE {' AND '.join(tests)}"
        if keys:
            sql += f" GROUP BY {', '.join(keys)} ORDER BY 1 DESC, {', '.join(keys)}"
        sql += f" LIMIT {limit + 1}"
        self.flush()
        found = await self._database.run(
            lambda db: db.execute(sql, [*tests.values()]).fetchall(), slow=True
        )
        rows = [_row(groups, *row) for row in found[:limit]]
        return {"rows": rows, "limit": limit, "truncated": len(found) > limit}

    def _observe(self, call: Invocation, failure: Failure | None, seconds: float) -> None:
        if call.caller and call.name not in self._own:  # not one tool's call of another
            outcome, code = (
                ("failure", ascii(failure.code)[1:-1][:100]) if failure else ("success", None)
            )
            self._add(call, "server", call.name[:256], call.version, outcome, code, seconds * 1000)

    def _add(self, call: Invocation, source: str, *what: object) -> None:
        session = self._disguise(call.caller_session_id)
        principal = self._disguise(str(call.principal.get("id") or "")) if call.principal else None
        self._rows.append((now(), source, self._vehicle, *what, session, principal))
        if len(self._rows) >= BATCH:
            self.flush()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(1, self.flush)

    def flush(self) -> None:
        """Nobody waits for the write, so its failure cannot affect a call."""
        rows, self._rows = self._rows, []
        if self._timer:
            self._timer.cancel()
        self._timer = None

        def write(db: Connection) -> None:
            db.executemany("INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
            # Rows are in order of time, so both searches end after the rows that they drop.
            db.execute("DELETE FROM calls WHERE rowid <= last_insert_rowid() - ?", (MAX_ROWS,))
            first_kept = "SELECT rowid FROM calls WHERE at >= ? ORDER BY rowid LIMIT 1"
            db.execute(f"DELETE FROM calls WHERE rowid < ({first_kept})", (_oldest(),))

        if rows:
            self._database.run(write)


def _oldest() -> int:
    return now() - KEEP_DAYS * DAY * 1000


def _row(groups: list[Group], count: int, successes: float, mean: float | None, *rest: Any) -> Json:
    names = [*(f"le{bound}" for bound in BUCKETS), "gt1000"]
    return {
        "key": dict(zip(groups, rest[len(names) :], strict=True)),
        "count": count,
        "successCount": int(successes),
        "failureCount": count - int(successes),
        "avgDurationMs": mean and round(mean, 3),
        "durationHistogram": dict(zip(names, map(int, rest[: len(names)]), strict=True)),
    }


@contextlib.asynccontextmanager
async def recording(registry: Registry, path: Path, prefix: str) -> AsyncIterator[None]:
    async with contextlib.aclosing(Database(path, SCHEMA, durable=False)) as database:
        [salt] = await database.run(lambda db: db.execute("SELECT value FROM salt").fetchone())
        metrics = Metrics(registry, database, salt, prefix)
        try:
            yield
        finally:
            metrics.flush()
