"""One call: who makes it, and what that lets them reach."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from pillion.hub.presence import Presence
from pillion.hub.settings import Settings
from pillion.hub.store import Row, Tx
from pillion.rooms.protocol import CONVERSATION, ROOM_ID, failure, now

Json = dict[str, Any]

DAY = 86_400_000
TOKEN_LIFE = 30 * DAY
WEBSITE = "website"

is_room = re.compile(ROOM_ID).fullmatch
is_conversation = re.compile(CONVERSATION).fullmatch

# Disabling an account deletes its devices, so neither query need ask about that.
_DEVICE = """
    SELECT d.id AS device, d.expires_at, d.account, a.handle
    FROM devices d JOIN accounts a ON a.id = d.account
    WHERE d.token_hash = ?1 AND d.expires_at > ?2"""
BACKED = """
    devices d LEFT JOIN members me ON me.room = ?3 AND me.account = d.account AND me.host = ?4
        AND me.conversation = ?5 AND me.left_at IS NULL"""
"""Each device `d`, with the member `me` that the calling conversation backs."""
_MEMBER = f"""
    SELECT me.id, me.room, d.account, d.expires_at, d.id AS device,
        me.address, me.host, me.conversation, me.joined_seq, me.read_seq, me.earlier_read_seq
    FROM {BACKED} WHERE d.token_hash = ?1 AND d.expires_at > ?2"""


class Claims(NamedTuple):
    """What a request's headers say. Their syntax has been checked, and nothing else."""

    key: bytes
    """What the `devices` table holds of the caller's token."""
    room: str | None
    host: str | None
    conversation: str | None
    site: str
    """The Hub's own URL, as this caller reaches it."""
    browser: bool = False
    address: str | None = None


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
        """The caller's device: its `device` id, `account` and `handle`."""
        return self._accept(await self.tx.one(_DEVICE, self.claims.key, self.now))

    def _accept(self, device: Row | None) -> Row:
        self.now = now()  # the first query may have waited for its turn at the room
        if device is None:
            raise failure("not_logged_in", "The Hub does not accept this token.")
        if self.claims.host == WEBSITE and not self.claims.browser:
            raise failure("forbidden", "Only a browser session can act as the website.")
        if device["expires_at"] < self.now + TOKEN_LIFE - DAY:
            self.presence.used_devices.add(device["device"])
        return device

    async def named_device(self) -> Row:
        device = await self.device()
        if device["handle"] is None:
            raise failure("handle_required", "This account has no handle yet.")
        return device

    async def member(self) -> Row:
        """The present member that the calling conversation backs."""
        return (await self.as_member(_MEMBER))[0]

    async def as_member(self, sql: str, *parameters: object) -> list[Row]:
        """Authorise a member and ask something more, in one query.

        It must select from `BACKED`, and like `_MEMBER` give `me.id` first, `device` and
        `expires_at`. Its own parameters start at 6.
        """
        key, room, host, conversation = self.claims[:4]
        rows = await self.tx.all(sql, key, self.now, room, host, conversation, *parameters)
        if self._accept(rows[0] if rows else None)[0] is not None:
            return rows
        self._room()
        self.require_conversation()
        raise failure("not_in_room", "This conversation is not a member of that room.")

    async def viewer(self) -> Viewer:
        if self.claims.host:
            member = await self.member()
            return Viewer(member["room"], member["account"], member)
        return await self.observer()

    async def observer(self) -> Viewer:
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
