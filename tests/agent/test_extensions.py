from __future__ import annotations

import asyncio
import functools
import gc
import itertools
import threading
import weakref
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from pillion import Agent, Block, Context, Extension, Result, ask
from pillion.messages import CustomMessage, TextContent, UserMessage
from pillion.testing import call, scripted


def said(agent):
    return [message.text for message in agent.messages if message.role == "toolResult"]


@pytest.fixture
def deleted():
    return []


@pytest.fixture
def app(deleted):
    app = Extension("files")

    @app.tool
    def delete(path: str, force: bool = False) -> None:
        deleted.append(path)

    return app


# Guards


async def test_a_guard_that_raises_blocks_the_call(app, deleted):
    @app.guard
    def broken(call):
        raise RuntimeError

    await Agent(scripted(call("delete", path="a.txt"), "done"), app).run("tidy up")
    assert deleted == []


@pytest.mark.parametrize("names", [(), ("delete",)])
@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: functools.partial(f, force=True)])
async def test_a_function_keeps_its_guards_outside_its_extension(app, deleted, names, wrap):
    def other(path: str):
        return "ran"

    app.guard(*names)(lambda call: Block("Not /etc.") if call.input["path"] == "/etc" else None)
    app.guard("elsewhere")(lambda call: Block())
    calls = [call("delete", path="/etc"), call("delete", path="a"), call("other", path="/etc")]
    agent = Agent(scripted(calls, "done"), tools=[wrap(app.tools["delete"].function), other])
    await agent.run("tidy up")
    assert deleted == ["a"]
    assert said(agent)[::2] == ["Not /etc.", "ran"]


async def test_guards_judge_the_input_as_a_hook_left_it(app, deleted):
    app.guard(lambda call: Block("Not /etc.") if call.input["path"] == "/etc" else None)
    agent = Agent(
        scripted(call("delete", path="a.txt")),
        app,
        before_tool_call=lambda call: call.input.update(path="/etc"),
    )
    await agent.run("go")
    assert (deleted, said(agent)) == ([], ["Not /etc."])


async def test_a_hook_sees_decoded_input_and_validators_apply_once():
    seen = []

    def count(n: Annotated[int, AfterValidator(lambda n: n * 2)], loud: bool = False) -> int:
        return n

    agent = Agent(scripted(call("count", n="2")), tools=[count], before_tool_call=seen.append)
    await agent.run("go")
    assert (seen[0].input, said(agent)) == ({"n": 4, "loud": False}, ["4"])


async def test_an_invalid_call_reaches_no_hook_and_quotes_no_value(app):
    seen = []
    agent = Agent(scripted(call("delete", force="s3cret")), app, after_tool_call=seen.append)
    await agent.run("go")
    assert seen == [] and "path" in said(agent)[0] and "s3cret" not in said(agent)[0]


async def test_a_nested_call_passes_the_hook_and_the_guards_and_is_not_stored(app, deleted):
    async def tidy(ctx: Context) -> list[bool]:
        return [(await ctx.execute_tool("delete", {"path": path})).is_error for path in "abc"]

    app.guard("delete")(lambda call: Block() if call.input["path"] == "a" else None)
    agent = Agent(
        scripted(call("tidy")),
        app,
        tools=[tidy],
        before_tool_call=lambda call: Block() if call.input.get("path") == "b" else None,
    )
    ends = [event async for event in agent.stream("go") if event.type == "tool_execution_end"]
    assert [end.parent_tool_call_id for end in ends] == ["call_1"] * 3 + [None]
    assert ends[-1].result.value == [True, True, False]
    assert deleted == ["c"] and len(said(agent)) == 1


async def test_a_plain_function_can_call_another_on_its_own_thread():
    def inner() -> str:
        return "inside"

    def outer(ctx: Context) -> str:
        return ctx.execute_tool("inner").text

    assert (await Agent(scripted(), tools=[inner, outer]).run("call outer")).text == "inside"


def test_a_guard_that_names_no_tool_is_reported(app, caplog):
    app.guard("delte")(lambda call: Block())
    Agent(scripted(), app)
    assert "Did you mean 'delete'?" in caplog.text


# Approvals


@pytest.fixture
def drop(deleted):
    @Extension("db").tool(effect="destructive")
    def drop(table: str) -> None:
        deleted.append(table)

    return drop


@pytest.mark.parametrize(
    "approve", [None, lambda call: False, lambda call: "no", lambda call: 1 / 0]
)
async def test_a_gated_tool_is_refused_unless_approve_says_true(approve, drop, deleted):
    agent = Agent(scripted(call("drop", table="users")), tools=[drop], approve=approve)
    await agent.run("go")
    assert deleted == [] and "approv" in said(agent)[0]


async def test_approve_is_asked_about_each_call(drop, deleted):
    async def approve(call):
        return call.tool_name == "drop" and call.input["table"].startswith("tmp")

    model = scripted([call("drop", table=name) for name in ("tmp1", "users", "tmp2")])
    await Agent(model, tools=[drop], approve=approve).run("go")
    assert deleted == ["tmp1", "tmp2"]


