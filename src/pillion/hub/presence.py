"""Who can be reached now. It is kept in memory, so that reading mail never waits for the disk."""

from __future__ import annotations

from typing import Any, NamedTuple

from pillion.hub.settings import Settings
from pillion.hub.store import Row
from pillion.rooms.protocol import PULL_HOSTS


class State(NamedTuple):
    """What a link last said of itself."""

    wakeable: bool = False
    busy: bool = False
    reason: str | None = None


_UNLINKED = State()


class Presence:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.states: dict[str, State] = {}
        # These two wait for the next round of upkeep to store them.
        self.active_at: dict[str, int] = {}
        self.used_devices: set[str] = set()

    def of(self, member: Row, now: int) -> dict[str, Any]:
        """A member's address and presence, as the protocol has them."""
        active_at = max(member["active_at"], self.active_at.get(member["id"], 0))
        shown: dict[str, Any] = {"address": member["address"]}
        if member["host"] in PULL_HOSTS:
            recent = now - active_at < self._settings.pull_online_minutes * 60_000
            online = recent and member["left_at"] is None
            shown.update(tier="pull", wakeable=False, lastActiveAt=active_at)
        else:
            online, busy, reason = self.states.get(member["id"], _UNLINKED)
            active_at = now if online else active_at
            # Early clients require `wakeable`.
            shown.update(tier="push", wakeable=online, busy=busy, lastActiveAt=active_at)
            if reason and not online and self._settings.additions:
                shown["reason"] = reason
        shown["state"] = "online" if online else "offline"
        return shown
