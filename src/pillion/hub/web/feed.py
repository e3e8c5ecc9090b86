"""A room's news for the pages that follow it: new messages, receipts and presence.

It is read and drawn once for all of them. The tables only say where to look: whatever is shown
comes from the Hub's operations, and a DM from one that its own reader made. A page that
has no news is sent nothing, since even an empty frame would tell when others write in private.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, NamedTuple

from pillion.errors import Failure
from pillion.hub import history, roster
from pillion.hub.call import WEBSITE
from pillion.hub.store import Changed, Event, Linked, Missed, Posted, Read, Row, Tx, marks
from pillion.hub.web.visit import Visit, draw
from pillion.rooms.protocol import HISTORY_PAGE, Member, Message, Page

if TYPE_CHECKING:
    from pillion.hub.server import Hub
    from pillion.hub.web.live import Follower

log = logging.getLogger("pillion.hub")

GAP_SECONDS, LONGEST_GAP = 0.2, 2.0
"""Between one round of news and the next: at least, and at most."""
MOST_MESSAGES, MOST_BYTES = 300, 2**20
"""Of one round. Past either, the pages fetch themselves again."""

_HEADINGS = "SELECT seq, dm, sender, recipients, reply_to, length(body) AS size FROM messages"
_DELIVERED = "SELECT seq FROM deliveries WHERE member = ?1 AND seq > ?2 AND seq <= ?3 LIMIT ?4"


class _Changes(NamedTuple):
    """Sets of `seq`: the messages that have changed, and all that it takes to draw them."""

    new: range
    read: set[int]
    public: set[int]
    private: dict[str, set[int]]
    """By the account that may read them."""


class Feed:
    def __init__(self, hub: Hub, room: str, newest: int) -> None:
        self.followers: set[Follower] = set()
        self._hub, self._room, self._newest = hub, room, newest
        self._reads: list[Read] = []
        self._outdated = self._linked = False
        self._presence = ""
        self._news = asyncio.Event()
        self.task = asyncio.create_task(self._run())

    def _hear(self, event: Event) -> None:
        match event:
            case Posted(self._room):
                pass
            case Linked(self._room):
                self._linked = True
            case Read(self._room) if len(self._reads) < MOST_MESSAGES:
                self._reads.append(event)
            case Read(self._room) | Changed(self._room) | Missed():
                self._outdated = True
            case _:
                return
        self._news.set()

    async def _run(self) -> None:
        """A page is outdated only between rounds, so no round undoes what it then fetches."""
        with self._hub.follow(self._hear):
            while await self._news.wait():
                self._news.clear()
                began = time.process_time()
                try:
                    told = await self._round()
                except Exception as error:
                    told = False
                    if not isinstance(error, Failure):  # as when a follower has lost its right
                        log.exception("A room's news could not be read.")
                for follower in () if told else self.followers:
                    follower.outdate()
                # Other work meanwhile counts too, so a busy Hub's mail comes first.
                cost = time.process_time() - began
                await asyncio.sleep(min(max(3 * cost, GAP_SECONDS), LONGEST_GAP))

    async def _round(self) -> bool:
        """False if the pages must fetch themselves."""
        reads, outdated, linked = self._reads, self._outdated, self._linked
        self._reads, self._outdated, self._linked = [], False, False
        self._newest, changes = await self._hub.store.read(lambda tx: self._find(tx, reads))
        if outdated or changes is None or not (followers := list(self.followers)):
            return False
        visits = [each.visit for each in followers]
        members = list(map(Member.model_validate, (await visits[0].call("members"))["members"]))
        public = await _read(visits[0], changes.public, "room")
        private = [
            await _read(each, changes.private.get(each.me.account, ()), "correspondence")
            for each in visits
        ]
        presence, frames = await draw(lambda: _draw(visits, members, public, private, changes))
        moved, self._presence = linked or presence != self._presence, presence
        for follower, frame in zip(followers, frames, strict=True):
            if frame or moved:
                follower.push(frame + presence)
        return True

    async def _find(self, tx: Tx, reads: list[Read]) -> tuple[int, _Changes | None]:
        """The room's newest `seq`, and the changes unless they are too many."""

        async def rows(column: str, values: Collection[object]) -> list[Row]:
            sql = f"{_HEADINGS} WHERE room = ?1 AND {column} IN ({marks(values, 2)})"
            return await tx.all(sql, self._room, *values) if values else []

        newest = await newest_in(tx, self._room)
        changes = _Changes(range(self._newest + 1, newest + 1), set(), set(), {})
        for _, member, after, up_to in reads:
            read = await tx.all(_DELIVERED, member, after, up_to, MOST_MESSAGES + 1)
            changes.read.update(row[0] for row in read)
        if len(seqs := changes.read.union(changes.new[: MOST_MESSAGES + 1])) > MOST_MESSAGES:
            return newest, None
        drawn = await rows("seq", seqs)
        drawn += await rows("id", _originals(row for row in drawn if row["seq"] in changes.new))
        wanted = drawn + await rows("id", _originals(drawn))
        if sum({row["seq"]: row["size"] for row in wanted}.values()) > MOST_BYTES:
            return newest, None
        members = await roster.by_id(tx, (id for row in wanted for id in _confidants(row)))
        for row in wanted:
            if not row["dm"]:
                changes.public.add(row["seq"])
            for id in _confidants(row):
                changes.private.setdefault(members[id]["account"], set()).add(row["seq"])
        return newest, changes


