"""Hiding secrets by name, by schema and by value."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from itertools import chain, count, repeat
from typing import Any

from pydantic_core import from_json

from pillion.presentation.blocks import is_image
from pillion.presentation.levels import levels
from pillion.presentation.names import (
    NAME_KEYS,
    VALUE_KEYS,
    is_credential,
    is_secret_field,
    is_secret_variable,
    name_of,
    secret_parts,
)
from pillion.presentation.scrubbing import MARKER, Scrubber
from pillion.presentation.shapes import BLANK, Schema, Shape, shape_of

__all__ = [
    "MARKER",
    "decode",
    "environment_secrets",
    "find_marker",
    "is_credential",
    "is_hidden",
    "looks_encoded",
    "redact",
    "scrub",
    "secrets_in",
]

_LONG = 64  # from this many members, a quick look at them all may save the walk
_DROP: Any = object()
_OPENING = re.compile(r"\s*+[{\[]")
_QUOTED_PAIR = r"""(?<![\w-])([\w-]{1,64}+)["']?\s{0,8}:\s{0,8}(?:"([^"]*+)|'([^']*+))"""
_URL_PASSWORD = r"://[^/\s:]*+:([^/\s]+)@"


def redact(
    value: Any, schema: Schema | None = None, known: Collection[str] = (), *, omit: bool = False
) -> Any:
    """The value with `MARKER` for each secret: a copy, or the very same object if it has none.

    Args:
        schema: Marks secrets with `writeOnly` or `format: password`, and fields that only look
            like one with `x-vehicle-presentation: reveal`.
        known: Secrets to replace inside any string.
        omit: Also drop the fields that the schema keeps out of rows.
    """
    shape = shape_of(schema)
    if is_hidden("", value, shape):
        return MARKER
    if omit and shape.omitted:
        return None
    return _redact(value, shape, Scrubber(known) if known else None, omit)


def scrub(text: str, known: Collection[str]) -> str:
    """The text with `MARKER` for each known secret, also where that is escaped or URL-encoded."""
    return Scrubber(known).scrub(text) if known else text


def secrets_in(value: Any, schema: Schema | None = None) -> set[str]:
    """The strings that `redact` hides by name or schema, also in objects sent as JSON strings."""
    found: set[str] = set()
    # Not recursive: strings within strings can nest deeper than a parser's own limit.
    pending = [("", value, shape_of(schema))]
    while pending:
        name, item, shape = pending.pop()
        if (shape.secret or (name and is_credential(name))) and is_hidden(name, item, shape):
            found.update(_strings(item, shape))
        elif isinstance(item, dict):
            for key, member in item.items():
                name = name_of(key, item) if key in VALUE_KEYS else key
                pending.append((name, member, BLANK if shape.blank else shape.field(key)))
        elif isinstance(item, list):
            shapes = repeat(BLANK) if shape.blank else map(shape.item, count())
            pending += zip(repeat(""), item, shapes)
        elif isinstance(item, str) and _OPENING.match(item):
            pending += zip(repeat(""), _readings(item), repeat(shape))
    return found - {MARKER, ""} if found else found


def environment_secrets() -> set[str]:
    """The values of credential-shaped environment variables, and the passwords in URLs there."""
    from urllib.parse import unquote

    found = set()
    for name, value in os.environ.items():
        if len(value) >= 8 and is_secret_variable(name):
            found.add(value)
        if "://" in value:
            for password in re.findall(_URL_PASSWORD, value):
                found |= {password, unquote(password)}
    return found


def find_marker(value: Any) -> str | None:
    """The dotted path of the first field whose whole value is `MARKER`."""
    if not isinstance(value, (dict, list)):
        return None
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if item == MARKER:
            return str(key)
        if isinstance(item, (dict, list)) and (path := find_marker(item)) is not None:
            return f"{key}.{path}"
    return None


def is_hidden(name: str, value: Any, shape: Shape) -> bool:
    """Whether one field is a secret. An item of a list has no name."""
    if shape.secret:
        return value is not None
    return bool(name) and is_secret_field(name, value) and not shape.revealed


def looks_encoded(value: Any) -> bool:
    """Whether this is a string that starts like a JSON object or array."""
    return isinstance(value, str) and _OPENING.match(value) is not None


def decode(text: str, *, partial: bool = False) -> Any:
    """The JSON in a string, or None. With `partial`, as much of it as has arrived."""
    try:
        return from_json(text, allow_partial="trailing-strings" if partial else False)
    except (ValueError, TypeError):
        return None


def _redact(value: Any, shape: Shape, scrubber: Scrubber | None, omit: bool) -> Any:
    if not isinstance(value, (dict, list)):
        return scrubber.scrub(value) if scrubber and isinstance(value, str) else value
    if len(value) >= _LONG and not shape.marks_any and not _may_hold_secret(value, scrubber):
        return value
    if isinstance(value, list):
        if not (changes := _changes(value, shape, scrubber, omit)):
            return value
        return [safe for i, item in enumerate(value) if (safe := changes.get(i, item)) is not _DROP]
    # A short secret turns up in base64 by chance, and a provider refuses a damaged image.
    scrubber = None if scrubber and is_image(value) else scrubber
    if changes := _changes(value, shape, scrubber, omit):
        value = {key: safe for key, safe in (value | changes).items() if safe is not _DROP}
    return _scrub_keys(value, scrubber) if scrubber else value


def _changes(value: Any, shape: Shape, scrubber: Scrubber | None, omit: bool) -> dict[Any, Any]:
    """What takes the place of each member that is not to stay, by its key or index."""
    named, changes = isinstance(value, dict), {}
    key: Any
    for key, item in value.items() if named else enumerate(value):
        inner = BLANK if shape.blank else shape.field(key) if named else shape.item(key)
        name = (name_of(key, value) if key in VALUE_KEYS else key) if named else ""
        if omit and inner.omitted:
            changes[key] = _DROP
        elif (inner.secret or (name and is_credential(name))) and is_hidden(name, item, inner):
            if item != MARKER:
                changes[key] = MARKER
        elif (scrubber or isinstance(item, (dict, list))) and (
            safe := _redact(item, inner, scrubber, omit)
        ) is not item:
            changes[key] = safe
    return changes


def _may_hold_secret(value: Any, scrubber: Scrubber | None) -> bool:
    for level in levels(value):
        keys = set(chain.from_iterable(level.dicts))
        names = set(keys)
        for key in () if keys.isdisjoint(VALUE_KEYS) else keys.intersection(NAME_KEYS):
            names.update(n for n in map(dict.get, level.dicts, repeat(key)) if isinstance(n, str))
        if any(map(is_credential, names)):
            return True
        if scrubber and scrubber.finds_any([*keys, *level.only(str)]):
            return True
    return False


def _scrub_keys(fields: dict[str, Any], scrubber: Scrubber) -> dict[str, Any]:
    keys = "\n".join(fields)  # no escape runs past it
    if scrubber.scrub(keys) is keys:
        return fields
    result: dict[str, Any] = {}
    for position, (key, value) in enumerate(fields.items(), 1):
        safe = scrubber.scrub(key)
        while safe is not key and (safe in result or safe in fields):
            safe = f"{safe} {position}"  # two secrets as keys must stay two entries
        result[safe] = value
    return result


def _strings(secret: Any, shape: Shape) -> Iterator[str]:
    """What is worth seeking in other text. An author's mark covers every part of a value."""
    if type(secret) in (int, float):
        yield str(secret)
    elif shape.marks_any:
        yield from (text for level in levels([secret]) for text in level.only(str))
    else:
        yield from secret_parts(secret)


def _readings(text: str) -> list[Any]:
    """What a string may have meant: JSON, the start of some, or something like a Python dict."""
    if (decoded := decode(text)) is not None:
        return [decoded]
    pairs = [{name: double or single} for name, double, single in re.findall(_QUOTED_PAIR, text)]
    return [decode(text, partial=True), *pairs]
