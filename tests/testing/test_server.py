"""The scripted model, with the official client as the judge of its wire."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from pillion import UsageError
from pillion.testing import Call, ModelServer, Reply, call


@pytest.fixture
def model(closing):
    return closing(ModelServer())


@pytest.fixture
def chat(model, closing):
    return closing(
        openai.OpenAI(base_url=model.url, api_key="none", max_retries=0)
    ).chat.completions


def say(chat, text="hi", role="user", **options):
    return chat.create(model="scripted", messages=[{"role": role, "content": text}], **options)


def test_each_request_takes_one_turn(model, chat):
    model.add("one", [call("read", tool="a"), Call("edit", '{"cut', id="mine")])
    assert say(chat).choices[0].message.content == "one"
    second = say(chat, "again").choices[0]
    read, edit = second.message.tool_calls
    assert (read.function.name, read.function.arguments) == ("read", '{"tool": "a"}')
    assert (edit.id, edit.function.arguments) == ("mine", '{"cut')
    assert second.finish_reason == "tool_calls"
    assert [request["messages"][0]["content"] for request in model.requests] == ["hi", "again"]


def test_a_reply_streams_in_pieces(model, chat):
    model.add(Reply("héllo", "hm", [call("f", a=1)], stop_reason="length", chunk=3))
    choices = [chunk.choices[0] for chunk in say(chat, stream=True)]
    deltas = [choice.delta for choice in choices]
    assert [delta.content for delta in deltas if delta.content] == ["hél", "lo"]
    assert deltas[1].reasoning_content == "hm"
    assert "".join(d.tool_calls[0].function.arguments for d in deltas if d.tool_calls) == '{"a": 1}'
    assert choices[-1].finish_reason == "length"


def test_a_turn_can_fail(model, chat):
    model.add(Reply(status=429, error="Slow down", headers={"Retry-After": "7"}))
    with pytest.raises(openai.RateLimitError, match="Slow down") as failure:
        say(chat, stream=True)
    assert failure.value.response.headers["Retry-After"] == "7"


def test_with_no_turn_left_it_improvises(chat):
    assert say(chat).choices[0].message.content == "echo: hi"
    assert say(chat, "42", role="tool").choices[0].message.content == "42"
    calls = say(chat, 'call ls\ncall read {"path": "a"}').choices[0].message.tool_calls
    assert [each.function.arguments for each in calls] == ["{}", '{"path": "a"}']


def test_a_paused_model_waits_for_its_turn(model, chat):
    model.pause()
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(say, chat)
        while not model.requests:
            assert not reply.done()
        model.add("late")
        assert reply.result().choices[0].message.content == "late"


def test_a_turn_of_the_wrong_kind_is_refused_at_once(model):
    with pytest.raises(UsageError, match="an argument of its own"):
        model.add(["one", "two"])
