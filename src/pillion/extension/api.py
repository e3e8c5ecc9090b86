"""`Extension`: what a file defines. Nothing here runs until a host loads it."""

from __future__ import annotations

import contextlib
import re
import sys
import weakref
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar, Unpack, overload

from pillion.errors import UsageError
from pillion.events import EventName
from pillion.extension import faults
from pillion.extension.callback import Callback
from pillion.extension.components import stack
from pillion.extension.context import Context
from pillion.extension.function_tool import FunctionTool, local_names
from pillion.extension.handler import EVENT_NAMES, GUARD_TIMEOUT, Handler
from pillion.extension.lane import Lane
from pillion.extension.lifespan import Lifespan
from pillion.extension.tool import ToolOptions, name_taken, suggest, tool_name
from pillion.operations.client import Client, LocalClient
from pillion.operations.events import Event
from pillion.operations.registry import Middleware, Registry
from pillion.presentation.glyphs import Glyphs

if TYPE_CHECKING:
    from pydantic import SecretStr

    from pillion.extension.mounts.mcp.mount import McpOptions
    from pillion.extension.mounts.mount import Mount

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
M = TypeVar("M", bound=Middleware)
Renderer = Callable[[Any, bool], Any]


class Decorator(Protocol):
    def __call__(self, function: F, /) -> F: ...


class Flag(NamedTuple):
    default: bool | str | None
    description: str


class Made(NamedTuple):
    """An extension, and where at a module's top level it was made."""

    extension: Extension
    names: dict[str, Any]
    place: str


made: ContextVar[list[Made]] = ContextVar("made")
"""Set while the loader imports a file."""


