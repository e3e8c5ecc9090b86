"""The same fifteen tools, as a Pillion extension or, run as a script, an `mcp` SDK server."""

from typing import Literal

from pydantic import BaseModel


class Issue(BaseModel):
    number: int
    title: str
    state: Literal["open", "closed"] = "open"


def add_plain(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def add_async(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def search(label: str, limit: int = 20, assignee: str | None = None) -> list[Issue]:
    """List issues that carry a label."""
    return [Issue(number=n, title=f"A {label} issue") for n in range(limit)]


TOOLS = {"add_plain": add_plain, "add_async": add_async} | {f"search{n}": search for n in range(13)}

if __name__ == "__main__":
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("peer")
    for name, function in TOOLS.items():
        server.tool(name=name)(function)
    server.run()
else:
    from pillion import Extension

    ext = Extension("bench")
    for name, function in TOOLS.items():
        ext.tool(function, name=name, effect="read")
