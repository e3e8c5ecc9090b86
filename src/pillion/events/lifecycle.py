"""The start and the end of a session, which every launch needs."""

from __future__ import annotations

from typing import Literal

from pillion.events.base import Event, event


@event
class SessionStartEvent(Event):
    """The extension has loaded, and its lifespans are open."""

    type = "session_start"
    reason: Literal["startup", "reload", "new", "resume", "fork"] = "startup"
    previous_session_file: str | None = None


@event
class SessionShutdownEvent(Event):
    """The session is ending. Lifespans close after this."""

    type = "session_shutdown"
    reason: Literal["quit", "reload", "new", "resume", "fork"] = "quit"
    target_session_file: str | None = None
