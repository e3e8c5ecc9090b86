"""For administrators: inviting people, and disabling accounts."""

from __future__ import annotations

from aiohttp import web

from pillion.hub import accounts
from pillion.hub.store import Row, Tx
from pillion.hub.web import passes
from pillion.hub.web.routing import Routes
from pillion.hub.web.visit import Visit
from pillion.rooms.protocol import failure, now

routes = Routes()


@routes.get("/people", who="admin")
async def people_page(visit: Visit, link: str | None = None) -> web.Response:
    async def read(tx: Tx) -> tuple[list[Row], list[Row]]:
        people = await tx.all(
            "SELECT handle, created_at, disabled_at, admin FROM accounts "
            "LEFT JOIN people ON account = id WHERE handle IS NOT NULL ORDER BY handle"
        )
        return people, await tx.all(
            "SELECT p.*, a.handle FROM passes p JOIN accounts a ON a.id = p.account "
            "WHERE p.kind = 'invitation' AND p.expires_at > ?1 ORDER BY p.expires_at DESC",
            now(),
        )

    people, invitations = await visit.store.read(read)
    return await visit.page("people.html", people=people, invitations=invitations, link=link)


@routes.post("/people/invite", who="admin")
async def invite(visit: Visit) -> web.Response:
    admin, note = bool(visit.form["admin"]), visit.form["note"].strip()[:100]
    path = await visit.write(
        lambda tx: passes.issue(tx, "invitation", visit.me.account, admin=admin, note=note)
    )
    return await people_page(visit, visit.site + path)


@routes.post("/people/withdraw", who="admin")
async def withdraw(visit: Visit) -> web.Response:
    sql = "DELETE FROM passes WHERE kind = 'invitation' AND id = ?1"
    await visit.write(lambda tx: tx.write(sql, visit.form["id"]))
    return visit.redirect("/people")


@routes.post("/people/disable", who="admin", form=people_page)
async def disable(visit: Visit) -> web.Response:
    if accounts.plain_handle(visit.form["handle"]) == visit.me.handle:
        raise failure("invalid_input", "You cannot disable your own account.")
    await visit.write(lambda tx: accounts.set_disabled(tx, visit.form["handle"], True))
    return visit.redirect("/people")


@routes.post("/people/enable", who="admin", form=people_page)
async def enable(visit: Visit) -> web.Response:
    await visit.write(lambda tx: accounts.set_disabled(tx, visit.form["handle"], False))
    return visit.redirect("/people")
