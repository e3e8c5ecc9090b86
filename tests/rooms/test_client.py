"""The client against a real Hub, with Pillion's additions on and off."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from pillion import Failure, UsageError
from pillion.hub import Settings, accounts, serve
from pillion.rooms import (
    Cleared,
    Client,
    Connected,
    Dropped,
    MailExpired,
    Unread,
    client,
    file_ref,
    link,
    transport,
    view,
    workspace_of,
)

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(transport, "RETRY_DELAYS", (0, 0, 0))
    monkeypatch.setattr(link, "RECONNECT_DELAYS", (0.02,))
    monkeypatch.setattr(view, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(client, "_poll_seconds", lambda login: 0.02)


@pytest.fixture(params=[True, False], ids=["additions", "plain"])
def additions(request):
    return request.param


@pytest.fixture
async def w(tmp_path, additions):
    """ada's room, which holds the conversations a (ada/a) and b (bob/b)."""
    settings = Settings(additions=additions, send_bucket_size=1000)
    async with contextlib.AsyncExitStack() as stack, contextlib.AsyncExitStack() as serving:
        hub = await serving.enter_async_context(serve(tmp_path / "hub.db", settings))
        w = SimpleNamespace(hub=hub, stop=serving.aclose, enter=stack.enter_async_context)

        async def restart():
            port = int(hub.url.rpartition(":")[2])
            await serving.enter_async_context(serve(tmp_path / "hub.db", settings, port=port))

        w.restart = restart
        w.ada, w.bob = [
            await w.enter(Client(hub.url, token=await hub.token(handle)))
            for handle in ("ada", "bob")
        ]
        w.room = await w.ada.new_room("Release", "Ship it.")
        w.a, w.b = w.ada.conversation("a"), w.bob.conversation("b")
        await w.a.join(w.room.code, name="a", intro="I am a.")
        await w.b.join(w.room.code, name="b", intro="I am b.")
        yield w


def marker(id):
    return Path.home() / ".tandry/joined/pi" / id


@pytest.mark.parametrize("additions", [True])
async def test_a_late_acknowledgement_marks_none_of_another_members_mail(w):
    await w.ada.conversation().join(w.room.code, name="heir", intro="Heir.")
    await w.b.send("ada/heir", "Early.")
    await w.b.send("ada/a", "Late.")
    read, twin = await w.a.inbox(), w.ada.conversation("a")
    await twin.leave()
    await twin.join(w.room.code, intro="Heir.", continues="heir")
    with pytest.raises(Failure, match="another member"):
        await w.a.acknowledge(read.up_to)
    assert [each.body for each in (await w.a.inbox()).messages] == ["Early."]
    assert await w.a.acknowledge(read.up_to) == read.up_to


@pytest.mark.parametrize("additions", [True])
async def test_leaving_forgets_a_member_that_a_twin_has_renamed(w):
    await w.ada.conversation("a").rename("other")
    await w.a.leave()
    assert w.a.membership is None


@pytest.mark.parametrize("additions", [True])
async def test_late_news_of_a_leave_spares_the_membership_that_a_twin_began_since(w):
    twin = w.ada.conversation("a")
    async with w.a.link(wakeable=True) as frames:
        await anext(frames)
        now = twin.membership.model_copy(update={"member": "ada/next"})
        twin._marker.write(now)  # as if its join had overtaken the Hub's goodbye
        await w.ada.observe(w.room.id).remove("ada/a")
        assert (await anext(frames)).cause == "removed"
    assert w.ada.conversation("a").membership == now


def bodies(messages):
    return [message.body for message in messages]


async def failure(call):
    with pytest.raises(Failure) as raised:
        await call
    assert raised.value.recovery
    return raised.value


async def until(stream, kind):
    async with asyncio.timeout(60):
        async for frame in stream:
            if isinstance(frame, kind):
                return frame
    raise AssertionError(f"The link ended with {stream.ended}.")


async def shown(w, state, member=1):
    async with asyncio.timeout(60):
        while (await w.a.members())[member].state != state:
            await asyncio.sleep(0.01)


def test_a_conversation_that_never_joined_opens_and_imports_nothing():
    script = """if True:
        import asyncio, sys
        from pillion import Failure
        from pillion.rooms import Client
        me = Client().conversation("new")
        for call in (me.inbox, me.leave, lambda: me.search("x"), lambda: me.send([], "x")):
            try: asyncio.run(call())
            except Failure as error: print(error.code)
        print(me.membership, {"aiohttp", "sqlite3", "psutil", "filelock"} & set(sys.modules))
    """
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == "not_in_room\n" * 4 + "None set()\n"
    assert list(Path.home().iterdir()) == []


