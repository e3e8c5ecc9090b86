"""A room's page: its messages, searches and threads, and the composer."""

from __future__ import annotations

import asyncio
import re
import secrets
from typing import Any
from urllib.parse import urlencode

from aiohttp import web

from pillion.errors import Failure
from pillion.hub.call import WEBSITE, digest
from pillion.hub.web import live, rooms
from pillion.hub.web.routing import ROOM, Routes, wants_json
from pillion.hub.web.visit import Visit
from pillion.rooms.protocol import (
    EVERYONE,
    HISTORY_PAGE,
    MESSAGE_ID,
    Message,
    Page,
    failure,
)

routes = Routes()

MOST_PAGES = 10
"""Of the Hub's pages, how many one of ours reads, for a long watch or a thread."""
MOST_SEARCHES = 50
MOST_BYTES = 2**20


@routes.get(ROOM)
async def room_page(visit: Visit) -> web.Response:
    if "oldest" not in visit.query:
        return await _room_page(visit)
    with visit.request.app[live.AUDIENCE].updating():
        return await _room_page(visit)


async def _room_page(visit: Visit) -> web.Response:
    query, before = visit.query["q"].strip(), visit.query.number("before")
    view = visit.query["view"] if visit.query["view"] in ("room", "correspondence") else None
    # A page that is being watched keeps its oldest message, so it grows and has no gap.
    oldest = visit.query.number("oldest")
    messages: list[Message] = []
    cursor = before
    for _ in range(MOST_SEARCHES if query else MOST_PAGES):
        found = await visit.call(
            "search" if query else "history", query=query, view=view, before=cursor
        )
        page = Page.model_validate(found)
        messages, cursor = page.messages + messages, page.next_before
        if query:
            enough = len(messages) >= HISTORY_PAGE
        else:
            enough = oldest is None or not messages or messages[0].seq <= oldest
        if enough or cursor is None or sum(each.size for each in messages) > MOST_BYTES:
            break
    if len(kept := [each for each in messages if each.seq >= (oldest or 0)]) < len(messages):
        messages, cursor = kept, oldest

    def link(before: int | None) -> str:
        given = {"q": query, "view": view, "before": before}
        kept = urlencode({name: value for name, value in given.items() if value})
        return f"{visit.root}/rooms/{visit.room}?{kept}".rstrip("?")

    return await _show(
        *(visit, messages),
        view="search" if query else view or "all",
        query=query,
        again=link(before),
        earlier=cursor and link(cursor),
        elsewhere=bool(query or before),
    )


@routes.get(ROOM + "/threads/{id:" + MESSAGE_ID + "}")
async def thread_page(visit: Visit) -> web.Response:
    thread = await _thread(visit, visit.request.match_info["id"])
    found, cut = {each.seq: each for each in thread}, len(thread) == HISTORY_PAGE
    for _ in range(MOST_PAGES):
        if thread[0].reply_to is None:
            break
        try:
            thread = await _thread(visit, thread[0].reply_to)
        except Failure as error:
            if error.code != "no_such_message":
                raise
            break  # it has expired, or is a DM from before this account was brought in
        found |= {each.seq: each for each in thread}
        cut |= len(thread) == HISTORY_PAGE
    messages = [found[seq] for seq in sorted(found)]
    # What is written under a thread answers it, so that a private one stays private.
    others = [each for each in messages if not (each.owned and each.from_host == WEBSITE)]
    visit.query.setdefault("reply", (others or messages)[-1].id)
    return await _show(visit, messages, view="thread", again=visit.root + visit.path, cut=cut)


async def _thread(visit: Visit, id: str) -> list[Message]:
    return Page.model_validate(await visit.call("thread", id=id)).messages


