"""Protocol 1 as any client sees it, with Pillion's additions on and off."""

import asyncio

import pytest

from pillion.hub import accounts, links

DAY = 86_400_000
WORKSPACE = {"repo": "", "branch": ""}

pytestmark = pytest.mark.parametrize(
    ("backend", "additions"),
    [("sqlite", True), ("postgres", True), ("sqlite", False)],
    ids=["sqlite", "postgres", "plain"],
)


async def test_the_strict_client_rejects_what_other_clients_reject(w, strict):
    [message, *_] = (await w.a("history"))["messages"]
    assert strict.fits(message | {"new": None}, strict.MESSAGE)
    for fault in ({"replyTo": None}, {"kind": "notice"}, {"from": "hub"}, {"visibility": "all"}):
        assert not strict.fits(message | fault, strict.MESSAGE)


async def test_bad_headers_are_refused(w):
    for headers, code in [
        ({"authorization": "Bearer wrong"}, "not_logged_in"),
        ({"authorization": None}, "forbidden"),
        ({"tandry_protocol": "0"}, "upgrade_required"),
        ({"tandry_protocol": "-1"}, "invalid_input"),
        ({"tandry_protocol": "one"}, "invalid_input"),
        ({"tandry_room": "room"}, "invalid_input"),
        ({"tandry_room": None}, "invalid_input"),
        ({"tandry_room": "r_00000000"}, "not_in_room"),
        ({"tandry_conversation": None}, "invalid_input"),
        ({"tandry_conversation": "two words"}, "invalid_input"),
        ({"tandry_host": "emacs"}, "invalid_input"),
    ]:
        assert await w.a.having(**headers).refused("members") == code, headers
    assert await w.a.having(tandry_protocol="2")("members")


async def test_checks_come_in_the_protocols_order(w, strict):
    wrong = w.a.having(authorization="Bearer wrong", tandry_protocol="0", tandry_room="x")
    assert await wrong.having(origin="https://example.com").refused("nope") == "forbidden"
    assert await wrong.refused("nope") == "invalid_input"
    wrong = wrong.having(tandry_room="r_00000000")
    with pytest.raises(strict.Refused, match="JSON"):
        await wrong.post("nope", "{")
    assert await wrong.refused("nope") == "upgrade_required"
    wrong = wrong.having(tandry_protocol=None)
    assert await wrong.refused("nope") == await wrong.refused("read") == "invalid_input"
    assert await wrong.refused("read", upTo=1) == "not_logged_in"


async def test_bad_input_is_refused_without_being_quoted(w, strict):
    for body in ("[]", "null", b"\xff", "[" * 5000, '{"upTo":NaN}', " " * 262_145):
        with pytest.raises(strict.Refused, match="invalid_input"):
            await w.a.post("read", body)
    for up_to in (-1, 1.5, "1", True, 2**64):
        assert await w.a.refused("read", upTo=up_to) == "invalid_input"
    for fields in (
        {"body": ""},
        {"body": "\ud83d"},
        {"id": "m_00000000\n"},
        {"to": "bob/b"},
        {"to": ["\x1b[2J"]},
        {"to": ["bob/b"] * 51},
        {"meta": {"\x1b[2J": 1}},
        {"meta": {"k": "v" * 257}},
        {"meta": dict.fromkeys("123456789", "")},
    ):
        assert await w.a.refused("send", **w.a.draft([]) | fields) == "invalid_input"
        assert "2J" not in w.a.error.message
    for name in (" ", "x" * 81, "😀" * 41):
        assert await w.ada.refused("update_room", room=w.room["id"], name=name) == "invalid_input"
    assert await w.a.post("members", "")