async def test_a_login_saves_a_private_token_and_a_logout_removes_it(w):
    laptop, saved = await w.enter(Client(w.hub.url)), Path.home() / ".tandry/credentials.json"
    assert await laptop.account() is None
    login = await laptop.start_login()
    assert login.user_code in login.url and login.device_code not in repr(login)
    finishing = asyncio.create_task(laptop.finish_login(login))
    await w.hub.store.write(lambda tx: accounts.decide_login(tx, login.user_code, "dee"))
    assert (await finishing).handle == (await laptop.account()).handle == "dee"
    assert (saved.stat().st_mode & 0o777, saved.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert json.loads(saved.read_text())["hub"] == w.hub.url
    assert [device.current for device in await laptop.devices()] == [True]
    assert await laptop.logout() and not saved.exists()


async def test_a_denied_or_expired_login_fails(w):
    laptop = await w.enter(Client(w.hub.url))
    login = await laptop.start_login()
    await w.hub.store.write(lambda tx: accounts.decide_login(tx, login.user_code, None))
    assert "denied" in (await failure(laptop.finish_login(login))).message
    unknown = login.model_copy(update={"device_code": "other"})
    assert "expired" in (await failure(laptop.finish_login(unknown))).message
    assert "TANDRY_TOKEN" in (await failure(w.ada.start_login())).recovery


async def test_each_hub_has_its_own_token_and_memberships(w, tmp_path):
    other = await w.enter(serve(tmp_path / "other.db"))
    saved = Path.home() / ".tandry/credentials.json"
    entry = {"hub": w.hub.url, "token": await w.hub.token("ada")}
    others = {other.url: {"token": await other.token("eve")}}
    saved.write_text(json.dumps(entry | {"others": others}), encoding="utf-8-sig")
    here = await w.enter(Client(w.hub.url.replace("http", "ws") + "//"))
    there = await w.enter(Client(other.url))
    assert there.conversation("a").membership is None
    await there.conversation("a").join((await there.new_room("Other")).code, intro="Hi.")
    assert here.conversation("a").membership.room_name == "Release"

    await w.hub.store.write(lambda tx: accounts.set_disabled(tx, "ada", True))
    assert here.has_token and await here.account() is None and not here.has_token
    assert (await there.account()).handle == "eve"


async def test_the_variables_token_goes_only_to_the_variables_hub(w, monkeypatch):
    monkeypatch.setenv("TANDRY_TOKEN", await w.hub.token("ada") + "\n")
    assert "TANDRY_HUB" in (await failure(Client().status())).recovery
    monkeypatch.setenv("TANDRY_HUB", w.hub.url)
    assert (await (await w.enter(Client())).account()).handle == "ada"
    assert not Client("https://hub.example").has_token
    for bad in (
        "hub.example",
        "ftp://hub.example",
        "http://u:p@hub.example",
        "http://[",
        "http://a:b",
    ):
        with pytest.raises(UsageError, match="TANDRY_HUB"):
            Client(bad)


async def test_a_membership_is_saved_until_it_ends(w):
    code = w.room.code.replace("-", "")
    saved = {"room": w.room.id, "roomName": "Release", "code": code, "member": "ada/a"}
    assert saved.items() <= json.loads(marker("a").read_text()).items()
    later = w.ada.conversation("a")
    assert (await later.join(w.room.code.lower(), intro="Again.")).outcome == "reused"
    assert (await failure(later.join("AAAA-AAAA", intro="Hi."))).code == "already_in_room"
    await later.rename("api")
    later.refresh(await w.ada.update_room(w.room.id, name="Next", rotate_code=True))
    now = w.ada.conversation("a").membership
    assert (now.member, now.room_name, now.code != code) == ("ada/api", "Next", True)

    await w.ada.observe(w.room.id).remove("bob/b")
    await w.b.leave()
    await later.leave()
    assert not marker("a").exists() and not marker("b").exists()


async def test_late_news_of_an_old_membership_spares_the_new_one(w):
    elsewhere = w.ada.conversation("a")
    await elsewhere.leave()
    await elsewhere.join((await w.ada.new_room("Other")).code, intro="Hi.")
    assert (await failure(w.a.inbox())).code == "not_in_room"
    assert w.a.membership.room_name == "Other"


@pytest.mark.parametrize("additions", [True])
@pytest.mark.parametrize("id", ["..", "../../x", "%" * 200])
async def test_any_conversation_id_is_a_safe_file_name(w, id):
    await w.ada.conversation(id).join(w.room.code, intro="Hi.")
    assert w.ada.conversation(id).membership
    assert len(list(marker("a").parent.iterdir())) == 3


@pytest.mark.parametrize("additions", [True])
async def test_a_membership_that_cannot_be_saved_is_reported(w, tmp_path):
    ada = await w.enter(Client(w.hub.url, token=await w.hub.token("ada"), home=tmp_path / "home"))
    (tmp_path / "home").symlink_to(tmp_path / "missing")
    me = ada.conversation("c")
    assert "Cannot save" in (await failure(me.join(w.room.code, intro="Hi."))).message
    assert me.membership is None


def test_the_workspace_follows_a_worktree(tmp_path):
    def git(*arguments):
        who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *who, *arguments], cwd=tmp_path, check=True, capture_output=True)

    git("init", "-b", "main", "api")
    git("-C", "api", "commit", "--allow-empty", "-m", "Start")
    git("-C", "api", "worktree", "add", "../fix", "-b", "fix/index")
    git("-C", "api", "checkout", "--detach")
    assert workspace_of(tmp_path / "fix/src").model_dump() == {"repo": "fix", "branch": "fix/index"}
    assert workspace_of(tmp_path / "api").model_dump() == {"repo": "api", "branch": ""}


