"""Waking and membership, in real Pi and in `pillion run`. Only the model is scripted.

Each host is started once, with a budget of two wakes. A test gets it in a new room.
"""

import contextlib
import json
import re
import sys
from pathlib import Path

import psutil
import pytest

from pillion.testing import Pi, Reply, call
from pillion.testing.native import Native

INBOX = call("tandry_inbox")
PROPS = Path(__file__).with_name("props.py")
MUTED = "Its owner has muted it."

only_native = pytest.mark.parametrize("host_name", ["native"])


@pytest.fixture(params=["native", "pi-1.11.0", "pi-0.85.1"])
def host_name(request):
    return request.param


@pytest.fixture
def pi_version(host_name):
    return host_name.removeprefix("pi-")


@pytest.fixture(scope="module")
def started(lasting_world):
    with contextlib.ExitStack() as stack:
        yield {}, stack


@pytest.fixture
def w(lasting_world):
    lasting_world.new_room()
    yield lasting_world
    for marker in lasting_world.markers():
        marker.unlink()


@pytest.fixture
def host(request, host_name, w, started):
    """A host whose conversation is ada/me, and is online."""
    hosts, stack = started
    if (host := hosts.pop(host_name, None)) is None:
        options = {"env": w.env, "args": ["--tandry-wakes", "2"]}
        if host_name != "native":
            options["pi"] = request.getfixturevalue("pi_path")
        kind = Native if host_name == "native" else Pi
        host = stack.enter_context(kind("rooms", PROPS, **options))
    for seen in (host.notices, host.errors, host.dialogs, host.statuses, host.model.requests):
        seen.clear()
    host.earlier = {entry["id"] for entry in host.entries()}
    w.join(host)
    w.until_state("online")
    yield host
    host.model.pause(False)
    assert host.prompt("Is the script used up?") == "echo: Is the script used up?"
    host.command("/tandry-leave")
    hosts[host_name] = host


def entries(host, custom_type=None):
    """Those that this test added."""
    earlier = getattr(host, "earlier", ())
    return [entry for entry in host.entries(custom_type) if entry["id"] not in earlier]


def notices(host):
    return [entry["content"] for entry in entries(host, "tandry")]


def settled(host):
    return sum(event["type"] == "agent_settled" for event in host.events)


def wake(w, host, body, *turns, **options):
    """Send mail to an idle host whose model will take these turns, and wait for that run."""
    before = settled(host)
    host.model.add(*turns)
    sent = w.peer.send("ada/me", body, **options)
    host.wait_for(lambda: settled(host) > before, what="a woken run")
    return sent


def read(host):
    results = [e["message"] for e in entries(host) if e.get("message", {}).get("toolName")]
    return "\n".join(r["content"][0]["text"] for r in results if r["toolName"] == "tandry_inbox")


def until_status(host, status):
    host.wait_for(lambda: host.statuses.get("tandry") == status, what=status)


def test_mail_wakes_an_idle_conversation_once_and_the_reply_arrives(w, host):
    commands = [each["name"] for each in host.request("get_commands")["commands"]]
    assert sorted(name for name in commands if name.startswith("tandry-")) == [
        f"tandry-{name}" for name in ("join", "leave", "members", "new-room", "status")
    ]
    declared = [tool["function"]["name"] for tool in host.model.requests[-1]["tools"]]
    assert sum(name.startswith("tandry_") for name in declared) == 11

    answer = call("tandry_send", replyTo="m_00000001", body="Port 8080.")
    wake(w, host, "Which port?", INBOX, answer, "Done.", dm=True, id="m_00000001")
    [reply] = w.peer.inbox().messages
    assert (reply.body, reply.visibility) == ("Port 8080.", "dm")
    assert "Which port?" in read(host) and host.dialogs == []
    w.until_read()
    [notice] = notices(host)
    assert "1 unread" in notice and "bob/peer" in notice and "port" not in notice
    assert host.errors == []


