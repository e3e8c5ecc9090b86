"""A loopback provider that sends exactly the bytes it is given, and each API's streams."""

import asyncio
import json
import os
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
from aiohttp import web

from pillion.messages import UserMessage
from pillion.models import AnthropicMessages, OpenAICompletions, OpenAIResponses, Request, adapter


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith(("_API_KEY", "_BASE_URL", "_PROXY")) or name.startswith("AWS_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PILLION_HOME", str(tmp_path))
    monkeypatch.setattr(adapter, "FIRST_DELAY", 0)
    monkeypatch.setattr("pillion.models.http._llama_servers", set())
    return tmp_path


@dataclass
class Server:
    url: str = ""
    answers: list = field(default_factory=list)
    requests: list = field(default_factory=list)

    def answer(self, *chunks, status=200, headers=None, then="end"):
        """Queue an answer; the last one repeats. `then` is "end", "drop" or "stall"."""
        self.answers.append(
            (chunks, status, {"content-type": "text/event-stream"} | (headers or {}), then)
        )

    def refuse(self, status, body, **headers):
        self.answer(
            json.dumps(body), status=status, headers={"content-type": "application/json"} | headers
        )

    @property
    def body(self):
        return self.requests[-1].body

    async def handle(self, request):
        self.requests.append(
            SimpleNamespace(
                target=request.raw_path,
                headers=request.headers,
                body=json.loads(await request.read()),
                transport=request.transport,
            )
        )
        chunks, status, headers, then = self.answers.pop(0) if self.answers[1:] else self.answers[0]
        response = web.StreamResponse(status=status, headers=headers)
        await response.prepare(request)
        for chunk in chunks:
            if callable(chunk):
                await chunk()
            elif chunk:
                await response.write(chunk.encode() if isinstance(chunk, str) else chunk)
                await asyncio.sleep(0)
        if then == "drop":
            request.transport.close()
        elif then == "stall":
            await asyncio.Event().wait()
        return response


@pytest.fixture
async def server():
    server = Server()

    async def handle(request):
        return await server.handle(request.clone(client_max_size=2**26))

    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
    server.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    yield server
    await runner.cleanup()


def pieces(text):
    return text if isinstance(text, list) else [text[i : i + 5] for i in range(0, len(text), 5)]


def sse(*events):
    text = "".join(
        (f"event: {event['type']}\n" if "type" in event else "")
        + f"data: {json.dumps(event, ensure_ascii=False)}\n\n"
        for event in events
    )
    return text.encode(errors="backslashreplace")


def completions(text="", calls=(), thinking="", cut=False):
    def chunk(**fields):
        return {"id": "r1", "object": "chat.completion.chunk", "created": 1, "model": "m", **fields}

    deltas = [{"role": "assistant"}]
    deltas += [{"reasoning_content": piece} for piece in pieces(thinking)]
    deltas += [{"content": piece} for piece in pieces(text)]
    for index, (call_id, name, arguments) in enumerate(calls):
        parts = [{"id": call_id, "type": "function", "function": {"name": name, "arguments": ""}}]
        parts += [{"function": {"arguments": piece}} for piece in pieces(arguments)]
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
    reason = "length" if cut else "tool_calls" if calls else "stop"
    usage = {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107}
    return (
        sse(
            *(chunk(choices=[{"index": 0, "delta": delta}]) for delta in deltas),
            chunk(choices=[{"index": 0, "delta": {}, "finish_reason": reason}]),
            chunk(choices=[], usage=usage | {"prompt_tokens_details": {"cached_tokens": 60}}),
        )
        + b"data: [DONE]\n\n"
    )


