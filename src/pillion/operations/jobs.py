"""Calls that run in the background, through the same pipeline, and are asked after by id."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json, to_json

from pillion.abort import Signal
from pillion.errors import Failure
from pillion.operations import marks
from pillion.operations.checks import input_json, read_json
from pillion.operations.database import Database
from pillion.operations.descriptor import DAY, Budget, Descriptor, Json, require_one_of
from pillion.operations.invocation import Invocation, Notify
from pillion.operations.race import keep
from pillion.operations.receipts import fingerprint
from pillion.operations.wire import failure_to_wire, now

if TYPE_CHECKING:
    from pillion.operations.registry import Registry

MAX_RUNNING = 256
MAX_JOBS = 1000
MAX_STEERING = 64

SCHEMA = """
CREATE TABLE jobs (
    id TEXT PRIMARY KEY, caller TEXT NOT NULL, name TEXT NOT NULL, version INTEGER NOT NULL,
    writes INTEGER NOT NULL, created INTEGER NOT NULL, updated INTEGER NOT NULL,
    delivered INTEGER,  -- when a poll first carried its result
    reason TEXT,  -- null while it runs
    result BLOB  -- the output if it succeeded, else the failure
);
CREATE TABLE progress (
    job TEXT NOT NULL, seq INTEGER NOT NULL, at INTEGER NOT NULL, value BLOB NOT NULL,
    PRIMARY KEY (job, seq)
);
CREATE TRIGGER forget AFTER DELETE ON jobs BEGIN DELETE FROM progress WHERE job = old.id; END
"""

_STATUS = {None: "running", "succeeded": "succeeded", "canceled": "canceled"}


class _Duplicate(Exception):
    """A running job has the same key and input."""


class _Job:
    def __init__(self, call: Invocation, notify: Notify, store: Callable[..., object]) -> None:
        self.id, self.call = os.urandom(16).hex(), call
        self.stop = call.signal = Signal()
        self.reason: str | None = None
        """Why it was stopped from outside."""
        self.request: str | None = None
        self.admitted: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.ended = asyncio.Event()
        self.budget = Budget(0, 0)
        self.overflow = b""
        """The newest progress, once the budget is spent, so that a bar need not freeze."""
        self._notify, self._store, self._lock = notify, store, threading.Lock()
        self._seq, self._last = 0, b""

    def report(self, value: Any) -> None:
        """Any thread may call this."""
        data = to_json(value)
        with self._lock:
            unchanged = self._notify == "transition" and data == self._last
            if unchanged or (self._notify == "first-only" and self._last) or self.ended.is_set():
                return
            self._last = data
            self.budget = Budget(self.budget.updates - 1, self.budget.bytes - len(data))
            if min(self.budget) < 0:
                self.overflow = marks.pack(data, self.call)
                return
            self._seq += 1
            row = (self.id, self._seq, now(), marks.pack(data, self.call))
            self.admitted.get_loop().call_soon_threadsafe(self._store, row)


class Jobs:
    """Each method takes the `caller`, who sees only its own jobs."""

    def __init__(self, registry: Registry, database: Database) -> None:
        self._registry, self._database = registry, database
        self.running: dict[str, _Job] = {}

    async def recover(self) -> None:
        """Settle the jobs that were running when the last process died."""

        def orphan(db: Connection) -> None:
            unended = db.execute("SELECT id, writes FROM jobs WHERE reason IS NULL").fetchall()
            for job_id, writes in unended:
                _end(db, job_id, "orphaned", _stopped("orphaned", "unknown" if writes else None))

        await self._database.run(orphan)

    async def submit(
        self, call: Invocation, notify: Notify, budget: tuple[int, int] | None = None
    ) -> str:
        """Returns once the call has passed the pipeline's checks and the job is on disk."""
        require_one_of("notify", notify, Notify)
        asker, job = call.signal or Signal(), _Job(call, notify, self._store_progress)
        call.steering, call.on_progress = asyncio.Queue(MAX_STEERING), job.report
        call.on_admitted = lambda: self._admit(job, budget)
        unsubscribe = asker.subscribe(job.stop.abort)
        keep(asyncio.create_task(self._run(job)))
        try:
            return await asyncio.shield(job.admitted)
        except asyncio.CancelledError:
            job.reason = "canceled"
            job.stop.abort()
            raise
        finally:
            unsubscribe()

    async def _admit(self, job: _Job, budget: tuple[int, int] | None) -> None:
        call, descriptor = job.call, self._descriptor(job)
        if descriptor.idempotency == "keyed":
            job.request = fingerprint(
                call.caller, call.idempotency_key, call.name, call.version, call.input
            )
            for other in self.running.values():
                if other.request == job.request:
                    job.admitted.set_result(await asyncio.shield(other.admitted))
                    raise _Duplicate
        if len(self.running) >= MAX_RUNNING:
            message = f"{MAX_RUNNING} jobs are running already, so this one did not start."
            raise Failure("capacity-exceeded", message, category="capacity", retryable=True)
        most = Budget(*descriptor.max_wake_budget)
        job.budget = Budget(*(budget or descriptor.wake_budget)).within(most)
        self.running[job.id] = job
        row = (job.id, call.caller, call.name, call.version, descriptor.writes, now())
        await self._database.run(lambda db: _insert(db, row))
        job.admitted.set_result(job.id)

    async def _run(self, job: _Job) -> None:
        failure, output = None, b""
        try:
            output = await self._registry.invoke_json(job.call)
        except Failure as error:
            failure = error
        except Exception as error:
            failure = Failure("job-failed", "The job failed.", category="internal")
            failure.__cause__ = error
        if failure and not job.admitted.done():
            job.admitted.set_exception(failure)
        if job.id not in self.running:
            return
        reason, result = _outcome(job, output, failure)
        result = marks.pack(result, job.call)
        try:
            await asyncio.sleep(0)  # progress that is on its way goes first
            await self._database.run(lambda db: _end(db, job.id, reason, result))
        finally:
            del self.running[job.id]
            job.ended.set()

    def _store_progress(self, row: tuple[str, int, int, bytes]) -> None:
        def store(db: Connection) -> None:
            db.execute("INSERT INTO progress VALUES (?, ?, ?, ?)", row)
            db.execute("UPDATE jobs SET updated = ? WHERE id = ?", (row[2], row[0]))

        self._database.run(store)

    async def poll(self, job_id: str, caller: str = "") -> Json:
        def read(db: Connection) -> Json:
            columns = "name, version, created, updated, delivered, reason, result"
            name, version, created, updated, delivered, reason, result = _find(
                db, job_id, caller, columns
            )
            if reason is None and job_id not in self.running:  # its end could not be written
                reason, result = "orphaned", _stopped("orphaned", "unknown")
            job = {
                "jobId": job_id,
                "operationName": name,
                "operationVersion": version,
                "status": _STATUS.get(reason, "failed"),
                "createdAt": created,
                "updatedAt": updated,
                "delivered": delivered is not None,
            }
            if reason is None:
                newest = self.running[job_id].overflow
                return job | (_fields("progress", newest) if newest else {})
            if delivered is None:
                db.execute("UPDATE jobs SET delivered = ? WHERE id = ?", (now(), job_id))
            field = "output" if reason == "succeeded" else "error"
            return job | {"terminationReason": reason} | _fields(field, result)

        return await self._database.run(read)

    async def tail(self, job_id: str, cursor: int = 0, caller: str = "") -> Json:
        def read(db: Connection) -> Json:
            _find(db, job_id, caller)
            query = "SELECT seq, at, value FROM progress WHERE job = ? AND seq > ? ORDER BY seq"
            rows = db.execute(query, (job_id, cursor)).fetchall()
            entries = [{"seq": seq, "at": at} | _fields("progress", v) for seq, at, v in rows]
            return {"entries": entries, "cursor": rows[-1][0] if rows else cursor}

        return await self._database.run(read)

    async def steer(self, job_id: str, input: object, caller: str = "") -> None:
        job = await self._running(job_id, caller)
        if job is None or job.call.steering is None:
            raise Failure("job-not-steerable", "The job has ended.", category="conflict")
        try:
            job.call.steering.put_nowait(read_json(self._descriptor(job), input_json(input)))
        except asyncio.QueueFull:
            message = f"The job has {MAX_STEERING} inputs that it has not read yet."
            raise Failure("job-steer-queue-full", message, category="capacity") from None

    async def cancel(self, job_id: str, caller: str = "") -> None:
        if job := await self._running(job_id, caller):
            await _stop(job, "canceled")

    async def abandon(self) -> None:
        """Stop every job, because the process is about to end."""
        await asyncio.gather(*(_stop(job, "orphaned") for job in self.running.values()))

    async def _running(self, job_id: str, caller: str) -> _Job | None:
        if (job := self.running.get(job_id)) and job.call.caller == caller:
            return job
        await self._database.run(lambda db: _find(db, job_id, caller))
        return None

    def _descriptor(self, job: _Job) -> Descriptor:
        return self._registry.operations[job.call.name, job.call.version].descriptor


