"""What the status tool and command say."""

from pillion import Failure
from pillion.bundled.rooms.seat import Seat
from pillion.presentation import clean, clip
from pillion.rooms import Room, reports
from pillion.rooms.framing import Frames


async def describe(seat: Seat) -> str:
    frames, lines, rooms = Frames(), list[str](), list[Room]()
    hub = "the private Hub of this machine" if seat.client.is_local else seat.client.hub
    if seat.login:
        return f"A login to {hub} is pending. {reports.login(seat.login)}"
    try:
        known = await seat.client.status()
    except Failure as error:
        if error.code == "not_logged_in":
            return f"Not logged in to {hub}, so no mail arrives. {error.recovery}"
        lines.append(f"{error.message} {error.recovery}")
    else:
        handle = clip(clean(known.account.handle or "an account with no handle yet"), 40)
        lines.append(f"Logged in to {hub} as {handle}.")
        rooms = known.rooms
    for each in rooms:
        seat.conversation.refresh(each)
    machine, membership = seat.machine, seat.conversation.membership
    if membership:
        saved = Room(id=membership.room, name=membership.room_name)
        here = next((each for each in rooms if each.id == saved.id), saved)
        rooms = [each for each in rooms if each is not here]
        lines += [f"This conversation is {membership.member}.", reports.room(frames, here)]
    obstacle = seat.listener.obstacle
    lines.append(f"Offline: {obstacle}" if obstacle else "Online: mail wakes it.")
    if membership:
        unread = machine.unread.unread if machine.unread else 0
        lines.append(f"Unread: {unread}. Wakes used: {machine.spent} of {machine.budget}.")
        if seat.ctx.session_file is None:
            lines.append("There is no session file, so mail counts as read when its turn ends.")
    if machine.error:
        lines.append(f"Last wake error: {machine.error}")
    if rooms:
        lines.append(f"{'Other rooms' if membership else 'Rooms'} ({len(rooms)}):")
    return frames.result(
        *lines, *(reports.room(frames, each, 0) for each in rooms[: reports.MOST_ROOMS])
    )
