"""What extensions can read and change of a session, on the hosts that have one."""

import json

import pytest

pytestmark = pytest.mark.parametrize("host_name", ["native", "pi-1.11.0", "pi-0.85.1"])


def test_ctx_tells_of_the_conversation_its_prompt_and_its_name(run):
    host = run("""
        ext.on("before_agent_start", lambda event: {"system_prompt": "Be brief."})
        ext.tool(lambda ctx: ctx.get_system_prompt(), name="prompt")

        @ext.command(description="Show the session")
        def look(args, ctx):
            ctx.ui.notify(str(ctx.get_session_name()))
            ctx.set_session_name("named")
            ctx.ui.notify(ctx.get_session_name())
            ctx.ui.notify(str([message.role for message in ctx.get_messages()]))
            ctx.ui.notify(str(str(ctx.cwd) in ctx.get_system_prompt()))
    """)
    host.command("/look")
    assert host.notices == ["None", "named", "[]", "True"]
    assert host.call("prompt").text == "Be brief."
    host.command("/look")
    assert host.notices[-2] == "['user', 'assistant', 'toolResult', 'assistant']"
    listed = {
        each["name"]: each["description"] for each in host.request("get_commands")["commands"]
    }
    assert listed["look"] == "Show the session"


def test_another_model_can_be_asked_or_chosen(host, extension, notes):
    host = host(
        extension("""
            ext.on("thinking_level_select", lambda event: note(event.level))

            @ext.command
            async def other(args, ctx):
                assert await ctx.get_model("no/such") is None
                reply = await Agent(await ctx.get_model("scripted/thinker")).run("hi")
                await ctx.set_model("scripted/thinker")
                await ctx.set_thinking_level("low")
                await ctx.ui.notify(f"{reply.text}, {await ctx.get_thinking_level()}")
        """)
    )
    for path in host.setup.home.rglob("models.json"):
        known = json.loads(path.read_text())
        known["providers"]["scripted"]["models"].append({"id": "thinker", "reasoning": True})
        path.write_text(json.dumps(known))
    host.request("new_session")
    host.command("/other")
    assert host.notices == ["echo: hi, low"]
    assert host.model.requests[0]["model"] == "thinker"
    host.wait_for(lambda: "low" in notes())


def test_handlers_see_and_change_what_passes_to_the_provider(run, notes):
    host = run("""
        ext.on("before_provider_request", lambda event: event.payload | {"seed": 1, "stop": None})
        ext.on("before_provider_request", lambda event: "no payload")
        ext.on("before_provider_request", lambda e: e.payload.update(seed=e.payload["seed"] + 1))
        ext.on("after_provider_response", lambda e: note([e.status, e.headers["content-type"]]))
    """)
    assert host.prompt("hello") == "echo: hello"
    (request,) = host.model.requests
    assert (request["seed"], request["stop"]) == (2, None)
    assert notes() == ["[200, 'text/event-stream']"]
    assert "must return a dict or None" in host.errors[0]


def test_a_handler_can_take_over_the_persons_own_command_and_fails_closed(run):
    host = run("""
        @ext.on("user_bash")
        def remote(event):
            if "away" in event.command:
                return {"output": "from afar", "exit_code": 3}
            if "broken" in event.command:
                raise OSError("no route")
    """)
    away, broken, local = (
        host.request("bash", command=f"touch {name}") for name in ("away", "broken", "local")
    )
    assert (away["output"], away["exitCode"]) == ("from afar", 3)
    assert (broken["exitCode"], local["exitCode"]) == (1, 0)
    assert "no route" in host.errors[0]
    assert [path.name for path in host.cwd.iterdir()] == ["local"]
    host.prompt("What happened?")
    assert "from afar" in json.dumps(host.model.requests[0])


def test_an_extension_can_bring_skills(run, here):
    for name in ("tidy", "sweep"):
        (here / name).mkdir()
        (here / name / "SKILL.md").write_text(f"---\nname: {name}\ndescription: Do {name}.\n---\n")
    host = run("""
        ext.on("resources_discover", lambda: {"skill_paths": [HERE / "tidy"]})
        ext.on("resources_discover", lambda: {"skill_paths": [f"{HERE}/sweep/SKILL.md"]})
    """)
    host.prompt("hello")
    system = host.model.requests[0]["messages"][0]["content"]
    assert "Do tidy." in system and "Do sweep." in system


def test_a_summary_is_made_from_all_that_it_replaces(run, notes):
    host = run("""
        from pillion.sessions import transcript

        @ext.on("session_before_compact")
        def summarize(event):
            note(event.reason)
            words = dict.fromkeys(transcript(event.messages).split())
            return {"summary": " ".join(word for word in words if word.startswith("topic"))}

        ext.tool(lambda ctx: ctx.get_messages()[0].summary, name="first")
    """)
    for topic in ("topic1", "topic2"):
        host.model.add("Noted.", "Noted.")
        host.prompt(topic)
        host.prompt("filler " * 15_000)
        summary = host.request("compact")["summary"]
    assert summary == host.call("first").text == "topic1 topic2"
    assert (notes(), host.errors) == (["manual", "manual"], [])


def test_a_command_can_hand_over_to_a_new_session_unless_that_is_cancelled(run, here):
    host = run("""
        ext.on("session_before_switch", lambda: {"cancel": (HERE / "stay").exists()})

        @ext.command
        async def hand(args, ctx):
            if not await ctx.new_session(args, draft="Check it."):
                await ctx.ui.notify("cancelled")
    """)
    host.prompt("Old work")
    (here / "stay").touch()
    host.command("/hand Never sent")
    assert host.notices == ["cancelled"]
    (here / "stay").unlink()
    host.command("/hand Carry on")
    host.wait_for(lambda: "echo: Carry on" in json.dumps(host.entries()))
    assert "Old work" not in json.dumps(host.model.requests[-1])
    drafts = [event["text"] for event in host.events if event.get("method") == "set_editor_text"]
    assert (drafts, host.errors) == (["Check it."], [])
