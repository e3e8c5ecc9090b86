"""The one adapter between the loop and the pipeline: an extension's tool as a `Tool`."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Sequence

from pillion.abort import Signal
from pillion.agent.calls import run_call
from pillion.agent.run import Run
from pillion.agent.types import OnUpdate, Tool
from pillion.events import Event, ToolCall, ToolExecutionUpdateEvent
from pillion.extension.host import OnUpdate as OnProgress
from pillion.extension.runtime import Runtime
from pillion.extension.tool import Tool as ExtensionTool
from pillion.messages import ToolCallContent, ToolResult


class PipelineTool:
    """An extension's tool, as the loop sees it. `watched` says if a hook or listener looks on."""

    def __init__(
        self, runtime: Runtime, tool: ExtensionTool, watched: Callable[[], bool] = lambda: True
    ) -> None:
        self._runtime, self._watched = runtime, watched
        self.name, self.description = tool.name, tool.description
        self.parameters, self.sequential = tool.parameters, tool.sequential

    def prepare(self, call: ToolCall) -> ToolResult | None:
        # The pipeline validates every call. To do so early as well only matters to an onlooker.
        return self._runtime.explain(call) if self._watched() else None

    async def execute(self, call: ToolCall, signal: Signal, on_update: OnUpdate) -> ToolResult:
        if not self._watched():
            return await self._runtime.execute(call, signal=signal)
        updates: list[asyncio.Future[None]] = []

        async def send(partial: ToolResult, earlier: Sequence[Awaitable[None]]) -> None:
            await asyncio.gather(*earlier)
            await on_update(partial)

        def report(partial: ToolResult) -> None:
            updates[:] = [asyncio.create_task(send(partial, updates[:]))]

        result = await self._runtime.execute(call, signal=signal, on_update=report)
        for update in updates:
            await update
        return result


async def run_nested(
    runtime: Runtime,
    run: Run,
    asked: ToolCallContent,
    tool: Tool | None,
    parent: str,
    on_update: OnProgress | None,
) -> ToolResult:
    """A call that a tool makes. It takes the loop's path, so hooks, listeners and spans see it."""

    def forward(event: Event) -> None:
        match event:
            case ToolExecutionUpdateEvent(tool_call_id=asked.id) if on_update:
                with runtime.catching("An on_update callback", warn=False):
                    on_update(event.partial_result)

    inner = dataclasses.replace(run, listeners=lambda: (*run.listeners(), forward))
    return await run_call(inner, asked, tool, parent=parent)
