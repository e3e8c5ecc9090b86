"""The two rows of a tool call: what was asked, and what came back."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterator
from typing import Any

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.text import Text

from pillion.presentation import views
from pillion.presentation.arguments import Arguments, Summary
from pillion.presentation.glyphs import Glyphs
from pillion.presentation.layout import Line, Lines, fit, one_line, paragraph, title_case, wrap
from pillion.presentation.redaction import redact
from pillion.presentation.results import ResultLayout
from pillion.presentation.shapes import Schema
from pillion.presentation.text import clean

Renderer = Callable[[Any, bool], RenderableType]

PART_WIDTH = 60
STREAM_LINES = 10
STREAM_FIELDS = 3

_SUBJECTS = ("name", "title", "id", "text", "query", "url")
_EFFECT_STYLES = {
    None: "toolTitle",
    "read": "muted",
    "local-write": "text",
    "external-write": "warning",
}

log = logging.getLogger("pillion")


def call_row(
    name: str,
    args: Any,
    schema: Schema | None,
    *,
    effect: str | None = None,
    cwd: str = "",
    streaming: bool = False,
) -> RenderableType:
    """The title, subject and other arguments of a call. `args` may be partial or invalid."""
    arguments = Arguments(args, schema, streaming)
    subject, rest = _describe(arguments.shown, cwd)
    parts = [
        (title_case(name), f"bold {_EFFECT_STYLES.get(effect, 'error')}"),
        (fit(subject, PART_WIDTH), "accent"),
        (fit(rest, PART_WIDTH), "dim"),
    ]
    streams = list(arguments.streams.items())[-STREAM_FIELDS:] if streaming else []

    def lay_out(width: int) -> Iterator[Line]:
        yield from _flow([part for part in parts if part[0]], width)
        for path, text in streams:
            yield [(f"{one_line(path)}:", "muted")]
            yield from ([(line, "toolOutput")] for line in _tail(text, width))

    return Lines(lay_out)


def result_row(
    text: str,
    details: Any,
    *,
    is_error: bool = False,
    expanded: bool = False,
    expand_key: str = "ctrl+o",
    glyphs: str | Glyphs = "shade",
    render: Renderer | None = None,
) -> RenderableType:
    """A result or a progress update, drawn from whatever was stored.

    Args:
        text: What the model read. It is shown for details that cannot be drawn, and for an error
            that has no row of the tool's own.
        render: Draws a tool's own kind of presentation, given that and `expanded`.
    """
    layout = ResultLayout(
        expanded, expand_key, Glyphs.named(glyphs) if isinstance(glyphs, str) else glyphs
    )
    details = details if isinstance(details, dict) else {}
    if is_error:
        fallback = _error(text, details.get("log"), layout)
    else:
        fallback = Lines(lambda width: layout.text(text, "toolOutput", width))
    if "presentation" in details:
        record = details["presentation"]
        if render and not (isinstance(record, dict) and record.get("schema") == views.SCHEMA):
            return _Custom(lambda: render(record, expanded), fallback)
    else:
        record = _legacy(details)
    if is_error or (view := views.parse(record)) is None:
        return fallback
    return Lines(lambda width: layout.view(view, width))


def _describe(shown: dict[str, Any] | Summary, cwd: str) -> tuple[str, str]:
    if isinstance(shown, Summary):
        return "", shown
    words = {key: _spell(value) for key, value in shown.items() if not cwd or value != cwd}
    subject = next((key for key in _SUBJECTS if words.get(key) and type(shown[key]) is str), None)
    pairs = (f"{one_line(key)}={text}" for key, text in words.items() if key != subject)
    return words[subject] if subject else "", " ".join(pairs)


def _spell(value: Any) -> str:
    if not isinstance(value, str):
        value = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return one_line(value.lstrip()[: 64 * PART_WIDTH])


def _flow(parts: Line, width: int) -> Iterator[Line]:
    """Parts side by side, moving to a new line when the next does not fit."""
    line: Line = []
    used = 0
    for text, style in parts:
        if line and used + 1 + cell_len(text) > width:
            yield line
            line, used = [], 0
        text = f" {text}" if line else text
        line.append((text, style))
        used += cell_len(text)
    yield line


def _tail(text: str, width: int) -> list[str]:
    # Cutting only at whole steps keeps a long line wrapping in the same places as it grows.
    step = 4 * STREAM_LINES * width
    recent = text[max(len(text) // step - 1, 0) * step :]
    return wrap("\n".join(recent.split("\n")[-STREAM_LINES:]) + "▌", width)[-STREAM_LINES:]


def _error(text: str, path: Any, layout: ResultLayout) -> Lines:
    def lay_out(width: int) -> Iterator[Line]:
        yield from layout.text(text, "error", width)
        if path and isinstance(path, str):
            yield from paragraph(f"Traceback: {path}", "dim", width)

    return Lines(lay_out)


def _legacy(details: dict[str, Any]) -> Any:
    """Older Vehicle sessions stored the raw output."""
    if "vehicle" not in details or "output" not in details:
        return None
    try:
        return views.project(redact(details["output"]))
    except (ValueError, RecursionError):  # a lone surrogate, or too deep
        return None


class _Custom:
    def __init__(self, render: Callable[[], RenderableType], fallback: Lines) -> None:
        self._render = render
        self._fallback = fallback

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        try:
            drawn = self._render()
            # All of it now, so that a late failure leaves no half of a row behind.
            return list(
                console.render(Text(clean(drawn)) if isinstance(drawn, str) else drawn, options)
            )
        except (Exception, SystemExit):
            log.warning("A row's renderer failed, so the row shows text.", exc_info=True)
            return [self._fallback]
