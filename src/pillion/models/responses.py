"""OpenAI Responses. Nothing is stored at the provider: thinking comes back encrypted."""

from __future__ import annotations

from pillion.messages import Content, TextContent, ThinkingContent, ToolResultMessage
from pillion.models.completions import OPENAI, data_url, function, response_format
from pillion.models.encoding import Json, decode, encode
from pillion.models.failures import ProviderError, reported
from pillion.models.history import Said, Turn
from pillion.models.http import Http, Prompt
from pillion.models.reply import Block, Reply

LEAST_TOKENS = 16  # A lower limit is refused.


class OpenAIResponses(Http):
    """A model behind `POST {base_url}/responses`."""

    api = "openai-responses"
    home = OPENAI
    path = "/responses"
    items_field = "input"

    def _items(self, turn: Turn) -> list[Json]:
        if isinstance(turn, Said):
            return [{"role": "user", "content": _parts(turn.content)}]
        # An item that is named by its id is refused without the thinking that led to it.
        thoughts = [_thought(block) for block in turn.content if block.type == "thinking"]
        items = [_item(block, thoughts) for block in turn.content]
        return [*filter(None, items), *map(_result, turn.results)]

    def _body(self, prompt: Prompt) -> Json:
        body: Json = {"store": False}
        if prompt.system:
            body["instructions"] = prompt.system
        if self.max_tokens and self.compat.get("supportsMaxOutputTokens", True):
            body["max_output_tokens"] = max(self.max_tokens, LEAST_TOKENS)
        if effort := self._effort(prompt.request):
            body["reasoning"] = {"effort": effort}
        if self._level(prompt.request) != "off":
            body["reasoning"]["summary"] = "auto"
        if effort or self.reasoning:
            body["include"] = ["reasoning.encrypted_content"]
        if prompt.tools:
            # Left unsaid, `strict` would make every optional parameter a required one.
            body["tools"] = [
                {"type": "function", **function(tool), "strict": False} for tool in prompt.tools
            ]
        if prompt.force_tool:
            body["tool_choice"] = {"type": "function", "name": prompt.force_tool}
        if tool := prompt.force_schema:
            schema = {"type": "json_schema", "name": tool.name, "schema": tool.parameters}
            body["text"] = {"format": schema}
            if prompt.llama:  # It ignores `text`, and hands other fields to Chat Completions.
                body["response_format"] = response_format(tool)
        return body

    def _decoder(self, reply: Reply) -> _Decoder:
        return _Decoder(reply, self.max_tokens)


def _parts(content: list[Content]) -> list[Json]:
    return [
        {"type": "input_text", "text": block.text}
        if block.type == "text"
        else {"type": "input_image", "image_url": data_url(block), "detail": "auto"}
        for block in content
    ]


def _item(block: Block, thoughts: list[Json | None]) -> Json | None:
    if block.type == "text":
        return _message(block, named=all(thoughts))
    if block.type == "thinking":
        return _thought(block)
    item: Json = {
        "type": "function_call",
        "call_id": block.id,
        "name": block.name,
        "arguments": encode(block.arguments).decode(),
        "status": "completed",  # As it was given. Otherwise the thinking after it may be dropped.
    }
    if any(thoughts) and (block.thought_signature or "").startswith("fc_"):
        item["id"] = block.thought_signature
    return item


def _thought(block: ThinkingContent) -> Json | None:
    item = _signature(block.thinking_signature)
    # A bare id points at something that the provider was told not to store.
    return item if item.get("encrypted_content") or item.get("content") else None


def _message(block: TextContent, *, named: bool) -> Json:
    item: Json = {"type": "message", "role": "assistant", "content": block.text}
    signature = _signature(block.text_signature)
    if named and signature.get("id"):
        content = [{"type": "output_text", "text": block.text, "annotations": []}]
        item |= {"id": signature["id"], "status": "completed", "content": content}
    if signature.get("phase"):
        item["phase"] = signature["phase"]
    return item


def _signature(text: str | None) -> Json:
    """As in Pi, a signature is JSON: a whole reasoning item, or a message's id and phase."""
    return decode(text.encode()) if text and text.startswith("{") else {}


def _whole(item: Json) -> str:
    return encode({name: value for name, value in item.items() if value is not None}).decode()


