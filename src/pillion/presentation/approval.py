"""A call's input as a person must see it before allowing the call."""

from __future__ import annotations

import json
import re
from typing import Any

from pillion.operations.credentials import name_of, url_password
from pillion.presentation.redaction import (
    MARKER,
    decode,
    is_hidden,
    item_names,
    looks_encoded,
    scrub,
    secrets_in,
)
from pillion.presentation.shapes import Schema, Shape, shape_of

_NOT_PLAIN = re.compile(r"[^\n -~]")
_INERT = re.compile(r"[\w%.~!*+=,-]+")  # with others, a "password" could hide a command or a host
_MAX_DECODED_DEPTH = 200


def approval_text(input: Any, schema: Schema | None = None) -> str:
    """One `name: value` entry for each argument, with secrets masked and all else in full.

    Only secret fields are masked. If their values were also replaced elsewhere, a model could
    hide any part of a command by passing that part as a token too.
    """
    masked = _mask("", input, shape_of(schema), 0)
    if not isinstance(masked, dict):
        return _visible(_json(masked))
    return _visible("\n".join(_entry(key, value) for key, value in masked.items()))


def _mask(name: str, value: Any, shape: Shape, depth: int) -> Any:
    if is_hidden(name, value, shape):
        return MARKER
    if looks_encoded(value) and not shape.textual:
        if not shape.structured:
            return scrub(value, secrets_in(value))
        if depth > _MAX_DECODED_DEPTH or (value := decode(value)) is None:
            return MARKER  # there is no telling which part of it is the secret
    if isinstance(value, dict):
        fields = {}
        for key, item in value.items():
            fields[key] = _mask(name_of(key, value), item, shape.field(key), depth + 1)
        return fields
    if isinstance(value, list):
        items = []
        for index, (item, header) in enumerate(zip(value, item_names(value), strict=False)):
            items.append(_mask(header, item, shape.item(index), depth + 1))
        return items
    url = url_password(value) if isinstance(value, str) else None
    if url and _INERT.fullmatch(url[1]):
        return value[: url.start(1)] + MARKER + value[url.end(1) :]
    return value


def _entry(key: str, value: Any) -> str:
    name = key if re.fullmatch(r"[\w.-]+", key) else _json(key)
    if isinstance(value, str) and "\n" in value:
        # The margin keeps a line of the text from passing for another argument.
        return f"{name}:\n  │ " + value.replace("\n", "\n  │ ")
    if isinstance(value, str) and value and value == value.strip():
        return f"{name}: {value}"
    return f"{name}: " + _json(value).replace("\n", "\n  ")


def _json(value: Any) -> str:
    line = json.dumps(value, ensure_ascii=False)
    # Indenting something huge would multiply its size, and help nobody to read it.
    return json.dumps(value, ensure_ascii=False, indent=2) if 60 < len(line) < 65536 else line


def _visible(text: str) -> str:
    return _NOT_PLAIN.sub(lambda m: m[0] if m[0].isprintable() else ascii(m[0])[1:-1], text)
