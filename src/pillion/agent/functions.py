"""A function as an extension's tool, whose schemas are built once however many agents use it."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from pillion.errors import UsageError
from pillion.extension.api import Extension
from pillion.extension.function_tool import FunctionTool, local_names
from pillion.extension.handler import Handler
from pillion.extension.lane import Lane
from pillion.extension.tool import Policy, Tool

agent_lane: ContextVar[Lane] = ContextVar("agent_lane")


class _Bare(Extension):
    """Holds one bare function. A plain one runs on the lane of the agent that calls it, so that
    one agent's calls keep their order and never wait for another's."""

    @property
    def lane(self) -> Lane:
        return agent_lane.get()

    @lane.setter
    def lane(self, _: Lane) -> None:
        pass


def tool_of(function: Callable[..., Any]) -> FunctionTool:
    if not callable(function) or isinstance(function, type):
        hint = " Give it in extensions=." if isinstance(function, Extension) else ""
        raise UsageError(f"A tool is a function or a Tool, not {type(function).__name__}.{hint}")
    if inspect.ismethod(function):  # made anew at each look-up, and unable to hold an attribute
        return _of_method(function)
    # `functools.wraps` copies attributes, so these may belong to a function that this one wraps.
    for known in (getattr(function, "tool", None), getattr(function, "_bare_tool", None)):
        if isinstance(known, FunctionTool) and known.function is function:
            return known
    tool = _build(function)
    getattr(function, "__dict__", {})["_bare_tool"] = tool
    return tool


def guards_of(tool: Tool) -> list[Handler]:
    """A tool that is taken out of its extension keeps the guards that judged it there."""
    original = _decorated(getattr(tool, "function", None)) or tool
    return [
        dataclasses.replace(handler, tools=(tool.name,))
        for handler in original.extension.handlers
        if handler.topic == "tool_call" and handler.covers(original.name, original)
    ]


@functools.lru_cache(maxsize=128)
def _of_method(method: Callable[..., Any]) -> FunctionTool:
    return _build(method)


def _build(function: Callable[..., Any]) -> FunctionTool:
    extension = _Bare("agent")
    options: Any = {}
    if inner := _decorated(function):  # wrapping a gated tool must not lift its gate
        options = {name: getattr(inner.descriptor, name) for name in Policy.__optional_keys__}
        options["sequential"] = inner.sequential
        extension.permissions = inner.extension.permissions
        extension.operations.middleware = inner.extension.operations.middleware
    tool = FunctionTool(extension, function, options, _callers_names(function))
    extension.operations.register(tool.operation)
    return tool


def _decorated(function: Any) -> FunctionTool | None:
    while function is not None:
        if isinstance(tool := getattr(function, "tool", None), FunctionTool):
            return tool
        function = getattr(function, "func", None) or getattr(function, "__wrapped__", None)
    return None


def _callers_names(function: Callable[..., Any]) -> Mapping[str, Any]:
    if "<locals>" not in getattr(function, "__qualname__", ""):
        return {}
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return local_names(function, frame)
