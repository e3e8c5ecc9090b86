"""Calling operations. A local one and a remote one differ only in the client."""

from __future__ import annotations

import abc
import asyncio
import contextlib
import time
from collections.abc import Callable, Collection
from typing import Any, Self

from pillion.abort import Signal
from pillion.errors import Failure
from pillion.operations import marks, wire
from pillion.operations.approvals import RESOLVE, RESOLVE_PERMISSION, STATUS, Decision
from pillion.operations.descriptor import Json
from pillion.operations.events import Listener, topic
from pillion.operations.invocation import Invocation, Notify
from pillion.operations.registry import Registry
from pillion.operations.values import encode

POLL = 0.5
"""The longest pause between two looks at a job or an approval request, in seconds."""
OUTAGE = 15.0
"""Seconds for which a daemon may be out of reach before `follow` gives up on its job."""


class Client(abc.ABC):
    """Values are JSON data and times are seconds. Whatever goes wrong is raised as a `Failure`."""

    @abc.abstractmethod
    async def manifest(self) -> Json:
        """The operations and events on offer now, as the wire spells them."""

    @abc.abstractmethod
    async def invoke(self, name: str, input: object = None, **options: Any) -> Any:
        """The true output. `options` are the fields of `Invocation`, from `version` to
        `secrets`. A failure whose `details["outcome"]` is `unknown` may have taken effect."""

    @abc.abstractmethod
    async def submit(
        self,
        name: str,
        input: object = None,
        *,
        notify: Notify = "transition",
        wake_budget: tuple[int, int] | None = None,
        **options: Any,
    ) -> str:
        """Start a `background` operation as a job, and return its id.

        Only `timeout` limits the run. Progress is kept `always`, on each `transition`, or
        `first-only`, until `wake_budget` (updates, bytes) is spent.
        """

    @abc.abstractmethod
    async def poll(self, job_id: str) -> Json:
        """The job's `status` and, once it has ended, its `output` or `error`."""

    @abc.abstractmethod
    async def tail(self, job_id: str, cursor: int = 0) -> Json:
        """`{entries: [{seq, at, progress}], cursor}`: the progress kept after `cursor`."""

    @abc.abstractmethod
    async def steer(self, job_id: str, input: object) -> None:
        """Send a running job something that it reads with `ctx.steering()`."""

    @abc.abstractmethod
    async def cancel(self, job_id: str) -> None:
        """Stop a job. To stop a call, abort its `signal` or cancel its task."""

    @abc.abstractmethod
    async def subscribe(
        self, event: str, listener: Listener, *, version: int = 1
    ) -> Callable[[], None]:
        """Call `listener` with the payload of each such event. Returns an unsubscriber.

        It outlasts a daemon's absence, but events sent meanwhile are lost.
        """

    @abc.abstractmethod
    async def negotiate(
        self,
        required: Collection[str] = (),
        optional: Collection[str] = (),
        versions: tuple[int, int] = (1, 1),
    ) -> Json:
        """`{version, capabilities}`, as both ends have them."""

    @abc.abstractmethod
    async def close(self) -> None:
        """Later calls fail with `client-closed`."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def run_job(self, name: str, input: object = None, **options: Any) -> Any:
        """Submit a job and `follow` it: one call, with the options of `invoke`."""
        on_progress = options.pop("on_progress", None)
        job_id = await self.submit(name, input, **options)
        signal, secrets = options.get("signal"), options.get("secrets")
        return await self.follow(job_id, on_progress=on_progress, signal=signal, secrets=secrets)

    async def follow(
        self,
        job_id: str,
        *,
        on_progress: Callable[[Any], None] | None = None,
        signal: Signal | None = None,
        secrets: set[str] | None = None,
    ) -> Any:
        """Wait for a job's output. A stop, by `signal` or by cancelling the task, cancels it."""
        secrets = set() if secrets is None else secrets
        try:
            job = await self._until_ended(job_id, on_progress, signal, secrets)
        except asyncio.CancelledError:
            await self._cancel_if_reachable(job_id)
            raise
        if job is None:
            await self._cancel_if_reachable(job_id)
            raise _lost(job_id, "job-canceled", "The job was stopped.")
        if job["status"] == "succeeded":
            return job.get("output")
        code = "job-canceled" if job["status"] == "canceled" else "job-failed"
        raise wire.failure_from_wire(job.get("error")) or _lost(job_id, code, "The job ended.")

    async def _until_ended(
        self,
        job_id: str,
        on_progress: Callable[[Any], None] | None,
        signal: Signal | None,
        secrets: set[str],
    ) -> Json | None:
        cursor, latest, pause, reached = 0, None, POLL / 32, time.monotonic()
        while not (signal and signal.aborted):
            try:
                job = await self.poll(job_id)
                tail = await self.tail(job_id, cursor) if on_progress else None
            except Failure as failure:
                if not failure.retryable or time.monotonic() - reached > OUTAGE:
                    raise _lost(job_id, failure.code, failure.message) from failure
            else:
                reached = time.monotonic()
                for part in (job, *(tail["entries"] if tail else ())):
                    marks.collect(part, secrets)
                if tail and on_progress:
                    updates = [entry["progress"] for entry in tail["entries"]]
                    if job.get("progress", latest) != latest:  # the budget is spent
                        updates.append(latest := job["progress"])
                    cursor = tail["cursor"]
                    for update in updates:
                        on_progress(update)
                if job["status"] != "running":
                    return job
            await _sleep(pause := min(pause * 1.5, POLL), signal)
        return None

    async def _cancel_if_reachable(self, job_id: str) -> None:
        with contextlib.suppress(Failure, TimeoutError):
            await asyncio.wait_for(self.cancel(job_id), 1)

    async def resolve(
        self,
        request_id: str,
        decision: Decision,
        *,
        decided_by: str | None = None,
        comment: str | None = None,
    ) -> str | None:
        """Answer an `approval-required` failure for a person. A grant gives the capability with
        which to repeat the call. A remote client does this with the approver's token."""
        given = {"decidedBy": decided_by, "comment": comment}
        input = {"requestId": request_id, "decision": decision}
        input |= {key: value for key, value in given.items() if value is not None}
        answer = await self.approver().invoke(RESOLVE, input, permissions=[RESOLVE_PERMISSION])
        capability = answer.get("capability") if isinstance(answer, dict) else None
        return capability if isinstance(capability, str) else None

    def approver(self) -> Client:
        """A client that may answer approval requests. It closes with this one."""
        return self

    async def approval(self, request_id: str, *, signal: Signal | None = None) -> str:
        """Wait until someone else grants a request, as with `pillion approve`, and return the
        capability. Raises `approval-denied` on a denial, or when the request expires."""
        pause = POLL / 32
        while not (signal and signal.aborted):
            status = await self.invoke(STATUS, {"requestId": request_id}, signal=signal)
            match status:
                case {"status": "pending"}:
                    await _sleep(pause := min(pause * 1.5, POLL), signal)
                case {"capability": str(capability)}:
                    return capability
                case {"outcome": {"decision": "denied", "comment": str(comment)}}:
                    raise _denied(f"was denied: {comment}")
                case {"outcome": {"decision": "denied"}}:
                    raise _denied("was denied.")
                case _:
                    raise _denied("is no longer open.")
        raise Failure("cancelled", "The call was stopped before it started.", category="cancelled")


