import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from pillion.errors import UsageError
from pillion.presentation.approval import approval_text
from pillion.presentation.drawing import Canvas
from pillion.presentation.glyphs import Glyphs
from pillion.presentation.rows import call_row, result_row
from pillion.presentation.views import SCHEMA, project, project_progress

HINT = "x-vehicle-presentation"
PLAIN = Canvas(color=False)
OWNER = {"type": "object", "properties": {"name": {"type": "string"}, "pin": {"writeOnly": True}}}
LOGIN = {"properties": {"owner": OWNER, "note": {"type": "string"}, "blob": {HINT: "omit"}}}


def call(args, schema=None, width=200, **options):
    return PLAIN.lines(call_row("run", args, schema, **options), width)


def drawn(details, text="fallback", width=60, **options):
    return PLAIN.lines(result_row(text, details, **options), width)


def result(output, **options):
    return drawn({"presentation": project(output)}, **options)


def progress(value, **options):
    return drawn({"presentation": project_progress(value)}, width=16, **options)


def test_a_call_has_a_title_a_subject_and_pairs():
    args = {"name": " ", "n": [1, {"a": None}], "title": "Fix\n\x1b[31mit", "root": "/app"}
    row = call_row("tasks.cancel_subtree", args, None, cwd="/app")
    assert PLAIN.lines(row, 80) == ['Tasks Cancel Subtree Fix it name= n=[1,{"a":null}]']


def test_each_part_of_a_call_is_cut_to_sixty_columns():
    assert call({"id": "日" * 99, "a": "b" * 99}) == [f"Run {'日' * 29}… a={'b' * 57}…"]


@pytest.mark.parametrize(
    ("effect", "token"),
    [
        ("read", "muted"),
        ("local-write", "text"),
        ("external-write", "warning"),
        ("destructive", "error"),
        (None, "toolTitle"),
    ],
)
def test_the_effect_colours_the_title(effect, token):
    [line] = Canvas({token: "\x1b[38;5;99m"}).lines(call_row("a", {}, None, effect=effect), 9)
    assert line.startswith("\x1b[1;38;5;99mA")


@pytest.mark.parametrize(
    "args",
    [
        {"token": "s3cret"},
        {"blob": "s3cret"},
        {"owner": {"pin": "s3cret"}},
        {"owner": {"PIN": "s3cret"}},
        {"owner": '{"pin": "s3cret"}'},
        {"owner": '{"name": "a", "pin": "s3c'},
        {"owner": "{'pin': 's3cret'}"},
        {"owner": "pin=s3cret"},
        {"note": '{"token": "s3c"}'},
        {"note": "use s3cret", "api_key": "s3cret"},
        {"api_key": 's3c", "n": "ret', "note": '{"a": "s3c", "n": "ret", "token": "x"}'},
        {"other": [{"client_secret": "s3cret"}]},
        '{"token": "s3cret"}',
        "s3cret",
        ["s3cret"],
    ],
)
@pytest.mark.parametrize("streaming", [False, True])
def test_a_call_row_shows_no_secret(args, streaming):
    assert "s3c" not in "".join(call(args, LOGIN, streaming=streaming))


def test_a_key_that_may_become_a_secret_waits():
    assert call({"n": 1, "passw": "s3cret"}, streaming=True) == ["Run n=1"]
    assert call({"to": "Ada"}, {"properties": {"to": {}}}, streaming=True) == ["Run to=Ada"]


def test_summarized_fields_show_only_their_size():
    schema = {"additionalProperties": {HINT: "summarize"}}
    assert call({"text": "abc", "b": [1], "c": {"x": 1, "y": 2}}, schema) == [
        "Run text=<3 chars> b=[1 item] c={2 fields}"
    ]
    assert call({"d": 1, "e": True}, schema) == ["Run d=<number> e=<boolean>"]


def test_a_streamed_field_shows_its_last_lines_only_while_it_arrives():
    schema = {"properties": {"file": {"properties": {"body": {HINT: "stream"}}}}}
    args = {"file": {"body": "\n".join(map(str, range(30)))}}
    summary = 'Run file={"body":"<79 chars>"}'
    assert call(args, schema) == [summary]
    assert call(args, schema, streaming=True) == [
        *(summary, "file.body:", *map(str, range(20, 29)), "29▌")
    ]


def test_a_table_lines_up_wide_characters_and_shrinks_its_widest_column():
    rows = [{"id": 1, "名前": "日本", "note": "a\nb"}, {"id": 22, "名前": "x", "note": "long " * 9}]
    assert result({"rows": rows, "next": None, "n": 2}, width=20) == [
        "id  名前  note",
        "──  ────  ──────────",
        "1   日本  a b",
        "22  x     long long…",
        "next: none · n: 2",
    ]


def test_expanding_reveals_only_what_was_stored():
    rows = [{f"c{n}": n for n in range(9)}] * 60
    footers = ["columns: 1 omitted", "… 10 omitted before persistence"]
    assert result(rows, expand_key="f2")[22:] == ["... 30 more rows · f2 to expand", *footers]
    assert result(rows, expanded=True)[52:] == footers


