"""Turning rich renderables into lines for Pi's terminal, in Pi's theme."""

from __future__ import annotations

import io
from collections.abc import Mapping
from functools import lru_cache

from rich.ansi import AnsiDecoder
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from rich.theme import Theme

from pillion.presentation.layout import head
from pillion.presentation.text import clean

# Pi's foreground tokens, by how each looks in a terminal that has no Pi theme.
_PLAIN_STYLES = {
    "none": "text toolTitle toolOutput userMessageText customMessageText mdCodeBlock"
    " syntaxVariable syntaxOperator syntaxPunctuation",
    "dim": "dim borderMuted mdLinkUrl mdCodeBlockBorder mdQuoteBorder mdHr",
    "bright_black": "muted thinkingText toolDiffContext mdQuote syntaxComment",
    "cyan": "accent borderAccent mdCode mdListBullet syntaxType",
    "blue": "border mdLink syntaxKeyword",
    "green": "success toolDiffAdded bashMode syntaxString",
    "yellow": "warning mdHeading syntaxFunction",
    "red": "error toolDiffRemoved",
    "magenta": "customMessageLabel syntaxNumber",
}
_DEFAULTS = {token: style for style, tokens in _PLAIN_STYLES.items() for token in tokens.split()}

THEME_TOKENS = tuple(_DEFAULTS)

_ATTRIBUTES = {
    "bold": "1",
    "dim": "2",
    "italic": "3",
    "underline": "4",
    "reverse": "7",
    "strike": "9",
}
# A full reset would also wipe the background that Pi paints behind the row.
_RESET = "22;23;24;27;29;39"


class Canvas:
    """Draws with Pi's token names as styles. `Console(theme=canvas.theme)` has the same ones.

    Args:
        theme: The escape that Pi's `theme.getFgAnsi(token)` gives for each token.
        color: If false, lines are plain text.
    """

    def __init__(self, theme: Mapping[str, str] | None = None, *, color: bool = True) -> None:
        styles = {token: Style.parse(style) for token, style in _DEFAULTS.items()}
        styles |= {token: _decode(escape) for token, escape in (theme or {}).items()}
        # Rich's markup lower-cases its tags.
        self.theme = Theme(styles | {token.lower(): style for token, style in styles.items()})
        self._color = color
        self._console = _Console(
            file=io.StringIO(),
            theme=self.theme,
            width=80,
            height=25,
            color_system="truecolor",
            legacy_windows=False,
            markup=False,
            emoji=False,
            highlight=False,
        )

    def lines(self, renderable: RenderableType, width: int) -> list[str]:
        """Lines of at most `width` cells, whose only escapes set colours and attributes."""
        if isinstance(renderable, str):
            renderable = Text(clean(renderable))
        segments = self._console.render(renderable, self._console.options.update_width(width))
        printable = (segment for segment in segments if not segment.control)
        return [self._line(line, width) for line in Segment.split_lines(printable)]

    def _line(self, segments: list[Segment], room: int) -> str:
        parts = []
        for raw, style, _ in segments:
            whole = clean(raw).replace("\t", " ")
            if text := whole if cell_len(whole) <= room else head(whole, room):
                on, off = _escapes(style) if style and self._color else ("", "")
                parts += [on, text, off]
                room -= cell_len(text)
            if text != whole:
                break
        return "".join(parts)


def paint(content: RenderableType, theme: Mapping[str, str] | None) -> list[str]:
    """Lines for a place whose width is not known. With no theme they are plain."""
    return [line.rstrip() for line in Canvas(theme, color=bool(theme)).lines(content, 100)]


class _Console(Console):
    def get_style(self, name: str | Style, *, default: Style | str | None = None) -> Style:
        """Rich looks up only a whole name in the theme. This also reads `bold accent`."""
        if isinstance(name, str) and " " in name:
            words = name.split()
            if tokens := [word for word in words if word.lower() in _TOKENS_IN_PHRASES]:
                rest = " ".join(word for word in words if word not in tokens) or "none"
                get = super().get_style
                return Style.chain(*(get(part, default=default) for part in [*tokens, rest]))
        return super().get_style(name, default=default)


_TOKENS_IN_PHRASES = {token.lower() for token in THEME_TOKENS} - {"dim"}  # as in "dim red"


def _decode(escape: str) -> Style:
    decoder = AnsiDecoder()
    decoder.decode_line(escape)
    return decoder.style


@lru_cache(maxsize=1024)
def _escapes(style: Style) -> tuple[str, str]:
    codes = [code for name, code in _ATTRIBUTES.items() if getattr(style, name)]
    reset = _RESET
    if style.color:
        codes += style.color.get_ansi_codes()
    if style.bgcolor and not style.bgcolor.is_default:
        codes += style.bgcolor.get_ansi_codes(foreground=False)
        reset += ";49"
    return (f"\x1b[{';'.join(codes)}m", f"\x1b[{reset}m") if codes else ("", "")
