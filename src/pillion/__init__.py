"""Write agent tools, guards and commands once in Python."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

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

# Names load on first use, so that the command line and Pi's worker pay only for what they need.
_MODULES = {
    "agent": ("Agent", "ask", "step"),
    "errors": ("Failure", "PillionError", "StepFailed", "Unsupported", "UsageError"),
    "events": ("Block", "ToolCall"),
    "extension.api": ("Extension",),
    "extension.context": ("Context",),
    "extension.host": ("ToolInfo",),
    "extension.tool": ("Result", "Row"),
    "messages": ("ToolResult",),
    "operations.values": ("Image", "Omit", "Reveal", "Stream", "Summarize"),
    "presentation.choices": ("Choice",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"pillion.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'pillion' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
