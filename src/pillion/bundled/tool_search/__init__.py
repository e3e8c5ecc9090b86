"""`tool_search`: the model finds tools that were not declared to it, and activates them."""

import asyncio
from typing import Annotated

from pydantic import Field, StringConstraints

from pillion import Context, Extension, ToolInfo

ext = Extension("tool_search", description="Find and activate undeclared tools.")

_activating = asyncio.Lock()  # two searches in one message must not undo each other


@ext.tool(
    description="Find tools that you have not been given yet, by keywords. The best matches "
    "become callable from your next message.",
    effect="read",
    exposure="model-only",
    active=False,
)
async def tool_search(
    ctx: Context,
    query: Annotated[
        str,
        StringConstraints(strip_whitespace=True, min_length=1),
        Field(description="What the tool should do, or its name"),
    ],
    limit: Annotated[int, Field(ge=1, description="The most tools to activate")] = 8,
) -> str:
    from pillion.bundled.tool_search.ranking import rank, summary

    async with _activating:
        active = await ctx.get_active_tools()
        declared = set(active)
        undeclared = [
            tool
            for tool in await ctx.get_all_tools()
            if tool.exposure in ("codemode", "deferred") and tool.name not in declared
        ]
        matches = rank(undeclared, query)
        found: list[ToolInfo] = []
        # The host ignores a tool that is unavailable, which makes room for the next best.
        while room := min(limit - len(found), len(matches)):
            found, matches = found + matches[:room], matches[room:]
            await ctx.set_active_tools([*active, *(tool.name for tool in found)])
            declared = set(await ctx.get_active_tools())
            found = [tool for tool in found if tool.name in declared]
    if not found:
        return "No matching tools found."
    return "\n".join(["Now callable:", *(f"- {tool.name}: {summary(tool)}" for tool in found)])