class LocalClient(Client):
    """The whole pipeline in this process, with no port, token or files."""

    def __init__(self, registry: Registry) -> None:
        self._registry: Registry | None = registry
        self._subscriptions: list[Callable[[], None]] = []

    async def manifest(self) -> Json:
        manifest: Json = wire.loads(encode(self._open().manifest()))
        return manifest

    async def invoke(self, name: str, input: object = None, **options: Any) -> Any:
        return await self._open().invoke(invocation(name, input, options))

    async def submit(
        self,
        name: str,
        input: object = None,
        *,
        notify: Notify = "transition",
        wake_budget: tuple[int, int] | None = None,
        **options: Any,
    ) -> str:
        return await self._open().jobs.submit(invocation(name, input, options), notify, wake_budget)

    async def poll(self, job_id: str) -> Json:
        return await self._open().jobs.poll(job_id)

    async def tail(self, job_id: str, cursor: int = 0) -> Json:
        return await self._open().jobs.tail(job_id, cursor)

    async def steer(self, job_id: str, input: object) -> None:
        await self._open().jobs.steer(job_id, input)

    async def cancel(self, job_id: str) -> None:
        await self._open().jobs.cancel(job_id)

    async def subscribe(
        self, event: str, listener: Listener, *, version: int = 1
    ) -> Callable[[], None]:
        self._subscriptions.append(self._open().events.subscribe(topic(event, version), listener))
        return self._subscriptions[-1]

    async def negotiate(
        self,
        required: Collection[str] = (),
        optional: Collection[str] = (),
        versions: tuple[int, int] = (1, 1),
    ) -> Json:
        self._open()
        return wire.agree(wire.protocol(), wire.offer(versions, required, optional))

    async def close(self) -> None:
        self._registry = None
        while self._subscriptions:
            self._subscriptions.pop()()

    def _open(self) -> Registry:
        if self._registry is None:
            raise closed()
        return self._registry


def invocation(name: str, input: object, options: Json) -> Invocation:
    return Invocation(name, {} if input is None else input, **options)


def closed() -> Failure:
    return Failure("client-closed", "This client is closed.", category="unavailable")


def _denied(how: str) -> Failure:
    return Failure(
        "approval-denied",
        f"The call did not run, because its request for approval {how}",
        recovery="Do not try again unless the user asks.",
        category="authorization",
    )


def _lost(job_id: str, code: str, message: str) -> Failure:
    return Failure(
        code,
        message,
        recovery="Check whether it took effect before starting it again.",
        category="cancelled" if code == "job-canceled" else "unavailable",
        details={"outcome": "unknown", "jobId": job_id},
    )


async def _sleep(seconds: float, signal: Signal | None) -> None:
    loop, stopped = asyncio.get_running_loop(), asyncio.Event()
    unsubscribe = (signal or Signal()).subscribe(lambda: loop.call_soon_threadsafe(stopped.set))
    try:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stopped.wait(), seconds)
    finally:
        unsubscribe()
