"""Arguments as models really send them, and errors that do not quote them."""

from __future__ import annotations

import functools
import itertools
import json
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from pydantic_core import ErrorDetails, ValidationError, from_json

from pillion.errors import Failure
from pillion.operations.descriptor import Json
from pillion.operations.extent import MAX_CONTAINERS
from pillion.operations.schema import resolve

MAX_ISSUES = 10
MAX_READ = 20_000
"""pydantic gives all of its errors or none, at a kilobyte each."""

_NEVER_SLIPS = {int, float, type(None)}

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

    def __init__(self, schema: Json, parent: Shape | None = None) -> None:
        self._root: Json = parent._root if parent else schema
        # One for the whole schema, or a recursive one would grow with each new path in an input.
        self._known: dict[int, Shape] = parent._known if parent else {}
        self._options = list(self._branches(schema, ()))
        self._types = {option.get("type") for option in self._options}
        self.as_is = _as_is(self._types)
        """The Python types of the values that hold no slip here."""

    def decode(self, value: Any, strings: _Strings | None = None) -> Any:
        """Undo the usual slips, none of which loses anything: an object or array sent as a JSON
        string, null for an optional field, nothing for a nullable one. A value that has none is
        returned itself."""
        if type(value) in self.as_is:
            return value
        if type(value) is bool:
            return json.dumps(value)  # left as it is, pydantic would take true for the number 1
        strings = strings or _Strings()
        if type(value) is str:
            value = strings.parsed(value)
        if type(value) is dict and (fields := self._only_object or self._object_for(value)):
            return fields.decode(value, strings)
        if type(value) is list and len(self._arrays) == 1:
            return self._decode_array(value, strings)
        return value

    def _decode_array(self, value: list[Any], strings: _Strings) -> list[Any]:
        first, rest = self._items
        if not first and rest.as_is.issuperset(map(type, value)):
            return value
        shapes = itertools.chain(first, itertools.repeat(rest))
        items = [shape.decode(item, strings) for shape, item in zip(shapes, value, strict=False)]
        return value if all(map(operator.is_, items, value)) else items

    def _object_for(self, value: Json) -> _Fields | None:
        fitting = [fields for fields in self._objects if _fits(value, fields.schema)]
        return fitting[0] if len(fitting) == 1 else None

    @functools.cached_property
    def _only_object(self) -> _Fields | None:
        return self._objects[0] if len(self._objects) == 1 else None

    @functools.cached_property
    def _objects(self) -> list[_Fields]:
        return [_Fields(each, self._at) for each in self._options if each.get("type") == "object"]

    @functools.cached_property
    def _items(self) -> tuple[list[Shape], Shape]:
        [array] = self._arrays
        return [*map(self._at, array.get("prefixItems", ()))], self._at(array.get("items"))

    @functools.cached_property
    def _arrays(self) -> list[Json]:
        return [option for option in self._options if option.get("type") == "array"]

    def _at(self, schema: Any) -> Shape:
        if id(schema) not in self._known:
            self._known[id(schema)] = Shape(schema if type(schema) is dict else {}, self)
        return self._known[id(schema)]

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


def _as_is(types: set[str | None]) -> set[type]:
    if None in types:
        return {*_NEVER_SLIPS, bool, str, dict, list}
    taken = {bool: "boolean" in types, str: "string" in types or not types & {"object", "array"}}
    return _NEVER_SLIPS | {kind for kind in taken if taken[kind]}


class _Fields:
    """One kind of object, and the places below it."""

    def __init__(self, schema: Json, at: Callable[[Any], Shape]) -> None:
        self.schema, required = schema, schema.get("required", ())
        named = self._named = {key: at(each) for key, each in schema.get("properties", {}).items()}
        self._others = at(schema.get("additionalProperties"))
        self._never_null = {k for k in named if not named[k]._types & {"null", None}} - {*required}
        self._null_if_absent = [k for k in required if k in named and "null" in named[k]._types]

    def decode(self, value: Json, strings: _Strings) -> Json:
        decoded = value
        for key, item in value.items():
            shape = self._named.get(key, self._others)
            if item is None and key in self._never_null:
                decoded = dict(value) if decoded is value else decoded
                del decoded[key]
            elif type(item) not in shape.as_is and (new := shape.decode(item, strings)) is not item:
                decoded = dict(value) if decoded is value else decoded
                decoded[key] = new
        for key in self._null_if_absent:
            if key not in decoded:
                decoded = decoded | {key: None}
        return decoded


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
