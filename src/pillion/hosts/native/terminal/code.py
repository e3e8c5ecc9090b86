"""Colouring a block of code a line at a time."""

from __future__ import annotations

import functools

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Token
from pygments.token import is_token_subtype as is_a
from pygments.util import ClassNotFound
from rich.text import Text

MAX_COLOURED = 500
"""Some lexers take far more than linear time over a long line."""

_STYLES = {
    Token.Comment: "dim",
    Token.Keyword: "syntaxKeyword",
    Token.Literal.String: "syntaxString",
    Token.Literal.Number: "syntaxNumber",
    Token.Generic.Inserted: "toolDiffAdded",
    Token.Generic.Deleted: "toolDiffRemoved",
}


class Code:
    def __init__(self, fence: str, language: str) -> None:
        self.fence = fence
        self._lexer = _lexer(language.lower()) if language else None
        self._opening = ""
        """The line that began a string or a comment which is still open."""

    def colour(self, line: str) -> Text:
        text = Text(line)
        if not self._lexer or len(line) > MAX_COLOURED:
            return text
        at, kind = -len(self._opening), Token.Text
        for kind, piece in self._lexer.get_tokens(f"{self._opening}{line}\n"):
            style = next((style for parent, style in _STYLES.items() if is_a(kind, parent)), None)
            if style and at + len(piece) > 0:
                text.stylize(style, max(at, 0), at + len(piece))
            at += len(piece)
        still_open = is_a(kind, Token.Literal.String) or is_a(kind, Token.Comment.Multiline)
        self._opening = (self._opening or f"{line}\n") if still_open else ""
        return text


@functools.lru_cache(maxsize=64)
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return None
