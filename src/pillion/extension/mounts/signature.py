"""An operation's arguments as a model gives them, and as its daemon takes them."""

from __future__ import annotations

import contextlib
import copy
import functools
import re
import zlib
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from pillion.extension.mounts import schemas
from pillion.operations.arguments import Shape, invalid_input
from pillion.operations.descriptor import Json, Schemas
from pillion.operations.schema import portable

if TYPE_CHECKING:
    from pillion.extension.mounts.validation import Validator

WRAPPER = "input"
"""The one argument of an operation whose input is not an object."""

_ACCEPTED = re.compile(r"(?!__proto__)[A-Za-z0-9_.-]{1,64}")
_SCALARS = {"integer": (int,), "number": (int, float), "boolean": (bool,)}


class ForeignSignature:
    """Nothing is worked out until it is needed, since most of a large manifest never is."""

    def __init__(self, given: Schemas) -> None:
        self._given, self.output_schema = given.input_schema, given.output_schema

    @functools.cached_property
    def parameters(self) -> Json:
        """What a model is told: an object, small and plain, with names that providers accept."""
        return schemas.small(self._given, self._advertise)

    @functools.cached_property
    def returns(self) -> Json:
        return schemas.small(self.output_schema, lambda schema: schema)

    @functools.cached_property
    def input_schema(self) -> Json:
        """The daemon's own, which marks the secrets, for arguments under either of their names."""
        if self._wrapped:
            return {"properties": {WRAPPER: _adapted(self._given, f"#/properties/{WRAPPER}", {})}}
        return _adapted(self._given, "#", self._aliases) if self._aliases else self._given

    def decode(self, data: Json) -> Json:
        """The arguments under their own names, with a model's usual slips undone."""
        own = {alias: name for name, alias in self._aliases.items()}
        named = {own.get(key, key): value for key, value in data.items()}
        decoded: Json = _coerced(self._shape.decode(named), self._object)
        return decoded

    def normalize(self, data: Json) -> Json:
        """What the operation would get, with the defaults that its schema declares."""
        decoded = self.decode(data)
        self._check(decoded)
        known = schemas.properties(self._object).items()
        defaults = {k: v["default"] for k, v in known if "default" in v and k not in decoded}
        filled = decoded | copy.deepcopy(defaults)
        return decoded if defaults and self._validator.issues(self._unwrap(filled)) else filled

    def parse(self, data: Json) -> Any:
        """The input to send."""
        decoded = self.decode(data)
        self._check(decoded)
        return self._unwrap(decoded)

    def _check(self, decoded: Json) -> None:
        if found := self._validator.issues(self._unwrap(decoded)):
            for issue in found["issues"]:
                path = [WRAPPER, *issue["path"]] if self._wrapped else issue["path"]
                issue["path"] = [self._aliases.get(part, part) for part in path[:1]] + path[1:]
            raise invalid_input(found)

    def _unwrap(self, decoded: Json) -> Any:
        return decoded.get(WRAPPER) if self._wrapped else decoded

    @functools.cached_property
    def _plain(self) -> Json:
        return schemas.plain(self._given)

    @functools.cached_property
    def _wrapped(self) -> bool:
        return schemas.as_object(self._plain) is None

    @functools.cached_property
    def _object(self) -> Json:
        return self._as_arguments(self._plain)

    def _as_arguments(self, schema: Json) -> Json:
        if self._wrapped:
            return {"type": "object", "properties": {WRAPPER: schema}, "required": [WRAPPER]}
        found = schemas.as_object(schema) or {"type": "object", "properties": {}}
        unlisted: Json = {
            name: {} for name in found.get("required", ()) if name not in found["properties"]
        }
        return found | {"properties": found["properties"] | unlisted}

    @functools.cached_property
    def _aliases(self) -> dict[str, str]:
        """A name for each argument whose own a provider would refuse."""
        taken = set(schemas.properties(self._object))
        aliases: dict[str, str] = {}
        for name in sorted(name for name in taken if not _ACCEPTED.fullmatch(name)):
            alias = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:54] or "argument"
            while alias in taken:
                alias = f"{alias[:54]}_{zlib.crc32(f'{alias} {name}'.encode()):08x}"
            taken.add(aliases.setdefault(name, alias))
        return aliases

    def _advertise(self, schema: Json) -> Json:
        out, aliases = portable(self._as_arguments(schema)), self._aliases
        named = {aliases.get(name, name): each for name, each in out["properties"].items()}
        out["properties"] = {k: v for k, v in named.items() if _ACCEPTED.fullmatch(k)}
        required = [aliases.get(name, name) for name in out.pop("required", ())]
        required = [name for name in required if name in out["properties"]]
        return out | ({"required": required} if required else {})

    @functools.cached_property
    def _shape(self) -> Shape:
        return Shape(self._object)

    @functools.cached_property
    def _validator(self) -> Validator:
        from pillion.extension.mounts.validation import Validator

        return Validator(self._given)


def _coerced(value: Any, schema: Any) -> Any:
    """`"5"` for a number is a slip that a local tool forgives too."""
    if not isinstance(schema, dict):
        return value
    members = [each for each in schema.get("anyOf", [schema]) if each.get("type") != "null"]
    schema = members[0] if len(members) == 1 else {}
    if type(value) is dict and schema:
        known, extra = schemas.properties(schema), schema.get("additionalProperties")
        return {key: _coerced(item, known.get(key, extra)) for key, item in value.items()}
    if type(value) is list and "prefixItems" not in schema:
        return [_coerced(item, schema.get("items")) for item in value]
    if type(value) is str and (kinds := _SCALARS.get(schema.get("type", ""))):
        with contextlib.suppress(ValueError):
            if type(read := from_json(value, allow_inf_nan=False)) in kinds and abs(read) < 1e300:
                return read
    return value


def _adapted(node: Any, root: str, aliases: dict[str, str]) -> Any:
    """A copy that can stand at `root` in another schema, and has properties' aliases too."""
    if isinstance(node, list):
        return [_adapted(each, root, aliases) for each in node]
    if not isinstance(node, dict):
        return node
    out = {key: _adapted(value, root, aliases) for key, value in node.items()}
    if isinstance(named := out.get("properties"), dict):
        out["properties"] = named | {aliases[key]: named[key] for key in named if key in aliases}
    if isinstance(reference := node.get("$ref"), str) and reference.startswith("#"):
        out["$ref"] = root + reference[1:]
    return out
