"""Anthropic Messages."""

from __future__ import annotations

from pillion.messages import Content, ThinkingContent, ToolResultMessage
from pillion.models.encoding import Json, decode, encode
from pillion.models.failures import ProviderError
from pillion.models.history import Said, Turn, images_of
from pillion.models.http import Http, Prompt
from pillion.models.protocol import Request
from pillion.models.reply import Block, Reply

DEFAULT_MAX_TOKENS = 16_384
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192}
_CACHE = {"cache_control": {"type": "ephemeral"}}
_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
)


class AnthropicMessages(Http):
    """A model behind `POST {base_url}/v1/messages`."""

    api = "anthropic-messages"
    home = ("anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY")
    llama_force = "tool"  # On this API it takes no schema.

    @property
    def path(self) -> str:  # type: ignore[override]
        return "/messages" if self.base_url.rstrip("/").endswith("/v1") else "/v1/messages"

    def _auth(self, key: str) -> dict[str, str]:
        headers = {"anthropic-version": "2023-06-01"}
        if self.compat.get("supportsMidConvoEffort"):
            headers["anthropic-beta"] = "thinking-binding-controls-2026-08-01"
        if key:
            headers["x-api-key"] = key
        return headers | super()._auth(key) if self.compat.get("authHeader") else headers

    def _items(self, turn: Turn) -> list[Json]:
        if isinstance(turn, Said):
            return [{"role": "user", "content": _parts(turn.content)}]
        blocks = [item for block in turn.content if (item := self._block(block))]
        items = [{"role": "assistant", "content": blocks}]
        if turn.results:
            # An error result may hold no image, so those follow the results.
            images = images_of(result for result in turn.results if result.is_error)
            items.append(
                {"role": "user", "content": [*map(_result, turn.results), *_parts(images)]}
            )
        return items

    def _block(self, block: Block) -> Json | None:
        if block.type == "text":
            return {"type": "text", "text": block.text}
        if block.type == "toolCall":
            return {
                "type": "tool_use",
                "id": block.id,
                "name": block.name,
                "input": block.arguments,
            }
        signature = block.thinking_signature or ""
        if block.redacted:
            return {"type": "redacted_thinking", "data": signature}
        if signature or self.compat.get("allowEmptySignature"):
            return {"type": "thinking", "thinking": block.thinking, "signature": signature}
        return None

    def _body(self, prompt: Prompt) -> Json:
        limit = self.max_tokens or DEFAULT_MAX_TOKENS
        body: Json = {"max_tokens": limit, **self._thinking_fields(prompt.request, limit)}
        mark_for_cache(prompt.items)
        if prompt.system:
            body["system"] = [{"type": "text", "text": prompt.system, **_CACHE}]
        if prompt.tools:
            body["tools"] = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "input_schema": tool.parameters,
                }
                for tool in prompt.tools
            ]
            if self.compat.get("supportsCacheControlOnTools", True):
                body["tools"][-1] |= _CACHE
        # A model that thinks cannot be made to call a tool.
        if prompt.force_tool and self._level(prompt.request) == "off":
            body["tool_choice"] = {"type": "tool", "name": prompt.force_tool}
        if prompt.force_schema:
            schema = {"type": "json_schema", "schema": prompt.force_schema.parameters}
            body.setdefault("output_config", {})["format"] = schema
        return body

    def _thinking_fields(self, request: Request, limit: int) -> Json:
        level = self._level(request)
        if level == "off":
            return {"thinking": {"type": "disabled"}} if self.reasoning else {}
        if self.compat.get("forceAdaptiveThinking"):
            thinking: Json = {"type": "adaptive", "display": "summarized"}
            if self.compat.get("supportsMidConvoEffort"):
                # These models refuse their earlier thinking once the prompt or the tools change.
                thinking["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
            effort = self._effort(request)
            effort = "low" if effort == "minimal" else effort
            return {"thinking": thinking, "output_config": {"effort": effort}}
        # Thinking counts against the limit, and needs at least 1,024 tokens of it.
        budget = min(_BUDGETS.get(level, 16_384), limit - 1024)
        return {"thinking": {"type": "enabled", "budget_tokens": budget}} if budget >= 1024 else {}

    def _decoder(self, reply: Reply) -> _Decoder:
        return _Decoder(reply)


def mark_for_cache(items: list[bytes]) -> None:
    """Ask for the transcript to be cached up to its last block."""
    if not items:
        return
    messages = decode(b"[%b]" % items[-1])
    last = messages[-1]
    if isinstance(last["content"], str):
        last["content"] = [{"type": "text", "text": last["content"]}]
    last["content"][-1] |= _CACHE
    items[-1] = encode(messages)[1:-1]


def _parts(content: list[Content]) -> list[Json]:
    return [
        {"type": "text", "text": block.text}
        if block.type == "text"
        else {
            "type": "image",
            "source": {"type": "base64", "media_type": block.mime_type, "data": block.data},
        }
        for block in content
    ]


def _result(result: ToolResultMessage) -> Json:
    content = [block for block in result.content if block.type == "text" or not result.is_error]
    return {
        "type": "tool_result",
        "tool_use_id": result.tool_call_id,
        "content": _parts(content),
        "is_error": result.is_error,
    }


class _Decoder:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._counts = dict.fromkeys(_COUNTS, 0)
        self._inputs: dict[int, str] = {}  # Arguments that came whole, with a block's start.
        self._reason: str | None = None

    def feed(self, event: Json) -> bool:
        reply = self._reply
        match event["type"]:
            case "content_block_delta" if reply.block(event["index"]):
                self._delta(event["index"], event["delta"])
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "content_block_stop":
                self._end(event["index"])
            case "message_start":
                if reply.message.content:
                    raise ProviderError("The stream ended, and another began in its place")
                reply.identify(event["message"].get("id"))
                self._usage(event["message"].get("usage"))
            case "message_delta":
                self._usage(event.get("usage"))
                self._stop(event["delta"])
            case "message_stop":
                for index in list(self._inputs):
                    self._end(index)
                if self._reason:
                    reply.stop_reason = "length" if self._reason == "max_tokens" else "stop"
                return True
        return False

    def _end(self, index: int) -> None:
        if whole := self._inputs.pop(index, None):
            self._reply.append(index, whole)
        self._reply.end(index)

    def _start(self, index: int, block: Json) -> None:
        reply = self._reply
        self._end(index)
        match block["type"]:
            case "text":
                reply.text(index, block.get("text") or "")
            case "thinking":
                reply.thinking(index, block.get("thinking") or "")
                reply.sign(index, block.get("signature") or "")
            case "redacted_thinking":
                reply.thinking(index, "", redacted=True)
                reply.sign(index, block["data"])
            case "tool_use":
                reply.call(index, block.get("id"), block.get("name"))
                if block.get("input"):
                    self._inputs[index] = encode(block["input"]).decode()
                    reply.count(self._inputs[index])

    def _delta(self, index: int, delta: Json) -> None:
        reply = self._reply
        match delta["type"]:
            case "text_delta":
                reply.append(index, delta["text"])
            case "thinking_delta":
                reply.append(index, delta["thinking"])
            case "input_json_delta" if delta["partial_json"]:
                self._inputs.pop(index, None)
                reply.append(index, delta["partial_json"])
            case "signature_delta" if isinstance(block := reply.block(index), ThinkingContent):
                reply.sign(index, (block.thinking_signature or "") + delta["signature"])

    def _usage(self, usage: Json | None) -> None:
        if usage:
            self._counts |= {name: usage[name] for name in _COUNTS if usage.get(name) is not None}
            self._reply.use(*self._counts.values())

    def _stop(self, delta: Json) -> None:
        match reason := delta.get("stop_reason"):
            case None:
                pass
            case "end_turn" | "tool_use" | "stop_sequence" | "pause_turn" | "max_tokens":
                self._reason = reason
            case "refusal":
                explanation = (delta.get("stop_details") or {}).get("explanation")
                raise ProviderError("The model refused", str(explanation or ""))
            case _:
                raise ProviderError("The provider stopped the reply", str(reason))
