"""One tool call, from a model's arguments to bounded text for it and a record for people."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from pillion.abort import Signal
from pillion.errors import Failure
from pillion.events import Json, ToolCall
from pillion.extension import faults
from pillion.extension.approval import refusal
from pillion.extension.context import Context
from pillion.extension.lane import Job
from pillion.extension.progress import Throttle
from pillion.extension.tool import Result, Tool
from pillion.messages import TextContent, ToolResult
from pillion.operations.approvals import RESOLVE, RESOLVE_PERMISSION
from pillion.operations.values import encode, well_formed
from pillion.presentation import views
from pillion.presentation.content import failure_text, model_content
from pillion.presentation.redaction import MARKER, find_marker, redact, scrub, secrets_in

if TYPE_CHECKING:
    from pillion.extension.runtime import Runtime


class ToolRun:
    def __init__(self, runtime: Runtime, tool: Tool, call: ToolCall, signal: Signal) -> None:
        self.runtime, self.host, self.tool, self.call = runtime, runtime.host, tool, call
        self.signal = signal
        self.wording: Result[Any] = Result()
        """What the body or its follow-up asked the model to be told."""
        self._client = tool.extension.client()
        self._secrets = runtime.secrets_in(call)
        self._turn: Job | None = None

    async def run(self, turn: str, on_update: Callable[[ToolResult], None] | None) -> ToolResult:
        """`turn` identifies the assistant message that made the call."""
        if self.tool.takes_turns:
            self._turn = self.take_turn()  # now, so that an approval does not cost it its place
        progress = Throttle(functools.partial(self._update, on_update)) if on_update else None
        try:
            output = await self._invoke_once(turn, progress)
        except Exception as error:
            return self.failed(error)
        finally:
            if self._turn:
                self.tool.extension.lane.release(self._turn)
            if progress:
                progress.close()
        try:
            return self._present(await self._follow_up(output))
        except Exception as error:
            return self.failed(_effect_stands(self.tool, error))

    def take_turn(self) -> Job:
        """This call's place on the lane. Middleware that retries gets a new one."""
        turn, self._turn = self._turn, None
        kind: Any = "nested" if self.call.parent_tool_call_id else "tool"
        return turn or self.tool.extension.lane.reserve(kind, self.tool.name)

    # Invoking

    async def _invoke_once(self, turn: str, progress: Throttle | None) -> Any:
        descriptor = self.tool.descriptor
        if problem := self.runtime.not_started.get(self.tool.extension):
            raise Failure("operation-unavailable", problem, category="unavailable")
        if descriptor.writes and (path := find_marker(self.tool.signature.decode(self.call.input))):
            raise Failure(
                "invalid-input",
                f"{path} is {MARKER}, which only stands for a secret that you were not shown.",
                recovery="Leave the field out, or ask the user to set it.",
            )
        if descriptor.idempotency != "keyed":
            return await self._invoke(None, progress)
        keys = self.runtime.keys
        try:
            output = await self._invoke(keys.key(self.call, turn), progress)
        except Failure as failure:
            if failure.details.get("outcome") == "unknown":
                keys.unsettled(self.call, turn)
            elif failure.code in descriptor.errors:
                keys.settled(self.call)
            raise
        keys.settled(self.call)
        return output

    async def _invoke(self, key: str | None, progress: Throttle | None) -> Any:
        descriptor = self.tool.descriptor
        invoke = functools.partial(
            self._client.invoke,
            descriptor.name,
            self.call.input,
            version=descriptor.version,
            operation_id=self.call.tool_call_id,
            correlation_id=self.host.session_id,
            caller_session_id=self.host.session_id,
            caller_project_root=str(self.host.cwd),
            permissions=self.tool.permissions,
            idempotency_key=key,
            signal=self.signal,
            on_progress=progress.push if progress else None,
            context=self,
            secrets=self._secrets,
        )
        try:
            return await invoke()
        except Failure as failure:
            if failure.code != "approval-required" or "requestId" not in failure.details:
                raise
            request_id = failure.details["requestId"]
        refused = await refusal(self.runtime, self.tool, self.call.input, self._context())
        decision = {"requestId": request_id, "decision": "denied" if refused else "granted"}
        answer = await self._client.invoke(RESOLVE, decision, permissions=[RESOLVE_PERMISSION])
        if refused and not self.signal.aborted:  # a stop is reported as one by the call below
            raise refused
        return await invoke(approval_capability=answer.get("capability"))

    async def _follow_up(self, output: Any) -> Any:
        tool, lane = self.tool, self.tool.extension.lane
        if tool.on_invoked:
            with self.runtime.catching(tool.on_invoked, self._known(output), warn=False):
                await tool.on_invoked(from_json(encode(output)), self._context(), lane=lane)
        if tool.follow_up is None:
            return output
        with self.runtime.catching(tool.follow_up, self._known(output), warn=False) as caught:
            reply = await tool.follow_up(output, self._context(), lane=lane)
        if caught.error:
            raise RuntimeError(f"its follow-up raised {caught.summary}")
        if reply is not None:
            self.wording = reply if isinstance(reply, Result) else Result(str(reply))
            if self.wording.value is not None:
                return from_json(encode(self.wording.value, None, self._secrets))
        return output

    def _context(self) -> Context:
        return Context(self.host, self.tool.extension, self.signal, self.call)

    # Presenting

    def _present(self, output: Any) -> ToolResult:
        tool, schema = self.tool, self.tool.signature.output_schema
        safe = redact(output, schema, self._secrets)
        if self.wording.text is not None:
            said = scrub(well_formed(self.wording.text), self._known(output))
        else:
            # Text is the author's own wording, unless the text itself is declared a secret.
            said = output if isinstance(output, str) and safe != MARKER else safe
        shown = redact(safe, schema, omit=True) if tool.omits else safe
        presentation = self._custom(tool.row.project, shown) if tool.row else views.project(shown)
        return ToolResult(
            content=model_content(said, tool.max_content_bytes),
            details={"vehicle": self._identity(), "presentation": presentation},
            structured_content=safe,
            unredacted=None if safe is output else output,
            terminate=self.wording.terminate or None,
        )

    def _update(self, on_update: Callable[[ToolResult], None], value: Any) -> None:
        row = self.tool.row
        with self.runtime.catching(f"Progress of {self.tool.name}", self._secrets, warn=False):
            value = redact(value, None, self._secrets)
            presentation = generic = views.project_progress(value)
            if row and row.project_progress:
                presentation = self._custom(row.project_progress, value)
            details = {"vehicle": self._identity(), "presentation": presentation}
            text = TextContent(text=generic["view"]["text"])
            on_update(ToolResult(content=[text], details=details))

    def _custom(self, project: Callable[[Any], Any], value: Any) -> Any:
        assert self.tool.row
        text = json.dumps(
            project(
                from_json(encode(value))
            ),  # a copy: the model's text is made from the same data
            allow_nan=False,
            ensure_ascii=False,
            separators=(",", ":"),
        )
        data = well_formed(text).encode()
        if len(data) > self.tool.row.max_bytes:
            raise ValueError(
                f"its row is {len(data)} bytes, over max_bytes={self.tool.row.max_bytes}"
            )
        return from_json(data)

    def failed(self, error: Exception) -> ToolResult:
        """Only a structured failure reaches the host: bounded, and without secrets."""
        details: Json = {"vehicle": self._identity()}
        fault = error.__cause__ if isinstance(error, Failure) and error.code in _FAULTS else None
        if fault := fault or (None if isinstance(error, Failure) else error):
            self.runtime.record(f"{self.tool} failed", fault, self._secrets)
            if self.host.log:
                details["log"] = str(self.host.log)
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
        content = model_content(
            scrub(well_formed(text), self._secrets), self.tool.max_content_bytes
        )
        return ToolResult(content=content, details=details, is_error=True)

    def _classify(self, error: Exception, fault: BaseException | None) -> Failure:
        if not isinstance(error, Failure):
            name = self.tool.extension.name
            message = f"{name} could not make the call ({type(error).__name__})."
            return Failure("vehicle-client-failed", message, category="unavailable")
        data = from_json(encode(error.details, None, self._secrets))
        return Failure(
            error.code,
            error.message,
            recovery=error.recovery,
            category=error.category,
            retryable=error.retryable,
            details=redact(data, None, self._secrets),
            # A local exception's text helps the model to correct itself.
            cause=faults.describe(fault, self._secrets) if fault else error.cause,
        )

    def _known(self, output: Any) -> set[str]:
        return self._secrets | secrets_in(output, self.tool.signature.output_schema)

    def _identity(self) -> Json:
        registry, descriptor = self.tool.extension.operations, self.tool.descriptor
        return {
            "name": registry.name,
            "version": registry.version,
            "operation": descriptor.name,
            "operationVersion": descriptor.version,
            "toolCallId": self.call.tool_call_id,
        }


_FAULTS = ("handler-failed", "policy-failed", "invalid-output", "projection-failed")


def _effect_stands(tool: Tool, error: Exception) -> Failure:
    failure = Failure(
        "projection-failed",
        f"{tool.name} succeeded, but its result could not be presented.",
        recovery="Its effect stands, so do not repeat it.",
        category="internal",
        details={"outcome": "succeeded"},
    )
    failure.__cause__ = error
    return failure
