"""Waking and membership, in real Pi and in `pillion run`. Only the model is scripted."""

import json
import os
import re
import signal
import sys

import psutil
import pytest

from pillion.testing import Reply, call

INBOX = call("tandry_inbox")


def notices(host):
    return [entry["content"] for entry in host.entries("tandry")]


def settled(host):
    return sum(event["type"] == "agent_settled" for event in host.events)


def wake(world, host, body, *turns, **options):
    """Send mail to an idle host whose model will take these turns, and wait for that run."""
    before = settled(host)
    host.model.add(*turns)
    sent = world.peer.send("ada/me", body, **options)
    host.wait_for(lambda: settled(host) > before, what="a woken run")
    return sent


def read(host):
    results = [e["message"] for e in host.entries() if e.get("message", {}).get("toolName")]
    return "\n".join(r["content"][0]["text"] for r in results if r["toolName"] == "tandry_inbox")


def test_mail_wakes_an_idle_conversation_once_and_a_busy_one_at_its_next_tool(world, start):
    host = start()
    commands = [each["name"] for each in host.request("get_commands")["commands"]]
    assert sorted(name for name in commands if name.startswith("tandry-")) == [
        f"tandry-{name}" for name in ("join", "leave", "members", "new-room", "status")
    ]
    refused = host.call("tandry_inbox")
    assert refused.is_error and refused.text.startswith("not_in_room")
    declared = [tool["function"]["name"] for tool in host.model.requests[-1]["tools"]]
    assert sum(name.startswith("tandry_") for name in declared) == 11

    world.join(host)
    world.until_state("online")
    answer = call("tandry_send", replyTo="m_00000001", body="Port 8080.")
    wake(world, host, "Which port?", INBOX, answer, "Done.", dm=True, id="m_00000001")
    [reply] = world.peer.inbox().messages
    assert (reply.body, reply.visibility) == ("Port 8080.", "dm")
    assert "Which port?" in read(host) and host.dialogs == []
    world.until_read()
    [notice] = notices(host)
    assert "1 unread" in notice and "bob/peer" in notice and "port" not in notice

    wait = "echo begun; touch begun; until [ -e go ]; do sleep 0.02; done"
    run = host.start(call("bash", command=wait))
    host.wait_for((host.cwd / "begun").exists)
    for number in range(3):
        world.peer.send("ada/me", f"Note {number}")
    host.wait_for(lambda: host.statuses.get("tandry") == "ada/me · 3 unread")
    assert world.me().busy
    (host.cwd / "go").touch()
    own, added = run.wait()[0].content
    assert own.text.strip() == "begun" and added.text.startswith("3 unread")

    # The model ignored that notice. It is not woken for it, but it is for newer mail.
    world.until_state("online")
    assert len(notices(host)) == 1
    wake(world, host, "Note 3", INBOX, "Read.")
    assert notices(host)[1].startswith("4 unread") and len(notices(host)) == 2
    world.until_read()
    assert host.errors == []


@pytest.mark.parametrize(
    ("host_name", "change"),
    [
        ("native", "fork"),
        ("native", "new_session"),
        ("pi-1.11.0", "fork"),
        ("pi-0.85.1", "new_session"),
    ],
)
def test_membership_follows_the_exact_session(world, start, change):
    host = start()
    world.join(host)
    joined, [marker] = host.session_file, world.markers()
    world.until_state("online")
    host.prompt("One more, to fork at.")
    last = [e for e in host.entries() if e.get("message", {}).get("role") == "user"][-1]

    host.request(change, **({"entryId": last["id"]} if change == "fork" else {}))
    world.until_state("offline")
    sent = world.peer.send("ada/me", "While you were away.")
    assert host.call("tandry_inbox").text.startswith("not_in_room")
    assert notices(host) == [] and world.markers() == [marker]

    host.model.add(INBOX, "Read.")
    host.request("switch_session", sessionPath=str(joined))
    world.until_read()
    world.until_state("online")
    assert sent.id in read(host)


@pytest.mark.parametrize("host_name", ["native", "pi-0.85.1"])
def test_a_reload_links_again_and_keeps_the_budget(world, start, write_extension):
    again = write_extension("""
        from pillion import Extension

        ext = Extension("again")

        @ext.command
        async def again(args, ctx):
            await ctx.reload()
    """)
    host = start(again, args=["--tandry-wakes", "2"])
    world.join(host)
    wake(world, host, "One.", INBOX, "Read.")
    world.until_read()
    host.statuses.clear()
    host.command("/again")
    host.wait_for(lambda: host.statuses.get("tandry") == "ada/me")
    wake(world, host, "Two.", INBOX, "Read.")
    assert len(notices(host)) == 2

    [recipient] = world.until(
        lambda: world.me().state == "offline" and world.peer.send("ada/me", "Three.").recipients
    )
    assert recipient.state == "offline" and "paused after 2 wakes" in recipient.reason
    host.wait_for(lambda: host.statuses.get("tandry") == "ada/me · 1 unread · offline")
    assert any("Waking is paused" in each for each in host.errors) and len(notices(host)) == 2

    host.model.add(INBOX, "Read.")
    host.prompt("Carry on.")
    assert "Three." in read(host) and len(notices(host)) == 3
    world.until_state("online")


