"""A tool's parameters in a few words, for lists and manuals."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any


def signature(schema: dict[str, Any]) -> str:
    """Such as `(label: string, limit?: integer)`."""
    return f"({', '.join(f'{name}: {kind(each)}' for name, each in fields(schema))})"


def fields(schema: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each property's name, with `?` if it is optional, and its schema."""
    for name, each in schema.get("properties", {}).items():
        yield " ".join(name.split()) + ("" if name in schema.get("required", ()) else "?"), each


def kind(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "any"
    if "enum" in schema:
        return " | ".join(json.dumps(value, ensure_ascii=False) for value in schema["enum"])
    if "anyOf" in schema:
        return " | ".join(dict.fromkeys(map(kind, schema["anyOf"])))
    named = schema.get("type", "any")
    if named == "array":
        return f"list[{kind(schema.get('items'))}]"
    return named if isinstance(named, str) else " | ".join(named)
