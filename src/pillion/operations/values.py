"""Python values as JSON: models, secrets, images, data frames and numpy values."""

from __future__ import annotations

import base64
import functools
import json
import re
import sys
from collections import deque
from collections.abc import ItemsView, Iterator, KeysView, Mapping, Set, ValuesView
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, Literal

from pydantic_core import PydanticSerializationError, SchemaSerializer

from pillion.errors import UsageError

PRESENTATION = "x-vehicle-presentation"
DATA_LIBRARIES = ("numpy", "pandas", "polars", "pyarrow")
USED_UP = "it holds an iterator, where a list is needed"
"""Why a value that takes a second pass cannot be written."""

_ANYTHING = SchemaSerializer({"type": "any"})
ARRAYS = (list, tuple, deque, set, frozenset)
_VIEWS = (KeysView, ValuesView, ItemsView)
_SURROGATE = re.compile("[\ud800-\udfff]")
MASK = "**********"  # how pydantic writes a secret
_MASK_JSON, _STAR = b'"**********"', ord("*")
_NOT_A_TIME = b'"0001-01-01T00:00:00"'  # and how it writes pandas' NaT


@dataclass(frozen=True)
class Shown:
    """A marker for `Annotated`, which says how a field appears."""

    how: str

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Any:
        return {**handler(schema), PRESENTATION: self.how}


Omit = Shown("omit")
"""Leave this field out of rows and stored details. The model still reads it."""
Summarize = Shown("summarize")
"""Draw only this argument's size."""
Stream = Shown("stream")
"""Draw this argument's last lines while the model writes it, then only its size."""
Reveal = Shown("reveal")
"""This field is no secret, though its name looks like one."""


class Image:
    """A picture for the model. Return it alone, or in a list with strings and other images."""

    _KINDS = (("png", b"\x89PNG"), ("jpeg", b"\xff\xd8\xff"), ("gif", b"GIF8"), ("webp", b"RIFF"))

    def __init__(self, source: bytes | str | Path) -> None:
        self.data = source if isinstance(source, bytes) else Path(source).read_bytes()
        # A provider that meets a mislabelled image refuses every later request of the session.
        kind = next((kind for kind, magic in self._KINDS if self.data.startswith(magic)), None)
        if kind is None:
            raise UsageError("An image must be PNG, JPEG, GIF or WebP. Convert it first.")
        self.mime_type = f"image/{kind}"


_MAY_HOLD_IMAGES = (Image, list, tuple)


def image_blocks(value: object) -> dict[str, Any] | None:
    """An output that holds images, as the content blocks that carry them; else None."""
    if not isinstance(value, _MAY_HOLD_IMAGES):
        return None
    parts: Any = [value] if isinstance(value, Image) else value
    if not all(isinstance(part, Image | str) for part in parts):
        return None
    if all(isinstance(part, str) for part in parts):
        return None
    return {"content": [_block(part) for part in parts]}


def _block(part: Image | str) -> dict[str, str]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    data = base64.b64encode(part.data).decode()
    return {"type": "image", "data": data, "mimeType": part.mime_type}


class NotJson(ValueError):
    """Says which field has no JSON form, and why."""


def well_formed(text: str) -> str:
    """Replace lone surrogates, which no provider accepts."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def encode(
    value: object,
    serializer: SchemaSerializer | None = None,
    secrets: set[str] | None = None,
    *,
    strict: bool = False,
) -> bytes:
    """Compact JSON with secrets' true values, which are also added to `secrets`. NaN is null.

    If `strict`, a value that is not quite what `serializer` expects raises pydantic's error.
    """
    serializer, secrets = serializer or _ANYTHING, set() if secrets is None else secrets
    strictness: Literal["error", "none"] = "error" if strict else "none"
    try:
        data = serializer.to_json(value, by_alias=True, fallback=_convert, warnings=strictness)
    except PydanticSerializationError:
        if strict:
            raise
        return _encode_slowly(value, serializer, secrets)
    # The first test of each pair costs far less than a search of a large result.
    if (_STAR in data and _MASK_JSON in data) or ("pandas" in sys.modules and _NOT_A_TIME in data):
        return _encode_slowly(value, serializer, secrets)
    return data


def _encode_slowly(value: object, serializer: SchemaSerializer, secrets: set[str]) -> bytes:
    dump = functools.partial(serializer.to_python, by_alias=True, warnings=False)
    try:
        try:
            objects = dump(value, fallback=_convert_if_known)
        except TypeError:  # a set's members have become dicts
            objects = value
        try:
            data = dump(value, mode="json", fallback=_convert)
        except (ValueError, TypeError):
            data = _piecewise(objects, ())
        text = json.dumps(
            _unmask(data, objects, secrets), ensure_ascii=False, separators=(",", ":")
        )
    except NotJson:
        raise
    except (ValueError, RecursionError):
        raise NotJson("it contains itself, or is nested too deeply") from None
    return well_formed(text).encode()


def _piecewise(value: Any, path: tuple[str, ...]) -> Any:
    """Convert one leaf at a time, so that the one at fault can be named."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {str(key): _piecewise(item, (*path, str(key))) for key, item in value.items()}
    if isinstance(value, ARRAYS):
        return [_piecewise(item, (*path, str(index))) for index, item in enumerate(value)]
    if isinstance(value, Path) or _is_missing(value):
        return str(value)
    try:
        return _ANYTHING.to_python(value, mode="json", fallback=_convert)
    except (ValueError, TypeError):
        kind = "binary data" if isinstance(value, bytes) else type(value).__name__
        hint = " here; return it alone or in a list with text" if isinstance(value, Image) else ""
        raise NotJson(f"{'.'.join(path) or 'the value'}: {kind} has no JSON form{hint}") from None


