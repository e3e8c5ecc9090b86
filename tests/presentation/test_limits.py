"""Each limit on what is read, stored and drawn of a call, just below and just above."""

import pytest

from pillion.presentation import views
from pillion.presentation.content import MAX_CONTENT_BYTES, model_content
from pillion.presentation.drawing import Canvas
from pillion.presentation.redaction import scrub
from pillion.presentation.rows import call_row, result_row

pytestmark = pytest.mark.parametrize("excess", [0, 1])


def view(output):
    return views.parse(views.project(output))


def drawn(row):
    return "\n".join(Canvas(color=False).lines(row, 400))


def test_the_bytes_that_a_model_reads(excess):
    [block] = model_content("é" * (MAX_CONTENT_BYTES // 2) + "x" * excess)
    assert ("truncated" in block.text) == bool(excess)
    assert len(block.text.encode()) <= MAX_CONTENT_BYTES


def test_the_entries_and_columns_that_are_stored(excess):
    row = dict.fromkeys(map(str, range(views.MAX_COLUMNS + excess)), 1)
    table = view([row] * (views.MAX_ENTRIES + excess))
    assert table["completeness"]["omitted"] == table["columnsOmitted"] == excess


def test_the_bytes_of_a_stored_cell_and_text(excess):
    cell = view(["x" * (views.MAX_VALUE_BYTES + excess)])["items"][0]
    text = view("x" * (views.MAX_TEXT_BYTES + excess))["text"]
    assert cell.endswith("…") == text.endswith("…") == bool(excess)


def test_the_bytes_of_a_stored_record(excess, monkeypatch):
    record = views.project(["x"] * 9)
    monkeypatch.setattr(views, "MAX_BYTES", len(views.to_json(record)) - excess)
    assert (views.parse(record) is None) == bool(excess)
    assert view(["x"] * 9)["completeness"]["omitted"] == excess


def test_the_rows_and_lines_of_a_collapsed_result(excess):
    for output in (["x"] * (20 + excess), "x\n" * (5 + excess)):
        row = result_row("", {"presentation": views.project(output)})
        assert ("to expand" in drawn(row)) == bool(excess)


def test_the_width_of_a_calls_subject(excess):
    assert ("…" in drawn(call_row("f", {"name": "x" * (60 + excess)}, None))) == bool(excess)


def test_the_shortest_secret_that_is_sought_inside_text(excess):
    secret = "xyz" + "w" * excess
    assert (secret not in scrub(f"is {secret}.", [secret])) == bool(excess)
