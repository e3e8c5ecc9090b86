"""Members' Markdown. It can make no raw HTML, no image, and no link but to the web or to mail."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token

from pillion.rooms.protocol import ADDRESS

_is_safe_link = re.compile("https?://|mailto:", re.I | re.A).match
_MARKED = re.compile(
    r"(?P<url>\bhttps?://[^\s<>]+)"
    rf"|(?<![\w@/])@(?P<mention>{ADDRESS}|room)(?![\w/]|-+\w)",
    re.I | re.A,
)


MOST_CELLS = 20_000


class _Parser(MarkdownIt):
    def __init__(self, *without: str) -> None:
        super().__init__("js-default", {"breaks": True, "maxNesting": 20})
        # One long URL, used by reference many times, would make a huge page of a message.
        self.disable(["image", "reference", *without])

    def validateLink(self, url: str) -> bool:
        return bool(_is_safe_link(url))


_parser, _without_tables = _Parser(), _Parser("table")


@functools.lru_cache(512)  # a live page asks for up to 300 messages again at each change
def html(text: str) -> str:
    tokens = _parse(text)
    for token in tokens:
        if style := token.attrs.pop("style", None):  # the security policy allows no inline style
            token.attrs["class"] = str(style).removeprefix("text-align:")
        for child in token.children or ():
            if child.type == "link_open":
                child.attrs.update(rel="nofollow noopener noreferrer", target="_blank")
    page = _parser.renderer.render(tokens, _parser.options, {})
    return re.sub("[\u202d\u202e]", "\ufffd", page)  # these would draw a link or command backwards


def mentions(text: str) -> list[str]:
    """The addresses, and "room", that the text mentions outside code and links."""
    inline = (child for token in _parse(text) for child in token.children or ())
    return [child.info for child in inline if child.type == "mention_open"]


def _parse(text: str) -> list[Token]:
    # Short rows are padded, so a wide header over many lines would make millions of cells.
    lines = text.replace("\r", "\n").split("\n")
    cells = len(lines) * max(line.count("|") for line in lines)
    tokens = (_parser if cells <= MOST_CELLS else _without_tables).parse(text)
    for token in tokens:
        if token.children:
            token.children = list(_mark(token.children))
    return tokens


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
