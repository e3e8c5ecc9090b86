"""The bounded record of an output that is stored for people, and its strict parser."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain, islice
from typing import Any

from pydantic_core import to_json

from pillion.presentation.blocks import own_content, without_image_data
from pillion.presentation.excerpt import excerpt, measured
from pillion.presentation.redaction import MARKER, is_credential, scrub_error
from pillion.presentation.text import ELLIPSIS, byte_size, clean, clip, strip_ansi

SCHEMA = "vehicle.tool-details/v1"

MAX_BYTES = 32768
MAX_ENTRIES = 50
MAX_COLUMNS = 8
MAX_VALUE_BYTES = 256
MAX_TEXT_BYTES = 8192

View = dict[str, Any]


def project(output: Any) -> dict[str, Any]:
    """The `presentation` record of an output, which must have been through `redact`."""
    view = _view(output)
    record = {"schema": SCHEMA, "view": view}
    # Entries are all that can overflow: escaped as JSON, a cleaned text is half the bound at most.
    while (excess := len(to_json(record)) - MAX_BYTES) > 0:
        counted = view[_COUNTED[view["kind"]]]
        entries = counted or view["fields"]
        while entries and excess > 0:
            excess -= len(to_json(entries.pop())) + 1
        view["completeness"] = _counts(view["completeness"]["total"], len(counted))
    return record


def project_progress(value: Any) -> dict[str, Any]:
    """The `presentation` record of a progress update, such as `{current, total, message}`."""
    fields = value if isinstance(value, dict) else {}
    amounts = {
        name: amount
        for name, keys in (("value", ("current", "value")), ("max", ("total", "max")))
        for amount in islice(filter(_is_number, map(fields.get, keys)), 1)
    }
    said = [key for key, item in fields.items() if item is not None and item != ""]
    if isinstance(message := fields.get("message") or fields.get("text") or value, str):
        text = message
    elif fields is value and len(said) == len(amounts):
        text = "/".join(map(str, amounts.values())) if "value" in amounts else ""
    else:
        text = "" if value is None else excerpt(value, MAX_VALUE_BYTES, indent=None)
    text = scrub_error(_text(text, MAX_TEXT_BYTES))  # it too may quote a URL or a command
    view = {"kind": "progress", "text": _text(text), **amounts, "completeness": _counts(1, 1)}
    return {"schema": SCHEMA, "view": view}


def parse(presentation: Any) -> View | None:
    """The view in a stored record, or None if it is malformed, out of bounds or a newer kind."""
    if not _has_keys(presentation, "schema", "view") or presentation["schema"] != SCHEMA:
        return None
    view = presentation["view"]
    try:
        return view if _is_view(view) and len(to_json(presentation)) <= MAX_BYTES else None
    except ValueError:  # a lone surrogate
        return None


# Projecting

_COUNTED = {"table": "rows", "list": "items", "narrative": "fields", "fields": "fields"}


def _view(output: Any) -> View:
    if isinstance(output, str):
        return _narrative(output, {})
    if isinstance(output, list):
        return _array(output, {}) or _json(output)
    if not isinstance(output, dict):
        return _json(output)
    output = without_image_data(output)
    blocks = own_content(output)
    nested = [key for key, value in output.items() if isinstance(value, (dict, list))]
    scalars = dict(output) if nested else output
    for key in nested:
        del scalars[key]
    if blocks:
        nested.remove("content")
    if len(nested) == 1 and isinstance(array := output[nested[0]], list) and array:
        return _array(array, scalars) or _json(output)
    if nested:
        return _json(output)
    if blocks:
        texts = (b["text"] if b["type"] == "text" else f"[{b['mimeType']}]" for b in blocks)
        return _narrative("\n".join(texts), scalars)
    return {"kind": "fields", **_counted_fields(scalars)}


def _array(array: list[Any], scalars: dict[str, Any]) -> View | None:
    if not array:
        return {"kind": "empty", "completeness": _counts(0, 0)}
    types = set(map(type, array))
    shown = array[:MAX_ENTRIES]
    view: View
    if types == {dict}:
        names = _columns(array)
        columns = names[:MAX_COLUMNS]
        view = {
            "kind": "table",
            "columns": [_text(name) for name in columns],
            "rows": [
                [_cell(row.get(n)) for n in columns] for row in map(without_image_data, shown)
            ],
            "columnsOmitted": len(names) - len(columns),
        }
    elif types == {str}:
        view = {"kind": "list", "items": [_text(item) for item in shown]}
    else:
        return None
    view["fields"] = _counted_fields(scalars)["fields"]
    view["completeness"] = _counts(len(array), len(shown))
    return view


def _columns(rows: list[dict[str, Any]]) -> list[str]:
    names = dict.fromkeys(chain.from_iterable(rows))
    names.pop("content", None)
    if suspects := set(filter(is_credential, names)):
        redacted: set[str] = set()
        revealed: set[str] = set()
        for row in rows:
            for name in suspects.intersection(row):
                if row[name] not in (None, ""):
                    (redacted if row[name] == MARKER else revealed).add(name)
        for name in redacted - revealed:
            del names[name]
    return list(names)


def _narrative(text: str, scalars: dict[str, Any]) -> View:
    return {"kind": "narrative", "text": _text(text, MAX_TEXT_BYTES), **_counted_fields(scalars)}


def _counted_fields(scalars: dict[str, Any]) -> View:
    keys = [key for key, value in scalars.items() if value != MARKER or not is_credential(key)]
    fields = [{"label": _text(key), "value": _cell(scalars[key])} for key in keys[:MAX_ENTRIES]]
    return {"fields": fields, "completeness": _counts(len(keys), len(fields))}


def _json(output: Any) -> View:
    start, total = measured(output, MAX_TEXT_BYTES, images=False)
    preview = clip(start, MAX_TEXT_BYTES)
    returned = total if total <= MAX_TEXT_BYTES else byte_size(preview.removesuffix(ELLIPSIS))
    return {"kind": "json", "preview": clean(preview), "completeness": _counts(total, returned)}


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, (dict, list)):
        return clean(clip(excerpt(value, MAX_VALUE_BYTES), MAX_VALUE_BYTES))
    return "none" if value is None else clip(to_json(value).decode(), MAX_VALUE_BYTES)


def _text(text: str, max_bytes: int = MAX_VALUE_BYTES) -> str:
    if len(text) > max_bytes:
        # Cleaning only shortens, so the start is nearly always enough.
        text = strip_ansi(text)
        if len(start := clean(text[: 2 * max_bytes])) > max_bytes:
            return clip(start, max_bytes)
    return clip(clean(text), max_bytes)


def _counts(total: int, returned: int) -> dict[str, int]:
    return {"total": total, "returned": returned, "omitted": total - returned}


# Parsing


def _is_view(view: Any) -> bool:
    kind = view.get("kind") if isinstance(view, dict) else None
    if not isinstance(kind, str) or kind not in _KEYS:
        return False
    optional = [key for key in ("value", "max") if kind == "progress" and key in view]
    if not _has_keys(view, "kind", "completeness", *_KEYS[kind], *optional):
        return False
    if not all(check(view[key]) for key, check in _KEYS[kind].items()):
        return False
    counts = view["completeness"]
    return (
        all(_is_number(view[key]) for key in optional)
        and all(len(row) == len(view["columns"]) for row in view.get("rows", ()))
        and _has_keys(counts, "total", "returned", "omitted")
        and all(map(_is_count, counts.values()))
        and counts["total"] == counts["returned"] + counts["omitted"]
        and (kind not in _COUNTED or counts["returned"] == len(view[_COUNTED[kind]]))
    )


def _has_keys(value: Any, *keys: str) -> bool:
    return isinstance(value, dict) and value.keys() == set(keys)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e308


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**53


def _is_value(value: Any, max_bytes: int = MAX_VALUE_BYTES) -> bool:
    return isinstance(value, str) and byte_size(value) <= max_bytes


def _is_text(value: Any) -> bool:
    return _is_value(value, MAX_TEXT_BYTES)


def _is_field(value: Any) -> bool:
    return _has_keys(value, "label", "value") and all(map(_is_value, value.values()))


def _list_of(check: Callable[[Any], bool], most: int = MAX_ENTRIES) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and len(value) <= most and all(map(check, value))


_is_row = _list_of(_is_value, MAX_COLUMNS)
_are_fields = _list_of(_is_field)

_KEYS: dict[str, dict[str, Callable[[Any], bool]]] = {
    "empty": {},
    "table": {
        "columns": _is_row,
        "rows": _list_of(_is_row),
        "fields": _are_fields,
        "columnsOmitted": _is_count,
    },
    "list": {"items": _list_of(_is_value), "fields": _are_fields},
    "narrative": {"text": _is_text, "fields": _are_fields},
    "fields": {"fields": _are_fields},
    "json": {"preview": _is_text},
    "progress": {"text": _is_value},
}
