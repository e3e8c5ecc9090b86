"""A manifest that someone else wrote, checked before anything relies on it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pillion.errors import Failure, UsageError
from pillion.operations.descriptor import DAY, Descriptor, Effect, Idempotency, Json

MAX_BYTES = 8 * 1024 * 1024
MAX_OPERATIONS = 10_000

Name = Annotated[str, Field(min_length=1, max_length=256)]
Positive = Annotated[int, Field(gt=0, lt=2**53)]


class _Wire(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class _Limits(_Wire):
    defaultTimeoutMs: Positive
    maxTimeoutMs: Positive
    maxRequestBytes: Positive
    maxResponseBytes: Positive


class _Idempotency(_Wire):
    mode: Idempotency
    retentionMs: Positive = DAY * 1000


class _Error(_Wire):
    code: str
    description: str = ""


class _Background(_Wire):
    supported: bool = False


class _Operation(_Wire):
    name: Name
    version: Positive
    description: str
    inputSchema: Json
    outputSchema: Json = Field(default_factory=dict)
    permissions: list[Name] = Field(default_factory=list)
    effect: Effect
    idempotency: _Idempotency
    limits: _Limits
    errors: list[_Error] = Field(default_factory=list)
    streaming: bool = False
    longRunning: bool = False
    background: _Background | None = None
    requiresApproval: bool | None = None
    approvalRequired: bool | None = None
    available: bool = True
    unavailableReason: str | None = None


class _Protocol(_Wire):
    minimumVersion: Positive = 1
    maximumVersion: Positive = 1
    capabilities: list[str] = Field(default_factory=list)


class _Manifest(_Wire):
    name: Name
    version: str
    description: str = ""
    protocol: _Protocol | None = None
    operations: Annotated[list[_Operation], Field(max_length=MAX_OPERATIONS, fail_fast=True)]
    events: list[Json] = Field(default_factory=list)


@dataclass(frozen=True, slots=True)
class _Schemas:
    input_schema: Json
    output_schema: Json


UNLISTED = Descriptor(name="?", description="?", schemas=_Schemas({}, {}), timeout=3600)
"""What to assume of an operation that the manifest did not have: the worst."""


def descriptors(manifest: Any) -> dict[tuple[str, int], Descriptor]:
    """A manifest's operations by name and version, or `invalid-response` if it is malformed.

    `approval` is the live answer where the daemon gives one. The schemas are JSON objects, and
    have had no other check.
    """
    try:
        operations = _Manifest.model_validate(manifest).operations
        found = {(each.name, each.version): _descriptor(each) for each in operations}
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        path = ".".join(str(part)[:50] for part in first["loc"][:6]) or "the whole"
        raise _malformed(f"{path}: {first['msg']}.") from None
    except UsageError as error:
        raise _malformed(f"in an operation, {error}") from None
    if len(found) < len(operations):
        raise _malformed("it lists an operation twice.")
    return found


def _descriptor(entry: _Operation) -> Descriptor:
    live = entry.approvalRequired
    return Descriptor(
        name=entry.name,
        description=entry.description.strip() or entry.name,
        schemas=_Schemas(entry.inputSchema, entry.outputSchema),
        version=entry.version,
        effect=entry.effect,
        idempotency=entry.idempotency.mode,
        retention=entry.idempotency.retentionMs / 1000,
        permissions=tuple(entry.permissions),
        approval=entry.requiresApproval if live is None else live,
        timeout=entry.limits.defaultTimeoutMs / 1000,
        max_timeout=entry.limits.maxTimeoutMs / 1000,
        max_request_bytes=entry.limits.maxRequestBytes,
        max_response_bytes=entry.limits.maxResponseBytes,
        errors={error.code: error.description for error in entry.errors},
        streaming=entry.streaming,
        long_running=entry.longRunning,
        background=bool(entry.background and entry.background.supported),
    )


def _malformed(problem: str) -> Failure:
    message = f"The daemon's manifest is malformed: {problem}"
    return Failure("invalid-response", message, category="internal")
