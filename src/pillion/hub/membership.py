"""Joining, leaving, renaming and bans."""

from __future__ import annotations

import itertools
import secrets

from pillion.errors import Failure
from pillion.hub import accounts, backlog, history, inputs, rooms, roster, throttle
from pillion.hub.call import WEBSITE, Call, Json, Viewer
from pillion.hub.outbox import Draft, Outbox, allowance
from pillion.hub.store import Changed, Gained, Gone, Row, Tx
from pillion.rooms.protocol import CONTINUED, REMOVED, failure, new_id, plain_code, slug

PERSON, PERSON_INTRO = "person", "Writes from the website."
"""The member that someone writes as there. An agent is often called `web`, after its repository."""


async def join(call: Call, given: inputs.Join) -> Json | Failure:
    tx, device = call.tx, await call.named_device()
    account, handle = device["account"], device["handle"]
    call.require_conversation()
    guesses = f"room codes of {account}"
    if call.settings.additions:  # a right code too, or the refusal would tell right from wrong
        most = call.settings.code_guesses_per_hour
        await throttle.check(tx, guesses, most, "Too many wrong room codes.")
    room = await tx.one("SELECT * FROM rooms WHERE code = ?1", plain_code(given.code))
    if room is None:
        await throttle.count(tx, guesses, 3600)
        return failure("no_such_room", "No room has that code.")  # raising would undo the count
    if await tx.one("SELECT 1 FROM bans WHERE room = ?1 AND account = ?2", room["id"], account):
        raise failure("forbidden", "The room's owner has banned this account.")

    wanted = given.continues and f"{handle}/{given.continues}"
    me = await _backed(call, room["id"], account)
    if me:
        if wanted and wanted != me["address"]:
            raise failure("already_in_room", f"This conversation is already {me['address']}.")
        outcome = "reused"
        call.presence.active_at[room["id"], me["id"]] = call.now
    elif wanted:
        outcome, me = "continued", await _take_over(call, room["id"], account, wanted, given)
    else:
        outcome, me = "joined", await _admit(call, room["id"], device, given)

    viewer = Viewer(room["id"], account, me)
    members = await roster.describe(call, viewer, await roster.present(tx, room["id"]))
    newest = inputs.History.model_construct(max_bytes=given.max_bytes)
    page = await history.page(call, viewer, newest)
    mine = [each for each in members if each["address"].startswith(f"{handle}/")]
    return {
        "room": {"id": room["id"], "name": room["name"], "description": room["description"]},
        "member": me["address"],
        "outcome": outcome,
        "members": members,
        "history": page["messages"],
        "unread": sum(each.unread for each in await backlog.past(tx, me["id"])),
        "offline": [m["address"] for m in mine if m["state"] == "offline" and not m["me"]],
    }


async def enter(call: Call, _: inputs.Input) -> Json:
    """Give an observer the member that it writes as from the website. That needs no code."""
    device, viewer = await call.named_device(), await call.observer()
    given = inputs.Join.model_construct(
        name=PERSON, intro=PERSON_INTRO, workspace=inputs.Workspace(repo="", branch="")
    )
    me = await _backed(call, viewer.room, viewer.account)
    return {"member": (me or await _admit(call, viewer.room, device, given))["address"]}


async def _backed(call: Call, room: str, account: str) -> Row | None:
    return await call.tx.one(
        "SELECT * FROM members WHERE room = ?1 AND account = ?2 AND host = ?3 "
        "AND conversation = ?4 AND left_at IS NULL",
        *(room, account, call.claims.host, call.claims.conversation),
    )


async def _take_over(call: Call, room: str, account: str, address: str, given: inputs.Join) -> Row:
    if (member := await roster.at_address(call.tx, room, address)) is None:
        raise await roster.nobody_at(call, Viewer(room, account, None), address, own=True)
    if member["host"] == WEBSITE:
        raise failure("forbidden", "That member is a person on the website, not a conversation.")
    await _let_go(call.tx, member, CONTINUED)
    [member] = await call.tx.write(
        "UPDATE members SET host = ?2, conversation = ?3, repo = ?4, branch = ?5, intro = ?6, "
        "active_at = ?7 WHERE id = ?1 RETURNING *",
        *(member["id"], call.claims.host, call.claims.conversation),
        *(given.workspace.repo, given.workspace.branch, given.intro, call.now),
    )
    return member


