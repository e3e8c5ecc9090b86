"""Single sign-on. The provider says who someone is; only an invitation makes them an account."""

from __future__ import annotations

import importlib.util
import secrets
from urllib.parse import urlencode

from aiohttp import web

from pillion.errors import UsageError, how_to_install
from pillion.hub.call import digest
from pillion.hub.settings import Settings
from pillion.hub.store import Tx
from pillion.hub.web import signing_in
from pillion.hub.web.routing import Routes
from pillion.hub.web.visit import Fields, Visit
from pillion.rooms.protocol import failure

routes = Routes()

FLOW_SECONDS = 600


def check(settings: Settings) -> None:
    if bool(settings.oidc_issuer) != bool(settings.oidc_client_id):
        raise UsageError("Set both PILLION_HUB_OIDC_ISSUER and PILLION_HUB_OIDC_CLIENT_ID.")
    if settings.oidc_issuer and not all(map(importlib.util.find_spec, ("authlib", "httpx2"))):
        raise UsageError(f"Single sign-on needs an extra. {how_to_install('oidc')}")


@routes.post("/oidc/start", who="anyone")
async def start(visit: Visit) -> web.Response:
    _require_provider(visit)
    from pillion.hub.web.oidc_provider import Provider

    form, flow = visit.form, {"next": visit.form["next"]}
    if len(urlencode(flow, errors="replace")) > 1750:  # whole or not at all: a cookie holds 4 KiB
        flow = {}
    if form["connect"]:
        flow["connect"] = visit.me.account
    elif form["link"]:
        await signing_in.check_link(visit)
        flow |= {"link": form["link"].rpartition("#")[2].strip(), "handle": form["handle"][:64]}
    url, proofs = await Provider(visit.hub.settings, f"{visit.site}/oidc/back").begin()
    response = await visit.leave(url)
    # In a cookie, it ties the answer to this browser, whichever node the answer reaches.
    visit.set_cookie(response, "flow", urlencode(flow | proofs).encode().hex(), FLOW_SECONDS)
    return response


@routes.get("/oidc/back", who="anyone")
async def back(visit: Visit) -> web.Response:
    _require_provider(visit)
    from pillion.hub.web.oidc_provider import Provider

    try:
        flow = Fields(bytes.fromhex(visit.cookie("flow")).decode())
    except ValueError:
        flow = Fields()
    state = digest(visit.query["state"])
    if not flow["state"] or not secrets.compare_digest(digest(flow["state"]), state):
        message = "That sign-in began in another browser, or too long ago."
        raise failure("forbidden", message, recovery="Start again.")
    if not visit.query["code"]:
        raise failure("forbidden", "The provider did not sign you in.", recovery="Start again.")
    provider = Provider(visit.hub.settings, f"{visit.site}/oidc/back")
    identity = digest(await provider.finish(visit.query["code"], flow))
    if flow["link"]:
        response = await signing_in.admit(visit, flow["link"], flow["handle"], identity=identity)
    elif flow["connect"]:
        response = await _connect(visit, flow["connect"], identity)
    else:
        response = await _sign_in(visit, identity, flow["next"])
    visit.set_cookie(response, "flow", "", 0)
    return response


async def _sign_in(visit: Visit, identity: bytes, then: str) -> web.Response:
    async def whom(tx: Tx) -> str:
        found = await tx.one("SELECT account FROM people WHERE identity_hash = ?1", identity)
        if found is None:
            recovery = "Ask for an invitation, or sign in with a password and connect it."
            raise failure("forbidden", "No account here has that identity.", recovery=recovery)
        return str(found[0])

    return await visit.sign_in(whom, then)


async def _connect(visit: Visit, account: str, identity: bytes) -> web.Response:
    if account != visit.me.account:
        raise failure("forbidden", "Another account began this.", recovery="Start again.")

    async def connect(tx: Tx) -> None:
        await signing_in.require_unconnected(tx, identity, account)
        await tx.write("UPDATE people SET identity_hash = ?2 WHERE account = ?1", account, identity)

    await visit.write(connect)
    return visit.redirect("/account", done="connected")


def _require_provider(visit: Visit) -> None:
    if not visit.hub.settings.oidc_issuer:
        raise failure("forbidden", "This Hub has no single sign-on.")
