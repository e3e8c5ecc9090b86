"""The one pipeline: validate, authorise, approve, de-duplicate, run, check."""

from __future__ import annotations

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from pillion.errors import Failure
from pillion.operations.approvals import BUILT_IN, Approvals
from pillion.operations.checks import (
    after_effect,
    authorise,
    check_output,
    check_response,
    parse,
    read_input,
    schema_with_text,
    take_input,
)
from pillion.operations.descriptor import Descriptor, Json
from pillion.operations.events import Events
from pillion.operations.invocation import Invocation, Operation
from pillion.operations.named_tuples import holds_any, named
from pillion.operations.outputs import invalid_output
from pillion.operations.race import interrupted, race
from pillion.operations.receipts import Receipts
from pillion.operations.values import encode
from pillion.operations.wire import new_id, protocol

if TYPE_CHECKING:
    from pillion.operations.jobs import Jobs

Proceed = Callable[[], Awaitable[Any]]
Middleware = Callable[[Invocation, Proceed], Awaitable[Any]]
Gate = Callable[[Invocation], Awaitable[None]]
Observer = Callable[[Invocation, Failure | None, float], None]


class Registry:
    def __init__(self, name: str, description: str = "", version: str = "1") -> None:
        self.name, self.description, self.version = name, description or name, version
        self.events = Events()
        self.approvals = Approvals(self.events)
        self.receipts = Receipts()
        self.middleware: list[Middleware] = []
        self.gate: Gate | None = None
        """Judges a valid call before anyone is asked. It may raise, or replace `call.input`."""
        self.observers: list[Observer] = []
        """Told of each call's failure, if any, and its seconds. They must not raise."""
        self.operations: dict[tuple[str, int], Operation] = {}

    @functools.cached_property
    def jobs(self) -> Jobs:
        """In memory, unless a daemon has put its own here."""
        from pillion.operations.database import Database
        from pillion.operations.jobs import SCHEMA, Jobs

        return Jobs(self, Database(None, SCHEMA))

    def register(self, operation: Operation) -> None:
        name, version = key = operation.descriptor.name, operation.descriptor.version
        if key in self.operations or name in BUILT_IN:
            message = f"{name}@{version} is already registered."
            raise Failure("duplicate-owner", message, category="conflict")
        self.operations[key] = operation

    def find(self, name: str, version: int) -> Operation | None:
        key = (name, version)
        return self.operations.get(key) or self.approvals.operations.get(key)

    def manifest(self) -> Json:
        operations = self.operations | self.approvals.operations
        return {
            "name": self.name,
            "version": self.version,
            "description": self.description,
            "protocol": protocol(),
            "operations": [self._describe(operation) for operation in operations.values()],
            "events": [event.to_wire() for event in self.events] + self.approvals.events,
            "approvalPolicy": {
                "status": "enabled" if self.approvals.effects else "disabled",
                "requireApprovalForEffects": sorted(self.approvals.effects),
                "unconfiguredRiskyOperations": [],
            },
        }

    async def invoke(self, call: Invocation) -> Any:
        """The output as JSON data. Whatever goes wrong is raised as a `Failure`."""
        data = await self.invoke_json(call)
        try:
            return from_json(data)
        except ValueError:  # the one thing that can be written but not read
            failure = invalid_output("has a number of over 4,300 digits, which must be a string")
            descriptor = self.operations[call.name, call.version].descriptor
            raise after_effect(descriptor, failure) from None

    async def invoke_json(self, call: Invocation) -> bytes:
        """`invoke`, for a caller that only passes the output on."""
        start = time.perf_counter()
        try:
            operation, arguments, timeout = self._check(call)
            body = self._run(operation, arguments, call)
            output = await race(body, operation.descriptor, call, timeout)
        except Failure as failure:
            for observer in self.observers:
                observer(call, failure, time.perf_counter() - start)
            raise
        for observer in self.observers:
            observer(call, None, time.perf_counter() - start)
        return output

    def _check(self, call: Invocation) -> tuple[Operation, Json, float | None]:
        call.operation_id = call.operation_id or new_id()
        operation = self.find(call.name, call.version)
        if operation is None:
            raise not_found(call)
        if (reason := operation.unavailable) is not None:
            raise Failure("operation-unavailable", reason, category="unavailable", retryable=True)
        descriptor = operation.descriptor
        if call.steering is not None and not descriptor.background:
            raise Failure("background-not-supported", f"{call.name} cannot run as a job.")
        call.input, text = take_input(descriptor, call.input, bool(call.caller))
        authorise(descriptor, call)
        if descriptor.idempotency == "keyed" and not (call.idempotency_key or "").strip():
            raise Failure("idempotency-key-required", f"{call.name} needs an idempotency key.")
        try:
            arguments = parse(operation, call.input, text)
        except Failure as failure:
            if failure.code not in ("invalid-input", "handler-failed"):  # a validator's own
                call.raised = failure
            raise
        call.timeout = _deadline(descriptor, call)
        if call.signal and call.signal.aborted:
            raise interrupted(descriptor, call)
        return operation, arguments, call.timeout

    async def _run(self, operation: Operation, arguments: Json, call: Invocation) -> bytes:
        descriptor = operation.descriptor
        if self.gate:
            given = call.input
            await self.gate(call)
            if call.input is not given:
                call.input = read_input(descriptor, call.input)
                arguments = parse(operation, call.input)
        # Last, so that nobody is asked about a call that cannot run, or one that already has.
        if self.approvals.required(descriptor):
            call.replay_only = await self.receipts.hold(descriptor, call)
            if not call.replay_only:
                self.approvals.admit(descriptor, call)
        if call.on_admitted:
            await call.on_admitted()
        # Not given the call itself: that cycle would leave each call to the garbage collector.
        call.on_progress = functools.partial(_progress, descriptor, call.secrets, call.on_progress)
        if self.middleware:
            return await self._through_middleware(operation, call)
        return await self._once(operation, arguments, call)

    async def _through_middleware(self, operation: Operation, call: Invocation) -> bytes:
        handled = b""
        inner: Failure | None = None

        async def innermost() -> Any:
            nonlocal handled, inner
            try:
                call.input = read_input(operation.descriptor, call.input)  # it may be rewritten
                handled = await self._once(operation, parse(operation, call.input), call)
            except Failure as failure:
                inner = failure
                raise
            return from_json(handled)

        proceed: Proceed = innermost
        for middleware in reversed(self.middleware):
            proceed = functools.partial(middleware, call, proceed)
        try:
            output = await proceed()
        except BaseException as error:
            if error is not inner:
                failure = Failure("policy-failed", "Middleware failed.", category="internal")
                _contain(
                    error, call, after_effect(operation.descriptor, failure) if handled else failure
                )
            raise
        if handled and output == from_json(handled):
            return handled
        call.text = None
        return check_output(operation, output, call)

    def _once(self, operation: Operation, arguments: Json, call: Invocation) -> Awaitable[bytes]:
        if operation.descriptor.idempotency != "keyed":
            return _handle(operation, arguments, call)
        run = functools.partial(_handle, operation, arguments, call)
        return self.receipts.once(operation.descriptor, call, run)

    def _describe(self, operation: Operation) -> Json:
        entry = operation.descriptor.to_wire()
        if operation.signature.worded and entry["outputSchema"]:
            entry["outputSchema"] = schema_with_text(entry["outputSchema"])
        entry["available"] = operation.unavailable is None
        if operation.unavailable is not None:
            entry["unavailableReason"] = operation.unavailable
        return entry | {"approvalRequired": self.approvals.required(operation.descriptor)}