async def test_a_device_login_is_pending_then_approved_once_or_denied(w):
    login, other = await w.nobody("login_start"), await w.nobody("login_start")
    assert login["url"] == f"{w.hub.url}/device?user_code={login['userCode']}"
    poll = {"deviceCode": login["deviceCode"], "label": "laptop"}
    assert await w.nobody("login_status", **poll) == {"state": "pending"}

    await w.hub.store.write(lambda tx: accounts.decide_login(tx, login["userCode"].lower(), "dee"))
    await w.hub.store.write(lambda tx: accounts.decide_login(tx, other["userCode"], None))
    polls = await asyncio.gather(*(w.nobody("login_status", **poll) for _ in range(3)))
    approved, *late = sorted(polls, key=lambda each: each["state"])
    assert late == [{"state": "expired"}] * 2
    dee = w.nobody.having(authorization=f"Bearer {approved['token']}")
    assert (await dee("status"))["account"] == approved["account"]
    assert (await dee("devices"))["devices"][0]["label"] == "Tandry on laptop"
    assert await w.nobody("login_status", deviceCode=other["deviceCode"]) == {"state": "denied"}
    await w.sql("UPDATE logins SET expires_at = 0")
    assert await w.nobody("login_status", deviceCode=other["deviceCode"]) == {"state": "expired"}


async def test_a_foreign_origin_or_a_bare_cookie_is_forbidden(w):
    foreign = {"origin": "https://example.com"}
    assert await w.nobody.having(**foreign).refused("login_start") == "forbidden"
    assert await w.nobody.having(cookie="a=b").refused("login_start") == "forbidden"
    assert await w.ada.having(**foreign).refused("status") == "forbidden"
    assert await w.a.having(**foreign).cannot_link() == "forbidden"
    assert await w.ada.having(origin=w.hub.url)("status")


async def test_devices_are_listed_without_tokens_and_revoked_by_their_account_only(w):
    laptop = await w.account("ada")
    devices = (await laptop("devices"))["devices"]
    assert [device["current"] for device in devices] == [True, False]
    assert laptop.headers["Authorization"].split()[1] not in str(devices)
    await w.bob("revoke_device", id=devices[0]["id"])
    assert await laptop("status")
    await w.ada("revoke_device", id=devices[0]["id"])
    assert await laptop.refused("status") == "not_logged_in"
    await w.ada("logout")
    assert await w.ada.refused("status") == "not_logged_in"


async def test_a_token_renews_with_use_and_lapses_without(w):
    await w.sql("UPDATE devices SET expires_at = expires_at - ?1", 29 * DAY)
    await w.ada("status")
    await w.hub.sweep()
    await w.sql("UPDATE devices SET expires_at = expires_at - ?1", 2 * DAY)
    assert await w.ada("status")
    assert await w.bob.refused("status") == "not_logged_in"


async def test_an_account_needs_a_handle_and_claims_it_once(w, additions):
    async def nameless(tx):
        return await accounts.issue_token(tx, await accounts.create(tx), "Token")

    new = w.a.having(authorization=f"Bearer {await w.hub.store.write(nameless)}")
    assert (await new("status"))["account"]["handle"] is None
    room = {"id": "r_00000000", "name": "x", "description": ""}
    join = {"code": w.room["code"], "intro": "hi", "workspace": WORKSPACE}
    assert await new.refused("new_room", **room) == "handle_required"
    assert await new.refused("join", **join) == "handle_required"
    if additions:
        assert await new.refused("claim_handle", handle="admin") == "invalid_input"
        assert await new.refused("claim_handle", handle="ada") == "name_taken"
        assert (await new("claim_handle", handle=" @Dee "))["handle"] == "dee"
        assert await new.refused("claim_handle", handle="eve") == "forbidden"


async def test_a_room_id_makes_one_room(start):
    w = await start(room_limit=2)
    room = {"id": "r_00000000", "name": " api ", "description": ""}
    assert await w.ada("new_room", **room) == await w.ada("new_room", **room)
    assert [each["name"] for each in (await w.ada("status"))["rooms"]] == ["api", "Release"]
    assert await w.bob.refused("new_room", **room) == "invalid_input"
    assert await w.ada.refused("new_room", **room | {"id": "r_11111111"}) == "limit_reached"


async def test_only_the_owner_changes_a_room_and_rotation_spares_members(w):
    id = w.room["id"]
    assert await w.bob.refused("update_room", room=id, name="Mine") == "forbidden"
    assert await w.bob.refused("delete_room", room=id) == "forbidden"
    assert await w.ada.refused("update_room", room=id) == "invalid_input"
    assert await w.ada.refused("update_room", room="r_00000000", name="x") == "no_such_room"
    code = (await w.ada("update_room", room=id, rotateCode=True, description=""))["code"]
    old = {"code": w.room["code"], "intro": "hi", "workspace": WORKSPACE}
    assert await w.b.refused("join", **old) == "no_such_room"
    d = await w.bob.join({"id": id, "code": code.lower().replace("-", "")}, "d")
    assert len(d.joined["members"]) == 4
    seen = {"id": id, "name": "Release", "description": "", "role": "member"}
    assert (await w.bob("status"))["rooms"] == [seen]


