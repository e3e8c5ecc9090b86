"""`codemode`: the model writes Python that calls tools, and only the script's output returns."""

from typing import Annotated

from pydantic import Field

from pillion import Context, Extension, Failure, Stream
from pillion.errors import how_to_install
from pillion.events import BeforeAgentStartEvent

ext = Extension("codemode", description="Let the model script its tool calls.")

DESCRIPTION = """\
Run a Python script that calls tools: to chain calls, make many at once, or cut a large result \
down. You get only what it prints, and its last expression.
- `await tools.NAME(arg=value)` gives the tool's JSON value (dicts and lists) or its text. A call \
that fails raises RuntimeError. Calls are real, and are not undone if the script fails.
- `await asyncio.gather(*calls)` runs calls together. It has no return_exceptions: catch errors \
in an async function of your own.
- `await api("a tool, a namespace or keywords", ...)` gives signatures; `await api()` lists all.
- The sandbox has part of Python, with json, re, math, datetime, collections and itertools, but \
no files, network or packages. Nothing is kept between scripts."""


@ext.tool(description=DESCRIPTION, exposure="model-only", active=False, max_content_bytes=50_000)
async def codemode(
    ctx: Context, code: Annotated[str, Field(description="The Python source"), Stream]
) -> str:
    try:
        from pillion.bundled.codemode.script import Script
    except ModuleNotFoundError as error:
        raise Failure(
            "missing-extra",
            f"codemode needs the package {error.name}.",
            recovery=f"Tell the user. {how_to_install('codemode')}",
            category="unavailable",
        ) from None
    return await Script(ctx).run(code)


@ext.on("before_agent_start")
async def name_the_tools(event: BeforeAgentStartEvent, ctx: Context) -> None:
    if "codemode" in await ctx.get_active_tools():
        from pillion.bundled.codemode.catalog import Catalog

        event.sections["codemode"] = (await Catalog.of(ctx)).overview()
