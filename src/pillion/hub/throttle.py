"""Counting attempts in the store, so that a limit holds whichever node is asked."""

from __future__ import annotations

import math

from pillion.hub.store import Tx
from pillion.rooms.protocol import failure, now


async def check(tx: Tx, key: str, most: int, message: str) -> None:
    """Refuse with `rate_limited` if `most` attempts have been counted."""
    sql = "SELECT ends_at FROM attempts WHERE name = ?1 AND made >= ?2 AND ends_at > ?3"
    if spent := await tx.one(sql, key, most, at := now()):
        raise failure("rate_limited", message, retryAfterSeconds=math.ceil((spent[0] - at) / 1000))


async def count(tx: Tx, key: str, seconds: float) -> None:
    """Count an attempt. The count is forgotten `seconds` after its first."""
    await tx.write("DELETE FROM attempts WHERE name = ?1 AND ends_at <= ?2", key, now())
    await tx.write(
        "INSERT INTO attempts VALUES (?1, 1, ?2) "
        "ON CONFLICT (name) DO UPDATE SET made = attempts.made + 1",
        *(key, now() + round(seconds * 1000)),
    )


async def refund(tx: Tx, key: str) -> None:
    """Take back one attempt, which turned out to be right."""
    await tx.write("UPDATE attempts SET made = made - 1 WHERE name = ?1 AND made > 0", key)
