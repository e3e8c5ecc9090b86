"""A function as an operation, and that operation as a tool that a model can be told of."""

from __future__ import annotations

import functools
import inspect
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

from pillion.errors import Failure, UsageError
from pillion.events import ToolCall
from pillion.extension.callback import Callback, is_async, name_of
from pillion.extension.context import Context
from pillion.extension.host import Annotations, Exposure, Host, ToolInfo
from pillion.extension.lane import Kind, on_new_thread
from pillion.operations.descriptor import Descriptor, Effect, Idempotency, Json, require_one_of
from pillion.operations.invocation import Invocation, Operation
from pillion.operations.race import interrupted
from pillion.operations.schema import portable
from pillion.operations.signature import Signature, Wrapped, where
from pillion.operations.values import PRESENTATION
from pillion.presentation.redaction import MARKER, find_marker

if TYPE_CHECKING:
    from rich.console import RenderableType

    from pillion.extension.api import Extension
    from pillion.extension.run import ToolRun

T = TypeVar("T")

MAX_NAME = 48
"""Providers allow 64 characters, and a host may add a prefix such as `mcp__tracker__`."""


@dataclass(frozen=True)
class Result(Wrapped[T]):
    """A value with its own text for the model. `terminate` asks to end the run after this call."""

    text: str | None = None
    value: T | None = None
    terminate: bool = False
    is_error: bool = False
    """An error that, unlike a `Failure`, still has its value and its row."""


@dataclass(frozen=True)
class Row:
    """A tool's own result row. Only what `project` returns is stored, and `render` draws that.

    Both run again long after the call, so they must not depend on anything but their arguments.
    """

    project: Callable[[Any], Any]
    """From the redacted output, as JSON data, to strict JSON data."""
    render: Callable[[Any, bool], RenderableType]
    """From that data, and whether the row is expanded, to a string or a rich renderable."""
    max_bytes: int
    project_progress: Callable[[Any], Any] | None = None


class Policy(TypedDict, total=False):
    """What the pipeline enforces. Times are seconds."""

    name: str
    description: str
    version: int
    effect: Effect
    idempotency: Idempotency
    retention: float
    approval: bool
    permissions: Sequence[str]
    timeout: float
    max_timeout: float
    max_request_bytes: int
    max_response_bytes: int
    errors: Mapping[str, str]
    streaming: bool
    long_running: bool
    background: bool
    wake_budget: tuple[int, int]
    max_wake_budget: tuple[int, int]


class ToolOptions(Policy, total=False):
    """The options of `@ext.tool`, which docs/tools.md describes."""

    concurrent: bool
    sequential: bool
    exposure: Exposure
    active: bool
    namespace: str
    guidelines: Sequence[str]
    annotations: Annotations
    max_content_bytes: int
    row: Row
    on_invoked: Callable[..., Any]
    follow_up: Callable[..., Any]


def tool_name(name: str) -> str:
    """A name that every provider accepts. It is the same on every run."""
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        name = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_") or _tag("tool", name)
    return name if len(name) <= MAX_NAME else _tag(name[: MAX_NAME - 9], name)


def _tag(stem: str, name: str) -> str:
    return f"{stem}_{zlib.crc32(name.encode(errors='replace')):08x}"


