"""Storing new messages: a few rows for each, in one write for all."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import NamedTuple

from pillion.hub import backlog
from pillion.hub.call import Call
from pillion.hub.store import Mail, Parameters, Posted, Row, Tx
from pillion.rooms.protocol import NO_WAKE, failure

_MESSAGE = "INSERT INTO messages VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13)"
_DELIVERY = "INSERT INTO deliveries VALUES (?1, ?2, ?3, ?4, ?5)"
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
        """Take from a sender's allowance, or refuse. `bucket` has it as the store does."""
        if cost > (most := call.settings.send_bucket_size) and call.settings.additions:
            message = f"A send can have {most} recipients on this Hub, and this one has {cost}."
            raise failure("limit_reached", message)  # no wait would help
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
        heading = (room, seq, draft.id, sender, " ".join(ids), int(draft.dm), int(draft.to_room))
        text = None if meta is None else json.dumps(meta)
        self._messages.append((*heading, draft.reply_to, draft.kind, now, None, text, draft.body))
        wakes = not (meta and NO_WAKE.items() <= meta.items())
        for member in ids:
            self._deliveries.append((member, seq, sender, int(wakes), 0))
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
