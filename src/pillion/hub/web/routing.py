"""What holds for every page: who may ask for it, its headers, and what a refusal looks like."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal, TypeVar

from aiohttp import web

from pillion.errors import Failure
from pillion.hub.web.visit import Visit, explain
from pillion.rooms.protocol import ERRORS, ROOM_ID, failure

log = logging.getLogger("pillion.hub")

Page = Callable[[Visit], Awaitable[web.StreamResponse]]
P = TypeVar("P", bound=Page)
Who = Literal["anyone", "person", "admin"]

ROOM = "/rooms/{room:" + ROOM_ID + "}"
STATIC = Path(__file__).with_name("static")
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # with none at all, our own forms would have no Origin
    "X-Content-Type-Options": "nosniff",
}
# Not the system's table, in which Windows may call a script plain text.
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADINGS = {403: "Not allowed", 404: "Not found", 429: "Slow down", 503: "The Hub has a fault"}


class Routes(list[web.RouteDef]):
    """Pages, for `app.add_routes`.

    Unless `who` is "anyone", a stranger is sent to sign in, and then back. If a page raises
    `Failure`, its `form` is shown again with the reason.
    """

    def get(self, path: str, *, who: Who = "person", form: Page | None = None) -> Callable[[P], P]:
        return self._add("GET", path, who, form)

    def post(self, path: str, *, who: Who = "person", form: Page | None = None) -> Callable[[P], P]:
        return self._add("POST", path, who, form)

    def _add(self, method: str, path: str, who: Who, form: Page | None) -> Callable[[P], P]:
        def add(page: P) -> P:
            async def handle(request: web.Request) -> web.StreamResponse:
                visit = Visit(request)
                try:
                    response = await _serve(visit, page, who, form)
                except Failure as error:
                    response = await _refuse(visit, error)
                except Exception:
                    log.exception("A page failed.")
                    response = await _refuse(
                        visit, failure("unavailable", "Its log has the cause.")
                    )
                if not response.prepared:
                    response.headers.update(HEADERS)
                return response

            self.append(web.route(method, path, handle))
            return page

        return add


async def _serve(visit: Visit, page: Page, who: Who, form: Page | None) -> web.StreamResponse:
    if visit.request.method == "POST":
        visit.require_own_origin()
    await visit.open()
    if who != "anyone":
        admin = visit.me.admin  # this refuses whoever is signed out
        if who == "admin" and not admin:
            raise failure("forbidden", "Only an administrator can do that.")
    try:
        return await page(visit)
    except Failure as error:
        if form is None or wants_json(visit):
            raise
        visit.refusal = error
        return await form(visit)


def wants_json(visit: Visit) -> bool:
    return visit.request.headers.get("Accept") == "application/json"


async def _refuse(visit: Visit, error: Failure) -> web.Response:
    status = 404 if error.code == "not_in_room" else ERRORS[error.code].status
    if wants_json(visit):
        return web.json_response({"error": explain(error)}, status=status)
    if error.code == "not_logged_in":
        back = {"next": visit.request.raw_path} if visit.request.method == "GET" else {}
        return visit.redirect("/login", **back)
    visit.refusal = None
    heading = _HEADINGS.get(status, "That did not work")
    response = await visit.page("error.html", heading=heading, explanation=explain(error))
    response.set_status(status)
    return response


async def static(request: web.Request) -> web.StreamResponse:
    for path in STATIC.iterdir():
        if path.name == request.match_info["name"] and path.suffix in _TYPES:
            own = {"Content-Type": _TYPES[path.suffix], "Cache-Control": "no-cache"}
            return web.FileResponse(path, headers=HEADERS | own)
    raise web.HTTPNotFound
