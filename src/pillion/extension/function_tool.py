"""A function as an operation, and so as a tool."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import itertools
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from types import FrameType
from typing import TYPE_CHECKING, Any

from pillion.errors import Failure, UsageError
from pillion.events import ToolCall
from pillion.extension import approval
from pillion.extension.callback import is_async, name_of, require_bound
from pillion.extension.context import Context
from pillion.extension.host import Host
from pillion.extension.lane import Kind, on_new_thread
from pillion.extension.tool import Policy, Result, Tool, ToolOptions, check_options, listed
from pillion.operations.checks import parse, read_input
from pillion.operations.descriptor import Descriptor, Json
from pillion.operations.extent import MAX_VALUES
from pillion.operations.invocation import Invocation, Operation
from pillion.operations.race import interrupted
from pillion.operations.schema import portable
from pillion.operations.signature import Signature, where
from pillion.operations.values import encode

if TYPE_CHECKING:
    from pillion.extension.api import Extension
    from pillion.extension.tool_run import ToolRun


class _Complaint(str):
    """The text of an error `Result` that has no value. It need not fit the return type."""


class _Signature(Signature):
    def dump(self, output: object, secrets: set[str]) -> bytes:
        return encode(str(output)) if type(output) is _Complaint else super().dump(output, secrets)


class FunctionTool(Tool):
    signature: Signature

    def __init__(
        self,
        extension: Extension,
        function: Callable[..., Any],
        options: ToolOptions,
        scope: Mapping[str, Any],
    ) -> None:
        _check(function, options)
        self.prepare = options.get("prepare")
        signature = _Signature(function, scope, self.prepare)
        super().__init__(extension, _describe(function, signature, options), signature, options)
        self.function = function
        self.operation = Operation(self.descriptor, signature, self._handle)
        self.allowed_as = (self.descriptor.name,)
        self._client = extension.client()
        self._async = is_async(function)
        self.takes_turns = not self._async and not options.get("concurrent", False)

    def __str__(self) -> str:
        return f"{self.descriptor.name} ({where(self.function)})"

    def check(self) -> None:
        """Read the annotations now, and raise if one cannot be used."""
        _ = self.signature.input_schema, self.signature.output_schema

    @functools.cached_property
    def parameters(self) -> Json:
        return portable(self.signature.input_schema)

    @functools.cached_property
    def output_schema(self) -> Json:
        return portable(self.signature.output_schema, nullable=True)

    @property
    def origin(self) -> tuple[str, str]:
        return self.extension.operations.name, self.extension.operations.version

    @property
    def unavailable(self) -> str | None:
        return self.operation.unavailable

    @property
    def needs_approval(self) -> bool:
        return self.extension.operations.approvals.required(self.descriptor)

    def validate(self, input: Json) -> None:
        parse(self.operation, read_input(self.descriptor, input))

    def invoke(self, input: Json, options: Json) -> Awaitable[Any]:
        return self._client.invoke(self.descriptor.name, input, **options)

    async def approve(
        self, request: str, input: Json, ctx: Context, report: Callable[[Any], None] | None
    ) -> str | None:
        granted = await approval.decide(self, input, ctx)
        return await self._client.resolve(request, "granted" if granted else "denied")

    async def _handle(self, arguments: Json, call: Invocation) -> object:
        # A conversation's call comes with its run, a daemon's with its host, and code's alone.
        served = isinstance(call.context, Host)
        run: ToolRun | None = None if served else call.context
        for name in self.signature.injected:
            host, tool_call = (run.host, run.call) if run else (call.context or Host(), None)
            if served:
                tool_call = ToolCall(self.name, call.input, call.operation_id or "")
            arguments[name] = Context(host, self.extension, call.signal, tool_call, call)

        def body() -> Any:
            stop = run.signal if run else call.signal
            if stop and stop.aborted:  # the stop may be what freed the lane
                raise interrupted(self.descriptor, call)
            call.waiting = False
            return self._fetched(self.signature.call(arguments))

        if self._async:
            output = body()
        elif self.takes_turns:
            lane = self.extension.lane
            kind: Kind = "tool" if served else "nested"
            job = run.take_turn() if run else lane.reserve(kind, self.name)
            output = await lane.run(job, body)
        else:
            output = await on_new_thread(self.name, body, linger=True)
        if inspect.isawaitable(output):
            output = await output
        if not isinstance(output, Result):
            return output
        if run:
            run.wording = output
        elif served and output.is_error:  # the wire's only way to say so
            details = {"outcome": "failed", "value": output.value}
            raise Failure("tool-error", output.text or f"{self.name} failed.", details=details)
        elif served and output.value is not None:
            call.text = output.text
        if output.value is not None:
            return output.value
        return _Complaint(output.text or "") if output.is_error else output.text

    def _fetched(self, output: Any) -> Any:
        """A cursor or a generator works as it is read, so that belongs on the body's thread."""
        if isinstance(output, Result) and isinstance(output.value, Iterator):
            return dataclasses.replace(output, value=self._fetched(output.value))
        if isinstance(output, Iterator) and self.signature.output_schema.get("type") != "object":
            # Still an iterator, so that the check of its output refuses one that went on.
            return iter(list(itertools.islice(output, MAX_VALUES + 1)))
        return output


def local_names(function: Callable[..., Any], frame: FrameType) -> dict[str, Any]:
    """Postponed annotations may name classes that are local to the caller."""
    words = re.findall(r"\w+", str([*getattr(function, "__annotations__", {}).values()]))
    return {name: frame.f_locals[name] for name in words if name in frame.f_locals}


def _check(function: Callable[..., Any], options: ToolOptions) -> None:
    if not callable(function):
        raise UsageError("@ext.tool goes on a function. To name the tool, write name=...")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError("A tool returns its result and cannot yield. Report with ctx.progress.")
    require_bound(function)
    check_options("@ext.tool", options, ToolOptions)


def _describe(
    function: Callable[..., Any], signature: Signature, options: ToolOptions
) -> Descriptor:
    policy: Json = {k: v for k, v in options.items() if k in Policy.__optional_keys__}
    name = policy.setdefault("name", name_of(function))
    policy.setdefault("description", signature.description or name.replace("_", " ").capitalize())
    policy.setdefault("idempotency", "safe" if policy.get("effect") == "read" else "unsafe")
    policy["permissions"] = listed(policy.get("permissions", ()))
    return Descriptor(schemas=signature, **policy)
