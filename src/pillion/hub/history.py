"""Who may read which message, and the ways of reading: pages, search and threads."""

from __future__ import annotations

import json
from collections.abc import Set

from pillion.errors import Failure
from pillion.hub import inputs, roster
from pillion.hub.call import Call, Json, Viewer
from pillion.hub.store import Row, Tx, marks
from pillion.rooms.protocol import HISTORY_PAGE, failure, fitting, matches

NEWEST = 2**62
# One search request reads no more than this, so that it cannot hold up other people's mail.
SEARCH_MESSAGES = 2000
SEARCH_BYTES = 2 * 2**20

_BODIES = "SELECT seq, body FROM messages WHERE room = ?1 AND seq < ?2 ORDER BY seq DESC LIMIT ?3"
_SIZE = f"SELECT coalesce(sum(length(body)), 0) FROM ({_BODIES}) AS step"


async def find(tx: Tx, room: str, id: str) -> Row | None:
    return await tx.one("SELECT * FROM messages WHERE room = ?1 AND id = ?2", room, id)


def no_such_message() -> Failure:
    return failure("no_such_message", "No message that you can read has that id.")


def participants(message: Row) -> list[str]:
    return [message["sender"], *message["recipients"].split()]


def readable(message: Row, members: Set[str]) -> bool:
    return not message["dm"] or not members.isdisjoint(participants(message))


async def _eyes(tx: Tx, viewer: Viewer) -> set[str]:
    """The members whose DMs a viewer may read."""
    if viewer.me:
        return {viewer.me}
    sql = "SELECT id FROM members WHERE account = ?1 AND room = ?2"
    return {row[0] for row in await tx.all(sql, viewer.account, viewer.room)}


async def _correspondents(tx: Tx, viewer: Viewer, after: int, before: int) -> set[str]:
    """Those of `_eyes` whose mail can be on a page. Each visit of a script leaves a member."""
    if viewer.me:
        return {viewer.me}
    newest = "(SELECT max(seq) FROM {} = m.id AND seq > ?3 AND seq < ?4)"
    rows = await tx.all(
        f"SELECT id, {newest.format('messages WHERE sender')}, "
        f"{newest.format('deliveries WHERE member')} FROM members m "
        "WHERE account = ?1 AND room = ?2 AND joined_seq < ?4",
        *(viewer.account, viewer.room, after, before),
    )
    ends = {row[0]: end for row in rows if (end := max(row[1] or 0, row[2] or 0))}
    reached = set(sorted(set(ends.values()))[-HISTORY_PAGE - 1 :])
    return {id for id, end in ends.items() if end in reached}


async def history(call: Call, given: inputs.History) -> Json:
    return await page(call, await call.viewer(), given)


async def page(call: Call, viewer: Viewer, given: inputs.History) -> Json:
    # Each source is the end of one index, so other people's DMs are never scanned.
    tx, sources = call.tx, []
    before = NEWEST if given.before is None else given.before
    if given.view != "correspondence":
        sources.append(("messages WHERE room = ?1 AND dm = 0", viewer.room))
    if given.view != "room":
        for member in await _correspondents(tx, viewer, given.after, before):
            sources.append(("messages WHERE sender = ?1", member))
            sources.append(("deliveries WHERE member = ?1", member))
    newest = "SELECT seq FROM {} AND seq > ?2 AND seq < ?3 ORDER BY seq DESC LIMIT ?4"
    ends = await tx.gather(
        tx.all(newest.format(source), key, given.after, before, HISTORY_PAGE + 1)
        for source, key in sources
    )
    found = {row[0] for rows in ends for row in rows}
    rows = await _newest_first(tx, viewer.room, sorted(found)[-HISTORY_PAGE:])
    rows = rows[: fitting([len(row["body"]) for row in rows], given.max_bytes)]
    return {
        "messages": await describe(call, viewer, rows[::-1], receipts=given.receipts),
        "nextBefore": rows[-1]["seq"] if 0 < len(rows) < len(found) else None,
    }


