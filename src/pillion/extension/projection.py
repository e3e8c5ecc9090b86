"""How a call ended, as bounded text for the model and a bounded record for people."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json, to_json

from pillion.errors import Failure
from pillion.events import Json, ToolCall
from pillion.extension import faults
from pillion.extension.host import OnUpdate
from pillion.extension.tool import Result, Row, Tool
from pillion.messages import TextContent, ToolResult
from pillion.operations.values import encode, well_formed
from pillion.presentation import views
from pillion.presentation.content import failure_text, model_content
from pillion.presentation.redaction import MARKER, redact, scrub, scrub_error, secrets_in

if TYPE_CHECKING:
    from pillion.extension.runtime import Runtime

DISTINCTIVE = 8
"""A shorter secret, such as `test`, is likelier to recur in a result by chance than as a leak."""

_WITH_CAUSE = ("handler-failed", "policy-failed", "invalid-output", "projection-failed")


class Projection:
    def __init__(self, runtime: Runtime, tool: Tool, call: ToolCall) -> None:
        self._runtime, self._tool, self._call = runtime, tool, call
        self._given = runtime.secrets_in(call)
        self.returned: set[str] = set()
        """The values of the `SecretStr`s that the tool gave back."""

    def secrets(self, output: Any = None) -> set[str]:
        """Every secret that this call is known to have touched."""
        found = secrets_in(output, self._tool.signature.output_schema)
        return self._given | self.returned | faults.concealed | faults.keys_in_environment() | found

    def result(self, output: Any, wording: Result[Any]) -> ToolResult:
        """It raises if the tool's own row cannot be made. The raw output is never used instead."""
        tool, schema = self._tool, self._tool.signature.output_schema
        keys = _keys_in(output)
        safe = redact(output, schema, self._recognisable(self._given | keys))
        if safe is not output:  # what one field hides, another may repeat
            safe = redact(safe, schema, self._recognisable(secrets_in(output, schema)))
        if wording.text is not None:
            said = scrub(well_formed(wording.text), self._recognisable(self.secrets(output)))
        elif isinstance(output, str) and safe != MARKER:  # it may repeat what the model wrote
            said = scrub(output, self._recognisable(keys))
        else:
            said = safe
        shown = redact(safe, schema, omit=True) if tool.omits else safe
        row = None if wording.is_error and wording.value is None else tool.row
        return ToolResult(
            content=model_content(said, tool.max_content_bytes),
            details=self._details(
                _custom(row, row.project, shown) if row else views.project(shown)
            ),
            structured_content=safe,
            unredacted=None if safe is output else output,
            is_error=wording.is_error,
            terminate=wording.terminate or None,
        )

    def progress(self, on_update: OnUpdate, value: Any) -> None:
        """An update that cannot be projected is dropped."""
        row, known = self._tool.row, self.secrets()
        with self._runtime.catching(f"Progress of {self._tool.name}", known, warn=False):
            value = redact(value, None, known)
            presentation = views.project_progress(value)
            text = TextContent(text=presentation["view"]["text"])
            if row and row.project_progress:
                presentation = _custom(row, row.project_progress, value)
            on_update(ToolResult(content=[text], details=self._details(presentation)))

    def failure(self, error: Exception) -> ToolResult:
        """Only a structured failure reaches the host: bounded, and without secrets."""
        details: Json = {"vehicle": self._identity()}
        fault: BaseException | None = error
        if isinstance(error, Failure):
            fault = error.__cause__ if getattr(error, "code", None) in _WITH_CAUSE else None
        if fault:
            self._runtime.record(f"{self._tool} failed", fault, self.secrets())
            if log := self._runtime.host.log:
                details["log"] = str(log)
        try:
            failure = self._classify(error, fault)
            text = failure_text(failure)
        except Exception as internal:
            failure = faults.classification_failed(fault or error, internal)
            text = failure_text(failure)
        details["failure"] = {
            "code": str(failure.code)[:100],
            "category": failure.category,
            "retryable": bool(failure.retryable),
        }
        text = scrub_error(well_formed(text), self.secrets())
        content = model_content(text, self._tool.max_content_bytes)
        return ToolResult(content=content, details=details, is_error=True)

    def _classify(self, error: Exception, fault: BaseException | None) -> Failure:
        if not isinstance(error, Failure):
            name = self._tool.origin[0]
            message = f"{name} could not make the call ({type(error).__name__})."
            return Failure("vehicle-client-failed", message, category="unavailable")
        details = from_json(encode(error.details, None, self.returned))
        return Failure(
            error.code,
            error.message,
            recovery=error.recovery,
            category=error.category,
            retryable=error.retryable,
            details=redact(details, None, self.returned),
            # A local exception's text helps the model to correct itself.
            cause=faults.describe(fault, self.secrets()) if fault else error.cause,
        )

    def _recognisable(self, secrets: set[str]) -> set[str]:
        distinctive = {secret for secret in secrets if len(secret) >= DISTINCTIVE}
        return self.returned | faults.concealed | distinctive

    def _details(self, presentation: Any) -> Json:
        return {"vehicle": self._identity(), "presentation": presentation}

    def _identity(self) -> Json:
        (name, version), descriptor = self._tool.origin, self._tool.descriptor
        return {
            "name": name,
            "version": version,
            "operation": descriptor.name,
            "operationVersion": descriptor.version,
            "toolCallId": self._call.tool_call_id,
        }


def _keys_in(output: Any) -> set[str]:
    """The environment's keys, if any is in `output`. One search is far quicker than a walk."""
    keys = faults.keys_in_environment()
    text = to_json(output).decode() if keys else ""
    return keys if scrub(text, keys) is not text else set()


def refused(reason: str, terminate: bool = False) -> ToolResult:
    """The result of a call that did not run."""
    content = TextContent(text=reason)
    return ToolResult(content=[content], details={}, is_error=True, terminate=terminate or None)


def _custom(row: Row, project: Callable[[Any], Any], value: Any) -> Any:
    # The projector gets a copy, since the model's text is made from the same data.
    projected = project(from_json(encode(value)))
    text = json.dumps(projected, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    data = well_formed(text).encode()
    if len(data) > row.max_bytes:
        raise ValueError(f"its row is {len(data)} bytes, over max_bytes={row.max_bytes}")
    return from_json(data)
