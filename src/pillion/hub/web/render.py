"""The templates. Importing this is slow, so it waits for the first page."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

import jinja2
from markupsafe import Markup

from pillion.hub.web import markdown, passwords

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
    hue=lambda name: zlib.crc32(name.encode()) % 7,
)
_templates.globals.update(
    current=lambda holds: Markup('aria-current="page"' if holds else ""),
    min_password=passwords.SHORTEST,
)


def render(template: str, values: Mapping[str, object]) -> str:
    return _templates.get_template(template).render(values)
