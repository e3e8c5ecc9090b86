"""A return annotation: the schema that it advertises, and a value as JSON that fits that."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Generator, Iterable, Iterator
from typing import Annotated, Any

from pydantic_core import SchemaSerializer, ValidationError, from_json

from pillion.errors import Failure
from pillion.operations.adapters import build, rewritten, schema_of
from pillion.operations.arguments import bounded, issues_of
from pillion.operations.descriptor import Json
from pillion.operations.extent import MAX_DEPTH, too_deep
from pillion.operations.named_tuples import as_objects, holds_any
from pillion.operations.values import Image, NotJson, encode, image_blocks, library_of

_OPEN = ("any", "definition-ref", "function-plain", "function-wrap", "is-instance", "json")
_MISMATCH = "does not match its declared type"


class Output:
    def __init__(self, hint: Any, namespace: Json) -> None:
        if typing.get_origin(hint) in (Iterable, Iterator, Generator):
            hint = list[(*typing.get_args(hint), Any)[0]]  # type: ignore[misc]
        adapter = build(Any if _is_opaque(hint) else hint, namespace)
        kinds: set[str] = set()
        self._core = rewritten(adapter.core_schema, lambda node: as_objects(_noted(node, kinds)))
        self._declares_names = "named-tuple" in kinds
        self._open = not kinds.isdisjoint(_OPEN)
        """Whether the type lets a value have any shape. If not, its JSON needs no search."""
        self._validator = adapter.validator
        self._serializer = self._naming if self._declares_names else adapter.serializer
        self.schema = schema_of(self._core if self._declares_names else adapter.core_schema)
        self._takes_lists = self.schema.get("type") != "object"

    def dump(self, value: object, secrets: set[str]) -> bytes:
        """The true values of its secrets are added to `secrets`."""
        if self._open and (blocks := image_blocks(value)):
            return encode(blocks)
        try:
            if self._takes_lists and isinstance(value, Iterator):  # it can be read only once
                value = list(value)
            try:
                value = self._validator.validate_python(value)
            except ValidationError:  # numpy values and data frames may yet fit, once plain
                value = self._validator.validate_python(from_json(encode(value, None, secrets)))
            data = encode(value, self._serializer, secrets, self._confirm)
            # Most results have no array but the outermost, and need no search.
            return self._searched(value, data, secrets) if self._open else data
        except NotJson as error:
            raise invalid_output(f"is not JSON ({error})") from None
        except ValidationError as error:
            raise invalid_output(_MISMATCH, issues_of(error)) from None

    def _searched(self, value: object, data: bytes, secrets: set[str]) -> bytes:
        """For named tuples that the type does not declare, and for nesting that is too deep."""
        check_depth(data)
        nested = data.find(b"[", type(value) is list) >= 0  # most have no array but the outermost
        if nested and not self._declares_names and holds_any(value):
            return encode(value, self._naming, secrets, self._confirm)
        return data

    @functools.cached_property
    def _naming(self) -> SchemaSerializer:
        """Slower where the type says `Any`, so only for results that need it."""
        return SchemaSerializer(self._core, _use_prebuilt=False)

    def _confirm(self, data: bytes) -> None:
        """pydantic takes an instance of a class on trust, and at most warns as it writes one."""
        import jsonschema_rs

        errors = jsonschema_rs.iter_errors(
            self.schema, from_json(data), mask="The value", validate_formats=False
        )
        found = bounded((e.instance_path, e.message) for e in errors if e.instance is not None)
        if found["issues"]:
            raise invalid_output(_MISMATCH, found)


def _noted(node: Json, kinds: set[str]) -> Json:
    extras = node.get("extra_behavior") or node.get("config", {}).get("extra_fields_behavior")
    kinds.add("any" if extras == "allow" else node["type"])
    return node


def output_of(hint: Any, namespace: Json) -> Output:
    """Many tools return the same type, and share what is built for it."""
    try:
        built = _built_for(hint, repr(hint))  # equal unions may differ in their order
    except TypeError:  # it cannot be hashed
        built = []
    if not built:
        built.append(Output(hint, namespace))
    return built[0]


@functools.lru_cache(maxsize=256)
def _built_for(*key: object) -> list[Output]:
    return []


def check_depth(data: bytes) -> None:
    if too_deep(data):
        raise invalid_output(f"is nested more than {MAX_DEPTH} deep")


def invalid_output(fault: str, details: Json | None = None) -> Failure:
    message = f"The tool ran, but its result {fault}."
    return Failure("invalid-output", message, category="internal", details=details)


def _is_opaque(hint: Any) -> bool:
    """Whether a return type involves an image or a data library, and so has no useful schema."""
    origin = typing.get_origin(hint) or hint
    origin = getattr(origin, "__value__", origin)  # a `type` alias, such as numpy's NDArray
    origin = typing.get_origin(origin) or origin
    if inspect.isclass(origin) and (origin is Image or library_of(origin)):
        return True
    arguments = typing.get_args(hint)
    return any(map(_is_opaque, arguments[:1] if origin is Annotated else arguments))
