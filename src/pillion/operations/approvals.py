"""A gated call files a request; an approver turns that into a capability for one call."""

from __future__ import annotations

import functools
import hashlib
import os
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NotRequired

from annotated_types import MaxLen
from pydantic import with_config
from pydantic_core import from_json, to_json
from typing_extensions import TypedDict

from pillion.errors import Failure
from pillion.operations.adapters import adapt
from pillion.operations.descriptor import Descriptor, Effect, Json
from pillion.operations.events import Events, describe, topic
from pillion.operations.extent import MAX_DEPTH, too_deep
from pillion.operations.invocation import Invocation, Operation
from pillion.operations.wire import now

RESOLVE = "vehicle.approval.resolve"
STATUS = "vehicle.approval.status"
PENDING = "pillion.approval.pending"
BUILT_IN = (RESOLVE, STATUS, PENDING)
"""None of these may become a model's tool."""
RESOLVE_PERMISSION = "vehicle:approvals:resolve"
REQUESTED = "vehicle.approval.requested"
RESOLVED = "vehicle.approval.resolved"

LIFETIME = 5 * 60
MAX_PENDING = 256
MAX_PENDING_BYTES = 48 * 1024 * 1024
MAX_OUTCOMES = 256
MAX_COMMENT = 2000
SMALL = 4096
"""Bytes. Vehicle's manifest gives this for the request that answers, and for its event."""

Decision = Literal["granted", "denied"]


class Requested(TypedDict):
    requestId: str
    operationName: str
    operationVersion: float
    effect: str
    principal: NotRequired[dict[str, Any]]
    requestedAt: float
    expiresAt: float
    inputHash: str


class Resolved(TypedDict):
    requestId: str
    decision: Decision
    decidedAt: float
    decidedBy: NotRequired[str]
    comment: NotRequired[str]


@with_config({"extra": "forbid"})
class Answer(TypedDict):
    requestId: str
    decision: str
    capability: NotRequired[str]


@dataclass(slots=True)
class _Request:
    about: Requested
    caller: str
    input: bytes

    def covers(self, call: Invocation, input_hash: str) -> bool:
        about = self.about
        ours = (about["operationName"], about["operationVersion"], about["inputHash"], self.caller)
        return ours == (call.name, call.version, input_hash, call.caller)


class _Resolving(Descriptor):
    """The manifest has Vehicle's limit. A comment may come on top, however long in bytes."""

    def to_wire(self) -> Json:
        wire = super().to_wire()
        wire["limits"]["maxRequestBytes"] = SMALL
        return wire


