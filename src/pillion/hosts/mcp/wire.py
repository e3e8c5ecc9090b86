"""Tools and their results, as MCP spells them."""

from __future__ import annotations

import contextlib

from pydantic_core import from_json

from pillion.events import Json
from pillion.extension.tool import Tool
from pillion.messages import Content, TextContent, ToolResult

_ALTERED = {
    "type": "object",
    "description": "The same with secrets redacted, or {text} if it was cut or put into words.",
}


def definition(tool: Tool) -> Json:
    described = {"name": tool.name, "description": tool.description, "inputSchema": tool.parameters}
    if _gives_object(tool):
        # Clients reject a result that breaks the schema, by which time its effect stands.
        exact = dict(tool.output_schema)
        shared = {"$defs": exact.pop("$defs")} if "$defs" in exact else {}
        described["outputSchema"] = {"type": "object", "anyOf": [exact, _ALTERED], **shared}
    if tool.annotations:
        described["annotations"] = tool.annotations
    return described


def result(tool: Tool, outcome: ToolResult) -> Json:
    """Some clients show the model only `structuredContent`, so it says what `content` says."""
    reply = {
        "content": [block(each) for each in outcome.content],
        "isError": outcome.is_error,
        "resultType": "complete",
    }
    if outcome.is_error:
        return reply
    if isinstance(outcome.structured_content, dict) and len(outcome.content) == 1:
        with contextlib.suppress(ValueError):
            if (shown := from_json(outcome.text)) == outcome.structured_content:
                return reply | {"structuredContent": shown}
    return reply | {"structuredContent": {"text": outcome.text}} if _gives_object(tool) else reply


def block(content: Content) -> Json:
    if isinstance(content, TextContent):
        return {"type": "text", "text": content.text}
    return {"type": "image", "data": content.data, "mimeType": content.mime_type}


def _gives_object(tool: Tool) -> bool:
    return tool.output_schema.get("type") == "object" and "properties" in tool.output_schema
