"""A session's mounts, and which of their tools the host is given."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from pillion.extension.host import Host
from pillion.extension.tool import Tool

if TYPE_CHECKING:
    from pillion.extension.api import Extension
    from pillion.extension.mounts.connection import Connection
    from pillion.extension.mounts.layout import Layout


class Mounts:
    def __init__(self, host: Host, changed: Callable[[], None], reserved: Iterable[str]) -> None:
        self.connections: list[Connection] = []
        self._host, self._changed = host, changed
        self._layout: Layout | None = None
        self._reserved = set(reserved)
        self._loop: asyncio.AbstractEventLoop | None = None
        """Set while the session runs."""
        self._opening = 0
        self._late: set[asyncio.Task[None]] = set()
        self._said: set[str] = set()
        self._activating = asyncio.Lock()  # two calls in one message must not undo each other

    def tools(self, extensions: Sequence[Extension], own: Collection[str]) -> dict[str, Tool]:
        """The mounted tools that go beside these extensions' `own`. Any thread may call this."""
        mounts = [mount for extension in extensions for mount in extension.mounts]
        if not mounts:
            return {}
        from pillion.extension.mounts.layout import Layout

        for mount in mounts:
            if not any(mount.repeats(each.mount) for each in self.connections):
                self.connections = [*self.connections, mount.connection(self._heard)]
                if self._loop:
                    self._loop.call_soon_threadsafe(self._open_late)
        layout = self._layout = self._layout or Layout()
        if not self._opening:
            deferred = any(extension.defers_mounts for extension in extensions)
            layout.arrange(self.connections, {*self._reserved, *own}, deferred=deferred)
        return {name: tool for name, tool in layout.tools.items() if name not in own}

    @property
    def names(self) -> set[str] | None:
        """Every name that a guard may have for a mounted operation. None if some are unknown."""
        if any(each.manifest is None for each in self.connections):
            return None
        tools = (tool for each in self.connections for tool in each.tools)
        return {name for tool in tools for name in (tool.name, *tool.aliases)}

    def recall(self, taken: Iterable[str] = ()) -> None:
        """Have the tools of the last known manifests now, for a host that draws a stored session
        before it starts it. `taken` are the names of the host's other tools."""
        self._reserved.update(taken)
        for connection in self.connections:
            connection.recall()
        if self.connections:
            self._changed()

    async def open(self) -> None:
        """Connect whatever is not yet connected. No daemon can hold this up for long."""
        self._loop = asyncio.get_running_loop()
        new = [each for each in self.connections if not each.is_open]
        self._opening += 1  # who answers first must not decide who gets a name
        try:
            for connection in new:
                connection.open()
            if new:
                others = {tool.name for tool in await self._host.get_all_tools()}
                self._reserved |= others - self._host.runtime.tools.keys()
            for connection in self.connections:
                await connection.settled()
        finally:
            self._opening -= 1
        if self.connections:
            self._heard()

    async def close(self) -> None:
        self._loop = None
        for task in self._late:
            task.cancel()
        for connection in self.connections:
            await connection.close()

    async def activate(self, connection: Connection, labels: Sequence[str]) -> None:
        async with self._activating:
            by_label = {tool.offer.label: tool for tool in connection.tools}
            tools = [by_label[label] for label in labels if label in by_label]
            connection.register(*tools)
            active = await self._host.get_active_tools()
            if new := [tool.name for tool in tools if tool.registered and tool.name not in active]:
                await self._host.set_active_tools([*active, *dict.fromkeys(new)])

    async def caught_up(self) -> None:
        """Wait out a slow daemon, where its last manifest will not do."""
        for connection in self.connections:
            await connection.settled(grace=10)

    def _open_late(self) -> None:
        if self._loop:
            self._late.add(task := asyncio.create_task(self.open()))
            task.add_done_callback(self._late.discard)

    def _heard(self) -> None:
        if self._opening:
            return
        self._changed()
        for warning in self._layout.warnings if self._layout else ():
            if warning not in self._said and len(self._said) < 100:
                self._said.add(warning)
                self._host.warn(warning)
