"""Tools for `pillion mcp`. Run as a script, it is the same tools on FastMCP."""

import os
import sys

from pydantic import BaseModel


class Issue(BaseModel):
    number: int
    title: str
    labels: list[str]


async def lookup(number: int, label: str) -> Issue:
    """Find an issue."""
    return Issue(number=number, title="Login is slow", labels=[label])


async def echo(text: str) -> str:
    """Repeat some text."""
    return text


EXTRA = [f"extra_{number}" for number in range(int(os.environ.get("EXTRA_TOOLS", 0)))]

if __name__ == "__main__":
    import fastmcp

    server = fastmcp.FastMCP("bench")
    server.tool(echo)
    for name in ("lookup", *EXTRA):
        server.tool(lookup, name=name)

    @server.tool(name="count")
    async def their_count(steps: int, ctx: fastmcp.Context) -> None:
        """Report each step."""
        for step in range(steps):
            await ctx.report_progress(step, steps)

    if port := sys.argv[1:]:
        server.run("http", False, port=int(port[0]), log_level="error")
    else:
        server.run("stdio", False)
else:
    from pillion import Context, Extension

    ext = Extension("bench")
    ext.tool(echo, effect="read")
    for name in ("lookup", *EXTRA):
        ext.tool(lookup, name=name, effect="read")

    @ext.tool(effect="read")
    async def count(steps: int, ctx: Context) -> None:
        """Report each step."""
        for step in range(steps):
            await ctx.progress(step, steps)
