"""The MCP server in the test's own process, driven through the official client."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import mcp_types as types
from mcp import Client, MCPError

from pillion.errors import UsageError
from pillion.extension.api import Extension
from pillion.extension.projection import refused
from pillion.hosts.mcp.host import McpHost
from pillion.hosts.mcp.server import McpServer
from pillion.messages import TextContent, ToolResult
from pillion.presentation.views import project_progress
from pillion.testing.driver import Declared, Dialog, Json
from pillion.testing.host import Host
from pillion.testing.scratch import Source
from pillion.testing.script import Call


class Mcp(Host):
    """Shows what an MCP client would get, so results have no `details`. It needs the `mcp` extra.

    Its `entries` are the results and the prompts that the client received.

    Args:
        handshake: Speak a revision from before 2026-07-28.
        ui: False for a client without elicitation.
    """

    def __init__(
        self,
        *sources: Source | Extension,
        cwd: Source | None = None,
        allow: Iterable[str] = (),
        ui: bool = True,
        flags: Mapping[str, bool | str] | None = None,
        handshake: bool = False,
    ) -> None:
        super().__init__(*sources, cwd=cwd, allow=allow, ui=ui)
        self._person, self._served = self._session, McpHost()
        self._session = self._served  # type: ignore[assignment]
        self._served.flags, self._handshake = flags or {}, handshake
        self._calls: set[asyncio.Task[ToolResult]] = set()

    def _open(self) -> None:
        super()._open()
        for gap in self._served.gaps():
            if gap not in self.runtime.warnings:
                self._loop.call_soon_threadsafe(self._served.warn, gap)
        connected, self._leaving = asyncio.Event(), asyncio.Event()
        connection = self._submit(self._connect(connected))
        self._cleanup.callback(connection.result, self.timeout)
        self._cleanup.callback(self._loop.call_soon_threadsafe, self._leaving.set)
        self._run(connected.wait(), "the client to connect")

    async def _connect(self, connected: asyncio.Event) -> None:
        await (server := McpServer(self._served)).start()
        self._client = Client(
            server,
            mode="legacy" if self._handshake else "auto",
            elicitation_callback=self._elicit if self._person.has_ui else None,
            logging_callback=self._hear,
            log_level="info",
            cache=None,
        )
        async with self._client:
            connected.set()
            await self._leaving.wait()
            await self._abort()
        await server.stop()

    async def _stop(self) -> None:
        await self.runtime.stop()

    # The driver

    def tools(self) -> dict[str, Declared]:
        listed = self._run(self._client.list_tools(), "the tools").tools
        return {tool.name: Declared(tool.description or "", tool.input_schema) for tool in listed}

    def abort(self) -> None:
        self._run(self._abort(), "the stop")

    async def _abort(self) -> None:
        for _ in range(100):  # an answer that is on its way arrives first; all is on this loop
            await asyncio.sleep(0)
        for task in self._calls:
            task.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)

    def _start(self, calls: tuple[Call, ...]) -> Callable[[], list[ToolResult] | None]:
        async def play() -> list[ToolResult]:
            self._calls |= {*(tasks := [asyncio.create_task(self._call(each)) for each in calls])}
            await asyncio.wait(tasks)
            # The server does not answer a cancelled request.
            return [refused("cancelled") if task.cancelled() else task.result() for task in tasks]

        future = self._submit(play())
        return lambda: future.result() if future.done() else None

    async def _call(self, call: Call) -> ToolResult:
        try:
            reply = await self._client.call_tool(
                call.name, json.loads(call.text), progress_callback=self._progress
            )
        except MCPError as error:
            return refused(error.message)
        result = ToolResult.model_validate(
            reply.model_dump(by_alias=True, exclude_none=True, exclude={"meta", "result_type"})
        )
        if reply.structured_content is None:
            with contextlib.suppress(ValueError):  # a list or a number comes as text alone
                result.structured_content = json.loads(result.text)
        self._store({"role": "toolResult", "toolName": call.name, **result.to_wire()})
        return result

    def _command(self, name: str, args: str) -> Callable[[], bool]:
        async def get() -> None:
            for message in (await self._client.get_prompt(name, {"args": args})).messages:
                content = message.content.model_dump(by_alias=True, exclude_none=True)
                self._store({"role": message.role, "content": [content]})

        if name not in self.runtime.commands:
            raise UsageError(f"There is no command /{name}.")
        future = self._submit(get())
        return lambda: future.done() and future.result() is None

    def _store(self, message: Json) -> None:
        self._served.entries.append({"type": "message", "message": message})

    # What the server sends

    async def _progress(self, progress: float, total: float | None, message: str | None) -> None:
        shown = project_progress({"current": progress, "total": total, "message": message})
        content = TextContent(text=message or "")
        self.updates.append(ToolResult(content=[content], details={"presentation": shown}))

    async def _hear(self, params: types.LoggingMessageNotificationParams) -> None:
        self._notify(params.data, params.level)

    async def _elicit(self, context: Any, params: types.ElicitRequestParams) -> types.ElicitResult:
        assert isinstance(params, types.ElicitRequestFormParams)
        dialog = functools.partial(Dialog, title=params.message)
        match params.requested_schema["properties"]["answer"]:
            case {"type": "boolean"}:
                title, _, message = params.message.partition("\n\n")
                shown = Dialog("confirm", title, message)
            case {"enum": options}:
                shown = dialog("select", options=options)
            case {"default": text}:
                shown = dialog("editor", message=text)
            case field:
                shown = dialog("input", message=field["description"])
        if (answer := await self._person._ask(shown)) is None:
            return types.ElicitResult(action="decline")
        return types.ElicitResult(action="accept", content={"answer": answer})
