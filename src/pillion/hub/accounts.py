"""Accounts, their devices, and the device login."""

from __future__ import annotations

import re
import secrets

from pillion.hub import inputs
from pillion.hub.call import TOKEN_LIFE, Call, Json, digest
from pillion.hub.store import Gained, Revoked, Row, Tx, fact, set_fact
from pillion.rooms.protocol import HANDLE, failure, new_id, now, plain_code

RESERVED = frozenset(
    "admin administrator root system support help api auth login logout account settings "  # noqa: SIM905
    "security official tandry tandryio everyone here all".split()
)
LOGIN_SECONDS = 600
POLL_SECONDS = 5
PENDING_LOGINS = 1000
PENDING_FROM_ONE_ADDRESS = 50
"""Anyone may start a login, so without this one stranger could shut out all the others."""


def new_code() -> str:
    return "".join(secrets.choice("23456789ABCDEFGHJKLMNPQRSTUVWXYZ") for _ in range(8))


def shown_code(code: str) -> str:
    return f"{code[:4]}-{code[4:]}"


def plain_handle(text: str) -> str:
    return text.strip().removeprefix("@").lower()


def is_claimable(handle: str) -> bool:
    return bool(re.fullmatch(HANDLE, handle)) and handle not in RESERVED


async def create(tx: Tx) -> str:
    """A new account, with no handle yet."""
    account = new_id("a")
    await tx.write("INSERT INTO accounts (id, created_at) VALUES (?1, ?2)", account, now())
    return account


async def claim(tx: Tx, account: str, text: str) -> str:
    handle = plain_handle(text)
    if not is_claimable(handle):
        raise failure(
            "invalid_input",
            "That handle is reserved." if handle in RESERVED else "That is not a handle.",
            recovery="Pick 3 to 24 letters, digits or underscores, starting with a letter.",
        )
    if (holder := await tx.one("SELECT id FROM accounts WHERE handle = ?1", handle)) is not None:
        if holder[0] == account:
            return handle
        raise failure("name_taken", "Another account has that handle.")
    sql = "UPDATE accounts SET handle = ?2 WHERE id = ?1 AND handle IS NULL RETURNING id"
    if not await tx.write(sql, account, handle):
        raise failure("forbidden", "This account already has a handle, and it cannot change.")
    return handle


async def ensure(tx: Tx, handle: str) -> str:
    """The id of the account with this handle, which is made if there is none."""
    found = await tx.one("SELECT * FROM accounts WHERE handle = ?1", plain_handle(handle))
    if found is None:
        await claim(tx, account := await create(tx), handle)
        return account
    if found["disabled_at"] is not None:
        recovery = f"Run `pillion hub enable {found['handle']}` first."
        raise failure("forbidden", "That account is disabled.", recovery=recovery)
    return str(found["id"])


async def issue_token(tx: Tx, account: str, label: str) -> str:
    token = f"pht_{secrets.token_urlsafe(32)}"
    await _add_device(tx, digest(token), new_id("d"), account, label)
    return token


async def add_browser(tx: Tx, account: str, label: str) -> str:
    """The id of a new device for `Hub.operate`. No token opens it: its key is too short a hash."""
    device = new_id("d")
    await _add_device(tx, device.encode(), device, account, label)
    return device


async def _add_device(tx: Tx, key: bytes, device: str, account: str, label: str) -> None:
    row = (key, device, account, label, now(), now() + TOKEN_LIFE)
    await tx.write("INSERT INTO devices VALUES (?1, ?2, ?3, ?4, ?5, ?6)", *row)
    tx.emit(Gained(account))


async def token_for(tx: Tx, handle: str, label: str) -> str:
    return await issue_token(tx, await ensure(tx, handle), label)


async def revoke(tx: Tx, where: str, *parameters: object) -> None:
    """Delete some devices, and have their links closed."""
    if await tx.write(f"DELETE FROM devices WHERE {where} RETURNING id", *parameters):
        tx.emit(Revoked())
        await set_fact(tx, "revoked", new_id("v"))  # a server in another process watches this


async def set_disabled(tx: Tx, handle: str, disabled: bool) -> None:
    """Disabling revokes every token. The account's rooms and mail stay."""
    sql = "UPDATE accounts SET disabled_at = ?2 WHERE handle = ?1 RETURNING id"
    changed = await tx.write(sql, plain_handle(handle), now() if disabled else None)
    if not changed:
        recovery = "See `pillion hub accounts`."
        raise failure("invalid_input", "No account has that handle.", recovery=recovery)
    if disabled:
        await revoke(tx, "account = ?1", changed[0][0])
        await tx.write("UPDATE logins SET state = 'denied' WHERE account = ?1", changed[0][0])
        await tx.write("DELETE FROM passes WHERE account = ?1", changed[0][0])


