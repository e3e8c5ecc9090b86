"""One-time links: to set the Hub up, to accept an invitation, and to get back in."""

from __future__ import annotations

import secrets

from pillion.hub import accounts
from pillion.hub.call import DAY, digest
from pillion.hub.store import Row, Tx
from pillion.rooms.protocol import failure, new_id, now

LIFE = {"setup": DAY, "invitation": 7 * DAY, "recovery": DAY, "local": 120_000}


async def issue(
    tx: Tx, kind: str, account: str | None, *, admin: bool = False, note: str = ""
) -> str:
    """The link's path. Its secret is the fragment, which no log of requests can hold."""
    secret = secrets.token_urlsafe(32)
    await tx.write("DELETE FROM passes WHERE expires_at <= ?1", now())
    await tx.write(
        "INSERT INTO passes VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
        *(digest(secret), new_id("p"), kind, account, int(admin), note, now() + LIFE[kind]),
    )
    return f"/welcome#{secret}"


async def for_setup(tx: Tx) -> str | None:
    """A link that makes the first administrator, if there is none."""
    return None if await is_set_up(tx) else await issue(tx, "setup", None, admin=True)


async def for_recovery(tx: Tx, handle: str, admin: bool) -> str:
    """Only the Hub's own machine issues these, since the holder can read the account's DMs."""
    account = await accounts.ensure(tx, handle)
    await tx.write("DELETE FROM passes WHERE kind = 'recovery' AND account = ?1", account)
    return await issue(tx, "recovery", account, admin=admin)


async def is_set_up(tx: Tx) -> bool:
    return bool(await tx.one("SELECT 1 FROM people WHERE admin = 1 LIMIT 1"))


async def find(tx: Tx, link: str) -> Row:
    """The pass of a link, or of its secret alone, with its account's `handle`."""
    found = await tx.one(
        "SELECT p.*, a.handle FROM passes p LEFT JOIN accounts a ON a.id = p.account "
        "WHERE p.secret_hash = ?1 AND p.expires_at > ?2 AND a.disabled_at IS NULL",
        digest(link.rpartition("#")[2].strip()),
        now(),
    )
    if found is None or (found["kind"] == "setup" and await is_set_up(tx)):
        message = "That link has been used, has expired, or is incomplete."
        raise failure("forbidden", message, recovery="Get a new one from where you got it.")
    return found


async def spend(tx: Tx, link: str) -> Row:
    found = await find(tx, link)
    await tx.write("DELETE FROM passes WHERE id = ?1", found["id"])
    return found
