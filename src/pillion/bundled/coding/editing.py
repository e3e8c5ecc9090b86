"""`write` and `edit`."""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pillion import Failure, Result, atomic
from pillion.bundled.coding import files
from pillion.bundled.coding.bounds import MAX_BYTES, size
from pillion.bundled.coding.document import Change, Document, split
from pillion.presentation import MARKER

MAX_EDITED = 32 << 20
CONTEXT = 3

# What models type for typographic quotes, dashes and spaces.
_LOOKALIKES = {
    **dict.fromkeys(range(0x2018, 0x201C), "'"),
    **dict.fromkeys(range(0x201C, 0x2020), '"'),
    **dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-"),
    **dict.fromkeys([*range(0x2002, 0x200B), 0xA0, 0x202F, 0x205F, 0x3000], " "),
}


class Replacement(NamedTuple):
    start: int
    stop: int
    text: str
    label: str


def write(file: Path, name: str, content: str) -> str:
    if name.endswith(("/", os.sep)):
        raise _refused("not-a-file", f"{name} names a directory.", "Name a file in it.")
    data, note = content.encode(), ""
    # A file that is new, or cannot be decoded, has no style to keep.
    with contextlib.suppress(FileNotFoundError, UnicodeDecodeError):
        with files.open_regular(file) as stream:
            before = stream.read(MAX_EDITED)
        if files.sniff(before)[1] and (document := Document(before)).text:
            data = _restyled(document, content)
    if data != content.encode():
        note = ", in the line ends and encoding that it had"
    atomic.write(file, data)
    return f"Wrote {len(data)} bytes to {name}{note}."


def _restyled(document: Document, content: str) -> bytes:
    content = content.removeprefix("\ufeff") if document.bom else content
    _refuse_placeholders(document, content)
    if "\r\n" in content and not document.has_crlf:  # it was asked for
        return document.bom + content.encode(document.encoding)
    lines = split(document.plain(content))
    return document.apply(document.compare(0, len(document.lines), lines))


def _refuse_placeholders(document: Document, content: str) -> None:
    """The model may have read this file with a secret hidden, and be writing that back."""
    if MARKER not in content or MARKER in document.text:
        return
    for line in [line for line in split(document.plain(content)) if MARKER in line][:100]:
        start, end = line.partition(MARKER)[0], line.rpartition(MARKER)[2]
        if start.strip() and any(o.startswith(start) and o.endswith(end) for o in document.lines):
            message = f"{MARKER} would replace a value, which may be a secret you were not shown."
            raise _refused("redacted", message, "Use edit, and leave that value alone.")


def edit(file: Path, name: str, edits: list[tuple[str, str]]) -> Result[Any]:
    if not edits:
        raise _refused("invalid-input", "edits is empty.", "Give at least one replacement.")
    with files.open_regular(file) as stream:
        if file.stat().st_size > MAX_EDITED:
            message = f"{name} is over the {size(MAX_EDITED)} that edit takes."
            raise _refused("too-large", message, "Use bash, for example with sed.")
        document = Document(stream.read())
    finder = _Finder(document, name)
    found = sorted(
        finder.find(document.plain(old), document.plain(new), f"edits[{number}].oldText")
        for number, (old, new) in enumerate(edits)
    )
    for one, other in itertools.pairwise(found):
        if other.start < one.stop:
            message = f"{one.label} and {other.label} overlap in {name}."
            raise _refused("overlap", message, "Merge them into one edit.")
    changes = list(finder.changes(found))
    if not changes:
        message = f"The edits leave {name} as it is."
        raise _refused("no-change", message, "Check that newText differs from oldText.")
    diff = "\n".join(_diff(document.lines, changes))[: 20 * MAX_BYTES]
    atomic.write(file, document.apply(changes))
    return Result(f"Made {len(edits)} edit{'s' * (len(edits) > 1)} in {name}.", {"diff": diff})