def not_found(call: Invocation) -> Failure:
    message = f"There is no operation {call.name}@{call.version}."
    return Failure("not-found", message, category="not_found")


def _deadline(descriptor: Descriptor, call: Invocation) -> float | None:
    if call.timeout is not None and call.timeout <= 0:
        raise interrupted(descriptor, call, 0)
    if call.steering is not None:  # only its own lifetime limits a job
        return call.timeout
    if call.caller:
        default, longest = descriptor.deadlines
        return min(call.timeout or default, longest)
    if call.timeout is None:
        return descriptor.timeout or descriptor.max_timeout
    return min(call.timeout, descriptor.max_timeout or call.timeout)


def _progress(
    descriptor: Descriptor, secrets: set[str], report: Callable[[Any], None] | None, value: object
) -> None:
    data = encode(value, None, secrets)
    if data.find(b"[") >= 0 and holds_any(value):
        data = encode(named(value), None, secrets)
    try:
        check_response(descriptor, data)
    except Failure as failure:
        if descriptor.writes:  # this cuts the body short, and must not free its key
            failure.details["outcome"] = "unknown"
            failure.recovery = "Check whether it took effect before calling it again."
        raise
    if report:
        report(from_json(data))


async def _handle(operation: Operation, arguments: Json, call: Invocation) -> bytes:
    try:
        output = await operation.handler(arguments, call)
    except BaseException as error:  # SystemExit too: a tool that calls `sys.exit` ends only itself
        _contain(
            error, call, Failure("handler-failed", f"{call.name} failed.", category="internal")
        )
        raise
    return check_output(operation, output, call)


def _contain(error: BaseException, call: Invocation, failure: Failure) -> None:
    """Turn a plain exception into a failure. Its text stays in `__cause__`, off every wire."""
    if isinstance(error, Failure):
        call.raised = error
    elif not isinstance(error, GeneratorExit):
        task = asyncio.current_task()
        if not (isinstance(error, asyncio.CancelledError) and task and task.cancelling()):
            raise failure from error
