"""The WebSocket on which the Hub tells a conversation of its mail."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import json
import random
from collections import deque
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import ValidationError

from pillion.errors import Failure
from pillion.rooms.protocol import CONTINUED, REMOVED, REPLACED, Unread

if TYPE_CHECKING:
    from aiohttp import ClientWebSocketResponse

    from pillion.rooms.conversation import Conversation
    from pillion.rooms.membership import Marker
    from pillion.rooms.transport import Transport

PING_SECONDS = 30.0
PONG_SECONDS = 10.0
RECONNECT_DELAYS: tuple[float, ...] = (1, 2, 5, 15, 30)


@dataclass(frozen=True)
class Connected:
    """The link is open. If any mail is unread, an `Unread` follows."""


@dataclass(frozen=True)
class Dropped:
    """The link is down, and will try again by itself."""

    reason: str


@dataclass(frozen=True)
class Cleared:
    """The unread mail was deleted or has expired, so the last `Unread` no longer holds."""


@dataclass(frozen=True)
class MailExpired:
    """Mail that this member sent expired unread. The next `inbox` lists it."""


Cause = Literal["replaced", "continued", "removed", "not_logged_in", "upgrade_required"]


@dataclass(frozen=True)
class Ended:
    """The last frame. After `continued` and `removed`, the membership is forgotten."""

    cause: Cause
    reason: str


Frame = Unread | Connected | Dropped | Cleared | MailExpired | Ended

_ENDS: dict[object, Ended] = {
    REPLACED: Ended("replaced", "Another process has taken this conversation's link."),
    CONTINUED: Ended("continued", "Another conversation continues as this member."),
    REMOVED: Ended("removed", "This member has left or was removed, or the room was deleted."),
    "not_logged_in": Ended("not_logged_in", "This device is not logged in."),
    "upgrade_required": Ended("upgrade_required", "The Hub needs a newer client."),
}
_ENDS["not_in_room"] = _ENDS[REMOVED]


class Link:
    """A reconnecting stream of frames, from `Conversation.link`. No frame holds a message's body.

        async with conversation.link(wakeable=True) as link:
            async for frame in link:
                if isinstance(frame, Unread): ...

    The member is shown as online only while the link is open and says that it is wakeable. A link
    that is not wakeable never displaces one that is. Of `Unread` frames that pile up in a row,
    only the latest is kept.
    """

    def __init__(self, conversation: Conversation, transport: Transport, marker: Marker) -> None:
        self.connected = False
        self.ended: Ended | None = None
        self._conversation, self._transport, self._marker = conversation, transport, marker
        self._frames: deque[Frame] = deque()
        self._arrived = asyncio.Event()
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._state: dict[str, Any] = {}

    def set_state(self, *, wakeable: bool, busy: bool = False, reason: str | None = None) -> None:
        """Say whether mail can wake this conversation, and if not why. It is sent if it is news."""
        state = {"t": "state", "wakeable": wakeable, "busy": busy}
        if reason:
            state["reason"] = reason[:200]
        if state != self._state:
            self._state = state
            self._changed.set()

    async def __aenter__(self) -> Self:
        """Start connecting, without waiting for the Hub."""
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(lambda _: self._arrived.set())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Go offline, and end the stream."""
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Frame:
        if self._task is None:
            raise RuntimeError("Open the link with `async with` before reading it.")
        while not self._frames:
            if self._task.done():
                if not self._task.cancelled():
                    self._task.result()
                raise StopAsyncIteration
            self._arrived.clear()
            await self._arrived.wait()
        return self._frames.popleft()

    def _put(self, frame: Frame) -> None:
        if self._frames and type(self._frames[-1]) is type(frame):
            self._frames.pop()
        self._frames.append(frame)
        self._arrived.set()

    async def _run(self) -> None:
        pauses = delays()
        while True:
            stay = self._marker.stay
            try:
                if await self._would_displace():
                    end, reason = None, "Another process, which can be woken, holds the link."
                else:
                    end, reason = _ENDS.get(await self._hold()), "The connection closed."
                    pauses = delays()
            except Failure as error:
                end, reason = _ENDS.get(error.code), error.message
                if error.retryable:
                    end = None
            if end:
                if end.cause in ("continued", "removed"):
                    self._marker.forget(stay)
                self.ended = end
                return self._put(end)
            self._put(Dropped(reason))
            await asyncio.sleep(next(pauses))

    async def _would_displace(self) -> bool:
        """Pillion's Hub keeps the wakeable link. On another, we must not open a second."""
        self._marker.require()  # outside a room, fail with no request
        if self._state["wakeable"] or await self._transport.has_additions():
            return False
        members = await self._conversation.members()
        return any(each.me and each.state == "online" for each in members)

    async def _hold(self) -> int | None:
        """Keep one connection until it closes, and return its close code."""
        async with await self._transport.connect("link", self._marker.headers()) as socket:
            reporting = asyncio.create_task(self._report(socket))
            self.connected = True
            self._put(Connected())
            try:
                async for data in frames(socket):
                    if isinstance(data, int):
                        return data
                    if frame := await self._parse(data):
                        self._put(frame)
            finally:
                self.connected = False
                reporting.cancel()
        return None

    async def _report(self, socket: ClientWebSocketResponse) -> None:
        with contextlib.suppress(OSError):  # the reader sees the drop too
            while True:
                self._changed.clear()
                await socket.send_json(self._state)
                await self._changed.wait()

    async def _parse(self, data: dict[str, Any]) -> Frame | None:
        match data.get("t"):
            case "clear":
                return Cleared()
            case "expired":
                return MailExpired()
            case "notify":
                with contextlib.suppress(ValidationError):
                    unread = Unread.model_validate(data)
                    if unread.wake_up_to is None:
                        return unread.model_copy(update={"wake_up_to": await self._waking(unread)})
                    return unread
        return None

    async def _waking(self, unread: Unread) -> int:
        """Find the newest mail that may wake, for a Hub that does not say. In doubt, all may."""
        with contextlib.suppress(Failure, TimeoutError):
            async with asyncio.timeout(PONG_SECONDS / 2):
                inbox = await self._conversation.inbox()
            if inbox.remaining is None:
                seqs = (each.seq for each in inbox.messages if each.wakes)
                return min(unread.up_to, max(seqs, default=0))
        return unread.up_to


def delays() -> Iterator[float]:
    """The pauses between attempts to connect."""
    for delay in itertools.chain(RECONNECT_DELAYS, itertools.repeat(RECONNECT_DELAYS[-1])):
        yield delay * random.uniform(0.75, 1.25)


async def frames(socket: ClientWebSocketResponse) -> AsyncIterator[dict[str, Any] | int]:
    """The JSON objects that arrive, then any close code. It also ends if pings go unanswered."""
    from aiohttp import WSMsgType

    clock = asyncio.get_running_loop().time
    due, pinged = clock() + PING_SECONDS, False
    while True:
        try:
            message = await socket.receive(max(due - clock(), 0.001))
        except TimeoutError:
            if pinged:
                return
            due, pinged = clock() + PONG_SECONDS, True
            with contextlib.suppress(OSError):
                await socket.send_str("ping")
            continue
        if message.type is WSMsgType.CLOSE:
            yield message.data  # `close_code` loses it if the Hub has hung up already
        if message.type not in (WSMsgType.TEXT, WSMsgType.BINARY):
            return
        if pinged:
            due, pinged = clock() + PING_SECONDS, False
        try:
            data = json.loads(message.data)
        except (ValueError, RecursionError):
            continue
        if isinstance(data, dict):
            yield data
