"""What both members and observers can do in a room.

Where a Hub lacks one of Pillion's additions, the same result is worked out from `history`.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, Literal

from pillion.errors import Failure
from pillion.rooms.link import delays, frames
from pillion.rooms.protocol import HISTORY_PAGE, Member, Message, Page, failure, fitting, matches
from pillion.rooms.transport import Headers, Transport, parse

POLL_SECONDS = 1.0
SEARCH_REQUESTS = 50


class RoomView:
    """A room as an observer sees it, from `Client.observe`. A `Conversation` has all of this."""

    def __init__(self, transport: Transport, room: str) -> None:
        self._transport, self._room = transport, room

    def _headers(self) -> Headers:
        return {"Tandry-Room": self._room}

    async def _call(self, name: str, /, **fields: Any) -> dict[str, Any]:
        return await self._transport.call(name, fields, self._headers())

    async def members(self) -> list[Member]:
        """Those present, in the order that they joined."""
        return [parse(Member, each) for each in (await self._call("members")).get("members", ())]

    async def history(
        self,
        before: int | None = None,
        *,
        view: Literal["room", "correspondence"] | None = None,
        max_bytes: int | None = None,
    ) -> Page:
        """The newest 30 messages with a `seq` below `before`. It marks nothing as read.

        With `max_bytes`, the page ends where the bodies would pass that, but holds at least one.
        """
        fields = {"before": before, "view": view, "maxBytes": max_bytes, "receipts": True}
        return _within(parse(Page, await self._call("history", **fields)), max_bytes)

    async def search(
        self, query: str, before: int | None = None, *, max_bytes: int | None = None
    ) -> Page:
        """The newest messages that hold every word of the query, among those `history` shows.

        In a very long room a page can be empty and still have a `next_before`.
        """
        if not query.strip():
            raise failure("invalid_input", "The search has no words.")
        self._headers()  # outside a room, fail with no request
        on_hub = await self._transport.has_additions()
        found: list[Message] = []
        for _ in range(SEARCH_REQUESTS):
            if on_hub:
                page = parse(Page, await self._call("search", query=query, before=before))
            else:
                page = await self.history(before)
            found[:0] = [message for message in page.messages if matches(query, message.body)]
            before = page.next_before
            if before is None or len(found) >= HISTORY_PAGE:
                break
        return _within(Page(messages=found, next_before=before), max_bytes)

    async def thread(self, id: str) -> list[Message]:
        """A message, then the replies to it and to them, oldest first: up to 30 in all."""
        self._headers()
        if await self._transport.has_additions():
            return parse(Page, await self._call("thread", id=id)).messages
        replies: list[Message] = []
        async for message in self._backwards():
            if message.id == id:
                thread = {id: message}
                for reply in reversed(replies):
                    if reply.reply_to in thread:
                        thread[reply.id] = reply
                return list(thread.values())[:HISTORY_PAGE]
            if message.reply_to:
                replies.append(message)
        raise failure("no_such_message", "No message that you can read has that id.")

    async def message(self, id: str) -> Message:
        """One message, whole. Its `receipts` say who has read it, if the Hub tells."""
        return (await self.thread(id))[0]

    async def follow(self, after: int) -> AsyncGenerator[Message, None]:
        """Every readable message past this `seq`, in order, as it arrives. It outlasts outages.

        It marks nothing as read and wakes nobody. Close it with `contextlib.aclosing`.
        """
        pauses = delays()
        while True:
            try:
                async with contextlib.aclosing(self._changes()) as changes:
                    async for _ in changes:
                        pauses = delays()
                        for message in reversed([each async for each in self._backwards(after)]):
                            after = message.seq
                            yield message
            except Failure as error:
                if error.code != "unavailable" and not error.retryable:
                    raise
            await asyncio.sleep(next(pauses))

    async def remove(self, member: str) -> None:
        """Remove a member of this account, or anyone from a room that it owns."""
        await self._call("leave", member=member)

    async def rename(self, name: str, *, member: str | None = None) -> str:
        """Rename a member of this account, and return its new address."""
        return str((await self._call("rename", name=name, member=member)).get("member"))

    async def delete_message(self, id: str) -> None:
        """Blank a message that this account sent."""
        await self._call("delete_message", id=id)

    async def ban(self, handle: str, banned: bool = True) -> list[str]:
        """Remove an account's members and keep it out, or let it back. Returns who is banned."""
        if not await self._transport.has_additions():
            recovery = "Remove the member, and rotate the room's code."
            raise failure("invalid_input", "This Hub has no bans.", recovery=recovery)
        return list((await self._call("ban", handle=handle, banned=banned)).get("banned", ()))

    async def _backwards(self, after: int = 0, before: int | None = None) -> AsyncIterator[Message]:
        """History between two values of `seq`, newest first."""
        while True:
            result = await self._call("history", before=before, after=after, receipts=True)
            page = parse(Page, result)
            for message in reversed(page.messages):
                if message.seq <= after:
                    return
                yield message
            if (before := page.next_before) is None or before <= after + 1:
                return

    async def _changes(self) -> AsyncGenerator[None, None]:
        """Yield at once, and whenever there may be a new message, until the connection drops."""
        headers = self._headers()
        while not await self._transport.has_additions():
            yield
            await asyncio.sleep(POLL_SECONDS)
        async with await self._transport.connect("watch", headers) as socket:
            async for _ in frames(socket):  # the Hub sends the first unasked
                yield


def _within(page: Page, max_bytes: int | None) -> Page:
    count = min(HISTORY_PAGE, fitting([each.size for each in reversed(page.messages)], max_bytes))
    if count == len(page.messages):
        return page
    return Page(messages=page.messages[-count:], next_before=page.messages[-count].seq)