async def test_deleting_a_room_closes_its_links_and_erases_it(start, eventually):
    w = await start(send_bucket_size=500)
    await asyncio.gather(*(w.a.send([w.c]) for _ in range(250)))
    link = await w.b.link()
    for _ in range(2):
        assert await w.ada("delete_room", room=w.room["id"]) == {}
    assert await link.next() == 4003
    assert await w.b.refused("inbox") == await w.a.observer.refused("history") == "not_in_room"
    assert (await w.ada("status"))["rooms"] == (await w.bob("status"))["rooms"] == []
    again = {"id": w.room["id"], "name": "x", "description": ""}
    assert await w.ada.refused("new_room", **again) == "not_in_room"

    async def erased():
        tables = ("messages", "deliveries", "backlog", "members")
        return not any([await w.sql(f"SELECT 1 FROM {table}") for table in tables])

    await eventually(erased)


async def test_joining_shows_the_room_and_tells_nobody(w):
    link = await w.a.link()
    joined = (await w.bob.join(w.room, "d")).joined
    assert (joined["outcome"], joined["unread"], joined["offline"]) == ("joined", 0, ["bob/b"])
    assert joined["room"]["description"] == "Ship it."
    assert [each["me"] for each in joined["members"]] == [False, False, False, True]
    intros = [(each["kind"], each["body"], each["to"]) for each in joined["history"]]
    assert intros == [("intro", f"I am {name}.", []) for name in "abcd"]
    assert await link.heard() == []


async def test_a_conversation_is_one_member_and_names_never_clash(w):
    same = w.a.headers["Tandry-Conversation"]
    again = await w.ada.join(w.room, "other", conversation=same)
    assert (again.joined["outcome"], again.address) == ("reused", "ada/a")
    assert (await w.ada.join(w.room, "a")).address == "ada/a-2"
    assert (await w.ada.join(w.room, repo="My_App.js")).address == "ada/my-app-js"
    assert (await w.ada.join(w.room, repo="日本", host="codex")).address == "ada/codex"
    long = "x" * 37 + "-yz"
    names = [(await w.ada.join(w.room, long)).address for _ in range(2)]
    assert names == [f"ada/{long}", f"ada/{'x' * 37}-2"]
    join = {"code": w.room["code"], "intro": "hi", "workspace": WORKSPACE, "as": "a-2"}
    assert await w.a.refused("join", **join) == "already_in_room"


async def test_only_the_members_own_conversation_sends(w):
    assert await w.a.having(tandry_conversation="other").cannot_send([]) == "not_in_room"
    assert await w.a.having(tandry_host="codex").cannot_send([]) == "not_in_room"
    borrowed = w.a.having(authorization=w.bob.headers["Authorization"])
    assert await borrowed.cannot_send([]) == "not_in_room"
    outsider = (await w.account("dee")).having(tandry_room=w.room["id"])
    assert await outsider.refused("history") == await outsider.refused("members") == "forbidden"
    assert await w.a.observer.cannot_send([]) == "invalid_input"


async def test_another_conversation_continues_a_member_with_its_mail(w):
    link = await w.b.link(wakeable=True)
    await w.a.send([w.b], "waiting")
    assert (await link.next())["unread"] == 1
    heir = await w.bob.join(w.room, host="codex", intro="Taking over.", **{"as": "b"})
    assert (heir.joined["outcome"], heir.address, heir.joined["unread"]) == (
        "continued",
        "bob/b",
        1,
    )
    assert await heir.bodies("inbox") == ["waiting"]
    assert await link.next() == 4002
    assert await w.b.refused("inbox") == "not_in_room"
    seen = await w.a.sees(heir)
    assert (seen["host"], seen["intro"], seen["state"]) == ("codex", "Taking over.", "offline")


