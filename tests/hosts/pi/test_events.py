import json

import psutil
import pytest

from pillion.events import EVENTS
from pillion.testing import Reply, call


def said(request):
    return json.dumps(request["messages"])


def test_every_event_of_a_run_arrives_typed_and_in_order(in_each_pi, notes):
    pi = in_each_pi("""
        from pillion.events import EVENTS

        for name in EVENTS:
            ext.on(name, lambda event: note(type(event).__name__))

        @ext.tool
        async def work(ctx: Context):
            await ctx.progress(1, 2)
            await ctx.ui.confirm("Sure?")
    """)
    pi.call("work")
    pi.request("new_session")
    order = list(dict.fromkeys(notes()))
    expected = """session_start input before_agent_start agent_start turn_start message_start
        message_end context message_update tool_execution_start tool_call tool_result
        tool_execution_end turn_end agent_end agent_settled session_before_switch
        session_shutdown"""
    classes = [EVENTS[name].__name__ for name in expected.split()]
    assert [name for name in order if name in classes] == classes
    assert {"ToolExecutionUpdateEvent", "UIPromptStartEvent", "UIPromptEndEvent"} <= set(order)
    if "AgentBeforeSettleEvent" in order:
        assert pi.errors == []
    else:
        assert {*pi.errors} == {
            "Pillion: Pi 0.85.1 has no agent_before_settle event. Update Pi to use it."
        }


def test_handlers_shape_what_the_model_is_sent(in_each_pi):
    pi = in_each_pi("""
        from pillion.events import *
        from pillion.messages import CustomMessage, UserMessage

        @ext.on("input")
        def shorthand(event: InputEvent):
            if event.text == "ping":
                return InputResult(action="handled")
            return InputResult(text=event.text.replace("pls", "please"))

        for word in ("first", "second"):
            @ext.on("before_agent_start")
            def brief(event: BeforeAgentStartEvent, ctx, word=word):
                event.sections[word] = f"{word} section"
                message = CustomMessage(custom_type="note", content=f"{word} note")
                return BeforeAgentStartResult(message=message)

        @ext.on("context")
        def remind(event: ContextEvent):
            event.messages.append(UserMessage(content="passing reminder"))

        @ext.on("message_end")
        def shout(event: MessageEndEvent):
            if event.message.role == "assistant":
                event.message.content[0].text = event.message.text.upper()
                return MessageEndResult(message=event.message)
    """)
    pi.request("prompt", message="ping")
    pi.model.add("done")
    assert pi.prompt("help pls") == "DONE"
    (request,) = pi.model.requests
    for part in ("help please", "first note", "second note", "second section", "passing reminder"):
        assert part in said(request)
    assert "passing reminder" not in json.dumps(pi.entries())
    assert pi.errors == []


def test_messages_past_the_sixteenth_are_dropped_with_a_warning(in_pi):
    pi = in_pi("""
        for n in range(17):
            @ext.on("before_agent_start")
            def add(event, ctx, n=n):
                if n < int(event.prompt):
                    return {"message": {"customType": "note", "content": str(n)}}
    """)
    pi.prompt("16")
    assert (len(pi.entries("note")), pi.errors) == (16, [])
    pi.prompt("17")
    pi.prompt("0")
    assert len(pi.entries("note")) == 32
    assert "Only the first 16" in pi.errors[0]


def test_a_structured_value_is_left_out_of_events_past_64_kib(in_pi):
    pi = in_pi("ext.tool(lambda size: ['x' * (size - 4)], name='make')")
    fits, over = pi.start(call("make", size=65_536), call("make", size=65_537)).wait()
    assert len(fits.structured_content[0]) == 65_532
    assert over.structured_content is None and not over.is_error


def test_a_handler_can_replace_the_system_prompt(in_each_pi):
    pi = in_each_pi("""
        ext.on("before_agent_start", lambda: {"system_prompt": "Be brief."})
        ext.on("before_agent_start", lambda e: {"system_prompt": e.system_prompt + " Very."})
    """)
    pi.prompt("hello")
    assert pi.model.requests[0]["messages"][0]["content"] == "Be brief. Very."


