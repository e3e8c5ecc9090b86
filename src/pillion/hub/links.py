"""The open sockets of this process, and the frames that the store's events cause on them."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any, cast

from aiohttp import WSCloseCode, WSMsgType, web

from pillion.errors import Failure
from pillion.hub import backlog
from pillion.hub.presence import Presence, State
from pillion.hub.settings import Settings
from pillion.hub.store import Deleted, Event, Expiry, Gone, Job, Mail, Posted, Revoked, Store, Tx
from pillion.rooms.protocol import REMOVED, REPLACED, now

CLOSE_SECONDS = 1.0
STATE_SECONDS = 1.0
"""How long a new link has to say that it cannot be woken, before it displaces one that can."""

Frame = dict[str, Any]


@dataclass(eq=False, slots=True)
class Socket:
    """A member's link, or a watcher's socket, which only hears that the room has changed."""

    ws: web.WebSocketResponse
    watching: bool
    device: str
    account: str
    room: str
    member: str | None
    state: State | None = None
    was_wakeable: bool = False
    close_code: int | None = None
    reading: asyncio.Timeout | None = None
    # Frames say how things stand, so a slow reader is owed one of each kind and never a queue.
    news: bool = True
    expiry: bool = True
    notified: bool = False
    sending: bool = False

    @property
    def open(self) -> bool:
        return self.close_code is None


class Links:
    def __init__(self, store: Store, settings: Settings, presence: Presence) -> None:
        self._store, self._settings, self._presence = store, settings, presence
        self._links: dict[str, list[Socket]] = {}
        self._watchers: dict[str, list[Socket]] = {}
        self._serving: set[asyncio.Task[None]] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    def sockets(self) -> list[Socket]:
        groups = (*self._links.values(), *self._watchers.values())
        return [socket for group in groups for socket in group]

    async def serve(self, socket: Socket, admit: Job[object]) -> None:
        """Run an upgraded socket until it closes."""
        index, key = self._place(socket)
        index.setdefault(key, []).append(socket)
        self._serving.add(task := cast("asyncio.Task[None]", asyncio.current_task()))
        try:
            # Again, since the socket heard no events during the upgrade.
            await self._store.read(admit)
            if socket.open:
                async with asyncio.timeout(None) as socket.reading:
                    await self._listen(socket)
        except (Failure, OSError):  # `close` ends the listening with a TimeoutError
            pass
        finally:
            socket.reading = None
            self.close(socket, WSCloseCode.GOING_AWAY)
            try:
                # Only from this task does aiohttp await the peer's answer. Without that, some
                # clients see a broken connection in place of our code.
                await socket.ws.close(code=socket.close_code or 0, drain=False)
            finally:
                self._serving.discard(task)

    async def _listen(self, socket: Socket) -> None:
        if not socket.watching:
            self._arrive(socket)
        self._flush(socket)
        async for message in socket.ws:
            if message.type is not WSMsgType.TEXT or not socket.open:
                continue
            if message.data == "ping":
                await socket.ws.send_str("pong")
            elif not socket.watching and (state := _state(message.data)):
                socket.state = state
                if state.wakeable and not socket.was_wakeable:
                    socket.was_wakeable = True
                    self._displace_others(socket)
                self._update_presence(socket)

    def publish(self, event: Event) -> None:
        match event:
            case Mail(member) | Expiry(member):
                for link in self._links.get(member, ()):
                    link.news |= isinstance(event, Mail)
                    link.expiry |= isinstance(event, Expiry)
                    self._flush(link)
            case Posted(room, readers):
                for watcher in self._watchers.get(room, ()):
                    if readers is None or (watcher.member or watcher.account) in readers:
                        watcher.news = True
                        self._flush(watcher)
            case Gone(room, member, code):
                for socket in (*self._links.get(member, ()), *self._watchers.get(room, ())):
                    # An observer's right may have rested on this member. It can connect again.
                    if socket.member in (member, None):
                        self.close(socket, code if socket.member else WSCloseCode.TRY_AGAIN_LATER)
            case Deleted(room):
                for socket in self.sockets():
                    if socket.room == room:
                        self.close(socket, REMOVED)
            case Revoked():
                self._spawn(self.close_revoked())

    async def close_revoked(self) -> None:
        sockets = self.sockets()

        async def revoked(tx: Tx) -> set[str]:
            sql = "SELECT 1 FROM devices WHERE id = ?1"
            return {id for id in {each.device for each in sockets} if not await tx.one(sql, id)}

        devices = await self._store.read(revoked)
        for socket in sockets:
            if socket.device in devices:
                self.close(socket, WSCloseCode.POLICY_VIOLATION)

    def close(self, socket: Socket, code: int) -> None:
        """The socket stops counting at once, however long its peer takes to answer."""
        if not socket.open:
            return
        socket.close_code = code
        index, key = self._place(socket)
        index[key].remove(socket)
        if not index[key]:
            del index[key]
        if not socket.watching:
            self._update_presence(socket)
        if socket.reading:
            socket.reading.reschedule(0)

    async def close_all(self) -> None:
        for socket in self.sockets():
            self.close(socket, WSCloseCode.GOING_AWAY)
        if tasks := self._serving | self._tasks:
            _, late = await asyncio.wait(tasks, timeout=CLOSE_SECONDS)
            for task in late:
                task.cancel()

    def _place(self, socket: Socket) -> tuple[dict[str, list[Socket]], str]:
        if socket.watching:
            return self._watchers, socket.room
        return self._links, str(socket.member)

    def _arrive(self, link: Socket) -> None:
        """A new link replaces the old, but it must be wakeable to replace one that has been."""
        for other in self._others(link):
            if not (other.was_wakeable and self._settings.additions):
                self.close(other, REPLACED)
        if self._others(link):
            asyncio.get_running_loop().call_later(STATE_SECONDS, self._displace_if_silent, link)
        self._update_presence(link)

    def _displace_if_silent(self, link: Socket) -> None:
        if link.open and link.state is None:
            self._displace_others(link)

    def _displace_others(self, link: Socket) -> None:
        for other in self._others(link):
            self.close(other, REPLACED)

    def _others(self, link: Socket) -> list[Socket]:
        return [other for other in self._links[str(link.member)] if other is not link]

    def _update_presence(self, link: Socket) -> None:
        member = str(link.member)
        self._presence.active_at[member] = now()
        links = self._links.get(member)
        if links and (state := links[0].state):  # a second link is only ever a bystander
            self._presence.states[member] = state
        else:
            self._presence.states.pop(member, None)

    def _flush(self, socket: Socket) -> None:
        if not socket.sending:
            socket.sending = True
            self._spawn(self._send(socket))

    async def _send(self, socket: Socket) -> None:
        try:
            while socket.open and (socket.news or socket.expiry):
                for frame in await self._store.read(lambda tx: self._owed(tx, socket)):
                    await socket.ws.send_str(json.dumps(frame, separators=(",", ":")))
        except (Failure, OSError):  # a link that has missed a frame must not look online
            self.close(socket, WSCloseCode.INTERNAL_ERROR)
        finally:
            socket.sending = False

    async def _owed(self, tx: Tx, socket: Socket) -> list[Frame]:
        news, expiry, socket.news, socket.expiry = socket.news, socket.expiry, False, False
        if socket.watching:
            return [{"t": "changed"}]
        frames, additions = [], self._settings.additions
        if news:
            unread = await backlog.summary(tx, str(socket.member), 0, additions)
            if unread:
                frames.append({"t": "notify", **unread})
            elif socket.notified and additions:
                frames.append({"t": "clear"})
            socket.notified = unread is not None
        sql = "SELECT 1 FROM expired WHERE sender = ?1 AND told = 0 LIMIT 1"
        if expiry and additions and await tx.one(sql, socket.member):
            frames.append({"t": "expired"})
        return frames

    def _spawn(self, work: Coroutine[Any, Any, object]) -> None:
        async def run() -> None:
            with contextlib.suppress(Failure, OSError):  # the store has logged its own fault
                await work

        task = asyncio.create_task(run())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _state(text: str) -> State | None:
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(text):
            case {"t": "state", "wakeable": bool(wakeable), **rest}:
                reason = rest.get("reason")
                # Through UTF-8, since JSON can spell half of a surrogate pair.
                said = reason[:200].encode(errors="replace") if isinstance(reason, str) else b""
                return State(wakeable, rest.get("busy") is True, said.decode())
    return None
