"""JSON to and from providers. They refuse a lone surrogate, and so does every store."""

from __future__ import annotations

import json
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from pillion.operations.values import well_formed

Json = dict[str, Any]


def encode(value: Any) -> bytes:
    try:
        return to_json(value, inf_nan_mode="null")
    except (PydanticSerializationError, UnicodeEncodeError):
        return well_formed(json.dumps(value, ensure_ascii=False)).encode()


def decode(data: bytes) -> Any:
    """Parse JSON. Surrogates are kept, since the next event may hold a pair's other half."""
    try:
        return from_json(data)
    except ValueError:
        return json.loads(data.decode(errors="replace"))


def decode_arguments(text: str) -> Json:
    """A call's arguments. Raises `ValueError`, which quotes none of them."""
    if not text.strip():
        return {}
    try:
        value = from_json(text, allow_inf_nan=False)
        # A number such as 1e999 reads as infinity, which no file or wire can carry.
        from_json(to_json(value), allow_inf_nan=False)
    except ValueError:
        try:
            # Models put raw line breaks and half an emoji in strings. The meaning is still clear.
            lenient = json.dumps(json.loads(text, strict=False), ensure_ascii=False)
        except RecursionError:
            raise ValueError("they are nested too deeply") from None
        value = from_json(well_formed(lenient), allow_inf_nan=False)
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise ValueError("they are JSON of another type")
    return value
