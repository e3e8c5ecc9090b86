"""Any of pydantic-ai's models: Gemini, Bedrock, Azure and the rest."""

from __future__ import annotations

import asyncio
import base64
import os
from collections.abc import AsyncGenerator, Callable, Mapping
from functools import partial
from typing import Any, cast

from pillion.errors import UsageError, how_to_install
from pillion.messages import Content
from pillion.models.adapter import Adapter
from pillion.models.call import Call
from pillion.models.encoding import Json, decode, encode
from pillion.models.failures import ProviderError, explain, explain_body
from pillion.models.history import Said, clean, images_of, split
from pillion.models.reply import Block, Reply
from pillion.operations.values import well_formed

try:
    from pydantic_ai import exceptions, messages
    from pydantic_ai.direct import model_request_stream
    from pydantic_ai.models import Model, ModelRequestParameters
    from pydantic_ai.settings import ModelSettings
    from pydantic_ai.tools import ToolDefinition
except ImportError as missing:
    raise UsageError(
        f"This model needs pydantic-ai ({missing}). {how_to_install('providers')}"
    ) from None

# What a provider may want back with a part. As JSON, they are a block's signature.
_KEPT = ("id", "signature", "provider_name", "provider_details")
_SECRET_VARIABLES = ("_KEY", "_TOKEN", "_SECRET", "_TOKEN_BEDROCK")

_running: set[asyncio.Task[None]] = set()