def responses(text="", calls=(), thinking="", cut=False):
    response = {"id": "r1", "object": "response", "created_at": 1, "model": "m", "output": []}
    events, output = [{"type": "response.created", "response": response}], []

    def add(start, end, *steps):
        at = {"output_index": len(output)}
        events.append({"type": "response.output_item.added", "item": start, **at})
        for kind, fields in steps:
            events.append({"type": f"response.{kind}", "item_id": start["id"], **at, **fields})
        output.append(start | end)
        events.append({"type": "response.output_item.done", "item": output[-1], **at})

    if thinking:
        add(
            {"type": "reasoning", "id": "rs_1", "summary": []},
            {"summary": [{"type": "summary_text", "text": thinking}], "encrypted_content": "SIG"},
            *(
                ("reasoning_summary_text.delta", {"summary_index": 0, "delta": p})
                for p in pieces(thinking)
            ),
        )
    if text:
        part = {"type": "output_text", "text": "", "annotations": []}
        add(
            {"type": "message", "id": "msg_1", "role": "assistant", "content": []},
            {"content": [part | {"text": "".join(text)}], "status": "completed"},
            ("content_part.added", {"content_index": 0, "part": part}),
            *(
                ("output_text.delta", {"content_index": 0, "delta": p, "logprobs": []})
                for p in pieces(text)
            ),
        )
    for index, (call_id, name, arguments) in enumerate(calls):
        add(
            {
                "type": "function_call",
                "id": f"fc_{index}",
                "call_id": call_id,
                "name": name,
                "arguments": "",
            },
            {"arguments": "".join(arguments)},
            *(("function_call_arguments.delta", {"delta": p}) for p in pieces(arguments)),
        )
    status = "incomplete" if cut else "completed"
    usage = {"input_tokens": 100, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 60}}
    final = response | {"status": status, "output": output, "usage": usage}
    final["incomplete_details"] = {"reason": "max_output_tokens"} if cut else None
    events.append({"type": f"response.{status}", "response": final})
    return sse(*(event | {"sequence_number": n} for n, event in enumerate(events)))


def anthropic(text="", calls=(), thinking="", cut=False):
    blocks = []
    if thinking:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(thinking)]
        deltas.append({"type": "signature_delta", "signature": "SIG"})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if text:
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces(text)]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for call_id, name, arguments in calls:
        deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces(arguments)]
        blocks.append(({"type": "tool_use", "id": call_id, "name": name, "input": {}}, deltas))
    usage = {"input_tokens": 40, "output_tokens": 1, "cache_read_input_tokens": 60}
    message = {"id": "r1", "type": "message", "role": "assistant", "model": "m", "content": []}
    events = [{"type": "message_start", "message": message | {"usage": usage}}, {"type": "ping"}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    reason = "max_tokens" if cut else "tool_use" if calls else "end_turn"
    end = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 7}}
    return sse(*events, end, {"type": "message_stop"})


@dataclass
class Api:
    adapter: type
    stream: object
    server: Server
    key = "sk-test/0123456789+abcdef"
    sse = staticmethod(sse)

    def model(self, model_id="m", **settings):
        return self.adapter(
            model_id, **{"base_url": self.server.url, "api_key": self.key} | settings
        )

    def says(self, *arguments, **options):
        self.server.answer(self.stream(*arguments, **options))


@pytest.fixture
def apis(server):
    return {
        "completions": Api(OpenAICompletions, completions, server),
        "responses": Api(OpenAIResponses, responses, server),
        "anthropic": Api(AnthropicMessages, anthropic, server),
    }


@pytest.fixture(params=["completions", "responses", "anthropic"])
def api(request, apis):
    return apis[request.param]


@pytest.fixture
def chat(apis):
    return apis["completions"]


@pytest.fixture
def tool():
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    return SimpleNamespace(name="weather", description="Look up the weather.", parameters=schema)


@pytest.fixture
def reply():
    async def reply(model, *messages, **options):
        request = Request(messages or [UserMessage(content="Hi")], **options)
        deltas = [delta async for delta in model.stream(request)]
        assert [d.type for d in deltas if d.type in ("start", "done")] == ["start", "done"]
        assert (deltas[0].type, deltas[-1].type) == ("start", "done")
        return deltas[-1].partial

    return reply
