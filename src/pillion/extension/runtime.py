"""Loaded extensions, and the dispatch to them that every host shares."""

from __future__ import annotations

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from pillion.abort import Signal
from pillion.errors import Failure, UsageError
from pillion.events import Block, Event, Json, SessionShutdownEvent, SessionStartEvent, ToolCall
from pillion.extension import faults, guards
from pillion.extension.api import Extension
from pillion.extension.context import Context
from pillion.extension.handler import Handler
from pillion.extension.host import Host, OnUpdate
from pillion.extension.mounts.table import Mounts
from pillion.extension.projection import Projection, refused
from pillion.extension.tool import Tool, name_taken, suggest, tool_name
from pillion.extension.tool_run import Keys, ToolRun
from pillion.messages import AssistantMessage, ToolResult
from pillion.operations.checks import read_input
from pillion.presentation.content import failure_text
from pillion.presentation.redaction import redact, scrub, secrets_in

Secrets = Collection[str] | Callable[[], Collection[str]]
"""The values, or a function that finds them once there is an error to report."""

BUILT_IN_TOOLS = ("read", "write", "edit", "bash", "powershell", "grep", "find", "ls")
"""Pi's names, which a guard may use on any host."""


class Caught:
    """What `Runtime.catching` caught, if anything."""

    error: BaseException | None = None
    summary = ""