async def _admit(call: Call, room: str, device: Row, given: inputs.Join) -> Row:
    present = await roster.present(call.tx, room)
    seated = sum(member["host"] != WEBSITE for member in present)
    if seated >= call.settings.members_per_room and call.claims.host != WEBSITE:
        raise failure("limit_reached", f"The room is full, with {seated} members.")
    taken = {member["address"] for member in present}
    name = given.name or slug(given.workspace.repo) or str(call.claims.host)
    names = (f"{name[: 39 - len(str(n))].rstrip('-')}-{n}" for n in itertools.count(2))
    addresses = (f"{device['handle']}/{each}" for each in itertools.chain([name], names))
    [stored] = await call.tx.all("SELECT seq FROM rooms WHERE id = ?1", room)
    [member] = await call.tx.write(
        "INSERT INTO members (id, room, account, address, host, conversation, repo, branch, intro, "
        "joined_seq, read_seq, earlier_read_seq, joined_at, active_at, allowance_at, allowance) "
        "VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?10, ?10, ?11, ?11, ?11, ?12) "
        "RETURNING *",
        secrets.token_urlsafe(9),  # short, since it never travels and is in every index
        *(room, device["account"]),
        next(address for address in addresses if address not in taken),
        *(call.claims.host, call.claims.conversation),
        *(given.workspace.repo, given.workspace.branch, given.intro, stored[0] + 1, call.now),
        await _first_allowance(call, room, device["account"]),
    )
    outbox = Outbox(call.tx)
    intro = Draft(
        room, member["id"], device["account"], new_id("m"), given.intro.encode(), kind="intro"
    )
    outbox.add(intro, stored[0], call.now)
    await outbox.store()
    call.tx.emit(Changed(room))
    call.tx.emit(Gained(device["account"]))
    return member


async def _first_allowance(call: Call, room: str, account: str) -> float:
    """Leaving and joining again does not refill the send bucket."""
    earlier = await call.tx.one(
        "SELECT * FROM members WHERE account = ?1 AND room = ?2 AND left_at IS NOT NULL "
        "ORDER BY left_at DESC, joined_seq DESC LIMIT 1",
        account,
        room,
    )
    if earlier and call.settings.additions:
        return allowance(call, earlier)
    return float(call.settings.send_bucket_size)


async def members(call: Call, _: inputs.Input) -> Json:
    viewer = await call.viewer()
    present = await roster.present(call.tx, viewer.room)
    return {"members": await roster.describe(call, viewer, present)}


async def leave(call: Call, given: inputs.Leave) -> Json:
    viewer = await call.viewer()
    member = await _target(call, viewer, given.member)
    own = member["account"] == viewer.account
    if not own and not await rooms.is_owner(call.tx, viewer.room, viewer.account):
        raise failure("forbidden", "Only the room's owner can remove another account's member.")
    await _remove(call, member)
    return {"left": member["address"]}


async def rename(call: Call, given: inputs.Rename) -> Json:
    viewer = await call.viewer()
    member = await _target(call, viewer, given.member)
    if member["account"] != viewer.account:
        raise failure("forbidden", "Only its own account can rename a member.")
    address = f"{member['address'].partition('/')[0]}/{given.name}"
    if address != member["address"]:
        if await roster.at_address(call.tx, viewer.room, address):
            raise failure("name_taken", f"{address} is another member's address.")
        await call.tx.write("UPDATE members SET address = ?2 WHERE id = ?1", member["id"], address)
        call.tx.emit(Changed(viewer.room))
    return {"member": address}


async def ban(call: Call, given: inputs.Ban) -> Json:
    tx, viewer = call.tx, await call.viewer()
    if not await rooms.is_owner(tx, viewer.room, viewer.account):
        raise failure("forbidden", "Only the room's owner can ban an account.")
    handle = accounts.plain_handle(given.handle)
    found = await tx.one("SELECT id FROM accounts WHERE handle = ?1", handle)
    if found is None or found[0] == viewer.account:
        raise failure("invalid_input", "No other account has that handle.")
    await tx.write("DELETE FROM bans WHERE room = ?1 AND account = ?2", viewer.room, found[0])
    if given.banned:
        await tx.write("INSERT INTO bans VALUES (?1, ?2)", viewer.room, found[0])
        for member in await roster.present(tx, viewer.room):
            if member["account"] == found[0]:
                await _remove(call, member)
    tx.emit(Changed(viewer.room))
    sql = "SELECT handle FROM bans JOIN accounts ON id = account WHERE room = ?1 ORDER BY handle"
    return {"banned": [row[0] for row in await tx.all(sql, viewer.room)]}


async def _target(call: Call, viewer: Viewer, address: str | None) -> Row:
    if address is None:
        if viewer.member is None:
            raise failure("invalid_input", "An observer must name the member.")
        return viewer.member
    if member := await roster.at_address(call.tx, viewer.room, address):
        return member
    raise await roster.nobody_at(call, viewer, address)


async def _remove(call: Call, member: Row) -> None:
    await call.tx.write("UPDATE members SET left_at = ?2 WHERE id = ?1", member["id"], call.now)
    await call.tx.write("DELETE FROM backlog WHERE member = ?1", member["id"])
    await _let_go(call.tx, member, REMOVED)


async def _let_go(tx: Tx, member: Row, code: int) -> None:
    await tx.write("DELETE FROM links WHERE member = ?1", member["id"])
    tx.emit(Gone(member["room"], member["id"], (member["host"], member["conversation"]), code))
    tx.emit(Changed(member["room"]))
