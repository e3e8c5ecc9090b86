"""Each limit on a provider's reply, just below and just above."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from pillion.messages import dump_messages
from pillion.models import Prices, adapter, failures, http, sse
from pillion.models import reply as builder


@pytest.mark.parametrize("excess", [0, 1])
async def test_the_characters_of_a_reply(chat, reply, monkeypatch, excess):
    monkeypatch.setattr(builder, "MAX_CHARACTERS", 100)
    chat.says("x" * (100 + excess))
    assert (await reply(chat.model())).stop_reason == ("error" if excess else "stop")


@pytest.mark.parametrize("excess", [0, 1])
async def test_the_blocks_of_a_reply(api, reply, monkeypatch, excess):
    monkeypatch.setattr(builder, "MAX_BLOCKS", 20)
    api.says(calls=[("c", "f", "")] * (20 + excess))
    assert (await reply(api.model())).stop_reason == ("error" if excess else "toolUse")


@pytest.mark.parametrize("split", [1, 5000])
def test_the_bytes_of_an_event_however_it_is_split(monkeypatch, split):
    def read(size):
        parser, body = sse.EventParser(), b"data: %b\n\n" % (b"x" * size)
        return [e for at in range(0, len(body), split) for e in parser.feed(body[at : at + split])]

    monkeypatch.setattr(sse, "MAX_EVENT", 1000)
    assert read(1000) == [b"x" * 1000]
    with pytest.raises(failures.ProviderError, match="an event of over"):
        read(1001)


@pytest.mark.parametrize(("depth", "refused"), [(200, False), (202, True), (5000, True)])
async def test_the_nesting_of_arguments(chat, reply, depth, refused):
    chat.says(calls=[("c", "f", ['{"a":' * depth + "1" + "}" * depth])])
    message = await reply(chat.model())
    assert bool(message.tool_calls[0].arguments_error) == refused
    assert (await reply(chat.model(), message)).stop_reason == "toolUse"
    assert dump_messages([message])


@pytest.mark.parametrize("excess", [0, 1])
async def test_the_length_of_a_providers_error(chat, reply, excess):
    chat.server.refuse(400, {"message": "x" * (failures.MAX_DETAIL + excess)})
    assert ("…" in (await reply(chat.model())).error_message) == bool(excess)


@pytest.mark.parametrize(("wait", "outcome"), [("10", "stop"), ("11", "error")])
async def test_the_wait_before_a_retry(chat, reply, monkeypatch, wait, outcome):
    monkeypatch.setattr(adapter, "MAX_DELAY", 0.01)
    chat.server.refuse(429, {}, **{"retry-after-ms": wait})
    chat.says("Fine.")
    assert (await reply(chat.model())).stop_reason == outcome


@pytest.mark.parametrize("number", ["NaN", "-1", "1e999", "9" * 400], ids=lambda text: text[:5])
async def test_absurd_usage_leaves_a_reply_that_can_be_stored(chat, reply, number):
    counts = number if number.lstrip("-").isdigit() else 1
    usage = f'data: {{"usage": {{"cost": {number}, "completion_tokens": {counts}}}}}\n\n'
    chat.server.answer(chat.stream("Hi").replace(b"data: [DONE]\n\n", usage.encode()))
    message = await reply(chat.model(prices=Prices(1, 1)))
    assert message.stop_reason == "stop"
    assert 0 <= message.usage.cost.total < 1e9
    json.dumps(json.loads(dump_messages([message])), allow_nan=False)


@pytest.mark.parametrize(("seconds", "outcome"), [(1800, "stop"), (1801, "error")])
async def test_the_time_that_keep_alives_can_buy(chat, reply, monkeypatch, seconds, outcome):
    read, times = asyncio.Event(), iter([0, seconds])

    def monotonic():
        if now := next(times, seconds):
            read.set()
        return now

    monkeypatch.setattr(http, "time", SimpleNamespace(monotonic=monotonic))
    chat.server.answer(": alive\n\n", read.wait, chat.stream("Hi"))
    message = await reply(chat.model(retries=0))
    assert message.stop_reason == outcome
    assert ("idle_timeout" in str(message.error_message)) == (outcome == "error")
