"""`grep`, `find` and `ls`."""

from __future__ import annotations

import contextlib
import io
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from pillion import Context
from pillion.bundled.coding import files, tree
from pillion.bundled.coding.bounds import MAX_BYTES, MAX_LINES, size
from pillion.bundled.coding.patterns import Expression, typed_glob

MAX_SECONDS = 30
MAX_SHOWN = 500
"""Characters of one line."""
BLOCK = 1 << 18
MAX_LINE = 16 << 20
"""Characters of one line that are searched."""


class _Full(Exception):
    """The listing takes no more."""


class Listing:
    """A tool's lines, up to the first bound that they meet, and a note of which that was."""

    def __init__(self, noun: str, limit: int, ctx: Context | None = None) -> None:
        self._noun, self._limit, self._ctx = noun, limit, ctx
        self._lines: list[str] = []
        self._count, self._room = 0, MAX_BYTES
        self._deadline = time.monotonic() + MAX_SECONDS
        self.notes: dict[str, None] = {}

    def count(self) -> None:
        self._count += 1
        if self._count > self._limit:
            limit = self._limit
            self._end(f"{limit} {self._noun} limit reached. Use limit={2 * limit} for more")

    def add(self, line: str) -> None:
        line = files.legible(line)
        self._room -= len(line.encode()) + 1
        if self._room < 0:
            self._end(f"{size(MAX_BYTES)} limit reached")
        self._lines.append(line)

    def check_time(self) -> None:
        if time.monotonic() > self._deadline or (self._ctx and self._ctx.cancelled):
            self._end(f"Stopped after {MAX_SECONDS} s, unfinished. Name a smaller directory")

    def text(self, empty: str) -> str:
        text = "\n".join(self._lines) or empty
        return f"{text}\n\n[{'. '.join(self.notes)}]" if self.notes else text

    def _end(self, note: str) -> None:
        self.notes[note] = None
        raise _Full


def ls(directory: Path, limit: int) -> str:
    listing = Listing("entries", limit)
    with os.scandir(directory) as entries, contextlib.suppress(_Full):
        for entry in sorted(entries, key=lambda entry: (entry.name.casefold(), entry.name)):
            listing.count()
            listing.add(entry.name + "/" * os.path.isdir(entry))  # noqa: PTH112
    return listing.text("(empty directory)")


def find(root: Path, pattern: str, limit: int, ctx: Context) -> str:
    glob = typed_glob(pattern.removesuffix("/") or "*", root, ignore_case=pattern.islower())
    listing = Listing("results", limit, ctx)
    with contextlib.suppress(_Full):
        for path, entry in tree.walk(root):
            listing.check_time()
            shown = path + "/" * entry.is_dir(follow_symlinks=False)
            if glob.matches(path) and (shown != path or not pattern.endswith("/")):
                listing.count()
                listing.add(shown)
    return listing.text("No files found matching pattern")


def grep(root: Path, wanted: Expression, glob: str, context: int, limit: int, ctx: Context) -> str:
    listing = Listing("matches", limit, ctx)
    context = min(context, MAX_LINES)
    with contextlib.suppress(_Full):
        if not root.is_dir():
            if not _scan(root, root.name, wanted, context, listing):
                listing.notes["It is a binary file, so it was not searched"] = None
            return listing.text("No matches found")
        chosen = _chooser(glob, root)
        for path, entry in tree.walk(root):
            listing.check_time()
            if entry.is_file(follow_symlinks=False) and chosen(path):
                try:
                    _scan(Path(entry), path, wanted, context, listing)
                except OSError:
                    listing.notes["Some files could not be read"] = None
    return listing.text("No matches found")


def _chooser(pattern: str, root: Path) -> Callable[[str], bool]:
    glob = typed_glob(pattern.removeprefix("!").removesuffix("/") or "*", root)
    if not pattern.startswith("!"):
        return glob.matches
    return lambda path: not any(glob.matches(p.as_posix()) for p in (Path(path), *_above(path)))


def _above(path: str) -> tuple[Path, ...]:
    return tuple(Path(path).parents)[:-1]


def _scan(file: Path, name: str, wanted: Expression, context: int, listing: Listing) -> bool:
    """False for a binary file."""
    before: deque[str] = deque(maxlen=context)
    number = after = 0
    with files.open_regular(file) as stream:
        if (text := files.as_text(stream)) is None:
            return False
        for block in _blocks(text, listing):
            if not after and not wanted.could_match(block):
                number += block.count("\n") + 1
                before.extend(line[: MAX_SHOWN + 1] for line in block.rsplit("\n", context))
                continue
            for line in block.split("\n"):
                number += 1
                listing.check_time()
                if (column := wanted.find(line)) is not None:
                    listing.count()
                    for earlier, other in enumerate(before, number - len(before)):
                        listing.add(f"{name}-{earlier}- {_excerpt(other, 0, listing)}")
                    listing.add(f"{name}:{number}: {_excerpt(line, column, listing)}")
                    before.clear()
                    after = context
                elif after:
                    listing.add(f"{name}-{number}- {_excerpt(line, 0, listing)}")
                    after -= 1
                else:
                    before.append(line[: MAX_SHOWN + 1])
    return True


def _blocks(text: io.TextIOWrapper, listing: Listing) -> Iterator[str]:
    """Runs of whole lines, without the last line end."""
    while block := text.read(BLOCK):
        listing.check_time()
        if not block.endswith("\n"):
            block += text.readline(MAX_LINE)
        rest = block
        while not rest.endswith("\n") and (rest := text.readline(BLOCK)):
            listing.notes[f"Only the first {size(MAX_LINE)} of a line was searched"] = None
            listing.check_time()
        yield block.replace("\r\n", "\n").removesuffix("\n")


def _excerpt(line: str, column: int, listing: Listing) -> str:
    """A long line is cut round its match."""
    if len(line) <= MAX_SHOWN:
        return line
    listing.notes[f"Some lines were cut to {MAX_SHOWN} characters. Use read for them"] = None
    start = 0 if column < MAX_SHOWN - 100 else column - 100
    stop = start + MAX_SHOWN
    return "…" * (start > 0) + line[start:stop] + "…" * (stop < len(line))
