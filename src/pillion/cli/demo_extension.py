"""The extension that `pillion demo` runs. examples/review_guard is a thorough one."""

from pillion import Block, Context, Extension, Failure, ToolCall

ext = Extension("demo")


@ext.tool(effect="read")
def list_files(ctx: Context) -> list[dict[str, str | int]]:
    """List the project's files and their sizes."""
    return [{"name": path.name, "bytes": path.stat().st_size} for path in sorted(ctx.cwd.iterdir())]


@ext.tool(effect="local-write")
def delete_file(name: str, ctx: Context) -> str:
    """Delete one of the project's files."""
    for path in ctx.cwd.iterdir():
        if path.name == name:
            path.unlink()
            return f"Deleted {name}."
    raise Failure("not-found", "The project has no such file.", recovery="Call list_files.")


@ext.guard("delete_file")
async def ask_unless_a_log(call: ToolCall, ctx: Context) -> Block | None:
    name = call.input["name"]
    if not name.endswith(".log") and not await ctx.ui.confirm(f"Delete {name}?"):
        return Block("The owner declined.")
    return None
