"""One call of an operation, and the operation that it reaches."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Literal

from pillion.abort import Signal
from pillion.errors import Failure
from pillion.operations.descriptor import Descriptor, Json
from pillion.operations.signature import Injected, Signature

Notify = Literal["always", "transition", "first-only"]
"""Which of a job's progress values are kept."""


@dataclass(slots=True)
class Invocation(Injected):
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
    """Grows by the value of each `SecretStr` that the handler returns or reports."""
    find_secrets: Callable[[bytes], Collection[str]] | None = None
    """Gives the further secrets in some JSON, which only the daemon can recognise."""
    waiting: bool = True
    """True until the handler's body starts. Until then the call has had no effect."""
    caller: str = ""
    """Stands for the token of a call to a daemon. Keys, approvals and jobs are private to it."""
    steering: asyncio.Queue[Any] | None = None
    """What the caller has sent to a job since submitting it. None unless this is a job."""
    on_admitted: Callable[[], Awaitable[None]] | None = None
    """Awaited once every check has passed, before anything runs."""
    replay_only: bool = False
    """It skipped approval because its key has a receipt, so it must not run if that is gone."""
    text: str | None = None
    """The handler's own words for a model, which go with its output as a content block."""
    raised: Failure | None = None
    """The failure that the author's code raised, as opposed to the pipeline's."""


@dataclass(slots=True)
class Operation:
    descriptor: Descriptor
    signature: Signature
    handler: Callable[[Json, Invocation], Awaitable[object]]
    """Takes the parsed arguments. It clears `waiting` as its body starts."""
    unavailable: str | None = None
    """Why it cannot be called just now."""

    @classmethod
    def built_in(cls, name: str, function: Callable[..., Any], **policy: Any) -> Operation:
        """One of Pillion's own, from an async function that may take the `call`."""
        signature = Signature(function)

        async def handler(arguments: Json, call: Invocation) -> object:
            call.waiting = False
            return await function(**arguments, **dict.fromkeys(signature.injected, call))

        policy.update(description=signature.description, approval=False)
        if policy.get("effect") == "read":
            policy["idempotency"] = "safe"
        return cls(Descriptor(name=name, schemas=signature, **policy), signature, handler)
