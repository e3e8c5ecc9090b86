"""How each kind of stored view is laid out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

from rich.cells import cell_len

from pillion.presentation.glyphs import Glyphs
from pillion.presentation.layout import (
    Line,
    fit,
    one_line,
    pad,
    paragraph,
    plural,
    title_case,
    wrap,
)
from pillion.presentation.views import View

COLLAPSED_ROWS = 20
COLLAPSED_LINES = 5
MAX_CELL_WIDTH = 120
GAP = "  "

Row = TypeVar("Row")


@dataclass(frozen=True, slots=True)
class ResultLayout:
    expanded: bool
    expand_key: str
    glyphs: Glyphs

    def view(self, view: View, width: int) -> list[Line]:
        return [*self._body(view, width), *_footers(view, width)]

    def text(self, text: str, style: str, width: int) -> list[Line]:
        """Lines are counted as they are drawn, so one very long line collapses too."""
        lines = paragraph(text.rstrip(), style, width) if text.strip() else []
        hidden = len(lines) - COLLAPSED_LINES
        if self.expanded or hidden <= 0:
            return lines
        header = self._with_key(f"▸ {len(lines)} lines (+{hidden} hidden)", width)
        return [header, *lines[:COLLAPSED_LINES]]

    def _body(self, view: View, width: int) -> list[Line]:
        match view["kind"]:
            case "table" if not view["columns"]:
                return [[(plural(len(view["rows"]), "row"), "muted")]]
            case "table":
                rows, more = self._first(view["rows"], width)
                return [*_table(view["columns"], rows, width), *more]
            case "list":
                items, more = self._first(view["items"], width)
                room = min(width, MAX_CELL_WIDTH)
                return [*([(fit(one_line(item), room), "toolOutput")] for item in items), *more]
            case "fields" if view["fields"]:
                return _fields(view["fields"], width)
            case "narrative":
                return self.text(view["text"], "toolOutput", width)
            case "json":
                return self.text(view["preview"], "toolOutput", width)
            case "progress":
                lines = paragraph(view["text"], "muted", width) if view["text"] else []
                if "value" in view:
                    lines.append(_bar(view["value"], view.get("max", 100), self.glyphs, width))
                return lines
            case _:
                return [[("No results.", "muted")]]

    def _first(self, rows: list[Row], width: int) -> tuple[list[Row], list[Line]]:
        hidden = len(rows) - COLLAPSED_ROWS
        if self.expanded or hidden <= 0:
            return rows, []
        return rows[:COLLAPSED_ROWS], [self._with_key(f"... {plural(hidden, 'more row')}", width)]

    def _with_key(self, note: str, width: int) -> Line:
        hint = f" · {one_line(self.expand_key)} to expand"
        fits = self.expand_key and cell_len(note + hint) <= width
        return [(note, "muted"), (hint if fits else "", "dim")]


def _table(columns: list[str], rows: list[list[str]], width: int) -> list[Line]:
    header, *body = cells = [[one_line(cell) for cell in row] for row in [columns, *rows]]
    wanted = [
        min(max(map(cell_len, column)), MAX_CELL_WIDTH) for column in zip(*cells, strict=True)
    ]
    widths = _share(wanted, width - len(GAP) * (len(columns) - 1))

    def line(row: list[str]) -> str:
        return GAP.join(map(pad, row, widths)).rstrip()

    rule = GAP.join("─" * each for each in widths)
    return [
        [(line(header), "bold toolTitle")],
        [(rule, "dim")],
        *([(line(row), "toolOutput")] for row in body),
    ]


def _share(wanted: list[int], room: int) -> list[int]:
    """Narrow columns get what they want, and the widest share the rest evenly."""
    widths = list(wanted)
    order = sorted(range(len(wanted)), key=wanted.__getitem__)
    for done, index in enumerate(order):
        # Below three cells a column says nothing; the line is cut at the edge instead.
        widths[index] = min(wanted[index], max(room // (len(order) - done), 3))
        room -= widths[index]
    return widths


def _fields(fields: list[dict[str, str]], width: int) -> list[Line]:
    labels = [fit(title_case(field["label"]), max(width // 2 - 2, 1)) + ":" for field in fields]
    margin = max(map(cell_len, labels)) + 1
    return [
        [(pad("" if number else label, margin), "muted"), (text, "toolOutput")]
        for label, field in zip(labels, fields, strict=True)
        for number, text in enumerate(wrap(field["value"].rstrip(), max(width - margin, 1)))
    ]


def _bar(value: float, most: float, glyphs: Glyphs, width: int) -> Line:
    ratio = min(max(value, 0), most) / most if most > 0 else 0
    label = f" {int(ratio * 100 + 0.5)}%"
    unit = max(1, *map(cell_len, [glyphs.filled, glyphs.empty, *glyphs.partial]))
    cells = (width - cell_len(glyphs.left + glyphs.right + label)) // unit
    if cells < 1:
        return [(label.strip(), "muted")]
    if glyphs.partial:
        steps = len(glyphs.partial) + 1
        full, part = divmod(int(ratio * cells * steps + 1e-9), steps)
    else:
        full, part = int(ratio * cells + 0.5), 0
    filled = pad(glyphs.filled, unit) * full + (pad(glyphs.partial[part - 1], unit) if part else "")
    empty = pad(glyphs.empty, unit) * (cells - full - bool(part))
    return [
        (glyphs.left, "dim"),
        (filled, "accent"),
        (empty + glyphs.right, "dim"),
        (label, "muted"),
    ]


def _footers(view: View, width: int) -> list[Line]:
    notes = []
    if view["kind"] != "fields" and (fields := view.get("fields")):
        notes.append(" · ".join(one_line(f"{each['label']}: {each['value']}") for each in fields))
    if omitted := view.get("columnsOmitted"):
        notes.append(f"columns: {omitted} omitted")
    if omitted := view["completeness"]["omitted"]:
        notes.append(f"… {omitted} omitted before persistence")
    return [line for note in notes for line in paragraph(note, "dim", width)]
