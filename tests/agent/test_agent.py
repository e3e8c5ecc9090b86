import asyncio
import itertools
import json
import subprocess
import sys
import threading

import pytest

from pillion import Agent, Block, Context, Image, UsageError
from pillion.agent import Patch, Update
from pillion.messages import CustomMessage, OtherMessage, UserMessage, dump_messages
from pillion.models import OpenAICompletions
from pillion.testing import Call, ModelServer, Reply, call, scripted


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def roles(messages):
    return [message.role for message in messages]


def results(agent):
    return [message for message in agent.messages if message.role == "toolResult"]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def write(ran):
    async def write(text: str) -> str:
        ran.append(text)
        return "written"

    return write


async def test_a_function_is_declared_called_and_its_result_sent_back():
    model = scripted(call("add", a=2, b="3"), "It is 5.")
    reply = await Agent(model, system="Count.", tools=[add]).run("2 + 3?")

    first, second = model.requests
    assert [(tool.name, tool.description) for tool in first.tools] == [("add", "Add two numbers.")]
    assert roles(second.messages) == ["system", "user", "assistant", "toolResult"]
    assert (second.messages[-1].text, reply.text) == ("5", "It is 5.")


@pytest.mark.parametrize(
    "turn",
    [
        Call("write", '{"text": "half'),
        Call("write", "[]"),
        Reply(calls=[call("write", text="parses")], stop_reason="length"),
        call("write", txet="misspelt"),
    ],
)
async def test_a_call_with_bad_or_partial_arguments_never_runs(turn, write, ran):
    agent = Agent(scripted(turn, "Sorry."), tools=[write])
    assert (await agent.run("go")).text == "Sorry."
    assert results(agent)[0].is_error and ran == []


async def test_calls_that_share_an_id_each_get_their_own_result():
    agent = Agent(scripted([Call("add", {"a": n, "b": 0}, "x") for n in (1, 2)]), tools=[add])
    await agent.run("go")
    assert [result.text for result in results(agent)] == ["1", "2"]


async def test_a_failed_request_is_a_reply_that_says_so():
    reply = await Agent(scripted(Reply(error="No credit."))).run("go")
    assert (reply.stop_reason, reply.error_message) == ("error", "No credit.")


async def test_a_transcript_goes_through_json_into_another_agent():
    first = Agent(scripted(call("add", a=1, b=1), "Two."), system="Old.", tools=[add])
    await first.run("go \ud83d")
    text = dump_messages(first.messages)

    for form in (text, json.loads(text), first.messages):
        assert Agent(scripted(), messages=form).messages == first.messages
    renewed = Agent(scripted(), system="New.", messages=text).messages
    assert (renewed[0].text, renewed[1:]) == ("New.", first.messages[1:])


async def test_an_unanswered_call_in_a_loaded_transcript_is_not_run_again(write, ran):
    first = Agent(scripted([call("write", text="a"), call("write", text="b")]), tools=[write])
    await first.run("go")
    second = Agent(scripted("Noted."), tools=[write], messages=first.messages[:3])
    await second.run()
    assert [result.is_error for result in results(second)] == [False, True]
    assert "interrupted" in results(second)[1].text and ran == ["a", "b"]


async def test_the_model_reads_custom_messages_as_the_user_and_no_other_roles():
    model = scripted()
    earlier = [CustomMessage(custom_type="note", content="hi"), OtherMessage(role="label")]
    await Agent(model, messages=earlier).run(["Look:", Image(b"\x89PNG")])
    note, prompt = model.requests[0].messages
    assert (note.role, note.text, prompt.content[1].mime_type) == ("user", "hi", "image/png")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"system_prompt": "Be brief."}, "Write system="),
        ({"before_toolcall": print}, "Did you mean 'before_tool_call'"),
        ({"approve": True}, "approve must be a function"),
        ({"tools": [add, lambda: 1, lambda: 2]}, "share the name"),
        ({"tools": ["add"]}, "A tool is a function"),
        ({"extensions": [add]}, "Give functions in tools="),
        ({"messages": '[{"role": "user"}]'}, "messages.0.user.content"),
        ({"steering_mode": "each"}, "one-at-a-time"),
    ],
)
def test_misuse_names_the_fix(options, message):
    with pytest.raises(UsageError, match=message):
        Agent(scripted(), **options)