class _Finder:
    def __init__(self, document: Document, name: str) -> None:
        self._document, self._name, self._text = document, name, document.text
        self._starts = [0, *itertools.accumulate(map(len, document.lines))]

    def find(self, old: str, new: str, label: str) -> Replacement:
        if self._document.bom:
            old, new = old.removeprefix("\ufeff"), new.removeprefix("\ufeff")
        if not old:
            recovery = "To insert, name a neighbouring line and repeat it in newText."
            raise _refused("invalid-input", f"{label} is empty.", recovery)
        for spelling in (old, unicodedata.normalize("NFD", old)):
            if (start := self._only(self._text, spelling, label)) is not None:
                return Replacement(start, start + len(spelling), new, label)
        loose = _loosely(old)
        if not loose.strip() or (start := self._only(self._loose, loose, label)) is None:
            message = f"{label} is not in {self._name}.{self._nearest(old)}"
            raise _refused("no-match", message, "Read the file, and copy the text exactly.")
        start, stop = self._exact(start), self._exact(start + len(loose))
        # The lines that the model only repeated stay as the file has them.
        pairs = zip(old.split("\n"), self._text[start:stop].split("\n"), strict=True)
        actual = {typed: line for typed, line in pairs if typed.strip()}
        new = "\n".join(actual.get(line, line) for line in new.split("\n"))
        return Replacement(start, stop, new, label)

    def changes(self, found: list[Replacement]) -> Iterator[Change]:
        """Replacements that share a line are taken together."""
        pieces: list[str] = []
        first = done = 0
        for each, following in itertools.zip_longest(found, found[1:]):
            if not pieces:
                first = self._line(each.start)
                done = self._starts[first]
            pieces += [self._text[done : each.start], each.text]
            done, stop = each.stop, self._line(each.stop) + 1
            if following is None or self._line(following.start) >= stop:
                pieces.append(self._text[done : self._starts[stop]])
                yield from self._document.compare(first, stop, split("".join(pieces)))
                pieces = []

    def _line(self, offset: int) -> int:
        return min(bisect.bisect(self._starts, offset), len(self._document.lines)) - 1

    def _only(self, text: str, wanted: str, label: str) -> int | None:
        places = [text.find(wanted)]
        while places[-1] >= 0 and len(places) <= 5:
            places.append(text.find(wanted, places[-1] + 1))
        if len(places) <= 2:
            return places[0] if places[0] >= 0 else None
        lines = ", ".join(str(text.count("\n", 0, place) + 1) for place in places[:-1])
        count = max(text.count(wanted), len(places) - 1)
        message = f"{label} occurs {count} times in {self._name}, at lines {lines}"
        message += " and later." if count >= len(places) else "."
        raise _refused("ambiguous", message, "Add neighbouring text until it is unique.")

    @functools.cached_property
    def _loose(self) -> str:
        return _loosely(self._text)

    def _exact(self, offset: int) -> int:
        """An offset in the loose text has the same line and column in the true one."""
        column = offset - self._loose.rfind("\n", 0, offset) - 1
        return self._starts[self._loose.count("\n", 0, offset)] + column

    def _nearest(self, old: str) -> str:
        longest = max(map(str.strip, old.split("\n")), key=len)
        if not longest or (place := self._text.find(longest)) < 0:
            return ""
        number = self._line(place)
        line = self._document.lines[number].rstrip("\n")[:200]
        return f" Part of it is at line {number + 1}, so compare the lines there: {line!r}"


def _loosely(text: str) -> str:
    return "\n".join(line.rstrip() for line in text.translate(_LOOKALIKES).split("\n"))


def _diff(old: list[str], changes: list[Change]) -> Iterator[str]:
    """Numbered lines: a removed one by its old number, any other by its new one."""
    width = len(str(len(old) + sum(len(change.lines) for change in changes)))
    done = shift = 0

    def numbered(mark: str, first: int, lines: list[str]) -> Iterator[str]:
        for number, line in enumerate(lines, first + 1):
            yield f"{mark}{number:>{width}} {line[:500]}".removesuffix("\n")

    for (start, stop, lines), following in itertools.zip_longest(changes, changes[1:]):
        lead = max(done, start - CONTEXT)
        if done and lead > done:
            yield f" {'…':>{width}}"
        yield from numbered(" ", lead + shift, old[lead:start])
        yield from numbered("-", start, old[start:stop])
        yield from numbered("+", start + shift, lines)
        shift += len(lines) - (stop - start)
        done = min(stop + CONTEXT, following.start if following else len(old))
        yield from numbered(" ", stop + shift, old[stop:done])


def _refused(code: str, message: str, recovery: str) -> Failure:
    return Failure(code, message, recovery=f"Nothing was changed. {recovery}")