class PydanticAI(Adapter):
    """Wraps a model of pydantic-ai's, or a function that makes one from a request's key."""

    api = "pydantic-ai"

    def __init__(
        self,
        model: Model | Callable[[str], Model],
        *,
        model_settings: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        if isinstance(model, Model):
            settings = {"id": model.model_name, "provider": model.system, **settings}
        super().__init__(**settings)
        self._model = model
        self._model_settings = model_settings or {}

    async def _attempt(self, call: Call) -> AsyncGenerator[None, None]:
        key = await call.reveal(call.request.api_key or self.api_key or "")
        # The SDKs find credentials of their own, and quote what a server says.
        call.secrets += [v for name, v in os.environ.items() if name.endswith(_SECRET_VARIABLES)]
        model = self._model
        if not isinstance(model, Model):
            model = await call.wait(partial(asyncio.to_thread, model, key))
        call.secrets += _keys_of(model)
        payload = await self._payload(call, model)

        # The SDKs' cancel scopes must be left in the task that entered them, and some take their
        # time to stop. So they get a task of their own.
        events: asyncio.Queue[object] = asyncio.Queue(1)
        task = asyncio.create_task(_pump(model, payload, self._parameters(call), events))
        _running.add(task)
        task.add_done_callback(_running.discard)
        try:
            while True:
                event = await self._wait(call, events.get)
                if isinstance(event, Exception):
                    raise await self._failure(call, event)
                if isinstance(event, messages.ModelResponse):
                    _finish(call.reply, event, scripted=model.system in ("function", "test"))
                    return
                if event is None:
                    await call.hook("on_response", 200, {})
                    call.reply.begin()
                else:
                    await call.hook("on_provider_stream_event", event)
                    _apply(call.reply, event)
                yield
        finally:
            task.cancel()

    async def _payload(self, call: Call, model: Model) -> Json:
        request = call.request
        settings: Json = {"cache": True}
        if model.system != "bedrock":  # It would warn that it ignores this.
            settings["max_retries"] = 0
        if self.headers:
            settings["extra_headers"] = await self._extra_headers(call)
        if self.max_tokens:
            settings["max_tokens"] = self.max_tokens
        if (level := self._level(request)) != "off":
            settings["thinking"] = level
        elif self.reasoning:
            settings["thinking"] = False
        payload: Json = {
            "messages": self._messages(call),
            "model_settings": {**settings, **self._model_settings},
        }
        if request.on_payload:
            adapter = messages.ModelMessagesTypeAdapter
            payload["messages"] = adapter.dump_python(payload["messages"], mode="json")
            payload = await call.hook("on_payload", payload) or payload
            payload["messages"] = adapter.validate_json(encode(payload["messages"]))
        return payload

    def _parameters(self, call: Call) -> ModelRequestParameters:
        tools = [
            ToolDefinition(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=decode(encode(tool.parameters)),
                strict=False,
            )
            for tool in call.request.tools
        ]
        if forced := [tool for tool in tools if tool.name == call.request.force_tool]:
            # As an output tool it is forced where the model allows that, and offered elsewhere.
            return ModelRequestParameters(
                output_mode="tool", output_tools=forced, allow_text_output=False
            )
        return ModelRequestParameters(function_tools=tools)

    def _messages(self, call: Call) -> list[messages.ModelMessage]:
        system, groups = split(call.request.messages)
        converted: list[messages.ModelMessage] = []
        asked: list[messages.ModelRequestPart] = []
        if system:
            asked.append(messages.SystemPromptPart(well_formed(system)))
        used_ids: set[str] = set()
        for turn in filter(None, (clean(group, self._reader, used_ids) for group in groups)):
            if isinstance(turn, Said):
                asked.append(_prompt(turn.content))
                continue
            if asked:
                converted.append(messages.ModelRequest(asked))
            converted.append(messages.ModelResponse([_part(block) for block in turn.content]))
            asked = [
                messages.ToolReturnPart(
                    result.tool_name,
                    well_formed(result.text),
                    result.tool_call_id,
                    outcome="failed" if result.is_error else "success",
                )
                for result in turn.results
            ]
            if images := images_of(turn.results):
                asked.append(_prompt(images))
        return [*converted, messages.ModelRequest(asked)] if asked else converted

    async def _failure(self, call: Call, error: Exception) -> Exception:
        if isinstance(error, exceptions.ModelHTTPError) and error.status_code >= 300:
            headers = dict(error.headers or {})
            if not error.in_stream:
                await call.hook("on_response", error.status_code, headers)
            body = error.body
            detail = explain_body(encode(body) if not isinstance(body, str) else body.encode())
            return self._refused(error.status_code, detail, error.retry_after)
        if isinstance(error, exceptions.ModelConnectionError):
            return ProviderError(f"Connection error with {self.provider}", str(error))
        if isinstance(error, exceptions.AgentRunError):
            return ProviderError("The provider reported an error", explain(error))
        return error


async def _pump(
    model: Model, payload: Json, parameters: ModelRequestParameters, events: asyncio.Queue[object]
) -> None:
    """Put `None` once the stream is open, then its events, then the response or an exception."""
    try:
        async with (
            model,
            model_request_stream(
                model,
                payload["messages"],
                model_settings=cast(ModelSettings, payload["model_settings"]),
                model_request_parameters=parameters,
            ) as stream,
        ):
            await events.put(None)
            async for event in stream:
                await events.put(event)
            response = stream.get()
        await events.put(response)
    except Exception as error:
        if not cast(asyncio.Task[None], asyncio.current_task()).cancelling():
            await events.put(error)


def _keys_of(model: Model) -> list[str]:
    client = getattr(model, "client", None)
    holders = (client, getattr(client, "_api_client", None))  # Google's client wraps another.
    return [key for holder in holders if isinstance(key := getattr(holder, "api_key", None), str)]


def _prompt(content: list[Content]) -> messages.UserPromptPart:
    return messages.UserPromptPart(
        [
            well_formed(block.text)
            if block.type == "text"
            else messages.BinaryContent(base64.b64decode(block.data), media_type=block.mime_type)
            for block in content
        ]
    )


def _part(block: Block) -> messages.ModelResponsePart:
    def kept(signature: str | None) -> Json:
        return decode(signature.encode()) if signature else {}

    if block.type == "text":
        return messages.TextPart(well_formed(block.text), **kept(block.text_signature))
    if block.type == "thinking":
        return messages.ThinkingPart(well_formed(block.thinking), **kept(block.thinking_signature))
    arguments = decode(encode(block.arguments))
    return messages.ToolCallPart(block.name, arguments, block.id, **kept(block.thought_signature))


def _apply(reply: Reply, event: object) -> None:
    if isinstance(event, messages.PartStartEvent):
        _take(reply, event.index, event.part)
    elif isinstance(event, messages.PartDeltaEvent) and reply.block(event.index):
        name = "args_delta" if event.delta.part_delta_kind == "tool_call" else "content_delta"
        if isinstance(delta := getattr(event.delta, name, None), str):
            reply.append(event.index, delta)


def _take(reply: Reply, key: int, part: messages.ModelResponsePart) -> None:
    """Bring a block up to date with a part, starting it if need be."""
    if isinstance(part, messages.ToolCallPart):
        if reply.block(key) is None:
            reply.call(key, part.tool_call_id, part.tool_name)
        arguments = part.args or ""
        reply.complete(key, arguments if isinstance(arguments, str) else encode(arguments).decode())
    elif isinstance(part, messages.TextPart | messages.ThinkingPart):
        (reply.text if isinstance(part, messages.TextPart) else reply.thinking)(key, "")
        reply.complete(key, part.content)
    else:
        return
    if kept := {name: value for name in _KEPT if (value := getattr(part, name, None))}:
        reply.sign(key, encode(kept).decode())


def _finish(reply: Reply, response: messages.ModelResponse, *, scripted: bool) -> None:
    for key, part in enumerate(response.parts):
        _take(reply, key, part)
    reply.identify(response.provider_response_id)
    usage = response.usage
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    reply.use(usage.input_tokens - read - written, usage.output_tokens, read, written)
    reason = response.finish_reason
    if reason in ("content_filter", "error"):
        raise ProviderError("The provider stopped the reply", reason)
    if reason or scripted:
        reply.stop_reason = "length" if reason == "length" else "stop"