async def test_mail_stays_unread_until_it_is_acknowledged(w):
    for number in range(45):
        await w.a.send("bob/b", str(number))
        await w.a.send([], "for nobody")
    seen, after, remaining = [], 0, []
    while (inbox := await w.b.inbox(after=after)).messages:
        seen, after = seen + bodies(inbox.messages), inbox.up_to
        remaining.append(inbox.remaining and inbox.remaining.unread)
    assert (seen, remaining) == ([str(number) for number in range(45)], [25, 5, None])
    assert bodies((await w.b.inbox()).messages)[0] == "0"
    await w.b.acknowledge(after)
    assert (await w.b.inbox()).messages == []


async def test_the_last_batch_can_be_had_again_and_swallows_no_news_of_expiry(w, additions):
    old = await w.b.send("ada/a", "Old.")
    await w.hub.store.write(lambda tx: tx.write("UPDATE messages SET created_at = 0"))
    await w.hub.sweep()
    for body in ("First.", "Second."):
        await w.b.acknowledge((await w.a.send("bob/b", body)).seq)
    await w.a.send("bob/b", "Unread.")
    again = await w.b.last_read()
    assert bodies(again.messages) == ["Second."] * additions
    assert [each.id for each in again.expired] == [old.id] * additions
    assert bodies((await w.b.inbox()).messages) == ["Unread."]


@pytest.mark.parametrize("additions", [False])
async def test_looking_past_held_mail_costs_the_same_however_much_waits(w, monkeypatch):
    await asyncio.gather(*(w.a.send("bob/b", "Hi.") for _ in range(300)))
    requests, call = [], w.bob._transport.call
    monkeypatch.setattr(w.bob._transport, "call", lambda *a: requests.append(a) or call(*a))
    inbox = await w.b.inbox(after=(await w.b.inbox()).up_to)
    assert [each.seq for each in inbox.messages] == list(range(23, 43))
    assert inbox.remaining.unread == 260 and len(requests) == 4


async def test_a_name_alone_is_a_member_of_ones_own_account(w):
    await w.ada.conversation().join(w.room.code, name="api", intro="Hi.")
    sent = await w.a.send(["api", "@Bob/b"], "Hi.")
    assert [each.address for each in sent.recipients] == ["ada/api", "bob/b"]
    assert (await failure(w.a.send("b", "Not for a stranger."))).code == "no_such_member"


@pytest.mark.parametrize("additions", [True])
async def test_an_id_and_a_reference_fit_up_to_their_limits(w):
    me, url = w.ada.conversation("c" * 200), "https://x.invalid/".ljust(256, "x")
    await me.join(w.room.code, intro="Hi.")
    assert await me.send("bob/b", "See.", files=[file_ref(url)])
    with pytest.raises(UsageError, match="200"):
        w.ada.conversation("c" * 201)
    with pytest.raises(Failure, match="256 characters"):
        file_ref(url + "x")


@pytest.mark.parametrize("additions", [True])
@pytest.mark.parametrize(("since", "private"), [(299, True), (300, False)])
async def test_a_dm_makes_the_answer_private_for_300_messages(w, since, private):
    await w.a.send("bob/b", "Between us.", dm=True)
    await asyncio.gather(*(w.a.send("bob/b", "Hi.") for _ in range(since)))
    assert (await w.b.send("ada/a", "Answer.", dm=None)).made_private == private