@pytest.mark.parametrize("prompt", ["", " \n", [], 5, None])
async def test_a_prompt_that_says_nothing_is_refused_before_any_request(prompt):
    model = scripted()
    with pytest.raises(UsageError):
        await Agent(model).run(prompt)
    assert model.requests == []


async def test_a_second_run_is_refused_while_the_first_goes_on():
    agent = Agent(scripted("one"))
    async for event in agent.stream("go"):
        if event.type == "turn_start":
            with pytest.raises(UsageError, match="steer"):
                await agent.run("again")
    assert [message.text for message in agent.messages] == ["go", "one"]


# Hooks


@pytest.mark.parametrize("gate", [lambda call: False, lambda call: 1 / 0, lambda call: Block()])
async def test_only_none_lets_a_call_past_before_tool_call(gate, write, ran):
    await Agent(scripted(call("write", text="a")), tools=[write], before_tool_call=gate).run("go")
    assert ran == []


async def test_an_edit_by_a_hook_reaches_the_tool_but_not_the_transcript(write, ran):
    agent = Agent(
        scripted(call("write", text="a")),
        tools=[write],
        before_tool_call=lambda call: call.input.update(text="b"),
        after_tool_call=lambda call, result: Patch(content=result.text.upper()),
    )
    await agent.run("go")
    assert ran == ["b"] and agent.messages[1].tool_calls[0].arguments == {"text": "a"}
    assert results(agent)[0].text == "WRITTEN"


async def test_an_update_lasts_for_the_run_only():
    small, large = scripted(call("add", a=1, b=1), "again"), scripted("large")
    update = Update(model=large, thinking_level="high", append=[UserMessage(content="Hurry.")])
    agent = Agent(small, tools=[add], prepare_next_turn=lambda turn: update)
    assert [(await agent.run("go")).text for _ in range(2)] == ["large", "again"]
    assert (large.requests[0].thinking_level, large.requests[0].messages[-1].text) == (
        "high",
        "Hurry.",
    )


async def test_the_provider_hooks_see_a_real_request():
    seen = []
    with ModelServer("hello") as server:
        agent = Agent(
            OpenAICompletions("scripted", base_url=server.url, api_key=""),
            get_api_key=lambda provider: "fresh-key",
            on_payload=lambda body: body | {"seed": 7},
            on_response=lambda status, headers: seen.append(status),
            on_provider_stream_event=lambda event: seen.append("event"),
        )
        assert (await agent.run("go")).text == "hello"
    assert server.requests[0]["seed"] == 7 and seen[:2] == [200, "event"]


def test_a_model_needs_no_key_of_its_own_if_a_hook_gives_one(monkeypatch, tmp_path):
    monkeypatch.setenv("PILLION_HOME", str(tmp_path))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with pytest.raises(UsageError, match="OPENAI_API_KEY"):
        Agent("openai/gpt-5")
    assert Agent("openai/gpt-5", get_api_key=lambda provider: "key").model.id == "gpt-5"


@pytest.mark.parametrize("at", ["tool_execution_update", "tool_execution_end"])
async def test_a_listener_that_raises_ends_the_run_with_every_call_answered(at):
    async def work(ctx: Context) -> None:
        await ctx.progress("working")

    def broken(event):
        if event.type == at:
            raise OSError("disk full")

    agent = Agent(scripted([call("work"), call("work")]), tools=[work])
    agent.subscribe(broken)
    reply = await agent.run("go")
    assert (reply.error_message, type(agent.error)) == ("disk full", OSError)
    assert roles(agent.messages) == ["user", "assistant", "toolResult", "toolResult", "assistant"]


