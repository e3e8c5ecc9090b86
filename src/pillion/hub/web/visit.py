"""One request to the website: who makes it, what it carries, and the ways to answer it."""

from __future__ import annotations

import asyncio
import contextlib
import re
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlencode

from aiohttp import web
from yarl import URL

from pillion.errors import Failure
from pillion.hub import accounts, throttle
from pillion.hub.api import address
from pillion.hub.call import Json, digest
from pillion.hub.store import Job, T, Tx, fact
from pillion.hub.web import sessions
from pillion.hub.web.sessions import Person
from pillion.rooms.protocol import ERRORS, failure

if TYPE_CHECKING:
    from pillion.hub.server import Hub

HUB: web.AppKey[Hub] = web.AppKey("hub")
# A page of long messages would hold up everyone's mail on the loop. One thread is enough, and
# with more, each viewer would parse the same message before any had cached it.
_DRAWING = ThreadPoolExecutor(1, "pages")
GUESS_SECONDS = 900
COOKIE_SECONDS = 400 * 86400  # the most that browsers allow. The session itself lapses sooner

# A redirect names one of these, so that no link can put its own words on a page.
_DONE = {
    "approved": "The device is approved. It signs in within a few seconds.",
    "denied": "The login was denied.",
    "revoked": "The device is signed out.",
    "password": "Your password is saved.",
    "connected": "You can now use single sign-on.",
    "saved": "Saved.",
    "deleted": "The room is deleted.",
}
NOOK = "~[A-Za-z0-9_-]{22}"
"""A secret start for paths. Browsers send a cookie to every port, but only under its own path."""
_is_local_path = re.compile(r"/(?!/)[!-\[\]-~]*").fullmatch


class Fields(dict[str, str]):
    """A form or a query. A field that was not sent is empty."""

    def __init__(self, encoded: str = "") -> None:
        try:
            pairs = parse_qsl(encoded, keep_blank_values=True, max_num_fields=50)
        except ValueError:
            raise failure("invalid_input", "The request has too many fields.") from None
        for name, value in pairs:
            text = value.encode(errors="replace").decode()
            self[name] = text.replace("\r\n", "\n").replace("\0", "\ufffd")

    def __missing__(self, name: str) -> str:
        return ""

    def number(self, name: str) -> int | None:
        return int(self[name]) if re.fullmatch("[0-9]{1,15}", self[name]) else None


