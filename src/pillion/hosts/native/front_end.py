"""What a chat needs from whoever shows it, and the events that it reports."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pillion.events import AgentEndEvent, Event, Json
from pillion.extension.host import Dialogs, Level, Placement

if TYPE_CHECKING:
    from rich.console import RenderableType


@dataclass(slots=True)
class RunEnded(AgentEndEvent):
    """`agent_end`. Only `agent_settled` means that the chat is idle."""

    will_retry: bool = False


@dataclass(frozen=True, slots=True)
class SessionEvent:
    """An event from outside the loop. `data` has the fields that Pi's JSON mode gives it.

    The types: `queue_update`, `entry_appended`, `session_info_changed`, `thinking_level_changed`,
    `auto_retry_start`, `auto_retry_end`, `compaction_start`, `compaction_end` and
    `bash_execution_update`.
    """

    type: str
    data: Json = field(default_factory=dict)


Listener = Callable[[Event | SessionEvent], object]
"""A plain function, called on the event loop. A `message_end` is in the file by then."""


class FrontEnd(Dialogs):
    """As it stands, nobody is there. All text is already free of control characters."""

    def notify(self, message: str, level: Level) -> None:
        """An extension's notice."""

    def warn(self, message: str) -> None:
        """A fault that no tool result shows."""
        self.notify(message, "warning")

    def handler_failed(self, message: str, file: str, event: str) -> None:
        self.warn(message)

    def set_status(self, key: str, text: RenderableType | None) -> None:
        pass

    def set_widget(self, key: str, content: RenderableType | None, placement: Placement) -> None:
        pass

    def set_title(self, title: str) -> None:
        pass

    def get_editor_text(self) -> str:
        return ""

    def set_editor_text(self, text: str) -> None:
        pass

    def opened(self, reason: str) -> None:
        """The chat has another session or branch, or fresh extensions, whose handlers run next.

        `reason` is `startup`, `new`, `resume`, `fork` or `reload`, after which the old statuses
        and widgets no longer hold, or `tree`.
        """

    def shutdown(self) -> None:
        """An extension has asked to quit, and the chat is idle."""
