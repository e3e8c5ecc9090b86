"""`shell`: the model looks daemons' operations up, and is told only of those that it needs."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from pillion import Context, Effect, Extension
from pillion.bundled.shell import manual, search
from pillion.bundled.shell.catalog import Catalog, Entry
from pillion.bundled.shell.loadout import Loadout
from pillion.bundled.shell.usage import Usage
from pillion.events import TurnEndEvent

ext = Extension("shell", description="Find and activate daemons' operations.")
ext.defer_mounts()

Word = Annotated[str, StringConstraints(strip_whitespace=True, max_length=400)]
Names = Annotated[
    list[Word],
    Field(min_length=1, max_length=16, description="Each is vehicle:operation, or bare if unique"),
]


class Shell:
    def __init__(self) -> None:
        self.catalog, self.loadout, self.usage = Catalog(), Loadout(), Usage()


@ext.lifespan
async def session() -> AsyncIterator[Shell]:
    shell = Shell()
    yield shell
    await shell.usage.close()


@ext.tool(
    description="Search the operations of background services (vehicles), which you can turn "
    "into tools with tools_man. Look here when none of your tools fits a task.",
    effect="read",
    max_content_bytes=search.MAX_BYTES,
)
async def tools_list(
    ctx: Context,
    query: Annotated[Word, Field(description="Leave it out to list everything")] = "",
    mode: Literal["substring", "regex"] = "substring",
    scope: Annotated[Literal["all", "name"], Field(description="all: descriptions too")] = "all",
    effect: Effect | None = None,
    vehicle: Word | None = None,
    namespace: Annotated[Word | None, Field(description="tasks, for tasks.*")] = None,
    verbosity: Annotated[Literal["low", "high"], Field(description="high: parameters")] = "low",
    limit: Annotated[int, Field(ge=1, le=100)] = 50,
    maxBytes: Annotated[int, Field(ge=256, le=search.MAX_BYTES)] = 16_384,
    cursor: Word | None = None,
) -> str:
    shell: Shell = ctx.resource
    with shell.usage.reporting("tools_list", ctx) as concerned:
        view = await shell.catalog.look(ctx)
        concerned += view.daemons
        entries = search.narrow(view, effect, vehicle, namespace)
        if query:
            rank = search.by_regex if mode == "regex" else search.by_words
            entries = await asyncio.to_thread(rank, entries, query, scope == "all")
        return search.page(view, entries, cursor, limit, maxBytes, verbosity == "high")


@ext.tool(
    description="Read the manuals of operations from tools_list. Each becomes a tool that you can "
    "call from your next message. If one goes unused and is dropped, ask for it again.",
    effect="read",
    max_content_bytes=4 * manual.MAX_CHARACTERS,
)
async def tools_man(ctx: Context, names: Names) -> str:
    shell: Shell = ctx.resource
    with shell.usage.reporting("tools_man", ctx) as concerned:
        view = await shell.catalog.look(ctx)
        found = {name: view.find(name) for name in names}
        meant = _unique(found)
        concerned += (entry.daemon for entry in meant)
        await shell.loadout.activate([entry for entry in meant if not entry.block])
        return manual.pages(view, found, set(await ctx.get_active_tools()))


@ext.tool(
    description="Say whether each operation is active, dormant (tools_man activates it), blocked, "
    "unreachable, ambiguous or unknown. It changes nothing.",
    effect="read",
)
async def tools_type(ctx: Context, names: Names) -> str:
    shell: Shell = ctx.resource
    with shell.usage.reporting("tools_type", ctx) as concerned:
        view = await shell.catalog.look(ctx)
        found = {name: view.find(name) for name in names}
        concerned += (entry.daemon for entry in _unique(found))
        active = set(await ctx.get_active_tools())
        return "\n".join(manual.state(view, name, found[name], active) for name in found)


@ext.on("turn_end")
async def keep_to_budget(event: TurnEndEvent, ctx: Context) -> None:
    shell: Shell = ctx.resource
    await shell.loadout.end_turn(ctx, [result.tool_name for result in event.tool_results])


def _unique(found: dict[str, list[Entry]]) -> list[Entry]:
    return [entries[0] for entries in found.values() if len(entries) == 1]