async def test_a_byte_budget_bounds_the_inbox_history_and_join(w):
    for letter in "xyz":
        await w.a.send("bob/b", letter * 1000)
    inbox = await w.b.inbox(max_bytes=2500)
    assert (len(inbox.messages), inbox.up_to, inbox.remaining.unread) == (2, 4, 1)
    page = await w.b.history(max_bytes=10)
    assert (bodies(page.messages), page.next_before) == (["z" * 1000], 5)
    assert len((await w.b.join(w.room.code, intro="Hi.", max_bytes=2500)).history) == 2


async def test_a_private_reply_never_turns_public(w):
    public, private = await w.a.send("bob/b", "public"), await w.a.send("bob/b", "dm", dm=True)
    for number in range(35):
        await w.a.send([], str(number))
    assert (await failure(w.b.send([], "secret", dm=True, reply_to=public.id))).code == (
        "invalid_input"
    )
    assert (await w.a.search("secret")).messages == []
    reply = await w.b.send([], "secret", dm=True, reply_to=private.id)
    assert (await w.a.message(reply.id)).visibility == "dm"


async def test_an_answer_that_names_no_message_is_private_after_a_dm(w):
    async def visibility(to, dm=None):
        return (await w.b.message((await w.b.send(to, "Answer.", dm=dm)).id)).visibility

    assert await visibility("ada/a") == "room"
    await w.a.send("bob/b", "Between us.", dm=True)
    for number in range(35):
        await w.a.send("bob/b", str(number))
    await w.a.rename("renamed")
    assert await visibility("ada/renamed") == await visibility("ada/renamed") == "dm"
    assert await visibility("ada/renamed", dm=False) == await visibility("@room") == "room"


async def test_search_threads_and_receipts(w, additions):
    question = await w.a.send("bob/b", "Which INDEX is slow?")
    for number in range(70):
        await w.a.send([], f"filler {number}")
    answer = await w.b.send([], "The index on orders.", reply_to=question.id)
    await w.a.send([], "Thanks.", reply_to=answer.id)
    assert [each.id for each in (await w.b.search("index")).messages] == [question.id, answer.id]
    page = await w.b.search("filler")
    older = await w.b.search("filler", page.next_before)
    assert bodies(older.messages + page.messages) == [f"filler {n}" for n in range(10, 70)]
    first, *rest = await w.a.thread(question.id)
    assert bodies(rest) == ["The index on orders.", "Thanks."]
    assert [each.state for each in first.receipts or ()] == ["replied"] * additions
    assert (await failure(w.a.message("m_00000000"))).code == "no_such_message"


async def test_files_travel_as_references(w, tmp_path):
    (tmp_path / "a #1.log").write_text("abc")
    files = [file_ref("a #1.log", tmp_path), file_ref("https://ci.example/7#top")]
    await w.a.send("bob/b", "See these.", files=files)
    assert (await w.b.inbox()).messages[0].files == files
    assert (files[0].size, files[0].sha256[:8]) == (3, "ba7816bf")
    with pytest.raises(Failure, match="no file"):
        file_ref(tmp_path)


async def test_asking_waits_for_the_reply_and_skips_no_other_mail(w):
    assert await w.a.ask("bob/b", "Ignored?", timeout=0.05) is None
    sent = await w.a.send("bob/b", "Ready?")
    waiting = asyncio.create_task(w.a.wait_for_reply(sent, 20))
    await w.a.send("bob/b", "A nudge of my own.", reply_to=sent.id)
    await w.b.send("ada/a", "Something else.")
    await w.b.send([], "Yes.", reply_to=sent.id)
    assert (await waiting).body == "Yes."
    assert bodies((await w.a.inbox()).messages) == ["Something else.", "Yes."]


async def test_following_outlasts_a_restart_and_ends_with_the_membership(w):
    async with contextlib.aclosing(w.b.follow(2)) as messages:
        await w.a.send([], "before")
        assert (await anext(messages)).body == "before"
        await w.stop()
        coming = asyncio.ensure_future(anext(messages))
        await w.restart()
        await w.a.send([], "after")
        assert (await coming).body == "after"
        await w.a.remove("bob/b")
        assert (await failure(anext(messages))).code == "not_in_room"


