"""Details records and their drawing. The JSON is taken as a record, an output and arguments."""

import json
import re

from pydantic_core import from_json, to_json
from rich.cells import cell_len

from pillion.presentation import views
from pillion.presentation.approval import approval_text
from pillion.presentation.content import model_content
from pillion.presentation.drawing import Canvas
from pillion.presentation.redaction import redact
from pillion.presentation.rows import call_row, result_row

OUTPUTS = [
    "a\x1b[31mb\x1b]0;title\x07\u202e\tc\r\n日本語 👩‍👩‍👧 e\u0301\x9b2J",
    [{"id": 1, "na\x1bme": "x\ny", "token": "t"}, {"id": None, "deep": {"a": [1.5]}}],
    {"items": ["a", "\x1b[2J"], "total": 2},
    {"content": [{"type": "text", "text": "hi"}, {"type": "image", "data": "", "mimeType": "a"}]},
    {"a": {"b": "\x1b["}, "c": []},
    {"current": 1, "total": 3, "message": "half\x07"},
    [],
]
RECORDS = [*map(views.project, OUTPUTS), views.project_progress(OUTPUTS[5])]
SEEDS = [b"\x28" + to_json(value) for value in [*OUTPUTS, *RECORDS]]

CANVAS = Canvas()
COLOURS = re.compile(r"\x1b\[[\d;]+m")
OBEYED = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def draw(row, width):
    for line in CANVAS.lines(row, width):
        text = COLOURS.sub("", line)
        assert not OBEYED.search(text), ascii(line)
        assert cell_len(text) <= width, ascii(line)


def check(data: bytes) -> None:
    width, expanded = 1 + sum(data[:1]) % 128, data[:1] > b"\x7f"
    try:
        stored = json.loads(data[1:])
    except (ValueError, RecursionError):
        return
    # What a session file or a model may hold, lone surrogates included.
    draw(result_row(str(stored), {"presentation": stored}, expanded=expanded), width)
    draw(result_row("", {"vehicle": {}, "output": stored}), width)
    draw(result_row(stored if isinstance(stored, str) else "", stored, is_error=True), width)
    draw(call_row("tool", stored, None, streaming=expanded), width)
    assert not OBEYED.search(approval_text(stored).replace("\n", ""))

    try:  # what the pipeline lets a tool return
        output = redact(from_json(to_json(stored, inf_nan_mode="null")))
    except ValueError:
        return
    for record in (views.project(output), views.project_progress(output)):
        assert views.parse(from_json(to_json(record))), record
        draw(result_row("", {"presentation": record}, expanded=expanded), width)
    texts = [block.text for block in model_content(output, width) if block.type == "text"]
    assert len("".join(texts).encode()) <= width
    assert "\x1b" not in "".join(texts)
