import json

import pytest

from pillion.testing import call


def nests(host):
    """Pi 0.85.1 has no nested calls, and must say so."""
    if "0.85.1" not in (text := host.call("probe").text):
        return True
    assert "ctx.execute_tool is not possible in Pi 0.85.1" in text
    return False


NESTING = """
    @ext.tool
    def probe(ctx: Context):
        return ctx.execute_tool("direct").text

    @ext.tool
    def relay(name: str, ctx: Context, input: dict = {}):
        result = ctx.execute_tool(name, input, on_update=lambda update: note(update.text))
        return {"error": result.is_error, "backwards": str(result.value)[::-1]}

    for exposure in ("direct", "model-only", "codemode", "deferred", "hidden"):
        ext.tool(lambda: "ran", name=exposure, exposure=exposure)

    @ext.tool(active=False)
    def dormant(): ...

    @ext.tool(effect="read")
    async def vault(ctx: Context, password: str = ""):
        await ctx.progress(message="opening")
        return {"api_key": "s3cret"}

    @ext.guard("vault")
    def inner(call):
        if call.input["password"] == "wrong":
            return Block(f"Blocked below {call.parent_tool_call_id is not None}")
"""


def test_exposure_decides_who_can_reach_a_tool(run):
    host = run(NESTING)
    declared = host.tools().keys()
    assert {"direct", "model-only"} <= declared
    assert not {"hidden", "dormant"} & declared
    assert host.call("hidden").is_error
    if not nests(host):
        assert {"codemode", "deferred"} <= declared
        return
    assert not {"codemode", "deferred"} & declared
    names = ["direct", "model-only", "deferred", "hidden", "dormant", "missing"]
    results = host.start(*[call("relay", name=name) for name in names]).wait()
    errors = [result.structured_content["error"] for result in results]
    assert errors == [False, True, False, True, True, True]


def test_a_nested_call_passes_the_guards_and_gives_code_the_true_value(run, notes):
    host = run(NESTING)
    if not nests(host):
        return
    value = host.call("relay", name="vault").structured_content["backwards"][::-1]
    assert value == "{'api_key': 's3cret'}"
    assert notes() == ["opening"]
    blocked = host.call("relay", name="vault", input={"password": "wrong"}).structured_content
    assert blocked["backwards"][::-1] == "Blocked below True"
    assert "s3cret" not in json.dumps(host.entries())


def test_tools_come_and_go_while_the_session_runs(run):
    host = run("""
        @ext.tool
        def deploy():
            return "deployed"

        @ext.tool
        async def switch(on: bool):
            ext.set_available(deploy, on, "The VPN is down.")

        @ext.tool
        def grow():
            @ext.tool
            def sprout():
                return "new"

        @ext.tool
        async def only(names: list[str], ctx: Context):
            await ctx.set_active_tools(names)
            return await ctx.get_active_tools()
    """)
    declared = repr(host.tools())
    host.start(call("switch", on=False), call("switch", on=True)).wait()
    assert repr(host.tools()) == declared  # in the same order, so the prompt cache survives
    host.call("switch", on=False)
    assert "deploy" not in host.tools()
    assert host.call("deploy").is_error
    host.call("switch", on=True)
    assert host.call("deploy").text == "deployed"
    host.call("grow")
    assert host.call("sprout").text == "new"
    assert host.call("only", names=["only", "nonsense"]).structured_content == ["only"]
    assert list(host.tools()) == ["only"]


def test_effects_become_hints_and_a_bare_tool_has_none(run, notes):
    host = run("""
        ext.tool(lambda: 1, name="look", effect="read")
        ext.tool(lambda: 1, name="wipe", effect="destructive")

        @ext.tool
        async def hints(ctx: Context):
            tools = await ctx.get_all_tools()
            note([tool.name for tool in tools if tool.needs_approval])
            return {tool.name: tool.annotations for tool in tools}
    """)
    hints = host.call("hints").structured_content
    assert hints["hints"] == {}
    assert notes() == ["['wipe']"]
    assert (hints["look"]["readOnlyHint"], hints["look"]["openWorldHint"]) == (True, False)
    assert (hints["wipe"]["readOnlyHint"], hints["wipe"]["destructiveHint"]) == (False, True)


def test_result_handlers_chain_and_one_that_raises_is_skipped(run):
    host = run("""
        from pillion.events import ToolResultEvent, ToolResultPatch
        from pillion.messages import TextContent

        @ext.tool
        def data():
            return {"n": 1}

        @ext.on("tool_result")
        def first(event: ToolResultEvent):
            return ToolResultPatch(content=[TextContent(text="one")])

        ext.on("tool_result", lambda: 1 / 0)
        ext.on("tool_result", lambda: {"contents": []})
        ext.on("tool_result", lambda: {"is_error": False})()

        @ext.on("tool_result")
        async def last(event, ctx):
            text = event.content[0].text + " two"
            return {"content": [{"type": "text", "text": text}], "is_error": True}
    """)
    result = host.call("data")
    assert (result.text, result.is_error, result.structured_content) == ("one two", True, None)
    assert len(host.errors) == 2


