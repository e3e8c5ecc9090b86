import json
import re
from contextlib import suppress

import pytest

from pillion import Agent, PillionError
from pillion.messages import UserMessage, dump_messages
from pillion.models import Prices, Request, is_overflow, is_transient, sse
from pillion.models import reply as builder

CALL = ("c1", "weather", '{"city": "Oslo"}')


async def test_deltas_add_up_to_the_reply_as_it_grows(api):
    api.says("Checking the sky.", [CALL], thinking="Which city?")
    seen, kinds = {}, []
    async for delta in api.model().stream(Request([UserMessage(content="Hi")])):
        kinds.append(delta.type)
        seen[delta.content_index] = seen.get(delta.content_index, "") + delta.delta
        if delta.type == "text_delta":
            assert delta.partial.text == seen[1]
    assert list(seen.values()) == ["Which city?", "Checking the sky.", CALL[2]]
    for kind in ("thinking", "text", "toolcall"):
        assert kinds.count(f"{kind}_start") == kinds.count(f"{kind}_end") == 1


@pytest.mark.parametrize(
    ("said", "reason"),
    [({}, "stop"), ({"calls": [CALL]}, "toolUse"), ({"calls": [CALL], "cut": True}, "length")],
)
async def test_stop_reasons(api, reply, said, reason):
    api.says("Hi", **said)
    assert (await reply(api.model())).stop_reason == reason


@pytest.mark.parametrize(("above", "total"), [(100, 40 + 70 + 30), (99, 40 * 2)])
async def test_cost_follows_the_tier_of_the_whole_prompt(api, reply, above, total):
    api.says("Hi")
    usage = (await reply(api.model(prices=Prices(1, 10, 0.5, 0, ((above, Prices(2)),))))).usage
    assert usage.total_tokens == 107
    assert usage.cost.total == pytest.approx(total / 1e6)


async def test_a_stream_cut_anywhere_gives_no_call_to_run(api, reply):
    stream, model = api.stream("é", [CALL]), api.model(retries=0)
    # A response that ends in good order after the provider's last word has lost nothing of the
    # reply: some servers send no [DONE].
    last_word = b'"tool_calls"}]}' if b"[DONE]" in stream else stream[-20:-2]
    whole = stream.rindex(last_word) + len(last_word)
    # Each kind of place: round a line's ends and its field name, in a character, and in between.
    marks = re.finditer(rb"\n|(?<=data):|[\x80-\xff]|$", stream)
    ends = {mark.start() + step for mark in marks for step in (-1, 0, 1)}
    for end in sorted(ends | {*range(0, len(stream), 97), whole - 1, whole}):
        api.server.answers.clear()
        api.server.answer(stream[:end])
        message = await reply(model)
        if end < whole or message.stop_reason == "error":
            assert is_transient(message), (end, message)
            assert all(call.arguments_error for call in message.tool_calls)
        else:
            assert message.tool_calls[0].arguments == {"city": "Oslo"}


async def test_a_connection_dropped_before_the_last_event_is_an_error(api, reply):
    stream, model = api.stream("é", [CALL]), api.model(retries=0)
    for end in range(len(stream) - 1, 0, -71):
        api.server.answers.clear()
        api.server.answer(stream[:end], then="drop")
        message = await reply(model)
        assert is_transient(message), (end, message)
        assert all(call.arguments_error for call in message.tool_calls)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
async def test_a_stream_may_arrive_a_byte_at_a_time(api, reply, newline):
    stream = b"\xef\xbb\xbf" + api.stream("né 🌧\u2028") + b": bye\n\n"
    stream = stream.replace(b"\n\n", b"\n\n: alive\n\n").replace(b', "', b',\ndata:"')
    api.server.answer(*(bytes([byte]) for byte in stream.replace(b"\n", newline)))
    message = await reply(api.model())
    assert (message.text, message.stop_reason) == ("né 🌧\u2028", "stop")


async def test_split_pairs_are_joined_and_lone_surrogates_replaced(api, reply):
    api.says(["a\ud83d", "\ude00", "\udc00b\ud83d"], [("c1", "weather", '{"city": "\\ud83d"}')])
    message = await reply(api.model())
    assert message.text == "a😀\ufffdb\ufffd"
    assert message.tool_calls[0].arguments == {"city": "\ufffd"}
    assert json.loads(dump_messages([message]))


