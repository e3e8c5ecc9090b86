"""What the shim registers with Pi."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from pillion.events import Json
from pillion.extension.api import Extension
from pillion.extension.handler import EVENT_NAMES
from pillion.extension.runtime import Runtime
from pillion.extension.tool import Tool


def manifest(runtime: Runtime, sources: Mapping[str, Sequence[Extension]]) -> Json:
    guards = runtime.handlers.get("tool_call", [])
    extensions = runtime.extensions
    return {
        "tools": [_tool(tool) for tool in runtime.tools.values()],
        "guarded": {source: _guarded(runtime, loaded) for source, loaded in sources.items()},
        "guardTimeout": max((guard.timeout for guard in guards), default=0),
        "events": [topic for topic in runtime.handlers if topic in EVENT_NAMES],
        "commands": {name: handler.description for name, handler in runtime.commands.items()},
        "shortcuts": {key: each.description for key, each in runtime.named("shortcut").items()},
        "channels": list(runtime.named("bus")),
        "messageTypes": [kind for each in extensions for kind in each.message_renderers],
        "entryTypes": [kind for each in extensions for kind in each.entry_renderers],
        "flags": {
            name: {"default": flag.default, "description": flag.description}
            for each in extensions
            for name, flag in each.flags.items()
        },
    }


def _guarded(runtime: Runtime, extensions: Sequence[Extension]) -> list[str]:
    """What is to be blocked when these cannot answer. `!` is the person's own commands."""
    handlers = [handler for each in extensions for handler in each.handlers]
    named = [handler.tools for handler in handlers if handler.topic == "tool_call"]
    tools = sorted(runtime.spellings(itertools.chain(*named))) if all(named) else ["*"]
    return [*tools, "!"] if any(handler.topic == "user_bash" for handler in handlers) else tools


def _tool(tool: Tool) -> Json:
    """Pi's `ToolDefinition`, less its functions."""
    definition = {
        "name": tool.name,
        "label": tool.name.replace("_", " ").title(),
        "description": tool.description,
        "promptSnippet": tool.description.partition("\n\n")[0],
        "promptGuidelines": tool.guidelines,
        "parameters": tool.parameters,
        "outputSchema": tool.output_schema,
        "exposure": tool.exposure,
        "defaultActive": tool.active,
    }
    if tool.annotations:
        definition["annotations"] = tool.annotations
    if tool.namespace:
        definition["namespace"] = {"name": tool.namespace}
    if tool.sequential:
        definition["executionMode"] = "sequential"
    return {"definition": definition, "usable": tool.usable, "prepares": bool(tool.prepare)}
