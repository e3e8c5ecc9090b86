"""An extension's operations as a service: its guards, its stores and its running calls."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import sys
import time
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

from pydantic_core import from_json, to_json

from pillion.abort import Signal
from pillion.errors import Failure, UsageError
from pillion.events import ToolCall
from pillion.extension import faults
from pillion.extension.api import Extension
from pillion.extension.host import Host
from pillion.extension.runtime import Runtime
from pillion.extension.tool import Tool
from pillion.hosts.daemon import receipts, shared_receipts
from pillion.hosts.daemon.metrics import recording
from pillion.operations import jobs, wire
from pillion.operations.database import Database
from pillion.operations.descriptor import Json
from pillion.operations.events import MANIFEST_CHANGED, topic
from pillion.operations.invocation import Invocation, Operation
from pillion.operations.race import any_left_running
from pillion.operations.receipts import Receipts
from pillion.operations.registry import not_found
from pillion.operations.values import encode
from pillion.presentation.redaction import redact, scrub_error
from pillion.presentation.scrubbing import spellings
from pillion.presentation.text import clean

MAX_CALLS = 4096


def served(extensions: list[Extension]) -> Extension:
    """The one that a daemon is named after. Any others lend only their guards and lifespans."""
    with_tools = [extension for extension in extensions if extension.tools]
    if len(with_tools) > 1:
        names = " and ".join(extension.name for extension in with_tools)
        raise UsageError(f"A daemon serves one extension, but {names} have tools. Split the file.")
    return (with_tools or extensions)[0]


def _own_secrets_in(data: bytes) -> list[str]:
    """A local host hides these in every result, so a mount must learn of them."""
    keys = faults.keys_in_environment()
    if not keys and not faults.concealed:
        return []
    known = (*keys, *faults.concealed)
    return [text for each in known for text, written in _forms(each) if data.find(written) >= 0]


@functools.lru_cache(maxsize=4096)
def _forms(secret: str) -> list[tuple[str, bytes]]:
    """Each spelling, and how JSON holds it. A short secret counts only as a whole string."""
    forms = [(text, encode(text)[1:-1]) for text in spellings(secret)]
    return forms or [(secret, encode(secret))]


def without_own_secrets(data: bytes) -> bytes:
    """For an event, which every token may subscribe to."""
    found = _own_secrets_in(data)
    return to_json(redact(from_json(data), None, found)) if found else data


class Daemon(Host):
    def __init__(self, extensions: list[Extension], allow: Iterable[str] = ()) -> None:
        super().__init__()
        self.extension = served(extensions)
        self.registry = self.extension.operations
        self.largest_request = 0
        self.draining = self.shows_exceptions = False
        self._calls: dict[int, tuple[Invocation, Signal]] = {}
        self._last_active = time.monotonic()
        self._tools: dict[tuple[str, int], Tool] = {}
        self._unguarded: set[Tool] = set()
        self._receipt_store = ""
        Runtime(extensions, self, allow)

    @contextlib.asynccontextmanager
    async def running(
        self, state: Path, *, metrics: str | None = None, db: str | None = None
    ) -> AsyncIterator[None]:
        """Open the stores in `state`, then the lifespans. `metrics` turns those on, as a prefix.

        With `db`, a postgresql:// URL, receipts are kept there.
        """
        registry = self.registry
        async with contextlib.AsyncExitStack() as stack:
            store: receipts.SQLiteReceipts | shared_receipts.SharedReceipts
            if db:
                store = await stack.enter_async_context(
                    shared_receipts.in_postgres(db, registry.name)
                )
            else:
                store = await stack.enter_async_context(receipts.on_disk(state / "receipts.db"))
            registry.receipts, self._receipt_store = Receipts(store, self._censor), store.id
            registry.gate = self._judge
            registry.observers.append(self._ended)
            if metrics:
                await stack.enter_async_context(recording(registry, state / "metrics.db", metrics))
            database = Database(state / "jobs.db", jobs.SCHEMA)
            stack.push_async_callback(database.aclose)
            registry.jobs = jobs.Jobs(registry, database)
            await registry.jobs.recover()
            stack.push_async_callback(self.runtime.stop)
            stack.push_async_callback(registry.jobs.abandon)
            await self.runtime.start()
            for problem in self.runtime.not_started.values():
                raise UsageError(f"{problem}. Fix that, then start it again.")
            for warning in self.runtime.unknown_guards(()):
                self.warn(warning)
            self.changed()
            self._last_active = time.monotonic()
            yield

    def changed(self) -> None:
        tools, runtime = dict(self.extension.tools), self.runtime
        keys = {
            name: (tool.descriptor.name, tool.descriptor.version) for name, tool in tools.items()
        }
        guards = runtime.handlers.get("tool_call", ())
        guarded = {name for guard in guards for name in runtime.spellings(guard.tools or tools)}
        self._unguarded = {tool for name, tool in tools.items() if name not in guarded}
        self._tools = {keys[name]: tool for name, tool in tools.items()}
        self.registry.approvals.allowed = {
            key for name, key in keys.items() if not runtime.allowed.isdisjoint((name, key[0]))
        }
        # A tool that is being added is not among the operations yet.
        operations: list[Operation | Tool] = [*self.registry.operations.values(), *tools.values()]
        self.largest_request = max([0, *(each.descriptor.max_request_bytes for each in operations)])
        self.registry.events.publish(topic(MANIFEST_CHANGED), b"null")

    def warn(self, message: str) -> None:
        print(f"pillion: {clean(message)}", file=sys.stderr, flush=True)

    def manifest(self) -> Json:
        manifest = self.registry.manifest()
        manifest["operations"] = [
            entry
            for entry in manifest["operations"]
            if not self.hides(entry["name"], entry["version"])
        ]
        protocol = wire.protocol(wire.KEYED_DEDUP)
        return manifest | {"protocol": protocol, "receiptStore": self._receipt_store}

    def hides(self, name: str, version: int) -> bool:
        tool = self._tools.get((name, version))
        return tool is not None and tool.exposure == "hidden"

    def prepare(self, call: Invocation) -> None:
        """Refuse what must not reach the pipeline."""
        if self.draining or len(self._calls) >= MAX_CALLS:
            state = "shutting down" if self.draining else "too busy"
            message = f"The daemon is {state}, so the call did not run."
            raise Failure("operation-unavailable", message, category="unavailable", retryable=True)
        if self.hides(call.name, call.version):
            raise not_found(call)
        call.context, call.find_secrets = self, _own_secrets_in

    async def invoke(self, call: Invocation, stop: Signal) -> bytes:
        self.prepare(call)
        call.signal = stop
        self._calls[id(call)] = (call, stop)
        try:
            return await self.registry.invoke_json(call)
        finally:
            del self._calls[id(call)]

    def cancel(self, caller: str, operation_id: str, session: str | None) -> None:
        """Stop each of this caller's calls with that id, or only those of one conversation."""
        for call, stop in list(self._calls.values()):
            same = (call.caller, call.operation_id) == (caller, operation_id)
            if same and session in (None, call.caller_session_id):
                stop.abort()

    @property
    def busy(self) -> bool:
        return bool(self._calls or self.registry.jobs.running or any_left_running())

    def touch(self) -> None:
        self._last_active = time.monotonic()

    async def idle_for(self, seconds: float) -> None:
        """Return once nothing has run or been asked for that long."""
        while (left := self._last_active + seconds - time.monotonic()) > 0 or self.busy:
            await asyncio.sleep(left if left > 0 else seconds)

    async def drain(self, seconds: float, hurry: asyncio.Event) -> None:
        """Take no more calls, and give those that run some time to end before stopping them."""
        self.draining, deadline = True, time.monotonic() + seconds
        while self.busy and time.monotonic() < deadline and not hurry.is_set():
            await asyncio.sleep(0.02)
        for _, stop in list(self._calls.values()):
            stop.abort()
        await self.registry.jobs.abandon()
        while self._calls:
            await asyncio.sleep(0.02)

    async def _judge(self, call: Invocation) -> None:
        """The file's guards. A call that one tool makes of another has met them already."""
        tool = self._tools.get((call.name, call.version))
        if tool is None or call.context is not self:
            return
        if tool not in self._unguarded:
            judged = ToolCall(tool.name, call.input, call.operation_id or "")
            if block := await self.runtime.guard(judged, call.signal):
                reason = scrub_error(block.reason, self._secrets(call))
                raise Failure("blocked", reason, category="authorization")
            call.input = judged.input
        tool.refuse_placeholders(call.input)

    def _ended(self, call: Invocation, failure: Failure | None, seconds: float) -> None:
        if call.context is not self:
            return
        self._last_active = time.monotonic()
        if failure is None:
            return
        if failure is call.raised:
            self._censor(call, failure)
        elif failure.__cause__:  # an exception's text goes only to the log
            who = self._tools.get((call.name, call.version)) or call.name
            self.runtime.record(f"{who} failed", failure.__cause__, self._secrets(call))

    def _censor(self, call: Invocation, failure: Failure) -> None:
        """A failure gets stored, logged and passed on, and not every client hides what we list."""
        known = self._secrets(call)
        failure.message = scrub_error(str(failure.message), known)
        failure.recovery = failure.recovery and scrub_error(str(failure.recovery), known)
        failure.cause = failure.cause and scrub_error(str(failure.cause), known)
        details = wire.failure_to_wire(failure).get("details", {})
        if (safe := redact(details, None, known)) is not details:
            failure.details = safe | {key: details[key] for key in details.keys() & {"outcome"}}

    def _secrets(self, call: Invocation) -> set[str]:
        tool = self._tools.get((call.name, call.version))
        given = self.runtime.secrets_in(ToolCall(tool.name if tool else "", call.input))
        return given | call.secrets | faults.concealed | faults.keys_in_environment()
