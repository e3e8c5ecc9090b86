"""What a call row may show of the arguments that a model sent, valid or not."""

from __future__ import annotations

from typing import Any

from pillion.operations.credentials import may_become_credential
from pillion.presentation.redaction import (
    decode,
    is_credential,
    is_hidden,
    looks_encoded,
    secrets_in,
)
from pillion.presentation.scrubbing import Scrubber
from pillion.presentation.shapes import Schema, Shape, shape_of
from pillion.presentation.text import strip_ansi

# A row has room for far less than this.
_MAX_DEPTH = 32
_ENDS = 32


class Summary(str):
    """Stands for a value that is not shown."""


class Arguments:
    """`shown` is the arguments without secrets; `streams` has the text of each streamed field."""

    def __init__(self, args: Any, schema: Schema | None, streaming: bool) -> None:
        self._streaming = streaming
        self._scrubber = Scrubber(secrets_in(args, schema))
        self.streams: dict[str, str] = {}
        shape = shape_of(schema)
        decoded = decode(args, partial=True) if looks_encoded(args) else args
        self.shown: dict[str, Any] | Summary = {}
        if isinstance(decoded, dict):
            self.shown = {} if shape.secret or shape.omitted else self._fields(decoded, shape, ())
        elif args:  # with no names to go by, any of it may be a secret
            self.shown = _summary(args)

    def _value(self, value: Any, shape: Shape, path: tuple[str, ...]) -> Any:
        if shape.streamed and isinstance(value, str):
            self.streams[".".join(path)] = self._scrubber.scrub(value)
        if shape.summarized or len(path) > _MAX_DEPTH:
            return _summary(value)
        if isinstance(value, str):
            wants_structure = shape.structured and not shape.textual
            if not wants_structure and not (
                looks_encoded(value) and (shape.structured or secrets_in(value))
            ):
                return strip_ansi(self._scrubber.scrub(value))
            # Scrubbed first: a quote within a secret would split it into pieces that match nothing.
            text, value = value, decode(self._scrubber.scrub(value), partial=True)
            if not value or not isinstance(value, (dict, list)):
                return _summary(text)
        if isinstance(value, dict):
            return self._fields(value, shape, path)
        if isinstance(value, list):
            return [
                self._value(value[index], inner, (*path, str(index)))
                for index in _ends(len(value))
                if not (inner := shape.item(index)).secret and not inner.omitted
            ]
        return value

    def _fields(self, value: dict[str, Any], shape: Shape, path: tuple[str, ...]) -> dict[str, Any]:
        keys = list(value)
        if self._streaming and keys and _may_become_secret(keys[-1], shape):
            keys.pop()
        shown = {}
        for key in (keys[index] for index in _ends(len(keys))):
            item, inner, name = value[key], shape.field(key), self._scrubber.scrub(key)
            if inner.secret or inner.omitted or is_hidden(key, item, inner):
                continue
            if is_credential(key) and item in (None, ""):
                continue
            if inner.blank and key not in shape.properties and shape.has_secret_field:
                shown[name] = _summary(item)  # it may be the secret, under a wrong name
            else:
                shown[name] = self._value(item, inner, (*path, name))
        return shown


def _may_become_secret(start: str, shape: Shape) -> bool:
    if start in shape.properties:
        return False
    return may_become_credential(start) or any(key.startswith(start) for key in shape.properties)


def _ends(count: int) -> list[int]:
    """The first positions, which the row shows, and the last, where text may be streaming."""
    return [*range(min(count, _ENDS)), *range(max(_ENDS, count - _ENDS), count)]


def _summary(value: Any) -> Summary:
    if isinstance(value, str):
        return Summary(f"<{len(value)} chars>")
    if isinstance(value, (list, dict)):
        form = "[{} item{}]" if isinstance(value, list) else "{{{} field{}}}"
        return Summary(form.format(len(value), "" if len(value) == 1 else "s"))
    if value is None:
        return Summary("null")
    return Summary("<boolean>" if isinstance(value, bool) else "<number>")
