import json
import sys
from pathlib import Path

import pytest

from pillion.events import AgentSettledEvent
from pillion.hosts.native.chat import Chat
from pillion.hosts.native.front_end import FrontEnd
from pillion.hosts.native.options import Options
from pillion.packages import Entry
from pillion.sessions import Session
from pillion.testing import Reply, call, scripted

COUNTER = """
    import helper

    starts = []

    @ext.on("session_start")
    def start(event, ctx):
        starts.append(event.reason)
        note(f"{starts} {helper.WORD} {Path.cwd() == ctx.cwd}")

    ext.on("session_shutdown", lambda event: note(f"end {event.reason}"))
    ext.command("reload")(lambda args, ctx: ctx.reload())
    ext.guard("bash")(lambda: Block(helper.WORD))
"""


def sent(ready):
    return [m["content"] for m in ready.model.requests[-1]["messages"] if m["role"] == "user"]


def test_flags_continue_open_fork_and_forget_sessions(inside):
    ready = inside()
    ready.run("--session-id", "first", "one")
    ready.run("--no-session", "-c", "unsaved")
    ready.run("-c", "two")
    assert sent(ready) == ["one", "two"]
    ready.run("--fork", "fir", "forked")
    assert sent(ready) == ["one", "two", "forked"]
    ready.run("--session", "first", "three")
    assert sent(ready) == ["one", "two", "three"]
    assert len(list(ready.home.rglob("*.jsonl"))) == 2


def test_each_session_gets_fresh_extensions_in_its_own_directory(
    pillion_run, inside, extension, here, notes
):
    elsewhere = inside()
    elsewhere.run("hello")
    (here / "helper.py").write_text("WORD = 'old'")
    host = pillion_run(extension(COUNTER))
    host.prompt("hello")
    host.request("clone")
    host.request("new_session")
    host.request("switch_session", sessionPath=str(next(elsewhere.home.rglob("*.jsonl"))))
    (here / "helper.py").write_text("WORD = 'newer'")
    host.command("/reload")
    assert notes() == [
        *("['startup'] old True", "end fork", "['fork'] old True", "end new", "['new'] old True"),
        *("end resume", "['resume'] old True", "end reload", "['reload'] newer True"),
    ]
    host.call("write", path="there.txt", content="")
    assert (elsewhere.cwd / "there.txt").exists()


def test_a_load_failure_stops_start_up_and_a_later_one_leaves_the_guards_on(
    pillion_run, extension, here, notes
):
    (here / "helper.py").write_text("WORD = 'Not here.'")
    host = pillion_run(path := extension(COUNTER))
    path.write_text("def broken(:\n")
    host.command("/reload")
    assert f"{path}:1: SyntaxError" in host.errors[0]
    with pytest.raises(AssertionError, match="stay as they were"):
        host.request("new_session")
    assert host.call("bash", command="true").text == "Not here."
    assert len(notes()) == 1
    done = host.run("-p", "hello")
    assert (done.returncode, done.stdout, f"{path}:1" in done.stderr) == (1, "", True)


def test_an_old_instance_cannot_reach_the_next_session(new_session, notes):
    host = new_session(
        """
            @ext.command
            async def leave(args, ctx):
                await ctx.new_session()
                await ctx.ui.set_status("ghost", "boo")
                try:
                    await ctx.send_user_message("boo")
                except Unsupported as error:
                    note(error)

            @ext.tool
            async def rash(ctx: Context):
                await ctx.new_session()
        """
    )
    assert "only in a command" in host.call("rash").text
    host.command("/leave")
    assert (host.statuses, host.entries()) == ({}, [])
    assert notes() == ["This ctx belongs to a session that has ended."]


def test_a_session_names_its_parent_only_if_it_was_handed_something(new_session):
    host = new_session("ext.command('hand')(lambda args, ctx: ctx.new_session(draft=args))")
    files = []
    for command in ("/hand", "/hand over", "/hand"):
        host.command(command)
        host.prompt("Go.")
        files.append(host.request("get_state")["sessionFile"])
    parents = [Session.open(Path(file)).header.get("parentSession") for file in files]
    assert parents == [None, files[0], None]


def test_an_extensions_queued_message_outlasts_a_cleared_queue_and_a_reload(new_session):
    source = """
        @ext.tool
        async def wait(ctx: Context):
            await ctx.send_message("wake", "<mail>", deliver_as="followUp")
            await ctx.send_message("hint", "<hint>", deliver_as="nextTurn")
            await ctx.ui.confirm("Hold on.")

        ext.command("reload")(lambda args, ctx: ctx.reload())
    """
    host = new_session(source)
    host.hold()
    host.start(call("wait"))
    host.wait_for(lambda: host.dialogs)
    host.request("follow_up", message="Never mind.")
    assert host.request("clear_queue") == {"steering": [], "followUp": ["Never mind."]}
    host.abort()
    host.command("/reload")
    host.prompt("Again.")
    assert sent(host)[1:] == ["Again.", "<hint>", "<mail>"]


def test_a_handlers_invalid_entries_are_reported_and_the_run_goes_on(inside, extension):
    source = """
        bad = [
            {"type": "custom", "customType": "a", "data": object()},
            {"type": "custom_message", "customType": "a", "content": [1]},
            {"type": "context_edit", "targetId": "nowhere", "replacement": None},
            {"type": "compaction", "summary": "All gone.", "firstKeptEntryId": "nowhere"},
        ]
        ext.on("turn_end", lambda: {"entries": bad})
    """
    ready = inside(extension(source))
    done = ready.run("one", "two")
    assert (done.returncode, done.stderr.count("is not valid")) == (0, 8)
    assert sent(ready) == ["one", "two"]


