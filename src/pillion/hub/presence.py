"""Who can be reached now. Each open link has a row in the store, which all nodes read.

A member has at most two: a firm one, which has been wakeable, and one that has not.
"""

from __future__ import annotations

import json
from operator import methodcaller
from typing import Any, NamedTuple

from pydantic_core import from_json

from pillion.hub.settings import Settings
from pillion.hub.store import Linked, Parameters, Replaced, Row, Store, Tx
from pillion.rooms.protocol import PULL_HOSTS

SAVED_AT_ONCE = 256
_ACTIVE = "UPDATE members SET active_at = ?2 WHERE id = ?1 AND active_at < ?2"
_RENEWED = "UPDATE devices SET expires_at = ?2 WHERE id = ?1"

STATE = "(SELECT state FROM links WHERE member = members.id ORDER BY firm DESC LIMIT 1) AS state"
"""The column that `Presence.of` needs beside a member's own."""


class State(NamedTuple):
    """What a link last said of itself."""

    wakeable: bool = False
    busy: bool = False
    reason: str | None = None


_UNLINKED = State()


class Link(NamedTuple):
    id: str
    room: str
    member: str
    firm: bool
    state: State


class Presence:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # These two wait for the next round of upkeep, so that reading never waits for the disk.
        self.active_at: dict[tuple[str, str], int] = {}
        """By room and member."""
        self.used_devices: set[str] = set()

    def of(self, member: Row, now: int) -> dict[str, Any]:
        """A member's address and presence, as the protocol has them."""
        active_at = max(member["active_at"], self.active_at.get((member["room"], member["id"]), 0))
        shown: dict[str, Any] = {"address": member["address"]}
        if member["host"] in PULL_HOSTS:
            recent = now - active_at < self._settings.pull_online_minutes * 60_000
            online = recent and member["left_at"] is None
            shown.update(tier="pull", wakeable=False, lastActiveAt=active_at)
        else:
            online, busy, reason = from_json(state) if (state := member["state"]) else _UNLINKED
            active_at = now if online else active_at
            # Early clients require `wakeable`.
            shown.update(tier="push", wakeable=online, busy=busy, lastActiveAt=active_at)
            if reason and not online and self._settings.additions:
                shown["reason"] = reason
        shown["state"] = "online" if online else "offline"
        return shown

    async def save(self, store: Store, expires_at: int) -> None:
        """Store who has been active, and renew the tokens that have been used."""
        members, devices = dict(self.active_at), set(self.used_devices)
        active = [(room, (member, at)) for (room, member), at in members.items()]
        await _update(store, _ACTIVE, active)
        await _update(store, _RENEWED, [(id, (id, expires_at)) for id in devices])
        self.used_devices -= devices
        self.active_at = dict(self.active_at.items() - members.items())


async def _update(store: Store, sql: str, changes: list[tuple[str, Parameters]]) -> None:
    """Each change has its scope. A few at a time, so that sends go on meanwhile."""
    for start in range(0, len(changes), SAVED_AT_ONCE):
        scope, each = zip(*changes[start : start + SAVED_AT_ONCE], strict=True)
        await store.write(methodcaller("write_all", {sql: each}), scope)


async def record(tx: Tx, link: Link, node: int, last_node: int | None, insist: bool) -> bool:
    """Store how a link stands, and say whether the member has another.

    A new link replaces the old, but to replace a firm one it must be firm, or insist.

    Args:
        last_node: The node under which it was last stored. A node that loses the database comes
            back as another, and may find that its links have been forgotten or replaced.
    """
    rows = await tx.all("SELECT id, firm FROM links WHERE member = ?1", link.member)
    others = [row for row in rows if row["id"] != link.id]
    if len(others) == len(rows) and last_node is not None:
        if last_node == node:
            return False  # the news of its replacement, or of this node's absence, is on its way
        if any(other["firm"] == link.firm for other in others):
            tx.emit(Replaced(link.member, link.id))
            return False
    turns_firm = link.firm and not any(row["id"] == link.id and row["firm"] for row in rows)
    spared = [] if turns_firm or insist else [row for row in others if row["firm"] != link.firm]
    for row in rows:
        if row not in spared:
            await tx.write("DELETE FROM links WHERE member = ?1 AND id = ?2", link.member, row[0])
            if row["id"] != link.id:
                tx.emit(Replaced(link.member, row["id"]))
    await tx.write(
        "INSERT INTO links VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
        *(link.member, int(link.firm), link.id, link.room, node, json.dumps(link.state)),
    )
    tx.emit(Linked(link.room))
    return bool(spared)


async def forget(tx: Tx, link: Link) -> None:
    await tx.write("DELETE FROM links WHERE member = ?1 AND id = ?2", link.member, link.id)
    tx.emit(Linked(link.room))


async def forget_absent_nodes(store: Store) -> None:
    """A node that has died cannot say that its links have closed."""

    async def absent(tx: Tx) -> set[int]:
        linked = [0]
        while row := await tx.one(
            "SELECT node FROM links WHERE node > ?1 ORDER BY node LIMIT 1", linked[-1]
        ):
            linked.append(row[0])
        return set(linked[1:]) - await store.nodes(tx)

    async def forget_links(tx: Tx) -> None:
        for node in await absent(tx):
            rows = await tx.write("DELETE FROM links WHERE node = ?1 RETURNING room", node)
            for room in {row[0] for row in rows}:
                tx.emit(Linked(room))

    if await store.read(absent):
        await store.write(forget_links)
