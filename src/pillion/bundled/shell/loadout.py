"""Activating operations, and dropping the least useful when they take too much of the context."""

from __future__ import annotations

import json
from collections import Counter

from pillion import Context, OperationInfo
from pillion.bundled.shell.catalog import Entry

SHARE = 0.2
"""Of the free context."""
FEWEST, USUAL, MOST = 2000, 8000, 40_000


class Loadout:
    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()
        self._this_turn: set[str] = set()

    async def activate(self, entries: list[Entry]) -> None:
        self._this_turn.update(entry.about.tool for entry in entries if entry.about.tool)
        for daemon in dict.fromkeys(entry.daemon for entry in entries):
            if daemon.mount:
                await daemon.mount.activate(*(e.about for e in entries if e.daemon is daemon))

    async def end_turn(self, ctx: Context, called: list[str]) -> None:
        spared, self._this_turn = {*called, *self._this_turn}, set()
        self._uses.update(spared)
        mounted = {each.tool: each for mount in ctx.mounts for each in mount.operations}
        active = await ctx.get_active_tools() if mounted else []
        sizes = {name: _tokens(name, mounted[name]) for name in active if name in mounted}
        if not (unused := [n for n in sizes if not mounted[n].core and n not in spared]):
            return
        excess, dropped = sum(sizes.values()) - await _budget(ctx), set()
        for name in sorted(unused, key=lambda name: self._uses[name] / sizes[name]):
            if excess > 0:
                dropped.add(name)
                excess -= sizes[name]
        if dropped:
            await ctx.set_active_tools(name for name in active if name not in dropped)


async def _budget(ctx: Context) -> float:
    usage = await ctx.get_context_usage()
    if usage is None or usage.tokens is None:
        return USUAL
    return min(max(SHARE * (usage.context_window - usage.tokens), FEWEST), MOST)


def _tokens(name: str, operation: OperationInfo) -> float:
    schema = json.dumps(operation.parameters, ensure_ascii=False, separators=(",", ":"))
    return (len(name) + len(operation.description) + len(schema)) / 4