async def test_a_wrapper_runs_and_keeps_the_gate_of_what_it_wraps(drop, deleted):
    @functools.wraps(drop)
    def shouting(table):
        drop(table.upper())

    for tool in (shouting, functools.partial(drop, table="b")):
        await Agent(scripted(call("drop", table="a")), tools=[tool]).run("go")
    assert deleted == []
    model = scripted(call("drop", table="a"))
    await Agent(model, tools=[shouting], approve=lambda call: True).run("go")
    assert deleted == ["A"]


# Functions


async def test_methods_and_locally_defined_types_make_tools():
    class Point(BaseModel):
        x: int

    class Grid:
        def shift(self, point: Point) -> int:
            return point.x + 1

    def double(point: Point) -> int:
        return point.x * 2

    model = scripted([call("shift", point={"x": 3}), call("double", point='{"x": 3}')])
    agent = Agent(model, tools=[Grid().shift, double])
    await agent.run("go")
    assert said(agent) == ["4", "6"]


async def test_a_schema_is_built_once_and_does_not_keep_its_function_alive():
    async def use_twice():
        def echo(text: str) -> str:
            return text

        model = scripted()
        for _ in range(2):
            await Agent(model, tools=[echo]).run("go")
        assert model.requests[0].tools[0].parameters is model.requests[1].tools[0].parameters
        return weakref.ref(echo)

    alive = await use_twice()
    await asyncio.sleep(0)
    gc.collect()
    assert alive() is None


async def test_plain_functions_share_a_thread_in_one_agent_but_not_between_agents():
    both = threading.Barrier(2, timeout=10)

    def meet() -> int:
        both.wait()
        return threading.get_ident()

    def where() -> int:
        return threading.get_ident()

    agents = [Agent(scripted([call("meet"), call("where")]), tools=[meet, where]) for _ in "ab"]
    await asyncio.gather(*(agent.run("go") for agent in agents))
    assert [len(set(said(agent))) for agent in agents] == [1, 1]


async def test_concurrent_runs_of_one_extension_see_their_own_state():
    ext, both = Extension("whoami"), asyncio.Barrier(2)

    @ext.tool
    async def whoami(ctx: Context) -> Result:
        await both.wait()
        return Result(ctx.state, terminate=True)

    agents = [Agent(scripted(call("whoami")), ext, state="default") for _ in "ab"]
    await asyncio.gather(agents[0].run("go", state="ada"), agents[1].run("go"))
    assert [agent.messages[-1].text for agent in agents] == ["ada", "default"]


async def test_a_tool_can_ask_the_agents_own_model():
    async def classify(ctx: Context) -> str:
        return await ask(ctx.model, str, "Which?")

    model = scripted(call("classify"), call("submit", value="spam"))
    assert (await Agent(model, tools=[classify]).run("go")).text == "spam"


async def test_progress_arrives_in_order_before_the_end():
    def work(ctx: Context) -> None:
        for word in ("one", "two", "three"):
            ctx.progress(word)

    events = [event async for event in Agent(scripted(), tools=[work]).stream("call work")]
    *updates, end = [event for event in events if event.type.startswith("tool_execution")][1:]
    assert [update.partial_result.text for update in updates] == ["one", "two", "three"]
    assert end.type == "tool_execution_end"


# Lifespans and handlers


async def test_a_lifespan_covers_a_run_or_an_async_with(app):
    log = []

    @app.lifespan
    async def connect():
        log.append("open")
        yield "connection"
        log.append("close")

    @app.tool
    def query(ctx: Context) -> str:
        return ctx.resource

    agent = Agent(scripted(), app)
    assert (await agent.run("call query")).text == "connection"
    async with agent:
        await agent.run("one")
        await agent.run("two")
    async for _ in agent.stream("three"):
        break
    await agent.wait_for_idle()
    assert log == ["open", "close"] * 3


async def test_handlers_hear_a_run_in_pis_order(app):
    order = (
        "session_start input before_agent_start agent_start context tool_execution_start "
        "tool_call tool_result tool_execution_end context agent_end agent_settled session_shutdown"
    )
    heard = []
    for name in set(order.split()):
        app.on(name, lambda event: heard.append(event.type))
    await Agent(scripted(call("delete", path="a"), "done"), app).run("go")
    assert heard == order.split()


async def test_what_handlers_return_shapes_the_run(app):
    note = CustomMessage(custom_type="note", content="Be careful.")
    app.on("input", lambda event: {"text": event.text.upper()})
    app.on(
        "before_agent_start", lambda e: {"system_prompt": e.system_prompt + "!", "message": note}
    )
    app.on("context", lambda event: setattr(event.messages[1], "content", "Be bold."))
    app.on("tool_result", lambda event: {"content": [TextContent(text="gone")]})
    model = scripted(call("delete", path="a"), "done")
    agent = Agent(model, app, system="Tidy")
    await agent.run("go")

    sent = [message.text for message in model.requests[1].messages]
    assert sent == ["Tidy!", "GO", "Be bold.", "", "gone"]
    assert [message.text for message in agent.messages[:3]] == ["Tidy", "GO", "Be careful."]