async def _show(visit: Visit, messages: list[Message], **values: Any) -> web.Response:
    room, members = await rooms.look(visit)
    mine = next((each.address for each in members if each.owned and each.host == WEBSITE), None)
    by_id = {each.id: each for each in messages}
    wanted = visit.form["reply"] or visit.query["reply"]
    unread, missing = await _unread(visit, {each.seq for each in messages}) if mine else ([], None)
    usual = {"query": "", "earlier": None, "elsewhere": False, "cut": False}
    return await visit.page(
        "room.html",
        **usual | values,
        room=room,
        members=members,
        mine=mine,
        messages=messages,
        by_id=by_id,
        unread=unread,
        unread_at=missing and missing + HISTORY_PAGE,
        draft=visit.form["draft"] or secrets.token_hex(16),
        reply=by_id.get(wanted) or ((await _thread(visit, wanted))[0] if wanted else None),
    )


async def _unread(visit: Visit, shown: set[int]) -> tuple[list[int], int | None]:
    """The person's unread mail as far as a page shows it, and the first that it does not.

    The read position is one number, so it must stop there.
    """
    seqs: list[int] = []
    while True:
        found = await visit.call("inbox", as_member=True, peek=True, after=max(seqs, default=0))
        for seq in (each["seq"] for each in found["messages"]):
            if seq not in shown:
                return seqs, seq
            seqs.append(seq)
        if not (found["messages"] and found["remaining"]):
            return seqs, None


def answered(message: Message) -> list[str]:
    """Who is told of a reply to this."""
    return [message.sender, *message.to] if message.visibility == "dm" else [message.sender]


@routes.post(f"{ROOM}/send", form=room_page)
async def send(visit: Visit) -> web.Response:
    form = visit.form
    if not form["body"].strip():
        raise failure("invalid_input", "The message is empty.")
    original = (await _thread(visit, form["reply"]))[0] if form["reply"] else None
    to, private = await _audience(visit, original)
    # The same draft gives the same id, so it is stored once however often it is submitted.
    parts = [visit.me.account, *(form[name] for name in ("draft", "reply", "private", "body"))]
    id = "m_" + digest("\0".join(parts)).hex()[:26]
    # The protocol has no private reply to a public message, so that starts a DM of its own.
    reply_to = original.id if original and private == (original.visibility == "dm") else None
    message: dict[str, Any] = {"id": id, "to": to, "body": form["body"], "dm": private}
    await visit.call("enter")
    try:
        await visit.call("send", as_member=True, **message, replyTo=reply_to)
    except Failure as error:
        if error.code == "no_such_member":
            error.recovery = "If that is not meant as a mention, put it in backticks."
        if error.code != "no_such_message" or not private:
            raise
        # The DM was for one of this person's agents, and only they can reply to it.
        await visit.call("send", as_member=True, **message)
    if wants_json(visit):
        return web.json_response({"draft": secrets.token_hex(16)})
    return visit.redirect(f"/rooms/{visit.room}")


async def _audience(visit: Visit, original: Message | None) -> tuple[list[str] | str, bool]:
    """Who is told, and whether only they may read it."""
    from pillion.hub.web.markdown import mentions

    present = {each["address"] for each in (await visit.call("members"))["members"]}
    to = [each for each in answered(original) if each in present] if original else []
    if original and original.visibility == "dm":
        return to, True  # to name someone in a private talk is not to let them in
    for each in await asyncio.to_thread(mentions, visit.form["body"]):
        if each == "room" or "/" in each:
            to.append(each)
        elif (own := f"{visit.me.handle}/{each}") in present:  # other names are ordinary words
            to.append(own)
    to = list(dict.fromkeys(to))
    private = bool(visit.form["private"])
    if private and (not to or "room" in to):
        recovery = "Mention each by address, and not @room."
        raise failure("invalid_input", "A private message needs recipients.", recovery=recovery)
    return EVERYONE if "room" in to else to, private


@routes.post(f"{ROOM}/read")
async def read(visit: Visit) -> web.Response:
    unread, _ = await _unread(visit, {*map(int, re.findall("[0-9]{1,15}", visit.form["shown"]))})
    if unread:
        await visit.call("read", as_member=True, upTo=unread[-1])
    return web.json_response({}) if wants_json(visit) else visit.redirect(f"/rooms/{visit.room}")


@routes.post(f"{ROOM}/erase", form=room_page)
async def erase(visit: Visit) -> web.Response:
    await visit.call("delete_message", id=visit.form["id"])
    return visit.redirect(f"/rooms/{visit.room}")
