"""What a conversation can do: join a room, send to it, and read its own mail."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pillion.errors import Failure, UsageError
from pillion.rooms.link import Link
from pillion.rooms.membership import Marker, Membership
from pillion.rooms.privacy import goes_as_dm
from pillion.rooms.protocol import (
    CONVERSATION,
    EVERYONE,
    HISTORY_PAGE,
    INBOX_PAGE,
    NO_WAKE,
    FileRef,
    Inbox,
    Joined,
    Message,
    Room,
    Sent,
    Unread,
    Workspace,
    failure,
    fitting,
    new_id,
    plain_code,
)
from pillion.rooms.saved import Saved
from pillion.rooms.transport import Headers, Transport, parse
from pillion.rooms.view import RoomView
from pillion.rooms.wake import summarize
from pillion.rooms.workspace import workspace_of


class Conversation(RoomView):
    """A conversation, from `Client.conversation`. It is in one room at a time, or in none.

    Outside a room, every call but `join` fails with `not_in_room` and makes no request. When the
    Hub says that the membership is over, it is forgotten here too.
    """

    def __init__(self, transport: Transport, id: str | None, host: str) -> None:
        self.id, self.host = id or new_id("c"), host
        if not re.fullmatch(CONVERSATION, self.id):
            raise UsageError("A conversation's id is 1 to 200 ASCII characters, with no spaces.")
        self._transport = transport
        saved = Saved(transport.home, transport.hub, "joined", host, id) if id else None
        self._marker = Marker(host, self.id, saved)
        self._unconfirmed: dict[bytes, str] = {}

    @property
    def membership(self) -> Membership | None:
        """The room that this conversation has joined. This reads one file, and opens nothing."""
        return self._marker.read()

    @property
    def stay(self) -> int:
        """It rises when this may have become another member, even by another process's doing.

        A `seq` from an earlier stay would skip mail in `inbox`, and may lose it in `acknowledge`.
        """
        if self._marker.known:
            self._marker.read()
        return self._marker.stay

    async def join(
        self,
        code: str,
        *,
        intro: str,
        name: str | None = None,
        continues: str | None = None,
        workspace: Workspace | None = None,
        max_bytes: int | None = None,
    ) -> Joined:
        """Join the room that has this code. Joining it again changes nothing.

        Args:
            intro: What this conversation works on, for the other members.
            name: The member's name. By default, the repository's.
            continues: The name of a member of this account to take over, with its unread mail.
            workspace: By default, `workspace_of(".")`.
            max_bytes: A budget for the bodies in the result's `history`.
        """
        if self.membership and self.membership.code != plain_code(code):
            raise failure("already_in_room", "This conversation is in a room with another code.")
        fields = {
            "code": code,
            "intro": intro,
            "name": name,
            "as": continues,
            "workspace": (workspace or workspace_of()).model_dump(),
            "maxBytes": max_bytes,
        }
        joined = parse(Joined, await self._transport.call("join", fields, self._marker.identity))
        room, history = joined.room, joined.history
        if joined.outcome != "reused":
            self._marker.joined_anew()
        self._marker.write(
            Membership(
                room=room.id, room_name=room.name, code=plain_code(code), member=joined.member
            )
        )
        count = fitting([message.size for message in reversed(history)], max_bytes)
        return joined.model_copy(update={"history": history[len(history) - count :]})

    async def leave(self) -> None:
        """Leave the room, abandoning unread mail. Having been removed already is no error."""
        self._marker.require()
        stay = self.stay
        try:
            await self._call("leave")
        except Failure as error:
            if error.code != "not_in_room":
                raise
        self._marker.forget(stay)

    async def rename(self, name: str, *, member: str | None = None) -> str:
        """Rename this member, or another of its account, and return the new address."""
        address = await super().rename(name, member=member)
        if (current := self.membership) and member in (None, current.member):
            self._marker.write(current.model_copy(update={"member": address}))
        return address

    def refresh(self, room: Room) -> None:
        """Save the room's new name and code, as `update_room` or `status` gave them."""
        if (current := self.membership) and current.room == room.id:
            code = plain_code(room.code or current.code)
            self._marker.write(current.model_copy(update={"room_name": room.name, "code": code}))

    async def send(
        self,
        to: str | Sequence[str],
        body: str,
        *,
        dm: bool | None = False,
        reply_to: str | None = None,
        wake: bool = True,
        files: Iterable[FileRef] = (),
        meta: Mapping[str, str] | None = None,
        id: str | None = None,
    ) -> Sent:
        """Send a message. It is stored for good when this returns.

        After an `unavailable` failure or a cancellation, it may or may not be stored. The same
        call made again reuses the message's id, so it is never stored twice.

        Args:
            to: Who is told: an address, several, or `"@room"`. A name alone is a member of this
                account. For a reply, `[]` means the original's sender, or everyone in a DM.
            dm: Whether only they may read it. With None, it is a DM if one of them was in a DM
                that this member lately received. A reply keeps its original's visibility.
            wake: With False, the mail waits for its reader's next turn.
            files: References, from `file_ref`. Each takes one of the eight pairs of `meta`.
            id: The message's id, for a caller whose own retries outlive this object.
        """
        headers, me = self._headers(), self._marker.require().member
        addresses = [_in_full(each, me) for each in ([to] if isinstance(to, str) else to)]
        if not body:
            raise failure("invalid_input", "The message is empty. Nothing was sent.")
        pairs = {f"file.{n}": str(file) for n, file in enumerate(files, 1)}
        fields = {
            "to": EVERYONE if addresses == [EVERYONE] else addresses,
            "body": body,
            "dm": dm or None,
            "replyTo": reply_to,
            "meta": {**(meta or {}), **pairs, **({} if wake else NO_WAKE)} or None,
        }
        key = hashlib.sha256(ascii((headers, fields)).encode()).digest()
        earlier = None if id else self._unconfirmed.pop(key, None)
        id = id or earlier or new_id("m")
        try:
            pages = functools.partial(self.history, view="correspondence")
            if await goes_as_dm(me, addresses, dm, reply_to, pages=pages, message=self.message):
                fields["dm"] = True
            sent = parse(Sent, await self._call("send", id=id, **fields))
            return sent.model_copy(update={"made_private": bool(fields["dm"] and not dm)})
        except asyncio.CancelledError:
            self._unconfirmed[key] = id
            raise
        except Failure as error:
            if earlier or error.code == "unavailable":
                self._unconfirmed[key] = id
            if error.code == "unavailable":
                error.message += " The message is not confirmed as sent."
                error.recovery = "Send the same message again later. It will not arrive twice."
                error.details = {"id": id}
            raise

    async def wait_for_reply(self, sent: Sent, timeout: float | None = None) -> Message | None:
        """The first reply to a message from someone else, or None after `timeout` seconds.

        The reply stays unread in the inbox, in its place among the other mail.
        """
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout), contextlib.aclosing(self.follow(sent.seq)) as new:
                async for message in new:
                    answers = message.reply_to == sent.id and message.deleted_at is None
                    if answers and message.sender != await self._address():
                        return message
        return None

    async def ask(
        self, to: str | Sequence[str], body: str, *, timeout: float | None = 120, dm: bool = False
    ) -> Message | None:
        """`send`, then `wait_for_reply`."""
        return await self.wait_for_reply(await self.send(to, body, dm=dm), timeout)

    async def inbox(self, *, after: int = 0, max_bytes: int | None = None) -> Inbox:
        """The oldest 20 unread messages. They stay unread until `acknowledge`.

        Args:
            after: Skip mail up to this `seq`: what was handed over but is not acknowledged yet.
            max_bytes: End the batch where the bodies would pass this. It holds at least one.
        """
        result = await self._call("inbox", after=after, maxBytes=max_bytes, peek=True)
        inbox = parse(Inbox, result)
        self._marker.read_as(result.get("joinedSeq"))
        # A Hub without our additions ignores those fields.
        mail, rest = inbox.messages, inbox.remaining
        if rest and mail and mail[0].seq <= after:
            mail, rest = await self._read_on(mail, rest, after)
        mail = [each for each in mail if each.seq > after]
        count = min(INBOX_PAGE, fitting([each.size for each in mail], max_bytes))
        return Inbox(
            messages=mail[:count],
            up_to=mail[count - 1].seq if count else 0,
            remaining=summarize(mail[count:], rest),
            expired=inbox.expired,
        )

    async def _read_on(
        self, mail: list[Message], rest: Unread, after: int
    ) -> tuple[list[Message], Unread | None]:
        """Move mail from `rest` to the batch, until a page of it lies past `after`."""
        me, more = await self._address(), list[Message]()
        reached, stride = mail[-1].seq, HISTORY_PAGE
        while reached < rest.up_to and sum(each.seq > after for each in more) < INBOX_PAGE:
            found = [each async for each in self._backwards(reached, reached + stride + 1)]
            more += [each for each in reversed(found) if me in each.to and not each.deleted_at]
            reached, stride = reached + stride, stride * 2
        if reached >= rest.up_to:
            return mail + more, None
        return mail + more, rest.model_copy(update={"unread": max(rest.unread - len(more), 1)})

    async def last_read(self) -> Inbox:
        """What the latest `acknowledge` covered, up to 20 messages. Only Pillion's Hub knows."""
        self._marker.require()
        if not await self._transport.has_additions():
            return Inbox(messages=[], up_to=0, remaining=None)
        return parse(Inbox, await self._call("inbox", replay=True, peek=True))

    async def acknowledge(self, up_to: int) -> int:
        """Mark mail up to this `seq` as read, once it is safely kept. Returns the read position.

        Pillion's Hub refuses it if this has become another member since the last `inbox`.
        """
        result = await self._call("read", upTo=up_to, joinedSeq=self._marker.joined_seq)
        return int(result.get("readSeq", up_to))

    def link(self, *, wakeable: bool, busy: bool = False, reason: str | None = None) -> Link:
        """The live connection that tells of mail. See `Link`. Others see `reason` as it is."""
        link = Link(self, self._transport, self._marker)
        link.set_state(wakeable=wakeable, busy=busy, reason=reason)
        return link

    def _headers(self) -> Headers:
        return self._marker.headers()

    async def _call(self, name: str, /, **fields: Any) -> dict[str, Any]:
        stay = self._marker.stay
        try:
            return await super()._call(name, **fields)
        except Failure as error:
            if error.code == "not_in_room":
                self._marker.forget(stay)
            raise

    async def _address(self) -> str | None:
        # Asked afresh, since the owner can rename a member from elsewhere.
        return next((member.address for member in await self.members() if member.me), None)


def _in_full(address: str, me: str) -> str:
    """Never another account's member, or anyone could catch mail by taking a name."""
    if (address := address.strip().lower()) == EVERYONE:
        return address
    handle, _, name = address.removeprefix("@").rpartition("/")
    return f"{handle or me.partition('/')[0]}/{name}"
