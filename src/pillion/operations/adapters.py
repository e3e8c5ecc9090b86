"""A type's validator and its JSON Schema. Every tool pays for these at start-up."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, Literal

from pydantic import ConfigDict, PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaValidator

from pillion.operations.descriptor import Json

Mode = Literal["validation", "serialization"]

_COLLECTIONS = ("list", "tuple", "set", "frozenset", "dict")


def adapt(kind: Any, mode: Mode, namespace: Json | None = None) -> tuple[TypeAdapter[Any], Json]:
    adapter = build(kind, namespace or {})
    return adapter, schema_of(adapter.core_schema, mode)


def schema_of(core_schema: Any, mode: Mode = "serialization") -> Json:
    return _SchemaWriter().generate(core_schema, mode)


def build(kind: Any, namespace: Json) -> TypeAdapter[Any]:
    """`namespace` resolves forward references."""
    try:
        return _build(kind, namespace)
    except PydanticUserError as error:
        if error.code != "typed-dict-version":
            raise
    from pillion.operations import typed_dicts

    with typed_dicts.admitted():
        return _build(kind, namespace)


def _build(kind: Any, namespace: Json) -> TypeAdapter[Any]:
    config = ConfigDict(defer_build=True) if inspect.isfunction(kind) else None
    adapter: TypeAdapter[Any] = TypeAdapter(kind, config=config)
    adapter.rebuild(_types_namespace=namespace)
    return adapter


class _SchemaWriter(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value

    def default_schema(self, schema: Any) -> Any:
        # A default that is a secret must not be advertised, not even by its mask.
        if hasattr(schema.get("default"), "get_secret_value"):
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)

    def encode_default(self, dft: Any) -> Any:
        """pydantic would build an adapter for each."""
        plain = dft is None or type(dft) in (bool, int) or (type(dft) is str and dft.isascii())
        return dft if plain else super().encode_default(dft)

    def build_schema_type_to_method(self) -> Any:
        """pydantic would work these out for each schema."""
        return {kind: getattr(self, name) for kind, name in _methods().items()}


@functools.cache
def _methods() -> dict[str, str]:
    found = GenerateJsonSchema().build_schema_type_to_method()
    return {kind: method.__name__ for kind, method in found.items()}


def impatient(adapter: TypeAdapter[Any]) -> SchemaValidator:
    """A validator that stops at each collection's first error."""
    # Otherwise each model would bring its own, patient validator. No public option says that.
    return SchemaValidator(rewritten(adapter.core_schema, _failing_fast), _use_prebuilt=False)


def _failing_fast(node: Json) -> Json:
    return node | {"fail_fast": True} if node["type"] in _COLLECTIONS else node


def nodes_in(schema: Any) -> list[Json]:
    """Each schema in a core schema, serializers included."""
    found: list[Json] = []

    def note(node: Json) -> Json:
        found.append(node)
        return node

    rewritten(schema, note)
    return found


def rewritten(node: Any, change: Callable[[Json], Json]) -> Any:
    """A copy of a core schema, with each schema in it passed through `change`, innermost first."""
    if type(node) in (list, tuple):
        return type(node)(rewritten(each, change) for each in node)
    if type(node) is not dict:
        return node
    is_schema = type(node.get("type")) is str
    data = ("default", "expected", "metadata") if is_schema else ()
    out = {key: item if key in data else rewritten(item, change) for key, item in node.items()}
    return change(out) if is_schema else out