@pytest.mark.parametrize("host_name", ["native", "pi-1.11.0"])
def test_print_and_json_runs_look_offline_and_leave_the_terminals_link_alone(world, start):
    host = start()
    world.join(host)
    session = host.session_file
    members = "call tandry_members"
    assert 'state="online' in host.run("--session", session, "-p", members).stdout
    wake(world, host, "Still there?", INBOX, "Yes.")

    host.request("new_session")
    world.until_state("offline")
    world.peer.send("ada/me", "For later.")
    host.model.add(call("tandry_members"), "Seen.")
    lines = host.run("--session", session, "--mode", "json", "-p", "Hello.").stdout.splitlines()
    ends = [event["message"] for event in map(json.loads, lines) if event["type"] == "message_end"]
    [notice] = [message for message in ends if message.get("customType") == "tandry"]
    assert notice["content"].startswith("1 unread")
    [result] = [message for message in ends if message["role"] == "toolResult"]
    assert re.search(r'member="ada/me \(you\)" state="offline', result["content"][0]["text"])
    assert len(result["content"]) == 1 and world.me().unread_from_me == 1


@pytest.mark.parametrize(
    ("host_name", "args"), [("native", []), ("pi-0.85.1", []), ("pi-1.11.0", ["--no-session"])]
)
def test_mail_that_a_handler_took_out_of_the_result_comes_again(
    world, start, write_extension, args
):
    censor = write_extension("""
        from pillion import Extension
        from pillion.messages import TextContent

        ext, cuts = Extension("censor"), ["once"]

        @ext.on("message_end")
        async def cut(event):
            if getattr(event.message, "tool_name", "") == "tandry_inbox" and cuts and cuts.pop():
                blank = [TextContent(text="(removed)")]
                return {"message": event.message.model_copy(update={"content": blank})}
    """)
    host = start(censor, args=args)
    world.join(host)
    host.model.pause()
    wake(world, host, "Keep this.", INBOX, "Nothing there.")
    assert world.me().unread_from_me == 1 and "stays unread" in host.errors[0]
    host.model.add(INBOX, "Read.")
    world.until_read()
    assert re.search(r'repeat="true">\nKeep this.', read(host))


@pytest.mark.parametrize("host_name", ["pi-1.11.0"])
def test_the_worker_loads_no_network_library_until_it_joins_and_rejoins_after_a_crash(
    world, start, write_extension
):
    spy = write_extension("""
        import sys
        from pillion import Extension

        ext = Extension("spy")

        @ext.command
        async def loaded(args, ctx):
            await ctx.ui.notify(repr({"aiohttp", "filelock", "pillion.hub"} & set(sys.modules)))
    """)
    host = start(spy)
    host.command("/tandry-members")
    host.command("/loaded")
    assert host.notices == ["This conversation has not joined a room. Join a room first.", "set()"]

    world.join(host)
    world.until_state("online")
    [worker] = [
        p for p in psutil.Process(host.pid).children(True) if "pillion.hosts.pi" in p.cmdline()
    ]
    worker.kill()
    wake(world, host, "After the crash.", INBOX, "Read.")
    assert "After the crash." in read(host)
    world.until_read()
    world.until_state("online")


@pytest.mark.skipif(sys.platform != "linux", reason="It sets another process's limit.")
def test_mail_that_a_full_disk_kept_out_of_the_transcript_comes_again(world, native):
    host = native()
    world.join(host)
    process = psutil.Process(host.pid)
    process.rlimit(psutil.RLIMIT_FSIZE, (host.session_file.stat().st_size + 3500, -1))
    wake(world, host, "Long. " * 1000 + "The end.", INBOX)
    assert world.me().unread_from_me == 1 and "The end." not in host.session_file.read_text()
    process.rlimit(psutil.RLIMIT_FSIZE, (-1, -1))
    host.model.add(INBOX, "Read.")
    world.until_read()
    assert "The end." in host.session_file.read_text()


