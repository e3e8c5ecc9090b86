"""One call to a daemon, and its one retry where that cannot do a write twice."""

from __future__ import annotations

import math
import time

from pillion.errors import Failure
from pillion.operations import wire
from pillion.operations.checks import input_json
from pillion.operations.descriptor import Descriptor, Json
from pillion.operations.invocation import Invocation
from pillion.operations.remote.link import UNSENT, Known, Link
from pillion.operations.remote.locating import Unsent
from pillion.operations.remote.manifest import UNLISTED
from pillion.operations.remote.transport import Cut, Garbled
from pillion.operations.values import encode

LATE = 5.0
"""Seconds past a call's deadline that the daemon has to say so itself."""


class Sending:
    def __init__(self, link: Link, call: Invocation, route: str, extra: Json) -> None:
        self._link, self._call, self._route = link, call, route
        self._input = input_json(call.input)
        self._fields = {there: getattr(call, here) for here, there in wire.OPTIONS.items()}
        self._fields |= {"name": call.name, "version": call.version, **extra}
        self._fields["permissions"] = list(call.permissions)
        self._start = time.monotonic()
        self._first: Known | None = None
        """Where a request went that may have been carried out."""
        self.abandoned: Known | None = None
        """Where a request is that has had no answer."""
        self.descriptor = UNLISTED
        self._allowed = 0.0

    async def run(self) -> Json:
        link = self._link
        try:
            return await link.deliver(self._attempt)
        except Cut as error:
            cut, self._first = error, self.abandoned
            self.abandoned = None
        mode = self.descriptor.idempotency
        lost = link.lost(cut, safe=mode == "safe")
        if mode == "unsafe" or isinstance(cut, Garbled) or self._left() <= 0:
            raise lost
        try:
            return await link.deliver(self._attempt)
        except Cut:
            self.abandoned = None
            raise lost from None
        except Failure as failure:
            # Most refusals come before the receipts, and say nothing of the first attempt.
            settles = failure.code in self.descriptor.errors or "outcome" in failure.details
            ran = failure.code in ("handler-failed", "idempotency-conflict")
            if settles or ran or (mode == "safe" and failure.code != UNSENT):
                raise
            raise lost from None

    async def _attempt(self, known: Known) -> Json:
        call, link, invoking = self._call, self._link, self._route == "invoke"
        descriptor = known.describe(call.name, call.version)
        if self._first and not self._may_repeat(self._first, known, descriptor):
            raise Cut("it cannot be repeated")
        self.descriptor = descriptor
        fields = self._fields
        if call.timeout is not None:
            left = min(max(0, call.timeout - (time.monotonic() - self._start)), 1e9)
            fields = fields | {
                "deadlineMs" if invoking else "maxLifetimeMs": math.ceil(left * 1000)
            }
        default, longest = descriptor.deadlines
        self._allowed = min(call.timeout or default, longest)
        call.waiting, self.abandoned = False, known
        try:
            reply = await link.send(
                known.endpoint,
                self._route,
                body(fields, self._input),
                limit=2 * descriptor.max_response_bytes + 2**20,
                timeout=max(self._allowed, 0) + LATE if invoking else 60,
                on_progress=call.on_progress if invoking else None,
                secrets=call.secrets,
            )
        except Unsent:
            call.waiting, self.abandoned = self._first is None, None
            raise
        self.abandoned = None
        try:
            data = link.read(reply)
            if not isinstance(data, dict) or not (
                "output" in data if invoking else isinstance(data.get("jobId"), str)
            ):
                raise Garbled("its answer has no result")
        except Cut:
            self.abandoned = known
            raise
        return data

    def _may_repeat(self, first: Known, now: Known, descriptor: Descriptor) -> bool:
        if descriptor.idempotency == "safe":
            return True
        in_time = time.monotonic() - self._start < self.descriptor.retention
        same = first.receipts is not None and first.receipts == now.receipts
        return descriptor.idempotency == "keyed" and same and in_time

    def _left(self) -> float:
        return self._allowed - (time.monotonic() - self._start)


def body(fields: Json, input: bytes | None = None) -> bytes:
    head = encode({key: value for key, value in fields.items() if value is not None})
    return head if input is None else b'%b,"input":%b}' % (head[:-1], input)
