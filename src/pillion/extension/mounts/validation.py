"""Checking arguments against a schema that someone else wrote. Nothing is ever fetched."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import jsonschema_rs as rs

from pillion.extension.mounts import schemas
from pillion.operations.arguments import bounded
from pillion.operations.descriptor import Json
from pillion.operations.schema import target

MAX_VALUES = 20_000
"""In a schema with its references written out. A larger one could take any time to apply."""

_BEYOND_US = ("$dynamicRef", "$recursiveRef")


class Validator:
    """If the schema cannot be used as it stands, its plain form is, and the daemon has the last
    word."""

    def __init__(self, schema: Json) -> None:
        exact = (rs.validator_for, rs.Draft7Validator, rs.Draft4Validator) if _tame(schema) else ()
        attempts: list[tuple[Any, Json]] = [(make, schema) for make in exact]
        attempts += [(rs.validator_for, schemas.plain(schema)), (rs.validator_for, {})]
        for make, each in attempts:
            with contextlib.suppress(ValueError, rs.ReferencingError):
                self._validator = make(
                    each,
                    retriever=_refuse,
                    mask="The value",
                    validate_formats=False,
                    pattern_options=rs.FancyRegexOptions(backtrack_limit=100_000),
                )
                break

    def issues(self, value: Any) -> Json | None:
        """`{issues: [{path, message}], truncated?}`, free of the values. None if it is valid."""
        if self._validator.is_valid(value):
            return None
        return bounded(map(_issue, _causes(self._validator.iter_errors(value))))


def _refuse(uri: str) -> NoReturn:
    raise ValueError("a remote reference")


def _tame(root: Json) -> bool:
    """Whether its references are pointers that do not multiply, in a dialect that we share."""
    pending: list[tuple[Any, tuple[int, ...]]] = [(root, ())]
    for _ in range(MAX_VALUES):
        if not pending:
            return True
        node, inside = pending.pop()
        if isinstance(node, dict):
            if node.get("nullable") is True or any(key in node for key in _BEYOND_US):
                return False
            if isinstance(node.get("$ref"), str):
                if (found := target(node["$ref"], root)) is None or len(inside) > 32:
                    return False
                if id(found) not in inside:
                    pending.append((found, (*inside, id(found))))
            node = list(node.values())
        if isinstance(node, list):
            if len(pending) + len(node) > MAX_VALUES:
                return False
            pending += [(each, inside) for each in node]
    return False


def _causes(errors: Iterable[rs.ValidationError]) -> Iterator[rs.ValidationError]:
    """That no member of a union fits helps nobody, so say what the nearest one lacks."""
    for error in errors:
        members = getattr(error.kind, "context", None)
        if members and all(members):
            yield from _causes(min(members, key=functools.partial(_distance, error)))
        else:
            yield error


def _distance(union: rs.ValidationError, errors: list[rs.ValidationError]) -> tuple[int, int]:
    """A member of another type, or with another tag, is not the one that was meant."""
    kinds = rs.ValidationErrorKind
    unlike = sum(
        isinstance(each.kind, kinds.Constant)
        or (isinstance(each.kind, kinds.Type) and each.instance_path == union.instance_path)
        for each in errors
    )
    return unlike, len(errors)


def _issue(error: rs.ValidationError) -> tuple[list[str | int], str]:
    if isinstance(error.kind, rs.ValidationErrorKind.Required):
        return [*error.instance_path, str(error.kind.property)], "Field required"
    return list(error.instance_path), error.message
