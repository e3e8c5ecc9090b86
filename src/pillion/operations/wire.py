"""What both ends of Vehicle's wire agree on: JSON, failures and the protocol's version."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import time
from collections.abc import Collection
from typing import Any

from pydantic_core import from_json, to_json

from pillion.errors import Failure
from pillion.operations.descriptor import Json
from pillion.operations.extent import too_deep
from pillion.operations.values import encode, well_formed

KEYED_DEDUP = "pillion.keyed-dedup"
"""The capability of a server that writes a keyed call's receipt to disk before it runs."""

OPTIONS = {
    "operation_id": "operationId",
    "correlation_id": "correlationId",
    "caller_session_id": "callerSessionId",
    "caller_project_root": "callerProjectRoot",
    "permissions": "permissions",
    "principal": "principal",
    "idempotency_key": "idempotencyKey",
    "expected_revision": "expectedRevision",
    "approval_capability": "approvalCapability",
}
"""The fields of `Invocation` that cross the wire, and their names there."""

MAX_CAUSE = 500
MAX_TEXT = 64 * 1024

_PROCESS, _ids = f"{os.urandom(12).hex()}-", itertools.count(1)


def now() -> int:
    """Unix milliseconds."""
    return time.time_ns() // 1_000_000


def new_id() -> str:
    """Unique, but no secret."""
    return _PROCESS + str(next(_ids))


def loads(data: bytes) -> Any:
    """Strict JSON, at most 200 deep, or a `ValueError`."""
    data = data.removeprefix(b"\xef\xbb\xbf")
    try:
        return from_json(data, allow_inf_nan=False)
    except ValueError as error:
        if "surrogate" not in str(error) and "hex escape" not in str(error):
            raise
    try:  # JavaScript writes half of a surrogate pair as it is; `encode` replaces that
        return from_json(encode(json.loads(data, parse_constant=int)))
    except RecursionError:
        raise ValueError("nested too deeply") from None


def failure_to_wire(failure: Failure) -> Json:
    wire: Json = {
        "code": well_formed(str(failure.code)[:MAX_TEXT]),
        "category": failure.category,
        "message": well_formed(str(failure.message)[:MAX_TEXT]),
        "retryable": bool(failure.retryable) and failure.details.get("outcome") != "unknown",
    }
    if failure.retry_after is not None and 0 <= failure.retry_after < 2**43:
        wire["retryAfterMs"] = round(failure.retry_after * 1000)
    if failure.recovery:
        operation = {"operation": failure.recovery_operation} if failure.recovery_operation else {}
        wire["recovery"] = operation | {"message": well_formed(str(failure.recovery)[:MAX_TEXT])}
    if failure.details:
        wire["details"] = _bounded(failure.details)
    if failure.cause:
        wire["causeMessage"] = well_formed(str(failure.cause)[:MAX_CAUSE])
    return wire


def _bounded(details: Json) -> Any:
    with contextlib.suppress(ValueError):
        secrets: set[str] = set()
        data = encode(details, None, secrets)
        if secrets:  # a failure gets logged and passed on, so its secrets stay masked
            data = to_json(details, fallback=str, inf_nan_mode="null")
        if len(data) <= MAX_TEXT and not too_deep(data):
            return from_json(data)
    outcome = {"outcome": str(details["outcome"])[:100]} if "outcome" in details else {}
    return outcome | {"omitted": "The details are too large, or are not JSON."}


def failure_from_wire(wire: Any) -> Failure | None:
    """None if it is not a failure. Optional fields of the wrong type are left out."""

    def field(source: Any, name: str, *kinds: type) -> Any:
        value = source.get(name) if isinstance(source, dict) else None
        return value if type(value) in kinds else None

    code, message = field(wire, "code", str), field(wire, "message", str)
    if not code or message is None:
        return None
    after, details = field(wire, "retryAfterMs", int, float), wire.get("details")
    details = details if isinstance(details, dict | None) else {"details": details}
    return Failure(
        code,
        message,
        recovery=field(wire.get("recovery"), "message", str),
        recovery_operation=field(wire.get("recovery"), "operation", str),
        category=field(wire, "category", str),
        retryable=wire.get("retryable") is True and field(details, "outcome", str) != "unknown",
        retry_after=after / 1000 if after is not None and 0 <= after < 2**53 else None,
        details=details,
        cause=field(wire, "causeMessage", str),
    )


def protocol(*capabilities: str) -> Json:
    return {"minimumVersion": 1, "maximumVersion": 1, "capabilities": list(capabilities)}


def offer(versions: tuple[int, int], required: Collection[str], optional: Collection[str]) -> Json:
    return {
        "minimumVersion": versions[0],
        "maximumVersion": versions[1],
        "requiredCapabilities": list(required),
        "optionalCapabilities": list(optional),
    }


def agree(protocol: Json, offer: Json) -> Json:
    """The highest shared version, the required capabilities, then the supported optional ones."""
    lowest, highest = offer.get("minimumVersion"), offer.get("maximumVersion")
    required, optional = (offer.get(f"{kind}Capabilities") for kind in ("required", "optional"))
    if not (type(lowest) is int and type(highest) is int and 1 <= lowest <= highest):
        message = "An offer needs whole versions from 1, with the minimum not above the maximum."
        raise Failure("protocol-offer-invalid", message)
    if not (isinstance(required, list) and isinstance(optional, list)) or not (
        _are_names(required) and _are_names(optional)
    ):
        message = "Capabilities are lists of at most 64 unique names of up to 128 characters."
        raise Failure("protocol-offer-invalid", message)
    version = min(highest, protocol["maximumVersion"])
    if version < max(lowest, protocol["minimumVersion"]):
        message = "The offer shares no protocol version with this server."
        raise Failure("protocol-version-incompatible", message, category="conflict")
    if missing := [name for name in required if name not in protocol["capabilities"]]:
        raise Failure(
            "protocol-capability-unsupported",
            f"This server lacks: {', '.join(missing)}.",
            category="conflict",
            details={"missing": missing},
        )
    supported = [name for name in optional if name in protocol["capabilities"]]
    return {"version": version, "capabilities": list(dict.fromkeys(required + supported))}


def _are_names(names: list[Any]) -> bool:
    valid = all(isinstance(name, str) and name.strip() and len(name) <= 128 for name in names)
    return valid and len(set(names)) == len(names) <= 64
