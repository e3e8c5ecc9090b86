"""A return annotation: the schema that it advertises, and a value as JSON that fits that."""

from __future__ import annotations

import functools
import inspect
import math
import numbers
import sys
import typing
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Annotated, Any

from pydantic_core import (
    PydanticSerializationError,
    SchemaSerializer,
    SchemaValidator,
    ValidationError,
    core_schema,
    from_json,
)

from pillion.errors import Failure
from pillion.operations.adapters import build, nodes_in, rewritten, schema_of
from pillion.operations.arguments import bounded, issues_of
from pillion.operations.descriptor import Json
from pillion.operations.extent import MAX_DEPTH, read_items, too_deep
from pillion.operations.named_tuples import as_objects, holds_any, holds_iterator, naming
from pillion.operations.values import USED_UP, Image, NotJson, encode, image_blocks, library_of

_OPEN = {"any", "definition-ref", "function-plain", "function-wrap", "is-instance", "json"}
_TRUSTED = {"model", "dataclass", "function-after", "function-plain", "function-wrap"}
"""What validation takes on trust, such as the fields of an instance."""
_MISMATCH = "does not match its declared type"
_NO_MEMBER = "The value fits no member of its union"


class Output:
    def __init__(self, hint: Any, namespace: Json) -> None:
        self._iterates = typing.get_origin(hint) in (Iterable, Iterator, Generator)
        if self._iterates:
            hint = list[(*typing.get_args(hint), Any)[0]]  # type: ignore[misc]
        adapter = self._adapter = build(Any if _is_opaque(hint) else hint, namespace)
        nodes = nodes_in(adapter.core_schema)
        kinds = {"any" if _admits_more(node) else node["type"] for node in nodes}
        self._declares_names = "named-tuple" in kinds
        self._open = bool(kinds & _OPEN)
        """Whether the type lets a value have any shape. If not, its JSON needs no search."""
        self._confirms = bool(kinds & _TRUSTED) and not any(map(_is_undescribed, nodes))
        self._validator, self._serializer = adapter.validator, adapter.serializer
        self._has_ints = "int" in kinds
        core = adapter.core_schema
        if self._declares_names:
            core, self._serializer = rewritten(core, as_objects), self._naming
        self.schema = schema_of(core)
        self._takes_lists = self.schema.get("type") != "object"

    def dump(self, value: object, secrets: set[str]) -> bytes:
        """The true values of its secrets are added to `secrets`."""
        if self._takes_lists and isinstance(value, Iterator):  # it can be read only once
            value = read_items(value)
        elif self._iterates and isinstance(value, Mapping):
            value = list(value.keys())
        if self._open and (blocks := image_blocks(value)):
            return encode(blocks)
        validator = self._exact if self._has_ints and "numpy" in sys.modules else self._validator
        try:
            try:
                value = validator.validate_python(value)
            except ValidationError:  # numpy values and data frames may yet fit, once plain
                value = self._validator.validate_python(from_json(encode(value, None, secrets)))
            data = self._write(value, self._serializer, secrets)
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
            return self._write(value, self._naming, secrets)
        return data

    def _write(self, value: object, serializer: SchemaSerializer, secrets: set[str]) -> bytes:
        try:
            return encode(value, serializer, secrets, strict=self._confirms)
        except PydanticSerializationError:
            if holds_iterator(value):
                raise NotJson(USED_UP) from None
            self._confirm(data := encode(value, self._converting, secrets))
            return data

    @functools.cached_property
    def _exact(self) -> SchemaValidator:
        return SchemaValidator(rewritten(self._adapter.core_schema, _whole), _use_prebuilt=False)

    @functools.cached_property
    def _naming(self) -> SchemaSerializer:
        """Slower where the type says `Any`, so only for results that need it."""
        return naming(self._adapter.core_schema)

    @functools.cached_property
    def _converting(self) -> SchemaSerializer:
        return naming(rewritten(self._adapter.core_schema, _converted))

    @functools.cached_property
    def _judge(self) -> Any:
        import jsonschema_rs

        definitions = {name: _judged(each) for name, each in self.schema.get("$defs", {}).items()}
        schema = _judged(self.schema) | {"$defs": definitions}
        return jsonschema_rs.validator_for(schema, mask="The value", validate_formats=False)

    def _confirm(self, data: bytes) -> None:
        """pydantic takes an instance of a class on trust, and at most warns as it writes one."""
        errors = self._judge.iter_errors(from_json(data))
        found = bounded(
            (e.instance_path, _NO_MEMBER if e.schema_path[-1:] == ["not"] else e.message)
            for e in errors
        )
        if found["issues"]:
            raise invalid_output(_MISMATCH, found)