async def test_only_a_present_member_of_the_account_can_be_continued(w, strict):
    await (await w.bob.join(w.room, "gone"))("leave")
    for name in ("a", "gone"):
        with pytest.raises(strict.Refused, match="no_such_member") as refused:
            await w.bob.join(w.room, **{"as": name})
        assert [each["address"] for each in refused.value.data["members"]] == ["bob/b"]


async def test_replies_follow_a_rename_and_the_old_address_fails(w):
    earlier = await w.b.send([w.a])
    assert await w.b("rename", name="db") == await w.b("rename", name="db") == {"member": "bob/db"}
    assert await w.a.cannot_send(["bob/b"]) == "no_such_member"
    assert "bob/db" in [each["address"] for each in w.a.error.data["members"]]
    reply = await w.a.send([], replyTo=earlier["id"])
    assert [each["address"] for each in reply["recipients"]] == ["bob/db"]
    assert (await w.a("inbox"))["messages"][0]["from"] == "bob/db"
    assert await (await w.bob.join(w.room, "e")).refused("rename", name="db") == "name_taken"


async def test_the_owner_removes_but_cannot_rename_another_accounts_member(w):
    link = await w.b.link()
    assert await w.a.refused("rename", member="bob/b", name="x") == "forbidden"
    assert await w.c.refused("rename", member="bob/b", name="x") == "forbidden"
    assert await w.c.refused("leave", member="bob/b") == "forbidden"
    assert await w.a.observer.refused("leave") == "invalid_input"
    assert await w.a.observer("leave", member="bob/b") == {"left": "bob/b"}
    assert await link.next() == 4003


async def test_a_full_room_and_a_device_posing_as_the_website_are_refused(start, strict):
    w = await start(members_per_room=3)
    with pytest.raises(strict.Refused, match="limit_reached"):
        await w.ada.join(w.room, "d")
    with pytest.raises(strict.Refused, match="forbidden"):
        await w.ada.join(w.room, host="website", conversation="site")


async def test_to_decides_who_is_told_and_visibility_who_may_read(w):
    await w.a.send([w.b, w.b, w.a], "public\0 \U0001f600\r\n", meta={"k": "v"})
    await w.a.send([w.b], "private", dm=True)
    assert await w.b.bodies("inbox") == ["public\0 \U0001f600\r\n", "private"]
    assert await w.c("inbox") == {"messages": [], "upTo": 0, "remaining": None}
    last = (await w.c("history"))["messages"][-1]
    assert (last["to"], last["meta"], last["visibility"]) == (["bob/b"], {"k": "v"}, "room")
    assert "recipients" not in (await w.a("history"))["messages"][-1]


async def test_a_refused_send_stores_nothing(w):
    assert await w.a.cannot_send([], dm=True) == "invalid_input"
    assert await w.a.cannot_send([w.a], dm=True) == "invalid_input"
    assert await w.a.cannot_send([w.b, "bob/nobody"]) == "no_such_member"
    assert await w.a.cannot_send([w.b], "é" * 32768 + "x") == "limit_reached"
    assert await w.a.cannot_send([w.b], replyTo="m_00000000") == "no_such_message"
    assert await w.a.bodies("history") == await w.b.bodies("inbox") == []
    assert (await w.a.send([w.b], "x" * 65536))["seq"] == 4


async def test_a_repeated_send_is_stored_and_charged_once(start):
    w = await start(send_bucket_size=1, send_refill_per_minute=0)
    draft = w.a.draft([w.b])
    first, second = await asyncio.gather(w.a("send", **draft), w.a("send", **draft))
    assert first == second == await w.a("send", **draft | {"body": "changed"})
    assert await w.b.bodies("inbox") == ["hello"]
    assert await w.c.refused("send", **draft) == "invalid_input"


async def test_a_reply_keeps_the_originals_visibility_and_audience(w):
    private, public = await w.a.send([w.b, w.c], dm=True), await w.a.send([w.b, w.c])
    await w.b.send([], replyTo=private["id"], dm=False)
    await w.b.send([], replyTo=public["id"])
    replies = [(m["visibility"], m["to"]) for m in (await w.a("inbox"))["messages"]]
    assert replies == [("dm", ["ada/a", "cyd/c"]), ("room", ["ada/a"])]
    outsider = await w.ada.join(w.room, "d")
    assert await outsider.cannot_send([w.a], replyTo=private["id"]) == "no_such_message"
    await w.c("leave")
    assert len((await w.b.send([], replyTo=private["id"]))["recipients"]) == 1