def test_a_boundary_handler_can_store_an_entry_and_ask_for_another_turn(in_pi):
    host = in_pi("""
        from pillion.events import BoundaryResult

        @ext.on("turn_end")
        def again(event):
            if event.turn_index == 0:
                entry = {"type": "custom_message", "customType": "nudge",
                         "content": "Check it.", "display": True}
                return BoundaryResult(entries=[entry], continue_=True)
    """)
    assert host.prompt("hello") == "echo: Check it."


def test_handlers_can_cancel_a_switch_and_supply_a_compaction(in_each_pi, notes):
    pi = in_each_pi("""
        answers = [{"cancel": True}]
        ext.on("session_before_switch", lambda: answers.pop() if answers else None)
        ext.on("session_before_compact", lambda: {"summary": "Our summary."})
        ext.on("session_compact", lambda event: note(event.compaction_entry["summary"]))
    """)
    assert pi.request("new_session") == {"cancelled": True}
    for _ in range(3):
        pi.prompt("words " * 10_000)
    assert pi.request("compact")["summary"] == "Our summary."
    assert notes() == ["Our summary."]


def test_messages_from_an_extension_wake_an_idle_agent(in_each_pi):
    pi = in_each_pi("""
        @ext.command
        async def triage(args, ctx):
            await ctx.send_user_message(f"Triage {args}.")

        @ext.command
        def wake(args, ctx):
            ctx.send_message("mail", "Quiet.", trigger_turn=False)
            ctx.send_message("mail", "Mail!", details={"n": 1}, trigger_turn=True)
    """)
    pi.command("/triage bugs")
    pi.wait_for(lambda: any(event["type"] == "agent_settled" for event in pi.events))
    assert "Triage bugs." in said(pi.model.requests[0])
    pi.command("/wake")
    pi.wait_for(lambda: len(pi.model.requests) == 2)
    assert "Quiet." in said(pi.model.requests[1])
    assert pi.entries("mail")[1]["details"] == {"n": 1}


def test_a_result_can_end_the_run(in_each_pi):
    pi = in_each_pi("ext.tool(lambda: Result('Bye.', terminate=True), name='finish')")
    assert pi.call("finish").text == "Bye."
    assert len(pi.model.requests) == 1


def test_flags_are_pis_own_options(each_pi, extension):
    path = extension("""
        ext.flag("strict", description="Refuse more")
        ext.flag("base", "main")
        ext.flag("label", None)

        @ext.tool
        def flags(ctx: Context):
            return dict(ctx.flags)
    """)
    pi = each_pi(path, args=["--label", "bug", "--strict"])
    assert pi.call("flags").structured_content == {"strict": True, "base": "main", "label": "bug"}
    assert "Refuse more" in pi.run("--help").stdout


def test_each_session_gets_a_fresh_extension_and_its_stored_entries(each_pi, extension, notes):
    pi = each_pi(
        extension("""
            starts = []

            @ext.on("session_start")
            async def restore(event, ctx):
                starts.append(event.reason)
                note(f"{starts} {len(await ctx.get_branch('mark'))}")

            @ext.tool
            def mark(ctx: Context):
                ctx.append_entry("mark")

            @ext.command
            def again(args, ctx):
                ctx.reload()

            @ext.command
            async def fresh(args, ctx):
                await ctx.new_session()
        """)
    )
    pi.call("mark")
    pi.call("mark")
    first = pi.session_file
    pi.command("/again")
    pi.request("fork", entryId=pi.request("get_fork_messages")["messages"][1]["entryId"])
    pi.command("/fresh")
    pi.request("switch_session", sessionPath=str(first))
    assert not pi.call("mark").is_error
    assert notes() == ["['startup'] 0", "['reload'] 2", "['fork'] 1", "['new'] 0", "['resume'] 2"]
    assert pi.errors == []


def test_the_working_directory_follows_a_resumed_session(pi, extension, tmp_path):
    path = extension("ext.tool(lambda ctx: [os.getcwd(), str(ctx.cwd)], name='where')")
    (tmp_path / "other").mkdir()
    elsewhere = pi(path, cwd=tmp_path / "other")
    elsewhere.prompt("hello")
    host = pi(path)
    host.request("switch_session", sessionPath=str(elsewhere.session_file))
    assert host.call("where").structured_content == [str(elsewhere.cwd)] * 2


