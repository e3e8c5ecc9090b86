"""A tool call's way from its start to its result."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pillion.events.base import Event, Json, event
from pillion.messages import Content, ToolResult, Usage

if TYPE_CHECKING:
    from pillion.events.results import ToolResultPatch


@event
class ToolResultEvent(Event):
    """A tool has run. A handler can change its result, but its effect stands."""

    type = "tool_result"
    returns = "ToolResultPatch"
    editable = ("content", "details", "structured_content", "is_error", "usage")
    tool_call_id: str
    tool_name: str
    input: Json
    content: list[Content]
    details: Any = None
    structured_content: Any = None
    is_error: bool = False
    usage: Usage | None = None
    parent_tool_call_id: str | None = None

    def _apply(self, result: ToolResultPatch) -> bool:
        if result.content is not None:
            self.structured_content = None  # it may say what the new content hides
        return super()._apply(result)


@event
class ToolExecutionStartEvent(Event):
    """A call is about to be validated and guarded."""

    type = "tool_execution_start"
    tool_call_id: str
    tool_name: str
    args: Any
    parent_tool_call_id: str | None = None


@event
class ToolExecutionUpdateEvent(Event):
    """A running tool has reported progress."""

    type = "tool_execution_update"
    tool_call_id: str
    tool_name: str
    args: Any
    partial_result: ToolResult
    parent_tool_call_id: str | None = None


@event
class ToolExecutionEndEvent(Event):
    """A call has its final result, whether or not it ran."""

    type = "tool_execution_end"
    tool_call_id: str
    tool_name: str
    result: ToolResult
    is_error: bool
    parent_tool_call_id: str | None = None
