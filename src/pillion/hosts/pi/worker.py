"""What the shim may ask of the worker. Each method adapts a request for the shared runtime."""

from __future__ import annotations

import asyncio
import functools
import gc
import os
import sys
import threading
import traceback
from collections import deque
from pathlib import Path
from typing import Any, cast

from pydantic_core import to_json

from pillion import eventloop
from pillion.abort import Signal
from pillion.errors import UsageError
from pillion.events import Event, Json, SessionShutdownEvent, SessionStartEvent, ToolCall
from pillion.extension import faults
from pillion.extension.api import Extension
from pillion.extension.lane import on_new_thread
from pillion.extension.loader import load, place
from pillion.extension.runtime import BUILT_IN_TOOLS, Runtime
from pillion.home import allowed_tools, log_path
from pillion.hosts.pi.channel import Channel
from pillion.hosts.pi.host import PiHost
from pillion.hosts.pi.manifest import manifest
from pillion.hosts.pi.model import PiModel
from pillion.hosts.pi.pipes import Pipes
from pillion.hosts.stdio import print_to
from pillion.messages import ToolResult

MAX_STRUCTURED_BYTES = 64 * 1024
"""Pi copies a result into several events, so a larger value goes only to a tool that asked."""


def serve(pipes: Pipes, first: Json) -> None:
    log = print_to(log_path())
    faults.log_to_stderr()

    async def run() -> None:
        channel = Channel(pipes)
        worker = Worker(channel, log)
        threading.Thread(target=channel.listen, name="reader", daemon=True).start()
        channel.receive(first)
        await channel.closed.wait()
        await worker.on_stop({}, Signal())

    eventloop.run(run())


