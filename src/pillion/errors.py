"""Every exception that Pillion raises, sorted by who must act.

PillionError
├── UsageError      the developer or the owner: a bad definition, call, file or setting
│   ├── LoadError   an extension file did not load
│   └── Unsupported this host cannot do that
├── Failure         the caller of a tool, usually the model
└── StepFailed      the application: the model gave no valid value
"""

from __future__ import annotations

import sys
from typing import Any, Literal, get_args

Category = Literal[
    "validation",
    "cancelled",
    "authorization",
    "not_found",
    "conflict",
    "capacity",
    "internal",
    "unavailable",
    "timeout",
]


class PillionError(Exception):
    """The message says what happened and what to do next."""


class UsageError(PillionError):
    """Pillion was defined, called or set up wrongly."""


class LoadError(UsageError):
    """An extension did not load. The message names the file and, if there is one, the line."""


class Unsupported(UsageError):
    """The host that runs this extension cannot do what was asked."""


class Failure(PillionError):
    """A tool call failed in a way that its caller can act on.

    Args:
        code: A stable name for this kind of failure, such as `locked`.
        message: What happened.
        recovery: What to do next.
        recovery_operation: An operation that helps with that.
        category: The broad kind, which a wire maps to a status.
        retryable: Whether the same call may succeed later.
        retry_after: Seconds to wait before that.
        details: JSON data. The model sees its scalar values.
        cause: The text of an underlying error.
    """

    def __init__(
        self,
        code: str,
        message: str,
        *,
        recovery: str | None = None,
        recovery_operation: str | None = None,
        category: Category = "validation",
        retryable: bool = False,
        retry_after: float | None = None,
        details: dict[str, Any] | None = None,
        cause: str | None = None,
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = str(message)  # an exception will do
        self.recovery = recovery
        self.recovery_operation = recovery_operation
        self.category: Category = category if category in get_args(Category) else "internal"
        self.retryable = retryable
        self.retry_after = retry_after
        self.details = details or {}
        self.cause = None if cause is None else str(cause)

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


StepFailure = Literal["provider", "no-submit", "invalid-submissions", "turn-limit"]


class StepFailed(PillionError):
    """`ask` or `step` ended without a valid value. Only `provider` is worth retrying as it is."""

    def __init__(self, kind: StepFailure, message: str) -> None:
        super().__init__(kind, message)
        self.kind: StepFailure = kind
        self.message = message

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


def how_to_install(extra: str) -> str:
    """By path, since the name `pillion` on a package index may be a stranger's."""
    from pathlib import Path  # a launch needs no advice

    command = f"pip install '.[{extra}]'"
    if Path(sys.prefix, "uv-receipt.toml").exists():  # `pip` would be some other Python's
        command = "uv tool install --reinstall '.[all]'"
    return f"In Pillion's source directory, run: {command}"
