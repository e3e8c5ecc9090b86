"""The protocol's methods, each adapted for the shared runtime."""

from __future__ import annotations

import asyncio
import contextlib
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server import InitializationOptions, NotificationOptions, Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import PromptsListChanged, ServerEvent, ToolsListChanged

from pillion import __version__
from pillion.events import Json, ToolCall
from pillion.extension.bridge import unless_aborted
from pillion.extension.tool import Tool, suggest
from pillion.hosts.mcp import wire
from pillion.hosts.mcp.exchange import Exchange, Exchanges, Request
from pillion.hosts.mcp.host import McpHost
from pillion.messages import TextContent

MAX_FRAME_BYTES = 32 * 1024 * 1024
"""Twice what a tool takes by default, so that the tool's own limit is the one that speaks."""

_ARGUMENTS = [types.PromptArgument(name="args", description="What follows the command's name")]


class McpServer(Server[Any]):
    def __init__(self, host: McpHost) -> None:
        self.host, self.runtime = host, host.runtime
        self._exchanges, self._changes = Exchanges(), InMemorySubscriptionBus()
        self._listening = ListenHandler(self._changes)
        super().__init__(
            "pillion",
            version=__version__,
            get_tool_input_schema=lambda _: None,  # no parameter is mirrored in a header
            on_list_tools=self._list_tools,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
            on_completion=self._complete,
            on_subscriptions_listen=self._listening,
        )
        self.middleware.clear()  # the SDK's tracing, which is a tenth of a small call
        self.add_request_handler("tools/call", types.CallToolRequestParams, self._call_tool)
        self.add_request_handler("logging/setLevel", types.SetLevelRequestParams, self._set_level)
        self.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._attend
        )

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        changes = NotificationOptions(prompts_changed=True, tools_changed=True)
        return super().create_initialization_options(changes)

    async def start(self) -> None:
        """The runtime must have started."""
        loop, stale = asyncio.get_running_loop(), asyncio.Event()

        def on_change() -> None:
            with contextlib.suppress(RuntimeError):  # a thread may outlive the loop
                loop.call_soon_threadsafe(stale.set)

        self.host.on_change = on_change
        self._announcing = asyncio.create_task(self._announce(stale, await self._offer()))

    async def stop(self) -> None:
        self._announcing.cancel()
        self._listening.close()
        await self._exchanges.stop()

    # Changes

    async def _offer(self) -> dict[ServerEvent, object]:
        return {ToolsListChanged(): await self._tools(), PromptsListChanged(): self._prompts()}

    async def _announce(self, stale: asyncio.Event, before: dict[ServerEvent, object]) -> None:
        while await stale.wait():
            stale.clear()
            now = await self._offer()
            for change in now:
                if now[change] != before[change]:
                    await self._changes.publish(change)
            before = now

    async def _attend(self, request: Request, _: types.NotificationParams) -> None:
        """Keep a client with a handshake informed. The SDK cancels this when the client goes."""
        host, session = self.host, request.session
        news = asyncio.Event() if host.shared else host.news
        changes: set[ServerEvent] = set()

        def hear(change: ServerEvent) -> None:
            changes.add(change)
            news.set()

        host.peer = None if host.shared else session
        unsubscribe = self._changes.subscribe(hear)
        try:
            while True:
                news.clear()
                while changes:
                    if isinstance(changes.pop(), ToolsListChanged):
                        await session.send_tool_list_changed()
                    else:
                        await session.send_prompt_list_changed()
                while host.untold:
                    await host.send_notice(session, *host.untold.popleft())
                await news.wait()
        finally:
            host.peer = None
            unsubscribe()

    async def _set_level(self, _: Request, params: types.SetLevelRequestParams) -> Json:
        if not self.host.shared:
            self.host.level = params.level
        return {}

    # Tools

    async def _tools(self) -> list[Json]:
        active = sorted(await self.host.get_active_tools())
        return [wire.definition(self.runtime.tools[name]) for name in active]

    async def _list_tools(self, *_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[*map(types.Tool.model_validate, await self._tools())])

    async def _call_tool(
        self, request: Request, params: types.CallToolRequestParams
    ) -> Json | types.InputRequiredResult:
        async def work(exchange: Exchange[Json]) -> Json:
            tool, meta = await self._find(params.name), dict(request.meta or {})
            call = ToolCall(tool.name, params.arguments or {})
            result = await self.host.call(call, meta, exchange.signal, exchange.progress)
            return wire.result(tool, result)

        return await self._exchanges.serve(request, params, work)

    async def _find(self, name: str) -> Tool:
        """One that is unavailable is found, so that its call can say why."""
        tool = self.runtime.tools.get(name)
        if tool and tool.exposure != "hidden":
            switchable = tool.usable and tool.exposure in ("direct", "model-only")
            if not switchable or self.host.is_active(tool):
                return tool
        hint = suggest(name[:100], await self.host.get_active_tools())
        raise MCPError(types.INVALID_PARAMS, f"There is no tool {name[:100]!r}.{hint}")

    # Commands

    def _prompts(self) -> list[types.Prompt]:
        return [
            types.Prompt(name=name, description=command.description, arguments=_ARGUMENTS)
            for name, command in sorted(self.runtime.commands.items())
        ]

    async def _list_prompts(self, *_: object) -> types.ListPromptsResult:
        return types.ListPromptsResult(prompts=self._prompts())

    async def _get_prompt(
        self, request: Request, params: types.GetPromptRequestParams
    ) -> types.GetPromptResult | types.InputRequiredResult:
        name = params.name
        if name not in self.runtime.commands:
            raise MCPError(types.INVALID_PARAMS, f"There is no prompt {name[:100]!r}.")

        async def work(exchange: Exchange[types.GetPromptResult]) -> types.GetPromptResult:
            exchange.prompt = []
            command = self.runtime.command(name, (params.arguments or {}).get("args", ""))
            await unless_aborted(command, exchange.signal, None)
            # Notices may quote strangers, so they never become the user's words.
            said = exchange.prompt or [TextContent(text=f"/{name} has ended. It asks for nothing.")]
            messages = [{"role": "user", "content": wire.block(each)} for each in said]
            description = "\n".join(exchange.notices) or None
            return types.GetPromptResult.model_validate(
                {"messages": messages, "description": description}
            )

        return await self._exchanges.serve(request, params, work)

    async def _complete(
        self, _: Request, params: types.CompleteRequestParams
    ) -> types.CompleteResult:
        name = params.ref.name if isinstance(params.ref, types.PromptReference) else ""
        offers = await self.runtime.complete(name, params.argument.value)
        return types.CompleteResult(completion=types.Completion(values=offers[:100]))