class Tool:
    def __init__(
        self,
        extension: Extension,
        function: Callable[..., Any],
        options: ToolOptions,
        scope: Mapping[str, Any],
    ) -> None:
        _check(function, options)
        self.extension, self.function = extension, function
        self.signature = Signature(function, scope)
        self.descriptor = _describe(function, self.signature, options)
        self.operation = Operation(self.descriptor, self.signature, self._handle)
        self.name = tool_name(self.descriptor.name)
        self.exposure = options.get("exposure", "direct")
        self.active = options.get("active", self.exposure in ("direct", "model-only"))
        """Whether it is declared to the model from the start."""
        self.sequential = options.get("sequential", False)
        self.namespace = options.get("namespace")
        self.guidelines = _listed(options.get("guidelines", ()))
        self.annotations = _hints(self.descriptor) | options.get("annotations", {})
        self.max_content_bytes = options.get("max_content_bytes", 16_384)
        self.row = options.get("row")
        self.on_invoked = _hook(options.get("on_invoked"))
        self.follow_up = _hook(options.get("follow_up"))
        self._async = is_async(function)
        self.takes_turns = not self._async and not options.get("concurrent", False)

    def __str__(self) -> str:
        return f"{self.descriptor.name} ({where(self.function)})"

    def check(self) -> None:
        """Read the annotations now, and raise if one cannot be used."""
        _ = self.signature.input_schema, self.signature.output_schema

    @property
    def description(self) -> str:
        return self.descriptor.description

    @functools.cached_property
    def parameters(self) -> Json:
        return portable(self.signature.input_schema)

    @functools.cached_property
    def output_schema(self) -> Json:
        return portable(self.signature.output_schema, nullable=True)

    @functools.cached_property
    def omits(self) -> bool:
        """Whether some field of the output is kept from its row."""
        return repr({PRESENTATION: "omit"})[1:-1] in repr(self.signature.output_schema)

    @property
    def info(self) -> ToolInfo:
        return ToolInfo(
            self.name,
            self.description,
            self.parameters,
            self.exposure,
            self.annotations,
            self.namespace,
            self.output_schema,
        )

    @property
    def permissions(self) -> Sequence[str]:
        """What its calls carry."""
        granted = self.extension.permissions
        return self.descriptor.permissions if granted is None else granted

    @property
    def usable(self) -> bool:
        """Whether it may be declared to the model just now."""
        covered = set(self.descriptor.permissions) <= set(self.permissions)
        return covered and self.operation.unavailable is None and self.exposure != "hidden"

    def refuse_placeholders(self, input: Json) -> None:
        """A write must not save the marker of a redacted secret over the secret."""
        if not self.descriptor.writes or MARKER not in repr(input):
            return
        if path := find_marker(self.signature.decode(input)):
            raise Failure(
                "invalid-input",
                f"{path} is {MARKER}, which only stands for a secret that you were not shown.",
                recovery="Leave the field out, or ask the user to set it.",
            )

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
            return self.function(**arguments)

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
        return output.text if output.value is None else output.value


def _check(function: Callable[..., Any], options: ToolOptions) -> None:
    if not callable(function):
        raise UsageError("@ext.tool goes on a function. To name the tool, write name=...")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError("A tool returns its result and cannot yield. Report with ctx.progress.")
    known = ToolOptions.__optional_keys__
    for option in options.keys() - known:
        raise UsageError(f"@ext.tool has no option {option!r}.{suggest(option, known)}")
    require_one_of("exposure", options.get("exposure", "direct"), Exposure)
    if options.get("max_content_bytes", 1) < 1:
        raise UsageError("max_content_bytes must be 1 or more.")


def suggest(word: str, known: Any) -> str:
    import difflib

    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def _describe(
    function: Callable[..., Any], signature: Signature, options: ToolOptions
) -> Descriptor:
    policy: Json = {k: v for k, v in options.items() if k in Policy.__optional_keys__}
    name = policy.setdefault("name", name_of(function))
    policy.setdefault("description", signature.description or name.replace("_", " ").capitalize())
    policy.setdefault("idempotency", "safe" if policy.get("effect") == "read" else "unsafe")
    policy["permissions"] = _listed(policy.get("permissions", ()))
    return Descriptor(schemas=signature, **policy)


def _listed(value: Sequence[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)


def _hook(function: Callable[..., Any] | None) -> Callback | None:
    return Callback(function, "output", "ctx") if function else None


def _hints(descriptor: Descriptor) -> Annotations:
    effect = descriptor.effect
    if effect is None:
        return {}
    hints: Annotations = {
        "readOnlyHint": effect == "read",
        "idempotentHint": descriptor.idempotency == "safe",
    }
    # Each of these two effects says nothing about the other's hint.
    if effect != "open-world":
        hints["destructiveHint"] = effect == "destructive"
    if effect != "destructive":
        hints["openWorldHint"] = effect in ("external-write", "open-world")
    return hints
