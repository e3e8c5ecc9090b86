"""Creating, changing and deleting rooms."""

from __future__ import annotations

from pillion.hub import accounts, inputs, retention
from pillion.hub.call import Call, Json
from pillion.hub.store import Changed, Deleted, Gained, Row, Tx
from pillion.rooms.protocol import failure


async def status(call: Call, _: inputs.Input) -> Json:
    device = await call.device()
    rooms = await call.tx.all(
        "SELECT * FROM rooms WHERE code IS NOT NULL AND id IN (SELECT id FROM rooms "
        "WHERE owner = ?1 UNION SELECT room FROM members WHERE account = ?1 AND left_at IS NULL)",
        device["account"],
    )
    rooms.sort(key=lambda room: (room["name"].casefold(), room["id"]))
    summaries = [_summary(room, device["account"]) for room in rooms]
    return {"account": accounts.describe(device), "rooms": summaries}


async def room(call: Call, _: inputs.Input) -> Json:
    """One entry of `status`, for a page that has no use for the account's other rooms."""
    viewer = await call.observer()
    [found] = await call.tx.all("SELECT * FROM rooms WHERE id = ?1", viewer.room)
    return _summary(found, viewer.account)


async def new_room(call: Call, given: inputs.NewRoom) -> Json:
    tx, account = call.tx, (await call.named_device())["account"]
    room = await _find(tx, given.id)
    if room is None:
        if (limit := call.settings.room_limit) is not None:
            sql = "SELECT 1 FROM rooms WHERE owner = ?1 AND code IS NOT NULL"
            if len(await tx.all(sql, account)) >= limit:
                raise failure("limit_reached", f"An account can own {limit} rooms on this Hub.")
        [room] = await tx.write(
            "INSERT INTO rooms (id, owner, name, description, code) "
            "VALUES (?1, ?2, ?3, ?4, ?5) RETURNING *",
            *(given.id, account, given.name, given.description, await _unused_code(tx)),
        )
        tx.emit(Gained(account))
    elif room["owner"] != account:
        raise failure("invalid_input", "That room id is in use.")
    elif room["code"] is None:
        raise failure("not_in_room", "That room was deleted.")
    return {"id": room["id"], "name": room["name"], "code": accounts.shown_code(room["code"])}


async def update_room(call: Call, given: inputs.UpdateRoom) -> Json:
    account = (await call.device())["account"]
    if given.name is None and given.description is None and not given.rotate_code:
        raise failure("invalid_input", "Give a name, a description or rotateCode.")
    room = await _find(call.tx, given.room)
    if room is None or room["code"] is None:
        raise failure("no_such_room", "No room has that id.")
    _require_owner(room, account)
    [room] = await call.tx.write(
        "UPDATE rooms SET name = coalesce(?2, name), description = coalesce(?3, description), "
        "code = coalesce(?4, code) WHERE id = ?1 RETURNING *",
        given.room,
        given.name,
        given.description,
        await _unused_code(call.tx) if given.rotate_code else None,
    )
    call.tx.emit(Changed(given.room))
    return _summary(room, account)


async def delete_room(call: Call, given: inputs.DeleteRoom) -> Json:
    tx, account = call.tx, (await call.device())["account"]
    if (room := await _find(tx, given.room)) is None:
        raise failure("no_such_room", "No room has that id.")
    _require_owner(room, account)
    # The row stays, so that the id is never used again.
    sql = "UPDATE rooms SET code = NULL, name = '', description = '' WHERE id = ?1"
    await tx.write(sql, given.room)
    for table, column in (("backlog", "member"), ("expired", "sender")):
        members = "SELECT id FROM members WHERE room = ?1"
        await tx.write(f"DELETE FROM {table} WHERE {column} IN ({members})", given.room)
    await tx.write("DELETE FROM members WHERE room = ?1", given.room)
    await tx.write("DELETE FROM bans WHERE room = ?1", given.room)
    await retention.drop_oldest(tx, given.room, retention.FOREVER)  # upkeep drops the rest
    tx.emit(Deleted(given.room))
    return {}


async def is_owner(tx: Tx, room: str, account: str) -> bool:
    return bool(await tx.one("SELECT 1 FROM rooms WHERE id = ?1 AND owner = ?2", room, account))


async def _find(tx: Tx, room: str) -> Row | None:
    return await tx.one("SELECT * FROM rooms WHERE id = ?1", room)


def _require_owner(room: Row, account: str) -> None:
    if room["owner"] != account:
        raise failure("forbidden", "Only the room's owner can do that.")


async def _unused_code(tx: Tx) -> str:
    while await tx.one("SELECT 1 FROM rooms WHERE code = ?1", code := accounts.new_code()):
        pass
    return code


def _summary(room: Row, account: str) -> Json:
    summary = {"id": room["id"], "name": room["name"], "description": room["description"]}
    if room["owner"] == account:
        return {**summary, "role": "owner", "code": accounts.shown_code(room["code"])}
    return {**summary, "role": "member"}
