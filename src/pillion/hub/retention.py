"""Dropping old mail, a little at a time, so that sends go on meanwhile."""

from __future__ import annotations

import itertools
from functools import partial

from pillion.hub import accounts, backlog, roster
from pillion.hub.call import DAY
from pillion.hub.settings import Settings
from pillion.hub.store import Expiry, Mail, Store, Tx
from pillion.rooms.protocol import now

CHUNK = 200
FOREVER = 2**62


async def sweep(store: Store, settings: Settings) -> None:
    days = settings.retention_days
    cutoff = 0 if days is None else now() - round(days * DAY)
    sql = (
        "SELECT id, code FROM rooms r WHERE (SELECT created_at FROM messages WHERE room = r.id "
        "ORDER BY seq LIMIT 1) < CASE WHEN code IS NULL THEN ?2 ELSE CAST(?1 AS BIGINT) END"
    )
    for room in await store.read(lambda tx: tx.all(sql, cutoff, FOREVER)):
        drop = partial(drop_oldest, room=room["id"], cutoff=cutoff if room["code"] else FOREVER)
        while await store.write(drop, room["id"]):
            pass
    await store.write(partial(_drop_leftovers, cutoff=cutoff))


async def drop_oldest(tx: Tx, room: str, cutoff: int) -> bool:
    """Drop some of a room's messages from before `cutoff`, and say whether more may remain."""
    oldest = await tx.all(
        "SELECT id, seq, sender, recipients, created_at, deleted_at FROM messages "
        "WHERE room = ?1 ORDER BY seq LIMIT ?2",
        *(room, CHUNK),
    )
    if not (old := list(itertools.takewhile(lambda row: row["created_at"] < cutoff, oldest))):
        return False
    last, told = old[-1]["seq"], {id for row in old for id in row["recipients"].split()}
    members = await roster.by_id(tx, told)
    waiting = {id: each["read_seq"] for id, each in members.items() if each["left_at"] is None}
    missed = [
        (row["sender"], 0, row["id"], id, now())
        for row in old
        for id in row["recipients"].split()
        if row["deleted_at"] is None and waiting.get(id, FOREVER) < row["seq"]
    ]
    if missed:
        await tx.write_all({"INSERT INTO expired VALUES (?1, ?2, ?3, ?4, ?5)": missed})
        for sender in {each[0] for each in missed}:
            tx.emit(Expiry(sender))
        for id in (readers := list({each[3] for each in missed})):
            await backlog.trim(tx, id, last)
        tx.emit(Mail(readers))
    for id in told:
        await tx.write("DELETE FROM deliveries WHERE member = ?1 AND seq <= ?2", id, last)
    await tx.write("DELETE FROM messages WHERE room = ?1 AND seq <= ?2", room, last)
    return len(old) == CHUNK


async def _drop_leftovers(tx: Tx, cutoff: int) -> None:
    await accounts.revoke(tx, "expires_at <= ?1", now())
    await tx.write("DELETE FROM attempts WHERE ends_at <= ?1", now())
    # A sender who has been away all this time is still owed the news.
    await tx.write(
        "DELETE FROM expired WHERE (told = 1 AND expired_at < ?1) "
        "OR sender IN (SELECT id FROM members WHERE left_at IS NOT NULL)",
        cutoff,
    )
    await tx.write(
        "DELETE FROM members WHERE left_at < ?1 AND id NOT IN (SELECT member FROM expired) "
        "AND NOT EXISTS (SELECT 1 FROM messages WHERE sender = members.id) "
        "AND NOT EXISTS (SELECT 1 FROM deliveries WHERE member = members.id)",
        cutoff,
    )
