"""Keyed calls run once: a repeat joins the first, or replays how it ended."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import hashlib
import heapq
import json
import os
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Protocol

from pydantic_core import from_json, to_json

from pillion.errors import Failure
from pillion.operations import marks, wire
from pillion.operations.descriptor import Descriptor
from pillion.operations.invocation import Invocation

MAX_RECEIPTS = 10_000
MAX_BYTES = 10 * 1024 * 1024
POLL_SECONDS = 0.05


def fingerprint(*parts: object) -> str:
    """A hash of JSON data that does not depend on the order of keys."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@dataclass(slots=True)
class Receipt:
    key: str
    request: str
    """The fingerprint of the operation and its input."""
    expires: float
    """In seconds since the epoch."""
    outcome: bytes | Failure | None = None
    """None from before the call runs until it has ended, and so for good after a crash. An output
    is as `marks.pack` gives it."""
    attempt: str = field(default_factory=lambda: os.urandom(8).hex())
    elsewhere: bool = False
    """Another process that shares the store is running the call now."""

    @property
    def columns(self) -> tuple[bytes | None, bytes | None]:
        """The outcome as a database holds it: a failure, or an output."""
        if isinstance(self.outcome, Failure):
            return to_json(wire.failure_to_wire(self.outcome)), None
        return None, self.outcome

    @classmethod
    def from_row(
        cls, key: str, request: str, expires: float, failure: bytes | None, output: bytes | None
    ) -> Receipt:
        outcome = wire.failure_from_wire(from_json(failure)) if failure else output
        return cls(key, request, expires, outcome)


class ReceiptStore(Protocol):
    """Each method is atomic and, on return, durable. A store that cannot work raises `Failure`."""

    async def has(self, key: str) -> bool: ...

    async def claim(self, receipt: Receipt) -> Receipt | None:
        """Store it, unless its key has an unexpired receipt: then return that one."""

    async def settle(self, receipt: Receipt) -> None:
        """Store its outcome and its new expiry."""

    async def release(self, receipt: Receipt) -> None:
        """Free the key, if this attempt holds it."""


class Receipts:
    def __init__(
        self,
        store: ReceiptStore | None = None,
        censor: Callable[[Invocation, Failure], None] = lambda call, failure: None,
    ) -> None:
        """`censor` takes the secrets out of a failure before it is stored."""
        self._store, self._censor = store or MemoryStore(), censor
        # Not asyncio futures: callers may be on different event loops.
        self._running: dict[str, tuple[str, Future[Receipt | None]]] = {}

    async def hold(self, descriptor: Descriptor, call: Invocation) -> bool:
        """Whether this call would only join or replay another."""
        if descriptor.idempotency != "keyed":
            return False
        return _key(call) in self._running or await self._store.has(_key(call))

    async def once(
        self, descriptor: Descriptor, call: Invocation, run: Callable[[], Awaitable[bytes]]
    ) -> bytes:
        key, request = _key(call), fingerprint(call.name, call.version, call.input)
        joined: Future[Receipt | None] = Future()
        while (first := self._running.setdefault(key, (request, joined)))[1] is not joined:
            if first[0] != request:
                raise _conflict()
            call.waiting = False  # if this one is stopped, the first goes on
            if ended := await asyncio.shield(asyncio.wrap_future(first[1])):
                return _replay(ended, request, call)
            call.waiting = True
        expires = time.time() + descriptor.retention + (call.timeout or 0)
        receipt = Receipt(key, request, expires)
        try:
            if earlier := await self._claim(receipt, call):
                return _replay(earlier, request, call)
            return await self._run(descriptor, call, receipt, run)
        finally:
            del self._running[key]
            joined.set_result(None if receipt.outcome is None else receipt)

    async def _claim(self, receipt: Receipt, call: Invocation) -> Receipt | None:
        try:
            earlier = await self._store.claim(receipt)
            while earlier and earlier.elsewhere and earlier.request == receipt.request:
                call.waiting = False  # if this one is stopped, that one goes on
                await asyncio.sleep(POLL_SECONDS)
                earlier = await self._store.claim(receipt)
                call.waiting = True
            if earlier is None and call.replay_only:
                message = f"{call.name} did not run: the receipt that it was to replay is gone."
                raise Failure("cancelled", message, category="cancelled", retryable=True)
        except BaseException:
            await _try(self._store.release(receipt))  # a claim may land after a stop
            raise
        return earlier

    async def _run(
        self,
        descriptor: Descriptor,
        call: Invocation,
        receipt: Receipt,
        run: Callable[[], Awaitable[bytes]],
    ) -> bytes:
        kept = True
        try:
            output = await run()
            receipt.outcome = marks.pack(output, call)
            return output
        except BaseException as error:
            stopped = not isinstance(error, Failure) or (call.signal and call.signal.aborted)
            if stopped and not call.waiting:
                receipt.outcome = _outcome_unknown()
            elif isinstance(error, Failure) and not stopped:
                self._censor(call, error)
                receipt.outcome = error
                kept = error.code in descriptor.errors or "outcome" in error.details
            else:
                kept = False
            raise
        finally:
            receipt.expires = time.time() + descriptor.retention
            await _try(self._store.settle(receipt) if kept else self._store.release(receipt))


