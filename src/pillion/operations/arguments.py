"""Arguments as models really send them, and errors that do not quote them."""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic_core import ErrorDetails, ValidationError, from_json

from pillion.errors import Failure
from pillion.operations.descriptor import Json
from pillion.operations.extent import MAX_CONTAINERS
from pillion.operations.schema import resolve

MAX_ISSUES = 10
MAX_READ = 20_000
"""pydantic gives all of its errors or none, at a kilobyte each."""

_SCALARS: tuple[tuple[str, type], ...] = (
    ("string", str),
    ("integer", int),
    ("number", int),
    ("number", float),
    ("boolean", bool),
)

_REASONS = {
    "missing_argument": "Field required",
    "missing_keyword_only_argument": "Field required",
    "unexpected_keyword_argument": "Unknown field",
    "extra_forbidden": "Unknown field",
    # pydantic's own words for these quote the input.
    "union_tag_invalid": "{discriminator} should be one of {expected_tags}",
    "uuid_parsing": "Input should be a valid UUID",
}


class Shape:
    """One place in a schema: the JSON types that it takes, and the places below it."""

    def __init__(self, schema: Json, root: Json | None = None) -> None:
        self._root = root or schema
        self._options = list(self._branches(schema, ()))
        self._types = {option.get("type") for option in self._options}
        self._below: dict[int, Shape] = {}

    def decode(self, value: Any, strings: _Strings | None = None) -> Any:
        """Undo the usual slips, none of which loses anything: an object or array sent as a JSON
        string, null for an optional field, nothing for a nullable one."""
        types = self._types
        if None in types or (type(value) is dict and self._is_plain(value)):
            return value
        strings = strings or _Strings()
        if type(value) is str and "string" not in types and types & {"object", "array"}:
            value = strings.parsed(value)
        if type(value) is bool and "boolean" not in types:
            return json.dumps(value)  # left as it is, pydantic would take true for the number 1
        if type(value) is dict and (schema := self._object_for(value)):
            return self._decode_object(value, schema, strings)
        if type(value) is list and value and len(self._arrays) == 1:
            first, rest = self._arrays[0].get("prefixItems", ()), self._arrays[0].get("items")
            shapes = itertools.chain(map(self._at, first), itertools.repeat(self._at(rest)))
            return [shape.decode(v, strings) for shape, v in zip(shapes, value, strict=False)]
        return value

    def _is_plain(self, value: Json) -> bool:
        """Whether it is the usual call, all scalars of the right kind, which has no slips."""
        if self._plain is None:
            return False
        scalars, nullable = self._plain
        for key, item in value.items():
            if (key, type(item)) not in scalars:
                return False
        return nullable <= value.keys()

    @functools.cached_property
    def _plain(self) -> tuple[set[tuple[str, type]], set[str]] | None:
        if len(self._objects) != 1:
            return None
        [schema] = self._objects
        types = {key: self._at(each)._types for key, each in schema.get("properties", {}).items()}
        scalars = {(key, kind) for key in types for name, kind in _SCALARS if name in types[key]}
        return scalars, {key for key in schema.get("required", ()) if "null" in types.get(key, ())}

    def _decode_object(self, value: Json, schema: Json, strings: _Strings) -> Json:
        properties, required = schema.get("properties", {}), schema.get("required", ())
        decoded = {}
        for key, item in value.items():
            shape = self._at(properties.get(key, schema.get("additionalProperties")))
            if item is not None or shape._nullable or key in required or key not in properties:
                decoded[key] = shape.decode(item, strings)
        for key in required:
            if key not in decoded and "null" in self._at(properties.get(key))._types:
                decoded[key] = None
        return decoded

    def _object_for(self, value: Json) -> Json | None:
        objects = self._objects
        if len(objects) > 1:
            objects = [schema for schema in objects if _fits(value, schema)]
        return objects[0] if len(objects) == 1 else None

    @functools.cached_property
    def _objects(self) -> list[Json]:
        return [option for option in self._options if option.get("type") == "object"]

    @functools.cached_property
    def _arrays(self) -> list[Json]:
        return [option for option in self._options if option.get("type") == "array"]

    @property
    def _nullable(self) -> bool:
        return "null" in self._types or None in self._types

    def _at(self, schema: Any) -> Shape:
        if id(schema) not in self._below:
            self._below[id(schema)] = Shape(schema if type(schema) is dict else {}, self._root)
        return self._below[id(schema)]

    def _branches(self, schema: Json, inside: tuple[str, ...]) -> Iterator[Json]:
        if reference := schema.get("$ref"):
            if reference not in inside:
                yield from self._branches(resolve(reference, self._root), (*inside, reference))
        elif branches := schema.get("anyOf") or schema.get("oneOf"):
            for branch in branches:
                yield from self._branches(branch, inside)
        elif isinstance(schema.get("type"), list):
            yield from (schema | {"type": kind} for kind in schema["type"])
        else:
            yield schema


class _Strings:
    """Reads the JSON inside one input's strings, which must not be a way round its limits."""

    _left = MAX_CONTAINERS

    def parsed(self, text: str) -> Any:
        self._left -= text.count("[") + text.count("{") + text.count(",") // 10
        try:
            value = from_json(text, allow_inf_nan=False) if self._left >= 0 else text
        except ValueError:
            return text
        return value if isinstance(value, dict | list) else text


def _fits(value: Json, schema: Json) -> bool:
    """Whether an object could be this member of a union, going by its keys and its tag."""
    properties = schema.get("properties", {})
    return all(
        key in properties and properties[key].get("const", item) == item
        for key, item in value.items()
    )


def issues_of(error: ValidationError) -> Json:
    """As `bounded` gives them, and free of the values."""
    if error.error_count() > MAX_READ:
        return bounded([((), f"{error.error_count():,} fields are wrong or unknown")])
    return bounded((each["loc"], _reason(each)) for each in error.errors(include_url=False))


def bounded(problems: Iterable[tuple[Sequence[str | int], str]]) -> Json:
    """Paths and messages as `{issues: [{path, message}], truncated?}`."""
    issues = [
        {"path": [p[:100] if isinstance(p, str) else p for p in path[:20]], "message": text[:500]}
        for path, text in itertools.islice(problems, MAX_ISSUES + 1)
    ]
    more = {"truncated": True} if len(issues) > MAX_ISSUES else {}
    return {"issues": issues[:MAX_ISSUES], **more}


def _reason(problem: ErrorDetails) -> str:
    if reason := _REASONS.get(problem["type"]):
        return reason.format_map(problem.get("ctx", {}))
    if problem["type"] not in ("value_error", "assertion_error"):
        return problem["msg"]
    if len(problem["msg"]) > 2000 and not isinstance(problem["input"], str):
        return "The value is not valid"  # it quotes so much that taking that out would take long
    return _without(problem["input"], problem["msg"])


def _without(value: Any, message: str) -> str:
    """A validator's own message, less any text that it quotes from the input."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            message = _without(item, message)
    elif isinstance(value, str) and len(value) > 3:
        message = message.replace(repr(value), "…").replace(value, "…")
    return message


def invalid_input(issues: Json) -> Failure:
    return Failure(
        "invalid-input",
        "The arguments do not match the schema.",
        recovery="Correct them and call again.",
        details=issues,
    )
