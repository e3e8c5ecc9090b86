"""The open sockets of this process: which of them each event concerns, and their presence."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any, cast

from aiohttp import WSCloseCode

from pillion.errors import Failure
from pillion.hub import presence, store
from pillion.hub.presence import Link, Presence, State
from pillion.hub.sockets import Socket
from pillion.hub.store import Event, Store, Tx, marks
from pillion.rooms.protocol import REMOVED, REPLACED, now

CLOSE_SECONDS = 1.0
DEVICES_AT_ONCE = 200
STATE_SECONDS = 1.0
"""How long a new link has to say that it cannot be woken, before it displaces one that can."""


class Links:
    def __init__(self, store: Store, presence: Presence) -> None:
        self._store, self._presence = store, presence
        self._links: dict[str, list[Socket]] = {}
        self._watchers: dict[str, list[Socket]] = {}
        self._unrecorded: set[Socket] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    def sockets(self) -> list[Socket]:
        groups = (*self._links.values(), *self._watchers.values())
        return [socket for group in groups for socket in group]

    async def serve(self, socket: Socket) -> None:
        """Run an upgraded socket until it closes."""
        index = self._watchers if socket.watching else self._links
        key = socket.who.room if socket.watching else str(socket.who.member)
        index.setdefault(key, []).append(socket)
        self._tasks.add(task := cast("asyncio.Task[None]", asyncio.current_task()))
        try:
            await socket.listen(self._record)
        finally:
            # It stops counting without waiting for its peer's answer.
            index[key].remove(socket)
            if not index[key]:
                del index[key]
            self._spawn(self._record(socket))
            try:
                # Only from this task does aiohttp await the peer's answer. Without that, some
                # clients see a broken connection in place of our code.
                await socket.ws.close(code=socket.close_code or 0, drain=False)
            finally:
                self._tasks.discard(task)

    def publish(self, event: Event) -> None:
        match event:
            case store.Posted(room, readers):
                for watcher in self._watchers.get(room, ()):
                    if readers is None or (watcher.who.member or watcher.who.account) in readers:
                        watcher.tell(news=True)
            case store.Mail(members):
                for member in members:
                    for link in self._links.get(member, ()):
                        link.tell(news=True)
            case store.Expiry(member):
                for link in self._links.get(member, ()):
                    link.tell(expiry=True)
            case store.Gone(room, member, conversation, code):
                for socket in (*self._links.get(member, ()), *self._watchers.get(room, ())):
                    if socket.who.member is None:
                        # An observer's right may have rested on this member. It can come again.
                        socket.close(WSCloseCode.TRY_AGAIN_LATER)
                    elif (socket.who.member, *socket.who.conversation) == (member, *conversation):
                        socket.close(code)
            case store.Replaced(member, id):
                for link in self._links.get(member, ()):
                    if link.id == id:
                        link.close(REPLACED)
            case store.Deleted(room):
                for socket in self.sockets():
                    if socket.who.room == room:
                        socket.close(REMOVED)
            case store.Revoked():
                self._spawn(self._close_revoked())
            case store.Missed():
                for socket in self.sockets():
                    self._spawn(self._catch_up(socket))

    def retry_records(self) -> None:
        links, self._unrecorded = self._unrecorded, set()
        for link in links:
            self._spawn(self._record(link))

    async def close_all(self) -> None:
        for socket in self.sockets():
            socket.close(WSCloseCode.GOING_AWAY)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_SECONDS):
                while self._tasks:  # each socket that ends has that recorded
                    await asyncio.wait(self._tasks)
        for task in self._tasks:
            task.cancel()

    async def _catch_up(self, socket: Socket) -> None:
        await socket.catch_up()
        await self._record(socket)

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
                socket.close(code)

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

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