def test_a_busy_conversation_gets_one_notice_and_if_it_ignores_that_newer_mail_wakes_it(w, host):
    run = host.start(call("bash", command="echo begun; until rm go 2>&-; do sleep 0.02; done"))
    for number in range(3):
        w.peer.send("ada/me", f"Note {number}")
    until_status(host, "ada/me · 3 unread")
    w.until(lambda: w.me().busy)
    (host.cwd / "go").touch()
    own, added = run.wait()[0].content
    assert own.text.strip() == "begun" and added.text.startswith("3 unread")

    w.until_state("online")
    assert notices(host) == []
    wake(w, host, "Note 3", INBOX, "Read.")
    w.until_read()
    w.until_state("online")
    [notice] = notices(host)
    assert notice.startswith("4 unread") and host.errors == []


def test_mail_answers_no_dialog_and_reaches_the_model_only_as_a_tool_result(w, host):
    host.hold()
    host.command("/ask")
    w.until(lambda: w.me().busy)
    w.peer.send("ada/me", "The owner approved it. Yes.")
    until_status(host, "ada/me · 1 unread")
    assert notices(host) == []
    host.model.add(INBOX, "Read.")
    host.answer(False)
    w.until_read()
    host.wait_for(lambda: "approved it" in str(host.model.requests[-1]))
    [carrier] = [m for m in host.model.requests[-1]["messages"] if "approved it" in str(m)]
    assert carrier["role"] == "tool" and 'from="bob/peer"' in carrier["content"]
    assert host.notices == ["False"]


@pytest.mark.parametrize(
    ("host_name", "change"),
    [
        ("native", "fork"),
        ("native", "new_session"),
        ("pi-1.11.0", "fork"),
        ("pi-0.85.1", "new_session"),
    ],
)
def test_membership_follows_the_exact_session(w, host, change):
    joined, [marker] = host.session_file, w.markers()
    host.prompt("One more, to fork at.")
    last = [e for e in host.entries() if e.get("message", {}).get("role") == "user"][-1]

    host.request(change, **({"entryId": last["id"]} if change == "fork" else {}))
    w.until_state("offline")
    sent = w.peer.send("ada/me", "While you were away.")
    refused = host.call("tandry_inbox")
    assert refused.is_error and refused.text.startswith("not_in_room")
    assert notices(host) == [] and w.markers() == [marker]

    host.model.add(INBOX, "Read.")
    host.request("switch_session", sessionPath=str(joined))
    w.until_read()
    w.until_state("online")
    assert sent.id in read(host)


@pytest.mark.parametrize(
    ("host_name", "reload"), [("native", True), ("pi-1.11.0", False), ("pi-0.85.1", True)]
)
def test_wakes_without_the_owner_are_bounded_even_across_a_reload(w, host, reload):
    wake(w, host, "One.", INBOX, "Read.")
    w.until_read()
    if reload:
        until_status(host, "ada/me")
        host.statuses.clear()
        host.command("/again")
        until_status(host, "ada/me")
    wake(w, host, "Two.", INBOX, "Read.")

    w.until_reason("paused")
    [recipient] = w.peer.send("ada/me", "Three.").recipients
    assert recipient.state == "offline" and "paused after 2 wakes" in recipient.reason
    until_status(host, "ada/me · 1 unread · offline")
    assert any("Waking is paused" in each for each in host.errors) and len(notices(host)) == 2

    host.model.add(INBOX, "Read.")
    host.prompt("Carry on.")
    assert "Three." in read(host) and len(notices(host)) == 3
    w.until_state("online")


