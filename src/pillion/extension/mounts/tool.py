"""A daemon's operation as a tool."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from pillion.errors import Failure, UsageError
from pillion.events import ToolCall
from pillion.extension import approval
from pillion.extension.context import Context
from pillion.extension.mounts.offers import Offer
from pillion.extension.tool import Tool, listed
from pillion.operations import wire
from pillion.operations.approvals import MAX_PENDING, RESOLVE_PERMISSION, STATUS
from pillion.operations.checks import read_input
from pillion.operations.descriptor import Json
from pillion.operations.receipts import fingerprint
from pillion.presentation.text import clean, clip

if TYPE_CHECKING:
    from pillion.extension.mounts.connection import Connection
    from pillion.extension.tool_run import ToolRun

WAIT, UNATTENDED_WAIT = 300.0, 20.0
"""Seconds that a call waits for `pillion approve`, with a person at the host and without."""

_OUTDATED = ("not-found", "operation-unavailable")
_OVERRIDABLE = {*wire.OPTIONS, "timeout"} - {"operation_id"}


class MountedTool(Tool):
    def __init__(self, connection: Connection, offer: Offer) -> None:
        self.connection, self.offer, mount = connection, offer, connection.mount
        self.overrides = mount.overrides(offer.descriptor.name)
        super().__init__(mount.extension, offer.descriptor, offer.signature, self.overrides)
        self.starts_active, self.core = self.active, mount.is_core(offer.descriptor.name)
        self.registered = False
        """Whether the host has it, under `name`."""
        self.left_out: str | None = None
        """Why the host cannot have it."""
        self._requests: dict[str, str] = {}
        """Requests for approval that nobody here answered, by the input's fingerprint."""

    def __str__(self) -> str:
        return f"{self.offer.label} (of the {self.connection.kind} {self.connection.name})"

    @property
    def description(self) -> str:
        return self.offer.description

    @functools.cached_property
    def parameters(self) -> Json:
        return self.offer.signature.parameters

    @functools.cached_property
    def output_schema(self) -> Json:
        return self.offer.signature.returns

    @property
    def origin(self) -> tuple[str, str]:
        manifest = self.connection.manifest or {}
        name, version = (clip(clean(manifest[key][:200]), 100) for key in ("name", "version"))
        return name, version

    @property
    def permissions(self) -> Sequence[str]:
        granted = self.connection.mount.options.get("permissions", super().permissions)
        return [name for name in listed(granted) if name != RESOLVE_PERMISSION]

    @property
    def unavailable(self) -> str | None:
        return self.left_out or self.offer.unavailable

    def validate(self, input: Json) -> None:
        self.offer.signature.parse(read_input(self.descriptor, input))

    async def invoke(self, input: Json, options: Json) -> Any:
        if reason := self.unavailable:
            raise Failure("operation-unavailable", reason, category="unavailable", retryable=True)
        sent = self.offer.signature.parse(read_input(self.descriptor, input))
        options = options | {"principal": self.connection.mount.options.get("principal")}
        options |= await self._overridden(input, options["context"])
        if "approval_capability" not in options and self._requests:
            options["approval_capability"] = await self._granted_meanwhile(input, options)
        try:
            output = await self._send(sent, options)
        except Failure as failure:
            if failure.code in _OUTDATED:
                await self.connection.refresh()
            raise
        await self.connection.settled()  # tools that the call added are there for the next turn
        return output

    async def _send(self, input: Any, options: Json) -> Any:
        client, name = self.connection.client, self.descriptor.name
        if self.descriptor.background:
            try:
                return await client.run_job(name, input, **options)
            except Failure as failure:
                if failure.code != "route-not-found" or "jobId" in failure.details:
                    raise
        return await client.invoke(name, input, **options)

    async def _overridden(self, input: Json, run: ToolRun) -> Json:
        if (hook := self.connection.mount.before_call) is None:
            return {}
        call = ToolCall(self.name, self.signature.normalize(input), run.call.tool_call_id)
        try:
            changes: Json = await hook(call, run.context(), lane=self.extension.lane) or {}
            for option in changes.keys() - _OVERRIDABLE:
                raise UsageError(f"{option!r} is not one of: {', '.join(sorted(_OVERRIDABLE))}.")
        except Failure:
            raise
        except Exception as error:
            message = f"{self.name} did not run, because before_call failed."
            raise Failure("policy-failed", message, category="internal") from error
        return changes

    # Approval. The approver's token is read by `resolve`, so that waits for the owner's word.

    async def approve(
        self, request: str, input: Json, ctx: Context, report: Callable[[Any], None] | None
    ) -> str | None:
        client = self.connection.client
        try:
            client.approver()
        except Failure:
            return await self._wait_for(request, input, ctx, report)
        granted = await approval.decide(self, input, ctx)
        if granted is None:
            if ctx.has_ui:
                return None
            raise self._left_pending(request, input, approval.refusal(self, ctx))
        try:
            return await client.resolve(request, "granted" if granted else "denied")
        except Failure as failure:
            if not granted:
                return None
            required = _required(f"{self.name} did not run: the daemon did not take the approval.")
            required.cause = str(failure)
            raise self._left_pending(request, input, required) from None

    async def _wait_for(
        self, request: str, input: Json, ctx: Context, report: Callable[[Any], None] | None
    ) -> str | None:
        address = self.connection.mount.address
        await ctx.ui.notify(f"{self.name} waits for approval. Run `pillion approve {address}`.")
        if report:
            report({"message": "Waiting for `pillion approve`"})
        try:
            async with asyncio.timeout(WAIT if ctx.has_ui else UNATTENDED_WAIT):
                return await self.connection.client.approval(request, signal=ctx.signal)
        except (Failure, TimeoutError) as error:
            if ctx.signal.aborted:
                return None
            if isinstance(error, Failure) and error.code == "approval-denied":
                raise
        required = _required(f"{self.name} needs a person's approval, and has not got it.")
        required.recovery = "The owner can give the mount an approver_token."
        raise self._left_pending(request, input, required)

    def _left_pending(self, request: str, input: Json, failure: Failure) -> Failure:
        if len(self._requests) < MAX_PENDING:
            self._requests[fingerprint(input)] = request
        later = "If the owner grants the request with `pillion approve`, the same call will run."
        failure.recovery = f"{failure.recovery or ''} {later}".strip()
        return failure

    async def _granted_meanwhile(self, input: Json, options: Json) -> str | None:
        status = None
        if request := self._requests.pop(fingerprint(input), None):
            with contextlib.suppress(Failure):
                status = await self.connection.client.invoke(
                    STATUS, {"requestId": request}, signal=options["signal"]
                )
        match status:
            case {"capability": str(capability)}:
                return capability
            case {"status": "pending"}:  # a second request would be a second thing to answer
                raise _required(f"{self.name} needs a person's approval.", requestId=request)
        return None


def _required(message: str, **details: Any) -> Failure:
    return Failure("approval-required", message, category="authorization", details=details)