@pytest.mark.parametrize(
    ("text", "arguments"), [("", {}), (" ", {}), ("null", {}), ('{"a": "1\n2"}', {"a": "1\n2"})]
)
async def test_empty_or_untidy_arguments_are_read(api, reply, text, arguments):
    api.says(calls=[("c1", "weather", text)])
    [call] = (await reply(api.model())).tool_calls
    assert (call.arguments, call.arguments_error) == (arguments, None)


@pytest.mark.parametrize(
    "text", ['{"a": "s3cret', '["s3cret"]', '{"a": NaN}', '{"a": 1e999}', "{}{}", "[" * 5000]
)
async def test_malformed_arguments_are_marked_and_not_quoted(api, reply, text):
    api.says(calls=[("c1", "weather", [text]), ("c2", "weather", "{}")])
    message = await reply(api.model())
    bad, good = message.tool_calls
    assert (message.stop_reason, bad.arguments, good.arguments_error) == ("toolUse", {}, None)
    assert "JSON" in bad.arguments_error and "s3cret" not in bad.arguments_error


async def test_missing_and_repeated_ids_become_unique(api, reply):
    ids = ["same", "same", None, ""]
    api.says(calls=[(call_id, "weather", f'{{"n": {n}}}') for n, call_id in enumerate(ids)])
    calls = (await reply(api.model())).tool_calls
    assert [call.arguments["n"] for call in calls] == [0, 1, 2, 3]
    assert len({call.id for call in calls if call.id}) == 4


def part(arguments, name=None, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


@pytest.mark.parametrize(
    "parts",
    [
        [
            part('{"n":', "a", index=0),
            part('{"n":', "b", index=1),
            part("1}", index=0),
            part("2}", index=1),
        ],
        [
            part('{"n":1}', "a", index=0, id="x"),
            part('{"n":', "b", index=0, id="y"),
            part("2}", index=0),
        ],
        [
            part('{"n":', "a", id="x"),
            part('{"n":', "b", id="y"),
            part("1}", id="x"),
            part("2}", id="y"),
        ],
        [part('{"n":1}', "a"), part('{"n":2}', "b")],
        [part({"n": 1}, "a", index=0), part("", index=1), part('{"n":2}', "b", index=1)],
        [
            part('{"n":', "a", index=0, id="x"),
            part("1}", "a", index=0, id="x"),
            part('{"n":2}', "b", index=1),
        ],
    ],
    ids=[
        "interleaved",
        "one index",
        "no index",
        "no index or id",
        "object, late name",
        "name twice",
    ],
)
async def test_calls_are_told_apart_however_a_server_numbers_them(chat, reply, parts):
    events = [{"choices": [{"delta": {"tool_calls": [part]}}]} for part in parts]
    chat.server.answer(chat.sse(*events, {"choices": [{"finish_reason": "stop"}]}))
    message = await reply(chat.model())
    assert message.stop_reason == "toolUse"
    assert [(call.name, call.arguments["n"]) for call in message.tool_calls] == [("a", 1), ("b", 2)]


async def test_an_error_inside_a_200_keeps_the_text_and_is_not_retried(api, reply):
    stream = api.stream("Hello there")
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}
    api.server.answer(stream[: stream.index(b"\n\n", stream.index(b"Hello")) + 2], api.sse(error))
    message = await reply(api.model())
    assert (message.text, len(api.server.requests)) == ("Hello", 1)
    assert "Busy" in message.error_message and is_transient(message)


@pytest.mark.parametrize(
    ("name", "event", "words"),
    [
        ("completions", {"choices": [{"finish_reason": "content_filter"}]}, "content_filter"),
        (
            "completions",
            {"choices": [{"delta": {"refusal": "No."}, "finish_reason": "stop"}]},
            "No.",
        ),
        ("responses", {"type": "error", "code": "bad", "message": "Oops"}, "Oops"),
        (
            "responses",
            {"type": "response.failed", "response": {"error": {"message": "Oops"}}},
            "Oops",
        ),
        (
            "responses",
            {
                "type": "response.incomplete",
                "response": {"incomplete_details": {"reason": "content_filter"}},
            },
            "content_filter",
        ),
        ("anthropic", {"type": "message_delta", "delta": {"stop_reason": "refusal"}}, "refused"),
    ],
)
async def test_a_refusal_is_a_lasting_error(apis, server, reply, name, event, words):
    server.answer(apis[name].sse(event))
    message = await reply(apis[name].model())
    assert words in message.error_message and not is_transient(message)


