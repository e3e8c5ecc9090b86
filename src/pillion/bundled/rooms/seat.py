"""One conversation's place in a room: its link, its wakes, and what its owner is told."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any

from pillion import Context, Failure, UsageError
from pillion.bundled.rooms.mailbox import Mailbox
from pillion.messages import CustomMessage
from pillion.presentation.text import clean, clip
from pillion.rooms import (
    Cleared,
    Client,
    Connected,
    Dropped,
    Ended,
    Joined,
    Link,
    Login,
    MailExpired,
    Unread,
    workspace_of,
)
from pillion.rooms.protocol import PUSH_HOSTS
from pillion.rooms.wake import WakeMachine, notice_text

if TYPE_CHECKING:
    from pillion import Agent

log = logging.getLogger("pillion")

NOTICE, NOTE, STATE = "tandry", "tandry-note", "tandry-wakes"
POLL_SECONDS = 0.25
GRACE_SECONDS = 2.0
"""How long an unreachable Hub may hold up the first prompt, or the end of a session."""


class Seat:
    """Until the conversation joins, it opens nothing and runs nothing."""

    def __init__(self, ctx: Context, client: Client, id: str, budget: int) -> None:
        self.ctx, self.client = ctx, client
        self.conversation = client.conversation(
            id, host=ctx.host if ctx.host in PUSH_HOSTS else "pi"
        )
        self.machine = WakeMachine(budget)
        self.mailbox = Mailbox(self.conversation, self.machine, ctx)
        self.agent: Agent | None = None
        """A library agent, whose runs the seat must start itself."""
        self.login: Login | None = None
        self.ended: Ended | None = None
        self.dropped: str | None = None
        self.dialogs = 0
        self.fault: str | None = None
        """How the run in progress would have failed, were it to end now."""
        self.stopped = False
        self._link: Link | None = None
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._news, self._caught_up, self._tried = (asyncio.Event() for _ in range(3))
        self._gave_way = False
        """Whether the link was taken at a time when nothing could have woken this anyway."""
        self._stored, self._status, self._paused = (0, False), "", False

    async def start(self) -> None:
        if self.conversation.membership is None:
            return
        for entry in await self.ctx.get_entries(STATE):
            match entry.get("data"):
                case {"version": 1, "spent": int(spent), "muted": bool(muted), "id": id}:
                    if id == self.conversation.id:  # a fork inherits the entries
                        self._stored = self.machine.spent, self.machine.muted = spent, muted
        await self.listen()

    async def close(self) -> None:
        await self._cancel(*self._tasks)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.mailbox.acknowledge(), GRACE_SECONDS)

    # Membership

    async def join(self, code: str, intro: str, name: str | None, continues: str | None) -> Joined:
        if self.conversation.membership is None:
            await self._forget()
        joined = await self.conversation.join(
            code,
            intro=intro,
            name=name,
            continues=continues,
            workspace=workspace_of(self.ctx.cwd),
            max_bytes=8000,
        )
        if joined.outcome != "reused":
            await self._forget()
        await self.listen()
        with contextlib.suppress(TimeoutError):  # so that the next sender finds it online
            await asyncio.wait_for(self._tried.wait(), GRACE_SECONDS)
        return joined

    async def leave(self) -> None:
        await self._cancel("link")  # or the Hub's goodbye would be reported as a removal
        try:
            await self.conversation.leave()
        finally:
            await (self.listen() if self.conversation.membership else self._forget())

    async def _forget(self) -> None:
        await self._cancel("link")
        await self._drop_mail()
        self.ended = None
        self.changed()

    async def _drop_mail(self) -> None:
        """A place in one room's mail would skip, and then acknowledge, mail in the next room."""
        await self._cancel("acknowledge")
        self.machine.reset()
        self.mailbox = Mailbox(self.conversation, self.machine, self.ctx)

    async def log_in(self, then: Callable[[], Awaitable[object]] | None = None) -> Login:
        """Begin a device login, which finishes by itself and `then` runs what waited for it."""
        if self.login and then is None:
            return self.login
        login = self.login = self.login or await self.client.start_login()

        async def finish() -> None:
            try:
                account = await self.client.finish_login(login)
                self.login = None
                await self.ctx.ui.notify(f"Logged in to {self.client.hub} as {account.handle}.")
                await self.listen()
                if then:
                    await then()
            except Failure as error:
                self.login = None
                await self.ctx.ui.notify(f"{error.message} {error.recovery}", "warning")

        await self._cancel("login")
        self._spawn("login", finish())
        return login

    async def log_out(self) -> bool:
        await self._cancel("login", "link")
        self.login, self.ended = None, Ended("not_logged_in", "This device is logged out.")
        self.changed()
        return await self.client.logout()

    # The link

    async def listen(self) -> None:
        """Open the link, if there is a membership and the link is not open."""
        if self.conversation.membership and self._link is None:
            self.ended = self.dropped = None
            self._tried.clear()
            self._link = self.conversation.link(wakeable=False)
            self.changed()
            self._spawn("link", self._listen(self._link))
            self._spawn("wake", self._keep_watch())

    async def _listen(self, link: Link) -> None:
        try:
            async with link:
                await self._catch_up()
                async for frame in link:
                    match frame:
                        case Connected():
                            if self.dropped:  # the mail may have been deleted meanwhile
                                self.machine.hear(None)
                            self.dropped = None
                            await self._catch_up()
                            self.acknowledge()
                        case Unread():
                            await self._catch_up()
                            self.machine.hear(frame)
                        case Cleared():
                            self.machine.hear(None)
                        case Dropped(reason):
                            self.dropped = reason
                        case MailExpired():
                            with contextlib.suppress(Failure):  # the next link says it again
                                await self.mailbox.peek()
                            await self._tell_expired()
                        case Ended(cause):
                            self.ended = frame
                            if cause in ("continued", "removed"):
                                await self._drop_mail()
                            self._gave_way = cause == "replaced" and bool(self.machine.reason)
                            if not self._gave_way:
                                await self.ctx.ui.notify(f"Rooms: {frame.reason}", "warning")
                    self._tried.set()
                    self.changed()
        except Exception as error:
            log.exception("The room's link failed")
            self.dropped = f"It failed with {type(error).__name__}. The next prompt opens it again."
        finally:
            self._link = None
            self.changed()

    async def _catch_up(self) -> None:
        if not self.mailbox.reconciled:
            with contextlib.suppress(Failure):  # the link meets the same fault, and reports it
                await self.mailbox.reconcile()
            self.acknowledge()
            self.changed()
            await self._tell_expired()
        self._caught_up.set()

    async def _tell_expired(self) -> None:
        if text := self.mailbox.take_expired():
            await self.note(text)

    async def owner_spoke(self) -> None:
        """Refill the budget, and take up a link whose reason for ending has passed."""
        self.machine.owner_spoke()
        match self.ended:
            case None | Ended("continued" | "removed"):  # another process may have joined since
                await self.listen()
            case Ended("not_logged_in") if self.client.has_token:
                await self.listen()
            case Ended("replaced") if self._gave_way and self.interactive:
                await self.listen()

    @property
    def interactive(self) -> bool:
        """Whether the host stays up between runs, and can start one."""
        return self.ctx.mode in ("tui", "rpc")

    async def caught_up(self) -> None:
        """Wait until it is known what mail came while this conversation was away."""
        if self._link:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._caught_up.wait(), GRACE_SECONDS)
            self._caught_up.set()

    def acknowledge(self) -> None:
        if self.mailbox.owes:
            self._spawn("acknowledge", self.mailbox.acknowledge())

    @property
    def obstacle(self) -> str | None:
        """The first reason why mail would not wake this conversation now."""
        if self.ended:
            return self.ended.reason
        if not self.conversation.membership:
            return "This conversation has not joined a room."
        if not (self._link and self._link.connected):
            return f"Reconnecting. {self.dropped}" if self.dropped else "Connecting."
        return self.machine.reason

    # Waking

    def changed(self) -> None:
        """Tell the Hub how things stand, and look at the mail again."""
        self._report()
        self._news.set()

    def _report(self) -> None:
        machine = self.machine
        machine.unable = self._unable()
        if self._link:
            reason, busy = machine.reason, machine.engaged or self.dialogs > 0
            self._link.set_state(wakeable=reason is None, busy=busy, reason=reason)

    def _unable(self) -> str | None:
        if self._link is None:
            return "It has no link."
        if self.agent is None and not self.interactive:
            return f"It runs in {self.ctx.mode} mode, which nothing wakes."
        try:
            if self.ctx.host == "pi":  # the others lend no model, though they have one
                _ = self.ctx.model
        except UsageError:
            return "It has no model."
        return None

    async def _keep_watch(self) -> None:
        machine = self.machine
        while True:
            self._news.clear()
            try:
                await self._show()
                if machine.waiting:
                    await self._poll()
            except Exception as error:  # while the link says online, this loop must not end
                log.warning("Rooms could not reach the host: %s", error)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS if machine.waiting else None):
                    await self._news.wait()

    async def _poll(self) -> None:
        if self.agent:
            await self.agent.wait_for_idle()
        idle = bool(self.agent) or (await self.ctx.is_idle() and not self.dialogs)
        unread = self.machine.poll(time.monotonic(), idle)
        if unread is None:
            return self._report()
        self.changed()
        try:
            if self.agent:
                await self.agent.run(CustomMessage(custom_type=NOTICE, content=notice_text(unread)))
            else:
                await self._show()  # first, so that a run which crashes the host is counted
                text = notice_text(unread)
                await self.ctx.send_message(NOTICE, text, deliver_as="followUp", trigger_turn=True)
        except Exception as error:
            self.machine.settle(time.monotonic(), clip(clean(str(error)), 300) or repr(error))
            self.changed()
        return None

    async def _show(self) -> None:
        """Bring the status line and the session's record of the budget up to date."""
        machine, ctx, membership = self.machine, self.ctx, self.conversation.membership
        words = [membership.member] if membership else []
        if membership:
            words += [f"{machine.unread.unread} unread"] if machine.unread else []
            words += ["muted" if machine.muted else "offline"] if self.obstacle else []
        if (status := " · ".join(words)) != self._status:
            self._status = status
            await ctx.ui.set_status("tandry", status or None)
        paused, was_paused = 0 < machine.budget <= machine.spent, self._paused
        self._paused = paused
        if paused and not was_paused:
            message = f"Waking is paused after {machine.spent} wakes without you. Mail is kept."
            await ctx.ui.notify(f"{message} Any prompt resumes it.", "warning")
        if (state := (machine.spent, machine.muted)) != self._stored:
            self._stored, id = state, self.conversation.id
            await ctx.append_entry(
                STATE, {"version": 1, "id": id, "spent": state[0], "muted": state[1]}
            )

    async def note(self, text: str) -> None:
        """Tell the owner and the model, and start no run. It must hold no member's text."""
        await self.ctx.send_message(NOTE, text, trigger_turn=False)

    # Tasks

    def _spawn(self, name: str, work: Coroutine[Any, Any, None]) -> None:
        """Start this work, unless the task of that name is still at it."""
        if name in self._tasks and not self._tasks[name].done():
            return work.close()
        self._tasks[name] = asyncio.create_task(work, name=f"rooms {name}")
        return None

    async def _cancel(self, *names: str) -> None:
        tasks = [self._tasks.pop(name) for name in names if name in self._tasks]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks)
        if "link" in names:  # it may have been cancelled before its first step
            self._link = None
