"""What `ext.mount` declares. Each session makes its own connection from it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from pillion.errors import UsageError
from pillion.extension.callback import Callback
from pillion.extension.host import Exposure
from pillion.extension.tool import Presentation, check_options, listed, tool_name
from pillion.operations.descriptor import Json

if TYPE_CHECKING:
    from pillion.extension.api import Extension
    from pillion.extension.mounts.connection import Connection
    from pillion.operations.client import Client


class Overrides(Presentation, total=False):
    name: str


class Reaching(TypedDict, total=False):
    token: str | None
    approver_token: str | None
    start: str | Path
    start_timeout: float
    version: str


class MountOptions(Reaching, total=False):
    """The options of `ext.mount`, which docs/mounting.md describes."""

    permissions: Sequence[str]
    principal: Json
    before_call: Callable[..., Any]
    only: Sequence[str]
    core: Sequence[str]
    prefix: str
    exposure: Exposure
    max_tools: int
    tools: Mapping[str, Overrides]


class Mount:
    def __init__(self, extension: Extension, daemon: str, options: MountOptions) -> None:
        if not isinstance(daemon, str) or not daemon.strip():
            raise UsageError('ext.mount takes a daemon\'s name or URL: ext.mount("billing").')
        check_options("ext.mount", options, MountOptions)
        for overrides in options.get("tools", {}).values():
            check_options("A mounted tool", overrides, Overrides)
            if (name := overrides.get("name")) is not None and tool_name(name) != name:
                raise UsageError(f"{name!r} is no tool's name. Try {tool_name(name)!r}.")
        self.extension, self.options, self._daemon = extension, options, daemon
        self._reaching: Json = {k: v for k, v in options.items() if k in Reaching.__annotations__}
        if start := options.get("start"):  # the working directory may change before it is used
            self._reaching["start"] = Path(start).resolve()
        self.at_url = "://" in daemon
        self.address: str = self.connect().name  # type: ignore[attr-defined]
        """The daemon's name or URL."""
        hook = options.get("before_call")
        self.before_call = Callback(hook, "call", "ctx") if hook else None

    @property
    def key(self) -> str:
        """What its last manifest is kept under."""
        return self.address

    def connection(self, changed: Callable[[], None]) -> Connection:
        from pillion.extension.mounts.connection import Connection

        return Connection(self, changed)

    def connect(self) -> Client:
        """A new client. It makes no request until it is used."""
        from pillion.operations.remote import connect

        return connect(self._daemon, **self._reaching)

    def repeats(self, other: Mount) -> bool:
        return (self.address, self.options) == (other.address, other.options)

    def includes(self, operation: str) -> bool:
        return "only" not in self.options or matches(operation, self.options["only"])

    def is_core(self, operation: str) -> bool:
        return matches(operation, self.options.get("core", ()))

    def overrides(self, operation: str) -> Overrides:
        shared = Overrides(exposure=self.options.get("exposure", "direct"))
        return shared | self.options.get("tools", {}).get(operation, {})


def matches(operation: str, patterns: Sequence[str]) -> bool:
    return any(
        fnmatchcase(name, pattern)
        for pattern in listed(patterns)
        for name in (operation, tool_name(operation))
    )
