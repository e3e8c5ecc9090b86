"""The link to the Hub, whose news goes to the wake machine and the mailbox."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import Callable

from pillion import Context, Failure, Unsupported
from pillion.bundled.rooms.mailbox import Mailbox
from pillion.bundled.rooms.tasks import Tasks, at_most
from pillion.rooms import (
    Cleared,
    Connected,
    Conversation,
    Dropped,
    Ended,
    Frame,
    Link,
    MailExpired,
    Unread,
)
from pillion.rooms.wake import WakeMachine

log = logging.getLogger("pillion")

# How long a Hub may hold up a join, the first prompt or the end of a session.
SLOW_SECONDS = 5.0
DOWN_SECONDS = 2.0


class Listener:
    """It calls `changed` whenever it has learnt something."""

    def __init__(
        self,
        ctx: Context,
        conversation: Conversation,
        machine: WakeMachine,
        changed: Callable[[], None],
    ) -> None:
        self._ctx, self._conversation = ctx, conversation
        self._machine, self._changed = machine, changed
        self._mailbox = Mailbox(conversation, machine, ctx)
        self.link: Link | None = None
        self.ended: Ended | None = None
        self.gave_way = False
        """Whether the link was taken at a time when nothing could have woken this anyway."""
        self._dropped: str | None = None
        self._tasks = Tasks()
        self._tried, self._caught_up = asyncio.Event(), asyncio.Event()

    def start(self) -> None:
        """Open the link, unless it is open."""
        if self.link is None:
            self.ended = self._dropped = None
            self._tried.clear()
            self.link = self._conversation.link(wakeable=False)
            self._changed()
            self._tasks.spawn("link", self._listen(self.link))

    async def stop(self, ended: Ended | None = None) -> None:
        await self._tasks.cancel("link")
        self.link, self.ended = None, ended
        self.follow_membership()
        self._changed()

    async def close(self) -> None:
        await self._tasks.cancel()
        await at_most(DOWN_SECONDS, self.mailbox.acknowledge())

    @property
    def mailbox(self) -> Mailbox:
        self.follow_membership()
        return self._mailbox

    def follow_membership(self) -> None:
        """A place in one member's mail would skip, and then acknowledge, mail of the next."""
        if self._mailbox.outdated:
            self._machine.reset()
            self._mailbox = Mailbox(self._conversation, self._machine, self._ctx)
            if self.link and self.link.connected:  # the Hub will not say again what is unread
                self._tasks.spawn("catch up", self._catch_up())

    def acknowledge(self) -> None:
        if self.mailbox.owes:
            self._tasks.spawn("acknowledge", self.mailbox.acknowledge())

    async def tried(self) -> None:
        """Wait until the link has opened, or has failed to."""
        await at_most(SLOW_SECONDS, self._tried.wait())

    async def caught_up(self) -> None:
        """Wait, once, until it is known what mail came while this conversation was away."""
        if self.link and not self._caught_up.is_set():
            await self.tried()
            if self.link and self._tried.is_set():
                seconds = SLOW_SECONDS if self.link.connected else DOWN_SECONDS
                await at_most(seconds, self._caught_up.wait())
            self._caught_up.set()

    @property
    def obstacle(self) -> str | None:
        """The first reason why mail would not wake this conversation now."""
        if self.ended:
            return self.ended.reason
        if not self._conversation.membership:
            return "This conversation has not joined a room."
        if not (self.link and self.link.connected):
            return f"Reconnecting. {self._dropped}" if self._dropped else "Connecting."
        return self._machine.reason

    async def _listen(self, link: Link) -> None:
        try:
            async with link:
                async for frame in link:
                    self._tried.set()
                    await self._hear(frame)
                    self._changed()
        except Exception as error:
            log.exception("The room's link failed")
            kind = type(error).__name__
            self._dropped = f"It failed with {kind}. The next prompt opens it again."
        finally:
            self.link = None
            self._tried.set()
            self._caught_up.set()
            self._changed()

    async def _hear(self, frame: Frame) -> None:
        match frame:
            case Connected():
                if self._dropped:  # the mail may have been deleted meanwhile
                    self._machine.hear(None)
                    self.mailbox.doubt()
                self._dropped = None
                await self._catch_up()
            case Unread():
                await self._catch_up()
                self._machine.hear(frame)
            case Cleared():
                self._machine.hear(None)
            case Dropped(reason):
                self._dropped = reason
                if not self._caught_up.is_set():  # requests may get through where a link cannot
                    await self._catch_up()
            case MailExpired():
                with contextlib.suppress(Failure):  # the next link says it again
                    await self.mailbox.peek()
                await self._tell_expired()
            case Ended(cause):
                self.ended = frame
                self.follow_membership()
                self.gave_way = cause == "replaced" and bool(self._machine.reason)
                if not self.gave_way:
                    await self._ctx.ui.notify(f"Rooms: {frame.reason}", "warning")

    async def _catch_up(self) -> None:
        tried = None
        while (mailbox := self.mailbox) is not tried and not mailbox.reconciled:
            tried = mailbox
            with contextlib.suppress(Failure):  # the link meets the same fault, and reports it
                await mailbox.reconcile()
            await self._tell_expired()
        self.acknowledge()
        self._caught_up.set()
        self._changed()

    async def _tell_expired(self) -> None:
        # Only a result reaches an MCP client's model, so there the next inbox tells it.
        if self._ctx.host != "mcp" and (text := self.mailbox.take_expired()):
            await note(self._ctx, text)


async def note(ctx: Context, text: str) -> None:
    """Tell the owner and the model, and start no run. It must hold no member's text."""
    try:
        await ctx.send_message("tandry-note", text, trigger_turn=False)
    except Unsupported:
        await ctx.ui.notify(text)
