"""A function that an extension has registered as a guard, command, shortcut or event handler."""

from __future__ import annotations

import asyncio
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, get_args

from pillion.abort import Signal
from pillion.events import EventName
from pillion.extension.callback import Callback
from pillion.extension.context import Context
from pillion.extension.host import Host
from pillion.extension.tool import Tool, tool_name
from pillion.extension.ui import cut_short

if TYPE_CHECKING:
    from pillion.extension.api import Extension

EVENT_NAMES: tuple[str, ...] = get_args(EventName)
GUARD_TIMEOUT = 20.0
NOTICEABLE = 0.5
"""Seconds that a command may wait for its turn before the person is told."""


@dataclass(eq=False, repr=False)
class Handler:
    """The function, and what it answers to."""

    extension: Extension
    topic: str
    """An event's name, or `bus:`, `command:` or `shortcut:` and a name."""
    callback: Callback
    tools: tuple[str, ...] = ()
    """The tools that a guard judges. None are named if it judges all."""
    timeout: float = GUARD_TIMEOUT
    description: str = ""
    complete: Callback | None = None

    async def run(self, host: Host, argument: Any, signal: Signal | None = None) -> Any:
        """As the handler of an event, or of a message on the bus."""
        ctx = Context(host, self.extension, signal)
        result = await self.callback(argument, ctx, lane=self.extension.lane)
        if self.topic == "user_bash" and result is None and cut_short(ctx.ui):
            return {"output": "Cancelled.", "exit_code": 130}  # None would run it on this machine
        return result

    async def run_typed(self, host: Host, typed: str, *arguments: Any) -> None:
        """As a command or shortcut. A plain one waits for the extension's thread, since it may
        share a connection with the tool that is there. The person is told why nothing happens."""
        ctx, lane = Context(host, self.extension), self.extension.lane

        def tell() -> None:
            if ahead := lane.ahead_of(self.callback.name):
                ctx.ui.notify(f"{typed} is waiting for {ahead} to finish.")

        timer = asyncio.get_running_loop().call_later(NOTICEABLE, tell)
        try:
            await self.callback(*arguments, ctx, lane=lane, kind="command")
        finally:
            timer.cancel()

    def covers(self, name: str, tool: Tool | None) -> bool:
        """Whether this guard judges calls of `name`, which is `tool` if it is one of ours."""
        if not self.tools or name in self._spellings:
            return True
        return tool is not None and any(alias in self.tools for alias in tool.aliases)

    @functools.cached_property
    def _spellings(self) -> set[str]:
        return {*self.tools, *map(tool_name, self.tools)}