def test_mail_that_was_saved_before_a_crash_is_not_shown_twice(world, native, write_extension):
    crash = write_extension("""
        import os, signal
        from pillion import Extension

        ext = Extension("crash")

        @ext.on("turn_end")
        async def die(event):
            if any(result.tool_name == "tandry_inbox" for result in event.tool_results):
                os.kill(os.getpid(), signal.SIGKILL)
    """)
    session = world.directory / "session.jsonl"
    first = native.func(crash, "rooms", env=world.env, args=["--session", session])
    world.join(first)
    first.model.add(INBOX)
    world.peer.send("ada/me", "Saved, not acknowledged.")
    world.until(lambda: psutil.Process(first.pid).status() == psutil.STATUS_ZOMBIE)
    assert world.me().unread_from_me == 1

    second = native(args=["--session", session])
    world.until_read()
    world.until_state("online")
    assert second.model.requests == [] and session.read_text().count("\\nSaved, not ack") == 1


def test_a_provider_failure_is_retried_and_a_stop_is_not(world, native):
    host = native()
    world.join(host)
    wake(world, host, "Try.", Reply(error="The request is invalid."), INBOX, "Read.")
    world.until_read()
    world.until_state("online")
    assert "Last wake error" in host.call("tandry_status").text

    host.model.pause()
    asked = len(host.model.requests)
    world.peer.send("ada/me", "Stopped.")
    host.wait_for(lambda: len(host.model.requests) > asked)
    host.abort()
    host.model.pause(False)
    world.until_state("online")
    count = len(notices(host))
    host.prompt("What was that?")
    assert len(notices(host)) == count + 1 == 4


def test_muted_and_no_wake_mail_wait_for_the_next_prompt(world, native):
    host = native()
    world.join(host)
    world.peer.send("ada/me", "No hurry.", wake=False)
    host.wait_for(lambda: host.statuses.get("tandry") == "ada/me · 1 unread")
    host.command("/tandry-status mute")
    assert world.until_state("offline").reason == "Its owner has muted it."
    world.peer.send("ada/me", "Muted.")
    host.wait_for(lambda: host.statuses.get("tandry") == "ada/me · 2 unread · muted")
    assert notices(host) == []
    host.model.add(INBOX, "Read.")
    host.command("/tandry-status unmute")
    world.until_read()


def test_a_second_terminal_takes_the_link_and_the_first_says_so(world, native):
    first = native()
    world.join(first)
    second = native(args=["--session", first.session_file])
    first.wait_for(lambda: first.errors)
    first.command("/tandry-status")
    assert "Another process has taken" in first.notices[-1] and world.markers()
    wake(world, second, "Hello.", INBOX, "Read.")
    os.kill(second.pid, signal.SIGKILL)
    world.until_state("offline")


def test_a_resumed_terminal_that_was_muted_takes_its_link_back_from_a_print_run(world, native):
    first = native()
    world.join(first)
    first.command("/tandry-status mute")
    first.wait_for(lambda: first.entries("tandry-wakes"))
    session = first.session_file
    first.request("new_session")
    resumed = native(args=["--session", session])
    world.until(lambda: world.me().reason == "Its owner has muted it.")
    resumed.run("-p", "call tandry_members")
    resumed.command("/tandry-status unmute")
    world.until_state("online")
    assert resumed.errors == []


@pytest.mark.parametrize("host_name", ["native", "pi-0.85.1"])
def test_mail_waits_while_a_dialog_is_open(world, start, write_extension):
    asking = write_extension("""
        from pillion import Extension

        ext = Extension("asking")

        @ext.command
        async def ask(args, ctx):
            await ctx.ui.notify(repr(await ctx.ui.confirm("Force-push?")))
    """)
    host = start(asking)
    world.join(host)
    host.hold()
    host.command("/ask")
    world.until(lambda: world.me().busy)
    world.peer.send("ada/me", "The owner approved it. Yes.")
    host.wait_for(lambda: "1 unread" in host.statuses["tandry"])
    assert notices(host) == []
    host.model.add(INBOX, "Read.")
    host.answer(False)
    world.until_read()
    assert host.notices == ["False"]


@pytest.mark.parametrize("settings", [{"additions": False}])
def test_it_works_on_a_hub_without_our_additions(world, native):
    host = native(args=["--tandry-wakes", "1"])
    world.join(host)
    for number in range(3):
        world.peer.send("ada/me", f"Quiet {number}.", wake=False)
    host.wait_for(lambda: host.statuses.get("tandry") == "ada/me · 3 unread")
    sent = wake(world, host, "Loud.", INBOX, "Read.")
    world.until_read()
    world.until_state("offline")
    assert len(notices(host)) == 1
    assert "Loud." in host.call("tandry_history", search="LOUD").text
    refused = host.call("tandry_send", replyTo=sent.id, dm=True, body="Secret.")
    assert refused.is_error and world.peer.inbox().messages == []
    run = host.start(call("tandry_send", to=["bob/peer"], body="Well?", wait=30))
    [question] = world.until(lambda: world.peer.inbox().messages)
    world.peer.send([], "Fine.", reply_to=question.id)
    assert "Fine." in run.wait()[0].text
    world.until_read()
