"""JSON Schema in the form that every host and provider accepts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

if TYPE_CHECKING:
    from pillion.operations.descriptor import Json

MAX_NODES = 20_000
"""Inlining can grow a schema exponentially. Past this size, references become plain objects."""

_ONE = ("items", "additionalProperties", "propertyNames", "contains", "not", "contentSchema")
_MANY = ("anyOf", "oneOf", "allOf", "prefixItems")
_NAMED = ("properties", "patternProperties")
_DROPPED = ("$defs", "definitions", "$schema", "title", "discriminator")
_NULL = {"type": "null"}


def target(reference: Any, root: Mapping[str, Any]) -> Any:
    """What a reference points at. None unless it is a JSON pointer into this schema."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    node: Any = root
    for part in unquote(reference).split("/")[1:]:
        if isinstance(node, Mapping):
            node = node.get(part.replace("~1", "/").replace("~0", "~"))
        elif isinstance(node, list) and part.isdecimal() and len(part) < 9:
            node = node[int(part)] if int(part) < len(node) else None
        else:
            return None
    return node


def resolve(reference: str, root: Json) -> Json:
    """Like `target`, with the empty schema for whatever is no object."""
    node = target(reference, root)
    return node if isinstance(node, dict) else {}


def portable(root: Json, *, nullable: bool = False) -> Json:
    """Inline references. Unless `nullable`, a property that may be null becomes an optional one."""
    nodes = 0

    def visit(schema: Any, inside: tuple[str, ...]) -> Any:
        nonlocal nodes
        if not isinstance(schema, dict):
            return schema
        nodes += 1
        out = {key: value for key, value in schema.items() if key not in _DROPPED}
        for key in out.keys() & _ONE:
            out[key] = visit(out[key], inside)
        for key in out.keys() & _MANY:
            out[key] = [visit(branch, inside) for branch in out[key]]
        for key in out.keys() & _NAMED:
            out[key] = {name: visit(branch, inside) for name, branch in out[key].items()}
        if "oneOf" in out and "anyOf" not in out:
            out["anyOf"] = out.pop("oneOf")
        if out.get("type") == "array":
            out.setdefault("items", {})
        if "properties" in out and not nullable:
            _make_optional(out)
        if reference := out.pop("$ref", None):
            target = resolve(reference, root)
            if reference in inside or nodes > MAX_NODES:
                return _outline(target) | out
            return visit(target, (*inside, reference)) | out
        return out

    inlined: Json = visit(root, ("#",))
    return inlined


def _outline(target: Json) -> Json:
    outline = {"type": target["type"]} if "type" in target else {}
    return outline | {"description": f"A nested {target.get('title', 'value')}."}


def _make_optional(parent: Json) -> None:
    for name, schema in parent["properties"].items():
        if not isinstance(schema, dict) or _NULL not in schema.get("anyOf", ()):
            continue
        others = [branch for branch in schema["anyOf"] if branch != _NULL]
        rest = {key: value for key, value in schema.items() if key != "anyOf" and value is not None}
        parent["properties"][name] = (others[0] if len(others) == 1 else {"anyOf": others}) | rest
        if name in parent.get("required", ()):
            parent["required"] = [other for other in parent["required"] if other != name]
