"""A type's validator and its JSON Schema. Every tool pays for these at start-up."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Literal

from pydantic import ConfigDict, PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaValidator

from pillion.operations.descriptor import Json

Mode = Literal["validation", "serialization"]

_COLLECTIONS = ("list", "tuple", "set", "frozenset", "dict")


def adapt(kind: Any, mode: Mode, namespace: Json | None = None) -> tuple[TypeAdapter[Any], Json]:
    """`namespace` resolves forward references."""
    try:
        adapter = _build(kind, namespace or {})
    except PydanticUserError as error:
        if error.code != "typed-dict-version":
            raise
        from pillion.operations import typed_dicts

        with typed_dicts.admitted():
            adapter = _build(kind, namespace or {})
    return adapter, adapter.json_schema(mode=mode, schema_generator=_SchemaWriter)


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
    return SchemaValidator(_failing_fast(adapter.core_schema), _use_prebuilt=False)


def _failing_fast(node: Any) -> Any:
    if type(node) in (list, tuple):
        return type(node)(map(_failing_fast, node))
    if type(node) is not dict:
        return node
    kind = node.get("type")
    data = ("default", "expected", "metadata") if type(kind) is str else ()
    out = {key: value if key in data else _failing_fast(value) for key, value in node.items()}
    return out | {"fail_fast": True} if kind in _COLLECTIONS else out