async def test_a_context_handlers_edit_lasts_one_request_and_only_it_is_copied_again(app):
    seen = []

    @app.on("context")
    def shout(event):
        seen.append((event.messages[:], event.messages[0].text))
        event.messages[0].content += "!"

    agent = Agent(scripted(*[call("delete", path="a")] * 2, "done"), app)
    await agent.run([UserMessage(content="go")])
    assert [text for _, text in seen] == ["go"] * 3
    (second, _), (third, _) = seen[1:]
    assert [a is b for a, b in zip(second, third, strict=False)] == [False, True, True]
    assert second[1] is not agent.messages[1]


async def test_a_field_that_a_context_handler_adds_lasts_one_request_too(app):
    seen = []

    @app.on("context")
    def mark(event):
        seen.append(hasattr(event.messages[0], "marked"))
        event.messages[0].marked = True

    await Agent(scripted(call("delete", path="a"), "done"), app).run("go")
    assert seen == [False, False]


async def test_a_message_end_handler_replaces_the_reply_everywhere(app):
    @app.on("message_end")
    def censor(event):
        return {"message": event.message.model_copy(update={"content": [TextContent(text="*")]})}

    agent = Agent(scripted("rude"), app)
    assert (await agent.run("go")).text == "*"
    assert [message.text for message in agent.messages] == ["*", "*"]


async def test_an_input_that_a_handler_deals_with_makes_no_request(app):
    app.on("input", lambda event: {"action": "handled"})
    model = scripted()
    await Agent(model, app).run("go")
    assert model.requests == []


async def test_a_tool_can_activate_another_and_queue_messages(app):
    @app.tool(exposure="deferred")
    def rare() -> None: ...

    @app.tool
    async def find(ctx: Context) -> None:
        await ctx.set_active_tools(["rare"])
        await ctx.send_user_message("Later.")
        await ctx.send_message("hint", "Now.")

    model = scripted(call("find"))
    await Agent(model, app).run("go")
    assert [[tool.name for tool in request.tools] for request in model.requests[:2]] == [
        ["delete", "find"],
        ["rare"],
    ]
    assert [request.messages[-1].text for request in model.requests] == ["go", "Now.", "Later."]


async def test_without_approve_the_refusal_names_it():
    ext = Extension("db")
    ext.tool(name="drop", effect="destructive")(lambda: "Dropped.")
    agent = Agent(scripted(call("drop"), "I may not."), ext)
    await agent.run("Tidy up.")
    assert "approve=" in agent.messages[2].text and "--allow" not in agent.messages[2].text


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("again", [False, True], ids=["once", "at every await, as anyio does"])
async def test_a_run_cancelled_at_any_point_closes_its_lifespans_and_can_go_on(streamed, again):
    ext, held, ran = Extension("db"), [], []

    @ext.lifespan
    async def connection():
        held.append(1)
        yield
        await asyncio.sleep(0)
        held.pop()

    @ext.tool
    async def save(n: int):
        ran.append(n)
        await asyncio.sleep(0)

    async def read(events):
        async for _ in events:
            pass

    for passes in itertools.count(1):
        ran.clear()
        agent = Agent(scripted([call("save", n=1), call("save", n=2)], "Done.", "Done."), ext)
        task = asyncio.create_task(read(agent.stream("Go")) if streamed else agent.run("Go"))
        for _ in range(passes):
            await asyncio.sleep(0)
        if not task.cancel():
            break
        while not task.done():
            await asyncio.sleep(0)
            if again:
                task.cancel()
        assert task.cancelled() and not held and agent.signal is None
        if agent.messages and agent.messages[-1].text != "Done.":
            assert agent.messages[-1].role != "assistant"
            assert (await agent.run()).text == "Done."
        assert len(ran) == len(set(ran))
    assert passes > 5


async def test_a_lifespan_that_never_closes_does_not_hold_a_cancelled_run(monkeypatch):
    monkeypatch.setattr("pillion.agent.agent.CLOSING", 0)
    ext, closing = Extension("db"), asyncio.Event()

    @ext.lifespan
    async def connection():
        yield
        closing.set()
        await asyncio.Event().wait()

    task = asyncio.create_task(Agent(scripted("Done."), ext).run("Go"))
    await closing.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_a_nested_call_that_a_stop_cuts_short_still_ends():
    async def outer(ctx: Context):
        await ctx.execute_tool("inner", {})

    async def inner():
        agent.abort()
        await asyncio.Event().wait()

    agent = Agent(scripted(call("outer")), tools=[outer, inner])
    heard = [event async for event in agent.stream("Go.")]
    ended = [event.tool_name for event in heard if event.type == "tool_execution_end"]
    assert sorted(ended) == ["inner", "outer"]
