"""Sending mail. Sends that arrive together are checked side by side, and stored as one."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from pillion.errors import Failure
from pillion.hub import history, inputs, roster
from pillion.hub.call import BACKED, Call, Json
from pillion.hub.outbox import Draft, Outbox
from pillion.hub.presence import STATE
from pillion.hub.store import Row, Tx, marks
from pillion.rooms.protocol import EVERYONE, failure


async def send(tx: Tx, sends: Sequence[tuple[Call, inputs.Send]]) -> list[Json | Failure]:
    """The answer to each send. None of them has been answered, so any order is a fair one."""
    outbox = Outbox(tx)
    accepted: dict[tuple[str, str], tuple[str, Json]] = {}

    async def answer(call: Call, given: inputs.Send) -> Json | Failure:
        try:
            return await _send(call, given, outbox, accepted)
        except Failure as refusal:
            return refusal

    answers = await tx.gather(answer(*each) for each in sends)
    await outbox.store()
    return answers


async def _send(
    call: Call,
    given: inputs.Send,
    outbox: Outbox,
    accepted: dict[tuple[str, str], tuple[str, Json]],
) -> Json:
    """`accepted` has the sender and answer of each message in the outbox, by room and id."""
    addresses = None if given.to == EVERYONE else given.to
    query = _query(None if addresses is None else len(addresses))
    rows = await call.as_member(query, given.id, *addresses or ())
    found, me, room = rows[0], rows[0]["sender"], str(call.claims.room)
    if found["known"] and (known := await history.find(call.tx, room, given.id)):
        _require_own(me, known["sender"])
        told = await roster.by_id(call.tx, ids := known["recipients"].split())
        return _sent(call, given.id, known["seq"], [told[id] for id in ids])
    draft = await _draft(call, given, rows)
    # From here on nothing waits, so no other send comes between a check and its effect.
    if earlier := accepted.get((room, given.id)):
        _require_own(me, earlier[0])
        return earlier[1]
    outbox.charge(call, me, found, max(1, len(draft.recipients)))
    sent = _sent(call, given.id, outbox.add(draft, found["seq"], call.now), draft.recipients)
    accepted[room, given.id] = (me, sent)
    return sent


@functools.cache
def _query(addresses: int | None) -> str:
    """All that most sends need: the sender and its room, beside each member that it names."""
    named = "" if addresses is None else f"AND members.address IN ({marks(range(addresses), 7)})"
    return f"""
        SELECT me.id AS sender, d.id AS device, d.expires_at, d.account AS sender_account,
            me.allowance, me.allowance_at, (SELECT seq FROM rooms WHERE id = ?3) AS seq,
            (SELECT 1 FROM messages WHERE room = ?3 AND id = ?6) AS known,
            members.id, members.room, members.account, members.address, members.host,
            members.joined_seq, members.active_at, members.left_at, {STATE}
        FROM {BACKED} LEFT JOIN members ON members.room = ?3 AND members.left_at IS NULL {named}
        WHERE d.token_hash = ?1 AND d.expires_at > ?2"""


def _require_own(me: str, sender: str) -> None:
    if sender != me:
        raise failure("invalid_input", "Another member has used that message id.")


async def _draft(call: Call, given: inputs.Send, rows: list[Row]) -> Draft:
    room, me, account = str(call.claims.room), rows[0]["sender"], rows[0]["sender_account"]
    body, dm, to_room = given.body.encode(), given.dm, given.to == EVERYONE
    if len(body) > call.settings.body_bytes:
        message = f"The body has {len(body)} bytes, and the limit is {call.settings.body_bytes}."
        raise failure("limit_reached", message)
    if to_room:
        named = sorted(rows, key=lambda member: member["joined_seq"])
    else:
        found = {member["address"]: member for member in rows}
        try:
            named = [found[address] for address in dict.fromkeys(given.to)]
        except KeyError as unknown:
            raise await roster.nobody_at(call, await call.viewer(), unknown.args[0]) from None
    if given.reply_to:
        original = await history.find(call.tx, room, given.reply_to)
        if original is None or not history.readable(original, {me}):
            raise history.no_such_message()
        if dm and not original["dm"] and call.settings.additions:
            raise failure(
                "invalid_input", "A reply to a room message is public, so it cannot be a DM."
            )
        dm = bool(original["dm"])
        named = named if given.to else await _answered(call.tx, original)
    recipients = [member for member in named if member["id"] != me]
    if dm and not recipients:
        raise failure("invalid_input", "A DM needs a recipient who is still in the room.")
    return Draft(
        room, me, account, given.id, body, recipients, dm, to_room, given.reply_to, given.meta
    )


async def _answered(tx: Tx, original: Row) -> list[Row]:
    """Who a reply that names nobody goes to."""
    ids = history.participants(original) if original["dm"] else [original["sender"]]
    members = await roster.by_id(tx, ids)
    return [members[id] for id in ids if members[id]["left_at"] is None]


def _sent(call: Call, id: str, seq: int, recipients: Sequence[Row]) -> Json:
    return {"id": id, "seq": seq, "recipients": [call.presence.of(m, call.now) for m in recipients]}
