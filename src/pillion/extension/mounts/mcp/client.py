"""An MCP server behind the interface of a daemon's client. It is started when first needed, and
again if it has gone."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from pillion.errors import Failure
from pillion.extension import faults
from pillion.extension.lane import on_new_thread
from pillion.extension.mounts.mcp import results
from pillion.operations.client import Client, closed, invocation
from pillion.operations.descriptor import Json
from pillion.operations.events import MANIFEST_CHANGED, Listener
from pillion.operations.invocation import Invocation
from pillion.operations.race import interrupted, race
from pillion.operations.remote.manifest import UNLISTED

if TYPE_CHECKING:
    from pillion.extension.mounts.mcp.mount import McpMount
    from pillion.extension.mounts.mcp.session import Session

_NOT_RUN = ("server-unavailable", "session-expired", "request-refused")
_GONE = ("connection-lost", "session-expired")


@dataclasses.dataclass(eq=False)
class _Flight:
    """A call that the server has, and may ask a person about."""

    call: Invocation
    deadline: asyncio.Timeout
    context: contextvars.Context = dataclasses.field(default_factory=contextvars.copy_context)
    forms: set[asyncio.Task[Json]] = dataclasses.field(default_factory=set)


_flight: contextvars.ContextVar[_Flight] = contextvars.ContextVar("flight")


class McpClient(Client):
    def __init__(self, mount: McpMount) -> None:
        self._mount, self.name = mount, mount.name
        self._session: Session | None = None
        self._holding: set[asyncio.Task[None]] = set()
        self._listed: dict[str, Json] | None = None
        """The operations that this session's server has now. None if that is not known."""
        self._listeners: list[Listener] = []
        self._flights: list[_Flight] = []
        self._changes = 0
        self._closed = False

    async def manifest(self) -> Json:
        session, listed = await self._list()
        operations = [listed[name] for name in sorted(listed)]
        return {"name": self.name, "version": session.version, "operations": operations}

    async def invoke(self, name: str, input: object = None, **options: Any) -> Any:
        """The result as the protocol spells it. Approval is asked for in this process, so the
        capability is just the request's id."""
        call = invocation(name, input, options)
        if call.signal and call.signal.aborted:
            raise interrupted(UNLISTED, call)
        read_only = (self._listed or {}).get(name, {}).get("effect") == "read"
        descriptor = dataclasses.replace(UNLISTED, effect="read") if read_only else UNLISTED
        return await race(self._invoke(call), descriptor, call, None)

    async def subscribe(
        self, event: str, listener: Listener, *, version: int = 1
    ) -> Callable[[], None]:
        listeners = self._listeners if event == MANIFEST_CHANGED else []
        listeners.append(listener)
        return lambda: listeners.remove(listener)

    async def close(self) -> None:
        self._closed = True
        if self._session:
            self._session.end()
        if self._holding:
            await asyncio.wait(self._holding)

    async def _unsupported(self, *_: Any, **__: Any) -> NoReturn:
        raise Failure("route-not-found", "An MCP server has only calls.", category="not_found")

    submit = poll = tail = steer = cancel = negotiate = _unsupported

    # Listing

    async def _list(self, *, again: bool = True) -> tuple[Session, dict[str, Json]]:
        sdk = await on_new_thread("mcp", lambda: importlib.import_module(f"{__package__}.session"))
        if self._closed:
            raise closed()
        session = self._session
        if session is None or session.ended:
            session = self._session = sdk.Session(self._mount, self._changed, self._elicit)
            self._listed, again = None, False
            self._holding.add(session.task)
            session.task.add_done_callback(self._holding.discard)
        changes = self._changes
        try:
            async with asyncio.timeout(seconds := self._mount.start_timeout):
                tools = await session.tools()
        except (Failure, TimeoutError) as error:
            if not self._flights:  # or else it may only be busy
                session.end()
            if isinstance(error, TimeoutError):
                message = f"The MCP server {self.name} did not list its tools in {seconds:g} s."
                recovery = "If it is only slow, the owner can raise the mount's start_timeout."
                raise Failure(
                    "server-unavailable", message, recovery=recovery, category="unavailable"
                ) from None
            if again and session.ended:
                return await self._list(again=False)
            raise
        named = (tool for tool in tools if tool["name"].strip() and len(tool["name"]) <= 256)
        listed = {tool["name"]: results.operation(tool, self._mount.timeout) for tool in named}
        self._listed = listed if changes == self._changes else None
        return session, listed

    def _changed(self) -> None:
        self._listed, self._changes = None, self._changes + 1
        for listener in self._listeners:
            listener({})

    # Calling

    async def _invoke(self, call: Invocation, *, again: bool = True) -> Json:
        session, listed = self._session, self._listed
        if session is None or session.ended or listed is None:
            session, listed = await self._list()
        if call.name not in listed:
            message = f"The MCP server {self.name} no longer has {call.name}."
            raise Failure("not-found", message, category="not_found")
        # By what it says now, which a remembered manifest may not.
        read_only = listed[call.name]["effect"] == "read"
        gated = self._mount.gates(call.name, read_only=read_only)
        if gated and call.approval_capability != call.name:
            message, details = f"{call.name} needs approval.", {"requestId": call.name}
            raise Failure("approval-required", message, category="authorization", details=details)
        try:
            return await self._send(session, call)
        except Failure as failure:
            repeatable = failure.code == "session-expired" or (read_only and not gated)
            if again and repeatable and failure.code in _GONE:
                return await self._invoke(call, again=False)
            if not read_only and failure.code not in _NOT_RUN:
                failure.details["outcome"] = "unknown"
                failure.recovery = "Check whether it took effect before calling it again."
            raise

    async def _send(self, session: Session, call: Invocation) -> Json:
        seconds = call.timeout or self._mount.timeout
        self._flights.append(flight := _Flight(call, asyncio.timeout(seconds)))
        _flight.set(flight)
        call.waiting = False
        try:
            async with flight.deadline:
                return await session.call(call.name, call.input, call.on_progress)
        except TimeoutError:
            message = f"{call.name} passed its deadline of {seconds:g} s."
            raise Failure("deadline-exceeded", message, category="timeout") from None
        finally:
            self._flights.remove(flight)
            for form in flight.forms:
                form.cancel()

    async def _elicit(self, message: str, schema: Json) -> Json:
        from pillion.extension.mounts.mcp import forms

        # Before 2026-07-28 a request for input does not say which call it is for.
        flights = [each for each in self._flights if each is _flight.get(None)] or [*self._flights]
        if not flights or (flight := flights[-1]).call.context is None:
            return forms.CANCEL
        filling = forms.fill(flight.call.context.context().ui, self.name, message, schema)
        form = asyncio.create_task(filling, context=flight.context.copy())
        flight.forms.add(form)
        self._set_deadlines(flights, running=False)  # a person's time is not the server's
        try:
            await asyncio.wait([form])
        finally:
            form.cancel()
            flight.forms.discard(form)
            self._set_deadlines(flights, running=True)
        if not form.cancelled() and (error := form.exception()):
            faults.log_traceback(f"A form of the MCP server {self.name} cannot be shown", error)
        return forms.CANCEL if form.cancelled() or form.exception() else form.result()

    def _set_deadlines(self, flights: list[_Flight], *, running: bool) -> None:
        now = asyncio.get_running_loop().time()
        for flight in flights:
            if flight in self._flights and not flight.deadline.expired():
                seconds = flight.call.timeout or self._mount.timeout
                flight.deadline.reschedule(now + seconds if running and not flight.forms else None)
