import json
from dataclasses import replace

import pytest
from pydantic import BaseModel

import pillion
from pillion.abort import Signal
from pillion.messages import (
    AssistantMessage,
    SystemMessage,
    TextContent,
    ToolCallContent,
    ToolResultMessage,
    UserMessage,
)
from pillion.models import Request, is_overflow, resolve

pytestmark = [pytest.mark.live, pytest.mark.timeout(900)]

APIS = ["openai-completions", "openai-responses", "anthropic-messages"]
QUESTION = UserMessage(content="What is the capital of France?")
STORY = UserMessage(content="Write a long story about a dragon.")


class Capital(BaseModel):
    city: str


@pytest.fixture(autouse=True)
def configured(llama, tmp_path, monkeypatch):
    models = [{"id": "smol", "maxTokens": 64}]
    providers = {api: {"baseUrl": f"{llama}/v1", "api": api, "models": models} for api in APIS}
    (tmp_path / "models.json").write_text(json.dumps({"providers": providers}))
    monkeypatch.setenv("PILLION_HOME", str(tmp_path))


@pytest.fixture(params=APIS)
def model(request, configured):
    return resolve(f"{request.param}/smol")


async def stream(model, *messages, **options):
    return [delta async for delta in model.stream(Request(messages, **options))]


async def test_text_streams_with_its_usage(model):
    deltas = await stream(model, SystemMessage(content="Be brief."), QUESTION)
    reply, pieces = deltas[-1].partial, [d.delta for d in deltas if d.type == "text_delta"]
    assert (reply.stop_reason, reply.error_message) == ("stop", None)
    assert "Paris" in reply.text and "".join(pieces) == reply.text and len(pieces) > 1
    assert reply.usage.output >= len(pieces) and reply.usage.total_tokens > reply.usage.output


@pytest.mark.parametrize("author", APIS)
async def test_a_conversation_continues_from_any_api(model, author):
    first = (await stream(resolve(f"{author}/smol"), QUESTION))[-1].partial
    reply = (await stream(model, QUESTION, first, UserMessage(content="And of Italy?")))[-1].partial
    assert "Rome" in reply.text, reply
    assert reply.usage.cache_read


async def test_an_agent_runs_the_call_that_the_model_makes(model):
    def atlas(city: str) -> str:
        """Look up a city."""
        return f"{city} is a city."

    examples = []  # so small a model calls a tool only by imitation
    for city in ("Rome", "Oslo"):
        asked = ToolCallContent(id=city, name="atlas", arguments={"city": city})
        found = [TextContent(text=atlas(city))]
        examples += [
            UserMessage(content=f"Look up {city}."),
            AssistantMessage(content=[asked], stop_reason="toolUse"),
            ToolResultMessage(tool_call_id=city, tool_name="atlas", content=found),
        ]

    def two_turns(turn):
        return "end" if len(turn.new_messages) > 3 else None

    agent = pillion.Agent(model, tools=[atlas], messages=examples, finish_turn=two_turns)
    reply = await agent.run("Look up Paris.")
    assert len(agent.messages) > len(examples) + 2, reply.error_message or reply.text
    _, call, result, after, *_ = agent.messages[len(examples) :]
    assert (call.stop_reason, call.tool_calls[0].arguments) == ("toolUse", {"city": "Paris"})
    assert (result.text, after.error_message) == ("Paris is a city.", None)


async def test_the_token_limit_is_the_stop_reason(model):
    assert (await stream(replace(model, max_tokens=16), STORY))[-1].partial.stop_reason == "length"


async def test_a_prompt_beyond_the_context_is_an_overflow(model):
    reply = (await stream(model, UserMessage(content="word " * 2000)))[-1].partial
    assert is_overflow(reply), reply.error_message


async def test_abort_stops_a_reply(model):
    signal = Signal()
    async for delta in model.stream(Request([STORY], signal=signal)):
        if delta.type == "text_delta":
            signal.abort()
    assert delta.partial.stop_reason == "aborted" and delta.partial.text


@pytest.mark.parametrize("api", APIS[:2])
async def test_ask_gives_a_typed_value(api):
    assert await pillion.ask(f"{api}/smol", Capital, QUESTION.text) == Capital(city="Paris")


async def test_ask_reports_prose_where_the_server_takes_no_schema():
    with pytest.raises(pillion.StepFailed, match="no-submit"):
        await pillion.ask("anthropic-messages/smol", Capital, QUESTION.text)
