"""Text that is being typed, and lists to pick from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from prompt_toolkit.buffer import Buffer
from rich.cells import cell_len

from pillion.hosts.native.terminal.keys import Key
from pillion.hosts.native.terminal.pen import Pen
from pillion.hosts.native.terminal.screen import Frame
from pillion.presentation.layout import Line, head

MAX_ROWS = 10
PROMPT = "> "


def insert(buffer: Buffer, key: Key, *, multiline: bool = True) -> bool:
    """Take a paste or a line break. False for any other key."""
    if key.name == "enter" and multiline and buffer.document.char_before_cursor == "\\":
        buffer.delete_before_cursor()
    elif key.name not in ("paste", "ctrl+j", "shift+enter"):
        return False
    text = key.pasted if key.name == "paste" else "\n"
    buffer.save_to_undo_stack()
    buffer.insert_text(text if multiline else text.strip("\n").replace("\n", " "))
    return True


def draw(buffer: Buffer, pen: Pen, placeholder: str = "") -> Frame:
    """The rows around the cursor. The cost does not grow with the text."""
    if not buffer.text:
        return Frame(pen.rows([(PROMPT, "bold accent"), (placeholder, "dim")]), (0, len(PROMPT)))
    text, cursor, width = buffer.text, buffer.cursor_position, pen.width - len(PROMPT)
    reach = MAX_ROWS * width
    # Cutting only at whole steps keeps the rows from shifting with each key.
    start = max(cursor // reach - 2, 0) * reach
    rows = list(_rows(text[start : cursor + 2 * reach].replace("\t", " "), width))
    at = max(number for number, (offset, _) in enumerate(rows) if offset <= cursor - start)
    top = max(min(at - MAX_ROWS // 2, len(rows) - MAX_ROWS), 0)
    margins = [PROMPT if top == start == 0 else "↑ ", *["  "] * (MAX_ROWS - 1)]
    if top + MAX_ROWS < len(rows):
        margins[-1] = "↓ "
    shown = zip(margins, rows[top:], strict=False)
    lines = pen.rows(*([(margin, "bold accent"), (row, "text")] for margin, (_, row) in shown))
    offset, row = rows[at]
    return Frame(lines, (at - top, len(PROMPT) + cell_len(row[: cursor - start - offset])))


def _rows(text: str, width: int) -> Iterator[tuple[int, str]]:
    """Each row with its offset. Unlike `wrap`, this keeps every space, for the cursor."""
    offset = 0
    for line in text.split("\n"):
        while (row := head(line, width) or line[:1]) != line:
            row = row[: row.rfind(" ") + 1] or row
            yield offset, row
            offset, line = offset + len(row), line[len(row) :]
        yield offset, line
        offset += len(line) + 1


def menu(items: Sequence[list[Line]], focus: int | None, pen: Pen, height: int) -> list[str]:
    """Items of one or more lines: those around the focus, and its position if some are left out."""
    first = last = focus or 0
    room = height - 1 - len(items[first])
    for _ in range(height):
        if last + 1 < len(items) and len(items[last + 1]) <= room:
            last, room = last + 1, room - len(items[last + 1])
        if first and len(items[first - 1]) <= room:
            first, room = first - 1, room - len(items[first - 1])
    lines: list[Line] = [
        [("→ ", "accent"), *((text, f"{style} accent") for text, style in line)]
        if index == focus and not number
        else [("  ", "text"), *line]
        for index in range(first, last + 1)
        for number, line in enumerate(items[index][: max(height - 1, 1)])
    ]
    if last - first + 1 < len(items):
        lines.append([(f"  ({(focus or 0) + 1}/{len(items)})", "dim")])
    return pen.rows(*lines)
