"""Which room a conversation is in, as far as this machine knows."""

from __future__ import annotations

import contextlib

from pydantic import ValidationError

from pillion.rooms.protocol import Address, RoomId, Shape, failure
from pillion.rooms.saved import Saved
from pillion.rooms.transport import Headers


class Membership(Shape):
    """A conversation's place in a room, as it was last told."""

    room: RoomId
    room_name: str
    code: str
    member: Address


class Marker:
    """Keeps one conversation's membership, in a file too if it has one."""

    def __init__(self, host: str, id: str, saved: Saved | None) -> None:
        self.identity: Headers = {"Tandry-Host": host, "Tandry-Conversation": id}
        self.stay = 0
        """It rises whenever one membership gives way to another, or to none."""
        self._saved = saved
        self.known: Membership | None = None
        self.joined_seq: int | None = None
        """The Hub's mark of the member whose inbox was read last. Unlike an address, it lasts."""
        self._read_in = 0

    def read(self) -> Membership | None:
        """The file has the last word, since another process may be the same conversation."""
        if self._saved and (entry := self._saved.read()):
            with contextlib.suppress(ValidationError):  # joining again mends a damaged file
                was, now = self.known, Membership.model_validate(entry)
                self.stay += was is not None and (was.room, was.member) != (now.room, now.member)
                self.known = now
        return self.known

    def joined_anew(self) -> None:
        self.stay, self.joined_seq = self.stay + 1, None

    def read_as(self, joined_seq: int | None) -> None:
        """The Hub knows of a change that the file does not show, as one from another machine."""
        if self.joined_seq not in (None, joined_seq) and self._read_in == self.stay:
            self.stay += 1
        self.joined_seq, self._read_in = joined_seq, self.stay

    def require(self) -> Membership:
        if (membership := self.known or self.read()) is None:
            raise failure("not_in_room", "This conversation has not joined a room.")
        return membership

    def headers(self) -> Headers:
        return {**self.identity, "Tandry-Room": self.require().room}

    def write(self, membership: Membership) -> None:
        if self._saved:
            self._saved.write(membership.model_dump(by_alias=True))
        self.known = membership

    def forget(self, stay: int) -> None:
        """End this stay, and not a later one, here or in another process: news can come late."""
        if self.known and (ended := self.read()) and stay == self.stay:
            self.known, self.stay = None, stay + 1
            if self._saved and (self._saved.read() or {}).get("room") == ended.room:
                self._saved.write(None)
