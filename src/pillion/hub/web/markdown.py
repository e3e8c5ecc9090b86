"""Members' Markdown. It can make no raw HTML, no image, and no link but to the web or to mail."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from pillion.rooms.protocol import HANDLE, NAME, failure

_is_safe_link = re.compile("https?://|mailto:", re.I | re.A).match
_MARKED = re.compile(
    r"(?P<url>\bhttps?://[^\s<>]+)"
    rf"|(?<![\w@/])@(?P<mention>(?:{HANDLE}/)?{NAME})(?![\w/]|-+\w)",
    re.I | re.A,
)

# Past these, a message is shown as it was written. The parser takes up to 20 µs for each piece
# of markup, so 64 KiB of brackets would cost a second, and it drops what is nested too deeply.
MOST_MARKUP = 4000
MOST_DEPTH = 20
MOST_LINES = 4000
MOST_CELLS = 4000
SHORT = 4096


class _TooMuch(Exception):
    pass


def _count(state: StateBlock | StateInline, *_: object) -> bool:
    """A rule that is tried first, and never matches."""
    state.env["markup"] += 1
    if state.env["markup"] > MOST_MARKUP or state.level > MOST_DEPTH:
        raise _TooMuch
    return False


class _Parser(MarkdownIt):
    def __init__(self, *without: str) -> None:
        super().__init__("js-default", {"breaks": True, "maxNesting": MOST_DEPTH + 3})
        # One long URL, used by reference many times, would make a huge page of a message.
        self.disable(["image", "reference", *without])
        self.block.ruler.before("table", "count", _count)
        self.inline.ruler.after("text", "count", _count)

    def validateLink(self, url: str) -> bool:
        return bool(_is_safe_link(url))


_parser, _without_tables = _Parser(), _Parser("table")


def html(text: str) -> str:
    return (_short if len(text) <= SHORT else _long)(text)


def _html(text: str) -> str:
    tokens = _parse(text)
    for token in tokens:
        if style := token.attrs.pop("style", None):  # the security policy allows no inline style
            token.attrs["class"] = str(style).removeprefix("text-align:")
        for child in token.children or ():
            if child.type == "link_open":
                child.attrs.update(rel="nofollow noopener noreferrer", target="_blank")
    page = _parser.renderer.render(tokens, _parser.options, {})
    return re.sub("[\u202d\u202e]", "\ufffd", page)  # these would draw a link or command backwards


# A live page asks for its messages again at each change.
_short, _long = functools.lru_cache(512)(_html), functools.lru_cache(64)(_html)


def mentions(text: str) -> list[str]:
    """The addresses, names and "room" that the text mentions outside code and links."""
    tokens = _parse(text)
    if tokens and tokens[0].type == "as_written" and "@" in text:
        raise failure(
            "limit_reached",
            "That has too much Markdown to tell its mentions from its code.",
            recovery="Send it in parts.",
        )
    inline = (child for token in tokens for child in token.children or ())
    return [child.info for child in inline if child.type in ("mention_open", "name")]


def _parse(text: str) -> list[Token]:
    # Short rows are padded, so a wide header over many lines would make millions of cells.
    lines = text.replace("\r", "\n").split("\n")
    cells = len(lines) * max(line.count("|") for line in lines)
    if len(lines) <= MOST_LINES:
        with contextlib.suppress(_TooMuch):
            tokens = (_parser if cells <= MOST_CELLS else _without_tables).parse(
                text, {"markup": 0}
            )
            for token in tokens:
                if token.children:
                    token.children = list(_mark(token.children))
            return tokens
    written = Token("text", "", 0, content=text)
    return [
        Token("as_written", "pre", 1, attrs={"class": "plain"}),
        written,
        Token("end", "pre", -1),
    ]


def _mark(tokens: list[Token]) -> Iterator[Token]:
    """Pick the mentions and bare URLs out of plain text."""
    links = 0
    for token in tokens:
        links += token.nesting * (token.tag == "a")
        if token.type != "text" or links:
            yield token
            continue
        done = 0
        for found in _MARKED.finditer(token.content):
            if (name := (found["mention"] or "").lower()) and "/" not in name and name != "room":
                yield Token("name", "", 0, info=name, hidden=True)  # perhaps nobody's, so not drawn
                continue
            yield Token("text", "", 0, content=token.content[done : found.start()])
            if found["url"]:
                text = found["url"].rstrip(".,;:!?'\"" + ")" * ("(" not in found["url"]))
                start = Token("link_open", "a", 1, attrs={"href": _parser.normalizeLink(text)})
            else:
                text, address = found[0], found["mention"].lower()
                start = Token("mention_open", "span", 1, attrs={"class": "mention"}, info=address)
            yield from (start, Token("text", "", 0, content=text), Token("close", start.tag, -1))
            done = found.start() + len(text)
        yield Token("text", "", 0, content=token.content[done:])
