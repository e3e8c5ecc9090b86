"""The extension that `pillion demo` runs. examples/review_guard is the thorough version."""

import re

from pillion import Block, Context, Extension, ToolCall

ext = Extension("demo")


@ext.tool(effect="read")
async def changed_files(ctx: Context) -> list[dict[str, str | int]]:
    """List the files that differ from the remote."""
    diff = await ctx.exec("git", ["diff", "--numstat", "origin/main"])
    rows = (line.split("\t") for line in diff.stdout.splitlines())
    return [{"path": path, "added": int(plus), "removed": int(minus)} for plus, minus, path in rows]


@ext.guard("bash")
async def ask_before_force(call: ToolCall, ctx: Context) -> Block | None:
    command = call.input["command"]
    forced = re.search(r"\bpush\b.*\s(--force|--mirror|-\w*f|\+)", command)
    if forced and not await ctx.ui.confirm("Allow this force-push?", command):
        return Block("The user declined the force-push.")
    return None
