"""What an operation is: its name, effect, limits and schemas."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, get_args

from pillion.errors import UsageError
from pillion.operations.schema import portable

Json = dict[str, Any]
Effect = Literal["read", "local-write", "external-write", "destructive", "open-world"]
Idempotency = Literal["safe", "keyed", "unsafe"]

MAX_BYTES = 16 * 1024 * 1024
DAY = 24 * 60 * 60


class Budget(NamedTuple):
    """How much of a job's progress is kept."""

    updates: int
    bytes: int

    def within(self, limit: Budget) -> Budget:
        return Budget(*map(min, self, limit))

    def to_wire(self) -> Json:
        return {"maxCount": self.updates, "maxBytes": self.bytes}


class Schemas(Protocol):
    @property
    def input_schema(self) -> Json: ...
    @property
    def output_schema(self) -> Json: ...


@dataclass(frozen=True, kw_only=True)
class Descriptor:
    """Times are seconds. Sizes are UTF-8 bytes of compact JSON."""

    name: str
    description: str
    schemas: Schemas
    version: int = 1
    effect: Effect | None = None
    idempotency: Idempotency = "unsafe"
    retention: float = DAY
    permissions: tuple[str, ...] = ()
    approval: bool | None = None
    timeout: float | None = None
    max_timeout: float | None = None
    max_request_bytes: int = MAX_BYTES
    max_response_bytes: int = MAX_BYTES
    errors: Mapping[str, str] = field(default_factory=dict)
    streaming: bool = False
    long_running: bool = False
    background: bool = False
    """Whether it may be submitted as a job."""
    wake_budget: tuple[int, int] = Budget(1000, 256 * 1024)
    max_wake_budget: tuple[int, int] = Budget(10_000, 4 * 1024 * 1024)

    def __post_init__(self) -> None:
        require_one_of("effect", self.effect or "read", Effect)
        require_one_of("idempotency", self.idempotency, Idempotency)
        for option in ("name", "description"):
            if not str(getattr(self, option)).strip():
                raise UsageError(f"{option} must not be blank.")
        for option in ("version", "max_request_bytes", "max_response_bytes"):
            if type(value := getattr(self, option)) is not int or value < 1:
                raise UsageError(f"{option} must be a whole number, 1 or more.")
        for option in ("retention", "timeout", "max_timeout"):
            value = getattr(self, option)
            if value is not None and not (isinstance(value, int | float) and value > 0):
                raise UsageError(f"{option} must be a positive number of seconds.")
        if self.timeout and self.max_timeout and self.timeout > self.max_timeout:
            raise UsageError("timeout must not exceed max_timeout.")
        for option in ("wake_budget", "max_wake_budget"):
            value = getattr(self, option)
            if not isinstance(value, tuple) or [type(n) is int and n > 0 for n in value] != [1, 1]:
                raise UsageError(f"{option} must be two whole numbers: (updates, bytes).")

    @functools.cached_property
    def writes(self) -> bool:
        """With no declared effect, assume the worst."""
        return self.effect != "read"

    @functools.cached_property
    def needs(self) -> frozenset[str]:
        return frozenset(self.permissions)

    @functools.cached_property
    def deadlines(self) -> tuple[float, float]:
        """The default and the longest deadline in a daemon, where every call has one."""
        timeout = self.timeout or min(60, self.max_timeout or 60)
        return timeout, self.max_timeout or max(timeout, 3600)

    @functools.cached_property
    def _portable_input(self) -> Json:
        return portable(self.schemas.input_schema)

    def to_wire(self) -> Json:
        """The manifest entry. It needs an effect and deadlines, so missing ones get defaults."""
        timeout, max_timeout = (max(1, round(seconds * 1000)) for seconds in self.deadlines)
        wire: Json = {
            "name": self.name,
            "version": self.version,
            "description": self.description,
            "inputSchema": self._portable_input,
            "outputSchema": self.schemas.output_schema,
            "permissions": list(self.permissions),
            "effect": self.effect or "local-write",
            "idempotency": {"mode": self.idempotency},
            "streaming": self.streaming,
            "longRunning": self.long_running or self.background,
            "limits": {
                "defaultTimeoutMs": timeout,
                "maxTimeoutMs": max_timeout,
                "maxRequestBytes": self.max_request_bytes,
                "maxResponseBytes": self.max_response_bytes,
            },
            "errors": [{"code": code, "description": text} for code, text in self.errors.items()],
        }
        if self.idempotency == "keyed":
            wire["idempotency"]["retentionMs"] = max(1, round(self.retention * 1000))
        if self.approval is not None:
            wire["requiresApproval"] = self.approval
        if self.background:
            most = Budget(*self.max_wake_budget)
            wire["background"] = {
                "supported": True,
                "defaultWakeBudget": Budget(*self.wake_budget).within(most).to_wire(),
                "maxWakeBudget": most.to_wire(),
            }
        return wire


def require_one_of(option: str, value: object, literal: Any) -> None:
    if value not in literal.__args__:
        raise UsageError(
            f"{option} cannot be {value!r}. Use one of: {', '.join(get_args(literal))}."
        )
