"""The pipeline's checks on what goes in and what comes out."""

from __future__ import annotations

import contextlib
import json

from pydantic_core import PydanticSerializationError, from_json, to_json

from pillion.errors import Failure
from pillion.operations.descriptor import Descriptor, Json
from pillion.operations.extent import check_count
from pillion.operations.invocation import Invocation, Operation
from pillion.operations.outputs import check_depth, invalid_output
from pillion.operations.values import NotJson, encode, well_formed

_PLAIN = (str, bool, type(None))


def read_input(descriptor: Descriptor, value: object) -> Json:
    """A private copy of the input, which has passed through JSON as a remote one would."""
    return take_input(descriptor, value)[0]


def take_input(descriptor: Descriptor, value: object, parsed: bool = False) -> tuple[Json, bytes]:
    """`read_input`, and its text. An input that has just been `parsed` needs no copy."""
    # A parser lets through one thing that is not JSON: a number so large that it is infinite.
    if parsed and type(value) is dict and (text := to_json(value)).find(b"Infinity") < 0:
        check_size("request", len(text), descriptor.max_request_bytes)
        return value, text
    if type(value) is dict and _is_flat(value):
        with contextlib.suppress(PydanticSerializationError):  # half of a surrogate pair
            check_size("request", len(text := to_json(value)), descriptor.max_request_bytes)
            return dict(value), text
    value = read_json(descriptor, text := input_json(value))
    if not isinstance(value, dict):
        raise Failure("invalid-input", "The input must be an object of named arguments.")
    return value, text


def _is_flat(value: dict[object, object]) -> bool:
    """Whether it is JSON as it stands, so that a long text in it need not be searched or copied."""
    return len(value) <= 1000 and all(
        type(key) is str
        and (type(item) in _PLAIN or (type(item) is int and item.bit_length() < 64))
        for key, item in value.items()
    )


def read_json(descriptor: Descriptor, data: bytes) -> object:
    check_size("request", len(data), descriptor.max_request_bytes)
    check_count(data)
    try:
        return from_json(data)
    except ValueError:
        message = "The input is nested more than 200 deep, or has a number of over 4,300 digits."
        raise Failure("invalid-input", message) from None


def input_json(value: object) -> bytes:
    try:
        data = encode(value)
        # `encode` writes NaN as null, which an input must not come to. `in` is slower on bytes.
        if data.find(b"null") >= 0:
            json.dumps(value, allow_nan=False, default=lambda _: None, skipkeys=True)
    except NotJson as error:
        raise Failure("invalid-input", f"The input is not JSON ({error}).") from None
    except ValueError:
        raise Failure("invalid-input", "The input holds NaN or infinity.") from None
    return data


def parse(operation: Operation, data: Json, text: bytes | None = None) -> Json:
    try:
        return operation.signature.parse(data, text)
    except Failure:
        raise
    except Exception as error:  # a validator raised something other than ValueError
        message = f"{operation.descriptor.name} failed while checking its input."
        raise Failure("handler-failed", message, category="internal") from error


def authorise(descriptor: Descriptor, call: Invocation) -> None:
    if not descriptor.needs.issubset(call.permissions):
        missing = [name for name in descriptor.permissions if name not in call.permissions]
        message = f"{call.name} needs permissions that the caller lacks: {', '.join(missing)}."
        details = {"missing": missing}
        raise Failure("permission-denied", message, category="authorization", details=details)


def check_output(operation: Operation, output: object, call: Invocation) -> bytes:
    try:
        data = operation.signature.dump(output, call.secrets)
        if call.text is not None:
            data = _with_text(data, call.text)
        check_size("response", len(data), operation.descriptor.max_response_bytes)
    except Failure as failure:
        raise after_effect(operation.descriptor, failure) from None
    except Exception as error:  # from the author's own validator or serializer
        raise after_effect(operation.descriptor, invalid_output("could not be checked")) from error
    return data


def check_response(descriptor: Descriptor, data: bytes) -> None:
    check_size("response", len(data), descriptor.max_response_bytes)
    check_depth(data)


def _with_text(data: bytes, text: str) -> bytes:
    """On the wire, a model reads an output's `content`. Any other value moves to `value`."""
    value = from_json(data)
    fields = value if isinstance(value, dict) and "content" not in value else {"value": value}
    return to_json(fields | {"content": [{"type": "text", "text": well_formed(text)}]})


def schema_with_text(schema: Json) -> Json:
    """The schema of an output that may have had text added."""
    value = {key: item for key, item in schema.items() if key != "$defs"}
    fields = value.get("properties", {}) | {"content": {"type": "array"}}
    worded = {"type": "object", "properties": {"value": value} | fields, "required": ["content"]}
    return {"anyOf": [value, worded]} | ({"$defs": schema["$defs"]} if "$defs" in schema else {})


def after_effect(descriptor: Descriptor, failure: Failure) -> Failure:
    if descriptor.writes:
        failure.details["outcome"] = "succeeded"
        failure.recovery = "Its effect stands, so do not repeat it."
    return failure


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise too_large(what, size, limit)


def too_large(what: str, size: int, limit: int) -> Failure:
    return Failure(
        f"{what}-too-large",
        f"The {what} is larger than this tool allows.",
        recovery="Send less." if what == "request" else "Ask for less.",
        category="capacity",
        details={"actualBytes": size, "maxBytes": limit},
    )
