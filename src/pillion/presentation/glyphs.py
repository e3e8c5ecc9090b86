"""The characters that a progress bar is drawn with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pillion.errors import UsageError


@dataclass(frozen=True, slots=True)
class Glyphs:
    """A progress bar's cells and ends. `partial` holds part-filled cells, emptiest first."""

    filled: str
    empty: str
    partial: Sequence[str] = ""
    left: str = ""
    right: str = ""

    def __post_init__(self) -> None:
        cells = [self.filled, self.empty, *self.partial]
        if not all(cells) or not "".join([*cells, self.left, self.right]).isprintable():
            raise UsageError("Glyphs must be printable characters. Use a space for a blank cell.")

    @staticmethod
    def named(name: str) -> Glyphs:
        if name not in GLYPHS:
            raise UsageError(f"No glyph set is named {name!r}. Use one of {', '.join(GLYPHS)}.")
        return GLYPHS[name]


GLYPHS = {
    "shade": Glyphs("█", "░"),
    "smooth": Glyphs("█", " ", "▏▎▍▌▋▊▉", "|", "|"),
    "blocks": Glyphs("■", " ", left="|", right="|"),
    "ascii": Glyphs("#", "-", left="[", right="]"),
}
