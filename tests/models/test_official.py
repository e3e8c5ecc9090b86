"""The official packages judge the wire."""

import json
from collections.abc import Iterable, Sequence
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import anthropic
import openai
import pytest
from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming as BetaParams
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from typing_extensions import NotRequired, Required, get_type_hints, is_typeddict  # noqa: UP035

from pillion.messages import (
    ImageContent,
    SystemMessage,
    TextContent,
    ToolResultMessage,
    UserMessage,
)
from pillion.models import resolve

PARAMS = {
    "openai-completions": CompletionCreateParamsStreaming,
    "openai-responses": ResponseCreateParamsStreaming,
    "anthropic-messages": MessageCreateParamsStreaming,
}
PICTURE = [TextContent(text="Look"), ImageContent(data="aGk=", mime_type="image/png")]
CALLS = [("c1", "weather", '{"city": "Zürich 🌧"}'), ("c2", "weather", '{"n": [1, {"a": null}]}')]


def fits(value, kind):
    """Stricter than pydantic, which allows unknown keys and does not look inside an Iterable."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin in (Required, NotRequired, Annotated):
        return fits(value, inner[0])
    if origin in (Union, UnionType):
        return any(fits(value, option) for option in inner)
    if origin is Literal:
        return any(value == option and type(value) is type(option) for option in inner)
    if is_typeddict(kind):
        hints = get_type_hints(kind, include_extras=True)
        needed = {name for name, hint in hints.items() if get_origin(hint) is Required}
        return (
            isinstance(value, dict)
            and needed <= value.keys() <= hints.keys()
            and all(fits(item, hints[name]) for name, item in value.items())
        )
    if origin is dict:
        return isinstance(value, dict) and all(fits(item, inner[1]) for item in value.values())
    if origin in (list, Iterable, Sequence):
        return isinstance(value, list) and all(fits(item, inner[0]) for item in value)
    return kind in (Any, object) or type(value) is kind


@pytest.mark.parametrize("level", ["off", "high"])
@pytest.mark.parametrize("force", ["tool", "schema"])
@pytest.mark.parametrize("author", ["completions", "responses", "anthropic"])
async def test_requests_satisfy_the_parameter_types(api, apis, reply, tool, author, force, level):
    # Chat Completions has no official field for thinking.
    apis[author].says("Checking.", CALLS, thinking="" if author == "completions" else "Hmm.")
    api.says("Fine.")
    messages = [
        SystemMessage(content="Be brief."),
        UserMessage(content=PICTURE),
        await reply(apis[author].model()),
        ToolResultMessage(tool_call_id="c1", tool_name="weather", content=PICTURE),
        ToolResultMessage(tool_call_id="c2", tool_name="weather", content=PICTURE, is_error=True),
        UserMessage(content="And?"),
    ]
    model = api.model(reasoning=True, max_tokens=4096, force=force)
    await reply(model, *messages, tools=[tool], force_tool="weather", thinking_level=level)
    assert len(api.server.requests) == 2
    assert fits(api.server.body, PARAMS[model.api])


@pytest.mark.parametrize(
    ("model", "params"),
    [("claude-opus-5-5", BetaParams), ("claude-opus-4-8", MessageCreateParamsStreaming)],
)
async def test_adaptive_thinking_satisfies_the_parameter_types(apis, server, reply, model, params):
    apis["anthropic"].says("Fine.")
    model = resolve(f"anthropic/{model}", base_url=server.url, api_key="k")
    await reply(model, thinking_level="minimal")
    assert server.body["thinking"]["type"] == "adaptive"
    assert ("anthropic-beta" in server.requests[0].headers) == (params is BetaParams)
    assert fits(server.body, params)


@pytest.mark.parametrize("change", [{"role": "owner"}, {"surprise": 1}, {"content": [{"type": 3}]}])
async def test_the_type_check_finds_a_fault_deep_in_a_list(api, reply, change):
    api.says("Fine.")
    model = api.model()
    await reply(model)
    api.server.body[model.items_field][0] |= change
    assert not fits(api.server.body, PARAMS[model.api])


async def by_completions(url):
    async with (
        openai.AsyncOpenAI(base_url=url, api_key="k") as client,
        client.chat.completions.stream(model="m", messages=[]) as stream,
    ):
        final = await stream.get_final_completion()
    message, usage = final.choices[0].message, final.usage
    cached = usage.prompt_tokens_details.cached_tokens
    return (
        final.id,
        getattr(message, "reasoning_content", ""),
        message.content or "",
        [
            (c.id, c.function.name, json.loads(c.function.arguments))
            for c in message.tool_calls or []
        ],
        (usage.prompt_tokens - cached, cached, usage.completion_tokens),
    )


async def by_responses(url):
    async with (
        openai.AsyncOpenAI(base_url=url, api_key="k") as client,
        client.responses.stream(model="m", input="") as stream,
    ):
        final = await stream.get_final_response()
    cached = final.usage.input_tokens_details.cached_tokens
    return (
        final.id,
        "".join(item.summary[0].text for item in final.output if item.type == "reasoning"),
        final.output_text,
        [
            (c.call_id, c.name, json.loads(c.arguments))
            for c in final.output
            if c.type == "function_call"
        ],
        (final.usage.input_tokens - cached, cached, final.usage.output_tokens),
    )


async def by_anthropic(url):
    async with (
        anthropic.AsyncAnthropic(base_url=url, api_key="k") as client,
        client.messages.stream(model="m", messages=[], max_tokens=9) as stream,
    ):
        final = await stream.get_final_message()
    return (
        final.id,
        "".join(block.thinking for block in final.content if block.type == "thinking"),
        "".join(block.text for block in final.content if block.type == "text"),
        [(c.id, c.name, c.input) for c in final.content if c.type == "tool_use"],
        (final.usage.input_tokens, final.usage.cache_read_input_tokens, final.usage.output_tokens),
    )


OFFICIAL = {
    "openai-completions": by_completions,
    "openai-responses": by_responses,
    "anthropic-messages": by_anthropic,
}


@pytest.mark.parametrize(
    "said",
    [
        {"text": "Grüezi 👋\u2028\r\n\ndata: x"},
        {"calls": CALLS},
        {"thinking": "Let me see…", "text": "Checking.", "calls": CALLS},
    ],
)
async def test_we_assemble_the_same_message_from_the_same_stream(api, reply, said):
    api.says(**said)
    ours = await reply(api.model())
    assert await OFFICIAL[ours.api](api.server.url) == (
        ours.response_id,
        "".join(block.thinking for block in ours.content if block.type == "thinking"),
        ours.text,
        [(call.id, call.name, call.arguments) for call in ours.tool_calls],
        (ours.usage.input, ours.usage.cache_read, ours.usage.output),
    )
    assert api.server.requests[0].target == api.server.requests[1].target
