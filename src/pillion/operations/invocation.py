"""One call of an operation, and the operation that it reaches."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from pillion.abort import Signal
from pillion.operations.descriptor import Descriptor, Json
from pillion.operations.signature import Signature


@dataclass(slots=True)
class Invocation:
    """What the caller asks for. Middleware and the handler see all of it."""

    name: str
    input: Any
    version: int = 1
    operation_id: str | None = None
    correlation_id: str | None = None
    caller_session_id: str | None = None
    caller_project_root: str | None = None
    permissions: Collection[str] = ()
    principal: Json | None = None
    idempotency_key: str | None = None
    expected_revision: str | int | None = None
    approval_capability: str | None = None
    timeout: float | None = None
    signal: Signal | None = None
    on_progress: Callable[[Any], None] | None = None
    """Takes JSON data, and is called on whichever thread reports progress."""
    context: Any = None
    """Handed to the handler as it is. It never leaves this process."""
    secrets: set[str] = field(default_factory=set)
    """Grows by the value of each `SecretStr` that the handler returns."""
    waiting: bool = True
    """True until the handler's body starts. Until then the call has had no effect."""


@dataclass(slots=True)
class Operation:
    descriptor: Descriptor
    signature: Signature
    handler: Callable[[Json, Invocation], Awaitable[object]]
    """Takes the parsed arguments. It clears `waiting` as its body starts."""
    unavailable: str | None = None
    """Why it cannot be called just now."""