async def _stop(job: _Job, reason: str) -> None:
    job.reason = job.reason or reason
    job.stop.abort()
    await job.ended.wait()


def _outcome(job: _Job, output: bytes, failure: Failure | None) -> tuple[str, bytes]:
    if job.reason == "canceled" or (job.reason and failure):
        outcome = failure.details.get("outcome") if failure else "succeeded"
        return job.reason, _stopped(job.reason, outcome)
    if failure is None:
        return "succeeded", output
    if failure.code == "deadline-exceeded" and failure is not job.call.raised:
        return "timeout", _stopped("timeout", failure.details.get("outcome"))
    return "failed", to_json(failure_to_wire(failure))


def _stopped(reason: str, outcome: str | None) -> bytes:
    if reason == "canceled":
        failure = Failure("job-canceled", "The job was stopped.", category="cancelled")
    elif reason == "timeout":
        failure = Failure("job-timeout", "The job ran past its lifetime.", category="timeout")
    else:
        message = "The daemon stopped while the job was running."
        failure = Failure("job-orphaned-by-restart", message, category="internal")
    if outcome:
        failure.details["outcome"] = outcome
        failure.recovery = "Check whether it took effect before starting it again."
    return to_json(failure_to_wire(failure))


def _fields(name: str, stored: bytes) -> Json:
    secrets: set[str] = set()
    value = from_json(marks.unpack(stored, secrets))
    return {name: value, "secrets": sorted(secrets)} if secrets else {name: value}


def _find(db: Connection, job_id: str, caller: str, columns: str = "id") -> Any:
    query = f"SELECT {columns} FROM jobs WHERE id = ? AND caller = ?"
    if row := db.execute(query, (job_id, caller)).fetchone():
        return row
    raise Failure("job-not-found", "There is no such job.", category="not_found")


def _insert(db: Connection, row: tuple[Any, ...]) -> None:
    db.execute("INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, NULL, NULL, NULL)", (*row, row[-1]))
    db.execute("DELETE FROM jobs WHERE delivered < ?", (now() - DAY * 1000,))
    db.execute(
        """DELETE FROM jobs WHERE id IN (
            SELECT id FROM jobs WHERE reason IS NOT NULL ORDER BY delivered IS NULL, rowid
            LIMIT max(0, (SELECT count(*) FROM jobs) - ?))""",
        (MAX_JOBS,),
    )


def _end(db: Connection, job_id: str, reason: str, result: bytes) -> None:
    query = "UPDATE jobs SET reason = ?, result = ?, updated = ? WHERE id = ?"
    db.execute(query, (reason, result, now(), job_id))
