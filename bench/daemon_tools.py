"""What the daemon serves in its benchmark."""

from pydantic import BaseModel

from pillion import Block, Context, Extension, ToolCall

ext = Extension("bench")
MEGABYTE = "x" * 2**20


class Issue(BaseModel):
    number: int
    title: str
    labels: list[str]


@ext.tool(effect="read", permissions=["issues:read"])
async def find(number: int, label: str) -> Issue:
    """Find an issue."""
    return Issue(number=number, title="The build is red", labels=[label])


ext.tool(find, name="guarded", effect="read", permissions=["issues:read"])


@ext.guard("guarded")
async def no_secrets(call: ToolCall) -> Block | None:
    return Block("That label is private.") if call.input["label"] == "security" else None


@ext.tool(effect="local-write", idempotency="keyed", permissions=["issues:read"])
async def close(number: int, label: str) -> Issue:
    """Close an issue, once."""
    return Issue(number=number, title="The build is red", labels=[label])


@ext.tool(effect="read", streaming=True, permissions=["issues:read"])
async def stream(number: int, label: str, ctx: Context) -> Issue:
    """Find an issue in three steps."""
    for step in range(3):
        await ctx.progress(step, 3)
    return Issue(number=number, title="The build is red", labels=[label])


@ext.tool(effect="read", streaming=True)
async def count(to: int, ctx: Context) -> None:
    """Report each number."""
    for number in range(to):
        await ctx.progress(number, to)


@ext.tool(effect="read")
async def echo(issues: list[Issue]) -> list[Issue]:
    """Give the issues back."""
    return issues


@ext.tool(effect="read", permissions=["issues:read"])
async def large(number: int, label: str) -> Issue:
    """Find an issue with a long title."""
    return Issue(number=number, title=MEGABYTE, labels=[label])
