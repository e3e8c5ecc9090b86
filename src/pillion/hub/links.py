"""The open sockets of this process, and the frames that the store's events cause on them."""

from __future__ import annotations

import asyncio
import contextlib
import json
import secrets
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from aiohttp import WSCloseCode, WSMsgType, web

from pillion.errors import Failure
from pillion.hub import backlog, presence
from pillion.hub.presence import Link, Presence, State
from pillion.hub.settings import Settings
from pillion.hub.store import (
    Deleted,
    Event,
    Expiry,
    Gone,
    Job,
    Mail,
    Missed,
    Posted,
    Replaced,
    Revoked,
    Store,
    Tx,
    marks,
)
from pillion.rooms.protocol import REMOVED, REPLACED, now

CLOSE_SECONDS = 1.0
DEVICES_AT_ONCE = 200
STATE_SECONDS = 1.0
"""How long a new link has to say that it cannot be woken, before it displaces one that can."""

Frame = dict[str, Any]


class Admission(NamedTuple):
    """Whose a socket is. It stays open only while its headers would give the same again."""

    device: str
    account: str
    room: str
    member: str | None
    conversation: Sequence[str | None]


@dataclass(eq=False, slots=True)
class Socket:
    """A member's link, or a watcher's socket, which only hears that the room has changed."""

    ws: web.WebSocketResponse
    watching: bool
    who: Admission
    admit: Job[Admission]
    id: str = field(default_factory=lambda: secrets.token_urlsafe(9))
    state: State | None = None
    firm: bool = False
    insisting: bool = False
    node: int | None = None
    """The node under which the store last recorded it."""
    close_code: int | None = None
    reading: asyncio.Timeout | None = None
    # Frames say how things stand, so a slow reader is owed one of each kind and never a queue.
    news: bool = True
    expiry: bool = True
    pongs: int = 0
    notified: bool = False
    sending: bool = False

    @property
    def open(self) -> bool:
        return self.close_code is None

    async def admitted(self, tx: Tx) -> bool:
        with contextlib.suppress(Failure):
            return await self.admit(tx) == self.who
        return False