async def test_the_inbox_repeats_its_batch_until_it_is_read(w):
    for number in range(23):
        await w.a.send([w.b], str(number))
    batch = await w.b("inbox")
    assert len(batch["messages"]) == 20 and batch["remaining"]["unread"] == 3
    assert await w.b("inbox") == batch
    assert (await w.a.sees(w.b))["unreadFromMe"] == 23
    await w.b("read", upTo=batch["upTo"])
    assert await w.b.bodies("inbox") == ["20", "21", "22"]
    assert (await w.b("inbox"))["remaining"] is None
    assert await w.b("read", upTo=10**9) == await w.b("read", upTo=1) == {"readSeq": 26}
    assert (await w.a.sees(w.b))["unreadFromMe"] == 0


async def test_everyone_means_those_present_at_the_time(w):
    await w.a.send("@room")
    d = await w.ada.join(w.room, "d")
    assert await d.bodies("inbox") == []
    message = (await d("history"))["messages"][-2]
    assert (message["toRoom"], message["to"]) == (True, ["bob/b", "cyd/c"])


async def test_each_recipient_costs_the_sender_and_the_bucket_refills(start):
    w = await start(send_bucket_size=30, send_refill_per_minute=0.001)
    for number in range(20):
        await w.a.send([] if number % 2 else "@room")
    assert await w.a.cannot_send("@room") == "rate_limited"
    wait = w.a.error.data["retryAfterSeconds"]
    await w.sql("UPDATE members SET allowance_at = allowance_at - ?1", wait * 1000)
    assert await w.a.send("@room")
    assert await w.a.cannot_send([]) == "rate_limited"


async def test_an_observer_sees_delivery_states_and_only_its_own_dms(w):
    async def states():
        messages = (await w.a.observer("history", view="correspondence"))["messages"]
        assert messages[1]["owned"]
        return [each["state"] for each in messages[1]["recipients"]]

    sent = await w.a.send([w.b, w.c], "question")
    assert await states() == ["unread", "unread"]
    assert await w.b.observer.bodies("history") == await w.b.bodies("inbox") == ["question"]
    await w.b("read", upTo=sent["seq"])
    assert await states() == ["read", "unread"]
    await w.b.send([], "answer", replyTo=sent["id"])
    await w.b.send([w.c], "secret", dm=True)
    await w.c("leave")
    assert await states() == ["replied", "left"]
    assert await w.a.observer.bodies("history") == ["question", "answer"]
    assert await w.b.observer.bodies("history", view="room") == ["question", "answer"]
    back = await w.cyd.join(w.room, "c")
    assert "secret" in await back.observer.bodies("history")
    assert "secret" not in await back.bodies("history")
    owned = [(each["owned"], each["me"]) for each in (await w.a.observer("members"))["members"]]
    assert owned == [(True, False), (False, False), (False, False)]


async def test_history_pages_backwards_past_other_peoples_dms(w):
    for number in range(40):
        await asyncio.gather(w.a.send([], str(number)), w.b.send([w.a], "hidden", dm=True))
    newest = await w.c("history")
    assert [each["body"] for each in newest["messages"]] == [str(n) for n in range(10, 40)]
    oldest = await w.c("history", before=newest["nextBefore"])
    assert (len(oldest["messages"]), oldest["nextBefore"]) == (13, None)


async def test_a_deleted_message_is_a_tombstone_and_never_unread(w):
    sent = await w.a.send([w.b], dm=True, meta={"k": "v"})
    assert await w.b.refused("delete_message", id=sent["id"]) == "no_such_message"
    await w.a("delete_message", id=sent["id"])
    await w.a.observer("delete_message", id=sent["id"])
    intro, *_, tombstone = (await w.b("history"))["messages"]
    assert tombstone["body"] == "" and "deletedAt" in tombstone and "meta" not in tombstone
    assert await w.b("inbox") == {"messages": [], "upTo": 0, "remaining": None}
    await w.a("delete_message", id=intro["id"])
    assert (await w.b.sees(w.a))["intro"] == ""


