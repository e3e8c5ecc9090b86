"""The tools that a script can call, and how the model is told of them."""

from __future__ import annotations

import json
import keyword
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from pillion import Context, ToolInfo
from pillion.bundled.tool_search.ranking import rank, summary

BUDGET = 6000
"""Characters of signatures in one list. Past that, it holds names only."""
MATCHES = 6

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}


class Catalog:
    def __init__(self, tools: Iterable[ToolInfo], active: Iterable[str]) -> None:
        declared = set(active)
        callable_ = [
            tool
            for tool in tools
            if tool.exposure in ("codemode", "deferred")
            or (tool.exposure == "direct" and tool.name in declared)
        ]
        self.tools: dict[str, ToolInfo] = {}
        """By their names in a script. A tool whose name needs no change has the first claim."""
        for tool in sorted(callable_, key=lambda t: (_identifier(t.name) != t.name, t.name)):
            name = _identifier(tool.name)
            while name in self.tools:
                name += "_"
            self.tools[name] = tool
        self._names = {tool.name: name for name, tool in self.tools.items()}

    @classmethod
    async def of(cls, ctx: Context) -> Catalog:
        return cls(await ctx.get_all_tools(), await ctx.get_active_tools())

    def overview(self) -> str:
        """It does not change when a tool is looked up or activated, so the prompt stays cached."""
        direct, named, deferred = (
            [tool for tool in self.tools.values() if tool.exposure == exposure]
            for exposure in ("direct", "codemode", "deferred")
        )
        spaces = sorted(Counter(map(_namespace, deferred)).items())
        parts = {
            "Scripts can call these of your tools: ": self._listed(direct),
            "Scripts can also call:\n": self._signatures(named),
            "More tools are in these namespaces; look them up with api(): ": ", ".join(
                f"{space} ({count})" for space, count in spaces
            ),
        }
        text = "\n".join(title + body for title, body in parts.items() if body)
        return text or "Scripts can call no tools just now."

    def look_up(self, query: str) -> str:
        tools, wanted = list(self.tools.values()), _plain(query.removeprefix("tools."))
        exact = [self._in_full(tool) for tool in tools if _plain(tool.name) == wanted]
        members = [tool for tool in tools if _plain(_namespace(tool)) == wanted]
        if exact or members:
            return "\n".join([*exact, self._signatures(members)]).strip()
        return self._signatures(rank(tools, query)[:MATCHES]) or f"No tool matches {query!r}."

    def _listed(self, tools: list[ToolInfo]) -> str:
        return ", ".join(self._names[tool.name] for tool in tools)

    def _signatures(self, tools: list[ToolInfo]) -> str:
        text = "\n".join(f"{self._signature(tool, 2)}  # {summary(tool)}" for tool in tools)
        return text if len(text) <= BUDGET else f"{self._listed(tools)}\nUse api() for signatures."

    def _in_full(self, tool: ToolInfo) -> str:
        notes = [
            f"{name}: {schema['description']}"
            for name, schema in _properties(tool.parameters).items()
            if "description" in schema
        ]
        return "\n    ".join([self._signature(tool, 5), *tool.description.split("\n"), *notes])

    def _signature(self, tool: ToolInfo, depth: int) -> str:
        required = tool.parameters.get("required", ())
        parameters = (
            f"{name}: {_type(schema, depth)}"
            + ("" if name in required else f" = {_literal(schema.get('default'))}")
            for name, schema in _properties(tool.parameters).items()
        )
        returns = f" -> {_type(tool.output_schema, depth + 1)}" if tool.output_schema else ""
        return f"tools.{self._names[tool.name]}({', '.join(parameters)}){returns}"


def _type(schema: Any, depth: int) -> str:
    """A JSON Schema as a short Python type. An object is its keys, `?` marking optional ones."""
    if not isinstance(schema, dict):
        return "Any"
    if values := [schema["const"]] if "const" in schema else schema.get("enum"):
        return " | ".join([*map(_literal, values[:20]), *["..."] * (len(values) > 20)])
    kind = schema.get("type")
    branches = [schema | {"type": each} for each in kind] if isinstance(kind, list) else None
    if branches := branches or schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(dict.fromkeys(_type(branch, depth) for branch in branches))
    if kind == "array":
        return f"list[{_type(schema.get('items'), depth - 1)}]" if depth else "list"
    if depth and (properties := _properties(schema)):
        required = schema.get("required", ())
        fields = (
            f"{name}{'' if name in required else '?'}: {_type(inner, depth - 1)}"
            for name, inner in properties.items()
        )
        return f"{{{', '.join(fields)}}}"
    return "dict" if kind == "object" else _TYPES.get(str(kind), "Any")


def _properties(schema: dict[str, Any]) -> dict[str, dict[str, Any]]:
    properties = schema.get("properties") or {}
    return {name: inner if isinstance(inner, dict) else {} for name, inner in properties.items()}


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def _namespace(tool: ToolInfo) -> str:
    return tool.namespace or ("other" if tool.exposure == "deferred" else "")


def _identifier(name: str) -> str:
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    # The sandbox hides a name that starts with an underscore.
    return ("" if name[:1].isalpha() else "tool_") + name + "_" * keyword.iskeyword(name)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
