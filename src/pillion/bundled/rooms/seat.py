"""One conversation's place in a room: joining, leaving and logging in.

A seat's `Listener` tells the `WakeMachine` of mail, its `Waker` starts the runs that the machine
asks for, and its `Mailbox` takes the mail into the transcript.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable

from pillion import Context, Failure
from pillion.bundled.rooms.listener import Listener
from pillion.bundled.rooms.mailbox import Mailbox
from pillion.bundled.rooms.tasks import Tasks, at_most
from pillion.bundled.rooms.transcript import left_unfinished
from pillion.bundled.rooms.waker import Waker
from pillion.rooms import Client, Ended, Joined, Login, workspace_of
from pillion.rooms.wake import WakeMachine

log = logging.getLogger("pillion")

POLL_SECONDS = 0.25


class Seat:
    """Until the conversation joins, it opens nothing and runs nothing."""

    def __init__(self, ctx: Context, client: Client, id: str, budget: int) -> None:
        self.ctx, self.client = ctx, client
        host = ctx.host if ctx.host in ("claude", "codex") else "pi"  # the Hub knows no others
        self.conversation = client.conversation(id, host=host)
        self.machine = WakeMachine(budget)
        self.listener = Listener(ctx, self.conversation, self.machine, self.changed)
        self.waker = Waker(ctx, self.conversation.id, self.machine, self.changed)
        self.login: Login | None = None
        self.turn_ended_at = 0.0
        self._tasks, self._news = Tasks(), asyncio.Event()
        self._status = ""

    @property
    def mailbox(self) -> Mailbox:
        return self.listener.mailbox

    async def start(self) -> None:
        if self.conversation.membership:
            await self.waker.restore()
            resumed = self.waker.interactive and await self.ctx.is_idle()
            if resumed and left_unfinished(await self.ctx.get_branch()):
                self.machine.interrupted()
                await self.waker.warn_unfinished()
            self.listen()

    async def close(self) -> None:
        await self._tasks.cancel()
        await self.listener.close()

    def listen(self) -> None:
        """Go online, if there is a membership."""
        if self.conversation.membership:
            self.listener.start()
            self._tasks.spawn("watch", self._keep_watch())

    async def join(self, code: str, intro: str, name: str | None, continues: str | None) -> Joined:
        if self.conversation.membership is None:
            await self.listener.stop()
        joined = await self.conversation.join(
            code,
            intro=intro,
            name=name,
            continues=continues,
            workspace=workspace_of(self.ctx.cwd),
            max_bytes=8000,
        )
        if joined.outcome != "reused":
            await self.listener.stop()
        self.listen()
        await self.listener.tried()  # so that the next sender finds it online
        return joined

    async def leave(self) -> None:
        await self.listener.stop()  # or the Hub's goodbye would be reported as a removal
        try:
            await self.conversation.leave()
        finally:
            self.listener.follow_membership()
            self.listen()
            self.changed()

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
                self.listen()
                if then:
                    await then()
            except Failure as error:
                self.login = None
                await self.ctx.ui.notify(f"{error.message} {error.recovery}", "warning")

        await self._tasks.cancel("login")
        self._tasks.spawn("login", finish())
        return login

    async def log_out(self) -> bool:
        await self._tasks.cancel("login")
        self.login = None
        await self.listener.stop(Ended("not_logged_in", "This device is logged out."))
        return await self.client.logout()

    def owner_spoke(self) -> None:
        """Refill the budget, and take up a link whose reason for ending has passed."""
        self.machine.owner_spoke()
        match self.listener.ended:
            case None | Ended("continued" | "removed"):  # another process may have joined since
                self.listen()
            case Ended("not_logged_in") if self.client.has_token:
                self.listen()
            case Ended("replaced") if self.listener.gave_way:
                self.listen()

    def changed(self) -> None:
        """Tell the Hub how things stand, and look at the mail again."""
        self._report()
        self._news.set()

    def _report(self) -> None:
        machine, link = self.machine, self.listener.link
        machine.unable = self.waker.unable if link else "It has no link."
        if link:
            reason, busy = machine.reason, machine.engaged or self.waker.dialogs > 0
            link.set_state(wakeable=reason is None, busy=busy, reason=reason)

    async def _keep_watch(self) -> None:
        while True:
            self._news.clear()
            try:
                await self._show()
                await self.waker.save()
                if self.machine.waiting:
                    await self.waker.poll()
                    self._report()
            except Exception as error:  # while the link says online, this loop must not end
                log.warning("Rooms could not reach the host: %s", error)
            await at_most(POLL_SECONDS if self.machine.waiting else None, self._news.wait())

    async def _show(self) -> None:
        machine, words = self.machine, list[str]()
        if membership := self.conversation.membership:
            words += [membership.member]
            words += [f"{machine.unread.unread} unread"] if machine.unread else []
            words += ["muted" if machine.muted else "offline"] if self.listener.obstacle else []
        if (status := " · ".join(words)) != self._status:
            self._status = status
            await self.ctx.ui.set_status("tandry", status or None)