async def test_old_mail_is_swept_and_its_numbers_are_not_reused(w):
    await w.a.send([w.b, w.c], "old")
    await w.c("leave")
    await w.sql("UPDATE messages SET created_at = created_at - ?1", 31 * DAY)
    await w.sql("UPDATE members SET left_at = left_at - ?1", 31 * DAY)
    await w.a.send([w.b], "fresh")
    await w.hub.sweep()
    assert [(m["seq"], m["body"]) for m in (await w.b("history"))["messages"]] == [(5, "fresh")]
    assert await w.b.bodies("inbox") == ["fresh"]
    assert (await w.a.sees(w.b))["unreadFromMe"] == 1
    assert len(await w.sql("SELECT 1 FROM members")) == 2


async def test_a_pull_member_gets_a_batch_once_and_is_online_while_it_checks(w):
    one, other = [await w.bob.join(w.room, host="web") for _ in range(2)]
    [told] = (await w.a.send([one], "private", dm=True))["recipients"]
    assert (told["tier"], told["state"], "busy" in told) == ("pull", "online", False)
    batches = await asyncio.gather(one.bodies("inbox"), one.bodies("inbox"))
    assert sorted(batches) == [[], ["private"]]
    assert (await one.bodies("history"), await other.bodies("history")) == (["private"], [])
    await w.hub.sweep()
    await w.sql("UPDATE members SET active_at = active_at - 600001")
    assert (await w.a.sees(one))["state"] == "offline"


async def test_a_link_hears_of_waiting_mail_and_never_a_body(w):
    first = await w.c.send([w.b], "secret")
    await w.a.send([w.b], "secret")
    link = await w.b.link()
    frame = await link.next()
    assert (frame["unread"], frame["upTo"], frame["from"]) == (2, 5, ["cyd/c", "ada/a"])
    assert "secret" not in str(frame)
    await w.c.send([w.b])
    assert (await link.next())["unread"] == 3
    await w.c("delete_message", id=first["id"])
    assert (await link.next())["from"] == ["ada/a", "cyd/c"]


async def test_a_member_is_online_only_while_its_link_says_wakeable(w, eventually):
    async def presence():
        seen = await w.a.sees(w.b)
        return seen["state"], seen["busy"]

    async def offline():
        return await presence() == ("offline", False)

    link = await w.b.link()
    assert await offline()
    await link.say(wakeable=True, busy=True)
    assert await presence() == ("online", True)
    await link.say(wakeable=False, reason="\ud83d")
    assert await offline()
    await link.say(wakeable=True)
    assert await presence() == ("online", False)
    await link.ws.close()
    await eventually(offline)


async def test_pings_and_unknown_frames_change_nothing(w):
    link = await w.b.link(wakeable=True)
    for text in ("{", "[]", '{"t":"new"}', '{"t":"state","wakeable":0}', "[" * 5000):
        await link.ws.send_str(text)
    await link.ws.send_bytes(b"\xff")
    assert await link.heard() == []
    assert (await w.a.sees(w.b))["state"] == "online"


async def test_a_refused_link_gets_a_json_error(w):
    assert await w.b.having(tandry_conversation="other").cannot_link() == "not_in_room"
    assert await w.b.having(authorization=None).cannot_link() == "not_logged_in"
    assert await w.b.having(tandry_protocol="0").cannot_link() == "upgrade_required"
    assert await w.b.observer.cannot_link() == "invalid_input"


@pytest.mark.parametrize(
    ("old", "new"), [({}, {}), ({"wakeable": True}, {}), ({"wakeable": True}, {"wakeable": True})]
)
async def test_a_second_link_replaces_the_first(w, old, new, monkeypatch):
    first = await w.b.link(**old)
    if not new:
        monkeypatch.setattr(links, "STATE_SECONDS", 0.01)
    second = await w.b.link(**new)
    assert await first.next() == 4001
    await w.a.send([w.b])
    assert (await second.next())["unread"] == 1
    assert await w.b.bodies("inbox") == ["hello"]
    assert (await w.a.sees(w.b))["state"] == ("online" if new else "offline")