class Visit:
    def __init__(self, request: web.Request) -> None:
        self.request, self.hub = request, request.app[HUB]
        self.store = self.hub.store
        self.site = (self.hub.settings.url or f"http://{request.host}").rstrip("/")
        nook = re.match(f"/{NOOK}(?=/)", request.rel_url.raw_path)
        self._nook = nook[0] if nook else ""
        self.path = request.rel_url.raw_path.removeprefix(self._nook)
        self.address = address(request, self.hub.settings)
        self.query, self.form = Fields(), Fields()
        self.person: Person | None = None
        self.refusal: Failure | None = None
        """Why the form that is being shown again was refused."""
        self.private = False
        """Whether this is one OS user's own Hub."""
        self._secure = self.site.startswith("https:")
        self._hub_id = ""

    async def open(self) -> None:
        async def identify(tx: Tx) -> None:
            self._hub_id = str(await fact(tx, "id"))
            # A private Hub's database may since have become a team's.
            if await fact(tx, "owner"):
                self.private = not await tx.one("SELECT 1 FROM people LIMIT 1")
            if cookie := self.cookie("session"):
                self.person = await sessions.find(tx, cookie)

        await self.store.read(identify)
        self.query = Fields(self.request.rel_url.raw_query_string)
        if self.request.method == "POST":
            try:
                self.form = Fields((await self.request.read()).decode(errors="replace"))
            except web.HTTPRequestEntityTooLarge:
                raise failure("limit_reached", "That is too long to send.") from None
            except (web.RequestPayloadError, ConnectionError):
                raise failure("invalid_input", "The form did not arrive whole.") from None

    @property
    def root(self) -> str:
        """What the browser has before `path`. A proxy takes off the public URL's part."""
        return URL(self.hub.settings.url or "").raw_path.rstrip("/") + self._nook

    @property
    def me(self) -> Person:
        if self.person is None:
            raise _signed_out()
        return self.person

    @property
    def room(self) -> str | None:
        return self.request.match_info.get("room")

    async def call(self, name: str, /, *, as_member: bool = False, **data: Any) -> Json:
        """Run one of the Hub's operations as this person, in the path's room."""
        given = {key: value for key, value in data.items() if value is not None}
        device = self.me.device
        return await self.hub.operate(device, name, given, room=self.room, as_member=as_member)

    async def write(self, job: Job[T]) -> T:
        """Change the website's own tables, unless the session has ended since the request began."""

        async def checked(tx: Tx) -> T:
            if await sessions.find(tx, self.cookie("session")) is None:
                raise _signed_out()
            return await job(tx)

        return await self.store.write(checked)

    def require_own_origin(self) -> None:
        """Browsers name the page behind each POST and socket, and no page can forge that."""
        origin = self.request.headers.get("Origin", "")
        with contextlib.suppress(ValueError):
            if str(URL(self.site).origin()) == str(URL(origin)):
                return
        raise failure(
            "forbidden",
            f"That request did not come from a page of {self.site}.",
            recovery="Behind a proxy, the Hub needs its public address in PILLION_HUB_URL.",
        )

    @contextlib.asynccontextmanager
    async def guessing(self, limits: Mapping[str, int]) -> AsyncIterator[None]:
        """Count a guess under each name, unless the block succeeds.

        It is counted first, or guesses made at the same time would all get through.
        """
        keys = {f"guesses {digest(name).hex()}": most for name, most in limits.items()}
        for key, most in keys.items():
            await self.hub.throttle(key, most, GUESS_SECONDS)
        yield
        for key in keys:
            await self.store.write(partial(throttle.refund, key=key), key)

    # Cookies

    def cookie(self, name: str) -> str:
        return self.request.cookies.get(self._cookie_name(name), "")

    def set_cookie(
        self, response: web.StreamResponse, name: str, value: str, seconds: int | None
    ) -> None:
        response.set_cookie(
            self._cookie_name(name),
            value,
            max_age=seconds,
            path=f"{self._nook}/",
            httponly=True,
            samesite="Lax",
            secure=self._secure,
        )

    def _cookie_name(self, name: str) -> str:
        # Cookies ignore ports, so two Hubs on one machine would otherwise share one.
        return f"{'__Host-' * self._secure}{name}-{self._hub_id[-8:]}"

    async def sign_in(self, whom: Job[str], then: str = "", *, hide: bool = False) -> web.Response:
        """Replace this browser's session with one of the account that `whom` gives.

        Args:
            hide: Keep it in a new nook, from the servers that others run on the same host.
        """

        async def begin(tx: Tx) -> str:
            account = await whom(tx)
            if self.person:
                await accounts.revoke(tx, "id = ?1", self.person.device)
            return await sessions.begin(tx, account, self.request.headers.get("User-Agent", ""))

        cookie = await self.store.write(begin)
        self._nook = f"/~{secrets.token_urlsafe(16)}" if hide else ""
        response = self.redirect(then)
        self.set_cookie(response, "session", cookie, None if hide else COOKIE_SECONDS)
        return response

    # Answers

    async def page(self, template: str, /, **values: Any) -> web.Response:
        def render() -> str:
            from pillion.hub.web.render import render

            return render(template, shared | values)

        issuer = self.hub.settings.oidc_issuer
        shared = {
            "me": self.person,
            "form": self.form,
            "path": self.path,
            "root": self.root,
            "site": self.site,
            "private": self.private,
            "provider": issuer and URL(issuer).host,
            "error": self.refusal and explain(self.refusal),
            "done": _DONE.get(self.query["done"]),
        }
        html = await draw(render)
        status = ERRORS[self.refusal.code].status if self.refusal else 200
        return web.Response(text=html, status=status, content_type="text/html")

    def redirect(self, path: str, /, **query: str) -> web.Response:
        """Go to a page of this site. Anything else goes to the list of rooms."""
        path = path if _is_local_path(path) and len(path) < 4096 else "/rooms"
        location = self.root + path + (f"?{urlencode(query, errors='replace')}" if query else "")
        return web.Response(status=303, headers={"Location": location})

    async def leave(self, url: str) -> web.Response:
        """Go to another site. After a form, the content security policy would stop a redirect."""
        return await self.page("leave.html", url=url)


async def draw(work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_DRAWING, work)


def _signed_out() -> Failure:
    return failure("not_logged_in", "You are signed out.", recovery="Sign in again.")


def explain(error: Failure) -> str:
    """The protocol's usual next steps are meant for a model, so a person gets only the others."""
    if error.retry_after:
        seconds = round(error.retry_after)
        wait = f"{seconds} s" if seconds < 120 else f"{round(seconds / 60)} minutes"
        return f"{error.message} Try again in {wait}."
    usual = error.recovery == ERRORS[error.code].next_step
    return error.message if usual else f"{error.message} {error.recovery}"
