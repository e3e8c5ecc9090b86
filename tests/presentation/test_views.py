import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pillion.presentation.redaction import redact
from pillion.presentation.text import clean
from pillion.presentation.views import SCHEMA, parse, project, project_progress

IMAGE = {"data": "QUJD" * 100, "type": "image", "mimeType": "image/png"}


def view(output):
    return project(redact(output))["view"]


def counts(total, returned):
    return {"total": total, "returned": returned, "omitted": total - returned}


def size(value):
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode())


def test_an_envelope_is_a_table_without_its_credentials():
    assert view({"hits": [{"id": 7, "token": "t"}], "next": None}) == {
        "kind": "table",
        "columns": ["id"],
        "rows": [["7"]],
        "fields": [{"label": "next", "value": "none"}],
        "columnsOmitted": 0,
        "completeness": counts(1, 1),
    }


@pytest.mark.parametrize(
    ("output", "kind"),
    [
        ([], "empty"),
        (["a"], "list"),
        ({"items": ["a"], "content": [{"type": "text", "text": "hi"}]}, "list"),
        ({"content": [{"type": "text", "text": "hi"}], "n": 1}, "narrative"),
        ("hi", "narrative"),
        ({"a": 1}, "fields"),
        ({"a": []}, "json"),
        ({"a": ["x"], "b": ["y"]}, "json"),
        ([1, "a"], "json"),
        (None, "json"),
    ],
)
def test_the_shape_of_an_output_picks_its_view(output, kind):
    assert view(output)["kind"] == kind


def test_cells_are_spelled_as_json_and_columns_come_in_the_order_seen():
    table = view([{"a": True, "content": "x"}, {"b": {"c": 1.5}, "a": "\x1b[1mz"}])
    assert table["columns"] == ["a", "b"]
    assert table["rows"] == [["true", "none"], ["z", '{\n  "c": 1.5\n}']]


def test_a_credential_name_that_was_left_unredacted_stays():
    assert project([{"token": "the"}])["view"]["rows"] == [["the"]]
    assert view({"has_password": True, "password": "x"})["fields"] == [
        {"label": "has_password", "value": "true"}
    ]


def test_what_is_left_out_is_counted():
    table = view([{f"c{n}": n for n in range(11)}] * 70)
    assert (table["columnsOmitted"], table["completeness"]) == (3, counts(70, 50))
    assert view({f"k{n}": n for n in range(51)})["completeness"] == counts(51, 50)
    assert view([[10**9]] * 9000)["completeness"] == counts(9000 * 24 + 2, 8189)


def test_rows_are_dropped_only_until_the_record_fits():
    record = project([{f"c{n}": "é" * 300 for n in range(8)}] * 50)
    rows = record["view"]["rows"]
    assert rows[0][0] == "é" * 126 + "…"
    assert size(record) <= 32768 < size(record) + size(rows[0]) + 1
    assert record["view"]["completeness"] == counts(50, len(rows))


@pytest.mark.parametrize(
    "output", [IMAGE, [IMAGE], {"content": [IMAGE]}, [{"a": IMAGE}], {"a": {"b": [IMAGE]}}]
)
def test_image_data_is_never_stored(output):
    assert "QUJD" not in json.dumps(project(output))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"current": 1, "total": 2, "message": "a"}, {"text": "a", "value": 1, "max": 2}),
        ({"value": 0, "max": 2, "message": None}, {"text": "0/2", "value": 0, "max": 2}),
        ({"phase": "a", "current": True}, {"text": '{"phase":"a","current":true}'}),
        ("working", {"text": "working"}),
        ({}, {"text": ""}),
    ],
)
def test_progress_has_text_and_any_amounts(value, expected):
    assert project_progress(value)["view"] == {
        "kind": "progress",
        **expected,
        "completeness": counts(1, 1),
    }


@pytest.mark.parametrize(
    "change",
    [
        {"kind": "chart"},
        {"kind": []},
        {"extra": 1},
        {"rows": [["1", "2"]]},
        {"rows": [[1]]},
        {"rows": [["é" * 129]]},
        {"rows": [["\ud83d"]]},
        {"rows": [["1"]] * 51, "completeness": counts(51, 51)},
        {"columns": ["a"] * 8, "rows": [["a" * 256] * 8] * 50, "completeness": counts(50, 50)},
        {"fields": [{"label": "a"}]},
        {"columnsOmitted": True},
        {"completeness": {"total": 2, "returned": 1, "omitted": 0}},
        {"completeness": counts(2, 2)},
        {"completeness": counts(0, 1)},
    ],
)
def test_a_malformed_view_is_refused(change):
    good = view([{"a": 1}])
    assert parse({"schema": SCHEMA, "view": good}) == good
    assert parse({"schema": SCHEMA, "view": good | change}) is None


def test_a_newer_record_is_refused():
    assert parse(project([]) | {"schema": "vehicle.tool-details/v2"}) is None


repeats = st.sampled_from([1, 1, 9, 51, 300])
texts = st.builds(str.__mul__, st.text('a"\\\n\x00\x1b[m\u202e😀', max_size=30), repeats)
scalars = st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | texts


def containers(members):
    keys = texts | st.sampled_from(["content", "token", "current", "message"])
    objects = st.dictionaries(keys, members, max_size=3)
    return (
        objects
        | st.builds(lambda o: {f"{n}{k}": v for n in range(30) for k, v in o.items()}, objects)
        | st.builds(lambda item, n: [item] * n, members, st.sampled_from([0, 1, 51]))
    )


def strings(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)
    elif isinstance(value, str):
        yield value


@settings(
    derandomize=True,
    database=None,
    max_examples=300,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(scalars | containers(scalars | containers(scalars)))
def test_every_projection_parses_within_its_bounds(output):
    for record in (project(output), project_progress(output)):
        assert parse(json.loads(json.dumps(record))) == record["view"]
        assert size(record) <= 32768
        assert all(clean(text) == text for text in strings(record))
    shown = project(output)["view"]
    if shown["kind"] in ("table", "list", "fields"):
        arrays = [v for v in output.values() if isinstance(v, list)] if type(output) is dict else []
        assert shown["completeness"]["total"] == len(arrays[0] if arrays else output)
    assert parse(output) is None
