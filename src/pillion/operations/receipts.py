"""Keyed calls run once: a repeat joins the first, or replays how it ended."""

from __future__ import annotations

import asyncio
import copy
import hashlib
import heapq
import json
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from pillion.errors import Failure
from pillion.operations.descriptor import Descriptor
from pillion.operations.invocation import Invocation

MAX_RECEIPTS = 10_000
MAX_BYTES = 10 * 1024 * 1024


def fingerprint(*parts: object) -> str:
    """A hash of JSON data that does not depend on the order of keys."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@dataclass(slots=True)
class _Receipt:
    request: str
    secrets: set[str]
    # Not an asyncio future: a receipt may outlive the event loop that made it.
    outcome: Future[bytes | Failure | None] = field(default_factory=Future)
    size: int = 0


class Receipts:
    def __init__(self) -> None:
        self._receipts: dict[str, _Receipt] = {}
        self._expiries: list[tuple[float, str]] = []
        self._bytes = 0

    def __contains__(self, key: str | None) -> bool:
        self._expire()
        return key in self._receipts

    async def once(
        self, descriptor: Descriptor, call: Invocation, run: Callable[[], Awaitable[bytes]]
    ) -> bytes:
        key = call.idempotency_key or ""
        request = fingerprint(call.name, call.version, call.input)
        if key in self:
            return await self._replay(self._receipts[key], request, call)
        if len(self._receipts) >= MAX_RECEIPTS:
            # Evicting one would let its write run twice.
            raise Failure(
                "capacity-exceeded",
                f"All {MAX_RECEIPTS:,} receipts for keyed calls are in use, so this did not run.",
                recovery="Wait for receipts to expire, or give the tool a shorter `retention`.",
                category="capacity",
                retryable=True,
            )
        receipt = self._receipts[key] = _Receipt(request, call.secrets)
        try:
            output = await run()
        except BaseException as error:
            self._failed(key, descriptor, call, error)
            raise
        if self._bytes + len(output) > MAX_BYTES:
            self._keep(key, descriptor, _result_not_kept())
        else:
            receipt.size = len(output)
            self._keep(key, descriptor, output)
        return output

    async def _replay(self, receipt: _Receipt, request: str, call: Invocation) -> bytes:
        if receipt.request != request:
            raise Failure(
                "idempotency-conflict",
                "This key was used for a different call.",
                recovery="Use a new key.",
                category="conflict",
            )
        call.waiting = False
        outcome = await asyncio.shield(asyncio.wrap_future(receipt.outcome))
        call.secrets |= receipt.secrets
        if isinstance(outcome, bytes):
            return outcome
        raise copy.copy(outcome) if outcome else _first_call_failed()

    def _failed(
        self, key: str, descriptor: Descriptor, call: Invocation, error: BaseException
    ) -> None:
        stopped = call.signal is not None and call.signal.aborted
        if stopped and not call.waiting:
            self._keep(key, descriptor, _outcome_unknown())
        elif isinstance(error, Failure) and (
            error.code in descriptor.errors or error.details.get("outcome") == "succeeded"
        ):
            self._keep(key, descriptor, error)
        else:
            self._receipts.pop(key).outcome.set_result(error if type(error) is Failure else None)

    def _keep(self, key: str, descriptor: Descriptor, outcome: bytes | Failure) -> None:
        receipt = self._receipts[key]
        self._bytes += receipt.size
        receipt.outcome.set_result(outcome)
        heapq.heappush(self._expiries, (time.monotonic() + descriptor.retention, key))

    def _expire(self) -> None:
        while self._expiries and self._expiries[0][0] <= time.monotonic():
            self._bytes -= self._receipts.pop(heapq.heappop(self._expiries)[1]).size


def _outcome_unknown() -> Failure:
    return Failure(
        "outcome-unknown",
        "This call was interrupted earlier and may have taken effect, so it was not run again.",
        recovery="Check whether it did. It can run afresh after a restart or /reload.",
        category="conflict",
        details={"outcome": "unknown"},
    )


def _result_not_kept() -> Failure:
    return Failure(
        "response-too-large",
        "This call succeeded earlier, but there was no room to keep its result.",
        recovery="Do not repeat it.",
        category="capacity",
        details={"outcome": "succeeded"},
    )


def _first_call_failed() -> Failure:
    message = "The call that this one joined was stopped before it started."
    return Failure("cancelled", message, category="cancelled", retryable=True)
