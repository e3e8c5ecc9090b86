"""A named tuple in a result becomes an object. As pydantic's array, it would lose its names."""

from __future__ import annotations

import types
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pillion.operations.descriptor import Json

_CONTAINERS = (dict, list, tuple)


def _names(kind: Any) -> tuple[str, ...]:
    """Those written in C, such as `os.terminal_size`, have no `_fields`."""
    is_tuple = isinstance(kind, type) and issubclass(kind, tuple)
    return getattr(kind, "__match_args__", ()) if is_tuple else ()


def holds_any(value: Any) -> bool:
    level = [value] if isinstance(value, _CONTAINERS) else []
    while level:
        if any(map(_names, set(map(type, level)))):
            return True
        groups = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for group in groups for item in group if isinstance(item, _CONTAINERS)]
    return False


def as_objects(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: as_objects(item) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return value
    items, names = [as_objects(item) for item in value], _names(type(value))
    if names and len(names) == len(items):
        return dict(zip(names, items, strict=True))
    return tuple(items) if isinstance(value, tuple) else items


def as_typed_dicts(hint: Any, within: tuple[type, ...] = ()) -> Any:
    """The type of what `as_objects` makes. It does not look inside other classes."""
    if _names(hint) and hint not in within:
        known = typing.get_type_hints(hint, include_extras=True)
        fields = {n: as_typed_dicts(known.get(n, Any), (*within, hint)) for n in _names(hint)}
        return typing.cast(Any, typing.TypedDict)(hint.__name__, fields)
    origin: Any = typing.get_origin(hint)
    origin = typing.Union if origin is types.UnionType else origin
    if origin not in (*_CONTAINERS, Mapping, Sequence, Annotated, typing.Union):
        return hint
    arguments = tuple(as_typed_dicts(each, within) for each in typing.get_args(hint))
    return hint if arguments == typing.get_args(hint) else origin[arguments]


def promises_arrays(schema: Json) -> bool:
    """Whether some class in it has a field that is a named tuple, which stays an array."""
    return any(each.get("type") == "array" for each in schema.get("$defs", {}).values())
