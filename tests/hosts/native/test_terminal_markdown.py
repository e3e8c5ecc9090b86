from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from pillion.hosts.native.terminal.markdown import Markdown
from pillion.hosts.native.terminal.pen import Pen

BITS = ["\n", "\n\n", "\r\n", " ", "word", "漢", "**", "_", "`", "```", "- ", "> ", "# ", "\t"]
BITS += ["| a | b |\n", "|--|--:|\n", "[a](b)", "\x1b[31m", "\x1b]8;;", "&#27;", "\\", "x " * 1500]


def draw(*pieces, width=30):
    stream = Markdown(Pen(lambda: width + 1, color=False))
    lines = []
    for piece in pieces:
        lines += stream.feed(piece)
        assert all(cell_len(line) <= width for line in stream.live())
    return [line.rstrip() for line in lines + stream.close()]


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(st.sampled_from(BITS), max_size=25), st.integers(1, 8), st.integers(4, 60))
def test_lines_are_plain_and_do_not_depend_on_how_the_text_was_cut(bits, size, width):
    text = "".join(bits)
    step = max(size, len(text) // 12)
    pieces = [text[start : start + step] for start in range(0, len(text), step)]
    lines = draw(text, width=width)
    assert draw(*pieces, width=width) == lines
    assert "\x1b" not in "".join(lines)


def test_lists_hang_and_names_and_addresses_stay_whole():
    assert draw("1. See __init__.py and a_b_c, **then** [this](http://a.b)") == [
        "1. See __init__.py and a_b_c,",
        "   then this (http://a.b)",
    ]


def test_code_is_left_as_it_is_so_that_it_can_be_copied():
    code = ["````md", "```", "# **x**", "", "", "    " + "y" * 100, "````"]
    assert draw("\n".join([*code, "**z**"])) == [*code, "z"]


def test_a_table_loses_no_text_however_narrow():
    table = "| Name | Count |\n|---|--:|\n| a\\|b | 1 | extra |\n"
    assert draw(table)[2].split() == ["a|b", "1", "extra"]
    assert "extra" in "".join(draw(table, width=10))


def test_only_a_bounded_tail_is_ever_drawn_again():
    for start, more in [("", "word " * 5000), ("```\n", "x" * 5000), ("|a|\n|-|\n", "|b|\n" * 350)]:
        stream = Markdown(Pen(lambda: 80))
        assert stream.feed(start + more)
        assert len(stream.live()) < 60
