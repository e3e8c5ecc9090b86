"""Getting in and out: passwords, one-time links, and signing out."""

from __future__ import annotations

from aiohttp import web

from pillion.hub import accounts
from pillion.hub.call import digest
from pillion.hub.store import Row, Tx
from pillion.hub.web import passes, passwords, sessions
from pillion.hub.web.routing import Routes
from pillion.hub.web.visit import Visit
from pillion.rooms.protocol import failure

routes = Routes()

_PASSWORD = (
    "SELECT account, password_hash FROM people JOIN accounts ON id = account WHERE handle = ?1"
)
_WRONG = "The handle or the password is wrong."


@routes.get("/", who="anyone")
async def home(visit: Visit) -> web.Response:
    return visit.redirect("/rooms" if visit.person else "/login")


@routes.get("/login", who="anyone")
async def login_page(visit: Visit) -> web.Response:
    then = visit.form["next"] or visit.query["next"]
    if visit.person and not visit.refusal:
        return visit.redirect(then)
    return await visit.page(
        "login.html", next=then, new=not await visit.store.read(passes.is_set_up)
    )


@routes.post("/login", who="anyone", form=login_page)
async def login(visit: Visit) -> web.Response:
    handle = accounts.plain_handle(visit.form["handle"])
    checked = await check_password(visit, handle, visit.form["password"])

    async def whom(tx: Tx) -> str:
        latest = await tx.one(_PASSWORD, handle)
        if latest is None or latest["password_hash"] != checked["password_hash"]:
            raise failure("forbidden", _WRONG)  # it changed while it was being checked
        return str(checked["account"])

    return await visit.sign_in(whom, visit.form["next"])


async def check_password(visit: Visit, handle: str, password: str, wrong: str = _WRONG) -> Row:
    # The tightest limit is on the pair, so that one stranger cannot lock an account's owner out.
    most = visit.hub.settings.password_guesses
    limits = {
        f"passwords from {visit.address} for {handle}": most,
        f"passwords from {visit.address}": 5 * most,
        f"passwords for {handle}": 10 * most,
    }
    async with visit.guessing(limits):
        found = await visit.store.read(lambda tx: tx.one(_PASSWORD, handle))
        right = await passwords.is_right(password, found["password_hash"] if found else None)
        if found is None or not right:
            raise failure("forbidden", wrong)
    return found


@routes.post("/logout")
async def logout(visit: Visit) -> web.Response:
    await visit.call("logout")
    response = visit.redirect("/login")
    visit.set_cookie(response, "session", "", 0)
    return response


@routes.get("/welcome", who="anyone")
async def link_page(visit: Visit) -> web.Response:
    return await visit.page("link.html")


@routes.post("/welcome/open", who="anyone", form=link_page)
async def open_link(visit: Visit) -> web.Response:
    link = await check_link(visit)
    if link["kind"] != "local":
        return await visit.page("welcome.html", link=link)

    async def whom(tx: Tx) -> str:
        return str((await passes.spend(tx, visit.form["link"]))["account"])

    return await visit.sign_in(whom, hide=True)


async def check_link(visit: Visit) -> Row:
    async with visit.guessing({f"links from {visit.address}": visit.hub.settings.password_guesses}):
        return await visit.store.read(lambda tx: passes.find(tx, visit.form["link"]))


async def welcome_again(visit: Visit) -> web.Response:
    """The form that a link opened, or if the link itself was refused, the one that takes links."""
    if visit.refusal and visit.refusal.code in ("forbidden", "rate_limited"):
        return await link_page(visit)
    return await visit.page("welcome.html", link=await check_link(visit))


@routes.post("/welcome/accept", who="anyone", form=welcome_again)
async def accept(visit: Visit) -> web.Response:
    form = visit.form
    await check_link(visit)
    password = await passwords.hashed(form["password"])
    return await admit(visit, form["link"], form["handle"], password=password)


async def admit(
    visit: Visit,
    link: str,
    handle: str,
    *,
    password: str | None = None,
    identity: bytes | None = None,
) -> web.Response:
    """Spend a link on an account that signs in with this password hash or this identity."""

    async def enrol(tx: Tx) -> str:
        spent = await passes.spend(tx, link)
        if spent["kind"] == "local":
            raise failure("forbidden", "That link only signs in.")
        if spent["kind"] == "recovery":
            await sessions.end_all(tx, account := spent["account"])
        else:
            await require_free(tx, handle, spent)
            await accounts.claim(tx, account := await accounts.create(tx), handle)
        await require_unconnected(tx, identity, account)
        await tx.write(
            "INSERT INTO people VALUES (?1, ?2, ?3, ?4) ON CONFLICT (account) DO UPDATE SET "
            "admin = people.admin | excluded.admin, password_hash = ?3, identity_hash = ?4",
            *(account, spent["admin"], password, identity),
        )
        return str(account)

    return await visit.sign_in(enrol)


async def require_free(tx: Tx, handle: str, link: Row) -> None:
    handle = accounts.plain_handle(handle)
    if await tx.one("SELECT 1 FROM accounts WHERE handle = ?1", handle):
        command = f"pillion hub link {handle}{' --admin' * link['admin']}"
        recovery = f"Pick another. If it is yours, `{command}` on the Hub's machine opens it."
        raise failure("name_taken", "An account has that handle.", recovery=recovery)


async def require_unconnected(tx: Tx, identity: bytes | None, account: str) -> None:
    if await tx.one(
        "SELECT 1 FROM people WHERE identity_hash = ?1 AND account <> ?2", identity, account
    ):
        raise failure("name_taken", "That identity already signs in to another account.")


@routes.post("/local-link", who="anyone")
async def local_link(visit: Visit) -> web.Response:
    """For `pillion room open`. On a team's Hub, an agent's token never becomes a session."""

    async def issue(tx: Tx) -> str:
        owner = await tx.one(
            "SELECT d.account FROM devices d JOIN accounts a ON a.id = d.account "
            "JOIN hub_facts f ON f.name = 'owner' AND f.value = a.handle WHERE d.token_hash = ?1",
            digest(visit.form["token"]),
        )
        if owner is None or not visit.private:
            raise failure("forbidden", "Only the owner of a private Hub can do that.")
        return await passes.issue(tx, "local", owner[0])

    return web.json_response({"path": await visit.store.read(issue)})
