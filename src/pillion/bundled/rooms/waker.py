"""Starting the runs that the wake machine asks for, and keeping its budget in the session."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from pillion import Context, UsageError
from pillion.messages import CustomMessage
from pillion.presentation import clean, clip
from pillion.rooms.wake import WakeMachine, notice_text

if TYPE_CHECKING:
    from pillion import Agent

NOTICE, STATE = "tandry", "tandry-wakes"


class Waker:
    """It calls `changed` when a wake starts or fails."""

    def __init__(
        self, ctx: Context, id: str, machine: WakeMachine, changed: Callable[[], None]
    ) -> None:
        self._ctx, self._id, self._machine, self._changed = ctx, id, machine, changed
        self.agent: Agent | None = None
        """A library agent, which has no host to start its runs."""
        self.dialogs = 0
        self.fault: str | None = None
        """How the run in progress would have failed, were it to end now."""
        self.stopped = False
        self.appended: tuple[str, str] | None = None
        """The id of the last call whose result was given a notice, and that notice."""
        self.unanswered = False
        """Whether a stored result has a notice, and the model has yet to be asked again."""
        self._stored, self._paused = (0, False), False

    @property
    def interactive(self) -> bool:
        """Whether the host stays up between runs, and can start one."""
        return self._ctx.mode in ("tui", "rpc")

    @property
    def unable(self) -> str | None:
        """Why no run can be started."""
        if self._ctx.host == "mcp":
            return "Nothing wakes an MCP client. It reads mail when it checks its inbox."
        if self.agent is None and not self.interactive:
            return f"It runs in {self._ctx.mode} mode, which nothing wakes."
        try:
            if self._ctx.host == "pi":  # the others lend no model, though they have one
                _ = self._ctx.model
        except UsageError:
            return "It has no model."
        return None

    async def poll(self) -> None:
        """Wake the conversation, if it is idle and that is due."""
        if self.agent:
            await self.agent.wait_for_idle()
        idle = bool(self.agent) or (await self._ctx.is_idle() and not self.dialogs)
        if not (unread := self._machine.poll(time.monotonic(), idle)):
            return
        self._changed()
        text = notice_text(unread)
        try:
            if self.agent:
                await self.agent.run(CustomMessage(custom_type=NOTICE, content=text))
            else:
                await self.save()  # first, so that a run which crashes the host is counted
                await self._ctx.send_message(NOTICE, text, deliver_as="followUp", trigger_turn=True)
        except Exception as error:
            self._machine.settle(time.monotonic(), clip(clean(str(error)), 300) or repr(error))
            self._changed()

    async def warn_unfinished(self) -> None:
        text = "Rooms: the run failed after it read its mail, and is not tried again."
        await self._ctx.ui.notify(f"{text} Prompt it to go on.", "warning")

    async def restore(self) -> None:
        for entry in await self._ctx.get_entries(STATE):
            match entry.get("data"):
                case {"version": 1, "spent": int(spent), "muted": bool(muted), "id": id}:
                    if id == self._id:  # a fork inherits the entries
                        self._stored = self._machine.spent, self._machine.muted = spent, muted

    async def save(self) -> None:
        """Record the budget, and tell the owner when it runs out."""
        spent, muted = self._machine.spent, self._machine.muted
        was_paused, self._paused = self._paused, 0 < self._machine.budget <= spent
        if self._paused and not was_paused:
            message = f"Waking is paused after {spent} wakes without you. Mail is kept."
            await self._ctx.ui.notify(f"{message} Any prompt resumes it.", "warning")
        if (spent, muted) != self._stored:
            self._stored = spent, muted
            state = {"version": 1, "id": self._id, "spent": spent, "muted": muted}
            await self._ctx.append_entry(STATE, state)
