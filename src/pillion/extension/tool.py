"""An operation as a tool that a model can be told of, wherever the operation runs."""

from __future__ import annotations

import abc
import functools
import re
import zlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol, TypedDict, TypeVar

from pillion.errors import Failure, UsageError
from pillion.extension.callback import Callback
from pillion.extension.components import stack
from pillion.extension.host import Annotations, Exposure, ToolInfo
from pillion.operations.descriptor import (
    Descriptor,
    Effect,
    Idempotency,
    Json,
    Schemas,
    require_one_of,
)
from pillion.operations.signature import Wrapped
from pillion.operations.values import PRESENTATION
from pillion.presentation.redaction import MARKER, find_marker

if TYPE_CHECKING:
    from pillion.extension.api import Extension
    from pillion.extension.context import Context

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

    def __post_init__(self) -> None:
        if not isinstance(self.text, str | None):
            raise UsageError("A Result starts with the model's text. Write Result(value=...).")


@dataclass(frozen=True)
class Row:
    """A tool's own result row. Only what `project` returns is stored, and `render` draws that.

    Both run again long after the call, so they must not depend on anything but their arguments.
    """

    project: Callable[[Any], Any]
    """From the redacted output, as JSON data, to strict JSON data."""
    render: Callable[[Any, bool], Any]
    """From that data, and whether the row is expanded, to a string, rich renderable or list."""
    max_bytes: int = 32 * 1024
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


class Presentation(TypedDict, total=False):
    """How an operation appears in a conversation."""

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


class ToolOptions(Policy, Presentation, total=False):
    """The options of `@ext.tool`, which docs/tools.md describes."""

    concurrent: bool
    prepare: Callable[[Json], Json]


class Arguments(Schemas, Protocol):
    """A tool's schemas, and how it reads what a model sends."""

    def decode(self, data: Json) -> Json:
        """The same arguments, with a model's usual slips undone."""

    def normalize(self, data: Json) -> Json:
        """What the operation would get, defaults included. It raises if they are not valid."""


def tool_name(name: str) -> str:
    """A name that every provider accepts. It is the same on every run."""
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        name = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_") or _tag("tool", name)
    return name if len(name) <= MAX_NAME else _tag(name[: MAX_NAME - 9], name)


def _tag(stem: str, name: str) -> str:
    return f"{stem}_{zlib.crc32(name.encode(errors='replace')):08x}"


class Tool(abc.ABC):
    takes_turns = False
    """Whether its calls queue on its extension's lane."""
    prepare: Callable[[Json], Json] | None = None
    """Turns arguments in a form that the schema does not show into the form that it does."""
    allowed_as: tuple[str, ...] = ()
    """Besides `name`, what the owner's `--allow` may call it."""

    def __init__(
        self,
        extension: Extension,
        descriptor: Descriptor,
        signature: Arguments,
        options: Presentation,
    ) -> None:
        self.extension, self.descriptor, self.signature = extension, descriptor, signature
        self.name = tool_name(descriptor.name)
        self.aliases = (descriptor.name, self.name)
        """What a guard may call it, whatever `name` becomes."""
        self.exposure = options.get("exposure", "direct")
        self.active = options.get("active", self.exposure in ("direct", "model-only"))
        """Whether it is declared to the model from the start."""
        self.sequential = options.get("sequential", False)
        self.namespace = options.get("namespace")
        self.guidelines = listed(options.get("guidelines", ()))
        self.annotations = _hints(self.descriptor) | options.get("annotations", {})
        self.max_content_bytes = options.get("max_content_bytes", 16_384)
        row = options.get("row")
        self.row = row and replace(row, render=lambda *given: stack(row.render(*given)))
        self.on_invoked = _hook(options.get("on_invoked"))
        self.follow_up = _hook(options.get("follow_up"))

    # What depends on where the operation runs

    @functools.cached_property
    @abc.abstractmethod
    def parameters(self) -> Json:
        """The input's schema, in the form that every provider accepts."""

    @functools.cached_property
    @abc.abstractmethod
    def output_schema(self) -> Json: ...

    @property
    @abc.abstractmethod
    def origin(self) -> tuple[str, str]:
        """The name and version of what offers the operation."""

    @property
    @abc.abstractmethod
    def unavailable(self) -> str | None:
        """Why it cannot be called just now."""

    @abc.abstractmethod
    def validate(self, input: Json) -> None:
        """Raise the `Failure` that a call with this input would meet."""

    @abc.abstractmethod
    def invoke(self, input: Json, options: Json) -> Awaitable[Any]:
        """Hand one call to a client. `options` are the fields of `Invocation`."""

    @abc.abstractmethod
    async def approve(
        self, request: str, input: Json, ctx: Context, report: Callable[[Any], None] | None
    ) -> str | None:
        """Have a call's request for approval answered. A grant gives the capability."""

    @property
    def needs_approval(self) -> bool:
        """Whether its calls are known to be gated."""
        return self.descriptor.approval is True

    # The same for all

    @property
    def description(self) -> str:
        return self.descriptor.description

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
            self.needs_approval,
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
        return covered and self.unavailable is None and self.exposure != "hidden"

    def open_to_tools(self, active: bool) -> bool:
        """Whether another tool may call it. `active` says that it is declared to the model."""
        return active if self.exposure == "direct" else self.exposure in ("codemode", "deferred")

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


def name_taken(first: Tool, second: Tool) -> UsageError:
    return UsageError(
        f"Two tools would share a name: {first} and {second}. Rename one, or give it name=..."
    )


def check_options(what: str, options: Mapping[str, Any], kind: Any) -> None:
    """`kind` is the `TypedDict` that lists the options."""
    known = kind.__optional_keys__
    for option in options.keys() - known:
        raise UsageError(f"{what} has no option {option!r}.{suggest(option, known)}")
    require_one_of("exposure", options.get("exposure", "direct"), Exposure)
    for option in ("max_content_bytes", "max_tools"):
        if options.get(option, 1) < 1:
            raise UsageError(f"{option} must be 1 or more.")


def suggest(word: str, known: Any) -> str:
    import difflib

    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def listed(value: Sequence[str]) -> tuple[str, ...]:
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
