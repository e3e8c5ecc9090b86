"""Adding to the scrollback and redrawing the lines below it, in one write."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from prompt_toolkit.input import Input
from prompt_toolkit.output import Output
from prompt_toolkit.renderer import Renderer
from prompt_toolkit.styles import DummyStyle
from rich.cells import cell_len

from pillion.presentation.text import strip_ansi

_BEGIN, _END = "\x1b[?2026h\x1b[?25l", "\x1b[?2026l"  # the terminal shows all of a frame at once
_SHOW_CURSOR = "\x1b[?25h"
_PASTE_ON, _PASTE_OFF = "\x1b[?2004h", "\x1b[?2004l"
_WRAP_ON, _WRAP_OFF = "\x1b[?7h", "\x1b[?7l"
_ERASE_LINE, _ERASE_BELOW = "\x1b[2K", "\x1b[J"
# From the second column: tmux copies a screen that is erased from its corner into the scrollback.
_ERASE_ALL = f"{_ERASE_LINE}\x1b[C{_ERASE_BELOW}\r"


@dataclass(slots=True)
class Frame:
    lines: list[str] = field(default_factory=list)
    cursor: tuple[int, int] | None = None
    """A row and a column."""

    def between(self, above: list[str], below: list[str]) -> Frame:
        cursor = self.cursor and (self.cursor[0] + len(above), self.cursor[1])
        return Frame([*above, *self.lines, *below], cursor)

    def last(self, height: int) -> Frame:
        cut = max(len(self.lines) - height, 0)
        if self.cursor is None:
            return Frame(self.lines[cut:])
        cut = min(cut, self.cursor[0])
        return Frame(self.lines[cut : cut + height], (self.cursor[0] - cut, self.cursor[1]))


class Screen(Renderer):
    """prompt_toolkit's own renderer leaves debris when a window narrows, and turns bracketed
    paste off to print above itself."""

    def __init__(self, output: Output, frame: Callable[[], Frame], finished: list[str]) -> None:
        """It empties `finished` into the scrollback."""
        self._frame, self._finished = frame, finished
        self._shown: list[str] = []
        self._at = (0, 0)
        super().__init__(DummyStyle(), output)

    def render(self, *_: Any, **__: Any) -> None:
        frame = self._frame().last(self.output.get_size().rows)
        parts = [_BEGIN, _PASTE_ON, self._erase() if self._finished else self._to_top(), _WRAP_OFF]
        *lines, last = frame.lines
        for number, line in enumerate(lines):
            same = self._shown[number : number + 1] == [line]
            parts.append("\r\n" if same else f"{_ERASE_LINE}{line}\r\n")
        parts += [_ERASE_ALL, last, _WRAP_ON]
        row, column = self._at = frame.cursor or (0, 0)
        parts += ["\r", _move(len(lines) - row, "A"), _move(column, "C")]
        self._shown = frame.lines
        self._write(*parts, _SHOW_CURSOR if frame.cursor else "", _END)

    def erase(self, leave_alternate_screen: bool = True) -> None:
        self._write(self._erase())

    def clear(self) -> None:
        self._write(self._erase(), "\x1b[2J\x1b[H")

    def reset(self, _scroll: bool = False, leave_alternate_screen: bool = True) -> None:
        self._write(_PASTE_OFF, _SHOW_CURSOR)

    def request_absolute_cursor_position(self) -> None:
        """Every move is relative."""

    def _erase(self) -> str:
        text = "".join([self._to_top(), _ERASE_ALL, *(f"{line}\r\n" for line in self._finished)])
        self._finished.clear()
        self._shown, self._at = [], (0, 0)
        return text

    def _to_top(self) -> str:
        """A terminal that has narrowed has folded the lines that no longer fit."""
        (row, column), width = self._at, self.output.get_size().columns
        folds = sum(max(cell_len(strip_ansi(line)) - 1, 0) // width for line in self._shown[:row])
        return "\r" + _move(row + folds + column // width, "A")

    def _write(self, *parts: str) -> None:
        with contextlib.suppress(OSError):  # the terminal has gone, and SIGHUP is on its way
            self.output.write_raw("".join(parts))
            self.output.flush()


def restorer(input: Input, output: Output) -> Callable[[bool], None]:
    """Puts the terminal back as it is now. It needs no loop, since an extension may hold that."""
    mode, descriptor = input.raw_mode(), output.fileno()  # it notes the mode, and changes nothing

    def restore(final: bool) -> None:
        fresh_line = f"\r\n{_ERASE_BELOW}" if final else ""
        mode.__exit__(None, None, None)
        with contextlib.suppress(OSError):
            os.write(descriptor, f"{_PASTE_OFF}{_SHOW_CURSOR}{fresh_line}".encode())

    return restore


def _move(cells: int, direction: str) -> str:
    return f"\x1b[{cells}{direction}" if cells else ""
