"""The five commands. They run directly, and cost no model turn."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Awaitable, Callable

from pillion import Context, Failure
from pillion.bundled.rooms import tools
from pillion.bundled.rooms.listener import note
from pillion.bundled.rooms.seat import Seat
from pillion.bundled.rooms.status import describe
from pillion.rooms import Joined, failure, reports, slug, workspace_of
from pillion.rooms.framing import Frames, for_people

Command = Callable[[str, Context], Awaitable[str]]


async def join(args: str, ctx: Context) -> str:
    """Join a room: CODE [as NAME] [: what this conversation does]"""
    who, _, intro = (part.strip() for part in args.partition(":"))
    if not (found := re.fullmatch(r"(\S+)(?:\s+as\s+(\S.*))?", who)):
        raise _usage("/tandry-join CODE [as NAME] [: INTRO]")
    seat: Seat = ctx.resource
    code, name = found[1], slug((found[2] or "").rpartition("/")[2]) or None
    intro = intro or f"A conversation that works in {workspace_of(ctx.cwd).repo or 'a directory'}."
    joined: Joined | None = None
    if name:  # a member of this account that has the name is continued
        try:
            joined = await seat.join(code, intro, None, name)
        except Failure as error:
            if error.code != "no_such_member":
                raise
    joined = joined or await seat.join(code, intro, name, None)
    seat.mailbox.introduce = joined
    how = ", in place of an earlier conversation" if joined.outcome == "continued" else ""
    await note(ctx, f"The owner has put this conversation in a room, as {joined.member}{how}.")
    frames = Frames()
    others = [each for each in joined.members if not each.me]
    return frames.result(
        reports.room(frames, joined.room), reports.members(frames, others) if others else None
    )


async def new_room(args: str, ctx: Context) -> str:
    """Create a room: NAME [DESCRIPTION]"""
    if not (found := re.fullmatch(r"""(?:"([^"]+)"|'([^']+)'|(\S+))\s*(.*)""", args, re.S)):
        raise _usage("/tandry-new-room NAME [DESCRIPTION]")
    room = await ctx.resource.client.new_room(found[1] or found[2] or found[3], found[4])
    return f"Created the room. In each conversation that should join: /tandry-join {room.code}"


async def leave(args: str, ctx: Context) -> str:
    """Leave the room"""
    said = await tools.leave(ctx)
    await note(ctx, "The owner has taken this conversation out of its room.")
    return said


async def members(args: str, ctx: Context) -> str:
    """List the room's members"""
    return await tools.members(ctx)


async def status(args: str, ctx: Context) -> str:
    """Show why mail is or is not arriving, or stop and resume waking: [mute|unmute]"""
    seat: Seat = ctx.resource
    if args.lower() not in ("", "mute", "unmute"):
        raise _usage("/tandry-status [mute|unmute]")
    if args:
        seat.machine.muted = args.lower() == "mute"
        seat.owner_spoke()
        seat.changed()
    return await describe(seat)


def shown(command: Command) -> Callable[[str, Context], Awaitable[None]]:
    """Show the owner what the command says. One that needs a login starts it, and runs after."""

    @functools.wraps(command)
    async def run(args: str, ctx: Context) -> None:
        seat: Seat | None = ctx.resource
        if seat is None:
            return await ctx.ui.notify("Rooms did not start. Fix the cause, then /reload.", "error")
        try:
            return await ctx.ui.notify(for_people(await command(args.strip(), ctx)))
        except Failure as error:
            if error.code == "not_logged_in" and not seat.client.has_token:
                with contextlib.suppress(Failure):
                    login = await seat.log_in(lambda: run(args, ctx))
                    return await ctx.ui.notify(reports.login(login))
            return await ctx.ui.notify(f"{error.message} {error.recovery}", "error")
        finally:
            seat.changed()

    return run


def _usage(form: str) -> Failure:
    return failure("invalid_input", "Those are not its arguments.", recovery=f"Type {form}.")


ALL: tuple[Command, ...] = (join, new_room, leave, members, status)