class Worker:
    def __init__(self, channel: Channel, log: Path | None) -> None:
        self.channel = channel
        self.host = PiHost(channel, self._changed)
        self.host.log = log
        self.runtime = Runtime([], self.host)
        self._sources: dict[str, list[Extension]] = {}
        self._started = self._stale = False
        self._reply: Any = None
        """The model's reply so far."""
        self._unheard: deque[Json] = deque()
        self._hearing = asyncio.Lock()
        channel.methods = {n[3:]: getattr(self, n) for n in dir(self) if n.startswith("on_")}
        channel.off_loop["where"] = self._where
        channel.before_send = self._announce

    def _changed(self) -> None:
        self._stale = True
        self.channel.loop.call_soon_threadsafe(self._announce)

    def _announce(self) -> None:
        """Also ahead of any reply, so that a tool which a call added is there for the next turn."""
        if self._stale:
            self._stale = False
            self.channel.notify("manifest", manifest(self.runtime, self._sources))

    def _where(self, frame: Json) -> None:
        """The line that is blocking the loop."""
        stack = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident or 0])
        line = place(stack)
        self.channel.reply(frame, line and f"{line.name} ({line.filename}:{line.lineno})")

    # The session

    async def on_load(self, members: list[tuple[str, str]], _: Signal) -> Json:
        failed = {}
        for source, target in members:
            try:
                extensions = await on_new_thread("load", functools.partial(load, target))
                self.runtime.add(extensions)
                self._sources.setdefault(source, []).extend(extensions)
            except UsageError as error:
                failed[source] = str(error)
        gc.freeze()  # what is loaded by now stays, so collections need not walk it
        gc.enable()
        log = self.host.log and str(self.host.log)
        return {"manifest": manifest(self.runtime, self._sources), "failed": failed, "log": log}

    async def on_recall(self, taken: list[str], _: Signal) -> None:
        self.runtime.mounts.recall(taken)

    async def on_start(self, params: Json, _: Signal) -> None:
        host, runtime = self.host, self.runtime
        host.cwd, host.mode, host.has_ui = Path(params["cwd"]), params["mode"], params["hasUI"]
        host.session_id, host.flags = params["sessionId"], params["flags"]
        host.session_file = Path(file) if (file := params.get("sessionFile")) else None
        await self.on_model(params.get("model"), _)
        os.chdir(host.cwd)
        with runtime.catching("Reading the settings"):
            runtime.allowed |= allowed_tools()
        for call in params["interrupted"]:
            runtime.keys.unsettled(_call(call), call["turn"])
        self._started = True
        event = params["event"]
        await runtime.start(SessionStartEvent(event["reason"], event.get("previousSessionFile")))

    async def on_audit(self, tools: list[str], _: Signal) -> list[str]:
        return self.runtime.unknown_guards([*BUILT_IN_TOOLS, *tools])

    async def on_stop(self, event: Json, _: Signal) -> None:
        self.channel.stop_all()
        if self._started:
            self._started = False
            reason = event.get("reason", "quit")
            await self.runtime.stop(SessionShutdownEvent(reason, event.get("targetSessionFile")))

    async def on_model(self, model: Json | None, _: Signal) -> None:
        self.host.model = PiModel(model["provider"], model["id"], self.channel) if model else None

    async def on_ping(self, _params: None, _: Signal) -> None:
        pass

    async def on_event(self, data: Json, signal: Signal) -> Json:
        """The fields that the handlers changed."""
        event = Event.from_wire(data)
        if not event.editable:
            await self.runtime.emit(event, signal)
            return {}
        before = event.to_wire(event.editable)
        await self.runtime.emit(event, signal)
        after = event.to_wire(event.editable)
        changed = {key: value for key, value in after.items() if before.get(key) != value}
        if "content" in changed and "structuredContent" in after:
            changed["structuredContent"] = after["structuredContent"]  # or Pi would drop it
        return changed

    async def on_updates(self, updates: list[Json], signal: Signal) -> None:
        """Pieces of the reply."""
        self._unheard += updates
        async with self._hearing:  # batches overlap once the shim has stopped waiting for one
            while self._unheard:
                await self.runtime.emit(self._next_update(), signal)
                await asyncio.sleep(0)  # lets a stop in

    async def on_drop_updates(self, _params: None, _: Signal) -> None:
        self._unheard.clear()

    def _next_update(self) -> Event:
        """Of most, the shim sends only what the text has `grown` by."""
        data = self._unheard.popleft()
        step, grown = data["assistantMessageEvent"], data.get("grown")
        if grown is not None:
            step["partial"] = self._reply
        if grown:
            block = self._reply.content[step["contentIndex"]]
            setattr(block, block.type, getattr(block, block.type) + grown)
        event = Event.from_wire(data)
        self._reply = cast(Any, event).message
        return event

    async def on_command(self, params: Json, _: Signal) -> None:
        await self.runtime.command(params["name"], params["args"])

    async def on_complete(self, params: Json, _: Signal) -> list[str]:
        return await self.runtime.complete(params["name"], params["prefix"])

    async def on_shortcut(self, key: str, _: Signal) -> None:
        await self.runtime.shortcut(key)

    async def on_step(self, params: Json, _: Signal) -> list[str] | None:
        return self.host.step(params["keys"], params["width"], params["theme"])

    async def on_deliver(self, params: Json, _: Signal) -> None:
        await self.runtime.deliver(params["channel"], params.get("data"))

    # Tools

    async def on_prepare(self, params: Json, _: Signal) -> Json | None:
        call = ToolCall(params["toolName"], params["input"])
        prepare = self.runtime.tools[call.tool_name].prepare
        with self.runtime.catching(
            f"{call.tool_name}'s prepare", self.runtime.secrets_in(call), warn=False
        ):
            return prepare(call.input) if prepare else None
        return None

    async def on_guard(self, params: Json, signal: Signal) -> Json:
        call = _call(params)
        if block := await self.runtime.guard(call, signal, final=params["final"]):
            return {"block": {"block": True, "reason": block.reason, "terminate": block.terminate}}
        if call.input is params["input"]:
            return {}
        return {"input": call.to_wire(("input",))["input"]}

    async def on_tool(self, params: Json, signal: Signal) -> Json:
        def update(partial: ToolResult) -> None:
            self.channel.notify("update", params["ticket"], partial.to_wire())

        call = _call(params)
        result = await self.runtime.execute(
            call, signal=signal, on_update=update, turn=params["turn"]
        )
        wire: Json = {
            "content": [block.to_wire() for block in result.content],
            "details": result.details,
            "isError": result.is_error,
        }
        if result.terminate:
            wire["terminate"] = True
        if "structured_content" not in result.model_fields_set:
            return wire
        if call.parent_tool_call_id:
            wire["unredacted"] = result.unredacted
        if call.parent_tool_call_id or _is_small(result.structured_content):
            wire["structuredContent"] = result.structured_content
        return wire

    async def on_explain(self, params: Json, _: Signal) -> Json | None:
        result = self.runtime.explain(_call(params))
        return result.to_wire() if result else None

    async def on_redact(self, records: list[Json], _: Signal) -> list[Json]:
        return [self.runtime.redact_nested(record) for record in records]

    async def on_progress(self, params: Json, _: Signal) -> None:
        if callback := self.host.watching.get(params["watch"]):
            with self.runtime.catching("An on_update callback", warn=False):
                callback(ToolResult.model_validate(params["partial"]))


def _call(params: Json) -> ToolCall:
    return ToolCall(
        params["toolName"], params["input"], params["toolCallId"], params.get("parentToolCallId")
    )


def _is_small(value: Any) -> bool:
    return len(to_json(value)) <= MAX_STRUCTURED_BYTES
