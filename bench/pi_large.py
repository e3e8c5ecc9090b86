"""An extension for the large sizes. TOOLS says how many more tools it defines at import."""

import os

from pillion import Context, Extension

ext = Extension("large")


@ext.tool(effect="read")
def take(rows: list[dict[str, str]]) -> int:
    return len(rows)


@ext.guard("take")
async def allow() -> None: ...


@ext.tool(effect="read")
def give(rows: int) -> list[dict[str, int | str]]:
    return [{"number": n, "text": "lorem ipsum " * 6} for n in range(rows)]


@ext.tool(effect="read")
def count(to: int, ctx: Context) -> None:
    for n in range(to):
        ctx.progress(n, to)


@ext.tool
def define(tools: int) -> None:
    for n in range(tools):

        def find(label: str, limit: int = 20) -> list[str]:
            """List issues that carry a label."""
            return [label] * limit

        ext.tool(find, name=f"find{n}", effect="read")


@ext.tool
def listen() -> None:
    async def hear(event: object) -> None: ...

    ext.on("message_update", hear)


define(int(os.environ.get("TOOLS", 0)))
