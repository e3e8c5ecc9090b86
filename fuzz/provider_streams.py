"""A provider's stream, through each adapter. The first byte picks the API, and the next a split."""

import asyncio
import contextlib
import json
from types import SimpleNamespace
from unittest.mock import patch

from pillion.messages import UserMessage, dump_messages, load_messages
from pillion.models import AnthropicMessages, OpenAICompletions, OpenAIResponses, Request
from pillion.models.failures import LOCAL
from tests.models.conftest import anthropic, completions, responses

KEY = "sk-fuzz/0123456789"
MODELS = [
    adapter("m", base_url="http://127.0.0.1:9", api_key=KEY, retries=0)
    for adapter in (OpenAICompletions, OpenAIResponses, AnthropicMessages)
]
REPLIES = [
    {"text": "Hé 😀", "thinking": "Hm."},
    {"calls": [("a", "f", '{"x": [1]}'), ("a", "g", "")]},
    {"text": ["\ud83d", "\ude00"], "calls": [("", "f", '{"x"')], "cut": True},
]
SEEDS = [
    bytes([number, 7]) + body
    for number, stream in enumerate([completions, responses, anthropic])
    for body in [
        *(stream(**reply) for reply in REPLIES),
        stream("Hi").replace(b"\n", b"\r\n"),
        b'event: error\ndata: {"error": {"message": "%b"}}\n\n' % KEY.encode(),
    ]
]
LOOP = asyncio.new_event_loop()


async def ask(model, messages, chunks):
    """The reply, each block's deltas and the request. Only the socket is left out."""
    waiting, sent = iter(chunks), []

    async def post(url, headers, body):
        sent.append(body)
        return SimpleNamespace(
            status=200,
            headers={},
            content_type="text/event-stream",
            content=SimpleNamespace(is_eof=lambda: True),
            close=lambda: None,
        )

    async def read(response):
        return next(waiting, b"")

    with patch.multiple("pillion.models.transport", post=post, read=read):
        async with contextlib.aclosing(model.stream(Request(messages))) as stream:
            deltas = [delta async for delta in stream]
    assert [d.type for d in deltas if d.type in ("start", "done")] == ["start", "done"]
    return deltas[-1].partial, deltas, sent


def essence(reply):
    """All but the ids that are made up at random."""
    blocks = [block.model_dump(exclude={"id"}) for block in reply.content]
    return reply.stop_reason, blocks, reply.usage.model_dump_json()


async def examine(model, size, body):
    hello = UserMessage(content="Hi")
    reply, deltas, _ = await ask(model, [hello], [body])
    chunks = [body[at : at + size] for at in range(0, len(body), size)]
    assert essence((await ask(model, [hello], chunks))[0]) == essence(reply)

    problem = reply.error_message or ""
    assert bool(problem) == (reply.stop_reason == "error")
    assert not problem.startswith(LOCAL), problem  # that would be a fault of ours
    assert KEY not in problem and "\x1b" not in problem and "\n" not in problem
    assert all(call.arguments_error for call in reply.tool_calls) or not problem
    assert len({call.id for call in reply.tool_calls}) == len(reply.tool_calls)
    for index, block in enumerate(reply.content):
        if block.type != "toolCall":
            streamed = "".join(d.delta for d in deltas if d.content_index == index)
            assert streamed == getattr(block, block.type)

    # It can be stored as strict JSON, and every API can go on from it.
    saved = dump_messages([hello, reply, hello])
    json.dumps(json.loads(saved), allow_nan=False, ensure_ascii=False).encode()
    for other in MODELS:
        after, _, sent = await ask(other, load_messages(saved), [])
        assert sent, after.error_message
        json.loads(sent[0].decode())


def check(data: bytes) -> None:
    if len(data) > 2:
        LOOP.run_until_complete(examine(MODELS[data[0] % 3], data[1] + 1, data[2:]))
