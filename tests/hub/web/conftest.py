import asyncio
import functools
import html
import re
import shutil
from types import SimpleNamespace

import aiohttp
import argon2
import pytest

from pillion.hub.web import feed, live, passes

PASSWORD = "correct horse battery"


class Visitor:
    """A browser without scripts. It keeps cookies, and follows no redirect."""

    def __init__(self, session, url, **headers):
        self.session, self.url, self.cookies = session, url, {}
        self.headers = {"Origin": url, **headers}

    def having(self, **headers):
        other = Visitor(self.session, self.url, **self.headers | headers)
        other.cookies = dict(self.cookies)
        return other

    def _headers(self):
        cookie = "; ".join(f"{name}={value}" for name, value in self.cookies.items() if value)
        return {name: value for name, value in {"Cookie": cookie, **self.headers}.items() if value}

    async def request(self, method, path, **options):
        options |= {"headers": self._headers(), "allow_redirects": False}
        async with self.session.request(method, self.url + path, **options) as response:
            self.cookies |= {name: each.value for name, each in response.cookies.items()}
            source = await response.text()
        words = html.unescape(" ".join(re.sub("<[^>]*>", " ", source).split()))
        return SimpleNamespace(
            status=response.status,
            headers=response.headers,
            to=response.headers.get("Location"),
            html=source,
            text=words,
        )

    async def get(self, path, /, **query):
        return await self.request("GET", path, params=query)

    async def post(self, path, /, **form):
        return await self.request("POST", path, data=form)

    async def accept(self, link, handle="", password=PASSWORD):
        return await self.post("/welcome/accept", link=link, handle=handle, password=password)

    async def login(self, handle, password=PASSWORD, **form):
        return await self.post("/login", handle=handle, password=password, **form)

    async def is_signed_in(self):
        return (await self.get("/")).to.endswith("/rooms")

    async def invite(self, **form):
        return re.search(
            r"http\S+/welcome#[\w-]+", (await self.post("/people/invite", **form)).text
        )[0]

    async def watch(self, path, **query):
        url = f"{self.url}{path}/live"
        return await self.session.ws_connect(url, params=query, headers=self._headers())


@pytest.fixture(autouse=True)
def cheap_hashes(monkeypatch):
    """In this process only. A Hub that a test starts as a command pays in full."""
    cheap = functools.partial(argon2.PasswordHasher, time_cost=1, memory_cost=8, parallelism=1)
    monkeypatch.setattr(argon2, "PasswordHasher", cheap)


@pytest.fixture(autouse=True)
def no_turns(monkeypatch):
    """So that a frame which should not be sent would come before the next pong."""
    monkeypatch.setattr(live, "LONGEST_GAP", 0)
    monkeypatch.setattr(feed, "LONGEST_GAP", 0)


@pytest.fixture
def backend():
    """Most pages only call the Hub's operations, whose own tests cover both stores."""
    return "sqlite"


@pytest.fixture
async def site(start, stack):
    """`await site(**settings)`: the Hub of `start`, where `await w.person("ada")` signs in."""

    async def site(**settings):
        w = await start(**settings)
        session = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
        await stack.enter_async_context(session)
        w.here, w.password = f"/rooms/{w.room['id']}", PASSWORD
        origin = "/".join(settings.get("url", w.hub.url).split("/")[:3])
        w.visitor = lambda: Visitor(session, w.hub.url, Origin=origin)
        w.link = lambda handle, admin=False: w.hub.store.write(
            lambda tx: passes.for_recovery(tx, handle, admin)
        )

        async def person(handle, admin=False):
            visitor = w.visitor()
            assert (await visitor.accept(await w.link(handle, admin))).status == 303
            return visitor

        w.person = person
        return w

    return site


@pytest.fixture
async def w(site):
    return await site()


@pytest.fixture
async def browser(stack):
    """`await browser(**options)`: a page of real Chromium, with cookies of its own."""
    from playwright.async_api import async_playwright, expect

    if not (path := shutil.which("chromium")):
        pytest.fail("The website's tests need chromium on PATH. Install it.", pytrace=False)
    expect.set_options(timeout=60_000)
    playwright = await stack.enter_async_context(async_playwright())
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    chromium = await playwright.chromium.launch(
        executable_path=path, args=[*quiet, "--disable-quic", "--disable-gpu"]
    )
    stack.push_async_callback(chromium.close)
    faults = []

    async def browser(**options):
        user = await chromium.new_context(**options)
        user.on("weberror", lambda fault: faults.append(fault.error))
        user.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        user.on("dialog", lambda d: d.accept() if d.type == "confirm" else faults.append(d.message))
        return await user.new_page()

    yield browser
    assert faults == []


@pytest.fixture
def heard():
    async def heard(socket):
        """The next frame, or the code that the socket closes with."""
        async with asyncio.timeout(60):
            return (await socket.receive()).data

    return heard
