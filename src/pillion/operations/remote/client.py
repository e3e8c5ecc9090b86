"""The client for a daemon, and finding daemons."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from pillion.errors import Failure, UsageError
from pillion.operations import wire
from pillion.operations.checks import input_json
from pillion.operations.client import Client, invocation
from pillion.operations.descriptor import Budget, Json, require_one_of
from pillion.operations.events import Listener, topic
from pillion.operations.invocation import Invocation, Notify
from pillion.operations.race import interrupted, race
from pillion.operations.remote import handles
from pillion.operations.remote.link import Known, Link
from pillion.operations.remote.locating import AtUrl, ByName, Place, Starter, Unsent, checked
from pillion.operations.remote.push import Push
from pillion.operations.remote.sending import Sending, body
from pillion.operations.remote.transport import Cut, Garbled

SCAN_TIMEOUT = 2.0


def connect(
    daemon: str,
    *,
    token: str | None = None,
    approver_token: str | None = None,
    start: str | Path | None = None,
    start_timeout: float = 5.0,
    version: str | None = None,
    timeout: float = 10.0,
) -> RemoteClient:
    """A client for a daemon, which need not be up yet. Use it on one event loop, and close it.

    Args:
        daemon: The name of one of this user's daemons, or a base URL.
        token: For a URL, `PILLION_TOKEN` by default. For a name, the daemon's own file.
        approver_token: What `resolve` uses. For a name, the daemon's own file, read only then.
        start: An extension file to serve, detached, when a call finds the named daemon down.
        start_timeout: Seconds that a call waits for it to come up.
        version: With `start`, a running daemon whose version is older is replaced.
        timeout: Seconds allowed for anything but a call, which has its own deadline.
    """
    if "://" in daemon:
        if start:
            raise UsageError("Only a daemon that is found by name can be started.")
        return RemoteClient(AtUrl(daemon, token, approver_token), timeout)
    starter = Starter(Path(start).resolve(), start_timeout, version) if start else None
    place = ByName(handles.daemon_name(daemon), checked(token), checked(approver_token), starter)
    return RemoteClient(place, timeout)


async def discover(skip: Collection[str] = ()) -> dict[str, Json]:
    """The manifest of each of this user's daemons that gives one within two seconds, by name."""

    async def ask(name: str) -> Json | None:
        async with connect(name) as client:
            with contextlib.suppress(Failure, TimeoutError):
                return await asyncio.wait_for(client.manifest(), SCAN_TIMEOUT)
        return None

    names = [handle.name for handle in handles.running() if handle.name not in skip]
    manifests = await asyncio.gather(*map(ask, names))
    return {name: found for name, found in zip(names, manifests, strict=True) if found}


