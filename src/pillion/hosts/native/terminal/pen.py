"""The one way from text to the terminal, so that nothing but our own colours gets through."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment

from pillion.presentation.drawing import Canvas
from pillion.presentation.layout import Line, Lines, paragraph


class Pen:
    """It draws in the terminal's own palette, which suits a light or a dark background."""

    def __init__(self, columns: Callable[[], int], *, color: bool = True) -> None:
        self._columns = columns
        self._canvas = Canvas(color=color and not os.environ.get("NO_COLOR"))

    @property
    def width(self) -> int:
        """Terminals disagree on what follows a character in the last column, so none goes there."""
        return max(self._columns() - 1, 4)

    def draw(self, picture: RenderableType, width: int | None = None) -> list[str]:
        return self._canvas.lines(picture, width or self.width)

    def rows(self, *lines: Line) -> list[str]:
        """Each is cut at the edge."""
        return self.draw(Lines(lambda _: lines))


def prose(text: str, style: str = "text") -> RenderableType:
    return Lines(lambda width: paragraph(text, style, width))


@dataclass(frozen=True, slots=True)
class Hanging:
    """A picture beside a margin, which holds `first` on its first line and `rest` below."""

    first: str
    picture: RenderableType
    style: str = "dim"
    rest: str = ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        room = options.max_width - cell_len(self.first)
        if room < 4:
            yield from console.render(self.picture, options)
            return
        margin, style = self.first, console.get_style(self.style)
        for line in Segment.split_lines(console.render(self.picture, options.update_width(room))):
            yield from (Segment(margin, style), *line, Segment.line())
            margin = self.rest.ljust(cell_len(self.first))
