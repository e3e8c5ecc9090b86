"""What OAuth stores. A grant is one of its account's devices, and ends as they do."""

from __future__ import annotations

import secrets
from typing import Literal

from pillion.hub import accounts
from pillion.hub.call import TOKEN_LIFE, digest
from pillion.hub.store import Row, Tx
from pillion.rooms.protocol import now

Kind = Literal["code", "access", "refresh"]

LIFE: dict[Kind, int] = {"code": 5 * 60_000, "access": 15 * 60_000, "refresh": TOKEN_LIFE}
IDLE_CLIENTS = 1000
EARLIER_SECRETS = 20
"""How many of a kind a grant keeps. Spent ones stay, so that their reuse is noticed."""

_ENDED = "device NOT IN (SELECT id FROM devices)"


async def register(tx: Tx, client: str, metadata: str) -> None:
    """Anyone may register, so clients with no grant make way, the longest unused first."""
    await tx.write(
        "DELETE FROM oauth_clients WHERE id IN (SELECT id FROM oauth_clients "
        "WHERE id NOT IN (SELECT client FROM oauth_grants) "
        "ORDER BY used_at DESC LIMIT 1000000 OFFSET ?1)",
        IDLE_CLIENTS - 1,
    )
    await tx.write("INSERT INTO oauth_clients VALUES (?1, ?2, ?3)", client, metadata, now())


async def approve(tx: Tx, account: str, label: str, client: str, request: str) -> str:
    """Begin a grant, and give its code."""
    await tx.write(f"DELETE FROM oauth_grants WHERE {_ENDED}")
    await tx.write(f"DELETE FROM oauth_secrets WHERE {_ENDED} OR expires_at <= ?1", now())
    device = await accounts.add_browser(tx, account, label)
    await tx.write("INSERT INTO oauth_grants VALUES (?1, ?2, ?3)", device, client, request)
    await tx.write("UPDATE oauth_clients SET used_at = ?2 WHERE id = ?1", client, now())
    return await issue(tx, device, "code")


async def issue(tx: Tx, device: str, kind: Kind) -> str:
    """A new secret. The device now lapses with it, so issue the longest-lived last."""
    secret, ends_at = f"ph{kind[0]}_{secrets.token_urlsafe(32)}", now() + LIFE[kind]
    own = "FROM oauth_secrets WHERE device = ?1 AND kind = ?2"
    newest = f"SELECT secret_hash {own} ORDER BY expires_at DESC LIMIT ?3"
    await tx.write(f"DELETE {own} AND secret_hash NOT IN ({newest})", device, kind, EARLIER_SECRETS)
    row = (digest(secret), device, kind, ends_at)
    await tx.write("INSERT INTO oauth_secrets VALUES (?1, ?2, ?3, 0, ?4)", *row)
    await tx.write("UPDATE devices SET expires_at = ?2 WHERE id = ?1", device, ends_at)
    return secret


async def find(tx: Tx, secret: str, kind: Kind) -> Row | None:
    """The live grant that this secret belongs to, whether or not it is `spent`."""
    return await tx.one(
        "SELECT g.device, g.client, g.request, s.spent, s.expires_at FROM oauth_secrets s "
        "JOIN oauth_grants g ON g.device = s.device JOIN devices d ON d.id = s.device "
        "WHERE s.secret_hash = ?1 AND s.kind = ?2 AND s.expires_at > ?3 AND d.expires_at > ?3",
        *(digest(secret), kind, now()),
    )


async def spend(tx: Tx, secret: str, kind: Kind) -> str | None:
    """The grant's device, once. A second use means that two parties hold it, and ends the grant."""
    if (grant := await find(tx, secret, kind)) is None:
        return None
    if grant["spent"]:
        await end(tx, grant["device"])
        return None
    await tx.write("UPDATE oauth_secrets SET spent = 1 WHERE secret_hash = ?1", digest(secret))
    return str(grant["device"])


async def end(tx: Tx, device: str) -> None:
    await accounts.revoke(tx, "id = ?1", device)