async def listing(tx: Tx) -> list[Row]:
    return await tx.all(
        "SELECT id, handle, disabled_at, (SELECT count(*) FROM devices "
        "WHERE account = a.id AND expires_at > ?1) AS devices FROM accounts a "
        "ORDER BY handle NULLS FIRST",
        now(),
    )


async def decide_login(tx: Tx, user_code: str, handle: str | None) -> None:
    """Approve a pending login as this handle, or with None deny it."""
    account = None if handle is None else await ensure(tx, handle)
    decided = await tx.write(
        "UPDATE logins SET state = ?2, account = ?3 "
        "WHERE user_code = ?1 AND state = 'pending' AND expires_at > ?4 RETURNING state",
        plain_code(user_code),
        "approved" if account else "denied",
        account,
        now(),
    )
    if not decided:
        recovery = "Check the code and --db, or log in again for a new code."
        raise failure("invalid_input", "No login is waiting with that code.", recovery=recovery)


async def login_start(call: Call, _: inputs.Input) -> Json:
    tx, user_code, device_code = call.tx, new_code(), secrets.token_urlsafe(32)
    await tx.write("DELETE FROM logins WHERE expires_at <= ?1", call.now)
    sql = "SELECT count(*), count(CASE WHEN address = ?1 THEN 1 END) FROM logins"
    [waiting] = await tx.all(sql, call.claims.address)
    if waiting[0] >= PENDING_LOGINS or waiting[1] >= PENDING_FROM_ONE_ADDRESS:
        raise failure("rate_limited", "Too many logins are waiting.", retryAfterSeconds=60)
    await tx.write(
        "INSERT INTO logins VALUES (?1, ?2, 'pending', NULL, ?3, ?4, NULL)",
        digest(device_code),
        user_code,
        call.now + LOGIN_SECONDS * 1000,
        call.claims.address,
    )
    return {
        "url": f"{call.claims.site}/device?user_code={shown_code(user_code)}",
        "userCode": shown_code(user_code),
        "deviceCode": device_code,
        "intervalSeconds": POLL_SECONDS,
        "expiresInSeconds": LOGIN_SECONDS,
    }


async def login_status(call: Call, given: inputs.LoginStatus) -> Json:
    key = digest(given.device_code)
    login = await call.tx.one(
        "SELECT state, account, handle, label FROM logins LEFT JOIN accounts a ON a.id = account "
        "WHERE device_code_hash = ?1 AND expires_at > ?2",
        key,
        call.now,
    )
    if login and login["state"] == "pending" and given.label and login["label"] is None:
        sql = "UPDATE logins SET label = ?2 WHERE device_code_hash = ?1"
        await call.tx.write(sql, key, given.label)  # for the page that asks for approval
    if login is None or login["state"] != "approved":
        return {"state": login["state"] if login else "expired"}
    await call.tx.write("DELETE FROM logins WHERE device_code_hash = ?1", key)
    label = f"Tandry on {given.label or 'an unnamed machine'}"
    token = await issue_token(call.tx, login["account"], label)
    return {"state": "approved", "token": token, "account": describe(login)}


async def logout(call: Call, _: inputs.Input) -> Json:
    await revoke(call.tx, "id = ?1", (await call.device())["device"])
    return {}


async def devices(call: Call, _: inputs.Input) -> Json:
    me = await call.device()
    rows = await call.tx.all(
        "SELECT * FROM devices WHERE account = ?1 AND expires_at > ?2 ORDER BY created_at DESC",
        me["account"],
        call.now,
    )
    listed = [
        {
            "id": row["id"],
            "label": row["label"],
            "createdAt": row["created_at"],
            "expiresAt": row["expires_at"],
            "current": row["id"] == me["device"],
        }
        for row in rows
    ]
    return {"devices": listed}


async def revoke_device(call: Call, given: inputs.DeviceId) -> Json:
    await revoke(call.tx, "id = ?1 AND account = ?2", given.id, (await call.device())["account"])
    return {}


async def claim_handle(call: Call, given: inputs.ClaimHandle) -> Json:
    account = (await call.device())["account"]
    return {"id": account, "handle": await claim(call.tx, account, given.handle)}


async def about(call: Call, _: inputs.Input) -> Json:
    """That this operation exists tells a client that all the additions do."""
    await call.device()
    return {"id": await fact(call.tx, "id"), "additions": 1}


def describe(row: Row) -> Json:
    return {"id": row["account"], "handle": row["handle"]}