async def test_the_hubs_refusals_carry_their_data_and_next_step(w, additions):
    unknown = await failure(w.a.send("bob/nobody", "Hi."))
    assert [each["address"] for each in unknown.details["members"]] == ["ada/a", "bob/b"]
    assert (await failure(w.a.send([], "x" * 300_000))).code == "limit_reached"
    assert (await failure(w.a.send([], "\ud83d"))).code == "invalid_input"
    assert (await failure(w.bob.delete_room(w.room.id))).code == "forbidden"
    if additions:
        assert await w.a.ban("bob") == ["bob"]
    else:
        assert "rotate" in (await failure(w.a.ban("bob"))).recovery


async def test_a_link_reports_state_and_tells_which_mail_may_wake(w):
    async with w.b.link(wakeable=True) as stream:
        await shown(w, "online")
        await w.a.send("bob/b", "No hurry.", wake=False)
        assert (await until(stream, Unread)).wake_up_to == 0
        sent = await w.a.send("bob/b", "Now.")
        frame = await until(stream, Unread)
        assert (frame.unread, frame.wake_up_to, frame.senders) == (2, sent.seq, ["ada/a"])
        stream.set_state(wakeable=False)
        await shown(w, "offline")
        stream.set_state(wakeable=True)
        await shown(w, "online")
    await shown(w, "offline")
    assert [frame async for frame in stream] == []


@pytest.mark.parametrize("additions", [True])
async def test_a_link_tells_of_mail_that_went_away(w):
    sent = await w.a.send("bob/b", "Old.")
    async with w.a.link(wakeable=True) as sender, w.b.link(wakeable=True) as reader:
        await until(reader, Unread)
        await w.hub.store.write(lambda tx: tx.write("UPDATE messages SET created_at = 0"))
        await w.hub.sweep()
        assert await until(reader, Cleared) and await until(sender, MailExpired)
    assert [(each.id, each.to) for each in (await w.a.inbox()).expired] == [(sent.id, ["bob/b"])]


async def test_a_link_reconnects_and_says_its_state_again(w):
    async with w.b.link(wakeable=True) as stream:
        await until(stream, Connected)
        await w.stop()
        await until(stream, Dropped)
        await w.restart()
        await w.a.send("bob/b", "Back.")
        assert (await until(stream, Unread)).unread == 1
        await shown(w, "online")


@pytest.mark.parametrize("cause", ["replaced", "continued", "removed", "not_logged_in"])
async def test_a_link_ends_for_good_and_forgets_only_an_ended_membership(w, cause):
    async with w.b.link(wakeable=True) as stream:
        await shown(w, "online")
        if cause == "replaced":
            await w.enter(w.bob.conversation("b").link(wakeable=True))
        elif cause == "continued":
            await w.bob.conversation().join(w.room.code, intro="Hi.", continues="b")
        else:
            await (w.a.remove("bob/b") if cause == "removed" else w.bob.logout())
        *_, last = [frame async for frame in stream]
    assert last.cause == stream.ended.cause == cause
    assert marker("b").exists() == (cause in ("replaced", "not_logged_in"))


async def test_a_link_that_is_refused_as_not_in_the_room_forgets_the_membership(w):
    await w.ada.delete_room(w.room.id)
    async with w.b.link(wakeable=True) as stream:
        assert [frame.cause async for frame in stream] == ["removed"]
    assert w.b.membership is None and not marker("b").exists()


async def test_a_run_that_cannot_be_woken_leaves_the_terminals_link_alone(w):
    async with w.b.link(wakeable=True) as terminal:
        await shown(w, "online")
        async with w.bob.conversation("b").link(wakeable=False) as printing:
            await until(printing, Connected | Dropped)
            assert (await w.a.send("bob/b", "Hi.")).recipients[0].state == "online"
            assert (await until(terminal, Unread)).unread == 1
        assert terminal.ended is None


def examples(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("additions", [True])
async def test_the_examples_in_the_docs_run(w, tmp_path):
    job, answering = examples("rooms-client.md")
    exec(answering + examples("hub.md")[0], defined := {})
    await defined["test_a_room"](tmp_path / "docs")

    await w.a.rename("api")
    agent = asyncio.create_task(defined["answer"](w.a))
    assert (await w.b.ask("ada/api", "ping")).body == "PING"
    await shown(w, "online", 0)
    env = {
        "TANDRY_HUB": w.hub.url,
        "TANDRY_TOKEN": await w.hub.token("ci_bot"),
        "ROOM": w.room.code,
    }
    run = [sys.executable, "-c", job]
    assert (
        await asyncio.to_thread(subprocess.check_output, run, env=os.environ | env) == b"online\n"
    )
    assert (await w.b.search("build of main")).messages[0].sender == "ci_bot/ci"
    await w.a.leave()
    await asyncio.gather(agent, return_exceptions=True)