def test_a_context_handlers_edits_last_for_one_request(inside, extension):
    source = """
        @ext.on("context")
        def shout(event):
            if len(event.messages) != 3:
                event.messages[0].content[0].text += "!"
    """
    ready = inside(extension(source))
    ready.run("one", "two", "three", "four")
    firsts = [request["messages"][1]["content"] for request in ready.model.requests]
    assert firsts == ["one!", "one", "one!", "one!"]


def test_a_call_that_is_left_over_from_the_last_prompt_is_refused(inside, extension):
    source = """
        kept = []
        ext.tool(lambda ctx: kept.append(ctx), name="linger")

        @ext.on("before_agent_start")
        async def late(event, ctx):
            for old in kept:
                await ctx.ui.notify((await old.execute_tool("bash", {"command": "true"})).text)
    """
    assert "bash did not run" in inside(extension(source)).run("call linger", "next").stderr


def test_a_resumed_session_keeps_its_tools_but_one_that_was_absent_comes_back(inside, extension):
    ready, extra = inside(), extension("ext.tool(lambda: 1, name='extra')")
    ready.run("-e", extra, "-t", "+grep,-write", "one")
    ready.run("-c", "two")
    ready.run("-c", "-e", extra, "three")
    tools = [tool["function"]["name"] for tool in ready.model.requests[-1]["tools"]]
    assert tools == ["read", "edit", "bash", "grep", "extra"]


def test_a_full_context_is_compacted_between_turns(pillion_run, extension, settings):
    cwd = settings(compaction={"reserveTokens": 999_000, "keepRecentTokens": 100})
    host = pillion_run(
        extension("ext.tool(lambda: 'x' * 8000, name='flood')"), cwd=cwd, args=["-a"]
    )
    host.model.add(call("flood"), Reply(status=401, error="no"), "Went on.", "The gist.")
    assert host.prompt("Go.") == "Went on."
    host.model.add(call("flood"), "The gist.", "Done.", first=True)
    assert host.prompt("Again.") == "Done."
    failed, done = [event for event in host.events if event["type"] == "compaction_end"]
    assert "HTTP 401" in failed["errorMessage"]
    assert (done["reason"], done["result"]["summary"]) == ("threshold", "The gist.")
    assert "Go." not in json.dumps(host.model.requests[-1])


def test_a_retry_waits_a_minute_at_most_and_a_stop_ends_that(pillion_run, settings):
    host = pillion_run(cwd=settings(retry={"baseDelayMs": 60_001}), args=["-a"])
    host.model.add(Reply(status=529, error="overloaded"))
    host.request("prompt", message="Go.")
    host.wait_for(lambda: host.events[-1]["type"] == "entry_appended")
    assert [event["delayMs"] for event in host.events if "delayMs" in event] == [60_000]
    host.abort()
    ended, settled = [event for event in host.events if event["type"] != "response"][-2:]
    assert (ended["finalError"], settled["aborted"]) == ("Retry cancelled", True)


async def test_a_chat_runs_in_process_and_moves_in_its_tree(
    extension, notes, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    path = extension("ext.on('session_tree', lambda event: note(event.summary_entry['summary']))")
    model = scripted("One.", "Two.", "We tried two.", "Three.")
    chat, heard = Chat(Options(model=model, extensions=[Entry(str(path))])), []
    await chat.load(FrontEnd())
    chat.subscribe(heard.append)
    await chat.start()
    leaves = []
    for text in ("one", "two"):
        await chat.prompt(text)
        await chat.wait_for_idle()
        leaves.append(chat.session.leaf_id)
    assert await chat.move(leaves[0], summarize=True)
    await chat.prompt("three")
    await chat.wait_for_idle()
    await chat.close()
    said = [item.message.text for item in chat.session.context()[1:]]
    assert said == ["one", "One.", "", "three", "Three."]
    assert (notes(), heard[-1]) == (["We tried two."], AgentSettledEvent())


def test_the_tree_of_a_long_session_can_be_read(pillion_run, tmp_path):
    session = Session.create(tmp_path, tmp_path)
    ids = [session.append("custom", customType="step", data=n)["id"] for n in range(400)]
    session.move(ids[5])
    session.append("label", targetId=ids[0], label="start")
    assert pillion_run(args=["--session", session.path]).request("get_tree") == {
        "tree": session.tree(),
        "leafId": session.leaf_id,
    }


def test_a_session_goes_on_with_its_last_model_and_thinking_level(inside):
    ready = inside()
    provider = ready.model.provider | {"models": [{"id": "a"}, {"id": "b:7b", "reasoning": True}]}
    (ready.agent_dir / "models.json").write_text(json.dumps({"providers": {"local": provider}}))
    ready.argv = lambda *args: [sys.executable, "-m", "pillion", "run", *args]
    ready.run("one")
    ready.run("-c", "--model", "b:7b:high", "two")
    ready.run("-c", "three")
    asked = [(each["model"], each.get("reasoning_effort")) for each in ready.model.requests]
    assert asked == [("a", None), ("b:7b", "high"), ("b:7b", "high")]


async def test_a_message_is_in_the_file_before_a_listener_hears_of_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chat, stored = Chat(Options(model=scripted(call("read", path="a"), "Done."))), []

    def look(event):
        if event.type == "message_end":
            last = Session.open(chat.session.path).entries[-1]
            stored.append(last["message"] == event.message.to_wire())

    await chat.load(FrontEnd())
    chat.subscribe(look)
    await chat.start()
    await chat.prompt("Go.")
    await chat.wait_for_idle()
    await chat.close()
    assert stored == [True] * 5