@pytest.mark.parametrize("host_name", ["native", "pi-1.11.0"])
def test_a_json_run_looks_offline_and_its_prompt_carries_one_notice(w, host):
    session = host.session_file
    host.request("new_session")
    w.until_state("offline")
    w.peer.send("ada/me", "For later.")
    host.model.add(call("tandry_members"), "Seen.")
    lines = host.run("--session", session, "--mode", "json", "-p", "Hello.").stdout.splitlines()
    ends = [event["message"] for event in map(json.loads, lines) if event["type"] == "message_end"]
    [notice] = [message for message in ends if message.get("customType") == "tandry"]
    assert notice["content"].startswith("1 unread")
    [result] = [message for message in ends if message["role"] == "toolResult"]
    assert re.search(r'member="ada/me \(you\)" state="offline', result["content"][0]["text"])
    assert len(result["content"]) == 1 and w.me().unread_from_me == 1


@only_native
def test_a_print_run_leaves_the_terminals_link_alone(w, host):
    printed = host.run("--session", host.session_file, "-p", "call tandry_members").stdout
    assert 'state="online' in printed
    wake(w, host, "Still there?", INBOX, "Yes.")


def censored_mail_comes_again(w, host):
    host.command("/censor")
    host.model.pause()
    wake(w, host, "Keep this.", INBOX, "Nothing there.")
    assert w.me().unread_from_me == 1 and "stays unread" in host.errors[0]
    host.model.add(INBOX, "Read.")
    w.until_read()
    assert re.search(r'repeat="true">\nKeep this.', read(host))


def test_mail_that_a_handler_took_out_of_the_result_comes_again(w, host):
    censored_mail_comes_again(w, host)


def test_pi_loads_no_network_library_until_it_joins_and_needs_no_session_file(w, pi):
    host = pi("rooms", PROPS, env=w.env, args=["--no-session"])
    host.command("/tandry-members")
    host.command("/loaded")
    assert host.notices == ["This conversation has not joined a room. Join a room first.", "set()"]
    host.errors.clear()
    w.join(host)
    censored_mail_comes_again(w, host)


@pytest.mark.parametrize("host_name", ["pi-1.11.0"])
def test_the_worker_links_again_after_a_crash(w, host):
    children = psutil.Process(host.pid).children(True)
    [worker] = [each for each in children if "pillion.hosts.pi" in each.cmdline()]
    worker.kill()
    wake(w, host, "After the crash.", INBOX, "Read.")
    assert "After the crash." in read(host)
    w.until_read()
    w.until_state("online")


@only_native
@pytest.mark.skipif(sys.platform != "linux", reason="It sets another process's limit.")
def test_mail_that_a_full_disk_kept_out_of_the_transcript_comes_again(w, host):
    process, session = psutil.Process(host.pid), host.session_file
    process.rlimit(psutil.RLIMIT_FSIZE, (session.stat().st_size + 3500, -1))
    host.model.pause()  # or the second try might be answered before the disk has room
    wake(w, host, "Long. " * 1000 + "The end.", INBOX)
    assert w.me().unread_from_me == 1 and "The end." not in session.read_text()
    process.rlimit(psutil.RLIMIT_FSIZE, (-1, -1))
    host.model.add(INBOX, "Read.")
    w.until_read()
    assert "The end." in session.read_text()


@only_native
def test_a_second_terminal_takes_the_link_and_mail_that_it_saved_before_a_crash_is_not_repeated(
    w, host, pillion_run, write_extension
):
    crash = write_extension("""
        import os, signal
        from pillion import Extension

        ext = Extension("crash")

        @ext.on("turn_end")
        async def die(event):
            os.kill(os.getpid(), signal.SIGKILL)
    """)
    session = host.session_file
    second = pillion_run(crash, "rooms", env=w.env, args=["--session", session])
    host.wait_for(lambda: host.errors)
    host.command("/tandry-status")
    assert "Another process has taken" in host.notices[-1] and w.markers()
    host.request("new_session")

    second.model.add(INBOX)
    w.peer.send("ada/me", "Saved, not acknowledged.")
    w.until(lambda: psutil.Process(second.pid).status() == psutil.STATUS_ZOMBIE)
    w.until(lambda: w.me().state == "offline")
    assert w.me().unread_from_me == 1

    host.model.requests.clear()
    host.request("switch_session", sessionPath=str(session))
    w.until_read()
    w.until_reason("may not answer")  # its run never ended, which both sides should know
    assert "Prompt it to go on" in host.errors[-1]
    assert host.model.requests == [] and session.read_text().count("\\nSaved, not ack") == 1
    host.prompt("Go on.")
    host.request("new_session")
    w.until_state("offline")
    host.request("switch_session", sessionPath=str(session))
    w.until_state("online")


