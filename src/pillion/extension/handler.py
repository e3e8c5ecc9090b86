"""A function that an extension has registered as a guard, command, shortcut or event handler."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, get_args

from pillion.events import EventName
from pillion.extension.callback import Callback
from pillion.extension.tool import Tool, tool_name

if TYPE_CHECKING:
    from pillion.extension.api import Extension

EVENT_NAMES: tuple[str, ...] = get_args(EventName)
GUARD_TIMEOUT = 20.0


@dataclass(eq=False, repr=False)
class Handler:
    """The function, and what it answers to."""

    extension: Extension
    topic: str
    """An event's name, or `bus:`, `command:` or `shortcut:` and a name."""
    callback: Callback
    tools: tuple[str, ...] = ()
    """The tools that a guard judges. None are named if it judges all."""
    timeout: float = GUARD_TIMEOUT
    description: str = ""
    complete: Callback | None = None

    def covers(self, name: str, tool: Tool | None) -> bool:
        """Whether this guard judges calls of `name`, which is `tool` if it is one of ours."""
        if not self.tools or name in self._spellings:
            return True
        return tool is not None and any(alias in self.tools for alias in tool.aliases)

    @functools.cached_property
    def _spellings(self) -> set[str]:
        return {*self.tools, *map(tool_name, self.tools)}