class RemoteClient(Client):
    """Make one with `connect`. It repeats a request only where that cannot do a write twice."""

    def __init__(self, place: Place, timeout: float) -> None:
        self.name = place.name
        """The daemon's name or URL."""
        self._link = Link(place, timeout)
        self._push = Push(self._link)
        self._approver: RemoteClient | None = None
        self._cancels: set[asyncio.Task[None]] = set()

    async def manifest(self) -> Json:
        """Fetched afresh, and checked: see `descriptors`."""
        return (await self._link.connect(afresh=True)).manifest

    async def invoke(self, name: str, input: object = None, **options: Any) -> Any:
        call = invocation(name, input, options)
        call.operation_id = call.operation_id or os.urandom(16).hex()
        return (await self._stoppable(call, "invoke", {})).get("output")

    async def submit(
        self,
        name: str,
        input: object = None,
        *,
        notify: Notify = "transition",
        wake_budget: tuple[int, int] | None = None,
        **options: Any,
    ) -> str:
        require_one_of("notify", notify, Notify)
        extra: Json = {"notifyMode": notify}
        if wake_budget:
            extra["wakeBudget"] = Budget(*wake_budget).to_wire()
        reply = await self._stoppable(invocation(name, input, options), "jobs/submit", extra)
        return str(reply["jobId"])

    async def poll(self, job_id: str) -> Json:
        match job := await self._ask("jobs/poll", {"jobId": job_id}):
            case {"status": "running" | "succeeded" | "failed" | "canceled"}:
                return dict(job)
        raise self._link.lost(Garbled("it gave no job's status"), safe=True)

    async def tail(self, job_id: str, cursor: int = 0) -> Json:
        match tail := await self._ask("jobs/tail", {"jobId": job_id, "cursor": cursor}):
            case {"entries": list(entries), "cursor": int()}:
                if all(isinstance(entry, dict) and "progress" in entry for entry in entries):
                    return dict(tail)
        raise self._link.lost(Garbled("it gave no job's progress"), safe=True)

    async def steer(self, job_id: str, input: object) -> None:
        await self._ask("jobs/steer", {"jobId": job_id}, input_json(input), safe=False)

    async def cancel(self, job_id: str) -> None:
        await self._ask("jobs/cancel", {"jobId": job_id})

    async def subscribe(
        self, event: str, listener: Listener, *, version: int = 1
    ) -> Callable[[], None]:
        _ = self._link.session  # it raises if closed
        return await self._push.subscribe(topic(event, version), listener)

    async def negotiate(
        self,
        required: Collection[str] = (),
        optional: Collection[str] = (),
        versions: tuple[int, int] = (1, 1),
    ) -> Json:
        offer = wire.offer(versions, required, optional)
        try:
            reply = await self._ask("negotiate", offer)
        except Failure as failure:
            if failure.code != "route-not-found":
                raise
            return wire.agree(wire.protocol(), offer)  # it is older than negotiation
        match reply:
            case {"agreement": {"version": int(), "capabilities": list()} as agreement}:
                return dict(agreement)
        raise self._link.lost(Garbled("it gave no agreement"), safe=True)

    def approver(self) -> Client:
        """Raises `approver-token-missing` for a URL that was given no `approver_token`."""
        place = self._link.place.for_approver()
        if place is None:
            raise Failure(
                "approver-token-missing",
                f"This client has no token that may approve calls to {self.name}.",
                recovery="Give approver_token=, or answer with `pillion approve`.",
                category="authorization",
            )
        if place is self._link.place:
            return self
        _ = self._link.session
        self._approver = self._approver or RemoteClient(place, self._link.timeout)
        return self._approver

    async def close(self) -> None:
        await self._push.close()
        if self._cancels:
            await asyncio.wait(self._cancels)
        await self._link.close()
        if self._approver:
            await self._approver.close()

    async def _ask(
        self, route: str, fields: Json, input: bytes | None = None, *, safe: bool = True
    ) -> Any:
        link, data = self._link, body(fields, input)

        async def attempt(known: Known) -> Any:
            return link.read(await link.send(known.endpoint, route, data))

        try:
            return await link.deliver(attempt)
        except Cut as cut:
            if not safe or isinstance(cut, Garbled):
                raise link.lost(cut, safe=safe) from None
        try:
            return await link.deliver(attempt)
        except Cut as cut:
            raise link.lost(cut, safe=True) from None

    async def _stoppable(self, call: Invocation, route: str, extra: Json) -> Json:
        sending = Sending(self._link, call, route, extra)
        try:
            if call.signal is None:
                return await sending.run()
            if call.signal.aborted:
                raise interrupted(sending.descriptor, call)
            # Which operation it is decides what a stop must say, so that is learnt first.
            stop = call.signal
            known = await race(self._link.connect(), sending.descriptor, call, None)
            call.signal = stop
            return await race(sending.run(), known.describe(call.name, call.version), call, None)
        finally:
            if sending.abandoned and route == "invoke":
                task = asyncio.create_task(self._tell_to_cancel(sending.abandoned, call))
                self._cancels.add(task)
                task.add_done_callback(self._cancels.discard)

    async def _tell_to_cancel(self, known: Known, call: Invocation) -> None:
        # Providers repeat call ids, so the session keeps this from stopping another's call.
        fields = {"operationId": call.operation_id, "callerSessionId": call.caller_session_id}
        with contextlib.suppress(Failure, Unsent, Cut):
            await self._link.send(known.endpoint, "cancel", body(fields), timeout=1, limit=4096)
