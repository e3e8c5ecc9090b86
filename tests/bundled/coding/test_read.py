import base64
import io
import os
import re
import tracemalloc

import PIL.Image
import pytest


def numbered(count, width=0):
    return "".join(f"{n:>{width}}\n" for n in range(1, count + 1))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(coding, put, encoding, end):
    put("a.txt", f"één{end}two\f{end}".encode(encoding))
    assert coding.call("read", path="a.txt").text == "één\ntwo\f\n"


def test_a_window_says_how_to_continue(coding, put):
    put("a.txt", numbered(10))
    text = coding.call("read", path="a.txt", offset=3, limit=2).text
    assert text == "3\n4\n\n[6 more lines in file. Use offset=5 to continue.]"
    assert coding.call("read", path="a.txt", offset=9, limit=2).text == "9\n10\n"
    assert "which has 10 lines" in coding.call("read", path="a.txt", offset=11).text


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("width", "hint"), [(0, "1-2000 of 4500. "), (99, "1-512 of 4500 (50.0KB limit). ")]
)
def test_following_the_hints_gives_every_line_once(coding, put, width, hint, end):
    put("a.txt", numbered(4500, width).replace("\n", end))
    pages = [coding.call("read", path="a.txt").text]
    assert f"[Showing lines {hint}Use offset=" in pages[0]
    while more := re.search(r"offset=(\d+)", pages[-1]):
        pages.append(coding.call("read", path="a.txt", offset=int(more[1])).text)
    assert "".join(page.partition("\n[")[0] for page in pages) == numbered(4500, width)


def test_a_huge_file_or_line_is_not_loaded(coding, put):
    file = put("huge.log", numbered(5000) + "x" * 60_000)
    os.truncate(file, 200 << 30)
    coding.call("read", path="huge.log", limit=1)
    tracemalloc.start()
    start = coding.call("read", path="huge.log").text
    line = coding.call("read", path="huge.log", offset=5001).text
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert start.endswith("[Showing lines 1-2000 of a 200.0GB file. Use offset=2001 to continue.]")
    assert line.startswith("[Line 5001 is over the 50.0KB limit. Use bash: sed -n '5001p' ")
    assert peak < 20e6


@pytest.mark.parametrize("tool", ["read", "write", "edit"])
def test_what_is_no_file_is_refused_without_waiting(coding, tool):
    os.mkfifo(coding.cwd / "pipe")
    more = {"write": {"content": "x"}, "edit": {"edits": [{"oldText": "a", "newText": "b"}]}}
    for path, problem in [("pipe", "is a pipe"), (".", "is a directory"), ("a\0", "NUL")]:
        result = coding.call(tool, path=path, **more.get(tool, {}))
        assert result.is_error and problem in result.text
    assert "Traceback" not in coding.log


def test_write_does_not_make_a_file_of_a_directorys_name(coding):
    assert coding.call("write", path="new/", content="").is_error
    assert not (coding.cwd / "new").exists()


def test_missing_binary_and_empty_files_are_named_as_such(coding, put):
    put("a.bin", b"\x7fELF\0\0")
    put("empty")
    assert "binary file of 6B" in coding.call("read", path="a.bin").text
    assert "no/such does not exist" in coding.call("read", path="no/such").text
    assert coding.call("read", path="empty").text == "(empty file)"


def test_a_path_may_be_spelled_as_in_pi(coding, put, scratch_home):
    file = put("Shot 9.41\u202fAM.txt", "shot")
    (scratch_home / "notes").write_text("notes")
    assert coding.call("read", path="Shot 9.41 AM.txt").text == "shot"
    assert coding.call("read", path=file.as_uri()).text == "shot"
    assert coding.call("read", path="~/notes").text == "notes"


@pytest.mark.parametrize(
    ("kind", "size", "sent"),
    [("PNG", (8, 6), (8, 6)), ("BMP", (8, 6), (8, 6)), ("JPEG", (4000, 100), (2000, 50))],
)
def test_an_image_reaches_the_model_in_a_form_that_providers_take(coding, kind, size, sent):
    PIL.Image.new("RGB", size, "red").save(coding.cwd / "picture", kind)
    note, image = coding.call("read", path="picture").content
    picture = PIL.Image.open(io.BytesIO(base64.b64decode(image.data)))
    assert (picture.size, picture.format, image.mime_type) == (sent, "PNG", "image/png")
    assert note.text.startswith("Read image file picture")


def test_a_damaged_image_is_never_sent(coding, put):
    PIL.Image.effect_noise((64, 64), 50).save(coding.cwd / "a.png")
    put("a.png", (coding.cwd / "a.png").read_bytes()[:500])
    assert "is damaged" in coding.call("read", path="a.png").text
