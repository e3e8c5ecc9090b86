"""One open WebSocket: the frames that it is owed, and those that it sends."""

from __future__ import annotations

import asyncio
import contextlib
import json
import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aiohttp import WSCloseCode, WSMsgType, web

from pillion.errors import Failure
from pillion.hub import backlog
from pillion.hub.presence import State
from pillion.hub.store import Job, Store, Tx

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
    store: Store
    additions: bool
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
    _listening: asyncio.Timeout | None = None
    _sending: asyncio.Task[None] | None = None
    # Frames say how things stand, so a slow reader is owed one of each kind and never a queue.
    _news: bool = False
    _expiry: bool = False
    _pongs: int = 0
    _notified: bool = False

    @property
    def open(self) -> bool:
        return self.close_code is None

    async def admitted(self, tx: Tx) -> bool:
        with contextlib.suppress(Failure):
            return await self.admit(tx) == self.who
        return False

    async def listen(self, record: Callable[[Socket], Awaitable[None]]) -> None:
        """Run until either side closes. `record` is awaited at first, and for each new state."""
        try:
            async with asyncio.timeout(None) as self._listening:
                await self.catch_up()  # it heard no events during the upgrade
                await record(self)
                async for message in self.ws:
                    if message.type is WSMsgType.TEXT and self._hear(message.data):
                        await record(self)
        except OSError:  # `close` ends the listening with a TimeoutError
            pass
        finally:
            self._listening = None
            self.close(WSCloseCode.GOING_AWAY)

    def close(self, code: int) -> None:
        if self.open:
            self.close_code = code
            if self._listening:
                self._listening.reschedule(0)
            if self._sending:
                self._sending.cancel()

    async def catch_up(self) -> None:
        """Make up for events that it has missed.

        If that closes it, its client connects again, and is told why in the refusal.
        """
        with contextlib.suppress(Failure):
            if await self.store.read(self.admitted):
                self.tell(news=True, expiry=True)
                return
        self.close(WSCloseCode.GOING_AWAY)

    def tell(self, *, news: bool = False, expiry: bool = False) -> None:
        """Send what it is owed. `news` is of its mail or, for a watcher, of its room."""
        self._news |= news
        self._expiry |= expiry
        if self.open and not self._sending:
            self._sending = asyncio.create_task(self._send())

    def _hear(self, text: str) -> bool:
        """Whether this frame changes its state."""
        if text == "ping":
            self._pongs += 1
            self.tell()
        elif (state := _state(text)) and state != self.state:
            self.state = state
            self.firm |= state.wakeable and self.additions
            return True
        return False

    async def _send(self) -> None:
        try:
            while self._news or self._expiry or self._pongs:
                # A pong follows the frames that were owed before its ping.
                pongs, self._pongs = self._pongs, 0
                for frame in await self._owed():
                    await self.ws.send_str(json.dumps(frame, separators=(",", ":")))
                for _ in range(pongs):
                    await self.ws.send_str("pong")
        except Exception as error:  # a link that has missed a frame must not look online
            self.close(WSCloseCode.INTERNAL_ERROR)
            if not isinstance(error, Failure | OSError):
                raise
        finally:
            self._sending = None

    async def _owed(self) -> list[Frame]:
        news, expiry, self._news, self._expiry = self._news, self._expiry, False, False
        if self.watching:
            return [{"t": "changed"}] if news else []
        member, additions = str(self.who.member), self.additions
        frames: list[Frame] = []
        if news:
            unread = await self.store.read(lambda tx: backlog.summary(tx, member, 0, additions))
            if unread:
                frames.append({"t": "notify", **unread})
            elif self._notified and additions:
                frames.append({"t": "clear"})
            self._notified = unread is not None
        sql = "SELECT 1 FROM expired WHERE sender = ?1 AND told = 0 LIMIT 1"
        if expiry and additions:
            expired = await self.store.read(lambda tx: tx.all(sql, member))
            frames += [{"t": "expired"} for _ in expired]
        return frames


def _state(text: str) -> State | None:
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(text):
            case {"t": "state", "wakeable": bool(wakeable), **rest}:
                reason = rest.get("reason")
                # Through UTF-8, since JSON can spell half of a surrogate pair.
                said = reason[:200].encode(errors="replace") if isinstance(reason, str) else b""
                return State(wakeable, rest.get("busy") is True, said.decode())
    return None
