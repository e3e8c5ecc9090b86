"""The socket that keeps a page up to date, by telling it to fetch itself or sending it news."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator

from aiohttp import WSCloseCode, WSMsgType, web

from pillion.errors import Failure
from pillion.hub.store import Changed, Deleted, Event, Gained, Linked, Missed, Posted, Read, Revoked
from pillion.hub.web.feed import MOST_BYTES, Feed, newest_in
from pillion.hub.web.routing import ROOM, Routes
from pillion.hub.web.visit import Visit
from pillion.rooms.protocol import failure

routes = Routes()

# Between one page's turn and the next: at least, and at most.
GAP_SECONDS, LONGEST_GAP = 0.02, 0.2


class Audience(set["Watcher"]):
    """The open sockets. They take turns, so that however many pages watch, mail comes first."""

    def __init__(self) -> None:
        self._line, self._free_at, self._cost = asyncio.Lock(), 0.0, 0.0
        self._feeds: dict[str, Feed] = {}

    async def turn(self) -> None:
        """Updates get about a third of the Hub's time."""
        async with self._line:
            await asyncio.sleep(self._free_at - time.monotonic())
            self._free_at = time.monotonic() + min(max(3 * self._cost, GAP_SECONDS), LONGEST_GAP)

    @contextlib.contextmanager
    def updating(self) -> Iterator[None]:
        """Note what an update costs. Other work meanwhile counts too, so a busy Hub slows them."""
        began = time.process_time()
        yield
        self._cost += (time.process_time() - began - self._cost) / 4

    @contextlib.asynccontextmanager
    async def following(self, follower: Follower, room: str) -> AsyncIterator[None]:
        """A room has a feed for as long as a page follows it."""
        hub = follower.visit.hub
        newest = await hub.store.read(lambda tx: newest_in(tx, room))
        feed = self._feeds[room] = self._feeds.get(room) or Feed(hub, room, newest)
        feed.followers.add(follower)
        try:
            yield
        finally:
            feed.followers.remove(follower)
            if not feed.followers:
                self._feeds.pop(room).task.cancel()


AUDIENCE = web.AppKey("audience", Audience)


class Watcher:
    """Of a room. It is told only that something has changed."""

    def __init__(self, visit: Visit) -> None:
        self.visit, self._account = visit, visit.me.account
        self.ws = web.WebSocketResponse(
            timeout=1,
            heartbeat=visit.hub.settings.link_ping_seconds,
            compress=False,
            max_msg_size=1024,
        )
        # Flags and no queue, so a slow browser is owed one frame however much has happened.
        self._woken, self._changed = asyncio.Event(), True
        self._news = ""

    def hear(self, event: Event) -> None:
        here = self.visit.room
        match event:
            case Posted(room, readers) if room == here and (
                not readers or self._account in readers
            ):
                self._changed = True
            case Changed(room) | Deleted(room) | Read(room) | Linked(room) if room == here:
                self._changed = True
            case Missed():
                self._changed = True
            case Revoked():
                pass
            case _:
                return
        self._woken.set()

    async def look(self) -> bool:
        """Whether the page has changed. This raises if the person may no longer see it."""
        changed, self._changed = self._changed, False
        await self.require_access()
        return changed

    async def require_access(self) -> None:
        await self.visit.call("history", before=0, view="room")  # the cheapest for an observer

    async def tell(self) -> None:
        try:
            while True:
                if self._changed:  # a mere check of access waits for nobody
                    await self.visit.request.app[AUDIENCE].turn()
                self._woken.clear()
                news, self._news = self._news, ""  # it was read before access is checked
                if frame := "changed" if await self.look() else news:
                    await self.ws.send_str(frame)
                await self._woken.wait()
        except Failure as error:
            code = WSCloseCode.TRY_AGAIN_LATER if error.retryable else WSCloseCode.POLICY_VIOLATION
            await asyncio.shield(self.ws.close(code=code))
        except OSError:
            pass


class Follower(Watcher):
    """Of a room's newest messages, which its `Feed` sends."""

    def hear(self, event: Event) -> None:
        match event:
            case Revoked() | Deleted(self.visit.room):
                self._woken.set()

    def push(self, parts: str) -> None:
        if self._changed or len(self._news) > MOST_BYTES:  # a slow browser is owed no more
            self.outdate()
        else:
            self._news += parts
            self._woken.set()

    def outdate(self) -> None:
        self._changed, self._news = True, ""
        self._woken.set()


class ListWatcher(Watcher):
    """Of an account's lists of rooms and devices."""

    _rooms: frozenset[str] = frozenset()
    _lists: object = None

    def hear(self, event: Event) -> None:
        match event:
            case Gained(account) if account == self._account:
                self._woken.set()
            case Changed(room) | Deleted(room) if room in self._rooms:
                self._woken.set()
            case Revoked() | Missed():
                self._woken.set()

    async def look(self) -> bool:
        rooms = (await self.visit.call("status"))["rooms"]
        known, self._rooms = self._rooms, frozenset(room["id"] for room in rooms)
        if self._rooms - known:
            self._woken.set()  # a new room's events were not heeded until now
        seen, self._lists = self._lists, (rooms, await self.visit.call("devices"))
        return seen != self._lists


def attach(app: web.Application) -> None:
    async def close(_: web.Application) -> None:
        going = [each.ws.close(code=WSCloseCode.GOING_AWAY, drain=False) for each in app[AUDIENCE]]
        await asyncio.gather(*going)

    app[AUDIENCE] = Audience()
    app.on_shutdown.append(close)


@routes.get("/live")
@routes.get(f"{ROOM}/live")
async def live(visit: Visit) -> web.StreamResponse:
    visit.require_own_origin()
    kind = ListWatcher if not visit.room else Follower if visit.query["follow"] else Watcher
    watcher, audience = kind(visit), visit.request.app[AUDIENCE]
    if visit.room:
        await watcher.require_access()
    if not (ws := watcher.ws).can_prepare(visit.request):
        raise failure("invalid_input", "This needs a WebSocket upgrade.")
    async with contextlib.AsyncExitStack() as stack:
        if visit.room and isinstance(watcher, Follower):
            await stack.enter_async_context(audience.following(watcher, visit.room))
        try:
            await ws.prepare(visit.request)
        except ConnectionError:
            raise failure("unavailable", "The connection closed.") from None
        stack.enter_context(visit.hub.follow(watcher.hear))
        audience.add(watcher)
        stack.callback(audience.discard, watcher)
        stack.callback(asyncio.create_task(watcher.tell()).cancel)
        with contextlib.suppress(OSError):
            async for message in ws:
                if message.type is WSMsgType.TEXT:
                    await ws.send_str("pong")
    return ws