def test_long_text_collapses_to_five_lines():
    assert result("\n".join("abcde")) == [*"abcde"]
    assert result("\n".join("abcdefg")) == ["▸ 7 lines (+2 hidden) · ctrl+o to expand", *"abcde"]
    assert result("\n".join("abcdefg"), expanded=True) == [*"abcdefg"]
    assert len(result("word " * 1000)) == 6


def test_fields_are_aligned_and_nothing_is_said_plainly():
    assert result({"createdAt": "now", "ok": True}) == ["Created At: now", "Ok:         true"]
    assert result([]) == ["No results."]


@pytest.mark.parametrize(
    ("glyphs", "bar"),
    [
        ("shade", "██████░░░░░░ 47%"),
        ("smooth", "|████▋     | 47%"),
        ("blocks", "|■■■■■     | 47%"),
        ("ascii", "[#####-----] 47%"),
        (Glyphs("🟩", "."), "🟩🟩🟩. . .  47%"),
    ],
)
def test_progress_has_its_text_and_a_bar_across_the_width(glyphs, bar):
    assert progress({"current": 47, "message": "busy"}, glyphs=glyphs) == ["busy", bar]


def test_progress_is_clamped_and_needs_no_amount():
    assert progress({"current": 9, "total": 2})[-1] == "█" * 11 + " 100%"
    assert progress({"current": 1, "total": 0})[-1] == "░" * 13 + " 0%"
    assert progress({"message": "busy"}) == ["busy"]


def test_bad_glyphs_are_refused():
    with pytest.raises(UsageError, match="shade, smooth"):
        Glyphs.named("dots")
    with pytest.raises(UsageError, match="printable"):
        Glyphs("\x1b[31m#", " ")


def test_an_error_names_its_log():
    details = {"failure": {}, "log": "/logs/a.log"}
    assert drawn(details, "bad: No.", is_error=True) == ["bad: No.", "Traceback: /logs/a.log"]


@pytest.mark.parametrize(
    "details",
    [
        None,
        [],
        {"presentation": {"schema": SCHEMA, "view": {"kind": "table"}}},
        {"presentation": {"schema": "vehicle.tool-details/v2"}},
        {"vehicle": {}, "output": {"a": ["\ud83d", 1]}},
    ],
)
def test_details_that_cannot_be_drawn_show_the_text(details):
    assert drawn(details) == ["fallback"]


def test_a_legacy_row_is_redacted_and_projected():
    assert drawn({"vehicle": {}, "output": [{"id": 1, "token": "t"}]}) == ["id", "──", "1"]


def test_a_custom_renderer_draws_only_its_own_records():
    def render(record, expanded):
        return f"[b]{record['n']} {expanded}"

    assert drawn({"presentation": {"n": 1}}, render=render, expanded=True) == ["[b]1 True"]
    assert result([], render=render) == ["No results."]


def test_an_error_keeps_a_tools_own_row_but_not_the_generic_one():
    options = {"is_error": True, "render": lambda row, _: row["tail"]}
    assert drawn({"presentation": {"tail": "exit 1"}}, **options) == ["exit 1"]
    assert drawn({"presentation": {}}, "It broke.", **options) == ["It broke."]
    assert drawn({"presentation": project([])}, "It broke.", **options) == ["It broke."]


class FailsLate:
    def __rich_console__(self, console, options):
        yield Text("half")
        raise RuntimeError


@pytest.mark.parametrize("render", [lambda *_: 1 / 0, lambda *_: FailsLate(), lambda *_: None])
def test_a_custom_renderer_that_fails_shows_the_text(render):
    assert drawn({"presentation": {}}, render=render) == ["fallback"]


texts = st.text("ab \n\t\x1b[日😀\u0301\u2028", max_size=40)
values = st.recursive(
    st.none() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
    max_leaves=10,
)


@settings(derandomize=True, database=None, max_examples=100, deadline=None)
@given(values, st.integers(1, 50))
def test_every_row_fits_its_width_on_any_console(value, width):
    schema = {"additionalProperties": {HINT: "stream"}}
    for row in (
        call_row("a", value, schema, streaming=True),
        result_row("", {"presentation": project(value)}),
        result_row("", {"presentation": project([{"a": value, "b": value}])}),
        result_row("", {"presentation": project_progress({"current": 1, "message": value})}),
    ):
        text = "".join(segment.text for segment in Console(width=width).render(row))
        for line in text.split("\n"):
            assert line.isprintable()
            assert cell_len(line) <= width


def test_an_approval_masks_secrets_and_shows_all_else_in_full():
    owner = json.dumps({"name": "Ada", "pin": "s3cret"})
    assert approval_text({"owner": owner, "blob": "b" * 9000, "token": "t"}, LOGIN) == (
        f'owner: {{"name": "Ada", "pin": "[REDACTED]"}}\nblob: {"b" * 9000}\ntoken: [REDACTED]'
    )


def test_an_approval_cannot_hide_or_forge_an_argument():
    args = {"note": "rm -rf\x1b[2K\r\u202e\u200b\nforce: false", "token": "rm -rf", "a\nb": " "}
    assert approval_text(args, LOGIN).split("\n") == [
        "note:",
        r"  │ rm -rf\x1b[2K\r\u202e\u200b",
        "  │ force: false",
        "token: [REDACTED]",
        r'"a\nb": " "',
    ]
