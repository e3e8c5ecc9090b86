"""What the tests of real hosts load beside `rooms`."""

import sys

from pillion import Extension
from pillion.bundled.rooms import listener
from pillion.messages import TextContent
from pillion.rooms import wake

ext, cuts = Extension("props"), []
wake.RETRY_DELAYS = (0.05, *wake.RETRY_DELAYS[1:])
wake.PATIENCE = listener.SLOW_SECONDS = 50  # a slow machine is no dropped wake or hung Hub


@ext.command
async def again(args, ctx):
    await ctx.reload()


@ext.command
async def ask(args, ctx):
    await ctx.ui.notify(repr(await ctx.ui.confirm("Force-push?")))


@ext.command
async def loaded(args, ctx):
    await ctx.ui.notify(repr({"aiohttp", "filelock", "pillion.hub"} & set(sys.modules)))


@ext.command
async def censor(args, ctx):
    """Blank the next result of the inbox, just before it is stored."""
    cuts.append(TextContent(text="(removed)"))


@ext.on("message_end")
async def cut(event):
    if getattr(event.message, "tool_name", "") == "tandry_inbox" and cuts:
        return {"message": event.message.model_copy(update={"content": [cuts.pop()]})}
    return None
