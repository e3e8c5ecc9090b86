"""The one pipeline: validate, authorise, approve, de-duplicate, run, check."""

from __future__ import annotations

import asyncio
import functools
import json
import os
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_core import from_json

from pillion.errors import Failure
from pillion.operations.approvals import RESOLVE, RESOLVE_PERMISSION, STATUS, Approvals
from pillion.operations.descriptor import Descriptor, Json
from pillion.operations.invocation import Invocation, Operation
from pillion.operations.race import interrupted, race
from pillion.operations.receipts import Receipts
from pillion.operations.signature import Signature, invalid_output
from pillion.operations.values import NotJson, encode

Proceed = Callable[[], Awaitable[Any]]
Middleware = Callable[[Invocation, Proceed], Awaitable[Any]]


class Registry:
    def __init__(self, name: str, description: str = "", version: str = "1") -> None:
        self.name, self.description, self.version = name, description or name, version
        self.approvals = Approvals()
        self.middleware: list[Middleware] = []
        self._receipts = Receipts()
        self._operations: dict[tuple[str, int], Operation] = {}

    def register(self, operation: Operation) -> None:
        name, version = key = operation.descriptor.name, operation.descriptor.version
        if key in self._operations or name in (RESOLVE, STATUS):
            message = f"{name}@{version} is already registered."
            raise Failure("duplicate-owner", message, category="conflict")
        self._operations[key] = operation

    def manifest(self) -> Json:
        return {
            "name": self.name,
            "version": self.version,
            "description": self.description,
            "operations": [
                self._describe(operation)
                for operation in (self._operations | self._built_in).values()
            ],
            "approvalPolicy": {
                "status": "enabled" if self.approvals.effects else "disabled",
                "requireApprovalForEffects": sorted(self.approvals.effects),
                "unconfiguredRiskyOperations": [],
            },
        }

    async def invoke(self, call: Invocation) -> Any:
        """The output as JSON data. Whatever goes wrong is raised as a `Failure`."""
        operation = self._find(call)
        descriptor = operation.descriptor
        call.operation_id = call.operation_id or os.urandom(16).hex()
        call.input = read_input(descriptor, call.input)
        _authorise(descriptor, call)
        keyed = descriptor.idempotency == "keyed"
        if keyed and not (call.idempotency_key or "").strip():
            raise Failure("idempotency-key-required", f"{call.name} needs an idempotency key.")
        arguments = parse(operation, call.input)
        timeout = _deadline(descriptor, call)
        if call.signal and call.signal.aborted:
            raise interrupted(descriptor, call)
        # Last, so that nobody is asked about a call that cannot run, or one that already has.
        replay = keyed and call.idempotency_key in self._receipts
        if self.approvals.required(descriptor) and not replay:
            self.approvals.admit(call)
        call.on_progress = functools.partial(_progress, descriptor, call, call.on_progress)
        run = self._through_middleware if self.middleware else self._once
        output = await race(run(operation, arguments, call), descriptor, call, timeout)
        try:
            return from_json(output)
        except ValueError:
            raise _after_effect(descriptor, invalid_output("is nested too deeply")) from None

    def _find(self, call: Invocation) -> Operation:
        key = (call.name, call.version)
        operation = self._operations.get(key) or self._built_in.get(key)
        if operation is None:
            message = f"There is no operation {call.name}@{call.version}."
            raise Failure("not-found", message, category="not_found")
        if (reason := operation.unavailable) is not None:
            raise Failure("operation-unavailable", reason, category="unavailable", retryable=True)
        return operation

    async def _through_middleware(self, operation: Operation, _: Json, call: Invocation) -> bytes:
        descriptor = operation.descriptor
        handled = b""

        async def innermost() -> Any:
            nonlocal handled
            call.input = read_input(descriptor, call.input)  # it may have been rewritten
            handled = await self._once(operation, parse(operation, call.input), call)
            return from_json(handled)

        proceed: Proceed = innermost
        for middleware in reversed(self.middleware):
            proceed = functools.partial(middleware, call, proceed)
        output = await _contain(proceed(), "policy-failed", "Middleware failed.")
        if handled and output == from_json(handled):
            return handled
        return _check_output(operation, output, call)

    async def _once(self, operation: Operation, arguments: Json, call: Invocation) -> bytes:
        async def run() -> bytes:
            body = operation.handler(arguments, call)
            output = await _contain(body, "handler-failed", f"{call.name} failed.")
            return _check_output(operation, output, call)

        if operation.descriptor.idempotency == "keyed":
            return await self._receipts.once(operation.descriptor, call, run)
        return await run()

    def _describe(self, operation: Operation) -> Json:
        entry = operation.descriptor.to_wire()
        entry["available"] = operation.unavailable is None
        if operation.unavailable is not None:
            entry["unavailableReason"] = operation.unavailable
        return entry | {"approvalRequired": self.approvals.required(operation.descriptor)}

    @functools.cached_property
    def _built_in(self) -> dict[tuple[str, int], Operation]:
        def built_in(name: str, method: Callable[..., Json], **policy: Any) -> Operation:
            async def handler(arguments: Json, call: Invocation) -> Json:
                return method(**arguments)

            schemas = Signature(method)
            about = Descriptor(
                name=name, description=schemas.description, schemas=schemas, **policy
            )
            return Operation(about, schemas, handler)

        resolve, status = self.approvals.resolve, self.approvals.status
        return {
            (RESOLVE, 1): built_in(
                RESOLVE, resolve, approval=False, permissions=(RESOLVE_PERMISSION,)
            ),
            (STATUS, 1): built_in(
                STATUS, status, approval=False, effect="read", idempotency="safe"
            ),
        }


