"""Mail on its way from the Hub to a saved transcript. It is acknowledged only at the far end."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Container, Sequence
from typing import NamedTuple

from pillion import Context, Failure
from pillion.bundled.rooms import transcript
from pillion.messages import ToolResultMessage
from pillion.presentation import byte_size
from pillion.rooms import Conversation, Expired, Inbox, Joined, Message, failure, reports
from pillion.rooms.framing import RESULT_BYTES, Frames, Part
from pillion.rooms.wake import WakeMachine, notice_text, summarize

NOT_SAVED = "The tool result that held the mail was not saved as it was given."
CODEX_BYTES = 8000
"""For a model that it does not know, Codex cuts a result of over 10,000 bytes, and no hook sees."""


class _Place(NamedTuple):
    """Mail up to `seq`, and the first `offset` characters of the message at `seq + 1`."""

    seq: int = 0
    offset: int = 0


class _Piece(NamedTuple):
    id: str
    tag: str
    part: Part
    reaches: _Place


class Outcome(NamedTuple):
    lost: bool
    redacted: list[str]


class Mailbox:
    """The mail of one membership."""

    def __init__(self, conversation: Conversation, machine: WakeMachine, ctx: Context) -> None:
        self._conversation, self._machine, self._ctx = conversation, machine, ctx
        self._stay = conversation.stay
        self._handed = self._saved = _Place()
        self._acknowledged = 0
        self._unsaved: list[_Piece] = []
        self._carrying: dict[str, Context] = {}
        """By id, the calls that hold unsaved mail and whose results have not been seen."""
        self._results: list[ToolResultMessage] = []
        self._file_size = 0
        self._room = CODEX_BYTES if ctx.host == "codex" else RESULT_BYTES
        self._shown: set[str] = set()
        """Messages past `_saved` of which the conversation may have seen something."""
        self._last: tuple[list[Message], _Place] = ([], _Place())
        """The latest batch that had mail, and where it began."""
        self._expired: list[Expired] = []
        self._reading = asyncio.Lock()
        self.reconciled = False
        self.introduce: Joined | None = None
        """A join that the model did not make, so that its first mail must say where it is."""

    @property
    def outdated(self) -> bool:
        return self._stay != self._conversation.stay

    async def read(
        self, frames: Frames, ctx: Context, reply: Message | None = None, used: int = 0
    ) -> str:
        """The next batch, and `reply` in any case, for the call that `ctx` belongs to.

        That call's result has `used` bytes already.
        """
        async with self._reading:
            asked_at, room = self._machine.unread, max(self._room - used, 0) // (2 if reply else 1)
            inbox = await self.peek(room)
            about = reports.whereabouts(frames, self.introduce) if self.introduce else ""
            room -= byte_size(about)
            pieces = _batch(frames, inbox.messages, room, self._handed, self._shown)
            texts = [piece.part.text for piece in pieces]
            place = pieces[-1].reaches if pieces else self._handed
            remaining = summarize([m for m in inbox.messages if m.seq > place.seq], inbox.remaining)
            if reply and all(piece.id != reply.id for piece in pieces):
                texts.append(frames.message(reply, room).text)
                self._shown.add(reply.id)
            if not texts:
                texts.append("No unread mail.")
            if place.offset:
                texts.append("That message goes on in the next batch.")
            if remaining:
                texts.append(notice_text(remaining))
            # A nested result is not stored, and an MCP client may have left a wait without a word.
            if not ctx.call or ctx.call.parent_tool_call_id or (reply and ctx.host == "mcp"):
                self._shown.update(piece.id for piece in pieces)
                return "\n".join([*texts, "Mail stays unread until tandry_inbox is called itself."])
            if not self._unsaved:
                self._file_size = transcript.size(self._ctx.session_file)
            if pieces:
                self._last = inbox.messages[: len(pieces)], self._handed
                self._carrying[ctx.call.tool_call_id] = ctx
            self._handed = place
            self._unsaved += pieces
            self._machine.hand_over(place.seq, remaining, asked_at)
            self.introduce = None
            return "\n".join(filter(None, [about, *texts, self.take_expired()]))

    async def replay(self, frames: Frames) -> str:
        """The last batch again, for a host that can lose a result unnoticed. It moves nothing."""
        mail, start = self._last
        if earlier := not mail:  # another process may have given one
            inbox = await self._conversation.last_read()
            mail = inbox.messages
            self._expired += inbox.expired
        pieces = _batch(frames, mail, self._room + 500, start, {each.id for each in mail})
        texts = [piece.part.text for piece in pieces]
        if earlier and mail and pieces[-1].reaches.seq < mail[-1].seq:
            texts.append("For the rest of that batch, see tandry_history.")
        batch = "\n".join(texts) or "There is no batch to replay. See tandry_history."
        return "\n".join(filter(None, [batch, self.take_expired()]))

    async def confirm(self, results: Sequence[ToolResultMessage]) -> Outcome:
        """At the end of a turn: keep what the transcript holds, and offer the rest again."""
        for each in results:
            self._carrying.pop(each.tool_call_id, None)
        self._results += [each for each in results if each.tool_name in transcript.CARRIERS]
        # Over MCP each call ends a turn, and one that holds mail may be about to end its own.
        if self._ctx.host == "mcp" and not all(ctx.cancelled for ctx in self._carrying.values()):
            return Outcome(False, [])
        pieces, results = self._unsaved, self._results
        self._unsaved, self._results, self._carrying = [], [], {}
        if not pieces:
            return Outcome(False, [])
        tags = {piece.tag for piece in pieces}
        if file := self._ctx.session_file:
            stored = await transcript.on_disk(file, self._file_size, tags)
        else:
            stored = transcript.bodies(({"message": result.to_wire()} for result in results), tags)
        redacted: list[str] = []
        for number, piece in enumerate(pieces):
            copies = stored.get(piece.id, [])
            if not any(transcript.same(copy, piece.part.body) for copy in copies):
                self._shown.update(each.id for each in pieces[number:])
                self._handed = self._saved
                if not all(each.is_error for each in results):
                    self._room = max(self._room // 2, 1000)  # what cut this may let less through
                self._machine.take_back(self._saved.seq, NOT_SAVED)
                return Outcome(True, redacted)
            redacted += [piece.id] * (piece.part.body not in copies)
            self._saved = piece.reaches
            self._shown.discard(piece.id)
        return Outcome(False, redacted)

    @property
    def owes(self) -> bool:
        """Whether saved mail has yet to be acknowledged."""
        return self._saved.seq > self._acknowledged and not self.outdated

    def doubt(self) -> None:
        """The Hub may have been restored from a backup, which has saved mail as unread."""
        self._acknowledged = 0

    async def acknowledge(self) -> None:
        """If this fails, the next try or the next process makes up for it."""
        with contextlib.suppress(Failure):
            while self.owes:
                seq = self._saved.seq
                await self._conversation.acknowledge(seq)
                self._acknowledged = max(seq, self._acknowledged)

    async def reconcile(self) -> None:
        """Pass over mail that an earlier process saved but could not acknowledge."""
        async with self._reading:
            stored = None
            while not self.reconciled:
                asked_at = self._machine.unread
                inbox = await self.peek()
                mail = list(inbox.messages)
                if mail and stored is None:
                    if file := self._ctx.session_file:
                        stored = await transcript.on_disk(file)
                    else:
                        stored = transcript.bodies(await self._ctx.get_branch())
                    self._shown.update(stored)
                while stored and mail and not self._unsaved and transcript.holds(stored, mail[0]):
                    self._handed = self._saved = _Place(mail.pop(0).seq)
                if mail or not inbox.messages or not inbox.remaining:
                    self._machine.hand_over(self._handed.seq, None, asked_at)
                    self._machine.hear(summarize(mail, inbox.remaining))
                    self.reconciled = True

    async def peek(self, max_bytes: int | None = None) -> Inbox:
        while True:
            after = self._handed.seq
            inbox = await self._conversation.inbox(after=after, max_bytes=max_bytes)
            self._expired += inbox.expired  # the Hub tells of each only once
            if self.outdated:  # `after` was another member's
                message = "This conversation has just become another member."
                raise failure("unavailable", message, recovery="Call it again.")
            if after <= self._handed.seq:  # or it would pass over mail that was just taken back
                return inbox

    def take_expired(self) -> str | None:
        expired, self._expired = self._expired, []
        return reports.expired(expired)


def _batch(
    frames: Frames, mail: list[Message], room: int, place: _Place, repeats: Container[str]
) -> list[_Piece]:
    """As much of the mail past `place` as fits in `room` bytes."""
    start = place.offset if mail and mail[0].seq == place.seq + 1 else 0
    return [
        _Piece(each.id, frames.tag, part, _Place(each.seq - bool(part.rest), part.rest))
        for each, part in zip(mail, frames.fit(mail, room, start, repeats), strict=False)
    ]
