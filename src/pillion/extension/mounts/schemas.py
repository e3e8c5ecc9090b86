"""JSON Schema that someone else wrote, in any draft or in none, as a small and plain one.

The result takes all that the original does, and maybe more. It has no references, and only
keywords that every provider knows, each with a value of the right kind.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

from pydantic_core import to_json

from pillion.operations.descriptor import Json
from pillion.operations.schema import target
from pillion.presentation.text import clean, clip

MAX_BYTES = 16 * 1024
MAX_NODES = 1000
"""References can make a small schema stand for a huge one, so a walk stops after this many."""
DETAIL = ((16, 1000), (6, 200), (3, 80), (2, 0))
"""Levels of nesting and bytes of each description, from the fullest rendering to the barest."""

TYPES: dict[type, str] = {
    dict: "object",
    list: "array",
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
}


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 2**63


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**53


_KEPT: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), _is_count),
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "uniqueItems": lambda value: value is True,
    "writeOnly": lambda value: value is True,
    "format": lambda value: type(value) is str and len(value) < 40,
}


def plain(schema: Json) -> Json:
    """As much of the schema as a walk of bounded length takes in."""
    return _Walk(schema, *DETAIL[0]).root()


def small(schema: Json, finish: Callable[[Json], Json]) -> Json:
    """Like `plain`, with less and less detail until what `finish` makes of it is small enough."""
    for depth, words in DETAIL:
        if size(result := finish(_Walk(schema, depth, words).root())) <= MAX_BYTES:
            return result
    required, room, kept = result.get("required", []), MAX_BYTES - 100, {}
    for name, each in sorted(properties(result).items(), key=lambda p: p[0] not in required):
        bare = {key: each[key] for key in ("type",) if each.get(key, "array") != "array"}
        if (room := room - 2 * size(name) - size(bare) - 3) > 0:
            kept[name] = bare
    if not kept and result.get("type") != "object":
        return {}
    return {"type": "object", "properties": kept, "required": [n for n in required if n in kept]}


def size(value: object) -> int:
    return len(to_json(value))


def properties(schema: Json) -> Json:
    found: Json = schema.get("properties", {})
    return found


def as_object(schema: Json) -> Json | None:
    """One object with the properties of all that the schema may be. None if it is no object."""
    if "anyOf" not in schema:
        if schema.get("type", "object") != "object":
            return None
        return {"type": "object", "properties": {}} | _without(schema, "enum", "const", "default")
    members = [found for each in schema["anyOf"] if (found := as_object(each)) is not None]
    if not members:
        return None
    merged: dict[str, list[Json]] = {}
    for member in members:
        for name, each in properties(member).items():
            merged.setdefault(name, []).append(each)
    needs = [member.get("required", []) for member in members]
    union = {
        "type": "object",
        "properties": {name: _either(each) for name, each in merged.items()},
        "required": [name for name in needs[0] if all(name in other for other in needs)],
    }
    if len(members) > 1 and all(needs) and any(set(each) != set(needs[0]) for each in needs):
        forms = dict.fromkeys(" and ".join(each) for each in needs)
        union["description"] = clip(clean(f"Give {', or '.join(forms)}."), DETAIL[0][1])
    rest = as_object(_without(schema, "anyOf"))
    return None if rest is None else _both(rest, union)


class _Walk:
    def __init__(self, root: Json, depth: int, words: int) -> None:
        self._root, self._depth, self._words = root, depth, words
        self._left = MAX_NODES

    def root(self) -> Json:
        return self._visit(self._root, self._depth, ())

    def _visit(self, schema: Any, depth: int, inside: tuple[int, ...]) -> Json:
        self._left -= 1
        if not isinstance(schema, dict):
            return {}
        out = self._types(schema)
        if id(schema) not in inside and len(inside) < 64 and self._left > 0:
            inside, spare = (*inside, id(schema)), self._left // 10
            self._left -= spare  # so that one endless part leaves something for the others
            out |= self._scalars(schema)
            if depth > 1:
                out |= self._members(schema, lambda each: self._visit(each, depth - 1, inside))
            out = self._combine(out, schema, lambda each: self._visit(each, depth, inside))
            self._left += spare
        return _one_type(out, nullable=schema.get("nullable") is True)

    def _types(self, schema: Json) -> Json:
        named = schema.get("type")
        listed = named if isinstance(named, list) and len(named) <= len(TYPES) else [named]
        if all(each in TYPES.values() for each in listed) and listed:
            return {"type": list(dict.fromkeys(listed))}
        if named is None and "properties" in schema:
            return {"type": ["object"]}
        return {}

    def _scalars(self, schema: Json) -> Json:
        out = {key: schema[key] for key, fits in _KEPT.items() if fits(schema.get(key))}
        for bound in ("Minimum", "Maximum"):  # in draft 4, a flag on the other keyword
            if schema.get(f"exclusive{bound}") is True and bound.lower() in out:
                out[f"exclusive{bound}"] = out.pop(bound.lower())
        # A host would run a pattern with no time limit, so it is only told.
        pattern = schema.get("pattern")
        words = [schema.get("description"), isinstance(pattern, str) and f"Must match: {pattern}"]
        text = " ".join(each[: self._words + 1] for each in words if isinstance(each, str))
        if text := clip(clean(text).strip(), self._words):
            out["description"] = text
        choices = [schema["const"]] if "const" in schema else _list(schema.get("enum"))
        if _are_scalars(choices, 4 * self._words + 100):
            out["enum"] = list({(type(each), each): each for each in choices}.values())
            if "type" not in schema:
                out["type"] = list(dict.fromkeys(TYPES[type(each)] for each in choices))
        default = schema.get("default")
        secret = "writeOnly" in out or out.get("format") == "password"
        if not secret and default is not None and _is_brief(default, self._words):
            out["default"] = default
        return out

    def _members(self, schema: Json, visit: Callable[[Any], Json]) -> Json:
        out: Json = {}
        named, extra = _object(schema.get("properties")), schema.get("additionalProperties")
        required = self._some(_list(schema.get("required")))
        names = [name for name in self._some(named) if len(name) <= 256]
        if "properties" in schema:
            out["properties"] = {name: visit(named[name]) for name in names}
        if required := [each for each in required if isinstance(each, str) and len(each) <= 256]:
            out["required"] = list(dict.fromkeys(required))
        whole = "patternProperties" not in schema and len(names) == len(named)
        if whole and isinstance(extra, dict | bool):
            out["additionalProperties"] = extra if isinstance(extra, bool) else visit(extra)
        first, rest = _list(schema.get("prefixItems")), schema.get("items")
        if isinstance(rest, list):  # a tuple, before draft 2020-12
            first, rest = rest, schema.get("additionalItems")
        if first:
            out["prefixItems"] = [visit(each) for each in self._some(first)]
        if isinstance(rest, dict) and len(first) == len(out.get("prefixItems", ())):
            out["items"] = visit(rest)
        return out

    def _combine(self, out: Json, schema: Json, visit: Callable[[Any], Json]) -> Json:
        choices = _list(schema.get("anyOf") or schema.get("oneOf"))
        if 0 < len(choices) < self._left:
            members = _distinct(map(visit, choices))
            out = _both(out, members[0] if len(members) == 1 else {"anyOf": members})
        parts = [target(schema["$ref"], self._root)] if "$ref" in schema else []
        parts += self._some(_list(schema.get("allOf")))
        return functools.reduce(_both, map(visit, parts), out)

    def _some(self, many: Iterable[Any]) -> list[Any]:
        return list(itertools.islice(many, max(self._left, 0)))


def _one_type(schema: Json, *, nullable: bool) -> Json:
    """Providers want one type to a schema, and `items` for an array."""
    named = schema.pop("type", [])
    types = [named] if isinstance(named, str) else named
    if nullable and types and "null" not in types:
        types = [*types, "null"]
    if len(types) < 2:
        typed = {"type": types[0]} if types else {}
        return typed | schema | ({"items": schema.get("items", {})} if types == ["array"] else {})
    outer = {key: schema.pop(key) for key in ("description", "default") if key in schema}
    members = [
        {"type": "null"} if each == "null" else _one_type(_part(schema, each), nullable=False)
        for each in types
    ]
    return outer | {"anyOf": members}


def _part(schema: Json, kind: str) -> Json:
    """What a schema says of one of its types. Nothing nested is repeated, or it would multiply."""
    others = {"anyOf"}
    if kind != "object":
        others |= {"properties", "required", "additionalProperties"}
    if kind != "array":
        others |= {"items", "prefixItems"}
    return _without(schema, *others) | {"type": kind}


def _both(first: Json, second: Json) -> Json:
    """Two schemas that both apply. Where one keyword cannot say that, the first is kept."""
    out = first | {key: value for key, value in second.items() if key not in first}
    if "properties" in first and "properties" in second:
        ours, theirs = properties(first), properties(second)
        shared = {name: _both(ours[name], theirs[name]) for name in ours if name in theirs}
        out["properties"] = ours | theirs | shared
    if required := [*first.get("required", ()), *second.get("required", ())]:
        out["required"] = list(dict.fromkeys(required))
    return out if required else _without(out, "required")


def _distinct(schemas: Iterable[Json]) -> list[Json]:
    return list({to_json(each): each for each in schemas}.values())


def _either(schemas: list[Json]) -> Json:
    distinct = _distinct(schemas)
    if len(distinct) == 1:
        return distinct[0]
    kind = distinct[0].get("type")
    if kind and all("enum" in each and each.get("type") == kind for each in distinct):  # a tag
        return {"type": kind, "enum": list(dict.fromkeys(v for e in distinct for v in e["enum"]))}
    return {"anyOf": distinct}


def _are_scalars(values: list[Any], max_bytes: int) -> bool:
    few = 0 < len(values) <= max_bytes
    return few and all(type(v) not in (dict, list) for v in values) and _is_brief(values, max_bytes)


def _is_brief(value: Any, max_bytes: int) -> bool:
    """It stops at the limit, since references may bring a walk to one huge value many times."""
    pending = [value]
    while pending and max_bytes > 0:
        each = pending.pop()
        max_bytes -= 2 + (len(each) if isinstance(each, str | list | dict) else len(str(each)))
        if max_bytes > 0 and isinstance(each, list | dict):
            pending += [*each, *each.values()] if isinstance(each, dict) else each
    return max_bytes > 0


def _without(schema: Json, *keys: str) -> Json:
    return {key: value for key, value in schema.items() if key not in keys}


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
