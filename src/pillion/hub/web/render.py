"""The templates. Importing this is slow, so it waits for the first page."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

import jinja2
from markupsafe import Markup

from pillion.hub.web import markdown, passwords
from pillion.hub.web.messages import answered
from pillion.rooms.protocol import Message, Receipt


def draw(message: Message, here: str, mine: str | None, original: Message | None) -> Markup:
    """Most of a page is the same at each change, and for each viewer, so its parts are kept."""
    kept = _drawn if len(message.body) <= markdown.SHORT else _drawn.__wrapped__
    quote = (original.sender, original.body[:200]) if original else None
    return kept(message.model_dump_json(), here, mine in message.to, quote)


@functools.lru_cache(1024)
def _drawn(message: str, here: str, for_me: bool, quote: tuple[str, str] | None) -> Markup:
    values = {"here": here, "for_me": for_me, "quote": quote}
    return Markup(
        render("message.html", {"message": Message.model_validate_json(message), **values})
    )


def _by_state(receipts: list[Receipt]) -> list[tuple[str, list[str]]]:
    groups: dict[str, list[str]] = {}
    for each in receipts:
        groups.setdefault(each.state, []).append(each.address)
    return sorted(groups.items())


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    markdown=lambda text: Markup(markdown.html(text)),
    moment=lambda at: datetime.fromtimestamp(at / 1000, UTC),
    by_state=_by_state,
    hue=lambda name: zlib.crc32(name.encode()) % 7,
)
_templates.globals.update(
    answered=answered,
    draw=draw,
    current=lambda holds: Markup('aria-current="page"' if holds else ""),
    min_password=passwords.SHORTEST,
)


def render(template: str, values: Mapping[str, object]) -> str:
    return _templates.get_template(template).render(values)
