"""A named tuple in a result becomes an object. As pydantic's array, it would lose its names, and
with them what marks a field as a secret."""

from __future__ import annotations

from itertools import chain
from typing import Any

from pydantic_core import PydanticSerializationUnexpectedValue, core_schema

from pillion.operations.adapters import nodes_in
from pillion.operations.descriptor import Json


def as_objects(node: Json) -> Json:
    """One node of a core schema, changed so that it writes named tuples as objects."""
    if "keys_schema" in node:
        kinds = {each["type"] for each in nodes_in(node["keys_schema"])}
        if kinds & {"any", "named-tuple", "definition-ref"}:
            del node["keys_schema"]  # a key stays a string, whatever it is made from
    elif node["type"] == "any":
        node.setdefault("serialization", core_schema.plain_serializer_function_ser_schema(_named))
    elif node["type"] == "named-tuple":
        node.setdefault("serialization", _writer(node))
    return node


def _writer(node: Json) -> core_schema.SerSchema:
    kind = node["cls"]
    fields = {each["name"]: core_schema.typed_dict_field(each["schema"]) for each in node["fields"]}

    def write(value: Any) -> Json:
        if not isinstance(value, kind):  # so that a union tries its next member
            raise PydanticSerializationUnexpectedValue(f"Expected {kind.__name__}")
        return dict(zip(fields, value, strict=True))

    written = core_schema.typed_dict_schema(fields)
    return core_schema.plain_serializer_function_ser_schema(write, return_schema=written)


def holds_any(value: Any) -> bool:
    """False if it holds an iterator too, since it can then be written only once."""
    level, kinds = [value], set[type]()
    while level:  # a level at a time, so that the loops over its members run in C
        kinds |= (here := set(map(type, level)))
        maps = _of_kinds(level, {kind for kind in here if issubclass(kind, dict)})
        arrays = _of_kinds(level, {kind for kind in here if issubclass(kind, list | tuple)})
        level = [*chain.from_iterable(map(dict.values, maps)), *chain.from_iterable(arrays)]
    return any(map(_names, kinds)) and not any(hasattr(kind, "__next__") for kind in kinds)


def _of_kinds(values: list[Any], kinds: set[type]) -> list[Any]:
    return [each for each in values if type(each) in kinds] if kinds else []


def _named(value: Any) -> Any:
    """For a value whose type is not declared."""
    if isinstance(value, dict):
        return {key: _named(item) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return value
    items, names = [_named(item) for item in value], _names(type(value))
    return dict(zip(names, items, strict=True)) if 0 < len(names) == len(items) else items


def _names(kind: type) -> tuple[str, ...]:
    """Those written in C, such as `os.terminal_size`, have no `_fields`."""
    return getattr(kind, "__match_args__", ()) if issubclass(kind, tuple) else ()
