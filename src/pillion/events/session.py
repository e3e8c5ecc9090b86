"""Changes to a session, and what the person does in it."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Literal

from pillion.events.base import Event, Json, event

if TYPE_CHECKING:
    from pillion.events.results import SessionResult


@event
class _SessionBefore(Event):
    """A change of session that a handler can cancel."""

    returns = "SessionResult"
    editable = ("cancel", "summary")
    _: KW_ONLY
    cancel: bool = False
    summary: str | None = None

    def _apply(self, result: SessionResult) -> bool:
        super()._apply(result)
        return self.cancel


@event
class SessionBeforeSwitchEvent(_SessionBefore):
    """A new or a resumed session is about to replace this one."""

    type = "session_before_switch"
    reason: Literal["new", "resume"]
    target_session_file: str | None = None


@event
class SessionBeforeForkEvent(_SessionBefore):
    """The session is about to be forked at an entry."""

    type = "session_before_fork"
    entry_id: str


@event
class SessionBeforeTreeEvent(_SessionBefore):
    """The leaf is about to move to another branch."""

    type = "session_before_tree"
    preparation: Json


@event
class SessionBeforeCompactEvent(_SessionBefore):
    """Older messages are about to be replaced by a summary."""

    type = "session_before_compact"
    preparation: Json
    branch_entries: list[Json]
    custom_instructions: str | None = None


@event
class SessionTreeEvent(Event):
    """The leaf has moved. Rebuild any state from the branch."""

    type = "session_tree"
    new_leaf_id: str | None = None
    old_leaf_id: str | None = None
    summary_entry: Json | None = None


@event
class SessionCompactEvent(Event):
    """A compaction has been stored."""

    type = "session_compact"
    compaction_entry: Json
    from_extension: bool = False


@event
class UIPromptStartEvent(Event):
    """A dialog has opened."""

    type = "ui_prompt_start"
    kind: str
    title: str | None = None


@event
class UIPromptEndEvent(Event):
    """A dialog has closed."""

    type = "ui_prompt_end"
    kind: str
    title: str | None = None


@event
class ModelSelectEvent(Event):
    """The session's model has changed."""

    type = "model_select"
    model: Json
    previous_model: Json | None = None
    source: str = "set"
