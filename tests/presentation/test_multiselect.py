import pytest

from pillion.presentation.choices import Choice
from pillion.presentation.drawing import Canvas
from pillion.presentation.multiselect import MultiSelect

CHOICES = [
    Choice("a", "Lint", "fast"),
    Choice("b", shortcut="t"),
    Choice("c", checked=True),
    Choice("other", toggleable=False, shortcut="o"),
]


def after(keys, choices=CHOICES):
    select = MultiSelect("Checks", choices)
    for key in keys.split():
        select.handle(key)
    return select


def screen(select):
    return Canvas(color=False).lines(select.render(40), 40)


def test_rows_show_focus_number_box_and_label():
    assert screen(after("space down")) == [
        "Checks · space to toggle",
        "  1. [✓] Lint  fast",
        "→ 2. [ ] b (t)",
        "  3. [✓] c",
        "  4. other (o)",
    ]


@pytest.mark.parametrize(
    ("keys", "result"),
    [
        ("t up space confirm", ["a", "b", "c"]),
        ("tab ctrl+j space ctrl+k confirm", ["b"]),
        ("shift+tab confirm", ["other"]),
        ("up space", ["other"]),
        ("o", ["other"]),
        ("space cancel confirm", None),
    ],
)
def test_keys_lead_to_a_result(keys, result):
    select = after(keys)
    assert (select.done, select.result) == (True, result)


def test_other_keys_do_nothing():
    select = after("x left")
    assert not select.done
    assert screen(select) == screen(after(""))


def test_the_viewport_follows_the_focus():
    _, *rows = screen(after("up up", [Choice(f"v{n}") for n in range(1, 31)]))
    assert len(rows) == 10
    assert rows[-3:] == ["→ 29. [ ] v29", "  30. [ ] v30", "  (29/30)"]


def test_an_empty_list_gives_nothing():
    assert after("down space confirm", []).result == []
