"""A gated call files a request; an approver turns that into a capability for one call."""

from __future__ import annotations

import hashlib
import os
import time
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import MaxLen
from pydantic_core import to_json

from pillion.errors import Failure
from pillion.operations.descriptor import Descriptor, Effect, Json
from pillion.operations.invocation import Invocation

RESOLVE = "vehicle.approval.resolve"
STATUS = "vehicle.approval.status"
RESOLVE_PERMISSION = "vehicle:approvals:resolve"

LIFETIME = 5 * 60
MAX_PENDING = 256
MAX_OUTCOMES = 256


@dataclass(frozen=True, slots=True)
class _Request:
    subject: tuple[str, int, str]
    """The operation, its version and the hash of its input."""
    expires: float


class Approvals:
    def __init__(self) -> None:
        self.effects: set[Effect] = {"destructive", "external-write", "open-world"}
        """The effects that need approval. Changes apply to the next call."""
        self._pending: dict[str, _Request] = {}
        self._granted: dict[str, _Request] = {}
        self._outcomes: dict[str, Json] = {}

    def required(self, descriptor: Descriptor) -> bool:
        if descriptor.approval is None:
            return descriptor.effect in self.effects
        return descriptor.approval

    def admit(self, call: Invocation) -> None:
        """Spend the call's capability, or file a request and raise."""
        self._expire()
        subject = (call.name, call.version, hashlib.sha256(to_json(call.input)).hexdigest())
        if call.approval_capability is None:
            raise self._file(subject)
        grant = self._granted.get(call.approval_capability)
        if grant is None or grant.subject != subject:
            raise Failure(
                "approval-capability-invalid",
                "The approval is spent, has expired, or was given for another call.",
                recovery="Call again without it to ask afresh.",
                category="authorization",
            )
        del self._granted[call.approval_capability]

    def resolve(
        self,
        requestId: str,
        decision: Literal["granted", "denied"],
        decidedBy: str | None = None,
        comment: Annotated[str, MaxLen(2000)] | None = None,
    ) -> dict[str, Any]:
        """Grant or deny a pending approval request."""
        self._expire()
        request = self._pending.pop(requestId, None)
        if request is None:
            message = "No such approval request is pending. It may have expired."
            raise Failure("not-found", message, category="not_found")
        given = {"decision": decision, "decidedBy": decidedBy, "comment": comment}
        outcome = {key: value for key, value in given.items() if value is not None}
        self._outcomes[requestId] = outcome | {"decidedAt": round(time.time() * 1000)}
        if len(self._outcomes) > MAX_OUTCOMES:
            del self._outcomes[next(iter(self._outcomes))]
        if decision == "denied":
            return {"requestId": requestId, "decision": decision}
        capability = os.urandom(32).hex()
        self._granted[capability] = request
        return {"requestId": requestId, "decision": decision, "capability": capability}

    def status(self, requestId: str) -> dict[str, Any]:
        """Say whether an approval request is pending, and how it was decided."""
        self._expire()
        if outcome := self._outcomes.get(requestId):
            return {"requestId": requestId, "status": "resolved", "outcome": outcome}
        status = "pending" if requestId in self._pending else "unknown"
        return {"requestId": requestId, "status": status}

    def _file(self, subject: tuple[str, int, str]) -> Failure:
        if len(self._pending) >= MAX_PENDING:
            message = f"{MAX_PENDING} calls are already waiting for approval."
            return Failure("capacity-exceeded", message, category="capacity", retryable=True)
        request_id, expires = os.urandom(16).hex(), time.time() + LIFETIME
        self._pending[request_id] = _Request(subject, expires)
        return Failure(
            "approval-required",
            f"{subject[0]} needs a person's approval.",
            category="authorization",
            retryable=True,
            details={"requestId": request_id, "expiresAt": round(expires * 1000)},
        )

    def _expire(self) -> None:
        now = time.time()
        for requests in (self._pending, self._granted):
            for key in [key for key, request in requests.items() if request.expires <= now]:
                del requests[key]