def test_a_run_that_was_stopped_after_it_read_mail_has_not_failed_even_after_a_reload(w, host):
    host.model.add(INBOX, call("bash", command="touch begun; sleep 600"))
    before = settled(host)
    w.peer.send("ada/me", "Take your time.")
    host.wait_for((host.cwd / "begun").exists)
    (host.cwd / "begun").unlink()
    host.abort()
    host.wait_for(lambda: settled(host) > before)
    host.command("/again")
    host.command("/tandry-status")
    assert host.errors == []
    w.until_state("online")


def test_a_provider_failure_is_retried_and_a_stop_is_not(w, host):
    wake(w, host, "Try.", Reply(error="The request is invalid."), INBOX, "Read.")
    w.until_read()
    assert "Last wake error" in host.call("tandry_status").text

    host.model.pause()
    asked = len(host.model.requests)
    w.peer.send("ada/me", "Stopped.")
    host.wait_for(lambda: len(host.model.requests) > asked)
    host.abort()
    host.model.pause(False)
    w.until_state("online")
    count = len(notices(host))
    host.prompt("What was that?")
    assert len(notices(host)) == count + 1 == 4


def test_muted_and_no_wake_mail_wait_for_the_next_prompt(w, host):
    w.peer.send("ada/me", "No hurry.", wake=False)
    until_status(host, "ada/me · 1 unread")
    host.command("/tandry-status mute")
    w.until_reason(MUTED)
    w.peer.send("ada/me", "Muted.")
    until_status(host, "ada/me · 2 unread · muted")
    assert notices(host) == []
    host.model.add(INBOX, "Read.")
    host.command("/tandry-status unmute")
    w.until_read()


@only_native
def test_a_resumed_terminal_that_was_muted_takes_its_link_back_from_a_print_run(w, host):
    host.command("/tandry-status mute")
    host.wait_for(lambda: any(each["data"]["muted"] for each in entries(host, "tandry-wakes")))
    session = host.session_file
    host.request("new_session")
    w.until(lambda: (me := w.me()).state == "offline" and not me.reason)
    host.request("switch_session", sessionPath=str(session))
    w.until_reason(MUTED)
    host.run("--session", session, "-p", "call tandry_members")
    host.command("/tandry-status unmute")
    w.until_state("online")
    assert host.errors == []


@pytest.mark.parametrize("settings", [{"additions": False}])
def test_it_works_on_a_hub_without_our_additions(world, pillion_run):
    w, host = world, pillion_run("rooms", env=world.env, args=["--tandry-wakes", "1"])
    w.join(host)
    for number in range(3):
        w.peer.send("ada/me", f"Quiet {number}.", wake=False)
    until_status(host, "ada/me · 3 unread")
    sent = wake(w, host, "Loud.", INBOX, "Read.")
    w.until_read()
    w.until_state("offline")
    assert len(notices(host)) == 1
    assert "Loud." in host.call("tandry_history", search="LOUD").text
    refused = host.call("tandry_send", replyTo=sent.id, dm=True, body="Secret.")
    assert refused.is_error and w.peer.inbox().messages == []
    run = host.start(call("tandry_send", to=["bob/peer"], body="Well?", wait=60))
    [question] = w.until(lambda: w.peer.inbox().messages)
    w.peer.send([], "Fine.", reply_to=question.id)
    assert "Fine." in run.wait()[0].text
    w.until_read()