def read_input(descriptor: Descriptor, value: object) -> Json:
    """A private copy of the input, which has passed through JSON as a remote one would."""
    try:
        data = encode(value)
        if b"null" in data:  # `encode` writes NaN as null, which an input must not come to
            json.dumps(value, allow_nan=False, default=lambda _: None, skipkeys=True)
        _check_size("request", len(data), descriptor.max_request_bytes)
        copy = from_json(data)
    except NotJson as error:
        raise Failure("invalid-input", f"The input is not JSON ({error}).") from None
    except ValueError:
        message = "The input holds NaN or infinity, or is nested more than 200 deep."
        raise Failure("invalid-input", message) from None
    if not isinstance(copy, dict):
        raise Failure("invalid-input", "The input must be an object of named arguments.")
    return copy


def parse(operation: Operation, data: Json) -> Json:
    try:
        return operation.signature.parse(data)
    except Failure:
        raise
    except Exception as error:  # a validator raised something other than ValueError
        message = f"{operation.descriptor.name} failed while checking its input."
        raise Failure("handler-failed", message, category="internal") from error


def _authorise(descriptor: Descriptor, call: Invocation) -> None:
    if missing := [name for name in descriptor.permissions if name not in call.permissions]:
        message = f"{call.name} needs permissions that the caller lacks: {', '.join(missing)}."
        details = {"missing": missing}
        raise Failure("permission-denied", message, category="authorization", details=details)


def _deadline(descriptor: Descriptor, call: Invocation) -> float | None:
    if call.timeout is None:
        return descriptor.timeout or descriptor.max_timeout
    if call.timeout <= 0:
        raise interrupted(descriptor, call, 0)
    return min(call.timeout, descriptor.max_timeout or call.timeout)


def _progress(
    descriptor: Descriptor, call: Invocation, report: Callable[[Any], None] | None, value: object
) -> None:
    data = encode(value, None, call.secrets)
    _check_size("response", len(data), descriptor.max_response_bytes)
    if report:
        report(from_json(data))


async def _contain(body: Awaitable[object], code: str, message: str) -> object:
    """Turn any exception into a failure. Its text stays in `__cause__`, off every wire."""
    try:
        return await body
    except (Failure, GeneratorExit):
        raise
    except BaseException as error:  # SystemExit too: a tool that calls `sys.exit` ends only itself
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        raise Failure(code, message, category="internal") from error


def _check_output(operation: Operation, output: object, call: Invocation) -> bytes:
    try:
        data = operation.signature.dump(output, call.secrets)
        _check_size("response", len(data), operation.descriptor.max_response_bytes)
    except Failure as failure:
        raise _after_effect(operation.descriptor, failure) from None
    except Exception as error:  # from the author's own validator or serializer
        raise _after_effect(operation.descriptor, invalid_output("could not be checked")) from error
    return data


def _after_effect(descriptor: Descriptor, failure: Failure) -> Failure:
    if descriptor.writes:
        failure.details["outcome"] = "succeeded"
        failure.recovery = "Its effect stands, so do not repeat it."
    return failure


def _check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise Failure(
            f"{what}-too-large",
            f"The {what} is larger than this tool allows.",
            recovery="Send less." if what == "request" else "Ask for less.",
            category="capacity",
            details={"actualBytes": size, "maxBytes": limit},
        )
