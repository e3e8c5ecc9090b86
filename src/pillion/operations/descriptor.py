"""What an operation is: its name, effect, limits and schemas."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, get_args

from pillion.errors import UsageError

Json = dict[str, Any]
Effect = Literal["read", "local-write", "external-write", "destructive", "open-world"]
Idempotency = Literal["safe", "keyed", "unsafe"]

MAX_BYTES = 16 * 1024 * 1024
DAY = 24 * 60 * 60


class Schemas(Protocol):
    @property
    def input_schema(self) -> Json: ...
    @property
    def output_schema(self) -> Json: ...


@dataclass(frozen=True, slots=True, kw_only=True)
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

    @property
    def writes(self) -> bool:
        """With no declared effect, assume the worst."""
        return self.effect != "read"

    def to_wire(self) -> Json:
        """The manifest entry. It needs an effect and deadlines, so missing ones get defaults."""
        timeout = self.timeout or min(60, self.max_timeout or 60)
        wire: Json = {
            "name": self.name,
            "version": self.version,
            "description": self.description,
            "inputSchema": self.schemas.input_schema,
            "outputSchema": self.schemas.output_schema,
            "permissions": list(self.permissions),
            "effect": self.effect or "local-write",
            "idempotency": {"mode": self.idempotency},
            "streaming": False,
            "longRunning": False,
            "limits": {
                "defaultTimeoutMs": round(timeout * 1000),
                "maxTimeoutMs": round((self.max_timeout or max(timeout, 3600)) * 1000),
                "maxRequestBytes": self.max_request_bytes,
                "maxResponseBytes": self.max_response_bytes,
            },
            "errors": [{"code": code, "description": text} for code, text in self.errors.items()],
        }
        if self.idempotency == "keyed":
            wire["idempotency"]["retentionMs"] = round(self.retention * 1000)
        if self.approval is not None:
            wire["requiresApproval"] = self.approval
        return wire


def require_one_of(option: str, value: object, literal: Any) -> None:
    if value not in get_args(literal):
        raise UsageError(
            f"{option} cannot be {value!r}. Use one of: {', '.join(get_args(literal))}."
        )
