"""`rooms`: conversations message and wake each other, through a Hub."""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from pillion import Context, Extension, Failure, Row, UsageError
from pillion.bundled.rooms import commands, hooks, tools
from pillion.bundled.rooms.seat import Seat
from pillion.presentation import clean, clip
from pillion.rooms import Client, Joined
from pillion.rooms.framing import for_people
from pillion.rooms.wake import BUDGET

if TYPE_CHECKING:
    from rich.console import RenderableType

    from pillion import Agent

__all__ = ["Rooms", "ext"]

COLLAPSED_LINES = 12


class Rooms(Extension):
    """The extension. In a program, make one for each `Agent`, and use `joined`.

    Args:
        client: The Hub and the account. By default, those that the environment names.
        conversation: An id under which the membership outlasts the process.
        wakes: How often mail may wake it between two prompts. By default `$TANDRY_WAKES`, or 20.
    """

    def __init__(
        self,
        client: Client | None = None,
        *,
        conversation: str | None = None,
        wakes: int | None = None,
    ) -> None:
        super().__init__("rooms", description="Message and wake other conversations.")
        self._client, self._conversation, self._wakes = client, conversation, wakes
        self._seat: Seat | None = None
        self.lifespan(self._sit)
        self.flag("tandry-wakes", None, description=f"Wakes between two prompts ({BUDGET})")
        self.flag("tandry-conversation", None, description="An id that keeps the membership")
        row = Row(_project, _render, max_bytes=64 * 1024)
        for tool in tools.ALL:
            self.tool(
                tool,
                name=f"tandry_{tool.__name__}",
                description=" ".join((inspect.getdoc(tool) or "").partition("Args:")[0].split()),
                effect="read" if tool in tools.READING else "external-write",
                approval=False,
                sequential=True,
                # Results keep to half of this, so it never cuts one.
                max_content_bytes=32 * 1024,
                row=row,
            )
        for command in commands.ALL:
            self.command(f"tandry-{command.__name__.replace('_', '-')}")(commands.shown(command))
        self.on("turn_end", hooks.replied)
        for event in hooks.HOOKS:
            self.on(event, hooks.handle)

    @contextlib.asynccontextmanager
    async def joined(
        self, agent: Agent, code: str, *, intro: str, name: str | None = None
    ) -> AsyncIterator[Joined]:
        """For the length of a block, `agent` is in the room and mail starts its runs.

        The block ends once the run in progress has. Without a `conversation` id, the agent leaves.
        """
        if self._seat:
            raise UsageError("This Rooms is in use. Give each agent a Rooms() of its own.")
        async with agent:
            if (seat := self._seat) is None:
                raise UsageError(
                    "Rooms did not start. Write Agent(model, rooms), or see the logged warning."
                )
            seat.waker.agent = agent
            joined = await seat.join(code, intro, name, None)
            seat.mailbox.introduce = joined
            try:
                yield joined
                seat.waker.agent = None
                seat.changed()
                await agent.wait_for_idle()
            finally:
                if self._conversation is None:
                    with contextlib.suppress(Failure):
                        await seat.leave()

    async def _sit(self, ctx: Context) -> AsyncIterator[Seat]:
        budget = _budget(self._wakes, ctx.flags.get("tandry-wakes"))
        async with contextlib.AsyncExitStack() as stack:
            if ctx.host != "pi":  # older Pi lacks the event, and would warn of the handler
                stack.callback(self.on("agent_before_settle", hooks.before_settle))
            if ctx.host == "mcp":
                stack.callback(self.on("tool_execution_start", hooks.before_call))
            client = self._client or await stack.enter_async_context(Client())
            id = self._conversation or ctx.flags.get("tandry-conversation") or ctx.session_id
            seat = self._seat = Seat(ctx, client, str(id), budget)
            try:
                yield seat
            finally:
                self._seat = None
                await seat.close()


def _budget(wakes: int | None, flag: bool | str | None) -> int:
    given = str(flag or os.environ.get("TANDRY_WAKES") or BUDGET if wakes is None else wakes)
    if not given.strip().isdecimal():
        raise UsageError(f"{given!r} is not a number of wakes. Give 0 or more, such as {BUDGET}.")
    return int(given)


def _project(result: str) -> str:
    return clip(clean(for_people(result)), 8 * 1024)


def _render(text: str, expanded: bool) -> RenderableType:
    from rich.text import Text

    lines = clean(text).split("\n")
    if not expanded and (len(lines) > COLLAPSED_LINES or len(text) > 1000):
        return Text(clip("\n".join(lines[:COLLAPSED_LINES]), 1000) + "\n… expand for the rest")
    return Text("\n".join(lines))


ext = Rooms()
