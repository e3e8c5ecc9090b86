"""What the agent is doing, and what it has used."""

from __future__ import annotations

import time

from pillion import events
from pillion.hosts.native.chat import Chat
from pillion.hosts.native.front_end import SessionEvent
from pillion.hosts.native.model_choice import name_of
from pillion.presentation.layout import Line, one_line

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
MAX_QUEUED = 5


class Status:
    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._used: list[str] = []
        self._queued: list[tuple[str, str]] = []
        self._doing, self._since = "Working", 0.0

    def refresh(self) -> None:
        used, context = self._chat.state.used(), self._chat.state.context_usage()
        sent = used.input + used.cache_read + used.cache_write
        self._used = [
            f"↑{_count(sent)} ↓{_count(used.output)}" if sent or used.output else "",
            f"${used.cost.total:.3f}" if used.cost.total else "",
            f"{context.percent or 0:.0f}% of {_count(context.context_window)}" if context else "",
        ]

    def hear(self, event: events.Event | SessionEvent) -> None:
        match event:
            case (
                events.TurnEndEvent() | events.AgentSettledEvent() | SessionEvent("compaction_end")
            ):
                self._doing = "Working"
                self.refresh()
            case events.AgentStartEvent():
                self._doing = "Working"
            case SessionEvent("compaction_start"):
                self._doing = "Compacting"
            case SessionEvent("auto_retry_start"):
                self._doing = "Waiting to try again"
            case SessionEvent("queue_update", data):
                kinds = {"steering": "Steering", "followUp": "Follow-up"}
                self._queued = [(kinds[kind], text) for kind in kinds for text in data[kind]]

    def activity(self, busy: bool) -> list[Line]:
        now = time.monotonic()
        self._since = (self._since or now) if busy else 0
        if not busy:
            return []
        spinner, seconds = SPINNER[int(now * 10) % len(SPINNER)], int(now - self._since)
        doing = [(f"{spinner} {self._doing}", "accent"), (f" {seconds} s · esc to stop", "dim")]
        queued = self._queued[-MAX_QUEUED:]
        return [doing, *([(f"  {kind}: {one_line(text[:500])}", "dim")] for kind, text in queued)]

    def footer(self) -> str:
        chat = self._chat
        model = name_of(chat.model) if chat.model else "no model"
        thinking = f"thinking {chat.thinking_level}" if chat.thinking_level != "off" else ""
        return one_line(" · ".join(filter(None, [model, thinking, *self._used, chat.session.name])))


def _count(tokens: int) -> str:
    if tokens >= 999_500:
        return f"{tokens / 1e6:.3g}M"
    return f"{tokens / 1000:.3g}k" if tokens >= 1000 else str(tokens)
