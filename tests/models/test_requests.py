import gc
import json
import weakref

import pytest

from pillion.messages import (
    AssistantMessage,
    ImageContent,
    SystemMessage,
    TextContent,
    ToolCallContent,
    ToolResultMessage,
    UserMessage,
    dump_messages,
    load_messages,
)
from pillion.models import OpenAICompletions, resolve

HI = UserMessage(content="Hi")
IMAGE = ImageContent(data="aGk=", mime_type="image/png")


def calling(*ids, stop_reason="toolUse"):
    calls = [ToolCallContent(id=i, name="weather", arguments={"at": [1]}) for i in ids]
    return AssistantMessage(content=calls, stop_reason=stop_reason)


def result(call_id, text, *more, **fields):
    content = [TextContent(text=text), *more]
    return ToolResultMessage(tool_call_id=call_id, tool_name="weather", content=content, **fields)


@pytest.fixture
def sent(api, reply):
    model = api.model()

    async def sent(*messages, **options):
        api.says("Fine.")
        assert (await reply(model, *messages, **options)).stop_reason == "stop"
        return json.dumps(api.server.body, ensure_ascii=False)

    return sent


async def test_thinking_goes_back_only_to_the_model_that_wrote_it(api, apis, server, reply):
    api.says("Checking.", [("c1", "weather", "{}")], thinking="Ponder")
    [message] = load_messages(dump_messages([await reply(api.model())]))
    for reader in apis.values():
        for model_id in ("m", "other"):
            server.answers.clear()
            reader.says("Fine.")
            await reply(reader.model(model_id), HI, message, result("c1", "Sunny"))
            body, own = json.dumps(server.body), reader is api and model_id == "m"
            assert "Checking." in body and "Sunny" in body
            assert ("Ponder" in body) == own
            assert ("SIG" in body) == (own and api.adapter is not OpenAICompletions)


async def test_redacted_thinking_goes_back_as_it_came(apis, server, reply):
    claude, block = apis["anthropic"], {"type": "redacted_thinking", "data": "OPAQUE"}
    start = claude.sse({"type": "content_block_start", "index": 9, "content_block": block})
    first, rest = claude.stream("Hi").split(b"\n\n", 1)
    server.answer(first + b"\n\n", start, rest)
    await reply(claude.model(), HI, await reply(claude.model()), HI)
    assert server.body["messages"][1]["content"][0] == block


async def test_openrouters_details_go_back_whole_and_its_bill_is_the_cost(chat, server, reply):
    pieces = [{"text": "Pon"}, {"text": "der"}, {"signature": "SIG"}]
    details = [{"type": "reasoning.text", "index": 0, **piece} for piece in pieces]
    events = [{"choices": [{"delta": {"reasoning_details": [detail]}}]} for detail in details]
    last = {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}
    server.answer(chat.sse(*events, last | {"usage": {"cost": 0.25}}))
    model = resolve("openrouter/anthropic/claude", base_url=server.url, api_key="k")
    message = await reply(model)
    await reply(model, HI, message, HI)
    _, replayed, user = server.body["messages"]
    assert replayed["reasoning_details"] == [details[0] | {"text": "Ponder", "signature": "SIG"}]
    assert "cache_control" in user["content"][0] and message.usage.cost.total == 0.25


async def test_ids_are_made_acceptable_and_unique_in_the_same_way_each_time(apis, server, reply):
    ids = ["call_1|fc_" + "x" * 400, "call_1|fc_2", "functions.weather:0", "", "same", "same"]
    messages = [HI, calling(*ids), *(result(i, str(n)) for n, i in enumerate(ids))]
    messages += [calling("same"), result("same", "6")]
    apis["anthropic"].says("Fine.")
    for _ in range(2):
        await reply(apis["anthropic"].model(), *messages)
    blocks = [block for message in server.body["messages"] for block in message["content"]]
    calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
    answers = {b["tool_use_id"]: b["content"][0]["text"] for b in blocks if "tool_use_id" in b}
    assert [answers[call] for call in calls] == list("0123456")
    assert all(call.isidentifier() and len(call) <= 40 for call in calls)
    assert server.requests[0].body == server.requests[1].body


async def test_an_unanswered_call_is_answered_before_the_next_message(sent):
    body = await sent(HI, calling("a", "b"), result("b", "Sunny"), UserMessage(content="Go on"))
    assert body.index("interrupted") < body.index("Sunny") < body.index("Go on")


async def test_a_result_that_follows_another_message_joins_its_call(sent):
    body = await sent(HI, calling("a"), UserMessage(content="Go on"), result("a", "Sunny"))
    assert "interrupted" not in body and body.index("Sunny") < body.index("Go on")


