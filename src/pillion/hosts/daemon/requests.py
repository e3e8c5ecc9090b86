"""The bodies that the routes take."""

from __future__ import annotations

from typing import Annotated, Any, NotRequired

from pydantic import ConfigDict, Field, TypeAdapter
from pydantic.alias_generators import to_camel
from pydantic_core import ValidationError, to_json
from typing_extensions import TypedDict

from pillion.errors import Failure
from pillion.operations import wire
from pillion.operations.extent import check_count
from pillion.operations.invocation import Notify

MAX_PRINCIPAL = 8192
MAX_ENVELOPE = 64 * 1024

Text = Annotated[str, Field(max_length=1024)]
Count = Annotated[int, Field(ge=0, lt=2**53)]
Milliseconds = Annotated[float, Field(gt=-(2**53), lt=2**53)]


class BadRequest(Exception):
    """An error of the protocol, as opposed to a call's failure."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class _Body(TypedDict):
    __pydantic_config__ = ConfigDict(strict=True, alias_generator=to_camel)  # type: ignore[misc]


class _Call(_Body):
    name: Text
    version: Annotated[int, Field(gt=-(2**53), lt=2**53)]
    input: NotRequired[Any]
    correlation_id: NotRequired[Text | None]
    caller_session_id: NotRequired[Text | None]
    caller_project_root: NotRequired[Annotated[str, Field(max_length=4096)] | None]
    permissions: NotRequired[Annotated[list[Text], Field(max_length=256)] | None]
    principal: NotRequired[dict[str, Any] | None]
    idempotency_key: NotRequired[Text | None]
    expected_revision: NotRequired[Text | int | float | None]
    approval_capability: NotRequired[Text | None]


class Invoke(_Call):
    operation_id: NotRequired[Text | None]
    deadline_ms: NotRequired[Milliseconds | None]


class WakeBudget(_Body):
    max_count: Count
    max_bytes: Count


class Submit(_Call):
    notify_mode: NotRequired[Notify | None]
    wake_budget: NotRequired[WakeBudget | None]
    max_lifetime_ms: NotRequired[Milliseconds | None]


class Cancel(_Body):
    operation_id: Text
    caller_session_id: NotRequired[Text | None]


class Job(_Body):
    job_id: Text


class Tail(Job):
    cursor: NotRequired[Count | None]


class Steer(Job):
    input: Any


class Offer(_Body):
    """Checked by `wire.agree`, whose refusals have codes of their own."""

    minimum_version: Count
    maximum_version: Count
    required_capabilities: list[str]
    optional_capabilities: list[str]


BODIES: dict[str, TypeAdapter[Any]] = {
    "invoke": TypeAdapter(Invoke),
    "cancel": TypeAdapter(Cancel),
    "negotiate": TypeAdapter(Offer),
    "jobs/submit": TypeAdapter(Submit),
    "jobs/poll": TypeAdapter(Job),
    "jobs/tail": TypeAdapter(Tail),
    "jobs/steer": TypeAdapter(Steer),
    "jobs/cancel": TypeAdapter(Job),
}


def parse(route: str, body: bytes) -> dict[str, Any]:
    check_count(body)
    try:
        data = wire.loads(body)
    except ValueError:
        raise BadRequest("invalid JSON body") from None
    if type(data) is not dict:
        raise BadRequest("the body must be a JSON object")
    if route == "negotiate":
        return data
    try:
        fields: dict[str, Any] = BODIES[route].validator.validate_python(data)
    except ValidationError as error:
        raise _refusal(error) from None
    if len(body) > MAX_PRINCIPAL:
        data.pop("input", None)
        if len(to_json(fields.get("principal"))) > MAX_PRINCIPAL:
            raise _too_large("principal")
        if len(to_json(data)) > MAX_ENVELOPE:
            raise _too_large("What surrounds the input")
    return fields


def _refusal(error: ValidationError) -> Exception:
    problem = error.errors(include_input=False)[0]
    field = str(problem["loc"][0])
    if problem["type"].endswith("too_long"):
        return _too_large(field)
    if field in ("name", "version"):
        return BadRequest("name and version are required")
    if problem["type"] == "missing" and len(problem["loc"]) == 1:
        return BadRequest(f"{field} is required")
    return BadRequest(f"{field}: {problem['msg']}")


def _too_large(field: str) -> Failure:
    return Failure("request-too-large", f"{field} is too large.", category="capacity")
