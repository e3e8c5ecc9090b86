"""A type's validator and its JSON Schema. Every tool pays for these at start-up."""

from __future__ import annotations

import functools
import inspect
import os
import re
from collections.abc import Callable
from typing import Any, Literal

from pydantic import ConfigDict, PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaValidator

from pillion.operations.credentials import URL_PASSWORD, is_secret_field, is_secret_variable
from pillion.operations.descriptor import Json
from pillion.operations.values import MASK, PRESENTATION

Mode = Literal["validation", "serialization"]

_COLLECTIONS = ("list", "tuple", "set", "frozenset", "dict")


def adapt(kind: Any, mode: Mode, namespace: Json | None = None) -> tuple[TypeAdapter[Any], Json]:
    adapter = build(kind, namespace or {})
    return adapter, schema_of(adapter.core_schema, mode)


def schema_of(core_schema: Any, mode: Mode = "serialization") -> Json:
    schema = (writer := _SchemaWriter()).generate(core_schema, mode)
    if writer.has_defaults:
        _drop_secret_defaults(schema)
    return schema


def _drop_secret_defaults(node: Any, name: str = "") -> None:
    """A schema goes to the model, and `api_key: str = os.environ["KEY"]` must not go with it."""
    if isinstance(node, list):
        for each in node:
            _drop_secret_defaults(each)
    elif isinstance(node, dict):
        if node.get("default") and node.get(PRESENTATION) != "reveal":
            members = (node, *node.get("anyOf", ()))
            marked = any(each.get("writeOnly") for each in members)
            listed = any(node["default"] in each.get("enum", ()) for each in members)
            if marked or (not listed and _holds_secret(name, node["default"])):
                del node["default"]
        for key, each in node.items():
            if key in ("properties", "$defs"):
                for field, inner in each.items():
                    _drop_secret_defaults(inner, field)
            elif key in ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf"):
                _drop_secret_defaults(each)


def _holds_secret(name: str, value: Any) -> bool:
    if is_secret_field(name, value):
        return True
    if isinstance(value, dict):
        return any(_holds_secret(key, item) for key, item in value.items())
    if isinstance(value, list):
        return any(_holds_secret("", item) for item in value)
    if not isinstance(value, str) or len(value) < 8:
        return False
    # As a whole word, since `POSTGRES_PASSWORD=postgres` is not what `postgresql://db` holds.
    held = (key for key, text in os.environ.items() if len(text) >= 8 and _has_word(value, text))
    return value == MASK or bool(URL_PASSWORD.search(value)) or any(map(is_secret_variable, held))


def _has_word(text: str, word: str) -> bool:
    return word in text and bool(re.search(rf"{re.escape(word)}(?![a-z]|://)", text))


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
    has_defaults = False

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value

    def json_or_python_schema(self, schema: Any) -> Any:
        """pydantic marks a `SecretStr`, but not a `Secret[...]`. Only its serializer tells."""
        writer = schema.get("serialization", {}).get("function")
        secret = getattr(writer, "__name__", None) == "_serialize_secret"
        return super().json_or_python_schema(schema) | ({"writeOnly": True} if secret else {})

    def encode_default(self, dft: Any) -> Any:
        """pydantic would build an adapter for each."""
        self.has_defaults = True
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
