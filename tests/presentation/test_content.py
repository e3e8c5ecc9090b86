import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pillion.errors import Failure
from pillion.messages import ImageContent, TextContent, text_of
from pillion.presentation.content import failure_text, model_content

IMAGE = {"type": "image", "data": "A" * 50_000, "mimeType": "image/png"}
TRAILER = r"\n\n\[Vehicle model content truncated: omitted (\d+) UTF-8 bytes; complete=false\]"


def said(output, *bound):
    return text_of(model_content(output, *bound))


def assert_cut_from(whole, text, bound):
    kept, omitted = re.fullmatch(f"(.*){TRAILER}", text, re.DOTALL).groups()
    assert bound - 4 <= len(text.encode()) <= bound
    assert whole.startswith(kept)
    assert len(kept.encode()) + int(omitted) == len(whole.encode())


def test_a_string_reaches_the_model_as_it_is_but_for_escapes():
    assert said('\x1b[31m"a"\x1b[0m\r\n\u2028') == '"a"\r\n\u2028'


def test_other_data_is_indented_json_without_escapes():
    assert said({"name": "\x1b[1mZoë", "n": [1]}) == '{\n  "name": "Zoë",\n  "n": [\n    1\n  ]\n}'
    assert said(None) == "null"


@pytest.mark.parametrize("content", [[], "text", [{"type": "text"}], [{"type": "image"}]])
def test_a_content_field_that_is_not_blocks_is_data(content):
    assert json.loads(said({"content": content})) == {"content": content}


def test_own_blocks_pass_through_and_images_do_not_count():
    assert model_content({"content": [IMAGE, {"type": "text", "text": "hi"}], "n": 1}, 2) == [
        ImageContent(data=IMAGE["data"], mime_type="image/png"),
        TextContent(text="hi"),
    ]


def test_blocks_over_the_bound_are_joined_and_cut():
    block = {"type": "text", "text": "a" * 150}
    text, image = model_content({"content": [block, IMAGE, block]}, 250)
    assert_cut_from("a" * 150 + "\n\n" + "a" * 150, text.text, 250)
    assert image.data == IMAGE["data"]


def test_the_trailer_counts_exactly():
    assert said("a" * 16384) == "a" * 16384
    assert "omitted 3693 UTF-8" in said("a" * 20_000)


@settings(derandomize=True, database=None, max_examples=300)
@given(st.sampled_from("aé日😀"), st.integers(201, 1200), st.integers(80, 200))
def test_a_cut_falls_between_characters(character, count, bound):
    assert_cut_from(character * count, said(character * count, bound), bound)


def test_a_tiny_bound_gets_the_short_trailer():
    assert said("a" * 100, 60) == "[Vehicle model content truncated; complete=false]"
    assert said("a" * 100, 8) == "[Vehicle"


@pytest.mark.parametrize(
    "output",
    [
        [{"id": n, "é": ["日本", {}, [], None, 1.5], "q": '"\n'} for n in range(3000)],
        {"log": "é\n" * 50_000, "after": [[1]]},
        json.loads("[" * 200 + "1," * 40_000 + "1" + "]" * 200),
    ],
    ids=["wide", "long", "deep"],
)
def test_large_json_is_counted_exactly(output):
    assert_cut_from(json.dumps(output, indent=2, ensure_ascii=False), said(output), 16384)


def test_a_failure_shows_its_cause_scalars_recovery_and_issues():
    issues = [{"path": ["owner", 0], "message": "is required"}, {"path": [], "message": "is odd"}]
    details = {"n": 2, "open": True, "token": "t", "nested": {}, "issues": issues}
    failure = Failure("bad", "No.", cause="KeyError", details=details, recovery="Fix it.")
    assert failure_text(failure) == (
        "bad: No. (KeyError; n=2, open=true, token=[REDACTED])\n"
        "Fix it.\nowner.0: is required\nis odd"
    )


def test_a_failure_never_shows_the_approval_request():
    failure = Failure("approval-required", "Ask.", details={"requestId": "r", "expiresAt": 1})
    assert failure_text(failure) == "approval-required: Ask."
