"""OpenTelemetry spans in the GenAI conventions. Nothing is imported until `enable` is called."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from pillion.errors import UsageError
from pillion.events import Json, ToolCall
from pillion.messages import AssistantMessage, Message, ToolResult, ToolResultMessage
from pillion.models.protocol import Model, Request, ToolSpec
from pillion.operations.values import encode
from pillion.presentation.redaction import redact, secrets_in

if TYPE_CHECKING:
    from opentelemetry import trace

Scope = contextlib.AbstractContextManager["Span | None"]

_OFF = contextlib.nullcontext()
_FINISH_REASONS = {"toolUse": "tool_call"}

_tracer: trace.Tracer | None = None
_content = False


def enable(provider: trace.TracerProvider | None = None, *, content: bool = False) -> None:
    """Trace every run, request and tool call in this process.

    Args:
        provider: By default, the global one.
        content: Record prompts, replies, arguments and results too.
    """
    global _tracer, _content
    try:
        from opentelemetry import trace
    except ImportError:
        raise UsageError("Tracing needs OpenTelemetry: pip install opentelemetry-sdk") from None
    _tracer, _content = trace.get_tracer("pillion", tracer_provider=provider), content


def disable() -> None:
    global _tracer
    _tracer = None


class Span:
    def __init__(self, span: trace.Span, tools: Sequence[ToolSpec]) -> None:
        self._span, self._tools = span, tools

    def replied(self, reply: AssistantMessage) -> None:
        usage, reason = reply.usage, _FINISH_REASONS.get(reply.stop_reason, reply.stop_reason)
        self._set("response.model", reply.model)
        self._set("response.id", reply.response_id)
        self._set("response.finish_reasons", [reason])
        self._set("usage.input_tokens", usage.input + usage.cache_read + usage.cache_write)
        self._set("usage.output_tokens", usage.output)
        self._set("usage.cache_read.input_tokens", usage.cache_read)
        self._set("usage.cache_creation.input_tokens", usage.cache_write)
        if _content:
            message = _message(reply, self._tools) | {"finish_reason": reason}
            self._set("output.messages", _json([message]))
        self.ended(reply)

    def ended(self, reply: AssistantMessage) -> None:
        if reply.stop_reason in ("error", "aborted"):
            self.failed(reply.stop_reason)

    def returned(self, result: ToolResult) -> None:
        if _content:
            self._set("tool.call.result", result.text)
        if result.is_error:
            self.failed("tool_error")

    def failed(self, kind: str) -> None:
        """Only the kind is recorded, since an error's text may quote content."""
        from opentelemetry.trace import StatusCode

        self._span.set_attribute("error.type", kind)
        self._span.set_status(StatusCode.ERROR)

    def _set(self, name: str, value: Any) -> None:
        if value not in (None, ""):
            self._span.set_attribute(f"gen_ai.{name}", value)


def run(model: Model) -> Scope:
    return _OFF if _tracer is None else _span("invoke_agent", "", _about(model))


def request(model: Model, request: Request) -> Scope:
    if _tracer is None:
        return _OFF
    attributes = _about(model)
    if _content:
        attributes["input.messages"] = _json([_message(m, request.tools) for m in request.messages])
    return _span("chat", model.id, attributes, request.tools)


def tool(call: ToolCall, spec: ToolSpec) -> Scope:
    if _tracer is None:
        return _OFF
    attributes = {
        "tool.name": call.tool_name,
        "tool.call.id": call.tool_call_id,
        "tool.type": "function",
    }
    if _content:
        attributes["tool.call.arguments"] = _json(_redacted(call.tool_name, call.input, [spec]))
    return _span("execute_tool", call.tool_name, attributes)


@contextlib.contextmanager
def _span(
    operation: str, subject: str, attributes: Json, tools: Sequence[ToolSpec] = ()
) -> Iterator[Span]:
    from opentelemetry.trace import SpanKind

    assert _tracer
    attributes["operation.name"] = operation
    with _tracer.start_as_current_span(
        f"{operation} {subject}".rstrip(),
        kind=SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
        attributes={f"gen_ai.{name}": value for name, value in attributes.items()},
        record_exception=False,
        set_status_on_exception=False,
    ) as started:
        span = Span(started, tools)
        try:
            yield span
        except BaseException as error:
            span.failed(type(error).__name__)
            raise


def _about(model: Model) -> Json:
    return {"provider.name": model.provider, "request.model": model.id}


def _message(message: Message, tools: Sequence[ToolSpec]) -> Json:
    if isinstance(message, ToolResultMessage):
        part = {"type": "tool_call_response", "id": message.tool_call_id, "response": message.text}
        return {"role": "tool", "parts": [part]}
    parts: list[Json] = [{"type": "text", "content": message.text}] if message.text else []
    for call in message.tool_calls if isinstance(message, AssistantMessage) else ():
        shown = _redacted(call.name, call.arguments, tools)
        parts.append({"type": "tool_call", "id": call.id, "name": call.name, "arguments": shown})
    return {"role": message.role, "parts": parts}


def _redacted(name: str, arguments: Json, tools: Sequence[ToolSpec]) -> Any:
    schema = next((tool.parameters for tool in tools if tool.name == name), None)
    return redact(arguments, schema, secrets_in(arguments, schema))


def _json(value: Any) -> str:
    return encode(value).decode()
