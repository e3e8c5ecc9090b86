import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pillion.presentation import signature
from pillion.presentation.text import clean, clip, strip_ansi


@pytest.mark.parametrize(
    "text",
    [
        "\x1b[1;38;2;1;2;3mab\x1b[0m",
        "a\x1b[?25l\x1b[2Kb",
        "a\x1b]0;title\x07b",
        "\x1b]8;;https://example.com\x1b\\ab\x1b]8;;\x1b\\",
        "a\x1b_Gf=100;AAAA\x1b\\b",
        "a\x1b(B\x1bcb",
        "a\x9b31mb",
        "ab\x1b[3",
        "ab\x1b",
    ],
)
def test_escape_sequences_are_stripped(text):
    assert strip_ansi(text) == "ab"


def test_an_unterminated_sequence_does_not_swallow_the_text_after_it():
    assert strip_ansi("a\x1b]b\nc\x07") == "ab\nc\x07"
    assert strip_ansi("\x1b]x" * 200_000) == "x" * 200_000


def test_stripping_leaves_all_else_as_it_is():
    assert strip_ansi("a\r\n\u2028\x00\tb") == "a\r\n\u2028\x00\tb"


def test_clean_text_keeps_only_newline_and_tab_of_the_controls():
    assert clean("a\r\n\tb\x00\x07\x7f\x85\u202e\u2066\x1b[31mc") == "a\n\tbc"


def test_clean_text_has_no_lone_surrogates():
    assert clean("a\ud83d b\ud83d\ude00") == "a\ufffd b😀"


@settings(derandomize=True, database=None)
@given(st.text("aé日😀", max_size=12), st.integers(0, 40))
def test_a_clipped_text_is_the_longest_start_that_fits(text, bound):
    starts = [text[:end] + "…" for end in range(len(text))]
    fitting = [each for each in ["", *starts, text] if len(each.encode()) <= bound]
    assert clip(text, bound) == fitting[-1]


def test_utf_8_that_was_misread_as_latin_1_loses_no_words():
    text = "“one” and “two” ěf".encode().decode("latin-1")
    assert strip_ansi(text) == text
    assert clean(text) == "âoneâ and âtwoâ Äf"


def test_a_signature_gives_a_tuples_members():
    edge = {"type": "array", "prefixItems": [{"type": "integer"}, {"type": "string"}], "items": {}}
    schema = {"properties": {"edges": {"type": "array", "items": edge}}}
    assert signature(schema) == "(edges?: list[[integer, string]])"