# Streams and cancellation


async def test_a_stream_waits_for_its_reader():
    agent = Agent(scripted(Reply(text="abc", chunk=1)))
    events = agent.stream("go")
    seen = [event.message.text async for event in events if event.type == "message_update"]
    assert seen == ["", "a", "ab", "abc", "abc"]


@pytest.mark.parametrize("leave_at", range(27))
async def test_leaving_a_stream_at_any_event_stops_it_and_the_next_run_works(leave_at, write, ran):
    model = scripted([call("write", text="a"), call("write", text="b")], "Done.")
    agent, count = Agent(model, tools=[write]), 0
    async for _ in agent.stream("go"):
        if (count := count + 1) > leave_at:
            break
    before = list(ran)
    model.turns.clear()

    assert (await agent.run("next")).text == "echo: next"
    calls = [c.id for m in agent.messages if m.role == "assistant" for c in m.tool_calls]
    assert [result.tool_call_id for result in results(agent)] == calls
    assert ran == before and agent.messages[0].text == "go"
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_cancelling_keeps_finished_results_and_lets_bodies_clean_up():
    waiting, cleaned = asyncio.Event(), []

    async def slow() -> None:
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    agent = Agent(scripted([call("slow"), call("add", a=1, b=2)], "Resumed."), tools=[slow, add])
    agent.subscribe(lambda event: event.type == "tool_execution_end" and waiting.set())
    task = asyncio.create_task(agent.run("go"))
    await waiting.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task

    assert cleaned and asyncio.all_tasks() == {asyncio.current_task()}
    assert [result.is_error for result in results(agent)] == [True, False]
    assert (await agent.run()).text == "Resumed."


async def test_cancelling_on_any_pass_of_the_loop_leaves_a_transcript_that_goes_on(write, ran):
    for passes in itertools.count(1):
        ran.clear()
        model = scripted([call("write", text="a"), call("write", text="b")], "Done.")
        agent = Agent(model, tools=[write])
        task = asyncio.create_task(agent.run("go"))
        for _ in range(passes):
            await asyncio.sleep(0)
        if not task.cancel():
            break
        await asyncio.wait([task])
        assert task.cancelled() and asyncio.all_tasks() == {asyncio.current_task()}
        if agent.messages[-1].text != "Done.":
            assert (await agent.run()).text == "Done."
        assert roles(agent.messages) == ["user", "assistant", *["toolResult"] * 2, "assistant"]
        assert len(ran) == len(set(ran))
    assert passes > 3


@pytest.mark.parametrize("hook", ["prepare_request", "before_tool_call", "after_tool_call", None])
async def test_a_timeout_ends_a_run_whose_hook_or_model_hangs(hook):
    hooks = {hook: lambda *_: asyncio.Event().wait()} if hook else {}
    model = scripted(Reply(calls=[call("add", a=1, b=2)], delay=0 if hook else 60))
    agent = Agent(model, tools=[add], **hooks)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(agent.run("go"), 0.05)

    assert asyncio.all_tasks() == {asyncio.current_task()}
    agent.hooks.clear()
    assert (await agent.run()).stop_reason == "stop"


async def test_a_plain_tool_can_abort_from_its_thread():
    def stop() -> None:
        agent.abort()

    agent = Agent(scripted(call("stop"), "unused"), tools=[stop])
    assert (await agent.run("go")).stop_reason == "aborted"


def test_one_agent_serves_repeated_asyncio_runs_and_leaves_no_thread():
    before = set(threading.enumerate())
    agent = Agent(scripted(), tools=[add])
    for n in range(3):
        assert asyncio.run(agent.run(f'call add {{"a": {n}, "b": 1}}')).text == str(n + 1)
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


def test_the_agent_imports_no_http_client_terminal_or_tracer():
    heavy = {"aiohttp", "rich", "opentelemetry"}
    code = f"import sys; from pillion import step; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
