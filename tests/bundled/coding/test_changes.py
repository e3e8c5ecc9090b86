import errno
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pillion.testing import call


def edit(host, *pairs, path="a"):
    return host.call("edit", path=path, edits=[{"oldText": o, "newText": n} for o, n in pairs])


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\n", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "x\r\ny", b"x\r\ny\r\n"),
        (b"a\nb\r\nc\nd\r\n", "a\nb\nc", "A\nb\nC", b"A\nb\r\nC\nd\r\n"),
        (b"a\rb\r", "a\nb", "a\nx\nb", b"a\rx\rb\r"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\nb\nc\n", "a\n", "x", b"xb\nc\n"),
        (b"a\n", "a\n", "", b""),
        (b"\xef\xbb\xbfa\n", "a", "b", b"\xef\xbb\xbfb\n"),
        ("a\r\n".encode("utf-16"), "a", "é\nb", "é\r\nb\r\n".encode("utf-16")),
        (b"caf\xe9 = 1\n\xff\n", "1", "2", b"caf\xe9 = 2\n\xff\n"),
        (b"caf\xe9 = 1\n", "caf\ufffd = 1", "caf\ufffd = 2", b"caf\xe9 = 2\n"),
        (b"caf\xe9\n", "caf\ufffd", "cafe", b"cafe\n"),
        ("“a”  \nb \nc \n".encode(), '"a"\nb', '"a"\nB', "“a”  \nB \nc \n".encode()),
        ("e\u0301\n".encode(), "é", "e", b"e\n"),
    ],
)
def test_edit_changes_only_what_it_was_asked_to(coding, put, before, old, new, after):
    file = put("a", before)
    assert edit(coding, (old, new)).text == "Made 1 edit in a."
    assert file.read_bytes() == after


@pytest.mark.parametrize(
    ("before", "content", "after"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n", "x\ny\nz\n", b"\xef\xbb\xbfx\r\ny\r\nz\r\n"),
        (b"a\nb\r\nc\n\r\n\n", "A\nb\nc\n\n\n", b"A\nb\r\nc\n\r\n\n"),
        (b"caf\xe9\nb\n", "caf\ufffd\nc\n", b"caf\xe9\nc\n"),
        (b"a\n", "a\r\n", b"a\r\n"),
        (b"\0\r\n", "a\n", b"a\n"),
        (b"", "a\r\nb\n", b"a\r\nb\n"),
    ],
)
def test_write_keeps_the_style_of_the_file_that_it_replaces(coding, put, before, content, after):
    file = put("a", before)
    assert not coding.call("write", path="a", content=content).is_error
    assert file.read_bytes() == after


pieces = st.sampled_from([b"a", b"b", b" ", b"\n", b"\r\n", b"\xe9", "é".encode()])


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.lists(pieces, max_size=12).map(b"".join), min_size=3, max_size=3))
def test_every_byte_round_the_edits_survives(coding, put, parts):
    file = put("a", b"%b<1>%b<2>%b" % tuple(parts))
    edit(coding, ("<2>", "two"), ("<1>", "one"))
    expected = b"%bone%btwo%b" % tuple(parts)
    assert file.read_bytes() == expected
    coding.call("write", path="a", content=coding.call("read", path="a").text)
    assert file.read_bytes() == expected


@pytest.mark.parametrize(
    ("pairs", "problem"),
    [
        ([("one", "1"), ("nine", "9")], "edits[1].oldText is not in a."),
        ([("    three", "3")], "at line 4, so compare the lines there: '\\tthree'"),
        ([("two", "2")], "occurs 2 times in a, at lines 2, 3."),
        ([("aa", "b")], "occurs 2 times"),
        ([("one\nt", "1"), ("ne", "2")], "edits[0].oldText and edits[1].oldText overlap"),
        ([("", "x")], "is empty"),
        ([("one", "one")], "leave a as it is"),
        ([("\ufffd\ufffd", "\ufffd")], "not UTF-8"),
        ([], "edits is empty"),
    ],
)
def test_a_bad_edit_says_why_and_changes_nothing(coding, put, pairs, problem):
    before = b"one\ntwo\ntwo\n\tthree\naaa\n\xfe\xff"
    file = put("a", before)
    result = edit(coding, *pairs)
    assert result.is_error and problem in result.text
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    "edits", [{"oldText": "a", "newText": "b"}, '[{"oldText": "a", "newText": "b"}]']
)
def test_edits_may_come_as_one_object_or_as_json_text(coding, put, edits):
    file = put("a", "a")
    coding.call("edit", path="a", edits=edits)
    assert file.read_text() == "b"


def test_the_row_of_an_edit_is_its_diff(coding, put):
    put("a", "".join(f"line {n}.\n" for n in range(1, 21)))
    result = edit(coding, ("line 1.", "first\nsecond"), ("line 19.\n", ""))
    assert result.details["presentation"]["lines"] == [
        *["- 1 line 1.", "+ 1 first", "+ 2 second", "  3 line 2.", "  4 line 3.", "  5 line 4."],
        *["  …", " 17 line 16.", " 18 line 17.", " 19 line 18.", "-19 line 19.", " 20 line 20."],
    ]


def test_a_hidden_secret_is_not_overwritten_by_its_placeholder(coding, put):
    file = put(".env", "KEY=never-shown-value\nA=1\n")
    coding.runtime.extensions[0].conceal("never-shown-value")
    seen = coding.call("read", path=".env").text
    assert coding.call("write", path=".env", content=seen.replace("A=1", "A=2")).is_error
    assert file.read_text() == "KEY=never-shown-value\nA=1\n"


def test_the_mode_and_a_symlink_survive(coding, put):
    file = put("real/tool.sh", "a\n")
    file.chmod(0o750)
    (coding.cwd / "a").symlink_to("real/tool.sh")
    edit(coding, ("a", "b"))
    coding.call("write", path="a", content=file.read_text() + "c\n")
    assert (coding.cwd / "a").is_symlink()
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("b\nc\n", 0o750)


def test_a_full_disk_leaves_the_old_file_and_nothing_else(coding, put, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    file = put("a", "old")
    monkeypatch.setattr(os, "fsync", full)
    for result in coding.call("write", path="a", content="new"), edit(coding, ("old", "new")):
        assert result.is_error and "No space left" in result.text
    assert (list(coding.cwd.iterdir()), file.read_text()) == ([file], "old")


def test_the_calls_of_one_message_see_each_others_changes(coding):
    steps = [{"oldText": f"<{n}>", "newText": f"<{n + 1}>"} for n in range(20)]
    results = coding.start(
        call("write", path="new/dir/a", content="<0>"),
        *(call("edit", path="new/dir/a", edits=[step]) for step in steps),
        call("read", path="new/dir/a"),
        call("bash", command="cat new/dir/a"),
    ).wait()
    assert [result.text for result in results[-2:]] == ["<20>", "<20>"]


def test_a_key_in_use_is_neither_read_from_a_file_nor_written_over(coding, put, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "sk-0123456789abcdef")
    put(".env", f"DEBUG=0\nSHOP_API_KEY={key}\n")
    seen = coding.call("read", path=".env").text
    assert seen.strip() == "DEBUG=0\nSHOP_API_KEY=[REDACTED]"
    assert key not in coding.call("grep", pattern="SHOP", path=".env").text
    assert coding.call("write", path=".env", content=seen.replace("=0", "=1")).is_error
    assert not edit(coding, ("DEBUG=0", "DEBUG=1"), path=".env").is_error
    assert (coding.cwd / ".env").read_text() == f"DEBUG=1\nSHOP_API_KEY={key}\n"
