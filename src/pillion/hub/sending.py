"""Sending mail. Sends that arrive together are checked side by side, and stored as one."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Awaitable, Sequence
from typing import NamedTuple

from pillion.errors import Failure
from pillion.hub import backlog, history, inputs, roster
from pillion.hub.call import BACKED, Call, Json
from pillion.hub.presence import STATE
from pillion.hub.store import Mail, Parameters, Posted, Row, Tx, marks
from pillion.rooms.protocol import EVERYONE, NO_WAKE, failure

_MESSAGE = "INSERT INTO messages VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, NULL, ?11, ?12)"
_DELIVERY = "INSERT INTO deliveries VALUES (?1, ?2, ?3, ?4, 0)"
_SEQ = "UPDATE rooms SET seq = ?2 WHERE id = ?1"
_CHARGE = "UPDATE members SET allowance = ?2, allowance_at = ?3, active_at = ?3 WHERE id = ?1"


class Draft(NamedTuple):
    room: str
    sender: str
    account: str
    id: str
    body: bytes
    recipients: Sequence[Row] = ()
    dm: bool = False
    to_room: bool = False
    reply_to: str | None = None
    meta: dict[str, str] | None = None
    kind: str = "text"


class Outbox:
    """New messages, and all that they change, until `store` writes that."""

    def __init__(self, tx: Tx) -> None:
        self._tx = tx
        self._messages: list[Parameters] = []
        self._deliveries: list[Parameters] = []
        self._waiting: dict[tuple[str, str], Parameters] = {}
        self._seqs: dict[str, int] = {}
        self._charges: dict[str, tuple[str, float, int]] = {}
        self._posts: set[Posted] = set()

    def charge(self, call: Call, sender: str, bucket: Row, cost: int) -> None:
        earlier = self._charges.get(sender)
        left = (earlier[1] if earlier else allowance(call, bucket)) - cost
        if left < 0:
            refill = call.settings.send_refill_per_minute
            wait = math.ceil(-left / refill * 60) if refill else 3600
            raise failure(
                "rate_limited", "This member is sending too fast.", retryAfterSeconds=wait
            )
        self._charges[sender] = (sender, left, call.now)

    def add(self, draft: Draft, stored_seq: int, now: int) -> int:
        """The message's seq. `stored_seq` is its room's, as the store has it."""
        room, sender, meta = draft.room, draft.sender, draft.meta
        seq = self._seqs[room] = self._seqs.get(room, stored_seq) + 1
        ids = [member["id"] for member in draft.recipients]
        self._messages.append(
            (
                *(room, seq, draft.id, sender, " ".join(ids), int(draft.dm), int(draft.to_room)),
                *(draft.reply_to, draft.kind, now, None if meta is None else json.dumps(meta)),
                draft.body,
            )
        )
        wakes = not (meta and NO_WAKE.items() <= meta.items())
        for member in ids:
            self._deliveries.append((member, seq, sender, int(wakes)))
            unread, oldest, _, waking = self._waiting.get((member, sender), (0, seq, 0, 0))
            self._waiting[member, sender] = (unread + 1, oldest, seq, seq if wakes else waking)
        readers = None
        if draft.dm:
            readers = (sender, draft.account, *ids, *(each["account"] for each in draft.recipients))
        self._posts.add(Posted(room, readers))
        return seq

    async def store(self) -> None:
        await self._tx.write_all(
            {
                _MESSAGE: self._messages,
                _DELIVERY: self._deliveries,
                backlog.ADD: [pair + counts for pair, counts in self._waiting.items()],
                _SEQ: list(self._seqs.items()),
                _CHARGE: list(self._charges.values()),
            }
        )
        if self._waiting:
            self._tx.emit(Mail([*{member for member, _ in self._waiting}]))
        for post in self._posts:
            self._tx.emit(post)


def allowance(call: Call, member: Row) -> float:
    """What the member's send bucket holds now."""
    minutes = max(0, call.now - member["allowance_at"]) / 60_000
    refilled = member["allowance"] + minutes * call.settings.send_refill_per_minute
    return float(min(refilled, call.settings.send_bucket_size))


async def send(tx: Tx, sends: Sequence[tuple[Call, inputs.Send]]) -> list[Json | Failure]:
    """The answer to each send. None of them has been answered, so any order is a fair one."""
    outbox = Outbox(tx)
    taken: dict[tuple[str, str], tuple[str, Json]] = {}

    async def answer(call: Call, given: inputs.Send) -> Json:
        rows = await _look_up(call, given)
        found, me = rows[0], rows[0]["sender"]
        room = str(call.claims.room)
        if found["known"] and (known := await history.find(tx, room, given.id)):
            _require_own(me, known["sender"])
            told = await roster.by_id(tx, ids := known["recipients"].split())
            return _sent(call, given.id, known["seq"], [told[id] for id in ids])
        draft = await _draft(call, given, rows)
        # From here on nothing waits, so no other send comes between the checks and their effect.
        if earlier := taken.get((room, given.id)):
            _require_own(me, earlier[0])
            return earlier[1]
        outbox.charge(call, me, found, max(1, len(draft.recipients)))
        sent = _sent(call, given.id, outbox.add(draft, found["seq"], call.now), draft.recipients)
        taken[room, given.id] = (me, sent)
        return sent

    answers = await tx.gather([answer(*each) for each in sends])
    await outbox.store()
    return answers


def _look_up(call: Call, given: inputs.Send) -> Awaitable[list[Row]]:
    addresses = () if given.to == EVERYONE else given.to
    return call.as_member(
        _query(None if given.to == EVERYONE else len(addresses)), given.id, *addresses
    )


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
