"""Markdown as it streams. A line is drawn for good once it ends, so the work is linear."""

from __future__ import annotations

import functools
import re
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.text import Text

from pillion.hosts.native.terminal.pen import Hanging, Pen, prose
from pillion.presentation.text import clean

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

    from pillion.hosts.native.terminal.code import Code

MAX_LINE = 4000
"""A longer line is broken, or each frame would lay out more than the last."""
MAX_TABLE_ROWS = 200
LIVE_TABLE_ROWS = 10

_FENCE = re.compile(r"\s*(?:(?:[-*+]|\d+[.)]) +)?(`{3,}(?=[^`]*$)|~{3,})\s*(\S*)")
_HEADING = re.compile(r" {0,3}(#{1,6}) +(.*)")
_RULE = re.compile(r" {0,3}([-*_])(?: *\1){2,} *$")
_MARGIN = re.compile(r"((?: *> ?)*)( *)((?:[-*+]|\d{1,9}[.)]) +)?")
_DIVIDER = re.compile(r"\s*:?-+:?\s*")
_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}


class Markdown:
    """However the text is cut into pieces, the finished lines are the same."""

    def __init__(self, pen: Pen, style: str = "none") -> None:
        self._pen, self._style = pen, style
        self._rest = ""
        self._table: list[str] = []
        self._code: Code | None = None
        self._started = self._gap = False

    def feed(self, text: str) -> list[str]:
        """The lines that are now finished."""
        text, start, lines = self._rest + text, 0, []
        while True:
            limit = start + MAX_LINE
            if (end := text.find("\n", start, limit + 1)) >= 0:
                after = end + 1
            elif len(text) > limit:
                end = after = text.rfind(" ", start, limit) + 1 or limit
            else:
                break
            lines += self._take(clean(text[start:end]).expandtabs(4))
            start = after
        self._rest = text[start:]
        return lines

    def close(self) -> list[str]:
        return [*(self.feed("\n") if self._rest else ()), *self._end_table()]

    def live(self) -> list[str]:
        """What is not finished, as it looks so far."""
        rest = clean(self._rest).expandtabs(4)
        if self._code or self._table:
            text = "\n".join([*self._table[-LIVE_TABLE_ROWS:], rest]).rstrip()
            lines = self._pen.draw(prose(text, "dim" if self._table else "text")) if text else []
        else:
            lines = self._pen.draw(self._block(rest)) if rest.strip() else []
        return [""] * self._gap + lines if lines else []

    def _take(self, line: str) -> list[str]:
        fence = _FENCE.match(line)
        if code := self._code:
            if fence and line.strip() == fence[1] and fence[1].startswith(code.fence):
                self._code = None
                return self._show(prose(line, "dim"))
            # The terminal folds a long line itself, so that it is copied as one.
            return self._pen.draw(code.colour(line), 2 * len(line) + 1) or [""]
        if not fence and (line.lstrip().startswith("|") or (self._table and "|" in line)):
            self._table.append(line)
            if len(self._table) < MAX_TABLE_ROWS:
                return []
            header = self._table[:2] if _has_header(self._table) else []
            lines, self._table = self._end_table(), header
            return lines
        lines = self._end_table()
        if fence:
            from pillion.hosts.native.terminal.code import Code

            self._code = Code(fence[1], fence[2])
            return lines + self._show(prose(line, "dim"))
        if line.strip():
            return lines + self._show(self._block(line))
        self._gap = self._started
        return lines

    def _show(self, picture: RenderableType) -> list[str]:
        lines = [""] * self._gap + self._pen.draw(picture)
        self._started, self._gap = True, False
        return lines

    def _block(self, line: str) -> RenderableType:
        if heading := _HEADING.match(line):
            return _inline(heading[2], "bold accent" if len(heading[1]) < 3 else "bold")
        if _RULE.match(line):
            return prose("─" * min(self._pen.width, 40), "dim")
        margin = _MARGIN.match(line)
        assert margin
        quotes, indent, marker = margin.groups("")
        bars = "│ " * quotes.count(">")
        marker = re.sub(r"[-*+]", "•", marker)
        text = _inline(line[margin.end() :], self._style)
        return Hanging(bars + indent + marker, text, rest=bars) if margin.end() else text

    def _end_table(self) -> list[str]:
        source, self._table = self._table, []
        if not _has_header(source):
            return [row for line in source for row in self._show(self._block(line))]
        header, divider, *rows = map(_cells, source)
        if 8 * max(map(len, [header, *rows])) > self._pen.width:  # columns would lose their text
            return self._show(prose("\n".join(source), self._style))
        from rich import box
        from rich.table import Table

        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim")
        for number in range(max(map(len, [header, *rows]))):
            title, rule = ("".join(row[number : number + 1]) for row in (header, divider))
            right = rule.endswith("-:") and not rule.startswith(":")
            table.add_column(_inline(title), justify="right" if right else "left", overflow="fold")
        for row in rows:
            table.add_row(*(_inline(cell, self._style) for cell in row))
        return self._show(table)


def _cells(line: str) -> list[str]:
    cells = re.split(r"(?<!\\)\|", line.strip().removeprefix("|").removesuffix("|"))
    return [cell.strip().replace("\\|", "|") for cell in cells]


def _has_header(lines: list[str]) -> bool:
    return len(lines) > 1 and all(map(_DIVIDER.fullmatch, _cells(lines[1])))


@functools.cache
def _parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    return MarkdownIt("zero").enable(["emphasis", "strikethrough", "backticks", "link", "escape"])


def _inline(source: str, style: str = "none") -> Text:
    """A link shows its address, since a label can lie."""
    if not re.search(r"[*_~`\[\\]", source):
        return Text(source, style)
    text = Text(style=style)
    opened: list[tuple[int, str]] = []
    for token in _parser().parseInline(source)[0].children or ():
        kind, _, edge = token.type.rpartition("_")
        if token.markup == "__":  # far more often a Python name than bold
            text.append("__")
        elif edge == "open":
            opened.append((len(text), str(token.attrs.get("href", ""))))
        elif edge == "close":
            start, address = opened.pop()
            text.stylize(_STYLES[kind], start)
            if address and address != text.plain[start:]:
                text.append(f" ({address})", "dim")
        else:
            text.append(token.content, "mdCode" if kind == "code" else "")
    return text