def _result(result: ToolResultMessage) -> Json:
    plain = all(block.type == "text" for block in result.content)
    output = result.text if plain else _parts(result.content)
    return {"type": "function_call_output", "call_id": result.tool_call_id, "output": output}


class _Decoder:
    """Each output item is one block."""

    def __init__(self, reply: Reply, limit: int | None) -> None:
        self._reply = reply
        self._limit = limit
        self._cut_off = False
        self._thoughts: dict[object, Block | None] = {}  # By the item's id.

    def feed(self, event: Json) -> bool:
        reply = self._reply
        item = event.get("item") or {}
        # llama.cpp sends no `output_index`, and names a call by its `call_id` alone.
        name = event.get("item_id") or item.get("id") or item.get("call_id")
        key = event.get("output_index", name)
        match event.get("type", "").removeprefix("response."):
            case "output_text.delta":
                reply.text(key, event["delta"])
            case "function_call_arguments.delta":
                reply.append(key, event["delta"])
            case "function_call_arguments.done" if reply.block(key):
                reply.complete(key, event.get("arguments") or "")
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                reply.thinking(key, event["delta"])
            case "reasoning_summary_part.added" if event.get("summary_index"):
                reply.thinking(key, "\n\n")
            case "output_item.added":
                self._start(key, item)
            case "output_item.done":
                self._end(key, item)
            case "created":
                reply.identify(event["response"].get("id"))
            case "completed" | "incomplete" | "failed" as outcome:
                self._finish(event["response"], outcome)
                return True
        return False

    def _start(self, key: object, item: Json) -> None:
        match item["type"]:
            case "message":
                self._reply.text(key, "")
            case "reasoning":
                self._reply.thinking(key, "")
            case "function_call":
                self._reply.call(key, item.get("call_id"), item.get("name"))

    def _end(self, key: object, item: Json) -> None:
        reply = self._reply
        if item["type"] not in ("message", "reasoning", "function_call"):
            return
        if reply.block(key) is None:
            self._start(key, item)
        if item["type"] == "message":
            parts = item.get("content") or []
            if refusal := "".join(part.get("refusal") or "" for part in parts):
                raise ProviderError("The model refused", refusal)
            reply.complete(key, "".join(part.get("text") or "" for part in parts))
            signature = {"v": 1} | {name: item[name] for name in ("id", "phase") if item.get(name)}
            reply.sign(key, encode(signature).decode())
        elif item["type"] == "reasoning":
            parts = item.get("summary") or item.get("content") or []
            reply.complete(key, "\n\n".join(part["text"] for part in parts))
            reply.sign(key, _whole(item))
            if not item.get("encrypted_content"):
                self._thoughts[item.get("id")] = reply.block(key)
        else:
            reply.complete(key, item.get("arguments") or "")
            reply.sign(key, item.get("id") or "")
            self._cut_off |= item.get("status") == "incomplete"
        reply.end(key)

    def _finish(self, response: Json, outcome: str) -> None:
        reply = self._reply
        reply.identify(response.get("id"))
        if usage := response.get("usage"):
            details = usage.get("input_tokens_details") or {}
            read, written = (
                details.get("cached_tokens") or 0,
                details.get("cache_write_tokens") or 0,
            )
            fresh = (usage.get("input_tokens") or 0) - read - written
            reply.use(fresh, usage.get("output_tokens") or 0, read, written)
        if outcome == "failed" or response.get("error"):
            raise reported(response.get("error") or "The response failed, with no reason given.")
        # Some servers give items, or the end of them, only here.
        silent = not reply.message.content
        for index, item in enumerate(response.get("output") or ()):
            if silent or reply.block(index):
                self._end(index, item)
            elif isinstance(block := self._thoughts.get(item.get("id")), ThinkingContent):
                block.thinking_signature = _whole(item)  # Azure encrypts it only now.
        if outcome == "completed" and response.get("status") != "incomplete":
            # llama.cpp calls a reply complete even when the limit has cut it.
            spent = self._limit and reply.message.usage.output == max(self._limit, LEAST_TOKENS)
            reply.stop_reason = "length" if spent or self._cut_off else "stop"
            return
        reason = (response.get("incomplete_details") or {}).get("reason") or "max_output_tokens"
        if reason != "max_output_tokens":
            raise ProviderError("The provider stopped the reply", str(reason))
        reply.stop_reason = "length"
