"""A running summary of each member's unread mail, by sender.

With it, a notice costs the same whether one message waits or a million.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from pillion.hub.store import Tx


class Waiting(NamedTuple):
    sender: str
    address: str
    unread: int
    oldest: int
    newest: int
    newest_waking: int


ADD = (
    "INSERT INTO backlog VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (member, sender) DO UPDATE "
    "SET unread = backlog.unread + excluded.unread, newest = excluded.newest, newest_waking = "
    "coalesce(nullif(excluded.newest_waking, 0), backlog.newest_waking)"
)
"""Takes a member, a sender, and the last four fields of `Waiting` for some new mail."""


_MAIL = "FROM deliveries WHERE member = ?1 AND sender = b.sender AND deleted = 0"
_PAST = f"""
    SELECT b.sender, m.address,
        b.unread - CASE WHEN b.oldest > ?2 THEN 0
            ELSE (SELECT count(*) {_MAIL} AND seq BETWEEN b.oldest AND ?2) END,
        CASE WHEN b.oldest > ?2 THEN b.oldest
            ELSE (SELECT seq {_MAIL} AND seq > ?2 ORDER BY seq LIMIT 1) END AS first_seq,
        b.newest, CASE WHEN b.newest_waking > ?2 THEN b.newest_waking ELSE 0 END
    FROM backlog b JOIN members m ON m.id = b.sender
    WHERE b.member = ?1 AND b.newest > ?2"""


async def past(tx: Tx, member: str, seq: int = 0) -> list[Waiting]:
    """The unread mail beyond `seq`, with the sender of the oldest first."""
    return [
        Waiting._make(row[:6]) for row in await tx.all(f"{_PAST} ORDER BY first_seq", member, seq)
    ]


async def summary(tx: Tx, member: str, seq: int, additions: bool) -> dict[str, Any] | None:
    """The protocol's `Unread`, for the mail beyond `seq`."""
    if not (waiting := await past(tx, member, seq)):
        return None
    unread = {
        "unread": sum(each.unread for each in waiting),
        "upTo": max(each.newest for each in waiting),
        "from": list(dict.fromkeys(each.address for each in waiting)),
    }
    if additions:
        unread["wakeUpTo"] = max(each.newest_waking for each in waiting)
    return unread


async def trim(tx: Tx, member: str, seq: int) -> None:
    """Mail up to `seq` no longer waits. Call this while its deliveries still exist."""
    partly = await tx.all(f"{_PAST} AND b.oldest <= ?2", member, seq)
    await tx.write("DELETE FROM backlog WHERE member = ?1 AND oldest <= ?2", member, seq)
    if partly:
        await tx.write_all({ADD: [(member, row[0], *row[2:6]) for row in partly]})


async def withdraw(tx: Tx, member: str, seq: int, sender: str) -> None:
    """A deleted message no longer waits."""
    await tx.write("UPDATE deliveries SET deleted = 1 WHERE member = ?1 AND seq = ?2", member, seq)
    sql = "DELETE FROM backlog WHERE member = ?1 AND sender = ?2 AND oldest <= ?3 RETURNING oldest"
    for stale in await tx.write(sql, member, sender, seq):
        await tx.write(
            "INSERT INTO backlog SELECT member, sender, count(*), min(seq), max(seq), "
            "max(seq * wakes) FROM deliveries WHERE member = ?1 AND sender = ?2 AND deleted = 0 "
            "AND seq >= ?3 GROUP BY member, sender",
            *(member, sender, stale[0]),
        )
