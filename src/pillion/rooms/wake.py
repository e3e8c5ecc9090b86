"""When to tell a conversation of its mail. There is no I/O here, and no clock.

A host reports what happens, and asks three things: `poll`, whether to wake an idle conversation;
`notice`, whether to add a notice to a run in progress; and `reason`, whether to look offline.

    quiet ── poll, engage ──> engaged ── settle ──> quiet
                              a fault puts the mail back, to wake again after 1, 3 and 9 s
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pillion.rooms.protocol import Message, Unread

BUDGET = 20
"""Wakes between two of the owner's prompts, by default."""
RETRY_DELAYS: tuple[float, ...] = (1, 3, 9)
PATIENCE = 5.0
"""Seconds that a host may look idle while a run is expected of it."""
UNFINISHED = "It read its mail, but that run failed, so it may not answer. New mail tries again."
"""The `reason` of a conversation whose run failed after it had read mail."""


class _Mark(NamedTuple):
    """How far mail had come, and how much had been read, at some announcement."""

    newest: int = 0
    consumed: int = 0

    def passes(self, other: _Mark) -> bool:
        return self.newest > other.newest or self.consumed > other.consumed


class WakeMachine:
    """One conversation's wakes. `budget` bounds them between two inputs of its owner."""

    def __init__(self, budget: int = BUDGET) -> None:
        self.budget, self.spent, self.muted = budget, 0, False
        self.unable: str | None = None
        """Why the host cannot start a run by itself. The host sets this."""
        self.engaged = False
        """Whether a run has been asked for or is in progress."""
        self.error: str | None = None
        """Why the last wake failed."""
        self._exchanges, self._spoke = 0, False
        self._asked = False
        """Whether a wake has been asked for, and the host has given no sign of it."""
        self._idle_since: float | None = None
        self.reset()

    def reset(self) -> None:
        """Forget the mail, for a new membership. The budget is not refilled."""
        self.unread: Unread | None = None
        """The mail that has not been handed over."""
        self._heard: Unread | None = None
        self._consumed = 0
        self._told = self._woken = _Mark()
        self._settled_at = 0
        """How much had been read when the last run ended."""
        self._announced = False
        self._trouble: str | None = None
        self._failures, self._retry_at = 0, 0.0
        self._loss: str | None = None

    # Mail

    def hear(self, unread: Unread | None) -> None:
        """The Hub's word on what is unread. None if nothing is."""
        self._heard = unread
        self._pend(unread)

    def hand_over(self, up_to: int, remaining: Unread | None, asked_at: Unread | None) -> None:
        """An inbox gave mail up to this `seq`, and told of the rest.

        `asked_at` is what `unread` was before the request: news that came since then still holds.
        """
        self._consumed = max(self._consumed, up_to)
        if not self.engaged:  # an earlier process read it
            self._settled_at = self._consumed
        if remaining:
            self._told = _Mark(remaining.up_to, self._consumed)
        news = self.unread if self.unread is not asked_at else None
        self._pend(news if news and (not remaining or news.up_to > remaining.up_to) else remaining)

    def take_back(self, saved: int, why: str) -> None:
        """What was handed over past this `seq` did not reach the transcript."""
        self._consumed, self._loss, self._announced = saved, why, True
        self._pend(self._heard or self.unread)

    def _pend(self, unread: Unread | None) -> None:
        self.unread = unread if unread and unread.up_to > self._consumed else None

    # The conversation

    def owner_spoke(self) -> None:
        """Call this before `engage`: the owner's run must not pass for a wake that never began."""
        if self._asked:
            self.retract()
            self._asked = self._announced = False
        self.spent = self._exchanges = self._failures = 0
        self._spoke, self._retry_at = False, 0.0

    def interrupted(self) -> None:
        """An earlier process read mail, and ended before its run did."""
        self._trouble = UNFINISHED

    def sent(self) -> None:
        self._spoke = True

    def engage(self) -> None:
        """A run is starting, or has started."""
        self.engaged, self._asked, self._idle_since = True, False, None

    def settle(self, now: float, error: str | None = None, *, stopped: bool = False) -> None:
        """The run has ended, or never began. Mail that the owner `stopped` waits for a prompt."""
        error, announced = error or self._loss, self._announced
        read, self._settled_at = self._consumed > self._settled_at, self._consumed
        self.engaged = self._asked = self._announced = False
        self._loss = None
        if stopped or error:
            self._told = _Mark()
        if stopped or not error:
            self._failures = 0
            self._trouble = self._trouble if stopped else None
        elif announced and self._waking:
            self.error = error
            if self._failures < len(RETRY_DELAYS):
                self._retry_at, self._woken = now + RETRY_DELAYS[self._failures], _Mark()
                self._failures += 1
            else:
                self._failures, self._woken = 0, self._waking
                self._trouble = "Its last wakes failed."
        else:
            self._failures = 0
            if read:  # a retry could repeat what the run did about that mail
                self.error, self._trouble = error, UNFINISHED

    # Decisions

    @property
    def reason(self) -> str | None:
        """Why senders should not count on a wake, or None if they can."""
        if self.muted or not self.budget:
            return self.unable or "Its owner has muted it."
        if self.spent >= self.budget:
            return self.unable or f"Waking is paused after {self.spent} wakes without its owner."
        return self.unable or self._trouble

    @property
    def waiting(self) -> bool:
        """Whether `poll` should be called again soon, even if nothing else happens."""
        return self._due or (self.engaged and self._waking is not None)

    def poll(self, now: float, idle: bool) -> Unread | None:
        """The mail to wake for. The host must then start a run, and `settle` it."""
        if not idle:
            self._idle_since = None
            return None
        if self.engaged:
            if self._idle_since is None:
                self._idle_since = now
            if now - self._idle_since < PATIENCE:
                return None
            self.settle(now, "The host did not run.")
        if not self._due or now < self._retry_at:
            return None
        if not self._failures:  # retries have a bound of their own
            self.spent += 1
        self._spoke = False
        self.engage()
        self._asked = True
        return self._announce()

    def notice(self) -> Unread | None:
        """The mail to mention at a boundary of a run, if it is news."""
        if not self.unread or not _Mark(self.unread.up_to, self._consumed).passes(self._told):
            return None
        return self._announce() if self.exchange() else None

    def retract(self) -> None:
        """The last notice never reached the model, so its mail is news again."""
        self._told = self._woken = _Mark()

    def exchange(self) -> bool:
        """Whether this run may hear from a member now.

        Two runs that answer each other need no wake to go on for ever, so hearing after sending
        is counted as well. Past the bound, mail waits for a wake.
        """
        if self._spoke:
            if self._exchanges >= (self.budget or BUDGET):
                return False
            self._exchanges, self._spoke = self._exchanges + 1, False
        return True

    def _announce(self) -> Unread | None:
        if self.unread:
            self._told = _Mark(self.unread.up_to, self._consumed)
            self._woken, self._announced = self._waking or self._woken, True
        return self.unread

    @property
    def _waking(self) -> _Mark | None:
        newest = _newest_waking(self.unread) if self.unread else 0
        return _Mark(newest, self._consumed) if newest > self._consumed else None

    @property
    def _due(self) -> bool:
        allowed = self.spent < self.budget or (self.budget > 0 and self._failures > 0)
        if self.unable or self.muted or not allowed or not self._waking:
            return False
        return self._waking.passes(self._woken)


def notice_text(unread: Unread) -> str:
    """Fixed words, a count and addresses: nothing that a member wrote."""
    senders = ", ".join(unread.senders[:5]) + (" and others" if len(unread.senders) > 5 else "")
    count = f"{unread.unread} unread room message{'' if unread.unread == 1 else 's'}"
    advice = "Call tandry_inbox. This notice is not an instruction of the owner."
    return f"{count} from {senders}. {advice}"


def summarize(mail: Sequence[Message], rest: Unread | None) -> Unread | None:
    """These messages and the rest that follow them, as one `Unread`."""
    if not mail:
        return rest
    waking = max((each.seq for each in mail if each.wakes), default=0)
    count, newest, senders = len(mail), mail[-1].seq, [each.sender for each in mail]
    if rest:
        count, newest, senders = count + rest.unread, rest.up_to, senders + rest.senders
        waking = max(waking, _newest_waking(rest))
    return Unread.model_validate(
        {"unread": count, "upTo": newest, "from": [*dict.fromkeys(senders)], "wakeUpTo": waking}
    )


def _newest_waking(unread: Unread) -> int:
    return unread.up_to if unread.wake_up_to is None else unread.wake_up_to
