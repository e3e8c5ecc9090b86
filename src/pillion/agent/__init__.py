"""The agent as a library: one typed call, a bounded step, or a whole conversation."""

from pillion.agent.agent import Agent
from pillion.agent.typed import ask, step
from pillion.agent.types import AgentContext, Hooks, Patch, Tool, Turn, Update

__all__ = ["Agent", "AgentContext", "Hooks", "Patch", "Tool", "Turn", "Update", "ask", "step"]
