"""Pi's coding tools, under Pi's names and parameters, so that one guard fits every host.

The tools are plain functions, so they run in call order and calls on one file cannot race.
Each imports what it needs when it is first called, since every launch loads this module.
"""

import contextlib
from collections.abc import Callable
from typing import Annotated, Any, TypedDict

from pydantic import Field, WithJsonSchema
from pydantic_core import from_json

from pillion import Context, Extension, Result, Stream, Summarize
from pillion.bundled.coding import rows
from pillion.bundled.coding.bounds import MAX_BYTES

ext = Extension("coding", description="Read, write, search and run things in the project.")

Whole = Annotated[int, WithJsonSchema({"type": "number"})]
File = Annotated[str, Field(description="The file, absolute or from the working directory")]
Directory = Annotated[str, Field(description="The directory")]
Limit = Annotated[Whole, Field(description="The most results to give")]

_GLOB = "A glob such as 'src/**/*.py'. One with no '/' matches names at any depth"


class Edit(TypedDict):
    oldText: Annotated[str, Field(description="Text that occurs exactly once in the file")]
    newText: Annotated[str, Field(description="What takes its place")]


def _as_edits(input: dict[str, Any]) -> dict[str, Any]:
    """Models also send one edit outside a list, or its two fields beside `path`, as Pi once had."""
    edits = input.get("edits") or []
    if isinstance(edits, str):
        with contextlib.suppress(ValueError):
            edits = from_json(edits)
    edits = [edits] if isinstance(edits, dict) else edits
    beside = {name: input[name] for name in Edit.__annotations__ if input.get(name) is not None}
    if beside and isinstance(edits, list):
        edits = [*edits, beside]
    rest = {name: value for name, value in input.items() if name not in Edit.__annotations__}
    return rest | {"edits": edits}


def _tool(description: str, **options: Any) -> Callable[[Any], Any]:
    # The tools bound their own output. The margin is for the hint that follows it.
    limit = MAX_BYTES + 8192
    return ext.tool(description=description, approval=False, max_content_bytes=limit, **options)


@_tool(
    "Read a text file or look at an image (PNG, JPEG, GIF, WebP, BMP). One call gives at most "
    "2000 lines or 50KB, and says which offset continues.",
    effect="read",
    guidelines=["Look at files with read, not with cat or sed."],
)
def read(
    ctx: Context,
    path: File,
    offset: Annotated[Whole, Field(description="The first line, counted from 1")] = 1,
    limit: Annotated[Whole, Field(description="The most lines to give")] = 2000,
) -> Any:
    from pillion.bundled.coding import files, reading

    with files.explained(path):
        return reading.read(files.existing(path, ctx.cwd), path, offset, limit, ctx)


@_tool(
    "Create a file, with its parent directories, or replace all of one.",
    effect="local-write",
    annotations={"destructiveHint": True},
    guidelines=["Use write for a new file or a full rewrite, and edit for anything less."],
)
def write(
    ctx: Context, path: File, content: Annotated[str, Field(description="The whole text"), Stream]
) -> str:
    from pillion.bundled.coding import editing, files

    with files.explained(path):
        return editing.write(files.locate(path, ctx.cwd), path, content)


@_tool(
    "Replace pieces of text in one file. Every oldText is looked up in the file as it was before "
    "the call, must occur once, and must not overlap another. All edits are made, or none.",
    effect="local-write",
    annotations={"destructiveHint": True},
    guidelines=["Put all changes to a file in one edit call, each oldText short but unique."],
    row=rows.DIFF,
    prepare=_as_edits,
)
def edit(
    ctx: Context,
    path: File,
    edits: Annotated[list[Edit], Field(description="The replacements"), Summarize],
) -> Result[Any]:
    from pillion.bundled.coding import editing, files

    pairs = [(each["oldText"], each["newText"]) for each in edits]
    with files.explained(path):
        return editing.edit(files.existing(path, ctx.cwd), path, pairs)


@_tool(
    "Run a bash command in the working directory, with no input. Gives the last 2000 lines or "
    "50KB of stdout and stderr; longer output is also saved to a file. A script gets "
    "{output, exit_code, truncated, full_output_path}.",
    effect="open-world",
    row=rows.OUTPUT,
)
def bash(
    ctx: Context,
    command: Annotated[str, Field(description="The command")],
    timeout: Annotated[
        float | None, Field(gt=0, description="Seconds until it is killed. No limit by default")
    ] = None,
) -> Any:
    from pillion.bundled.coding import shell

    # A plain function that returns the work: the command starts after the writes that were
    # called before it, yet holds up nothing while it runs.
    return shell.run(command, timeout, ctx)


@_tool(
    "Search the text of files, skipping what .gitignore names. Gives path:line: text, at most "
    "50KB, with lines cut at 500 characters.",
    effect="read",
    active=False,
)
def grep(
    ctx: Context,
    pattern: Annotated[str, Field(description="A regular expression, matched line by line")],
    path: Annotated[str, Field(description="The directory or file")] = ".",
    glob: Annotated[str, Field(description=f"Only these files. {_GLOB}")] = "",
    ignoreCase: Annotated[bool, Field(description="Match either letter case")] = False,
    literal: Annotated[bool, Field(description="The pattern is plain text")] = False,
    context: Annotated[Whole, Field(description="Lines to show round each match")] = 0,
    limit: Limit = 100,
) -> str:
    from pillion.bundled.coding import files, patterns, search

    with files.explained(path):
        wanted = patterns.Expression(pattern, literal=literal, ignore_case=ignoreCase)
        root = files.existing(path, ctx.cwd)
        return search.grep(root, wanted, glob, max(context, 0), max(limit, 1), ctx)


@_tool(
    "List the paths that match a glob, skipping what .gitignore names. At most 50KB.",
    effect="read",
    active=False,
)
def find(
    ctx: Context,
    pattern: Annotated[str, Field(description=_GLOB)],
    path: Directory = ".",
    limit: Limit = 1000,
) -> str:
    from pillion.bundled.coding import files, search

    with files.explained(path):
        return search.find(files.existing(path, ctx.cwd), pattern, max(limit, 1), ctx)


@_tool(
    "List a directory by name, dotfiles included. Directories end in '/'. At most 50KB.",
    effect="read",
    active=False,
)
def ls(ctx: Context, path: Directory = ".", limit: Limit = 500) -> str:
    from pillion.bundled.coding import files, search

    with files.explained(path):
        return search.ls(files.existing(path, ctx.cwd), max(limit, 1))
