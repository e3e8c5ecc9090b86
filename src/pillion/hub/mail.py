"""Sending, reading and deleting mail."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence

from pillion.hub import backlog, history, inputs, roster
from pillion.hub.call import Call, Json, Viewer
from pillion.hub.store import Changed, Mail, Posted, Row, Tx
from pillion.rooms.protocol import EVERYONE, INBOX_PAGE, NO_WAKE, PULL_HOSTS, failure, fitting

EXPIRED_LISTED = 50


async def send(call: Call, given: inputs.Send) -> Json:
    """Other members' sends may run between its statements, so it rewrites nothing of theirs."""
    tx, me = call.tx, await call.member(given.id)
    if me["known"] and (known := await history.find(tx, me["room"], given.id)):
        if known["sender"] != me["id"]:
            raise failure("invalid_input", "Another member has used that message id.")
        told = await roster.by_id(tx, ids := known["recipients"].split())
        return _sent(call, given.id, known["seq"], [told[id] for id in ids])

    body = given.body.encode()
    if len(body) > call.settings.body_bytes:
        message = f"The body has {len(body)} bytes, and the limit is {call.settings.body_bytes}."
        raise failure("limit_reached", message)
    named, dm = await _named(call, me, given.to), given.dm
    if given.reply_to:
        original = await _original(call, me, given)
        dm = bool(original["dm"])
        named = named if given.to else await _answered(tx, original)
    recipients = list({each["id"]: each for each in named if each["id"] != me["id"]}.values())
    if dm and not recipients:
        raise failure("invalid_input", "A DM needs a recipient who is still in the room.")
    await _charge(call, me, max(1, len(recipients)))
    seq = await next_seq(tx, me["room"])
    await store(
        *(call, me, seq, given.id, body),
        recipients=recipients,
        dm=dm,
        to_room=given.to == EVERYONE,
        reply_to=given.reply_to,
        meta=given.meta,
    )
    return _sent(call, given.id, seq, recipients)


async def _named(call: Call, me: Row, to: Sequence[str]) -> list[Row]:
    if to == EVERYONE:
        return await roster.present(call.tx, me["room"])
    named = []
    for address in to:
        if (member := await roster.at_address(call.tx, me["room"], address)) is None:
            raise await roster.nobody_at(call, Viewer(me["room"], me["account"], me), address)
        named.append(member)
    return named


async def _original(call: Call, me: Row, given: inputs.Send) -> Row:
    original = await history.find(call.tx, me["room"], str(given.reply_to))
    if original is None or not history.readable(original, {me["id"]}):
        raise history.no_such_message()
    if given.dm and not original["dm"] and call.settings.additions:
        raise failure("invalid_input", "A reply to a room message is public, so it cannot be a DM.")
    return original


async def _answered(tx: Tx, original: Row) -> list[Row]:
    """Who a reply that names nobody goes to."""
    ids = history.participants(original) if original["dm"] else [original["sender"]]
    members = await roster.by_id(tx, ids)
    return [members[id] for id in ids if members[id]["left_at"] is None]


def allowance(call: Call, member: Row) -> float:
    """What the member's send bucket holds now."""
    minutes = max(0, call.now - member["allowance_at"]) / 60_000
    refilled = member["allowance"] + minutes * call.settings.send_refill_per_minute
    return float(min(refilled, call.settings.send_bucket_size))


async def _charge(call: Call, me: Row, cost: int) -> None:
    left = allowance(call, me) - cost
    if left < 0:
        refill = call.settings.send_refill_per_minute
        wait = math.ceil(-left / refill * 60) if refill else 3600
        raise failure("rate_limited", "This member is sending too fast.", retryAfterSeconds=wait)
    sql = "UPDATE members SET allowance = ?2, allowance_at = ?3, active_at = ?3 WHERE id = ?1"
    await call.tx.write(sql, me["id"], left, call.now)


async def next_seq(tx: Tx, room: str) -> int:
    [row] = await tx.write("UPDATE rooms SET seq = seq + 1 WHERE id = ?1 RETURNING seq", room)
    return int(row[0])


async def store(
    call: Call,
    sender: Row,
    seq: int,
    id: str,
    body: bytes,
    *,
    kind: str = "text",
    recipients: Sequence[Row] = (),
    dm: bool = False,
    to_room: bool = False,
    reply_to: str | None = None,
    meta: dict[str, str] | None = None,
) -> None:
    tx, ids = call.tx, [member["id"] for member in recipients]
    await tx.write(
        "INSERT INTO messages VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, NULL, ?11, ?12)",
        *(sender["room"], seq, id, sender["id"], " ".join(ids), int(dm), int(to_room)),
        *(reply_to, kind, call.now, None if meta is None else json.dumps(meta), body),
    )
    wakes = not (meta and NO_WAKE.items() <= meta.items())
    for member in ids:
        await backlog.add(tx, member, seq, sender["id"], wakes)
        tx.emit(Mail(member))
    readers = None
    if dm:
        readers = tuple(each[key] for each in (sender, *recipients) for key in ("id", "account"))
    tx.emit(Posted(sender["room"], readers))


def _sent(call: Call, id: str, seq: int, recipients: list[Row]) -> Json:
    return {"id": id, "seq": seq, "recipients": [call.presence.of(m, call.now) for m in recipients]}


async def inbox(call: Call, given: inputs.Inbox) -> Json:
    tx, me = call.tx, await call.member()
    read_seq = me["read_seq"]
    start, end = (me["earlier_read_seq"], read_seq) if given.replay else (read_seq, history.NEWEST)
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
    [newest] = await call.tx.all("SELECT max(seq) FROM messages WHERE room = ?1", me["room"])
    call.presence.active_at[me["room"], me["id"]] = call.now
    return {"readSeq": await _advance(call.tx, me, min(given.up_to, newest[0] or 0))}


async def _advance(tx: Tx, me: Row, seq: int) -> int:
    if seq <= me["read_seq"]:
        return int(me["read_seq"])
    sql = "UPDATE members SET earlier_read_seq = read_seq, read_seq = ?2 WHERE id = ?1"
    await tx.write(sql, me["id"], seq)
    await backlog.trim(tx, me["id"], seq)
    tx.emit(Changed(me["room"]))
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
    for member in message["recipients"].split():
        await backlog.withdraw(tx, member, message["seq"], message["sender"])
        tx.emit(Mail(member))
    tx.emit(Changed(viewer.room))
    return {}
