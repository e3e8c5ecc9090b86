"""OpenAI Chat Completions, which most servers speak."""

from __future__ import annotations

import re

from pillion.messages import Content, ImageContent, ThinkingContent, ToolCallContent, text_of
from pillion.models.encoding import Json, decode, encode
from pillion.models.failures import ProviderError, reported
from pillion.models.history import Said, Turn, images_of
from pillion.models.http import Http, Prompt
from pillion.models.protocol import Request, ToolSpec
from pillion.models.reply import Reply
from pillion.operations.values import well_formed

OPENAI = ("openai", "https://api.openai.com/v1", "OPENAI_API_KEY")
_MAX_NAME = 256
_TEMPLATE_TOKENS = 512  # What a chat template may add to a prompt.
_IMAGE_TOKENS = 2048
_IMAGE_DATA = re.compile(rb'"url":"data:[^"]*')
_THINKING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
# Gateways pass on their upstream's own finish reasons.
_CUT_OFF = {"length", "model_length", "max_tokens", "max_output_tokens"}
_FINISHED = {"stop", "tool_calls", "function_call", "end", "eos", "eos_token"}
_FINISHED |= {"end_turn", "stop_sequence", "tool_use"}


class OpenAICompletions(Http):
    """A model behind `POST {base_url}/chat/completions`."""

    api = "openai-completions"
    home = OPENAI
    path = "/chat/completions"

    def _items(self, turn: Turn) -> list[Json]:
        if isinstance(turn, Said):
            return [_user(turn.content)]
        # A string, not parts: some models imitate the parts in their answers.
        text = "".join(block.text for block in turn.content if block.type == "text")
        reply: Json = {"role": "assistant", "content": text}
        if calls := [_call(block) for block in turn.content if block.type == "toolCall"]:
            reply["tool_calls"] = calls
            if not text and not self.compat.get("requiresNonNullAssistantContent"):
                reply["content"] = None
        if self.compat.get("requiresReasoningContentOnAssistantMessages"):
            reply["reasoning_content"] = ""
        reply |= _thinking([block for block in turn.content if block.type == "thinking"])

        items = [reply]
        for result in turn.results:
            items.append(
                {"role": "tool", "tool_call_id": result.tool_call_id, "content": result.text}
            )
            if self.compat.get("requiresToolResultName"):
                items[-1]["name"] = result.tool_name
        if images := images_of(turn.results):
            items.append(_user(images))
        return items

    def _body(self, prompt: Prompt) -> Json:
        compat, official = self.compat, self._url.host == "api.openai.com"
        if prompt.system:
            developer = self.reasoning and compat.get("supportsDeveloperRole", official)
            role = "developer" if developer else "system"
            prompt.items.insert(0, encode({"role": role, "content": prompt.system}))
        if compat.get("cacheControlFormat") == "anthropic":
            from pillion.models.anthropic import mark_for_cache

            mark_for_cache(prompt.items)

        body = self._thinking_fields(prompt.request)
        if compat.get("supportsUsageInStreaming", True):
            body["stream_options"] = {"include_usage": True}
        if compat.get("supportsStore", official):
            body["store"] = False
        if self.max_tokens:
            usual = "max_completion_tokens" if official else "max_tokens"
            body[compat.get("maxTokensField", usual)] = self._room(prompt, self.max_tokens)
        if prompt.tools or compat.get("requiresToolsWithToolHistory"):
            body["tools"] = [{"type": "function", "function": function(t)} for t in prompt.tools]
        if prompt.force_tool:
            body["tool_choice"] = {"type": "function", "function": {"name": prompt.force_tool}}
        if prompt.force_schema:
            body["response_format"] = response_format(prompt.force_schema)
        if routing := compat.get("openRouterRouting"):
            body["provider"] = routing
        return body

    def _room(self, prompt: Prompt, wanted: int) -> int:
        """vLLM and OpenRouter refuse a limit that the prompt leaves no room for."""
        if wanted <= (least := self.context_window // 8):
            return wanted
        size = sum(map(len, prompt.items)) + len(encode([*map(function, prompt.tools)]))
        room = self.context_window - size // 3 - _TEMPLATE_TOKENS
        if room < wanted:  # An image takes far fewer tokens than its bytes suggest.
            images = (found for item in prompt.items for found in _IMAGE_DATA.finditer(item))
            room += sum((each.end() - each.start()) // 3 - _IMAGE_TOKENS for each in images)
        return min(wanted, max(room, least))

    def _thinking_fields(self, request: Request) -> Json:
        effort, on = self._effort(request), self._level(request) != "off"
        if not (on or self.reasoning):
            return {}
        body: Json = {}
        match self.compat.get("thinkingFormat"):
            case "openrouter":
                return {"reasoning": {"effort": effort or "none"}}
            case "qwen":
                return {"enable_thinking": on}
            case "qwen-chat-template":
                return {"chat_template_kwargs": {"enable_thinking": on}}
            case "deepseek" | "zai":
                body["thinking"] = {"type": "enabled" if on else "disabled"}
            case "together":
                body["reasoning"] = {"enabled": on}
        if effort and self.compat.get("supportsReasoningEffort", True):
            body["reasoning_effort"] = effort
        return body

    def _decoder(self, reply: Reply) -> _Decoder:
        return _Decoder(reply, self.compat.get("supportsFinishReason", True))


def function(tool: ToolSpec) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def response_format(tool: ToolSpec) -> Json:
    return {"type": "json_schema", "json_schema": {"name": tool.name, "schema": tool.parameters}}


def data_url(image: ImageContent) -> str:
    return f"data:{image.mime_type};base64,{image.data}"


def _user(content: list[Content]) -> Json:
    if all(block.type == "text" for block in content):
        return {"role": "user", "content": text_of(content)}
    parts = [
        {"type": "text", "text": block.text}
        if block.type == "text"
        else {"type": "image_url", "image_url": {"url": data_url(block)}}
        for block in content
    ]
    return {"role": "user", "content": parts}


def _call(call: ToolCallContent) -> Json:
    called = {"name": call.name, "arguments": encode(call.arguments).decode()}
    item: Json = {"id": call.id, "type": "function", "function": called}
    if call.thought_signature:
        item["extra_content"] = {"google": {"thought_signature": call.thought_signature}}
    return item


def _thinking(blocks: list[ThinkingContent]) -> Json:
    """As in Pi, a signature is the field that the thinking came in, or OpenRouter's details."""
    for block in blocks:
        if block.thinking_signature and block.thinking_signature.startswith("["):
            return {"reasoning_details": decode(block.thinking_signature.encode())}
    if blocks and (name := blocks[0].thinking_signature) in _THINKING_FIELDS:
        return {str(name): "\n".join(block.thinking for block in blocks)}
    return {}


class _Decoder:
    """Text and thinking are each one block, however the server interleaves them with calls."""

    def __init__(self, reply: Reply, says_why: bool) -> None:
        self._reply = reply
        self._says_why = says_why
        self._calls: dict[object, tuple[object, int]] = {}  # By index: the id, and our key.
        self._keys: dict[object, int] = {}  # By id, for servers that send no index.
        self._started = 0
        self._details: list[tuple[Json, str, list[str]]] = []
        self._refusal: list[str] = []

    def feed(self, event: Json) -> None:
        reply = self._reply
        if event.get("done") is True and not self._says_why and not reply.stop_reason:
            self._finish("stop")
        if reply.message.response_id is None:
            reply.identify(event.get("id"))
        choice = (event.get("choices") or [{}])[0]
        if usage := event.get("usage") or choice.get("usage"):
            self._usage(usage)
        if choice.get("error"):
            raise reported(choice)
        if delta := choice.get("delta"):
            self._delta(delta)
        if reason := choice.get("finish_reason"):
            self._finish(str(reason).lower(), str(choice.get("native_finish_reason")).lower())

    def _delta(self, delta: Json) -> None:
        reply = self._reply
        for name in _THINKING_FIELDS:
            if thinking := delta.get(name):
                fresh = reply.block("thinking") is None
                reply.thinking("thinking", thinking)
                if fresh:
                    reply.sign("thinking", name)
                break  # Some servers send the same text in two fields.
        for detail in delta.get("reasoning_details") or ():
            self._detail(detail)
        if content := delta.get("content"):
            self._content(content)
        if refusal := delta.get("refusal"):
            reply.count(refusal)
            self._refusal.append(refusal)
        for call in delta.get("tool_calls") or ():
            self._call(call)

    def _content(self, content: str | list[Json]) -> None:
        if isinstance(content, str):
            self._reply.text("text", content)
            return
        for part in content:  # Mistral's models that think send parts.
            for thought in part.get("thinking") or ():
                self._reply.thinking("thinking", thought.get("text") or "")
            if text := part.get("text"):
                self._reply.text("text", text)

    def _call(self, part: Json) -> None:
        reply, called = self._reply, part.get("function") or {}
        index, call_id, name = part.get("index"), part.get("id"), called.get("name")
        if not (call_id or name or called.get("arguments") or part.get("extra_content")):
            return  # Some servers send a blank call beside their text.
        known_id, key = self._calls.get(index, (None, None))
        if call_id and known_id and call_id != known_id:
            # Some servers give every call the same index, and others every chunk a new id.
            key = self._keys.get(call_id, None if name else key)
        elif name and key is not None and called.get("arguments") and reply.has_arguments(key):
            key = None  # A second whole call, with neither an index nor an id of its own.
        if key is None:
            key = self._started = self._started + 1
            reply.call(key, call_id, name)
            self._calls[index] = (call_id, key)
            self._keys[call_id] = key
        elif name and isinstance(block := reply.block(key), ToolCallContent):
            reply.count(name)  # It comes late, in pieces, or again with each chunk.
            name = name if name.startswith(block.name) else block.name + name
            block.name = well_formed(name[:_MAX_NAME])
        arguments = called.get("arguments")
        if arguments is not None:
            reply.append(
                key, arguments if isinstance(arguments, str) else encode(arguments).decode()
            )
        google = (part.get("extra_content") or {}).get("google") or {}
        if signature := google.get("thought_signature"):
            reply.sign(key, signature)

    def _detail(self, detail: Json) -> None:
        """OpenRouter streams each detail in pieces, and wants it back whole."""
        self._reply.thinking("thinking", "")
        self._reply.count(encode(detail).decode())
        name = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail["type"], "")
        last = self._details[-1][0] if self._details else {}
        if name and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            last |= {key: value for key, value in detail.items() if value}
        else:
            self._details.append((detail, name, []))
        self._details[-1][2].append(detail.get(name) or "")

    def _usage(self, usage: Json) -> None:
        details = usage.get("prompt_tokens_details") or {}
        read = (
            details.get("cached_tokens")
            or usage.get("prompt_cache_hit_tokens")
            or usage.get("cached_tokens")
            or 0
        )
        written = details.get("cache_write_tokens") or 0
        fresh = (usage.get("prompt_tokens") or 0) - read - written
        self._reply.use(fresh, usage.get("completion_tokens") or 0, read, written)
        if isinstance(billed := usage.get("cost"), int | float) and 0 <= billed < 1e9:
            self._reply.message.usage.cost.total = billed

    def _finish(self, reason: str, native: str = "") -> None:
        """`native` is the upstream's own reason, which OpenRouter's may gloss over."""
        if self._refusal:
            raise ProviderError("The model refused", "".join(self._refusal))
        if self._details:
            details = [
                {**detail, name: "".join(pieces)} if name else detail
                for detail, name, pieces in self._details
            ]
            self._reply.sign("thinking", encode(details).decode())
        message = self._reply.message
        if native.startswith("malformed") and not (message.text.strip() or message.tool_calls):
            raise ProviderError("The provider returned an error in place of a reply", native)
        if reason in _CUT_OFF or native in _CUT_OFF:
            self._reply.stop_reason = "length"
        elif reason in _FINISHED:
            # A gateway may add a last chunk of its own, which must not undo "length".
            self._reply.stop_reason = self._reply.stop_reason or "stop"
        elif reason == "error":
            raise ProviderError("The provider returned an error in place of a finish reason")
        else:
            raise ProviderError("The provider stopped the reply", reason)
