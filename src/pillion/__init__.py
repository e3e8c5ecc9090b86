"""Write agent tools, guards and commands once in Python."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pillion.lazy import on_first_use

if TYPE_CHECKING:
    from pillion.agent import Agent, ask, step
    from pillion.errors import Failure, PillionError, StepFailed, Unsupported, UsageError
    from pillion.events import Block, ToolCall
    from pillion.extension.api import Extension
    from pillion.extension.context import Context
    from pillion.extension.host import ToolInfo
    from pillion.extension.tool import Result, Row
    from pillion.messages import ToolResult
    from pillion.operations.values import Image, Omit, Reveal, Stream, Summarize
    from pillion.presentation.choices import Choice

__version__ = "0.1.0"

__all__ = [
    "Agent",
    "Block",
    "Choice",
    "Context",
    "Extension",
    "Failure",
    "Image",
    "Omit",
    "PillionError",
    "Result",
    "Reveal",
    "Row",
    "StepFailed",
    "Stream",
    "Summarize",
    "ToolCall",
    "ToolInfo",
    "ToolResult",
    "Unsupported",
    "UsageError",
    "ask",
    "step",
]

_MODULES = {
    "Agent": "agent",
    "Block": "events",
    "Choice": "presentation.choices",
    "Context": "extension.context",
    "Extension": "extension.api",
    "Failure": "errors",
    "Image": "operations.values",
    "Omit": "operations.values",
    "PillionError": "errors",
    "Result": "extension.tool",
    "Reveal": "operations.values",
    "Row": "extension.tool",
    "StepFailed": "errors",
    "Stream": "operations.values",
    "Summarize": "operations.values",
    "ToolCall": "events",
    "ToolInfo": "extension.host",
    "ToolResult": "messages",
    "Unsupported": "errors",
    "UsageError": "errors",
    "ask": "agent",
    "step": "agent",
}

if not TYPE_CHECKING:
    __getattr__, __dir__ = on_first_use(__name__, _MODULES)