async def search(call: Call, given: inputs.Search) -> Json:
    tx, viewer = call.tx, await call.viewer()
    eyes, found = await _eyes(tx, viewer), list[Row]()
    before = NEWEST if given.before is None else given.before
    step, messages_left, bytes_left = 100, SEARCH_MESSAGES, SEARCH_BYTES
    while before and len(found) < HISTORY_PAGE and (step := min(step, messages_left)):
        [size] = await tx.all(_SIZE, viewer.room, before, step)
        if size[0] > bytes_left:
            step //= 2
            continue
        rows = await tx.all(_BODIES, viewer.room, before, step)
        before = rows[-1][0] if len(rows) == step else 0
        messages_left, bytes_left = messages_left - step, bytes_left - size[0]
        if matches(given.query, b" ".join([row[1] for row in rows]).decode()):  # most do not
            seqs = [row[0] for row in rows if matches(given.query, row[1].decode())]
            found += [r for r in await _newest_first(tx, viewer.room, seqs) if readable(r, eyes)]
    if len(found) > HISTORY_PAGE:
        found, before = found[:HISTORY_PAGE], found[HISTORY_PAGE - 1]["seq"]
    messages = await describe(call, viewer, found[::-1], receipts=True)
    return {"messages": messages, "nextBefore": before or None}


async def _newest_first(tx: Tx, room: str, seqs: list[int]) -> list[Row]:
    sql = f"SELECT * FROM messages WHERE room = ?1 AND seq IN ({marks(seqs, 2)}) ORDER BY seq DESC"
    return await tx.all(sql, room, *seqs)


async def thread(call: Call, given: inputs.OneMessage) -> Json:
    viewer = await call.viewer()
    eyes, first = await _eyes(call.tx, viewer), await find(call.tx, viewer.room, given.id)
    if first is None or not readable(first, eyes):
        raise no_such_message()
    rows, reached = list[Row](), [first]
    while reached and len(rows) < HISTORY_PAGE:
        rows.append(message := reached.pop(0))
        sql = "SELECT * FROM messages WHERE room = ?1 AND reply_to = ?2 ORDER BY seq LIMIT ?3"
        replies = await call.tx.all(sql, viewer.room, message["id"], HISTORY_PAGE)
        reached += [reply for reply in replies if readable(reply, eyes)]
        reached = sorted(reached, key=lambda row: row["seq"])[:HISTORY_PAGE]
    return {"messages": await describe(call, viewer, rows, receipts=True), "nextBefore": None}


async def describe(
    call: Call, viewer: Viewer, rows: list[Row], *, receipts: bool = False
) -> list[Json]:
    """Messages as the protocol has them. Addresses are today's, so they follow renames."""
    members = await roster.by_id(call.tx, (id for row in rows for id in participants(row)))
    me = viewer.me
    tracked = {row["id"] for row in rows if me is None or (receipts and row["sender"] == me)}
    replied = await _replied(call.tx, viewer, tracked) if tracked else set()
    messages = []
    for row in rows:
        sender, told = members[row["sender"]], [members[id] for id in row["recipients"].split()]
        message = {
            "id": row["id"],
            "seq": row["seq"],
            "from": sender["address"],
            "fromHost": sender["host"],
            "visibility": "dm" if row["dm"] else "room",
            "to": [member["address"] for member in told],
            "toRoom": bool(row["to_room"]),
            "kind": row["kind"],
            "body": row["body"].decode(),
            "createdAt": row["created_at"],
        }
        if row["reply_to"] is not None:
            message["replyTo"] = row["reply_to"]
        if row["meta"] is not None:
            message["meta"] = json.loads(row["meta"])
        if row["deleted_at"] is not None:
            message["deletedAt"] = row["deleted_at"]
        if me is None:
            message["owned"] = sender["account"] == viewer.account
        if row["id"] in tracked:
            message["recipients"] = [_receipt(row, member, replied) for member in told]
        messages.append(message)
    return messages


async def _replied(tx: Tx, viewer: Viewer, ids: set[str]) -> set[tuple[str, str]]:
    """Each message with a member who answered it, where the viewer can read the answer."""
    replies = await tx.all(
        "SELECT DISTINCT reply_to, sender, dm, recipients FROM messages "
        f"WHERE room = ?1 AND reply_to IN ({marks(ids, 2)})",
        *(viewer.room, *ids),
    )
    eyes = await _eyes(tx, viewer)
    return {(reply["reply_to"], reply["sender"]) for reply in replies if readable(reply, eyes)}


def _receipt(message: Row, member: Row, replied: set[tuple[str, str]]) -> Json:
    if (message["id"], member["id"]) in replied:
        state = "replied"
    elif member["read_seq"] >= message["seq"]:
        state = "read"
    else:
        state = "unread" if member["left_at"] is None else "left"
    return {"address": member["address"], "state": state}
