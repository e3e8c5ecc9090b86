"""Where a mounted MCP server differs from a daemon: it starts with the session, and approval is
ours to ask for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pillion.extension import approval
from pillion.extension.context import Context
from pillion.extension.mounts.connection import Connection
from pillion.extension.mounts.mcp import results
from pillion.extension.mounts.mcp.mount import McpMount
from pillion.extension.mounts.offers import Offer
from pillion.extension.mounts.tool import MountedTool
from pillion.operations.descriptor import Json


class McpTool(MountedTool):
    connection: McpConnection

    def __init__(self, connection: Connection, offer: Offer) -> None:
        super().__init__(connection, offer)
        if not self.descriptor.writes and "annotations" not in self.overrides:
            self.annotations.pop("openWorldHint", None)  # a search of the web only reads

    @property
    def needs_approval(self) -> bool:
        descriptor = self.descriptor
        return self.connection.mount.gates(descriptor.name, read_only=not descriptor.writes)

    async def invoke(self, input: Json, options: Json) -> Any:
        reply = await super().invoke(input, options)
        result = options["context"].wording = results.read(reply, self.signature.output_schema)
        return result.value

    async def approve(
        self, request: str, input: Json, ctx: Context, report: Callable[[Any], None] | None
    ) -> str | None:
        return request if await approval.decide(self, input, ctx) else None


class McpConnection(Connection):
    mount: McpMount
    kind, tool_type = "MCP server", McpTool
    _starting = False

    @property
    def start_time(self) -> float:
        return self.mount.start_timeout

    def open(self) -> None:
        self._starting = True
        super().open()

    async def refresh(self, grace: float = 0) -> None:
        if self._starting:  # the last session's tools do for a start-up, but not for a prompt
            await self.settled(grace + self.start_time)
        else:
            await super().refresh(grace)

    async def look(self) -> Json:
        try:
            return await self.client.manifest()  # another client would be another process
        finally:
            self._starting = False