class Approvals:
    def __init__(self, events: Events) -> None:
        self.effects: set[Effect] = {"destructive", "external-write", "open-world"}
        """The effects that need approval. Changes apply to the next call."""
        self.allowed: set[tuple[str, int]] = set()
        """The operations, by name and version, that the owner lets run without it."""
        self._events = events
        self._pending: dict[str, _Request] = {}
        self._granted: dict[str, _Request] = {}
        self._outcomes: dict[str, Json] = {}

    def required(self, descriptor: Descriptor) -> bool:
        gated = descriptor.approval
        if gated is None:
            gated = descriptor.effect in self.effects
        return gated and (descriptor.name, descriptor.version) not in self.allowed

    def admit(self, descriptor: Descriptor, call: Invocation) -> None:
        """Spend the call's capability, or file a request and raise."""
        self._expire()
        input = to_json(call.input)
        input_hash = hashlib.sha256(input).hexdigest()
        if call.approval_capability is None:
            raise self._file(descriptor, call, input, input_hash)
        grant = self._granted.get(call.approval_capability)
        if grant is None or not grant.covers(call, input_hash):
            raise Failure(
                "approval-capability-invalid",
                "The approval is spent, has expired, or was given for another call.",
                recovery="Call again without it to ask afresh.",
                category="authorization",
            )
        del self._granted[call.approval_capability]

    async def resolve(
        self,
        requestId: str,
        decision: Decision,
        decidedBy: str | None = None,
        comment: Annotated[str, MaxLen(MAX_COMMENT)] | None = None,
    ) -> Answer:
        """Grants or denies a pending Vehicle approval request, minting a real capability on \
grant."""
        self._expire()
        request = self._pending.pop(requestId, None)
        if request is None:
            message = f"No pending Vehicle approval request {requestId}"
            raise Failure("not-found", message, category="not_found")
        given = {
            "decision": decision,
            "decidedAt": now(),
            "decidedBy": decidedBy,
            "comment": comment,
        }
        outcome = {key: value for key, value in given.items() if value is not None}
        self._outcomes[requestId] = outcome
        if len(self._outcomes) > MAX_OUTCOMES:
            del self._outcomes[next(iter(self._outcomes))]
        answer = Answer(requestId=requestId, decision=decision)
        if decision == "granted":
            answer["capability"] = os.urandom(32).hex()
            self._granted[answer["capability"]] = _Request(request.about, request.caller, b"")
        news = {"requestId": requestId} | outcome
        if len(to_json(news)) > SMALL:  # `status` still has it
            news.pop("comment", None)
        self._events.publish(topic(RESOLVED), to_json(news))
        return answer

    async def status(self, requestId: str, call: Invocation) -> dict[str, Any]:
        """Say how an approval request stands. Whoever made it also gets its unspent capability."""
        self._expire()
        if (outcome := self._outcomes.get(requestId)) is None:
            status = "pending" if requestId in self._pending else "unknown"
            return {"requestId": requestId, "status": status}
        answer = {"requestId": requestId, "status": "resolved", "outcome": outcome}
        for capability, grant in self._granted.items():
            if (grant.about["requestId"], grant.caller) == (requestId, call.caller):
                answer["capability"] = capability
        return answer

    async def pending(self) -> list[dict[str, Any]]:
        """List the requests that wait for approval, each with its input."""
        self._expire()
        return [{**each.about, "input": from_json(each.input)} for each in self._pending.values()]

    @functools.cached_property
    def operations(self) -> dict[tuple[str, int], Operation]:
        small = {"timeout": 5, "max_timeout": 5, "max_request_bytes": SMALL}
        approver = small | {"permissions": (RESOLVE_PERMISSION,)}
        built_in, everything = Operation.built_in, MAX_PENDING_BYTES + MAX_PENDING * 16384
        resolve = built_in(RESOLVE, self.resolve, max_response_bytes=SMALL, **approver)
        roomier: Json = {"max_request_bytes": SMALL + MAX_COMMENT * len(r"\u0000")}
        resolve.descriptor = _Resolving(**vars(resolve.descriptor) | roomier)
        return {
            (RESOLVE, 1): resolve,
            (STATUS, 1): built_in(STATUS, self.status, effect="read", **small),
            (PENDING, 1): built_in(
                PENDING, self.pending, effect="read", max_response_bytes=everything, **approver
            ),
        }

    @functools.cached_property
    def events(self) -> list[Json]:
        asked = "A gated-effect operation was invoked without a valid approval capability."
        answered = "A pending approval request was granted or denied."
        requested, resolved = (
            adapt(payload, "serialization", globals())[1] | {"additionalProperties": True}
            for payload in (Requested, Resolved)
        )
        return [
            describe(REQUESTED, asked, requested, 16384),
            describe(RESOLVED, answered, resolved, SMALL),
        ]

    def _file(
        self, descriptor: Descriptor, call: Invocation, input: bytes, input_hash: str
    ) -> Failure:
        if too_deep(input, MAX_DEPTH - 2):  # `pending` could then list no request at all
            return Failure("invalid-input", "The input is nested too deep to show to an approver.")
        held = sum(len(request.input) for request in self._pending.values())
        if len(self._pending) >= MAX_PENDING or (held and held + len(input) > MAX_PENDING_BYTES):
            message = "Too many calls are already waiting for approval."
            return Failure("capacity-exceeded", message, category="capacity", retryable=True)
        about = Requested(
            requestId=os.urandom(16).hex(),
            operationName=call.name,
            operationVersion=call.version,
            effect=descriptor.effect or "local-write",
            requestedAt=(asked := now()),
            expiresAt=asked + round(LIFETIME * 1000),
            inputHash=input_hash,
        )
        if call.principal:
            about["principal"] = call.principal
        self._pending[about["requestId"]] = _Request(about, call.caller, input)
        self._events.publish(topic(REQUESTED), to_json(about))
        return Failure(
            "approval-required",
            f"{call.name} needs a person's approval.",
            category="authorization",
            retryable=True,
            details={"requestId": about["requestId"], "expiresAt": about["expiresAt"]},
        )

    def _expire(self) -> None:
        time = now()
        for requests in (self._pending, self._granted):
            for key in [key for key, each in requests.items() if each.about["expiresAt"] <= time]:
                del requests[key]