def _unmask(data: Any, objects: Any, secrets: set[str]) -> Any:
    """Put back what pydantic's JSON hides, from the same tree of Python objects."""
    if data == MASK and hasattr(objects, "get_secret_value"):
        secret = json.loads(encode(objects.get_secret_value()))
        secrets.update(leaves(secret))  # pydantic's `Secret` may hold any value
        return secret
    if _is_missing(objects) or (isinstance(data, float) and data - data != 0):
        return None
    if isinstance(data, dict) and isinstance(objects, dict) and len(data) == len(objects):
        pairs = zip(data.items(), objects.values(), strict=True)
        return {key: _unmask(item, source, secrets) for (key, item), source in pairs}
    if isinstance(data, dict) and isinstance(objects, dict) and MASK in data:
        raise NotJson("it has secrets as keys, which would become one")
    if isinstance(objects, Iterator):
        raise NotJson(USED_UP)
    if isinstance(objects, Set) and isinstance(data, list) and MASK in data:  # in its own order
        data = [_ANYTHING.to_python(item, mode="json", fallback=_convert) for item in objects]
    if isinstance(data, list) and isinstance(objects, ARRAYS) and len(data) == len(objects):
        return [_unmask(item, source, secrets) for item, source in zip(data, objects, strict=True)]
    return data


def leaves(data: Any) -> Iterator[str]:
    """The strings and numbers in JSON data, as text."""
    pending = [data]
    while pending:
        if isinstance(item := pending.pop(), (dict, list)):
            pending += item.values() if isinstance(item, dict) else item
        elif type(item) in (str, int, float):
            yield str(item)


def _is_missing(value: object) -> bool:
    return type(value).__name__ in ("NAType", "NaTType")


def library_of(kind: type) -> str | None:
    """The data library that a class comes from. None of them is ever imported here."""
    roots = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((root for root in roots if root in DATA_LIBRARIES), None)


def _convert_if_known(value: Any) -> Any:
    known = isinstance(value, (Mapping, *_VIEWS)) or library_of(type(value))
    return _convert(value) if known else value


def _convert(value: Any) -> Any:
    match library_of(type(value)):
        case "numpy" if hasattr(value, "tolist"):
            if names := value.dtype.names:  # records, as `DataFrame.to_records` gives them
                return list(value) if value.ndim else {name: value[name] for name in names}
            if value.dtype.kind in "mM":  # at nanosecond precision, `tolist` gives bare integers
                value = value.astype(f"{value.dtype.kind}8[us]")
            return value.tolist()
        case "pandas":
            return _from_pandas(value)
        case "polars" | "pyarrow":
            if hasattr(value, "rename_columns"):  # Arrow's may share a name
                value = value.rename_columns(_distinct(value.schema.names))
            for method in ("to_dicts", "to_pylist", "to_list", "as_py"):
                if hasattr(value, method):
                    return getattr(value, method)()
    if isinstance(value, Mapping):  # such as a response's headers
        return dict(value)
    if isinstance(value, _VIEWS):
        return list(value)
    if isinstance(value, PurePath) or _is_column_type(value):
        return str(value)
    raise TypeError(type(value).__name__)


def _is_column_type(value: object) -> bool:
    named = any(base.__name__ in ("dtype", "DataType") for base in type(value).__mro__)
    return named and library_of(type(value)) is not None


def _from_pandas(value: Any) -> Any:
    if _is_missing(value):
        return None
    if not hasattr(value, "notna"):
        return value.tolist() if hasattr(value, "tolist") else str(value)
    index = getattr(value, "index", None)
    # An unnamed index of integers only numbers the rows; any other holds data.
    if index is not None and (any(index.names) or index.dtype.kind not in "iu"):
        frame = value if value.ndim == 2 else value.to_frame(value.name or "value")
        value = frame.reset_index(allow_duplicates=True)
    cells = value.astype(object).where(value.notna(), None)
    if value.ndim == 1:
        return cells.tolist()
    names = _distinct(
        [" ".join(map(str, c)).strip() if isinstance(c, tuple) else str(c) for c in value.columns]
    )
    return [dict(zip(names, row, strict=True)) for row in cells.to_numpy().tolist()]


def _distinct(columns: list[str]) -> list[str]:
    """A repeated name gets its position added, and never becomes that of a later column."""
    given = set(columns)
    names: dict[str, None] = {}
    for position, column in enumerate(columns, 1):
        name = column
        while name in names or (name != column and name in given):
            name += f"_{position}"
        names[name] = None
    return list(names)