async def newest_in(tx: Tx, room: str) -> int:
    row = await tx.one("SELECT seq FROM rooms WHERE id = ?1", room)
    return row[0] if row else 0


def _originals(rows: Iterable[Row]) -> set[str]:
    return {row["reply_to"] for row in rows if row["reply_to"]}


def _confidants(row: Row) -> list[str]:
    return history.participants(row) if row["dm"] else []


async def _read(visit: Visit, seqs: Iterable[int], view: str) -> list[Message]:
    """With one request for each run of them."""
    runs: list[list[int]] = []
    for seq in sorted(seqs):
        if not runs or runs[-1][-1] != seq - 1 or len(runs[-1]) == HISTORY_PAGE:
            runs.append([])
        runs[-1].append(seq)
    pages = [await visit.call("history", view=view, after=r[0] - 1, before=r[-1] + 1) for r in runs]
    return [message for page in pages for message in Page.model_validate(page).messages]


def _draw(
    visits: list[Visit],
    members: list[Member],
    public: list[Message],
    private: list[list[Message]],
    changes: _Changes,
) -> tuple[str, list[str]]:
    """The HTML of everyone's presence, and of each follower's messages. Most get the same."""
    from pillion.hub.web import render

    people = {m.address.partition("/")[0]: m.address for m in members if m.host == WEBSITE}
    seqs = changes.read.union(changes.new)
    drawn, frames = dict[tuple[object, ...], str](), list[str]()
    for visit, own in zip(visits, private, strict=True):
        by_id = {each.id: each for each in sorted(public + own, key=lambda each: each.seq)}
        here, mine, parts = f"{visit.root}/rooms/{visit.room}", people.get(visit.me.handle), []
        # A reply changes its original's receipts, but only for those who may read the reply.
        answered = {each.reply_to for each in by_id.values() if each.seq in changes.new}
        for message in by_id.values():
            if not (message.seq in seqs or message.id in answered):
                continue
            owned = message.sender.startswith(f"{visit.me.handle}/")
            whose = visit.me.account if message.visibility == "dm" else None
            if (key := (message.id, here, owned, mine in message.to, whose)) not in drawn:
                original = by_id.get(message.reply_to or "")
                seen = message.model_copy(update={"owned": owned})
                drawn[key] = render.draw(seen, here, mine, original)
            parts.append(drawn[key])
        frames.append("".join(parts))
    return render.render("presence.html", {"members": members}), frames