@pytest.mark.parametrize("data", ["{oops", "[1]", '"x"', '{"type": 3, "choices": 3}', "[" * 9999])
async def test_an_event_that_makes_no_sense_ends_as_an_error(api, reply, data):
    api.server.answer(f"data: {data}\n\n")
    assert (await reply(api.model(retries=0))).stop_reason == "error"


@pytest.mark.parametrize("status", [200, 502])
async def test_a_web_page_is_named_by_its_title(api, reply, status):
    page = f"<!DOCTYPE html><title>Bad\x1b[2J &amp; gateway</title>{'<p>filler</p>' * 20_000}"
    api.server.answer(page, status=status, headers={"content-type": "text/html"})
    message = await reply(api.model(retries=0))
    assert "& gateway" in message.error_message and "\x1b" not in message.error_message
    assert len(message.error_message) < 200
    assert is_transient(message) == (status == 502)


async def test_a_json_error_with_status_200_is_reported(api, reply):
    api.server.refuse(200, {"error": {"message": "prompt is too long: 9 tokens > 8 maximum"}})
    assert is_overflow(await reply(api.model()))


@pytest.mark.parametrize(
    ("module", "limit", "said"),
    [
        (builder, "MAX_CHARACTERS", {"text": "x" * 200}),
        (builder, "MAX_CHARACTERS", {"calls": [("c", "f", "x" * 200)]}),
        (builder, "MAX_BLOCKS", {"calls": [("c", "f", "")] * 101}),
    ],
)
async def test_a_reply_is_bounded(api, reply, monkeypatch, module, limit, said):
    monkeypatch.setattr(module, limit, 100)
    api.says(**said)
    assert "over 100" in (await reply(api.model())).error_message


