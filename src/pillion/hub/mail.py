"""Reading and deleting mail."""

from __future__ import annotations

from pillion.hub import backlog, history, inputs
from pillion.hub.call import Call, Json, Viewer
from pillion.hub.store import Changed, Mail, Read, Row, Tx
from pillion.rooms.protocol import INBOX_PAGE, PULL_HOSTS, failure, fitting

EXPIRED_LISTED = 50


async def inbox(call: Call, given: inputs.Inbox) -> Json:
    tx, me = call.tx, await call.member()
    start, end = me["read_seq"], given.until or history.NEWEST
    if given.replay:
        start, end = me["earlier_read_seq"], start
    rows = await tx.all(
        "SELECT m.* FROM deliveries d CROSS JOIN messages m WHERE d.member = ?1 AND d.deleted = 0 "
        "AND d.seq > ?2 AND d.seq <= ?3 AND m.room = ?4 AND m.seq = d.seq ORDER BY d.seq LIMIT ?5",
        *(me["id"], max(start, given.after), end, me["room"], INBOX_PAGE),
    )
    rows = rows[: fitting([len(row["body"]) for row in rows], given.max_bytes)]
    up_to, additions = rows[-1]["seq"] if rows else 0, call.settings.additions
    result = {
        "messages": await history.describe(call, Viewer(me["room"], me["account"], me), rows),
        "upTo": up_to,
        "remaining": await backlog.summary(tx, me["id"], max(up_to, given.after), additions),
    }
    if me["host"] in PULL_HOSTS and not given.peek:
        await _advance(tx, me, up_to)
    if given.peek:
        result["joinedSeq"] = me["joined_seq"]
    if additions and (expired := await _tell_expired(tx, me["id"])):
        result["expired"] = expired
    call.presence.active_at[me["room"], me["id"]] = call.now
    return result


async def _tell_expired(tx: Tx, sender: str) -> list[Json]:
    rows = await tx.all(
        "SELECT e.message, m.address FROM expired e JOIN members m ON m.id = e.member "
        "WHERE e.sender = ?1 AND e.told = 0 LIMIT ?2",
        *(sender, EXPIRED_LISTED),
    )
    if rows:
        await tx.write("UPDATE expired SET told = 1 WHERE sender = ?1 AND told = 0", sender)
    unread_by: dict[str, list[str]] = {}
    for row in rows:
        unread_by.setdefault(row["message"], []).append(row["address"])
    return [{"id": id, "to": addresses} for id, addresses in unread_by.items()]


async def read(call: Call, given: inputs.Read) -> Json:
    me = await call.member()
    if given.joined_seq not in (None, me["joined_seq"]):
        message = "This conversation has become another member since it read that mail."
        raise failure("invalid_input", message)
    [newest] = await call.tx.all("SELECT max(seq) FROM messages WHERE room = ?1", me["room"])
    call.presence.active_at[me["room"], me["id"]] = call.now
    return {"readSeq": await _advance(call.tx, me, min(given.up_to, newest[0] or 0))}


async def _advance(tx: Tx, me: Row, seq: int) -> int:
    if seq <= me["read_seq"]:
        return int(me["read_seq"])
    sql = "UPDATE members SET earlier_read_seq = read_seq, read_seq = ?2 WHERE id = ?1"
    await tx.write(sql, me["id"], seq)
    await backlog.trim(tx, me["id"], seq)
    tx.emit(Read(me["room"], me["id"], me["read_seq"], seq))
    return seq


async def delete_message(call: Call, given: inputs.OneMessage) -> Json:
    tx, viewer = call.tx, await call.viewer()
    message = await history.find(tx, viewer.room, given.id)
    sql = "SELECT 1 FROM members WHERE id = ?1 AND account = ?2"
    if message is None or not await tx.one(sql, message["sender"], viewer.account):
        raise failure("no_such_message", "This account has sent no message with that id.")
    if message["deleted_at"] is not None:
        return {}
    await tx.write(
        "UPDATE messages SET body = ?3, meta = NULL, deleted_at = ?4 WHERE room = ?1 AND seq = ?2",
        *(viewer.room, message["seq"], b"", call.now),
    )
    if message["kind"] == "intro":
        await tx.write("UPDATE members SET intro = '' WHERE id = ?1", message["sender"])
    for member in (told := message["recipients"].split()):
        await backlog.withdraw(tx, member, message["seq"], message["sender"])
    tx.emit(Mail(told))
    tx.emit(Changed(viewer.room))
    return {}
