"""One small tool, for `pillion mcp`. Run as a script, it is the same tool on FastMCP."""

import sys

from pydantic import BaseModel


class Issue(BaseModel):
    number: int
    title: str
    labels: list[str]


async def lookup(number: int, label: str) -> Issue:
    """Find an issue."""
    return Issue(number=number, title="Login is slow", labels=[label])


if __name__ == "__main__":
    from fastmcp import FastMCP

    server = FastMCP("bench")
    server.tool(lookup)
    if port := sys.argv[1:]:
        server.run("http", False, port=int(port[0]), log_level="error")
    else:
        server.run("stdio", False)
else:
    from pillion import Extension

    ext = Extension("bench")
    ext.tool(lookup, effect="read")
