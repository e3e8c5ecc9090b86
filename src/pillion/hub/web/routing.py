"""What holds for every page: who may ask for it, its headers, and what a refusal looks like."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from pillion.errors import Failure
from pillion.hub.web.visit import NOOK, Visit, explain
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
            self.extend(everywhere(method, path, partial(_handle, page, who, form)))
            return page

        return add


def everywhere(method: str, path: str, handler: Handler) -> list[web.RouteDef]:
    """A route, and the same in any nook."""
    return [web.route(method, start + path, handler) for start in ("", "/{nook:" + NOOK + "}")]


@web.middleware
async def unknown_pages(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A browser gets a page for a path that has none, such as the address of a form."""
    if request.match_info.http_exception and "text/html" in request.headers.get("Accept", ""):
        return await _handle(_no_page, "anyone", None, request)
    return await handler(request)


async def _no_page(visit: Visit) -> web.Response:
    return await _error_page(visit, 404, "This Hub has no page at that address.")


async def _handle(
    page: Page, who: Who, form: Page | None, request: web.Request
) -> web.StreamResponse:
    visit = Visit(request)
    try:
        response = await _serve(visit, page, who, form)
    except Failure as error:
        response = await _refuse(visit, error)
    except Exception:
        log.exception("A page failed.")
        response = await _refuse(visit, failure("unavailable", "Its log has the cause."))
    if not response.prepared:
        response.headers.update(HEADERS)
    return response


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
        here = f"{visit.path}?{visit.request.rel_url.raw_query_string}".removesuffix("?")
        back = {"next": here} if visit.request.method == "GET" else {}
        return visit.redirect("/login", **back)
    return await _error_page(visit, status, explain(error))


async def _error_page(visit: Visit, status: int, explanation: str) -> web.Response:
    visit.refusal = None
    heading = _HEADINGS.get(status, "That did not work")
    response = await visit.page("error.html", heading=heading, explanation=explanation)
    response.set_status(status)
    return response


async def static(request: web.Request) -> web.StreamResponse:
    for path in STATIC.iterdir():
        if path.name == request.match_info["name"] and path.suffix in _TYPES:
            own = {"Content-Type": _TYPES[path.suffix], "Cache-Control": "no-cache"}
            return web.FileResponse(path, headers=HEADERS | own)
    raise web.HTTPNotFound