@pytest.mark.parametrize("reason", ["error", "aborted"])
async def test_failed_replies_empty_messages_and_stray_results_are_left_out(sent, reason):
    noise = [result("x", "Stray"), calling("a", stop_reason=reason), result("a", "Stray")]
    noise += [AssistantMessage(content=[TextContent(text=" ")]), UserMessage(content="")]
    assert await sent(HI, *noise) == await sent(HI)


async def test_later_system_messages_update_the_prompt(sent):
    first = SystemMessage(content="Base", sections={"a": "Old", "b": "Gone", "c": "Kept"})
    later = SystemMessage(content="More", sections={"a": "New", "b": None})
    assert await sent(first, HI, later) == await sent(
        SystemMessage(content="Base\n\nMore\n\nNew\n\nKept"), HI
    )


async def test_a_lone_surrogate_is_replaced_wherever_it_is(sent):
    call = calling("a")
    call.content[0].arguments["at"] = "\ud83d"
    messages = [SystemMessage(content="\ud83d"), UserMessage(content="\ud83d"), call]
    assert (await sent(*messages, result("a", "\ud83d"))).count("\ufffd") == 4


@pytest.mark.parametrize("is_error", [False, True])
async def test_a_results_image_reaches_a_model_that_takes_images(api, reply, sent, is_error):
    messages = [HI, calling("a"), result("a", "", IMAGE, is_error=is_error)]
    assert (await sent(*messages)).count("aGk=") == 1
    await reply(api.model(images=False), *messages)
    assert "aGk=" not in str(api.server.body) and "left out" in str(api.server.body)


@pytest.mark.parametrize(
    "edit",
    [
        lambda m: setattr(m[0], "content", "Edited"),
        lambda m: m[1].content[0].arguments["at"].__setitem__(0, True),
        lambda m: setattr(m[1].content[0], "name", "other"),
        lambda m: m[1].content.insert(0, TextContent(text="Edited")),
        lambda m: setattr(m[1], "stop_reason", "aborted"),
        lambda m: setattr(m[2].content[0], "text", "Edited"),
        lambda m: m[2].content.append(IMAGE),
        lambda m: m.pop(2),
        lambda m: m.insert(1, calling("a")),
        lambda m: m.__setitem__(1, load_messages(dump_messages(m).replace("[1]", "[true]"))[1]),
    ],
)
@pytest.mark.parametrize("later", [[], [calling("b"), result("b", "Rain")]])
async def test_an_edit_in_place_reaches_the_next_request(sent, edit, later):
    messages = [UserMessage(content="Hi"), calling("a"), result("a", "Sunny"), HI, *later]
    before = await sent(*messages)
    edit(messages)
    assert before != await sent(*messages) == await sent(*load_messages(dump_messages(messages)))


async def test_a_growing_transcript_is_sent_as_a_fresh_copy_of_it_would_be(sent):
    steps = [calling("a"), result("a", "1"), SystemMessage(content="Be brief."), calling("a", "b")]
    steps += [HI, result("b", "2"), calling("c", stop_reason="error"), result("c", "3"), HI]
    messages = [SystemMessage(content="Help."), HI]
    for message in [*steps, *load_messages(dump_messages(steps))]:
        messages.append(message)
        assert await sent(*messages) == await sent(*load_messages(dump_messages(messages)))


async def test_an_edit_to_the_payload_lasts_for_one_request(sent, tool):
    async def vandalise(body):
        (body.get("messages") or body["input"])[0]["content"] = "Edited"
        body["tools"].clear()

    before = await sent(HI, tools=[tool])
    assert "Edited" in await sent(HI, tools=[tool], on_payload=vandalise)
    assert await sent(HI, tools=[tool]) == before


async def test_a_turn_is_converted_once(chat, reply):
    converted = []

    class Counting(OpenAICompletions):
        def _items(self, turn):
            converted.append(turn)
            return super()._items(turn)

    chat.says("Fine.")
    model, messages = Counting("m", base_url=chat.server.url), [HI]
    for _ in range(5):
        messages += [calling("a"), result("a", "Sunny")]
        await reply(model, *messages)
    assert len(converted) == 6


async def test_a_model_keeps_no_message_alive(sent):
    messages = [UserMessage(content="Hi"), calling("a"), result("a", "Sunny")]
    await sent(*messages)
    references = list(map(weakref.ref, [*messages, messages[1].content[0]]))
    messages.clear()
    gc.collect()
    assert not any(reference() for reference in references)