class Links:
    def __init__(self, store: Store, settings: Settings, presence: Presence) -> None:
        self._store, self._settings, self._presence = store, settings, presence
        self._links: dict[str, list[Socket]] = {}
        self._watchers: dict[str, list[Socket]] = {}
        self._unrecorded: set[Socket] = set()
        self._serving: set[asyncio.Task[None]] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    def sockets(self) -> list[Socket]:
        groups = (*self._links.values(), *self._watchers.values())
        return [socket for group in groups for socket in group]

    async def serve(self, socket: Socket) -> None:
        """Run an upgraded socket until it closes."""
        index, key = self._place(socket)
        index.setdefault(key, []).append(socket)
        self._serving.add(task := cast("asyncio.Task[None]", asyncio.current_task()))
        try:
            await self._readmit(socket)  # it heard no events during the upgrade
            if socket.open:
                async with asyncio.timeout(None) as socket.reading:
                    await self._listen(socket)
        except OSError:  # `close` ends the listening with a TimeoutError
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
        self._flush(socket)
        await self._record(socket)
        async for message in socket.ws:
            if message.type is not WSMsgType.TEXT or not socket.open:
                continue
            if message.data == "ping":
                socket.pongs += 1
                self._flush(socket)
            elif (state := _state(message.data)) and state != socket.state:
                socket.state = state
                socket.firm |= state.wakeable and self._settings.additions
                await self._record(socket)

    def publish(self, event: Event) -> None:
        match event:
            case Mail(members):
                for member in members:
                    for link in self._links.get(member, ()):
                        link.news = True
                        self._flush(link)
            case Posted(room, readers):
                for watcher in self._watchers.get(room, ()):
                    if readers is None or (watcher.who.member or watcher.who.account) in readers:
                        watcher.news = True
                        self._flush(watcher)
            case Expiry(member):
                for link in self._links.get(member, ()):
                    link.expiry = True
                    self._flush(link)
            case Gone(room, member, conversation, code):
                for socket in (*self._links.get(member, ()), *self._watchers.get(room, ())):
                    if socket.who.member is None:
                        # An observer's right may have rested on this member. It can come again.
                        self.close(socket, WSCloseCode.TRY_AGAIN_LATER)
                    elif (socket.who.member, *socket.who.conversation) == (member, *conversation):
                        self.close(socket, code)
            case Replaced(member, id):
                for link in tuple(self._links.get(member, ())):
                    if link.id == id:
                        self.close(link, REPLACED)
            case Deleted(room):
                for socket in self.sockets():
                    if socket.who.room == room:
                        self.close(socket, REMOVED)
            case Revoked():
                self._spawn(self._close_revoked())
            case Missed():
                for socket in self.sockets():
                    self._spawn(self._catch_up(socket))

    def retry_records(self) -> None:
        links, self._unrecorded = self._unrecorded, set()
        for link in links:
            self._spawn(self._record(link))

    async def _catch_up(self, socket: Socket) -> None:
        await self._readmit(socket)
        socket.news = socket.expiry = True
        self._flush(socket)
        await self._record(socket)

    async def _readmit(self, socket: Socket) -> None:
        """If it is closed, its client connects again, and is told why in the refusal."""
        with contextlib.suppress(Failure):
            if await self._store.read(socket.admitted):
                return
        self.close(socket, WSCloseCode.GOING_AWAY)

    async def _close_revoked(self) -> None:
        sockets = self.sockets()
        devices = list({socket.who.device for socket in sockets})

        async def working(tx: Tx) -> set[str]:
            found: set[str] = set()
            for start in range(0, len(devices), DEVICES_AT_ONCE):
                ids = devices[start : start + DEVICES_AT_ONCE]
                rows = await tx.all(f"SELECT id FROM devices WHERE id IN ({marks(ids)})", *ids)
                found.update(row[0] for row in rows)
            return found

        try:
            kept, code = await self._store.read(working), WSCloseCode.POLICY_VIOLATION
        except Failure:  # any of them may be the one
            kept, code = set(), WSCloseCode.INTERNAL_ERROR
        for socket in sockets:
            if socket.who.device not in kept:
                self.close(socket, code)

    def close(self, socket: Socket, code: int) -> None:
        """The socket stops counting without waiting for its peer's answer."""
        if not socket.open:
            return
        socket.close_code = code
        index, key = self._place(socket)
        index[key].remove(socket)
        if not index[key]:
            del index[key]
        self._spawn(self._record(socket))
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
            return self._watchers, socket.who.room
        return self._links, str(socket.who.member)

    async def _record(self, socket: Socket) -> None:
        """Tell the store how a link stands. If that fails, the link still gets its notices."""
        if socket.watching:
            return
        room, member = socket.who.room, str(socket.who.member)
        self._presence.active_at[room, member] = now()

        async def record(tx: Tx) -> tuple[int | None, bool]:
            link = Link(socket.id, room, member, socket.firm, socket.state or State())
            if not socket.open:
                await presence.forget(tx, link)
            # With no node, `Missed` will bring it here again. One that has lost its member
            # meanwhile must not replace that member's next link.
            elif (node := self._store.node) and (node == socket.node or await socket.admitted(tx)):
                insist = socket.insisting and socket.state is None
                return node, await presence.record(tx, link, node, socket.node, insist)
            return socket.node, False

        try:
            socket.node, second = await self._store.write(record, room)
        except Failure:
            self._unrecorded.add(socket)
        else:
            if second and socket.state is None:
                asyncio.get_running_loop().call_later(STATE_SECONDS, self._insist, socket)

    def _insist(self, link: Socket) -> None:
        if link.open and link.state is None:
            link.insisting = True
            self._spawn(self._record(link))

    def _flush(self, socket: Socket) -> None:
        if not socket.sending:
            socket.sending = True
            self._spawn(self._send(socket))

    async def _send(self, socket: Socket) -> None:
        try:
            while socket.open and (socket.news or socket.expiry or socket.pongs):
                # A pong follows the frames that were owed before its ping.
                pongs, socket.pongs = socket.pongs, 0
                for frame in await self._owed(socket):
                    await socket.ws.send_str(json.dumps(frame, separators=(",", ":")))
                for _ in range(pongs):
                    await socket.ws.send_str("pong")
        except (Failure, OSError):  # a link that has missed a frame must not look online
            self.close(socket, WSCloseCode.INTERNAL_ERROR)
        finally:
            socket.sending = False

    async def _owed(self, socket: Socket) -> list[Frame]:
        news, expiry, socket.news, socket.expiry = socket.news, socket.expiry, False, False
        if socket.watching:
            return [{"t": "changed"}] if news else []
        member, additions = str(socket.who.member), self._settings.additions
        frames: list[Frame] = []
        if news:
            unread = await self._store.read(lambda tx: backlog.summary(tx, member, 0, additions))
            if unread:
                frames.append({"t": "notify", **unread})
            elif socket.notified and additions:
                frames.append({"t": "clear"})
            socket.notified = unread is not None
        sql = "SELECT 1 FROM expired WHERE sender = ?1 AND told = 0 LIMIT 1"
        if expiry and additions:
            expired = await self._store.read(lambda tx: tx.all(sql, member))
            frames += [{"t": "expired"} for _ in expired]
        return frames

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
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
