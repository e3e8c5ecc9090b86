"""A file as a model sees it, with plain line ends, and changes to it that spare all other bytes."""

from __future__ import annotations

import difflib
import io
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pillion import Failure
from pillion.bundled.coding import files
from pillion.bundled.coding.files import UNREADABLE


class Change(NamedTuple):
    """The lines from `start` up to `stop`, counted from 0, become `lines`."""

    start: int
    stop: int
    lines: list[str]


def split(text: str, end: str = "\n") -> list[str]:
    """Lines with their ends. `str.splitlines` would also break at a form feed."""
    lines = [line + end for line in text.split(end)]
    last = lines.pop().removesuffix(end)
    return [*lines, last] if last else lines


class Document:
    def __init__(self, data: bytes) -> None:
        self.bom, encoding = files.sniff(data)
        self.encoding = encoding or "utf-8"
        self._errors = "surrogateescape" if self.encoding == "utf-8" else "surrogatepass"
        raw = data[len(self.bom) :].decode(self.encoding, self._errors)
        self._break = "\r" if "\r" in raw and "\n" not in raw else "\n"
        self._raw = split(raw, self._break)
        self.text = self.plain(files.legible(raw))
        self.lines = split(self.text) if self.text != raw else self._raw
        self._usual_end = "\r\n" if 2 * raw.count("\r\n") > raw.count("\n") else self._break
        self.has_crlf = "\r\n" in raw

    def plain(self, text: str) -> str:
        """The text with LF for each line end."""
        return text.replace("\r\n", "\n").replace(self._break, "\n")

    def compare(self, start: int, stop: int, lines: list[str]) -> Iterator[Change]:
        """The changes that turn these lines of the document into `lines`."""
        old = self.lines[start:stop]
        head = _common(old, lines)
        tail = _common(reversed(old[head:]), reversed(lines[head:]))
        old, new = old[head : len(old) - tail], lines[head : len(lines) - tail]
        start += head
        if len(old) * len(new) > 25_000_000:  # aligning them can take quadratic time
            yield Change(start, start + len(old), new)
            return
        for kind, i, j, k, m in difflib.SequenceMatcher(None, old, new).get_opcodes():
            if kind != "equal":
                yield Change(start + i, start + j, new[k:m])

    def apply(self, changes: Iterable[Change]) -> bytes:
        """The whole file after these changes, which are in order."""
        result, done = io.StringIO(newline=""), 0
        for change in changes:
            result.writelines(self._raw[done : change.start])
            result.write(self._respell(change))
            done = change.stop
        result.writelines(self._raw[done:])
        return self.bom + result.getvalue().encode(self.encoding, self._errors)

    def _respell(self, change: Change) -> str:
        """New lines end as those they replace did, and keep their unreadable bytes."""
        start, stop, lines = change
        known = dict(zip(self.lines[start:stop], self._raw[start:stop], strict=True))
        text = "".join(
            known.get(line) or line.replace("\n", self._end(min(start + number, stop - 1)))
            for number, line in enumerate(lines)
        )
        if UNREADABLE not in text:
            return text
        kept = set(lines)
        gone = (self._raw[n] for n in range(start, stop) if self.lines[n] not in kept)
        lost = [each for line in gone for each in line if files.legible(each) == UNREADABLE]
        if set(lost) <= {UNREADABLE}:
            return text
        pieces = text.split(UNREADABLE)
        if len(pieces) != len(lost) + 1:
            raise Failure(
                "not-utf-8",
                f"Near line {start + 1} the file has bytes that are not UTF-8, shown as "
                f"{UNREADABLE}, and it is unclear which of them to keep. Nothing was changed.",
                recovery="Keep all of them in the lines that you change, or none; or use bash.",
            )
        return "".join(piece + byte for piece, byte in zip(pieces, [*lost, ""], strict=True))

    def _end(self, number: int) -> str:
        line = self._raw[max(number, 0)] if self._raw else ""
        return next((end for end in ("\r\n", self._break) if line.endswith(end)), self._usual_end)


def _common(first: Iterable[str], second: Iterable[str]) -> int:
    count = 0
    for one, other in zip(first, second, strict=False):
        if one != other:
            break
        count += 1
    return count
