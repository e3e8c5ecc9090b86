"""What a handler may return."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, Field

from pillion.events.base import Json
from pillion.messages import Content, CustomMessage, ImageContent, Message, Usage, Wire


class EventResult(Wire):
    """Fields that are left out stay as they are. A dict with the same keys works too."""

    model_config = ConfigDict(extra="forbid")


class InputResult(EventResult):
    """From `input`: new text or images, or `action="handled"` to start no run."""

    action: Literal["continue", "transform", "handled"] = "transform"
    text: str | None = None
    images: list[ImageContent] | None = None


class BeforeAgentStartResult(EventResult):
    """From `before_agent_start`: a message to add, or another system prompt."""

    message: CustomMessage | None = None
    system_prompt: str | None = None


class ContextResult(EventResult):
    """From `context`: the messages to send in this request."""

    messages: list[Message] | None = None


class MessageEndResult(EventResult):
    """From `message_end`: a message of the same role, to store instead."""

    message: Message | None = None


class ToolResultPatch(EventResult):
    """From `tool_result`: the fields to replace."""

    content: list[Content] | None = None
    details: Any = None
    structured_content: Any = None
    is_error: bool | None = None
    usage: Usage | None = None


class BoundaryResult(EventResult):
    """From `turn_end` or `agent_before_settle`: entries to store, and whether to go on."""

    entries: list[Json] | None = None
    continue_: bool | None = Field(default=None, validation_alias="continue")


class SessionResult(EventResult):
    """From a `session_before_` event: cancel it, or supply its summary."""

    cancel: bool | None = None
    summary: str | None = None
    """For a compaction or a move in the tree: use this text, and do not ask the model."""


class ResourcesResult(EventResult):
    """From `resources_discover`: files or folders to add. Only Pi has prompts and themes."""

    skill_paths: list[Path] | None = None
    prompt_paths: list[Path] | None = None
    theme_paths: list[Path] | None = None


class UserBashResult(EventResult):
    """From `user_bash`: the command's outcome. The host then does not run it."""

    output: str
    exit_code: int = 0
