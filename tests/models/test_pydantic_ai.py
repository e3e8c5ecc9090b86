"""pydantic-ai's real model classes and the vendors' SDKs, against the loopback server."""

import asyncio
import json
import struct
import zlib

import pytest
from pydantic_ai.models.function import FunctionModel

from pillion.abort import Signal
from pillion.messages import (
    ImageContent,
    SystemMessage,
    ToolResultMessage,
    UserMessage,
    dump_messages,
    load_messages,
)
from pillion.models import PydanticAI, Request, is_overflow, is_transient, resolve

KEY = "dummy-key-0123456789"


def gemini(apis):
    call = {
        "functionCall": {"name": "weather", "args": {"city": "Oslo"}},
        "thoughtSignature": "U0lH",
    }
    parts = [{"text": "Hmm", "thought": True}, {"text": "Check"}, {"text": "ing."}, call]
    events = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
    usage = {"promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 7}
    events.append({"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage})
    return [apis["completions"].sse(event) for event in events]


def bedrock(_):
    def frame(kind, **payload):
        headers = b"".join(
            struct.pack(f"!B{len(name)}sBH", len(name), name, 7, len(value)) + value
            for name, value in [(b":event-type", kind.encode()), (b":message-type", b"event")]
        )
        body = json.dumps(payload).encode()
        data = struct.pack("!II", len(headers) + len(body) + 16, len(headers))
        data += struct.pack("!I", zlib.crc32(data)) + headers + body
        return data + struct.pack("!I", zlib.crc32(data))

    def delta(index, **delta):
        return frame("contentBlockDelta", contentBlockIndex=index, delta=delta)

    call = {"toolUse": {"toolUseId": "c1", "name": "weather"}}
    usage = {"inputTokens": 40, "cacheReadInputTokens": 60, "outputTokens": 7, "totalTokens": 107}
    return [
        frame("messageStart", role="assistant"),
        delta(0, reasoningContent={"text": "Hmm"}),
        delta(0, reasoningContent={"signature": "U0lH"}),
        delta(1, text="Check"),
        delta(1, text="ing."),
        frame("contentBlockStart", contentBlockIndex=2, start=call),
        delta(2, toolUse={"input": '{"city": '}),
        delta(2, toolUse={"input": '"Oslo"}'}),
        frame("messageStop", stopReason="tool_use") + frame("metadata", usage=usage),
    ]


def azure(apis):
    stream = apis["responses"].stream("Checking.", [("c1", "weather", '{"city": "Oslo"}')], "Hmm")
    return [event + b"\n\n" for event in stream.replace(b"SIG", b"U0lH").split(b"\n\n")[:-1]]


VENDORS = {
    "google/gemini-flash-latest": gemini,
    "amazon-bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0": bedrock,
    "azure/gpt-5": azure,
}


@pytest.fixture(params=VENDORS, ids=lambda name: name.partition("/")[0])
def vendor(request, apis, server, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEY)
    key = "" if VENDORS[request.param] is bedrock else KEY  # AWS signs its requests.
    model = resolve(request.param, base_url=f"{server.url}/v1", api_key=key, retries=0)
    return model, VENDORS[request.param](apis)


async def test_a_conversation_with_thinking_calls_and_images(vendor, server, reply, tool):
    model, stream = vendor
    server.answer(*stream)
    opening = [SystemMessage(content="Be brief."), UserMessage(content="Hi \ud83d")]
    message = await reply(model, *opening, tools=[tool], thinking_level="low")
    assert message.error_message is None
    [call] = message.tool_calls
    assert (message.content[0].thinking, message.text) == ("Hmm", "Checking.")
    assert (message.stop_reason, call.name, call.arguments) == (
        "toolUse",
        "weather",
        {"city": "Oslo"},
    )
    assert (message.usage.input, message.usage.cache_read, message.usage.output) == (40, 60, 7)

    image = ImageContent(data="aGk=", mime_type="image/png")
    result = ToolResultMessage(tool_call_id=call.id, tool_name="weather", content=[image])
    await reply(model, *opening, *load_messages(dump_messages([message])), result, tools=[tool])
    assert len(server.requests) == 2
    for part in ("Be brief.", "U0lH", "Oslo", "aGk=", tool.description):
        assert part in str(server.body)


async def test_a_call_is_forced(vendor, server, reply, tool):
    model, stream = vendor
    server.answer(*stream)
    assert (await reply(model, tools=[tool], force_tool="weather")).stop_reason == "toolUse"
    assert any(word in str(server.body) for word in ("'ANY'", "{'any': {}}", "e': 'required'"))


async def test_a_cut_stream_gives_no_call_to_run(vendor, server, reply):
    model, stream = vendor
    server.answer(*stream[:-1])
    message = await reply(model)
    assert is_transient(message), message.error_message
    assert message.tool_calls[0].arguments_error


@pytest.mark.parametrize(("status", "judge"), [(503, is_transient), (400, is_overflow)])
async def test_a_refusal_is_judged_and_hides_the_key(vendor, server, reply, status, judge):
    words = f"{KEY}: {'Input is too long' if status == 400 else 'Down'}"
    server.refuse(status, {"message": words, "error": {"message": words, "code": status}})
    message = await reply(vendor[0])
    assert judge(message) and "[redacted]" in message.error_message
    assert KEY not in message.error_message and len(server.requests) == 1


async def test_a_redirect_is_not_followed(vendor, server, reply):
    server.answer(status=307, headers={"location": f"{server.url}/elsewhere"})
    assert (await reply(vendor[0])).stop_reason == "error"
    assert not any("elsewhere" in request.target for request in server.requests)


async def test_abort_ends_a_stalled_stream(vendor, server):
    model, stream = vendor
    server.answer(*stream[:-1], then="stall")
    signal = Signal()
    async for delta in model.stream(Request([UserMessage(content="Hi")], signal=signal)):
        if delta.type == "text_delta":
            asyncio.get_running_loop().call_later(0.02, signal.abort)
    assert delta.partial.stop_reason == "aborted"


async def test_one_model_serves_several_loops(vendor, server, reply):
    model, stream = vendor
    server.answer(*stream)
    for _ in range(2):
        assert (await asyncio.to_thread(asyncio.run, reply(model))).text == "Checking."


async def test_the_hooks_fire_round_a_model_object(reply):
    async def echo(messages, _):
        yield messages[-1].parts[-1].content[0]

    async def on_payload(payload):
        payload["messages"][0]["parts"][0]["content"] = ["Edited"]

    seen = []

    async def note(first, *_):
        seen.append(getattr(first, "event_kind", first))

    hooks = {"on_payload": on_payload, "on_response": note, "on_provider_stream_event": note}
    message = await reply(PydanticAI(FunctionModel(stream_function=echo)), **hooks)
    assert (message.text, message.stop_reason, seen[:2]) == ("Edited", "stop", [200, "part_start"])
