"""Session files. Whatever one holds, it is refused with a reason or it can be used and added to."""

import json
import tempfile
from pathlib import Path

from pillion.errors import UsageError
from pillion.hosts.native.modes.json_events import encode_tree
from pillion.messages import UserMessage
from pillion.models.history import Reader, clean, split
from pillion.operations.values import encode
from pillion.sessions import Session, compaction, context, listings, usage

HEADER = b'{"type":"session","version":3,"id":"s","cwd":"/"}\n'
CALL = {"type": "toolCall", "id": "c", "name": "read", "arguments": {"path": "a"}}
USED = {"input": 1, "totalTokens": 2, "cost": {"total": 0.5}}
ENTRIES = [
    {"message": {"role": "system", "content": "", "sections": {"a": "b"}, "toolsAdded": [CALL]}},
    {"message": {"role": "user", "content": [{"type": "text", "text": "Hi"}]}},
    {"message": {"role": "assistant", "content": [CALL], "stopReason": "toolUse", "usage": USED}},
    {"message": {"role": "toolResult", "toolCallId": "c", "toolName": "read", "content": []}},
    {"message": {"role": "bashExecution", "command": "ls", "output": "a", "exitCode": 1}},
    {"type": "custom_message", "customType": "a", "content": "b", "timestamp": "2026-01-01"},
    {"type": "context_edit", "targetId": "1", "replacement": {"content": "b"}},
    {"type": "compaction", "summary": "s", "firstKeptEntryId": "1", "systemMessage": {}},
    {"type": "branch_summary", "summary": "s", "fromId": "0"},
    {"type": "label", "targetId": "0", "label": "a"},
    {"type": "session_info", "name": "a"},
    {"type": "thinking_level_change", "thinkingLevel": "high"},
]
ODD = [None, True, 1, -1, 10**400, 1e308, "", "0", "\ud83d", "0001-01-01", [], [[]], {}, {"a": []}]


def _file(entries: list[dict]) -> bytes:
    return b"".join(
        json.dumps({"type": "message", "id": str(n), "parentId": str(n - 1)} | entry).encode()
        + b"\n"
        for n, entry in enumerate(entries)
    )


def _with_odd_values(value):
    """Each way to put a value of the wrong kind at one place, which changing bytes seldom does."""
    places = value if isinstance(value, dict) else range(len(value))
    for place in places:
        inner = _with_odd_values(value[place]) if isinstance(value[place], dict | list) else ()
        for odd in [*ODD, *inner]:
            changed = value.copy()
            changed[place] = odd
            yield changed


SEEDS = [_file(ENTRIES), _file(ENTRIES[:5]).replace(b"0.5", b"1e999")] + [
    _file([*ENTRIES[:2], odd])
    for entry in ENTRIES
    for odd in _with_odd_values({"type": "message", "id": "2", "parentId": "1"} | entry)
]
_folder = tempfile.TemporaryDirectory()


def check(data: bytes) -> None:
    path = Path(_folder.name, "s.jsonl")
    written = data if data.startswith(b'{"type":"session"') else HEADER + data
    path.write_bytes(written)
    for listing in listings(path.parent):
        f"{listing.first_prompt} {listing.name}".encode()
    try:
        session = Session.open(path)
    except UsageError:
        assert not written.startswith(HEADER)
        return
    assert path.read_bytes() == written
    _use(session)

    before = [item.wire for item in session.context()]
    added = session.append_message(UserMessage(content="More."))
    again = Session.open(path)
    assert path.read_bytes().startswith(written)
    assert encode(again.branch()) == encode(session.branch())
    assert encode([item.wire for item in again.context()]) == encode([*before, added["message"]])
    fork = again.fork(again.leaf_id, path.parent, None)
    assert [item.wire for item in fork.context()] == [item.wire for item in again.context()]


def _use(session: Session) -> None:
    """All that opening it, asking a model and compacting do."""
    items = session.context()
    messages = context.for_model(item.message for item in items)
    for group in split(messages)[1]:
        clean(group, Reader("api", "provider", "model", True), set())
    for message in messages:
        encode(message.to_wire())
    context.selection(session.branch())
    assert usage.context_tokens(session) >= 0
    encode(usage.spent(session.entries).to_wire())
    if cut := compaction.find_cut(session, 1):
        assert cut.first_kept_id in session.by_id
    assert encode_tree(session.tree()).count(b'"children":[') >= len(session.entries)
