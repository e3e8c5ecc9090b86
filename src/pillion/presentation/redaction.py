"""Hiding secrets by name, by schema and by value."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, count, repeat
from typing import Any

from pydantic_core import from_json

from pillion.operations.credentials import (
    NAME_KEYS,
    URL_PASSWORD,
    VALUE_KEYS,
    header_in,
    is_credential,
    is_header,
    is_secret_field,
    is_secret_variable,
    name_of,
    secret_parts,
    url_password,
    url_passwords,
)
from pillion.operations.values import leaves
from pillion.presentation.blocks import is_image
from pillion.presentation.levels import levels
from pillion.presentation.scrubbing import MARKER, Scrubber, masked
from pillion.presentation.shapes import BLANK, Schema, Shape, shape_of

__all__ = [
    "MARKER",
    "decode",
    "environment_secrets",
    "find_marker",
    "is_credential",
    "is_hidden",
    "is_secret_variable",
    "looks_encoded",
    "redact",
    "scrub",
    "scrub_error",
    "secrets_in",
]

_LONG = 64  # from this many members, a quick look at them all may save the walk
_LOOKS = 3  # on the way to one place, since each reads all that lies below
_IMAGE_KEYS = ("type", "data", "mimeType")
_DROP: Any = object()
_OPENING = re.compile(r"\s*+[{\[]")
_QUOTED_PAIR = r"""(?<![\w-])([\w-]{1,64}+)["']?\s{0,8}:\s{0,8}(?:"([^"]*+)|'([^']*+))"""


def redact(
    value: Any, schema: Schema | None = None, known: Collection[str] = (), *, omit: bool = False
) -> Any:
    """The value with `MARKER` for each secret: a copy, or the very same object if it has none.

    Args:
        schema: Marks secrets with `writeOnly` or `format: password`, and fields that only look
            like one with `x-vehicle-presentation: reveal`.
        known: Secrets to replace inside any string, and as a whole number.
        omit: Also drop the fields that the schema keeps out of rows.
    """
    shape = shape_of(schema)
    if is_hidden("", value, shape):
        return MARKER
    if omit and shape.omitted:
        return None
    return _redact(value, shape, Scrubber(known) if known else None, omit, _LOOKS)


def scrub(text: str, known: Collection[str]) -> str:
    """The text with `MARKER` for each known secret, also where that is escaped or URL-encoded."""
    return Scrubber(known).scrub(text) if known else text


def scrub_error(text: str, known: Collection[str] = ()) -> str:
    """Like `scrub`, and also for what the text itself labels as a credential."""
    from pillion.presentation.labels import labelled

    text = scrub(text, known)
    return masked(text, spans) if (spans := list(labelled(text))) else text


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
            pending += zip(item_names(item), item, shapes, strict=False)
        elif isinstance(item, str) and _OPENING.match(item):
            pending += zip(repeat(""), _readings(item), repeat(shape))
        elif isinstance(item, str) and "@" in item and not shape.revealed and url_password(item):
            found |= url_passwords(item)
    return found - {MARKER, ""} if found else found


def environment_secrets() -> set[str]:
    """Credential-shaped environment variables, and the secrets in any URL or JSON there."""
    found = set()
    for name, value in os.environ.items():
        if len(value) >= 8 and is_secret_variable(name):
            found.add(value)
        if "://" in value:
            found |= url_passwords(value)
        if value.startswith("{"):
            found |= {secret for secret in secrets_in(value) if len(secret) >= 8}
    return found


def find_marker(value: Any) -> str | None:
    """The dotted path of the first field whose whole value, or URL's password, is `MARKER`."""
    if not isinstance(value, (dict, list)):
        return None
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        url = url_password(item) if isinstance(item, str) else None
        if (url[1] if url else item) == MARKER:
            return str(key)
        if isinstance(item, (dict, list)) and (path := find_marker(item)) is not None:
            return f"{key}.{path}"
    return None


def item_names(items: list[Any]) -> Iterable[str]:
    """An item has no name, unless it is a header's value."""
    return ("", header_in(items)) if len(items) == 2 else repeat("")


def is_hidden(name: str, value: Any, shape: Shape) -> bool:
    """Whether one field is a secret."""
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


def _redact(value: Any, shape: Shape, scrubber: Scrubber | None, omit: bool, looks: int) -> Any:
    if isinstance(value, str):
        text = scrubber.scrub(value) if scrubber else value
        url = "@" in text and not shape.revealed and url_password(text)
        return masked(text, [url.span(1)]) if url else text
    if not isinstance(value, (dict, list)):
        return MARKER if scrubber and scrubber.is_number(value) else value
    if len(value) >= _LONG and looks and not shape.marks_any:
        if not _may_hold_secret(value, scrubber):
            return value
        looks -= 1
    if isinstance(value, list):
        if not (changes := _changes(value, shape, scrubber, omit, looks)):
            return value
        return [safe for i, item in enumerate(value) if (safe := changes.get(i, item)) is not _DROP]
    # A short secret turns up in base64 by chance, and a provider refuses a damaged image.
    if scrubber and is_image(value):
        rest = {key: item for key, item in value.items() if key not in _IMAGE_KEYS}
        if (safe := _redact(rest, shape, scrubber, omit, looks)) is not rest:
            value = {key: value[key] for key in _IMAGE_KEYS} | safe
        scrubber = None
    if changes := _changes(value, shape, scrubber, omit, looks):
        value = {key: safe for key, safe in (value | changes).items() if safe is not _DROP}
    return _scrub_keys(value, scrubber) if scrubber else value


def _changes(
    value: Any, shape: Shape, scrubber: Scrubber | None, omit: bool, looks: int
) -> dict[Any, Any]:
    """What takes the place of each member that is not to stay, by its key or index."""
    named, changes = isinstance(value, dict), {}
    header = header_in(value) if not named and len(value) == 2 else ""
    key: Any
    for key, item in value.items() if named else enumerate(value):
        inner = BLANK if shape.blank else shape.field(key) if named else shape.item(key)
        if named:
            name = name_of(key, value) if key in VALUE_KEYS else key
        else:
            name = header if key else ""
        if omit and inner.omitted:
            changes[key] = _DROP
        elif (inner.secret or (name and is_credential(name))) and is_hidden(name, item, inner):
            if item != MARKER:
                changes[key] = MARKER
        elif (scrubber or "@" in item) if isinstance(item, str) else isinstance(item, (dict, list)):
            safe = _redact(item, inner, scrubber, omit, looks)
            if safe is not item:
                changes[key] = safe
        elif scrubber and scrubber.numbers and scrubber.is_number(item):
            changes[key] = MARKER
    return changes


def _may_hold_secret(value: Any, scrubber: Scrubber | None) -> bool:
    for level in levels(value):
        keys = set(chain.from_iterable(level.dicts))
        names = set(keys)
        for key in () if keys.isdisjoint(VALUE_KEYS) else keys.intersection(NAME_KEYS):
            names.update(n for n in map(dict.get, level.dicts, repeat(key)) if isinstance(n, str))
        if texts := level.only(str):
            firsts = {each[0] for each in level.lists if len(each) == 2 and type(each[0]) is str}
            joined = "\n".join(texts)
            if any(map(is_header, firsts)) or ("@" in joined and URL_PASSWORD.search(joined)):
                return True
        if any(map(is_credential, names)):
            return True
        if scrubber and scrubber.finds_any([*keys, *texts]):
            return True
        if scrubber and scrubber.numbers and any(map(scrubber.is_number, level.members)):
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
    if shape.secret or type(secret) in (int, float):
        yield from leaves(secret)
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
