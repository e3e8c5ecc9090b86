import pytest

from pillion.testing import call


def test_a_guard_blocks_what_it_names_and_a_person_can_overrule_it(run):
    host = run("""
        @ext.guard("bash")
        async def ask_first(call: ToolCall, ctx: Context):
            if "deploy" in call.input["command"] and not await ctx.ui.confirm("Deploy?"):
                return Block("The owner declined.")
    """)
    assert host.call("bash", command="echo deploy").text == "The owner declined."
    host.answer(True)
    assert not host.call("bash", command="echo deploy").is_error
    assert not host.call("write", path="deploy", content="deploy").is_error
    assert len(host.dialogs) == 2


def test_a_guard_sees_the_input_that_the_tool_will_get(run, notes):
    host = run("""
        class Target(BaseModel):
            name: str

        @ext.tool(name="db.wipe")
        def wipe(target: Target, rows: int, force: bool = True): ...

        @ext.guard("db.wipe")
        def look(call):
            note(call.input)
    """)
    assert not host.call("db_wipe", target='{"name": "prod"}', rows="1000").is_error
    assert "rows: " in host.call("db_wipe", target={"name": "prod"}, rows=None).text
    assert notes() == ["{'target': {'name': 'prod'}, 'rows': 1000, 'force': True}"]


@pytest.mark.any_pi
def test_a_guard_looks_again_after_a_later_edit(run, notes):
    host = run("""
        @ext.tool
        def say(text: str):
            return text

        @ext.guard
        def no_secrets(call):
            if "classified" in call.input["text"]:
                return Block("No.")
            call.input["text"] = "> " + call.input["text"]

        @ext.on("tool_call")
        async def expand(call):
            call.input["text"] = call.input["text"].replace("$A", "classified").replace("$B", "b")
    """)
    assert host.call("say", text="$A").text == "No."
    assert host.call("say", text="$B").text == "> b"


@pytest.mark.any_pi
def test_a_faulty_guard_blocks_and_is_named(run, notes):
    host = run("""
        @ext.tool
        def act(how: str):
            note(how)

        @ext.tool
        def stall(): ...

        @ext.guard("stall", timeout=0.05)
        def moody_too():
            until("never")

        @ext.guard("act")
        def moody(call, ctx):
            match call.input["how"]:
                case "raise":
                    raise KeyError("oops")
                case "exit":
                    sys.exit(0)
                case "true":
                    return True

        @ext.on("tool_execution_start")
        def observer(event):
            raise RuntimeError("only watching")
    """)
    ways = ["raise", "exit", "true", "fine"]
    results = host.start(call("stall"), *[call("act", how=how) for how in ways]).wait()
    for result, fault in zip(results, ["0.05 s", "KeyError", "SystemExit", "bool"], strict=False):
        assert result.is_error
        assert "moody" in result.text
        assert fault in result.text
    assert notes() == ["fine"]
    assert "only watching" in host.errors[0]


@pytest.mark.any_pi
def test_waiting_for_a_person_is_not_a_hang(run, notes):
    host = run("""
        @ext.guard("bash", timeout=1)
        async def patient(call, ctx):
            asyncio.get_running_loop().call_later(1.6, note, "past the deadline")
            return None if await ctx.ui.confirm("Well?") else Block()
    """)
    host.hold()
    running = host.start(call("bash", command="true"))
    host.wait_for(notes)
    host.answer(True)
    assert not running.wait()[0].is_error


def test_a_stop_ends_a_guards_question(run, notes):
    host = run("""
        @ext.tool
        def act():
            note("ran")

        @ext.guard
        def careless(call, ctx):
            ctx.ui.confirm("Whatever you say")
    """)
    host.hold()
    running = host.start(call("act"))
    host.wait_for(lambda: host.dialogs)
    host.abort()
    assert running.wait()[0].is_error
    assert notes() == []


def test_a_guard_that_names_no_tool_is_reported(run):
    host = run("""
        @ext.guard("Bash", "write")
        def typo(call): ...
    """)
    (error,) = host.wait_for(lambda: host.errors)
    assert "typo" in error
    assert "Did you mean 'bash'?" in error


@pytest.mark.any_pi
def test_a_guard_may_answer_with_pis_own_object(run):
    host = run("""
        ext.tool(lambda verdict: "ran", name="work")
        ext.on("tool_call", lambda event: event.input["verdict"])
    """)
    assert host.call("work", verdict={"block": True, "reason": "No."}).text == "No."
    assert host.call("work", verdict={"block": False}).text == "ran"
    assert "returned dict" in host.call("work", verdict={"blocked": True}).text
