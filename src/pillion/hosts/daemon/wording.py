"""A call's failure as Vehicle puts it on the wire, where its clients may rely on the words."""

from __future__ import annotations

from pillion.errors import Category, Failure
from pillion.operations.descriptor import Json
from pillion.operations.invocation import Invocation
from pillion.operations.race import STILL_RUNNING
from pillion.operations.wire import failure_to_wire

STATUS: dict[Category, int] = {
    "validation": 400,
    "cancelled": 400,
    "authorization": 403,
    "not_found": 404,
    "conflict": 409,
    "capacity": 413,
    "internal": 500,
    "unavailable": 503,
    "timeout": 504,
}

NO_INPUT = object()
"""Stands for a missing `input`, which the pipeline then finds is not JSON."""


def describe(failure: Failure, call: Invocation) -> Json:
    """An author's own failure passes unchanged."""
    wire = failure_to_wire(failure)
    if failure is call.raised:
        return wire
    if words := _words(failure, call):
        running = failure.message.endswith(STILL_RUNNING)
        wire["message"] = f"{words}.{STILL_RUNNING}" if running else words
        if "outcome" not in failure.details:
            wire.pop("recovery", None)
    return wire | {"operationId": call.operation_id}


def _words(failure: Failure, call: Invocation) -> str | None:
    name, details = f"{call.name}@{call.version}", failure.details
    match failure.code:
        case "not-found":
            return f"No Vehicle operation is registered for {name}"
        case "request-too-large" | "response-too-large" as code if "maxBytes" in details:
            return f"{name} {code.partition('-')[0]} exceeds its {details['maxBytes']}-byte limit"
        case "permission-denied" if "missing" in details:
            return f"{name} requires permissions: {', '.join(details['missing'])}"
        case "invalid-input" | "invalid-output" as code if "issues" in details:
            return f"{name} received {code.replace('-', ' ')}"
        case "invalid-input" if call.input is NO_INPUT:
            return f"{name} request is not JSON-serializable"
        case "idempotency-key-required":
            return f"{name} requires an idempotency key"
        case "deadline-exceeded" if call.timeout is None or call.timeout <= 0:
            return f"{name} deadline has already elapsed"
        case "deadline-exceeded" if call.timeout and not call.waiting:
            return (
                f"{name} exceeded its {round(call.timeout * 1000)}ms deadline -- "
                "the operation was still running when the timeout elapsed"
            )
        case "cancelled" if not failure.retryable:
            return "Vehicle operation cancelled"
        case "handler-failed":
            return f"{name} handler failed"
        case "policy-failed":
            return f"{name} execution policy failed"
        case "approval-required":
            return f"{name} requires approval before it can run"
        case "approval-capability-invalid":
            return f"{name} rejected the presented approval capability"
    return None
