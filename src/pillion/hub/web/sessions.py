"""Browser sessions. Each is one of its account's devices, and lapses or is revoked like them."""

from __future__ import annotations

import secrets
from typing import NamedTuple

from pillion.hub import accounts
from pillion.hub.call import digest
from pillion.hub.store import Tx
from pillion.rooms.protocol import failure, now

# The first that a User-Agent holds wins, since each browser also names those it descends from.
_BROWSERS = {"Edg": "Edge", "Firefox": "Firefox", "Chrome": "Chrome", "Safari": "Safari"}
_SYSTEMS = {
    "Android": "Android",
    "iPhone": "iPhone",
    "iPad": "iPad",
    "Windows": "Windows",
    "Mac": "macOS",
    "Linux": "Linux",
}


class Person(NamedTuple):
    device: str
    account: str
    handle: str
    admin: bool


async def begin(tx: Tx, account: str, user_agent: str) -> str:
    """The value of a new session's cookie."""
    if not await tx.one("SELECT 1 FROM accounts WHERE id = ?1 AND disabled_at IS NULL", account):
        raise failure("forbidden", "This account is disabled.", recovery="Ask an administrator.")
    browser = next((name for mark, name in _BROWSERS.items() if mark in user_agent), "A browser")
    system = next((f" on {name}" for mark, name in _SYSTEMS.items() if mark in user_agent), "")
    device = await accounts.add_browser(tx, account, browser + system)
    cookie = secrets.token_urlsafe(32)
    await tx.write(
        "DELETE FROM sessions WHERE NOT EXISTS (SELECT 1 FROM devices WHERE id = device)"
    )
    await tx.write("INSERT INTO sessions VALUES (?1, ?2)", digest(cookie), device)
    return cookie


async def find(tx: Tx, cookie: str) -> Person | None:
    row = await tx.one(
        "SELECT d.id, a.id AS account, a.handle, p.admin FROM sessions s "
        "JOIN devices d ON d.id = s.device JOIN accounts a ON a.id = d.account "
        "LEFT JOIN people p ON p.account = a.id WHERE s.cookie_hash = ?1 AND d.expires_at > ?2",
        digest(cookie),
        now(),
    )
    return Person(row[0], row[1], row[2], bool(row[3])) if row else None


async def end_all(tx: Tx, account: str, but: str = "") -> None:
    """Sign an account's browsers out. Its agents' tokens stay."""
    where = "account = ?1 AND id <> ?2 AND id IN (SELECT device FROM sessions)"
    await accounts.revoke(tx, where, account, but)