@pytest.mark.parametrize(
    "line", [b"x" * 2**20, b"data: " + b"x" * 2**20 + b"\n"], ids=["line", "lines"]
)
async def test_an_endless_event_is_refused(chat, reply, line):
    chat.server.answer(*[line] * (sse.MAX_EVENT // 2**20 + 1), then="stall")
    assert "over 32 MiB" in (await reply(chat.model())).error_message


async def test_an_agent_runs_only_the_calls_that_arrived_whole(api):
    asked = []

    async def weather(city: str = "nowhere") -> str:
        """Look up the weather."""
        asked.append(city)
        return "Sunny"

    api.says(calls=[CALL, ("c1", "weather", '{"city": "Ro')])
    api.server.answer(api.stream(calls=[("c2", "weather", '{"city": "Rome"}')])[:-30])
    with suppress(PillionError):
        await Agent(api.model(), tools=[weather]).run("Hi")
    assert asked == ["Oslo"]
    assert "Sunny" in str(api.server.body) and "valid JSON" in str(api.server.body)


def chunk(reason=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": reason}]}


@pytest.mark.parametrize(
    ("reasons", "expected"),
    [
        (["STOP"], "toolUse"),
        (["tool_use"], "toolUse"),
        (["MAX_TOKENS"], "length"),
        (["length", "stop"], "length"),
    ],
)
async def test_a_gateways_finish_reasons_are_understood(chat, reply, reasons, expected):
    chat.server.answer(chat.sse(chunk(tool_calls=[part("{}", "a")]), *map(chunk, reasons)))
    assert (await reply(chat.model())).stop_reason == expected


async def test_content_may_come_in_parts_and_a_name_in_pieces(chat, reply):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm"}]}
    events = [
        chunk(content=[thought, {"type": "text", "text": "Hi"}]),
        chunk(tool_calls=[part("", "wea", index=0, extra_content={"google": None})]),
        chunk("stop", tool_calls=[part("{}", "ther", index=0)]),
    ]
    chat.server.answer(chat.sse(*events))
    thinking, text, call = (await reply(chat.model())).content
    assert (thinking.thinking, text.text, call.name) == ("Hmm", "Hi", "weather")


async def test_filler_events_are_passed_over(api, reply):
    api.server.answer("event: ping\ndata: ping\n\ndata: null\n\ndata:\n\n", api.stream("Hi"))
    assert (await reply(api.model())).text == "Hi"


@pytest.mark.parametrize(
    "text",
    [
        'event: error\ndata: {"message": "Why"}\n\n',
        "event: error\ndata: Why\n\n",
        'error: {"code": 400, "message": "Why"}\n\n',
        '{"error": {"message": "Why"}}',
    ],
)
async def test_an_error_in_a_stream_is_reported_however_it_is_framed(chat, reply, text):
    chat.server.answer(chat.sse(chunk(content="Hi")), text)
    assert "Why" in (await reply(chat.model())).error_message


@pytest.mark.parametrize(("status", "reason"), [("completed", "toolUse"), ("incomplete", "length")])
async def test_a_responses_call_has_its_last_arguments_and_its_own_status(
    apis, reply, status, reason
):
    api, item = apis["responses"], {"type": "function_call", "id": "fc_1", "name": "weather"}
    events = [
        {"type": "response.output_item.added", "item": item},
        {"type": "response.function_call_arguments.done", "item_id": "fc_1", "arguments": CALL[2]},
        {"type": "response.output_item.done", "item": item | {"status": status}},
        {"type": "response.completed", "response": {}},
    ]
    api.server.answer(api.sse(*events))
    message = await reply(api.model())
    assert (message.tool_calls[0].arguments, message.stop_reason) == ({"city": "Oslo"}, reason)


async def test_whole_arguments_are_kept_when_their_block_is_never_closed(apis, reply):
    api, block = apis["anthropic"], {"type": "tool_use", "name": "weather", "input": {"n": 1}}
    events = [
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
        {"type": "message_stop"},
    ]
    api.server.answer(api.sse(*events))
    assert (await reply(api.model())).tool_calls[0].arguments == {"n": 1}


def chunks(chat, *deltas, **end):
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, **end}]
    chat.server.answer(chat.sse(*({"choices": [choice]} for choice in choices)))


async def test_a_blank_call_beside_text_is_no_call(chat, reply):
    blank = {"index": 0, "id": None, "function": {"name": "", "arguments": ""}}
    chunks(chat, {"content": "Hi", "tool_calls": [blank]}, finish_reason="stop")
    message = await reply(chat.model())
    assert (message.stop_reason, message.tool_calls) == ("stop", [])


async def test_an_upstreams_own_reason_counts_when_a_gateway_glosses_over_it(chat, reply):
    call = {"index": 0, "id": "c", "function": {"name": "weather", "arguments": "{}"}}
    chunks(chat, {"tool_calls": [call]}, finish_reason="tool_calls", native_finish_reason="length")
    chunks(
        chat, {"reasoning": "Hm"}, finish_reason="stop", native_finish_reason="MALFORMED_RESPONSE"
    )
    assert (await reply(chat.model())).stop_reason == "length"
    assert is_transient(await reply(chat.model()))


async def test_a_signature_that_follows_its_call_goes_back(chat, reply):
    call = {"index": 0, "id": "c", "function": {"name": "weather", "arguments": "{}"}}
    details = [{"type": "reasoning.encrypted", "id": "c", "data": "SIG"}]
    chunks(chat, {"tool_calls": [call]}, {"reasoning_details": details}, finish_reason="tool_calls")
    await reply(chat.model(), await reply(chat.model()))
    assert chat.server.body["messages"][0]["reasoning_details"] == details


@pytest.mark.parametrize(("withheld", "ids"), [(1, ["rs_1", "msg_1", "fc_0"]), (2, [])])
async def test_items_are_named_only_beside_their_thinking_which_may_be_encrypted_late(
    apis, reply, withheld, ids
):
    api = apis["responses"]
    stream = api.stream("Hi", [CALL], thinking="Hm")
    api.server.answer(stream.replace(b', "encrypted_content": "SIG"', b"", withheld))
    await reply(api.model(), await reply(api.model()))
    assert [item["id"] for item in api.server.body["input"] if "id" in item] == ids


async def test_llama_cpps_calls_are_known_by_their_call_ids_alone(apis, reply):
    api, events = apis["responses"], []
    items = [{"type": "function_call", "call_id": id, "name": "weather"} for id in ("fc_a", "fc_b")]
    for item in items:
        delta = {"item_id": item["call_id"], "delta": CALL[2]}
        events.append({"type": "response.output_item.added", "item": item | {"arguments": ""}})
        events.append({"type": "response.function_call_arguments.delta", **delta})
    done = [item | {"arguments": CALL[2]} for item in items]
    events += [{"type": "response.output_item.done", "item": item} for item in done]
    api.server.answer(
        api.sse(*events, {"type": "response.completed", "response": {"output": done}})
    )
    calls = (await reply(api.model())).tool_calls
    assert [(c.id, c.arguments["city"]) for c in calls] == [("fc_a", "Oslo"), ("fc_b", "Oslo")]
