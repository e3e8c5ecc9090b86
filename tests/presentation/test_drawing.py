import io
import re

import pytest
from rich.cells import cell_len
from rich.console import Console, Group
from rich.control import Control
from rich.segment import Segment, Segments
from rich.text import Text

from pillion.presentation.drawing import THEME_TOKENS, Canvas
from pillion.presentation.rows import call_row

RESET = "\x1b[22;23;24;27;29;39m"


@pytest.mark.parametrize("codes", ["38;2;1;2;3", "38;5;200", "31", "94", "39"])
def test_a_token_is_drawn_with_the_escape_that_pi_gave(codes):
    canvas = Canvas({"toolTitle": f"\x1b[{codes}m"})
    assert canvas.lines(Text("a", "toolTitle"), 9) == [f"\x1b[{codes}ma{RESET}"]
    assert canvas.lines(Text.from_markup("[toolTitle]a[/]"), 9) == [f"\x1b[{codes}ma{RESET}"]
    assert canvas.lines(Text("a", "bold toolTitle"), 9) == [f"\x1b[1;{codes}ma{RESET}"]


def test_a_token_that_pi_dims_stays_dim():
    canvas = Canvas({"muted": "\x1b[39m\x1b[2m"})
    assert canvas.lines(Text("a", "muted"), 9) == [f"\x1b[2;39ma{RESET}"]


def test_a_string_is_text_and_never_markup():
    assert Canvas().lines("[bold]1[/] :smile:\x1b[31m", 40) == ["[bold]1[/] :smile:"]


def test_no_renderable_can_send_controls_or_overflow():
    raw = Segments([Segment("a\x1b[2J\r\x07\u202e\tb" + "日" * 20), Segment("c\n")])
    link = Text("site", "link https://example.com blink")
    assert Canvas().lines(Group(Control.clear(), raw, link), 8) == ["a b日日", "site"]


def test_lines_never_have_a_full_reset_and_can_be_plain():
    text = Text("word " * 9, "bold error on blue")
    lines = Canvas().lines(text, 12)
    assert not re.search(r"\x1b\[0?m", "".join(lines))
    plain = Canvas(color=False).lines(text, 12)
    assert plain == [re.sub(r"\x1b\[[\d;]+m", "", line) for line in lines]
    assert max(map(cell_len, plain)) <= 12


def test_a_plain_console_can_use_the_same_styles():
    out = io.StringIO()
    console = Console(
        file=out, theme=Canvas().theme, color_system="standard", force_terminal=True, no_color=False
    )
    console.print(call_row("get", {"id": "x"}, None))
    assert "\x1b[36m x" in out.getvalue()
    assert all(console.get_style(token) is not None for token in THEME_TOKENS)
