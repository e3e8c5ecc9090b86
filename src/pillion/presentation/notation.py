"""A tool's parameters in a few words, for lists and manuals."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

MAX_DEPTH = 5


def signature(schema: dict[str, Any]) -> str:
    """An object's schema on one line, such as `(label: string, limit?: integer)`."""
    return f"({', '.join(f'{name}: {_kind(each)}' for name, each in _fields(schema))})"


def outline(schema: dict[str, Any], depth: int = 1) -> Iterator[str]:
    """An indented line for each property, with its description and its default."""
    for name, each in _fields(schema):
        notes = " ".join(each.get("description", "").split())
        if "default" in each:
            notes += f" (default {json.dumps(each['default'], ensure_ascii=False)})"
        yield f"{'  ' * depth}{name}: {_kind(each)}" + (f" -- {notes.strip()}" if notes else "")
        if depth < MAX_DEPTH:
            yield from outline(each, depth + 1)
    for inner in [*schema.get("anyOf", ()), schema.get("items")]:
        if inner:
            yield from outline(inner, depth)


def _fields(schema: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each property's name, with `?` if it is optional, and its schema."""
    for name, each in schema.get("properties", {}).items():
        yield " ".join(name.split()) + ("" if name in schema.get("required", ()) else "?"), each


def _kind(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "any"
    if "enum" in schema:
        return " | ".join(json.dumps(value, ensure_ascii=False) for value in schema["enum"])
    if "anyOf" in schema:
        return " | ".join(dict.fromkeys(map(_kind, schema["anyOf"])))
    named = schema.get("type", "any")
    if isinstance(members := schema.get("prefixItems"), list):
        return f"[{', '.join(map(_kind, members))}]"
    if named == "array":
        return f"list[{_kind(schema.get('items'))}]"
    return named if isinstance(named, str) else " | ".join(named)