async def _try(write: Awaitable[None]) -> None:
    """If it fails, the claim stands, and a repeat is told that the outcome is unknown."""
    with contextlib.suppress(Failure):
        await write


def _key(call: Invocation) -> str:
    return f"{call.caller}:{call.idempotency_key}"


def _replay(receipt: Receipt, request: str, call: Invocation) -> bytes:
    if receipt.request != request:
        raise _conflict()
    if isinstance(receipt.outcome, bytes):
        return marks.unpack(receipt.outcome, call.secrets)
    call.raised = copy.copy(receipt.outcome) or _outcome_unknown()
    raise call.raised


class MemoryStore:
    def __init__(self) -> None:
        self._receipts: dict[str, tuple[Receipt, int]] = {}
        self._expiries: list[tuple[float, str]] = []
        self._bytes = 0

    async def has(self, key: str) -> bool:
        self._expire()
        return key in self._receipts

    async def claim(self, receipt: Receipt) -> Receipt | None:
        if await self.has(receipt.key):
            return self._receipts[receipt.key][0]
        if len(self._receipts) >= MAX_RECEIPTS:
            raise store_full()
        self._receipts[receipt.key] = (receipt, 0)
        return None

    async def settle(self, receipt: Receipt) -> None:
        size = len(receipt.outcome) if isinstance(receipt.outcome, bytes) else 0
        if self._bytes + size > MAX_BYTES:
            receipt, size = without_output(receipt), 0
        self._bytes += size
        self._receipts[receipt.key] = (receipt, size)
        heapq.heappush(self._expiries, (receipt.expires, receipt.key))

    async def release(self, receipt: Receipt) -> None:
        if (held := self._receipts.get(receipt.key)) and held[0] is receipt:
            del self._receipts[receipt.key]

    def _expire(self) -> None:
        while self._expiries and self._expiries[0][0] <= time.time():
            self._bytes -= self._receipts.pop(heapq.heappop(self._expiries)[1])[1]


def store_full() -> Failure:
    """Evicting a receipt to make room would let its write run twice."""
    return Failure(
        "capacity-exceeded",
        "There is no room for another keyed call's receipt, so this did not run.",
        recovery="Wait for receipts to expire, or give the tool a shorter `retention`.",
        category="capacity",
        retryable=True,
    )


def without_output(receipt: Receipt) -> Receipt:
    failure = Failure(
        "response-too-large",
        "This call succeeded earlier, but there was no room to keep its result.",
        recovery="Do not repeat it.",
        category="capacity",
        details={"outcome": "succeeded"},
    )
    return replace(receipt, outcome=failure)


def _conflict() -> Failure:
    message = "This key was used for a different call."
    return Failure("idempotency-conflict", message, recovery="Use a new key.", category="conflict")


def _outcome_unknown() -> Failure:
    return Failure(
        "outcome-unknown",
        "This call was interrupted earlier and may have taken effect, so it was not run again.",
        recovery="Check whether it did. It runs afresh under a new key, as after /reload.",
        category="conflict",
        details={"outcome": "unknown"},
    )