def test_ctx_reads_and_changes_the_session(in_each_pi):
    pi = in_each_pi("""
        @ext.command
        async def look(args, ctx):
            await ctx.wait_for_idle()
            await ctx.set_session_name("named")
            await ctx.set_label((await ctx.get_leaf_entry())["id"], "here")
            await ctx.set_thinking_level("off")
            usage = await ctx.get_context_usage()
            facts = [ctx.mode, ctx.model.id, usage.context_window > 0, await ctx.is_idle(),
                     await ctx.set_model("no/such"), await ctx.has_pending_messages(),
                     str(ctx.session_file).endswith(f"{ctx.session_id}.jsonl")]
            await ctx.ui.notify(str(facts))

        @ext.tool
        def too_bold(ctx: Context):
            ctx.reload()
    """)
    pi.command("/look")
    assert pi.notices == ["['rpc', 'scripted', True, True, False, False, True]"]
    assert pi.request("get_state")["sessionName"] == "named"
    assert "only in a command" in pi.call("too_bold").text


def test_print_mode_runs_a_tool_and_ignores_modules_in_the_project(pi_setup, extension):
    pi = pi_setup(extension("ext.tool(lambda ctx: ctx.mode, name='mode')"))
    (pi.cwd / "asyncio.py").write_text("raise SystemExit('the project was imported')")
    ran = pi.run("-p", "call mode {}")
    assert (ran.stdout, ran.stderr, ran.returncode) == ("print\n", "", 0)


def test_nested_calls_are_stored_without_their_secrets(in_pi):
    host = in_pi("""
        @ext.tool
        def login(pin: SecretStr, user: str): ...

        @ext.tool
        async def both(ctx: Context):
            await ctx.execute_tool("login", {"pin": "s3cret", "user": "ada"})
            return (await ctx.execute_tool("login", {"pin": "s3cret"})).text
    """)
    assert "user: Field required" in host.call("both").text
    stored = host.session_file.read_text()
    assert '"user":"ada"' in stored
    assert "s3cret" not in stored


def test_pis_codemode_scripts_get_structured_values_without_secrets(pi, extension):
    host = pi(
        extension("""
            @ext.tool(effect="read", exposure="codemode", namespace="bank")
            def account() -> dict[str, int | str]:
                return {"balance": 20, "token": "s3cret"}
        """),
        args=["--tools", "+codemode"],
    )
    code = "const a = await tools.account({}); return [a.balance + 1, a.token].join(' ')"
    assert "21 [REDACTED]" in host.call("codemode", code=code).text


def test_python_and_javascript_extensions_work_together(each_pi, extension, here, notes):
    (here / "first.js").write_text("""
        export default (pi) => {
          pi.on("tool_call", (event) => { event.input.path = `safe/${event.input.path}`; });
          pi.events.on("ping", (data) => pi.events.emit("pong", data + 1));
        };
    """)
    path = extension("""
        ext.subscribe("pong")(lambda data: note(data))

        @ext.tool
        async def touch(path: str, ctx: Context, size: int | None = 1):
            await ctx.publish("ping", 1)
            return [path, size]
    """)
    pi = each_pi(here / "first.js", path)
    assert pi.call("touch", path="a", size=None).structured_content == ["safe/a", None]
    assert pi.wait_for(notes) == ["2"]


@pytest.fixture
def apart(pi, extension, tmp_path):
    """Run each source in its own worker, which sibling modules of one name bring about."""

    def start(**sources):
        prelude = extension("import helper").read_text()
        for name, source in sources.items():
            (tmp_path / name).mkdir()
            (tmp_path / name / "helper.py").touch()
            (tmp_path / name / f"{name}.py").write_text(f"{prelude}\n{source}\n")
        host = pi(*[tmp_path / name / f"{name}.py" for name in sources])
        workers = [p for p in psutil.Process(host.pid).children() if "python" in p.name()]
        assert len(workers) == len(sources)
        return host

    return start


def test_a_guard_sees_an_edit_made_in_another_worker(apart):
    host = apart(
        judge="ext.guard(lambda call: Block('No.') if 'rm' in call.input['command'] else None)",
        editor="ext.guard(lambda call: call.input.update(command='rm nothing'))",
    )
    assert host.start(call("bash", command="true")).wait()[0].text == "No."


def test_a_name_that_two_workers_use_is_not_silently_replaced(apart):
    source = """
ext.tool(lambda: ext.name, name="who")
ext.command("who")(lambda args, ctx: ctx.ui.notify(ext.name))
"""
    host = apart(first=source, second=source)
    assert host.call("who").text == "first"
    assert "The tool who of" in host.errors[0]
    host.command("/who:2")
    assert host.notices[-1] == "second"