class Runtime:
    """One session's extensions, joined to one host."""

    def __init__(
        self, extensions: Iterable[Extension], host: Host, allow: Iterable[str] = ()
    ) -> None:
        self.host, host.runtime = host, self
        self.allowed = set(allow)
        """Gated tools that run without asking."""
        self.keys = Keys(host)
        self.mounts = Mounts(host, self._mounts_changed, BUILT_IN_TOOLS)
        self.extensions: list[Extension] = []
        self.tools: dict[str, Tool] = {}
        self.handlers: dict[str, list[Handler]] = {}
        self.commands: dict[str, Handler] = {}
        self.not_started: dict[Extension, str] = {}
        """Extensions whose lifespan failed, and why. Their tools fail and their guards block."""
        self._replaceable: set[Extension] = set()
        self._unchecked: list[str] | None = None
        """The host's tools, while the check of guards' names waits for a mount's."""
        self._resources = contextlib.AsyncExitStack()
        self.add(extensions)

    def add(self, extensions: Iterable[Extension], *, replaceable: bool = False) -> None:
        """Take on all of these or, if one has a fault, none. A host's built-in tools are
        `replaceable`: a later tool of the same name takes their place."""
        loaded = list(dict.fromkeys([*self.extensions, *extensions]))
        if replaceable:
            self._replaceable.update(loaded[len(self.extensions) :])
        self._index(loaded)
        self.extensions = loaded

    def _index(self, extensions: list[Extension]) -> None:
        tools: dict[str, Tool] = {}
        handlers: dict[str, list[Handler]] = defaultdict(list)
        for extension in extensions:
            for name, tool in extension.tools.items():
                if name in tools and tools[name].extension not in self._replaceable:
                    raise name_taken(tools[name], tool)
                tools[name] = tool
                if extension not in self._replaceable:  # built-ins need no checking at each launch
                    tool.check()
            for handler in extension.handlers:
                handlers[handler.topic].append(handler)
        tools |= self.mounts.tools(extensions, tools)
        self.tools, self.handlers = tools, dict(handlers)
        self.commands = {  # as in Pi, a clash becomes `name:1` and `name:2`
            name if len(group) == 1 else f"{name}:{number}": handler
            for name, group in self._groups("command").items()
            for number, handler in enumerate(group, 1)
        }

    def _changed(self) -> None:
        self._index(self.extensions)
        self.host.changed()

    def _mounts_changed(self) -> None:
        self._changed()
        if self._unchecked is not None:
            for warning in self.unknown_guards(self._unchecked):
                self.host.warn(warning)

    # The session

    async def start(self, event: SessionStartEvent | None = None) -> None:
        """Open the lifespans and the mounts, then tell the handlers."""
        self.host.dialog_lock = asyncio.Lock()  # this may be another event loop than last time
        self.not_started.clear()
        self._index(self.extensions)
        self._resources.push_async_callback(self.mounts.close)
        for extension in self.extensions:
            extension.watchers.append(self._changed)
            self._resources.callback(extension.watchers.remove, self._changed)
            await self._open(extension)
        await self.mounts.open()
        await self.emit(event or SessionStartEvent())
        await self.mounts.open()  # any that a handler added

    async def _open(self, extension: Extension) -> None:
        for lifespan in extension.lifespans:
            with self.catching(f"The lifespan {lifespan}") as caught:
                manager = lifespan.open(Context(self.host, extension), extension.lane)
                if (value := await manager.__aenter__()) is not None:
                    self.host.resources[extension] = value
                self._resources.push_async_callback(self._close, str(lifespan), manager)
            if caught.error:
                problem = f"{extension.name} did not start: {lifespan} raised {caught.summary}"
                self.not_started[extension] = problem
                return

    async def _close(self, name: str, manager: contextlib.AbstractAsyncContextManager[Any]) -> None:
        with self.catching(f"The lifespan {name}"):
            await manager.__aexit__(None, None, None)

    async def stop(self, event: SessionShutdownEvent | None = None) -> None:
        try:
            await self.emit(event or SessionShutdownEvent())
        finally:
            await self._resources.aclose()
            self.host.resources.clear()

    @property
    def warnings(self) -> list[str]:
        return self.unknown_guards(BUILT_IN_TOOLS)

    def unknown_guards(self, host_tools: Iterable[str]) -> list[str]:
        """A warning for each guarded name that no tool has: such a guard protects nothing.

        While a mount's tools are unknown there are none, and the host is warned later.
        """
        if (mounted := self.mounts.names) is None:
            self._unchecked = list(host_tools)
            return []
        self._unchecked = None
        known = {*host_tools, *self.tools, *mounted}
        aliases = {alias for tool in self.tools.values() for alias in tool.aliases}
        return [
            f"The guard {guard.callback} names {name!r}, but there is no such tool."
            + suggest(name, known)
            for guard in self.handlers.get("tool_call", ())
            for name in guard.tools
            if name not in aliases and known.isdisjoint({name, tool_name(name)})
        ]

    # Events

    def handles(self, event: str) -> bool:
        return event in self.handlers

    def named(self, kind: str) -> dict[str, Handler]:
        """The first handler of each `shortcut` by its key, or of each `bus` channel by its name."""
        return {name: group[0] for name, group in self._groups(kind).items()}

    def _groups(self, kind: str) -> dict[str, list[Handler]]:
        topics = ((*topic.partition(":"), group) for topic, group in self.handlers.items())
        return {name: group for prefix, _, name, group in topics if prefix == kind}

    async def emit(self, event: Event, signal: Signal | None = None) -> None:
        """Run the handlers in order, chaining their results into `event`. One that raises is
        reported and skipped."""
        for handler in self.handlers.get(event.type, ()):
            who = f"The {event.type} handler {handler.callback}"
            with self.catching(who, lambda: self._secrets_of(event), handler=handler):
                if event.take(await handler.run(self.host, event, signal)):
                    return
                continue
            if event.take_fault():
                return

    async def deliver(self, channel: str, data: Any) -> None:
        """Hand a message from the event bus to its subscribers."""
        for handler in self.handlers.get(f"bus:{channel}", ()):
            with self.catching(f"The subscriber {handler.callback}", handler=handler):
                await handler.run(self.host, data)

    async def command(self, name: str, args: str = "") -> None:
        if name not in self.commands:
            raise UsageError(f"There is no command /{name}.{suggest(name, self.commands)}")
        with self.catching(f"/{name}", handler=self.commands[name]):
            await self.commands[name].run_typed(self.host, f"/{name}", args)

    async def complete(self, name: str, prefix: str) -> list[str]:
        """What a command offers as arguments."""
        handler = self.commands.get(name)
        if handler and handler.complete:
            with self.catching(handler.complete, warn=False):
                offers = await handler.complete(prefix, lane=handler.extension.lane)
                return [str(offer) for offer in offers or ()]
        return []

    async def shortcut(self, key: str) -> None:
        for handler in self.handlers.get(f"shortcut:{key}", ()):
            with self.catching(f"The shortcut {handler.callback}", handler=handler):
                await handler.run_typed(self.host, key)

    # Tools

    async def guard(
        self,
        call: ToolCall,
        signal: Signal | None = None,
        *,
        final: bool = False,
        foreign: bool = False,
    ) -> Block | None:
        """Let the guards judge a call, and edit `call.input` unless it is `final`. A `foreign`
        call is to the host's own tool, even if one of ours has that name."""
        tool = self.tools.get(call.tool_name)
        matching = [g for g in self.handlers.get("tool_call", ()) if g.covers(call.tool_name, tool)]
        if not matching:
            return None
        try:
            return await guards.judge(self, matching, call, signal or Signal(), final, foreign)
        except Failure as failure:  # invalid arguments: there is nothing to judge
            return Block(scrub(failure_text(failure), self.secrets_in(call)))
        except Exception as error:
            self.record("The guards failed", error, self.secrets_in(call))
            return Block(f"Blocked, because the guards could not run ({type(error).__name__}).")

    async def execute(
        self,
        call: ToolCall,
        *,
        signal: Signal | None = None,
        on_update: OnUpdate | None = None,
        turn: str = "",
    ) -> ToolResult:
        """Run a call that has passed the guards. `turn` names the message that made it."""
        tool = self.tools.get(call.tool_name)
        if tool is None or tool.exposure == "hidden":
            return refused(f"Tool {call.tool_name} not found")
        run = ToolRun(self, tool, call, signal or Signal())
        return await run.run(turn or self.host.turn, on_update)

    async def call(
        self, call: ToolCall, *, signal: Signal | None = None, on_update: OnUpdate | None = None
    ) -> ToolResult:
        """A whole call, with its events and guards, for a host that has no loop to do that."""
        from pillion.extension import sequence  # an agent's own loop takes these steps

        return (await sequence.run(self, [call], signal or Signal(), on_update))[0]

    def explain(self, call: ToolCall) -> ToolResult | None:
        """The result that refuses this call's arguments, or None if they are valid."""
        tool = self.tools[call.tool_name]
        try:
            tool.validate(call.input)
        except Failure as failure:
            return Projection(self, tool, call).failure(failure)
        return None

    def normalize(self, name: str, input: Json) -> Json:
        """The input as one of our tools would get it. Other tools' input is left as it is."""
        if not (tool := self.tools.get(name)):
            return input
        normal = tool.signature.normalize(read_input(tool.descriptor, input))
        if tool.extension not in self._replaceable:
            return normal
        # Pi fills in no defaults for its built-ins, and one guard must fit both hosts.
        given = tool.signature.decode(input)
        return {key: value for key, value in normal.items() if given.get(key) is not None}

    def spellings(self, names: Iterable[str]) -> set[str]:
        """The tool names that a guard means by `names`, which may be operations' names."""
        given = set(names)
        ours = {name for name, tool in self.tools.items() if not given.isdisjoint(tool.aliases)}
        return given | ours | set(map(tool_name, given))

    def secrets_in(self, call: ToolCall) -> set[str]:
        tool = self.tools.get(call.tool_name)
        return secrets_in(call.input, tool.signature.input_schema if tool else None)

    def _secrets_of(self, event: Any) -> set[str]:
        """Those of each call that an event tells of."""
        calls = []
        if hasattr(event, "tool_name"):
            input = getattr(event, "input", None) or getattr(event, "args", {})
            calls.append(ToolCall(event.tool_name, input))
        for message in [getattr(event, "message", None), *(getattr(event, "messages", None) or ())]:
            if isinstance(message, AssistantMessage):
                calls += [ToolCall(each.name, each.arguments) for each in message.tool_calls]
        return {secret for call in calls for secret in self.secrets_in(call)}

    def redact_nested(self, record: Json) -> Json:
        """A nested call's record, which is stored on its parent's result, without secrets."""
        tool, arguments = self.tools.get(record["name"]), record.get("arguments", {})
        known = self.secrets_in(ToolCall(record["name"], arguments))
        known |= faults.concealed | faults.keys_in_environment()
        if "arguments" in record:
            schema = tool.signature.input_schema if tool else None
            record["arguments"] = redact(arguments, schema, known)
        if "error" in record:
            record["error"] = scrub(record["error"], known)
        return record

    # Faults

    @contextlib.contextmanager
    def catching(
        self,
        who: object,
        secrets: Secrets = (),
        *,
        warn: bool = True,
        handler: Handler | None = None,
    ) -> Iterator[Caught]:
        """Contain whatever an extension's code raises, `sys.exit` included, and hide `secrets`."""
        caught = Caught()
        try:
            yield caught
        except GeneratorExit:
            raise
        except BaseException as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            known = secrets() if callable(secrets) else secrets
            caught.error, caught.summary = error, faults.summarize(error, known)
            self.record(f"{who} failed", error, known)
            message = f"{who} failed: {caught.summary}"
            if handler:
                self.host.handler_failed(handler, message)
            elif warn:
                self.host.warn(message)

    def record(self, message: str, error: BaseException, known: Collection[str] = ()) -> None:
        faults.log_traceback(message, error, known)
        self.host.report(message, error)
