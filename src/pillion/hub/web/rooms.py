"""The list of rooms, and a room's members and settings."""

from __future__ import annotations

from aiohttp import web

from pillion.hub.membership import PERSON, PERSON_INTRO
from pillion.hub.web.routing import ROOM, Routes
from pillion.hub.web.visit import Visit
from pillion.rooms.protocol import Member, Room, Status, failure, new_id

routes = Routes()


async def look(visit: Visit) -> tuple[Room, list[Member]]:
    """The path's room and its members, if this person may see them."""
    members = [Member.model_validate(each) for each in (await visit.call("members"))["members"]]
    return Room.model_validate(await visit.call("room")), members


@routes.get("/rooms")
async def rooms_page(visit: Visit) -> web.Response:
    rooms = Status.model_validate(await visit.call("status")).rooms
    return await visit.page("rooms.html", rooms=rooms, new_id=new_id("r"))


@routes.post("/rooms", form=rooms_page)
async def create(visit: Visit) -> web.Response:
    form = visit.form
    await visit.call("new_room", id=form["id"], name=form["name"], description=form["description"])
    return visit.redirect(f"/rooms/{form['id']}")


@routes.post("/rooms/join", form=rooms_page)
async def join(visit: Visit) -> web.Response:
    joined = await visit.call(
        "join",
        as_member=True,
        code=visit.form["code"],
        name=PERSON,
        intro=PERSON_INTRO,
        workspace={"repo": "", "branch": ""},
        maxBytes=0,
    )
    return visit.redirect(f"/rooms/{joined['room']['id']}")


@routes.get(f"{ROOM}/settings")
async def settings_page(visit: Visit) -> web.Response:
    room, members = await look(visit)
    sql = "SELECT handle FROM bans JOIN accounts ON id = account WHERE room = ?1 ORDER BY handle"
    bans = await visit.store.read(lambda tx: tx.all(sql, room.id)) if room.role == "owner" else []
    banned = [row[0] for row in bans]
    return await visit.page("settings.html", room=room, members=members, banned=banned)


def _setting(action: str, operation: str, *fields: str, **fixed: bool) -> None:
    """A form that is one operation."""

    @routes.post(f"{ROOM}/{action}", form=settings_page)
    async def change(visit: Visit) -> web.Response:
        given = {name: visit.form[name] for name in fields}
        await visit.call(operation, as_member=False, room=visit.room, **given, **fixed)
        # Removing one's last member ends one's right to see the room.
        stays = any(each["id"] == visit.room for each in (await visit.call("status"))["rooms"])
        return visit.redirect(f"/rooms/{visit.room}/settings" if stays else "/rooms", done="saved")


_setting("update", "update_room", "name", "description")
_setting("rotate", "update_room", rotateCode=True)
_setting("rename", "rename", "member", "name")
_setting("remove", "leave", "member")
_setting("ban", "ban", "handle", banned=True)
_setting("unban", "ban", "handle", banned=False)


@routes.post(f"{ROOM}/delete", form=settings_page)
async def delete(visit: Visit) -> web.Response:
    if not visit.form["sure"]:
        raise failure("invalid_input", "Tick the box to delete the room.")
    await visit.call("delete_room", room=visit.room)
    return visit.redirect("/rooms", done="deleted")
