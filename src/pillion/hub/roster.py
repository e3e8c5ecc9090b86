"""Finding a room's members, and describing them to one another."""

from __future__ import annotations

from collections.abc import Iterable

from pillion.errors import Failure
from pillion.hub.call import Call, Json, Viewer
from pillion.hub.presence import STATE
from pillion.hub.store import Row, Tx, marks
from pillion.rooms.protocol import failure

_BRIEF = f"""
    SELECT id, address, host, conversation, active_at, left_at, account, room, read_seq, {STATE}
    FROM members WHERE"""


async def present(tx: Tx, room: str) -> list[Row]:
    sql = f"SELECT *, {STATE} FROM members WHERE room = ?1 AND left_at IS NULL ORDER BY joined_seq"
    return await tx.all(sql, room)


async def at_address(tx: Tx, room: str, address: str) -> Row | None:
    return await tx.one(f"{_BRIEF} room = ?1 AND address = ?2 AND left_at IS NULL", room, address)


async def by_id(tx: Tx, ids: Iterable[str]) -> dict[str, Row]:
    """These members, whether present or not."""
    wanted = set(ids)
    rows = await tx.all(f"{_BRIEF} id IN ({marks(wanted)})", *wanted)
    return {row["id"]: row for row in rows}


async def describe(call: Call, viewer: Viewer, members: list[Row]) -> list[Json]:
    me, unread, expired = viewer.me, {}, {}
    if me:
        sql = (
            "SELECT id, (SELECT unread FROM backlog WHERE member = members.id AND sender = ?2) "
            "FROM members WHERE room = ?1 AND left_at IS NULL"
        )
        unread = {row[0]: row[1] for row in await call.tx.all(sql, viewer.room, me)}
    if me and call.settings.additions:
        sql = "SELECT member, count(*) FROM expired WHERE sender = ?1 GROUP BY member"
        expired = {row[0]: row[1] for row in await call.tx.all(sql, me)}
    described = []
    for member in members:
        shown = call.presence.of(member, call.now) | {
            "host": member["host"],
            "workspace": {"repo": member["repo"], "branch": member["branch"]},
            "intro": member["intro"],
            "joinedAt": member["joined_at"],
            "unreadFromMe": unread.get(member["id"]) or 0,
            "me": member["id"] == me,
        }
        if member["id"] in expired:
            shown["expiredFromMe"] = expired[member["id"]]
        if me is None:
            shown["owned"] = member["account"] == viewer.account
        described.append(shown)
    return described


async def nobody_at(call: Call, viewer: Viewer, address: str, *, own: bool = False) -> Failure:
    """The error for an unknown address, with the members to pick from."""
    members = await present(call.tx, viewer.room)
    choices = [member for member in members if not own or member["account"] == viewer.account]
    listed = await describe(call, viewer, choices)
    return failure("no_such_member", f"No member has the address {address}.", members=listed)
