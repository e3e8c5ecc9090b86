"""Each limit, just below and just above. A large one is scaled down."""

import base64
import itertools
import random
import tempfile
from types import SimpleNamespace

import PIL.Image
import pytest

CODING = "pillion.bundled.coding"


@pytest.mark.parametrize("tool", ["read", "bash"])
@pytest.mark.parametrize(
    ("fits", "more"),
    [("a\n" * 2000, "a\n"), (("a" * 99 + "\n") * 512, "a")],
    ids=["lines", "bytes"],
)
def test_output_is_cut_only_past_its_bounds(coding, put, monkeypatch, tmp_path, tool, fits, more):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    arguments = {"path": "a"} if tool == "read" else {"command": "cat a"}
    put("a", fits)
    assert coding.call(tool, **arguments).text == fits
    put("a", fits + more)
    assert "[Showing lines" in coding.call(tool, **arguments).text


def test_a_commands_saved_output_is_bounded(coding, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(f"{CODING}.output.MAX_SAVED", 6000)
    assert "Full output" in coding.call("bash", command="yes | head -c 6000").text
    assert "Its first" in coding.call("bash", command="yes | head -c 6001").text


def test_a_file_past_the_limit_is_not_edited(coding, put, monkeypatch):
    monkeypatch.setattr(f"{CODING}.editing.MAX_EDITED", 10)
    edits = [{"oldText": "a", "newText": "A"}]
    fits, over = put("fits", "a" + "b" * 9), put("over", "a" + "b" * 10)
    assert not coding.call("edit", path="fits", edits=edits).is_error
    assert coding.call("edit", path="over", edits=edits).is_error
    assert (fits.read_text()[0], over.read_text()[0]) == ("A", "a")


@pytest.mark.parametrize("limit", ["MAX_FILE", "MAX_PIXELS"])
def test_an_image_past_a_limit_is_refused(coding, monkeypatch, limit):
    PIL.Image.new("RGB", (8, 6)).save(file := coding.cwd / "a.png")
    measure = file.stat().st_size if limit == "MAX_FILE" else 48
    for allowed in (measure, measure - 1):
        monkeypatch.setattr(f"{CODING}.images.{limit}", allowed)
        assert ("too large" in coding.call("read", path="a.png").text) == (allowed < measure)


@pytest.mark.parametrize("side", [2000, 2001])
def test_an_image_is_shrunk_only_past_its_bound(coding, side):
    PIL.Image.new("RGB", (side, 2)).save(coding.cwd / "a.png")
    assert ("shown at 2000x" in coding.call("read", path="a.png").text) == (side > 2000)


@pytest.mark.parametrize("past", [0, 1])
def test_an_image_is_sent_as_it_is_only_up_to_3_mib(coding, past):
    PIL.Image.new("RGB", (8, 6)).save(file := coding.cwd / "a.png")
    file.write_bytes(file.read_bytes().ljust((3 << 20) + past, b"\0"))
    sent = base64.b64decode(coding.call("read", path="a.png").content[-1].data)
    assert len(sent) <= 3 << 20
    assert (sent == file.read_bytes()) is not bool(past)


def test_an_image_that_does_not_compress_is_shrunk_until_it_fits(coding, monkeypatch):
    monkeypatch.setattr(f"{CODING}.images.MAX_SENT", 10_000)
    noise = random.Random(1).randbytes(4 * 100 * 100)
    PIL.Image.frombytes("RGBA", (100, 100), noise).save(coding.cwd / "a.png")
    result = coding.call("read", path="a.png")
    assert "shown at 44x44" in result.text
    assert len(base64.b64decode(result.content[-1].data)) <= 10_000


@pytest.mark.parametrize(("tool", "most"), [("grep", 100), ("find", 1000), ("ls", 500)])
def test_a_listing_is_cut_only_past_its_count(coding, put, tool, most):
    arguments = {} if tool == "ls" else {"pattern": "x" if tool == "grep" else "*"}
    for number in range(most):
        put(str(number), "x")
    assert len(coding.call(tool, **arguments).text.split("\n")) == most
    put("more", "x")
    listed, note = coding.call(tool, **arguments).text.split("\n\n")
    assert (len(listed.split("\n")), f"limit={2 * most}" in note) == (most, True)


def test_a_listing_is_cut_only_past_50_kib(coding, put):
    files = [put(f"{number:0199}") for number in range(256)]
    assert len(coding.call("ls").text + "\n") == 50 * 1024
    files[0].rename(f"{files[0]}x")
    assert coding.call("ls").text.endswith("[50.0KB limit reached]")


@pytest.mark.parametrize("length", [500, 501])
def test_a_matching_line_is_cut_only_past_its_bound(coding, put, length):
    put("a", "x" * length)
    assert ("were cut" in coding.call("grep", pattern="x").text) == (length > 500)


@pytest.mark.parametrize("seconds", [30, 30.001])
@pytest.mark.parametrize(("tool", "pattern"), [("grep", "x"), ("find", "a")])
def test_a_search_stops_only_past_30_seconds(coding, put, monkeypatch, tool, pattern, seconds):
    put("a", "x")
    clock = itertools.chain([0], itertools.repeat(seconds))
    monkeypatch.setattr(f"{CODING}.search.time", SimpleNamespace(monotonic=clock.__next__))
    text = coding.call(tool, pattern=pattern).text
    assert (text.startswith("a"), "unfinished" in text) == (seconds == 30, seconds > 30)
