"""One call: who makes it, and what that lets them reach."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

from pillion.hub.presence import Presence
from pillion.hub.settings import Settings
from pillion.hub.store import Row, Tx
from pillion.rooms.protocol import failure

Json = dict[str, Any]

DAY = 86_400_000
TOKEN_LIFE = 30 * DAY


class Claims(NamedTuple):
    """What a request's headers say. Their syntax has been checked, and nothing else."""

    token: str | None
    room: str | None
    host: str | None
    conversation: str | None
    site: str
    """The Hub's own URL, as this caller reaches it."""


class Viewer(NamedTuple):
    """A member, or with no `member` an observer."""

    room: str
    account: str
    member: Row | None

    @property
    def me(self) -> str | None:
        return self.member["id"] if self.member else None


@dataclass(slots=True)
class Call:
    tx: Tx
    claims: Claims
    settings: Settings
    presence: Presence
    now: int

    async def device(self) -> Row:
        """The caller's device: its `id`, `account` and `handle`."""
        device = await self.tx.one(
            "SELECT d.id, d.account, d.expires_at, a.handle FROM devices d "
            "JOIN accounts a ON a.id = d.account "
            "WHERE d.token_hash = ?1 AND d.expires_at > ?2 AND a.disabled_at IS NULL",
            digest(self.claims.token or ""),
            self.now,
        )
        if device is None:
            raise failure("not_logged_in", "The Hub does not accept this token.")
        if self.claims.host == "website":
            raise failure("forbidden", "Only a browser session can act as the website.")
        if device["expires_at"] < self.now + TOKEN_LIFE - DAY:
            self.presence.used_devices.add(device["id"])
        return device

    async def named_device(self) -> Row:
        device = await self.device()
        if device["handle"] is None:
            raise failure("handle_required", "This account has no handle yet.")
        return device

    async def member(self) -> Row:
        """The present member that the calling conversation backs."""
        account = (await self.device())["account"]
        room = self._room()
        self.require_conversation()
        if member := await self.backed_member(room, account):
            return member
        raise failure("not_in_room", "This conversation is not a member of that room.")

    async def viewer(self) -> Viewer:
        if self.claims.host:
            member = await self.member()
            return Viewer(member["room"], member["account"], member)
        account, room = (await self.device())["account"], self._room()
        found = await self.tx.one(
            "SELECT owner = ?2 OR EXISTS (SELECT 1 FROM members "
            "WHERE account = ?2 AND room = ?1 AND left_at IS NULL) "
            "FROM rooms WHERE id = ?1 AND code IS NOT NULL",
            room,
            account,
        )
        if found is None:
            raise failure("not_in_room", "That room does not exist.")
        if not found[0]:
            raise failure("forbidden", "This account has no member in that room.")
        return Viewer(room, account, None)

    async def backed_member(self, room: str, account: str) -> Row | None:
        return await self.tx.one(
            "SELECT * FROM members WHERE room = ?1 AND account = ?2 AND host = ?3 "
            "AND conversation = ?4 AND left_at IS NULL",
            room,
            account,
            self.claims.host,
            self.claims.conversation,
        )

    def require_conversation(self) -> None:
        if self.claims.host is None:
            raise failure("invalid_input", "This needs Tandry-Host and Tandry-Conversation.")

    def _room(self) -> str:
        if self.claims.room is None:
            raise failure("invalid_input", "This needs the Tandry-Room header.")
        return self.claims.room


def digest(secret: str) -> bytes:
    """What is stored of a token or a device code. They are random, so a fast hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()
