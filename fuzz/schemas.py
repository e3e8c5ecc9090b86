"""Schemas that others wrote, as a mount rewrites them.

Whatever the schema, the rewriting ends, is small and valid, and has no reference. Its plain form
takes every value that the original takes.
"""

import json
import re
import types

import jsonschema_rs as rs

from pillion import Failure
from pillion.extension.mounts import schemas
from pillion.extension.mounts.signature import ForeignSignature
from pillion.extension.mounts.validation import _tame
from pillion.presentation.redaction import redact

NAMES = ["a", "b", "$x", "x", "", "é", "type", "properties", "$ref", "input"]
KINDS = list(schemas.TYPES.values())
SCALARS = [None, True, False, 0, 1, 1.0, 2.5, -1, 10**30, "", "a", "5", "string", "(", "^a"]
REFERENCES = ["#", "#/$defs/a", "#/$defs/b", "#/properties/a", "#/anyOf/0", "#a", "x.json"]
LIMITS = "const default minimum maximum exclusiveMinimum multipleOf minLength maxItems uniqueItems"
NOTES = "pattern nullable description format writeOnly"


class Builder:
    """Each byte is one choice, so that a mutation changes a schema and does not spoil its JSON."""

    def __init__(self, data):
        self._bytes = iter(data)

    def pick(self, options):
        return options[next(self._bytes, 0) % len(options)]

    def several(self, make, depth):
        return [make(depth - 1) for _ in range(self.pick(range(4)) if depth > 0 else 0)]

    def named(self, make, depth):
        return {self.pick(NAMES): each for each in self.several(make, depth)}

    def value(self, depth=3):
        nest = self.pick([None, None, self.several, self.named])
        return nest(self.value, depth) if nest else self.pick(SCALARS)

    def schema(self, depth=6):
        count = self.pick([0, 1, 2, 3, 4, True, False])
        if type(count) is bool:
            return count
        schema = dict(self.keyword(depth) for _ in range(count))
        # Providers want a type, so what has properties is taken for an object.
        return {"type": "object"} | schema if "properties" in schema else schema

    def keyword(self, depth):
        keys, make = self.pick(
            [
                ("type", lambda: self.pick(KINDS)),
                ("type", lambda: self.several(lambda _: self.pick(KINDS), 1)),
                ("$ref", lambda: self.pick(REFERENCES)),
                ("required", lambda: self.several(lambda _: self.pick(NAMES), 1)),
                ("enum", lambda: self.several(self.value, 2)),
                (f"{LIMITS} {NOTES}", self.value),
                ("anyOf oneOf allOf prefixItems items", lambda: self.several(self.schema, depth)),
                ("properties $defs patternProperties", lambda: self.named(self.schema, depth)),
                ("properties", lambda: self.named(self.schema, depth)),
                ("items additionalProperties not", lambda: depth > 0 and self.schema(depth - 1)),
                ("type $ref required enum anyOf allOf properties items", self.value),
            ]
        )
        return self.pick(keys.split()), make()


def inner(schema):
    yield schema
    below = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    below += [*schema.get("prefixItems", ()), schema.get("items")]
    for each in [*below, schema.get("additionalProperties")]:
        if isinstance(each, dict):
            yield from inner(each)


def refuse(uri):
    raise ValueError(uri)


def validator(schema):
    return rs.Draft202012Validator(schema, retriever=refuse, validate_formats=False)


def check(data):
    build = Builder(data)
    values = [build.value() for _ in range(3)]
    if not isinstance(given := build.schema(), dict):
        return
    before = json.dumps(given)
    signature = ForeignSignature(types.SimpleNamespace(input_schema=given, output_schema=given))
    told, plain = signature.parameters, schemas.plain(given)
    for each in (told, signature.returns, plain):
        rs.meta.validate(each)
        assert not any(part.keys() & {"$ref", "$defs", "allOf", "oneOf"} for part in inner(each))
    assert max(schemas.size(told), schemas.size(signature.returns)) <= schemas.MAX_BYTES
    assert told["type"] == "object" and not told.keys() & {"anyOf", "enum"}
    assert all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name) for name in told["properties"])
    assert set(told.get("required", ())) <= told["properties"].keys()

    for value in values:
        redact(value, signature.input_schema)
        try:
            normal = signature.normalize(value if isinstance(value, dict) else {"input": value})
        except Failure as failure:
            assert failure.details["issues"]
        else:
            assert signature.normalize(normal) == normal  # what a guard saw is what is sent
    assert json.dumps(given) == before

    # A reference that leads straight back to itself means nothing, so those have no judge.
    if _tame(given) and rs.meta.is_valid(given) and not re.search(r'"#(/anyOf/0)?"', before):
        try:
            original, rewritten = validator(given), validator(plain)
        except rs.ValidationError:  # a pattern that is none; `plain` has passed its check above
            return
        for value in [*values, *SCALARS, {}, []]:
            assert rewritten.is_valid(value) or not original.is_valid(value), (given, value)


SEEDS = [bytes(6) + bytes((3, *range(start, 250, 7))) for start in range(12)]
