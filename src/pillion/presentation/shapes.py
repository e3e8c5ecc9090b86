"""What a JSON Schema says about showing each place in a value."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from pillion.operations.schema import target
from pillion.operations.values import PRESENTATION

Schema = Mapping[str, Any]


class Shape:
    """All the subschemas that may describe one place. If any calls it a secret, it is one."""

    def __init__(
        self, declared: list[Schema], root: Schema, known: dict[frozenset[int], Shape]
    ) -> None:
        self._root, self._known = root, known
        branches = [_branches(schema, root) for schema in declared]
        self._schemas = schemas = [schema for each in branches for schema in each]
        hints = [schema.get(PRESENTATION) for schema in schemas]
        types = [name for schema in schemas for name in _listed(schema.get("type"))]

        self.blank = not schemas
        self.secret = any(map(_is_secret, schemas))
        self.omitted = "omit" in hints
        self.streamed = "stream" in hints
        self.summarized = self.streamed or "summarize" in hints
        # One member of a union cannot reveal another member's field of the same name.
        self.revealed = bool(branches) and all(
            any(schema.get(PRESENTATION) == "reveal" for schema in each) for each in branches
        )
        self.textual = "string" in types
        self.properties = {key for s in schemas for key in _mapping(s.get("properties"))}
        self.structured = "object" in types or "array" in types or bool(self.properties)

        self._patterned = any("patternProperties" in schema for schema in schemas)
        self._positions = max((len(_prefix_items(schema)) for schema in schemas), default=0)
        self._members: dict[str | int | None, Shape] = {}

    def field(self, key: str) -> Shape:
        if (shape := self._members.get(key)) is not None:
            return shape
        if key in self.properties:
            shape = self._members[key] = self._field(key)
            return shape
        if self._patterned:
            return self._field(key)
        if None not in self._members:
            self._members[None] = self._field(key)
        return self._members[None]

    def item(self, index: int) -> Shape:
        index = min(index, self._positions)
        if index not in self._members:
            self._members[index] = self._shape(_item(schema, index) for schema in self._schemas)
        return self._members[index]

    @cached_property
    def has_secret_field(self) -> bool:
        return any(self.field(key).secret for key in self.properties)

    @cached_property
    def marks_any(self) -> bool:
        """Whether this place, or one within it, may be a secret or be omitted."""
        seen: set[int] = set()
        pending: list[Any] = list(self._schemas)
        while pending:
            if id(each := pending.pop()) in seen or not isinstance(each, (Mapping, list)):
                continue
            seen.add(id(each))
            if isinstance(each, list):
                pending += each
            elif _is_secret(each) or each.get(PRESENTATION) == "omit":
                return True
            else:
                pending += [*each.values(), target(each.get("$ref"), self._root)]
        return False

    def _field(self, key: str) -> Shape:
        return self._shape(each for schema in self._schemas for each in _fields(schema, key))

    def _shape(self, candidates: Iterable[Any]) -> Shape:
        # Sharing shapes keeps a recursive schema finite.
        schemas = {id(each): each for each in candidates if isinstance(each, Mapping)}
        if not schemas:
            return BLANK
        key = frozenset(schemas)
        if key not in self._known:
            self._known[key] = Shape(list(schemas.values()), self._root, self._known)
        return self._known[key]


def shape_of(schema: Schema | None) -> Shape:
    """The shape of a whole value. It is remembered, so a schema must not change after its use."""
    if not schema or not isinstance(schema, (dict, Mapping)):
        return BLANK
    if (shape := _roots.get(id(schema))) is None:
        if len(_roots) >= 1024:
            _roots.clear()
        shape = _roots[id(schema)] = Shape([schema], schema, {})  # it keeps that id in use
    return shape


def _is_secret(schema: Schema) -> bool:
    return bool(schema.get("writeOnly")) or schema.get("format") == "password"


def _branches(schema: Schema, root: Schema) -> list[Schema]:
    found: dict[int, Schema] = {}
    pending: list[Any] = [schema]
    while pending:
        each = pending.pop()
        if isinstance(each, Mapping) and id(each) not in found:
            found[id(each)] = each
            pending.append(target(each.get("$ref"), root))
            for keyword in ("anyOf", "oneOf", "allOf", "then", "else"):
                pending += _listed(each.get(keyword))
    return list(found.values())


def _fields(schema: Schema, key: str) -> list[Any]:
    patterns = _mapping(schema.get("patternProperties"))
    found = [each for pattern, each in patterns.items() if _matches(pattern, key)]
    if key in (properties := _mapping(schema.get("properties"))):
        found.append(properties[key])
    return found or [schema.get("additionalProperties"), schema.get("unevaluatedProperties")]


def _matches(pattern: str, key: str) -> bool:
    import regex  # it has a time limit, and both the pattern and the key may be a daemon's

    try:
        return regex.search(pattern, key, timeout=0.01) is not None
    except (regex.error, TimeoutError, RecursionError, OverflowError):
        return True  # it may still be guarding a secret


def _item(schema: Schema, index: int) -> Any:
    if index < len(first := _prefix_items(schema)):
        return first[index]
    rest = schema.get("items")
    return schema.get("additionalItems") if isinstance(rest, list) else rest


def _prefix_items(schema: Schema) -> list[Any]:
    items = schema.get("prefixItems", schema.get("items"))  # older drafts use `items`
    return items if isinstance(items, list) else []


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _mapping(value: Any) -> Schema:
    return value if isinstance(value, Mapping) else {}


BLANK = Shape([], {}, {})
_roots: dict[int, Shape] = {}