def test_a_command_can_ask_show_and_store(run):
    host = run("""
        from rich.text import Text

        @ext.command("set-up")
        async def set_up(args: str, ctx: Context):
            answers = [
                args,
                await ctx.ui.select("Colour?", ["red", "blue"]),
                await ctx.ui.editor("Notes", "draft"),
                await ctx.ui.multi_select("Parts?", ["a", Choice("b", "Bee")]),
                await ctx.ui.wait_for("Thinking", asyncio.sleep(0, "thought")),
            ]
            commands = await ctx.ui.wait_for("Listing", ctx.get_commands())
            assert {"set-up", "crash"} <= {each["name"] for each in commands}
            await ctx.ui.set_title("Title")
            await ctx.append_entry("answers", answers)
            await ctx.ui.set_status("demo", "\\x1b[2Jready")
            await ctx.ui.set_widget("plain", ["one", "two"])
            await ctx.ui.set_widget("rich", Text("three", style="bold"))
            await ctx.ui.notify(str((await ctx.get_branch("answers"))[0]["data"]))

        @ext.command
        def crash():
            raise ValueError("bad")
    """)
    host.answer("blue", "final", "2. [ ] Bee", "Done")
    host.command("/set-up now")
    assert host.notices == [str(answers := ["now", "blue", "final", ["b"], "thought"])]
    assert [entry["data"] for entry in host.entries("answers")] == [answers]
    assert host.statuses == {"demo": "ready"}
    assert host.widgets == {"plain": ["one", "two"], "rich": ["three"]}
    host.command("/crash")
    assert "ValueError: bad" in host.errors[0]


def test_without_a_person_every_dialog_declines(run):
    host = run(
        """
        @ext.tool
        def ask(ctx: Context):
            ui = ctx.ui
            return [ctx.has_ui, ui.confirm("?"), ui.select("?", ["a"]), ui.multi_select("?", ["a"])]
        """,
        ui=False,
    )
    assert host.call("ask").structured_content == [False, False, None, None]


def test_extensions_load_together_and_talk_on_the_bus(host, extension, notes):
    sender = extension(
        """
        @ext.tool
        async def announce(ctx: Context):
            await ctx.publish("news", {"n": 1})

        ext.command("status")(lambda: note("first"))
        """,
        name="sender",
    )
    listener = extension(
        """
        @ext.subscribe("news")
        def heard(data):
            note(data)

        ext.command("status")(lambda: note("second"))
        """,
        name="listener",
    )
    both = host(sender, listener)
    both.call("announce")
    both.wait_for(notes)
    both.command("/status:2")
    assert notes() == ["{'n': 1}", "second"]


@pytest.mark.parametrize("prefixes", ["", '"tasks_"'])
@pytest.mark.any_pi
def test_a_status_is_refreshed_after_the_extensions_own_tools(run, notes, prefixes):
    host = run(f"""
        @ext.tool
        def tasks_add(): ...

        @ext.status_refresh({prefixes})
        def refresh(ctx):
            note("refresh")
            raise ConnectionError
    """)
    host.start(call("tasks_add"), call("bash", command="true")).wait()
    assert notes() == ["refresh", "refresh"]
    assert host.errors == []


@pytest.mark.any_pi
def test_exec_runs_a_program_and_a_timeout_kills_it(run):
    host = run("""
        @ext.tool
        async def python(code: str, ctx: Context, timeout: float | None = None):
            given = {"timeout": timeout, "input": "é" * 500_000}
            await asyncio.gather(*(ctx.exec("true", input="unread") for _ in range(9)))
            return await ctx.exec(sys.executable, ["-c", code], **given)
    """)
    ran = host.call("python", code="import os; print(os.getcwd()); exit(3)").structured_content
    assert ran == {"stdout": f"{host.cwd}\n", "stderr": "", "code": 3, "killed": False}
    echoed = host.call("python", code="import sys; print(len(sys.stdin.buffer.read()))")
    assert echoed.structured_content["stdout"] == "1000000\n"
    slow = host.call("python", code="import time; time.sleep(99)", timeout=0.1)
    assert slow.structured_content["killed"]


def test_over_mcp_ctx_knows_nothing_of_the_conversation(pillion_mcp, extension):
    path = extension("""
        @ext.tool
        def look(ctx: Context):
            return repr([ctx.get_messages(), ctx.get_system_prompt(), ctx.get_model("openai/o3"),
                         ctx.get_thinking_level(), ctx.get_session_name()])
    """)
    assert pillion_mcp(path).call("look").text == "[[], '', None, 'off', None]"
