"""Changes to a session, and what the person does in it."""

from __future__ import annotations

from dataclasses import KW_ONLY, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pillion.events.base import Event, Json, event
from pillion.messages import Message, load_messages

if TYPE_CHECKING:
    from pillion.events.results import ResourcesResult, SessionResult, UserBashResult


@event
class ResourcesDiscoverEvent(Event):
    """The session has started, and a handler can add skills to it."""

    type = "resources_discover"
    returns = "ResourcesResult"
    editable = ("skill_paths", "prompt_paths", "theme_paths")
    reason: Literal["startup", "reload"] = "startup"
    skill_paths: list[Path] = field(default_factory=list)
    prompt_paths: list[Path] = field(default_factory=list)
    theme_paths: list[Path] = field(default_factory=list)

    def _apply(self, result: ResourcesResult) -> bool:
        for name, paths in result:
            getattr(self, name).extend(paths or ())
        return False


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
    position: Literal["before", "at"] = "before"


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
    reason: Literal["manual", "threshold", "overflow"] = "manual"

    @property
    def messages(self) -> list[Message]:
        """All that the summary replaces, starting with the previous summary if there is one."""
        given = self.preparation
        summary = given.get("previousSummary")
        previous = [{"role": "compactionSummary", "summary": summary}] if summary else []
        older = [*given["messagesToSummarize"], *given.get("turnPrefixMessages", ())]
        return load_messages([*previous, *older])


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


@event
class ThinkingLevelSelectEvent(Event):
    """The session's thinking level has changed."""

    type = "thinking_level_select"
    level: str
    previous_level: str


@event
class UserBashEvent(Event):
    """The person is about to run a shell command of their own. No guard judges it."""

    type = "user_bash"
    returns = "UserBashResult"
    editable = ("result",)
    command: str
    exclude_from_context: bool = False
    result: Json | None = None
    """The outcome that a handler gave, as Pi stores it."""

    def _apply(self, result: UserBashResult) -> bool:
        self.result = result.to_wire() | {"cancelled": False, "truncated": False}
        return True

    def take_fault(self) -> bool:
        # The handler may have meant the command for another machine.
        return self.take({"output": "Not run, because a user_bash handler failed.", "exit_code": 1})
