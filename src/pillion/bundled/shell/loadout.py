"""Activating operations, and dropping the least useful when they take too much of the context."""

from __future__ import annotations

import asyncio
import json
from collections import Counter
from typing import TYPE_CHECKING

from pillion import Context

if TYPE_CHECKING:
    from pillion.extension.mounts.tool import MountedTool

SHARE = 0.2
"""Of the free context."""
FEWEST, USUAL, MOST = 2000, 8000, 40_000


class Loadout:
    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()
        self._this_turn: set[str] = set()
        self._changing = asyncio.Lock()  # two calls in one message must not undo each other

    async def activate(self, ctx: Context, tools: list[MountedTool]) -> set[str]:
        """Returns the names of all that are then active."""
        async with self._changing:
            for connection in dict.fromkeys(tool.connection for tool in tools):
                connection.register(*(tool for tool in tools if tool.connection is connection))
            active = await ctx.get_active_tools()
            self._this_turn.update(tool.name for tool in tools)
            if new := [tool.name for tool in tools if tool.name not in active]:
                await ctx.set_active_tools(dict.fromkeys([*active, *new]))
                active = await ctx.get_active_tools()
        return set(active)

    async def end_turn(self, ctx: Context, called: list[str]) -> None:
        spared, self._this_turn = {*called, *self._this_turn}, set()
        self._uses.update(spared)
        mounted = [tool for each in ctx.mounts for tool in each.tools if tool.registered]
        if all(tool.core or tool.name in spared for tool in mounted):
            return
        async with self._changing:
            active = dict.fromkeys(await ctx.get_active_tools())
            sizes = {tool: _tokens(tool) for tool in mounted if tool.name in active}
            excess, dropped = sum(sizes.values()) - await _budget(ctx), set()
            for tool in sorted(sizes, key=lambda tool: self._uses[tool.name] / sizes[tool]):
                if excess > 0 and not tool.core and tool.name not in spared:
                    dropped.add(tool.name)
                    excess -= sizes[tool]
            if dropped:
                await ctx.set_active_tools(name for name in active if name not in dropped)


async def _budget(ctx: Context) -> float:
    usage = await ctx.get_context_usage()
    if usage is None or usage.tokens is None:
        return USUAL
    return min(max(SHARE * (usage.context_window - usage.tokens), FEWEST), MOST)


def _tokens(tool: MountedTool) -> float:
    schema = json.dumps(tool.parameters, ensure_ascii=False, separators=(",", ":"))
    return (len(tool.name) + len(tool.description) + len(schema)) / 4
