"""A list in which a person ticks several choices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.console import RenderableType

from pillion.presentation.choices import Choice
from pillion.presentation.layout import Line, Lines, one_line, paragraph

VIEWPORT = 10

_HINT = " · space to toggle"
_MOVES = {"up": -1, "shift+tab": -1, "ctrl+k": -1, "down": 1, "tab": 1, "ctrl+j": 1}


class MultiSelect:
    """Give it keys until `done`. Then `result` is the chosen values, or None if cancelled."""

    def __init__(self, title: str, choices: Sequence[Choice]) -> None:
        self.done = False
        self.result: list[str] | None = None
        self._title = title
        self._choices = list(choices)
        self._checked = {n for n, each in enumerate(choices) if each.checked and each.toggleable}
        self._focus = 0
        self._top = 0

    def handle(self, key: str) -> None:
        """`key` is `up`, `down`, `confirm`, `cancel`, one of Pi's key names or a character."""
        if self.done:
            return
        shortcuts = [choice.shortcut for choice in self._choices]
        if key == "cancel":
            self.done = True
        elif key == "confirm":
            self._confirm()
        elif not self._choices:
            return
        elif key in _MOVES:
            self._move_to((self._focus + _MOVES[key]) % len(self._choices))
        elif key in ("space", " "):
            self._toggle()
        elif key in shortcuts:
            self._move_to(shortcuts.index(key))
            self._toggle()

    def render(self, width: int) -> RenderableType:
        lines = list(self._lines(width))  # now: the next key may come before these are drawn
        return Lines(lambda _: lines)

    def _move_to(self, index: int) -> None:
        self._focus = index
        self._top = min(max(self._top, index - self._visible() + 1), index)

    def _toggle(self) -> None:
        if self._choices[self._focus].toggleable:
            self._checked ^= {self._focus}
        else:
            self._confirm()

    def _confirm(self) -> None:
        focused = self._choices[self._focus : self._focus + 1]
        checked = [self._choices[index] for index in sorted(self._checked)]
        chosen = checked if checked and focused[0].toggleable else focused
        self.done, self.result = True, [choice.value for choice in chosen]

    def _visible(self) -> int:
        """On overflow, the viewport's last line is the position."""
        return len(self._choices) if len(self._choices) <= VIEWPORT else VIEWPORT - 1

    def _lines(self, width: int) -> Iterator[Line]:
        if self._title:
            *first, last = paragraph(self._title, "bold accent", width)
            fits = cell_len(last[0][0] + _HINT) <= width
            yield from [*first, [*last, (_HINT if fits else "", "dim")]]
        yield from map(self._row, range(self._top, self._top + self._visible()))
        if len(self._choices) > VIEWPORT:
            yield [(f"  ({self._focus + 1}/{len(self._choices)})", "dim")]

    def _row(self, index: int) -> Line:
        choice, focused = self._choices[index], index == self._focus
        number = f"{index + 1}.".rjust(len(str(len(self._choices))) + 1)
        line = [("→ " if focused else "  ", "accent"), (f"{number} ", "dim")]
        if choice.toggleable:
            line.append(("[✓] ", "success") if index in self._checked else ("[ ] ", "dim"))
        line.append((one_line(choice.label or choice.value), "accent" if focused else "text"))
        if choice.shortcut:
            line.append((f" ({one_line(choice.shortcut)})", "dim"))
        if choice.description:
            line.append((f"  {one_line(choice.description)}", "muted"))
        return line
