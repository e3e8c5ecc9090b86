"""The agent as a library: one typed call, a bounded step, or a whole conversation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pillion.lazy import on_first_use

if TYPE_CHECKING:
    from pillion.agent.agent import Agent
    from pillion.agent.typed import ask, step
    from pillion.agent.types import AgentContext, Hooks, Patch, Tool, Turn, Update

__all__ = ["Agent", "AgentContext", "Hooks", "Patch", "Tool", "Turn", "Update", "ask", "step"]

_MODULES = dict.fromkeys(__all__, "types") | {"Agent": "agent", "ask": "typed", "step": "typed"}

if not TYPE_CHECKING:
    __getattr__, __dir__ = on_first_use(__name__, _MODULES)
