import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pillion import UsageError
from pillion.messages import AssistantMessage, UserMessage
from pillion.sessions import Session, find, folder_for, listings, usage

FROM_PI = Path(__file__).with_name("pi-session.jsonl")


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(FROM_PI, tmp_path))


def say(session, text):
    return session.append_message(UserMessage(content=text))


def test_a_file_whose_lines_end_in_cr_is_not_taken_for_an_unused_one(path, tmp_path):
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r"))
    with pytest.raises(UsageError, match="LF or CRLF"):
        Session.open(path, tmp_path)


def test_a_session_of_pis_opens_with_its_context_name_and_tree(path):
    session = Session.open(path)
    roles = "system compactionSummary user assistant system user assistant"
    assert [item.message.role for item in session.context()] == roles.split()
    assert (session.leaf_id, session.name, session.damaged) == ("e6593056", "Bridge facts", [])
    (node,) = session.tree()
    while len(node["children"]) == 1:
        node = node["children"][0]
    assert [child["entry"]["id"] for child in node["children"]] == ["8af0088f", "ee57ae68"]
    assert path.read_bytes() == FROM_PI.read_bytes()


def test_a_bom_crlf_and_blank_lines_change_nothing(path):
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())
    session = Session.open(path)
    assert (session.entries, session.damaged) == (Session.open(FROM_PI).entries, [])
    say(session, "more")
    assert Session.open(path).entries == session.entries


def test_a_tear_at_any_byte_keeps_all_before_it_and_all_that_is_added(path):
    whole = FROM_PI.read_bytes()
    for size in [*range(200), *range(200, len(whole), 61)]:
        path.write_bytes(whole[:size])
        complete = whole[: size + 1].count(b"\n") - 1
        session = Session.open(path, path.parent)
        assert len(session.entries) == max(complete, 0)
        say(session, "after")
        assert Session.open(path).branch() == session.branch()


def test_a_damaged_line_in_the_middle_is_named_and_cuts_nothing_off(path):
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([*lines[:7], b"\0\0\0\n", *lines[8:]]))
    session = Session.open(path)
    assert session.damaged == [8]
    assert session.branch()[0]["type"] == "model_change"


def test_unknown_entries_and_fields_survive_a_fork(path, tmp_path):
    session = Session.open(path)
    session.append("hologram", depth={"x": None})
    blocks = [{"type": "video", "url": "v"}, {"type": "text", "text": "look", "mood": 1}]
    session.append("message", message={"role": "user", "content": blocks, "timestamp": None})
    fork = session.fork(session.leaf_id, tmp_path, tmp_path / "forks")
    fork.save()
    fork = Session.open(fork.path)
    assert fork.entries[:-1] == session.branch()
    assert fork.labels()["46ed18d9"]["label"] == "start"  # it was set on another branch
    assert fork.header["parentSession"] == str(path)
    assert fork.context()[-1].message.text == "look"


@pytest.mark.parametrize("parent", [1, ["1"], {"id": "1"}])
def test_a_parent_that_is_no_id_counts_as_lost(path, parent):
    entries = [{"type": "custom", "id": "1", "parentId": None}]
    entries.append({"type": "custom", "id": "2", "parentId": parent})
    path.write_text(path.read_text() + "".join(f"{json.dumps(entry)}\n" for entry in entries))
    session = Session.open(path)
    assert [entry["id"] for entry in session.path_to("2")] == ["1", "2"]


@pytest.mark.parametrize("count", [-1, 10**400, "many"], ids=["negative", "vast", "text"])
def test_a_senseless_count_of_tokens_is_ignored(path, count):
    session = Session.open(path)
    before = usage.spent(session.entries)
    used = {"input": count, "totalTokens": count, "cost": {"total": count}}
    session.append("message", message={"role": "assistant", "content": [], "usage": used})
    assert usage.spent(session.entries) == before
    assert 0 < usage.context_tokens(session) < 10_000


def test_only_strict_json_is_written(path):
    session = Session.open(path)
    session.append("custom", data=[float("nan"), float("inf"), "a\u2028b\n"])
    say(session, "half \ud83d")
    *_, custom, message = (
        json.loads(line.decode(), parse_constant=pytest.fail)
        for line in path.read_bytes().splitlines()
    )
    assert custom["data"] == [None, None, "a\u2028b\n"]
    assert message["message"]["content"] == "half \ufffd"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("Dear diary\n", "not a session"),
        ('{"name": "package"}\n', "not a session"),
        ('{"type":"session","id":"a","version":2}\n', "Open it once in Pi"),
        ('{"type":"session","id":"a","version":4}\n', "Upgrade Pillion"),
    ],
)
def test_another_kind_of_file_is_refused_untouched(path, text, problem):
    path.write_text(text)
    with pytest.raises(UsageError, match=problem):
        Session.open(path, path.parent)
    assert path.read_text() == text


def test_an_entry_that_cannot_be_written_is_not_kept(tmp_path):
    (tmp_path / "file").touch()
    session = Session.create(tmp_path, tmp_path / "file" / "sessions")
    with pytest.raises(UsageError, match="Cannot write"):
        say(session, "hello")
    assert (session.entries, session.leaf_id) == ([], None)


def test_a_file_that_is_deleted_while_in_use_is_written_again(path):
    session = Session.open(path)
    path.unlink()
    say(session, "still here")
    assert Session.open(path).entries == session.entries


WRITER = """
import sys
from pathlib import Path
from pillion.sessions import Session

session = Session.open(Path(sys.argv[1]))
print(flush=True)
input()
for n in range(300):
    session.append("custom", customType=sys.argv[2], data="x" * (n * 397 % 70_000))
    if sys.argv[2] == "tearing":
        with session.path.open("ab") as file:
            file.write(b'{"type":"cus')
print(session.leaf_id)
"""


def test_two_writers_make_two_whole_branches_even_if_one_tears_lines(path):
    names, pipe = ("steady", "tearing"), subprocess.PIPE
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, path, name], stdin=pipe, stdout=pipe)
        for name in names
    ]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    leaves = [writer.communicate()[0].decode().strip() for writer in writers]
    session = Session.open(path)
    for name, leaf in zip(names, leaves, strict=True):
        assert [entry["customType"] for entry in session.path_to(leaf)[-300:]] == [name] * 300


def test_sessions_are_found_by_project_and_by_the_start_of_an_id(tmp_path):
    one, other = tmp_path / "a" / "b", tmp_path / "a-b"
    folder = folder_for(one)
    assert folder == folder_for(other)
    ours, theirs, silent = (
        Session.create(cwd, folder, id=id) for cwd, id in [(one, "ab1"), (other, "ab2"), (one, "c")]
    )
    say(ours, "first")
    ours.append_message(AssistantMessage(stop_reason="stop"))
    ours.append("session_info", name="Named")
    say(theirs, "second")
    silent.append("custom", customType="state")
    (listing,) = listings(folder, one)
    assert (listing.path, listing.first_prompt, listing.name) == (ours.path, "first", "Named")
    assert find("ab2", tmp_path) == theirs.path
    with pytest.raises(UsageError, match="2 sessions"):
        find("ab", folder)


def test_the_example_in_the_docs_runs(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/sessions.md").read_text()
    example = page.partition("```python\n")[2].partition("```")[0]
    monkeypatch.chdir(tmp_path)
    exec(example, {})
    assert capsys.readouterr().out == "".join(example.split("\n# ", 1)[1].split("# "))
