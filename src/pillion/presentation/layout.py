"""Lines measured in terminal cells.

Rows are laid out here because rich's own tables and wrapping take ten times as long, and resuming
a conversation draws every row in it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions
from rich.segment import Segment
from rich.style import Style

from pillion.presentation.text import ELLIPSIS, clean

Span = tuple[str, str]
"""Some text and its style: theme tokens and attributes, such as `bold accent`."""
Line = list[Span]


class Lines:
    """A renderable that is laid out for the width that it is given."""

    def __init__(self, lay_out: Callable[[int], Iterable[Line]]) -> None:
        self._lay_out = lay_out

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        styles: dict[str, Style] = {}
        for line in self._lay_out(options.max_width):
            for text, name in _crop(line, options.max_width):
                if name not in styles:
                    words = (console.get_style(word, default="none") for word in name.split())
                    styles[name] = sum(words, Style.null())
                yield Segment(text, styles[name])
            yield Segment.line()


def one_line(text: str) -> str:
    return " ".join(clean(text).split())


def title_case(name: str) -> str:
    """`tasks.cancel_subtree` as `Tasks Cancel Subtree`, and `createdAt` as `Created At`."""
    words = re.sub(r"[._-]|(?<=[a-z0-9])(?=[A-Z])", " ", one_line(name)).split()
    return " ".join(word[0].upper() + word[1:] for word in words) or one_line(name)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def head(text: str, width: int) -> str:
    """The longest start of the text that fits."""
    if width <= 0:
        return ""
    end = width
    if text[: end + 1].isascii():
        return text[:end]
    while (excess := cell_len(text[:end]) - width) > 0:
        end = min(end, len(text)) - (excess + 1) // 2
    # Combining marks and joined emoji take no room of their own.
    while end < min(len(text), 4 * width + 16) and cell_len(text[: end + 1]) <= width:
        end += 1
    return text[:end]


def fit(text: str, width: int) -> str:
    """The text, or as much as fits with an ellipsis."""
    if width <= 0:
        return ""
    return text if head(text, width) == text else head(text, width - 1) + ELLIPSIS


def pad(text: str, width: int) -> str:
    text = fit(text, width)
    return text + " " * (width - cell_len(text))


def wrap(text: str, width: int) -> list[str]:
    """Cleaned lines that fit, broken at a space where there is one."""
    lines = []
    for line in re.split("[\n\u2028\u2029]", clean(text).expandtabs(4)):
        start = 0
        while True:
            rest = line[start : start + 4 * width + 32]
            piece = head(rest, width) or rest[:1]
            end = start + len(piece)
            if end >= len(line):
                lines.append(piece)
                break
            if line[end] == " ":
                end += 1
            elif (space := piece.rfind(" ")) > 0 and not piece[:space].isspace():
                piece, end = piece[:space], start + space + 1
            lines.append(piece)
            if (start := end) >= len(line):
                break
    return lines


def paragraph(text: str, style: str, width: int) -> list[Line]:
    return [[(line, style)] for line in wrap(text, width)]


def _crop(line: Line, width: int) -> Line:
    if sum([cell_len(text) for text, _ in line]) <= width:
        return line
    cropped: Line = []
    for text, style in line:
        if cell_len(text) >= width:
            return [*cropped, (head(text, width - 1) + ELLIPSIS, style)]
        cropped.append((text, style))
        width -= cell_len(text)
    return cropped