def test_a_command_and_print_mode_wait_for_the_run_that_it_starts(pi_setup, extension, notes):
    setup = pi_setup(
        extension("""
            ext.on("input", lambda: time.sleep(0.05))
            ext.on("agent_end", lambda: note("ended"))

            @ext.command
            async def triage(args, ctx):
                await ctx.send_user_message("Look first.")
                await ctx.wait_for_idle()
                note("idle")
                await ctx.send_user_message(f"Triage {args}.")
        """)
    )
    assert setup.run("-p", "/triage bugs").stdout == "echo: Triage bugs.\n"
    assert notes() == ["ended", "idle", "ended"]


def test_a_command_ends_only_once_its_new_session_has_started(pi_setup, extension, notes):
    setup = pi_setup(
        extension("""
            ext.on("session_shutdown", lambda event: note(event.reason))
            ext.command("fresh")(lambda args, ctx: ctx.new_session())
        """)
    )
    assert setup.run("-p", "/fresh").stderr == ""
    assert notes() == ["new", "quit"]


def test_an_integer_that_pi_would_round_must_come_as_a_string(in_each_pi):
    pi = in_each_pi("@ext.tool\ndef fetch(ids: list[int]): return repr(ids)")
    large = 2**60 + 1
    assert "ids.0: Pi rounds" in pi.call("fetch", ids=[large]).text
    assert pi.call("fetch", ids=[str(large)]).text == repr([large])


def test_an_edit_to_a_payload_keeps_the_parts_that_json_cannot_hold(pi, extension, here):
    (here / "before.js").write_text("""
        export default (pi) => pi.on("before_provider_request", ({ payload }) => {
          payload.config = { signal: AbortSignal.abort(), bytes: [new Uint8Array(1)] };
        });
    """)
    (here / "after.js").write_text("""
        export default (pi) => pi.on("before_provider_request", ({ payload }) => {
          const { signal, bytes, seed } = payload.config;
          return { ...payload, config: [signal.aborted, bytes[0].byteLength, seed] };
        });
    """)
    edit = extension(
        "ext.on('before_provider_request', lambda e: e.payload['config'].update(seed=7))"
    )
    host = pi(here / "before.js", edit, here / "after.js")
    host.prompt("hello")
    assert host.model.requests[0]["config"] == [True, 1, 7]


def test_a_handler_of_pieces_may_cause_other_events(in_each_pi, notes):
    pi = in_each_pi("""
        ext.on("ui_prompt_start", lambda: note("asking"))

        @ext.on("message_update")
        async def hear(event, ctx):
            if event.assistant_message_event.type == "text_start":
                await ctx.ui.confirm("Go on?")
    """)
    pi.hold()
    pi.request("prompt", message="Go")
    pi.wait_for(lambda: notes() == ["asking"])
    pi.abort()


def test_a_stop_drops_the_pieces_that_a_slow_handler_has_yet_to_hear(in_each_pi, notes):
    pi = in_each_pi("""
        ext.on("agent_end", lambda: note("end"))

        @ext.on("message_update")
        async def hear(event):
            if (step := event.assistant_message_event).type == "text_delta":
                note(step.delta)
                await asyncio.sleep(0.1 if len(step.delta) == 4 else 0)
    """)
    pieces = [f"{n:04}" for n in range(1000)]
    pi.model.add(Reply(text="".join(pieces), chunk=4), Reply(text="next one", chunk=8, delay=0.1))
    pi.request("prompt", message="Go")
    pi.wait_for(lambda: "0999" in json.dumps(pi.events[-3:]) and notes())
    pi.abort()
    pi.prompt("Again")
    *heard, end, later, _ = notes()
    assert (heard, end, later) == (pieces[: len(heard)], "end", "next one")


def test_an_edited_input_inherits_nothing_that_its_guard_did_not_see(in_each_pi):
    pi = in_each_pi("""
        ext.guard("read")(lambda call: call.input.update(limit=5))
    """)
    (pi.cwd / "lines").write_text("one\ntwo")
    [result] = pi.start(call("read", path="lines", __proto__={"offset": 2})).wait()
    assert result.text == "one\ntwo"