class Extension:
    """A set of tools, guards, commands and handlers. Any can be added at any time.

    Args:
        name: Names the extension in messages.
        version: Its own version, which a daemon advertises.
        permissions: What its tools' calls carry. By default, whatever each tool requires.
        glyphs: The progress bar: `shade`, `smooth`, `blocks`, `ascii` or your own.
    """

    def __init__(
        self,
        name: str,
        *,
        description: str = "",
        version: str = "1",
        permissions: Sequence[str] | None = None,
        glyphs: str | Glyphs = "shade",
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise UsageError('An extension needs a name: Extension("tracker").')
        self.name, self.permissions = name, permissions
        self.glyphs = Glyphs.named(glyphs) if isinstance(glyphs, str) else glyphs
        self.operations = Registry(name, description, str(version))
        self.tools: dict[str, FunctionTool] = {}
        self._versions: dict[str, list[FunctionTool]] = {}
        self.mounts: list[Mount] = []
        self.defers_mounts = False
        self.handlers: list[Handler] = []
        self.lifespans: list[Lifespan] = []
        self.flags: dict[str, Flag] = {}
        self.message_renderers: dict[str, Renderer] = {}
        self.entry_renderers: dict[str, Renderer] = {}
        self.watchers: list[Callable[[], None]] = []
        """Called after each change. One that raises refuses a new tool."""
        self.lane = Lane.importing() or self._own_lane()
        if (so_far := made.get(None)) is not None:
            caller = sys._getframe(1)
            if caller.f_code.co_name == "<module>":
                place = f"{caller.f_code.co_filename}:{caller.f_lineno}"
                so_far.append(Made(self, caller.f_globals, place))

    def _own_lane(self) -> Lane:
        lane = Lane(self.name)
        weakref.finalize(self, lane.close)
        return lane

    # Tools

    @overload
    def tool(self, function: F, /, **options: Unpack[ToolOptions]) -> F: ...
    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Decorator: ...
    def tool(self, function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """Make a function a tool. Its signature and docstring are the schema."""
        caller = sys._getframe(1)

        def register(function: F) -> F:
            tool = FunctionTool(self, function, options, local_names(function, caller))
            self._add_tool(tool)
            with contextlib.suppress(AttributeError):  # a bound method takes no attributes
                function.tool = tool  # type: ignore[attr-defined]
            return function

        return register if function is None else register(function)

    def _add_tool(self, tool: FunctionTool) -> None:
        before, operation = self.tools, tool.descriptor.name
        versions = [*self._versions.get(operation, ()), tool]
        names = {tool: tool.name}
        tools = dict(before)  # other threads may be reading the old one
        if len(versions) > 1:
            names = {
                t: tool_name(f"{tool_name(operation)}_v{t.descriptor.version}") for t in versions
            }
            tools = {name: other for name, other in before.items() if other not in names}
        for each, name in names.items():
            if tools.setdefault(name, each) is not each:
                raise name_taken(tools[name], each)
        self.tools = tools
        try:
            self._changed()
        except UsageError:
            self.tools = before
            raise
        self.operations.register(tool.operation)
        self._versions[operation] = versions
        for each, name in names.items():
            each.name = name

    def set_available(
        self, tool: str | Callable[..., Any], available: bool, reason: str | None = None
    ) -> None:
        """Withdraw a tool, or offer it again. A call meanwhile fails with `reason`."""
        found = [
            candidate
            for name, candidate in self.tools.items()
            if tool in (name, candidate.descriptor.name, candidate.function)
        ]
        if not found:
            raise UsageError(f"{self.name} has no tool {tool!r}.{suggest(str(tool), self.tools)}")
        for each in found:
            default = f"{each.name} is not available just now."
            each.operation.unavailable = None if available else reason or default
        self._changed()

    def conceal(self, secret: SecretStr | str) -> None:
        """Keep this value out of every Python tool's results, progress, errors and tracebacks."""
        faults.concealed.add(secret if isinstance(secret, str) else secret.get_secret_value())

    def middleware(self, function: M) -> M:
        """Wrap every call of this extension's tools: `async def audit(call, proceed)`."""
        self.operations.middleware.append(function)
        return function

    def event(
        self,
        name: str,
        payload: type[T],
        *,
        version: int = 1,
        description: str = "",
        max_bytes: int = 64 * 1024,
    ) -> Event[T]:
        """Declare an event. Its `emit(payload)` reaches the clients that subscribe to it."""
        return Event(self.operations.events, name, payload, version, description, max_bytes)

    def client(self) -> Client:
        """Call this extension's operations from code, through the pipeline but with no host."""
        return LocalClient(self.operations)

    # Daemons and MCP servers

    def mount(self, name: str, /, **options: Unpack[McpOptions]) -> None:
        """Make tools of a daemon's operations, or of an MCP server's tools.

        A daemon is found by its name or its URL, and need not be running yet. With `command=` or
        `url=`, this mounts an MCP server and calls it `name`.
        """
        from pillion.extension.mounts.mcp.mount import McpMount
        from pillion.extension.mounts.mount import Mount

        async def refresh(_: object, ctx: Context) -> None:
            for begun in [mount.refresh() for mount in ctx.mounts if mount.extension is self]:
                await begun

        kind = McpMount if "command" in options or "url" in options else Mount
        self.mounts = [*self.mounts, kind(self, name, options)]
        if len(self.mounts) == 1:  # not every daemon announces its changes
            self.on("before_agent_start", refresh)
        self._changed()

    def defer_mounts(self) -> None:
        """Keep every mount's operations from the model, but for the `core` ones.

        This extension then finds them in `ctx.mounts`, and activates those that are needed.
        """
        self.defers_mounts = True
        self._changed()

    # Guards and events

    @overload
    def guard(self, function: F, /) -> F: ...
    @overload
    def guard(self, *tools: str, timeout: float = GUARD_TIMEOUT) -> Decorator: ...
    def guard(self, *tools: Any, timeout: float = GUARD_TIMEOUT) -> Any:
        """Judge calls of these tools, or of all, before they run: `(call, ctx) -> Block | None`.

        A guard that raises, or takes longer than `timeout` seconds, blocks the call. Time spent
        waiting for a person does not count.
        """
        if len(tools) == 1 and callable(tools[0]) and not hasattr(tools[0], "tool"):
            return self.guard(timeout=timeout)(tools[0])
        if not all(isinstance(name, str) and not re.search("[*|,]", name) for name in tools):
            raise UsageError(
                'Name each guarded tool by a string of its own: @ext.guard("bash", "write"). '
                "There are no patterns; with no names, a guard judges every tool."
            )
        if not (isinstance(timeout, int | float) and timeout > 0):
            raise UsageError("A guard's timeout must be a positive number of seconds.")
        return self._decorator("tool_call", ("call", "ctx"), tools=tools, timeout=timeout)

    @overload
    def on(self, event: EventName) -> Decorator: ...
    @overload
    def on(self, event: EventName, handler: Callable[..., Any]) -> Callable[[], None]: ...
    def on(self, event: EventName, handler: Callable[..., Any] | None = None) -> Any:
        """Handle one of Pi's events: `(event, ctx)`. Given `handler`, returns an unsubscriber."""
        if not isinstance(event, str):
            raise UsageError('Name the event by a string: @ext.on("session_start").')
        if event not in EVENT_NAMES:
            raise UsageError(f"There is no event {event!r}.{suggest(event, EVENT_NAMES)}")
        if handler is None:
            return self._decorator(event, ("event", "ctx"))
        return self._add(Handler(self, event, Callback(handler, "event", "ctx")))

    def subscribe(self, channel: str) -> Decorator:
        """Listen on the event bus: `(data, ctx)`."""
        return self._decorator(f"bus:{channel}", ("data", "ctx"))

    def status_refresh(self, *prefixes: str) -> Decorator:
        """Run `(ctx)` when the session starts and after each of this extension's tools.

        With `prefixes`, it follows the tools whose names have one. Its errors are only logged.
        """

        def register(function: F) -> F:
            callback = Callback(function, "ctx")

            async def refresh(event: Any, ctx: Context) -> None:
                if event.type == "tool_execution_end":
                    name = event.tool_name
                    tool = ctx._host.runtime.tools.get(name)
                    ours = tool is not None and tool.extension is self
                    if not (name.startswith(prefixes) if prefixes else ours):
                        return
                with ctx._host.runtime.catching(callback, warn=False):
                    await callback(ctx, lane=self.lane)

            self.on("session_start", refresh)
            self.on("tool_execution_end", refresh)
            return function

        return register

    def lifespan(self, function: F) -> F:
        """A generator that opens resources before its `yield` and closes them after."""
        self.lifespans.append(Lifespan(function))
        return function

    # The person

    @overload
    def command(self, function: F, /) -> F: ...
    @overload
    def command(
        self,
        name: str | None = None,
        /,
        *,
        description: str = "",
        complete: Callable[[str], Iterable[str] | Awaitable[Iterable[str]]] | None = None,
    ) -> Decorator: ...
    def command(self, name: Any = None, /, *, description: str = "", complete: Any = None) -> Any:
        """A slash command: `(args, ctx)`. `complete` offers arguments for what has been typed."""
        if callable(name):
            return self.command()(name)

        def register(function: F) -> F:
            word = (name or function.__name__.replace("_", "-")).removeprefix("/")
            if not re.fullmatch(r"\S+", word):
                raise UsageError(f"A command's name is one word, not {word!r}.")
            completer = Callback(complete, "prefix") if complete else None
            topic, parameters = f"command:{word}", ("args", "ctx")
            return self._decorator(topic, parameters, description, complete=completer)(function)

        return register

    def shortcut(self, key: str, *, description: str = "") -> Decorator:
        """Run `(ctx)` when a key such as `ctrl+shift+r` is pressed in the terminal."""
        return self._decorator(f"shortcut:{key}", ("ctx",), description)

    def flag(self, name: str, default: bool | str | None = False, *, description: str = "") -> None:
        """A command-line option, read as `ctx.flags[name]`. A bool `default` makes a switch."""
        self.flags[name.removeprefix("--")] = Flag(default, description)
        self._changed()

    def message_renderer(self, custom_type: str) -> Decorator:
        """Draw this kind of `ctx.send_message`: `(message, expanded) -> renderable`."""
        return self._renderer(self.message_renderers, custom_type)

    def entry_renderer(self, custom_type: str) -> Decorator:
        """Draw this kind of `ctx.append_entry`: `(data, expanded) -> renderable`."""
        return self._renderer(self.entry_renderers, custom_type)

    def _renderer(self, renderers: dict[str, Renderer], custom_type: str) -> Decorator:
        def register(function: F) -> F:
            renderers[custom_type] = lambda *given: stack(function(*given))
            self._changed()
            return function

        return register

    def _decorator(
        self, topic: str, parameters: tuple[str, ...], description: str = "", **extra: Any
    ) -> Decorator:
        def register(function: F) -> F:
            summary = (description or function.__doc__ or "").strip().partition("\n")[0]
            callback = Callback(function, *parameters)
            self._add(Handler(self, topic, callback, description=summary, **extra))
            return function

        return register

    def _add(self, handler: Handler) -> Callable[[], None]:
        kind, _, name = handler.topic.partition(":")
        if kind in ("command", "shortcut"):
            for other in self.handlers:
                if other.topic == handler.topic:
                    raise UsageError(
                        f"The {kind} {name!r} is taken by {other.callback}. Rename one."
                    )
        self.handlers = [*self.handlers, handler]
        self._changed()

        def remove() -> None:
            self.handlers = [other for other in self.handlers if other is not handler]
            self._changed()

        return remove

    def _changed(self) -> None:
        for watcher in list(self.watchers):
            watcher()
