"""A named tuple in a result becomes an object. As pydantic's array, it would lose its names, and
with them what marks a field as a secret."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from itertools import chain, repeat
from operator import attrgetter, methodcaller
from typing import Any

from pydantic_core import PydanticSerializationUnexpectedValue, SchemaSerializer, core_schema

from pillion.operations.adapters import nodes_in, rewritten
from pillion.operations.descriptor import Json
from pillion.operations.values import ARRAYS

_LEAVES = {str, int, float, bool, type(None)}
_EXTRA = "__pydantic_extra__"
_VALUES = methodcaller("values")


def naming(core: Any) -> SchemaSerializer:
    return SchemaSerializer(rewritten(core, as_objects), _use_prebuilt=False)


def as_objects(node: Json) -> Json:
    """One node of a core schema, changed so that it writes named tuples as objects."""
    if "keys_schema" in node:
        kinds = {each["type"] for each in nodes_in(node["keys_schema"])}
        if kinds & {"any", "named-tuple", "definition-ref"}:
            del node["keys_schema"]  # a key stays a string, whatever it is made from
    elif node["type"] == "any":
        node.setdefault("serialization", core_schema.plain_serializer_function_ser_schema(named))
    elif node["type"] == "named-tuple":
        node.setdefault("serialization", _writer(node))
    elif node["type"] == "model" and node.get("config", {}).get("extra_fields_behavior") == "allow":
        node["schema"].setdefault("extras_schema", as_objects({"type": "any"}))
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
    return any(map(_names, _kinds_in(value, _may_name))) and not holds_iterator(value)


def holds_iterator(value: Any) -> bool:
    return any(hasattr(kind, "__next__") for kind in _kinds_in(value, _has_fields))


def _kinds_in(value: Any, enters: Callable[[Any], bool]) -> set[type]:
    level, kinds, seen = [value], set[type](), set[int]()
    while level:  # a level at a time, so that the loops over its members run in C
        kinds |= (here := set(map(type, level)))
        if not (here := here - _LEAVES):
            break
        maps = _of_kinds(level, {kind for kind in here if issubclass(kind, Mapping)})
        arrays = _of_kinds(level, {kind for kind in here if issubclass(kind, ARRAYS)})
        if seen:  # a field that its own serializer cuts short may lead back
            maps, arrays = _new(maps, seen), _new(arrays, seen)
        for kind in filter(enters, here):
            instances = _new(_of_kinds(level, {kind}), seen)
            for name in _field_names(kind):
                arrays.append(map(getattr, instances, repeat(name), repeat(None)))
            maps += filter(None, map(getattr, instances, repeat(_EXTRA), repeat(None)))
        level = [*chain.from_iterable(map(_VALUES, maps)), *chain.from_iterable(arrays)]
    return kinds


def _of_kinds(values: list[Any], kinds: set[type]) -> list[Any]:
    return [each for each in values if type(each) in kinds] if kinds else []


def _new(values: list[Any], seen: set[int]) -> list[Any]:
    """Each only once, since many rows may share one parent."""
    new = dict(zip(map(id, values), values, strict=True))
    for known in seen.intersection(new):
        del new[known]
    seen.update(new)
    return list(new.values())


def named(value: Any) -> Any:
    """The same value with objects for its named tuples, where its type is not declared."""
    if type(value) in _LEAVES:
        return value
    if isinstance(value, Mapping):
        return {key: named(item) for key, item in value.items()}
    if isinstance(value, ARRAYS):
        items, names = [named(item) for item in value], _names(type(value))
        return dict(zip(names, items, strict=True)) if 0 < len(names) == len(items) else items
    kind: Any = type(value)
    if not _has_fields(kind):
        return value
    if hasattr(kind, "__pydantic_core_schema__"):
        return _holder(kind)(value)
    return {name: named(getattr(value, name)) for name in _field_names(kind)}


@functools.lru_cache(maxsize=256)
def _holder(kind: Any) -> Any:
    """A class that has pydantic write what it holds by `kind`'s schema, but for named tuples."""
    schema = rewritten(kind.__pydantic_core_schema__, as_objects)
    writer = core_schema.plain_serializer_function_ser_schema(
        attrgetter("held"), return_schema=schema
    )
    serializer = SchemaSerializer(core_schema.any_schema(serialization=writer), _use_prebuilt=False)

    class Holder:
        __pydantic_serializer__ = serializer

        def __init__(self, held: Any) -> None:
            self.held = held

    return Holder


def _has_fields(kind: type) -> bool:
    return hasattr(kind, "__pydantic_fields__") or dataclasses.is_dataclass(kind)


@functools.lru_cache(maxsize=1024)
def _may_name(kind: Any) -> bool:
    """False for a model that leaves no room for a named tuple, as most do."""
    core = getattr(kind, "__pydantic_core_schema__", None)
    return _has_fields(kind) and (core is None or rewritten(core, as_objects) != core)


@functools.lru_cache(maxsize=1024)
def _field_names(kind: Any) -> list[str]:
    """Those that a model or a dataclass writes."""
    if hasattr(kind, "__pydantic_fields__"):
        return [name for name, field in kind.__pydantic_fields__.items() if not field.exclude]
    return [each.name for each in dataclasses.fields(kind)]


def _names(kind: type) -> tuple[str, ...]:
    """Those written in C, such as `os.terminal_size`, have no `_fields`."""
    return getattr(kind, "__match_args__", ()) if issubclass(kind, tuple) else ()