def _judged(schema: Any) -> Any:
    """A schema that takes null anywhere, and does not ask why a union's members fail.

    Their reasons, and those of the unions within them, double with each level.
    """
    if not isinstance(schema, dict):
        return schema
    out = {key: item for key, item in schema.items() if key not in ("$defs", "anyOf", "oneOf")}
    for key in out.keys() & {"properties", "patternProperties"}:
        out[key] = {name: _judged(each) for name, each in out[key].items()}
    for key in out.keys() & {"items", "additionalProperties"}:
        out[key] = _judged(out[key])
    for key in out.keys() & {"prefixItems", "allOf"}:
        out[key] = [_judged(each) for each in out[key]]
    union = schema.get("anyOf") or schema.get("oneOf") or ()
    if members := [_judged(each) for each in union if each != {"type": "null"}]:
        either = members[0] if len(members) == 1 else {"not": {"not": {"anyOf": members}}}
        out["allOf"] = [*out.get("allOf", ()), either]
    return {"if": {"type": "null"}, "else": out}


def _whole(node: Json) -> Any:
    """pydantic reads a numpy integer as a float, which rounds an id or a time in nanoseconds."""
    if node["type"] != "int":
        return node
    index = core_schema.no_info_plain_validator_function(_plain_integer)
    first = core_schema.union_schema([{"type": "int", "strict": True}, index], mode="left_to_right")
    return core_schema.chain_schema(ref=node.pop("ref", None), steps=[first, node])


def _plain_integer(value: Any) -> Any:
    foreign = isinstance(value, numbers.Integral) and not isinstance(value, int)
    return value.__index__() if foreign and hasattr(value, "__index__") else value


def _numeric(node: Json) -> Any:
    """A number will do for a string, as where a row's id is declared `str`. NaN is missing."""
    if node["type"] != "str":
        return _whole(node)
    return core_schema.no_info_before_validator_function(
        lambda value: None if isinstance(value, float) and math.isnan(value) else value,
        ref=node.pop("ref", None),
        schema=core_schema.nullable_schema(node | {"coerce_numbers_to_str": True}),
    )


def _admits_more(node: Json) -> bool:
    """Whether it writes fields that it does not declare."""
    options = node | node.get("config", {})
    extras = options.get("extra_behavior") or options.get("extra_fields_behavior")
    return extras == "allow" or bool(options.get("polymorphic_serialization"))


def _is_undescribed(node: Json) -> bool:
    """An author's serializer with no return type. The schema then only guesses what it writes."""
    writer = node.get("serialization", {})
    if "function" not in writer or "return_schema" in writer:
        return False
    return not str(getattr(writer["function"], "__module__", "")).startswith("pydantic")


def _converted(node: Json) -> Json:
    """A class's field is converted as a dict's would be: 1 to True, or a Decimal to a float.

    Not if that would parse it or run a validator a second time, or needs the rest of the schema.
    """
    if node["type"] not in ("model-field", "dataclass-field"):
        return node
    declared = node["schema"]
    if any(n["type"].startswith(("function", "json", "definition")) for n in nodes_in(declared)):
        return node
    either = core_schema.union_schema(
        [rewritten(declared, _numeric), core_schema.any_schema()], mode="left_to_right"
    )
    convert = SchemaValidator(either, _use_prebuilt=False).validate_python
    writer = core_schema.plain_serializer_function_ser_schema(convert, return_schema=declared)
    return node | {"schema": core_schema.any_schema(serialization=writer)}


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