async def test_anthropic_caches_the_tools_the_prompt_and_only_the_last_turn(apis, reply, tool):
    claude = apis["anthropic"]
    claude.says("Fine.")
    model, messages = claude.model(), [SystemMessage(content="Be brief."), HI]
    await reply(model, *messages)
    await reply(model, *messages, calling("a"), result("a", "Sunny"), tools=[tool])
    body = claude.server.body
    marked = [body["tools"][-1], body["system"][-1], body["messages"][-1]["content"][-1]]
    assert all("cache_control" in block for block in marked)
    assert str(body).count("cache_control") == 3


async def test_a_call_is_forced_unless_the_server_objects(api, reply, tool):
    api.server.refuse(400, {"error": {"message": "This model does not support tool_choice"}})
    api.says("Hi")
    assert (await reply(api.model(), tools=[tool], force_tool="weather")).text == "Hi"
    first, second = api.server.requests
    assert "weather" in str(first.body["tool_choice"]) and "tool_choice" not in second.body


@pytest.mark.parametrize(
    ("model", "level", "forced"),
    [("haiku-4-5", "off", True), ("haiku-4-5", "low", False), ("opus-5-5", "off", False)],
)
async def test_claude_is_not_forced_while_it_thinks(
    apis, server, reply, tool, model, level, forced
):
    apis["anthropic"].says("Hi")
    model = resolve(f"anthropic/claude-{model}", base_url=server.url, api_key="k")
    await reply(model, tools=[tool], force_tool="weather", thinking_level=level)
    assert (
        ("tool_choice" in server.body) == (server.body["thinking"]["type"] == "disabled") == forced
    )


async def test_an_answer_forced_by_a_schema_comes_back_as_a_call(api, reply, tool):
    api.says('{"city": "Oslo"}')
    message = await reply(api.model(force="schema"), tools=[tool], force_tool="weather")
    [call] = message.content
    assert (call.name, call.arguments, message.stop_reason) == (
        "weather",
        {"city": "Oslo"},
        "toolUse",
    )
    assert "tools" not in api.server.body and tool.description in str(api.server.body)


async def test_llama_cpp_is_recognised_once_and_given_a_schema(chat, reply, tool):
    chat.server.answer(chat.stream('{"city": "Oslo"}'), headers={"server": "llama.cpp"})
    for _ in range(2):
        assert (await reply(chat.model(), tools=[tool], force_tool="weather")).tool_calls
    assert ["response_format" in r.body for r in chat.server.requests] == [False, True, True]


@pytest.mark.parametrize(
    ("model", "level", "fields"),
    [
        ("openai/gpt-4o", "high", {"reasoning": None}),
        ("openai/gpt-5.5", "off", {"reasoning": {"effort": "none"}}),
        ("openai/gpt-5.5", "max", {"reasoning": {"effort": "xhigh", "summary": "auto"}}),
        ("openai/unheard-of", "off", {"reasoning": None, "max_output_tokens": None}),
        (
            "deepseek/deepseek-v4-pro",
            "low",
            {"thinking": {"type": "enabled"}, "reasoning_effort": "high"},
        ),
        ("deepseek/deepseek-v4-pro", "off", {"thinking": {"type": "disabled"}}),
        ("openrouter/a/b", "low", {"reasoning": {"effort": "low"}}),
        ("ollama/qwen3", "off", {"reasoning_effort": None}),
        (
            "anthropic/claude-sonnet-4-5",
            "low",
            {"thinking": {"type": "enabled", "budget_tokens": 2048}},
        ),
    ],
)
async def test_a_thinking_level_is_said_in_the_providers_words(server, reply, model, level, fields):
    server.refuse(400, {})
    await reply(resolve(model, base_url=server.url, api_key="k"), thinking_level=level)
    assert {name: server.body.get(name) for name in fields} == fields


@pytest.mark.parametrize(("words", "least", "most"), [(1, 30_000, 32_700), (16_000, 4000, 16_000)])
async def test_a_limit_as_large_as_the_window_leaves_room_for_the_prompt(
    chat, reply, words, least, most
):
    chat.says("Hi")
    model = chat.model(context_window=32_768, max_tokens=32_768)
    await reply(model, UserMessage(content="and " * words))
    assert least < chat.server.body["max_tokens"] < most


async def test_an_images_bytes_do_not_shorten_the_reply(chat, reply):
    chat.says("Hi")
    photo = ImageContent(data="aGkh" * 100_000, mime_type="image/png")
    await reply(chat.model(max_tokens=64_000), UserMessage(content=[photo]))
    assert chat.server.body["max_tokens"] == 64_000
