"""`read`: a window of a file's lines, in memory that does not grow with the file."""

from __future__ import annotations

import io
import re
import shlex
from pathlib import Path

from pillion import Context, Failure, Image
from pillion.bundled.coding import files
from pillion.bundled.coding.bounds import MAX_BYTES, MAX_LINES, size

CHUNK = 1 << 20
MAX_COUNTED = 64 << 20
"""The lines of a larger file are not counted."""

IMAGE = re.compile(rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0", re.DOTALL)


def read(file: Path, name: str, offset: int, limit: int, ctx: Context) -> str | list[str | Image]:
    with files.open_regular(file) as stream:
        file_size = file.stat().st_size
        if IMAGE.match(stream.peek()):
            from pillion.bundled.coding import images

            return [*images.read(stream, name, file_size)]
        if (text := files.as_text(stream)) is None:
            raise Failure(
                "binary-file",
                f"{name} is a binary file of {size(file_size)}.",
                recovery="Inspect it with bash, for example with file, strings or xxd.",
            )
        first, limit = max(offset, 1), max(limit, 1)
        skipped, start = _skip(text, first - 1, ctx)
        ahead = start + text.read(MAX_BYTES + MAX_LINES + 2)  # CRs do not count
        if not ahead and first > 1:
            message = f"Offset {offset} is beyond the end of {name}, which has {skipped} lines."
            raise Failure("invalid-offset", message)
        lines, more = _take(ahead, min(limit, MAX_LINES))
        if not more:
            return "".join(lines) or "(empty file)"
        if not lines:
            return (
                f"[Line {first} is over the {size(MAX_BYTES)} limit. Use bash: sed -n '{first}p' "
                f"{shlex.quote(str(file))} | head -c {MAX_BYTES}. Use offset={first + 1} to go on.]"
            )
        total = skipped + _count(ahead, text) if file_size <= MAX_COUNTED else None
    last = skipped + len(lines)
    if total and len(lines) == limit < MAX_LINES:
        extent = f"{total - last} more lines in file"
    else:
        extent = f"Showing lines {first}-{last} of {total or f'a {size(file_size)} file'}"
        extent += f" ({size(MAX_BYTES)} limit)" if len(lines) < min(limit, MAX_LINES) else ""
    return f"{''.join(lines)}\n[{extent}. Use offset={last + 1} to continue.]"


def _skip(text: io.TextIOWrapper, count: int, ctx: Context) -> tuple[int, str]:
    """Pass `count` lines. Gives how many there were, and what was read beyond them."""
    passed, unfinished = 0, False
    while passed < count and not ctx.cancelled and (chunk := text.read(CHUNK)):
        ends = chunk.count("\n")
        if passed + ends >= count:
            return count, chunk.split("\n", count - passed)[-1]
        passed, unfinished = passed + ends, not chunk.endswith("\n")
    return passed + unfinished, ""


def _take(text: str, count: int) -> tuple[list[str], bool]:
    """The first lines that fit the bounds, and whether there are others."""
    lines: list[str] = []
    room = MAX_BYTES
    for raw in io.StringIO(text, newline="\n"):
        line = files.legible(raw).replace("\r\n", "\n")
        room -= len(line.encode())
        if len(lines) == count or room < 0:
            return lines, True
        lines.append(line)
    return lines, False


def _count(chunk: str, text: io.TextIOWrapper) -> int:
    ends = chunk.count("\n")
    while following := text.read(CHUNK):
        chunk = following
        ends += chunk.count("\n")
    return ends + (not chunk.endswith("\n"))
