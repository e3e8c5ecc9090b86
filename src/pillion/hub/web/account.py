"""A person's own account: approving and revoking devices, and the password."""

from __future__ import annotations

import contextlib

from aiohttp import web

from pillion.hub import accounts
from pillion.hub.store import Row, Tx
from pillion.hub.web import passwords, sessions, signing_in
from pillion.hub.web.routing import Routes
from pillion.hub.web.visit import Visit
from pillion.rooms.protocol import Device, failure, now, plain_code

routes = Routes()


@routes.get("/account")
async def account_page(visit: Visit) -> web.Response:
    devices = map(Device.model_validate, (await visit.call("devices"))["devices"])
    has_password, connected = await _ways_in(visit)
    return await visit.page(
        "account.html", devices=list(devices), has_password=has_password, connected=connected
    )


async def _ways_in(visit: Visit) -> tuple[bool, bool]:
    sql = "SELECT password_hash, identity_hash FROM people WHERE account = ?1"
    row = await visit.store.read(lambda tx: tx.one(sql, visit.me.account))
    return (bool(row[0]), bool(row[1])) if row else (False, False)


@routes.post("/account/revoke", form=account_page)
async def revoke(visit: Visit) -> web.Response:
    await visit.call("revoke_device", id=visit.form["id"])
    return visit.redirect("/account", done="revoked")


@routes.post("/account/password", form=account_page)
async def change_password(visit: Visit) -> web.Response:
    me, form = visit.me, visit.form
    if visit.private:
        raise failure("forbidden", "A private Hub has no passwords.")
    if (await _ways_in(visit))[0]:
        await signing_in.check_password(
            visit, me.handle, form["current"], "The current password is wrong."
        )
    hashed = await passwords.hashed(form["password"])

    async def save(tx: Tx) -> None:
        await tx.write(
            "UPDATE people SET password_hash = ?2 WHERE account = ?1", me.account, hashed
        )
        await sessions.end_all(tx, me.account, but=me.device)

    await visit.write(save)
    return visit.redirect("/account", done="password")


async def code_page(visit: Visit) -> web.Response:
    code = visit.form["user_code"] or visit.query["user_code"]
    return await visit.page("device.html", login=None, code=code[:32])


@routes.get("/device", form=code_page)
async def device_page(visit: Visit) -> web.Response:
    if not (code := visit.query["user_code"]):
        return await code_page(visit)
    async with _guessing(visit):
        login = await visit.store.read(lambda tx: _waiting(tx, code))
    return await visit.page(
        "device.html",
        login=login,
        code=accounts.shown_code(login["user_code"]),
        asked_at=login["expires_at"] - accounts.LOGIN_SECONDS * 1000,
        address=visit.address,
    )


@routes.post("/device", form=code_page)
async def decide(visit: Visit) -> web.Response:
    code, approved = visit.form["user_code"], visit.form["answer"] == "approve"

    async def answer(tx: Tx) -> None:
        await _waiting(tx, code)
        await accounts.decide_login(tx, code, visit.me.handle if approved else None)

    async with _guessing(visit):
        await visit.write(answer)
    return visit.redirect("/account", done="approved" if approved else "denied")


async def _waiting(tx: Tx, code: str) -> Row:
    sql = "SELECT * FROM logins WHERE user_code = ?1 AND state = 'pending' AND expires_at > ?2"
    if login := await tx.one(sql, plain_code(code), now()):
        return login
    recovery = "Check it, or log in again for a new one."
    raise failure("invalid_input", "No login is waiting with that code.", recovery=recovery)


def _guessing(visit: Visit) -> contextlib.AbstractAsyncContextManager[None]:
    most = visit.hub.settings.password_guesses
    return visit.guessing({f"login codes of {visit.me.account}": most})
