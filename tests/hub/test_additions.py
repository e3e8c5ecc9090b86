"""What the Hub does beyond protocol 1."""

import random

import pytest


@pytest.mark.parametrize(("backend", "additions"), [("sqlite", False)])
async def test_with_additions_off_none_is_seen(w):
    for name in ("about", "search", "thread", "ban", "claim_handle"):
        assert await w.a.refused(name, query="x", id="m_00000000", handle="bob") == "invalid_input"
    assert await w.a.cannot_link("watch") == "invalid_input"
    link = await w.b.link(wakeable=False, reason="muted")
    sent = await w.a.send([w.b])
    assert "reason" not in sent["recipients"][0]
    assert set(await link.next()) == {"t", "unread", "upTo", "from"}
    assert await w.b.bodies("inbox", after=99) == ["hello"]
    await w.a("delete_message", id=sent["id"])
    assert await link.heard() == []


async def test_an_inbox_can_look_past_mail_that_is_not_acknowledged(w):
    first = await w.a.send([w.b], "one")
    await w.c.send([w.b], "two")
    assert await w.b.bodies("inbox", after=first["seq"]) == ["two"]
    assert (await w.b("inbox", after=99))["remaining"] is None
    assert await w.b.bodies("inbox") == ["one", "two"]


async def test_a_pull_member_can_peek_and_replay_a_lost_batch(w):
    web = await w.bob.join(w.room, host="web")
    await w.a.send([web], "one")
    assert await web.bodies("inbox", peek=True) == await web.bodies("inbox") == ["one"]
    await w.a.send([web], "two")
    assert await web.bodies("inbox", replay=True) == ["one"]
    assert await web.bodies("inbox") == await web.bodies("inbox", replay=True) == ["two"]


async def test_a_byte_budget_ends_a_batch_but_never_empties_it(w):
    for letter in "abc":
        await w.a.send([w.b], letter * 100)
    batch = await w.b("inbox", maxBytes=250)
    assert (len(batch["messages"]), batch["upTo"], batch["remaining"]["unread"]) == (2, 5, 1)
    page = await w.b("history", maxBytes=0)
    assert (len(page["messages"]), page["nextBefore"]) == (1, 6)
    assert len((await w.bob.join(w.room, "d", maxBytes=150)).joined["history"]) == 2


async def test_a_private_reply_to_a_public_message_is_refused(w):
    public = await w.a.send([w.b], "question")
    assert await w.b.cannot_send([w.a], "secret", replyTo=public["id"], dm=True) == "invalid_input"
    assert await w.c.bodies("history") == ["question"]


async def test_a_notice_says_which_mail_may_wake(w):
    link = await w.b.link(wakeable=True)
    await w.a.send([w.b], meta={"wake": "no"})
    assert (await link.next())["wakeUpTo"] == 0
    waking = await w.a.send([w.b])
    assert (await link.next())["wakeUpTo"] == waking["seq"]
    await w.a.send([w.b], meta={"wake": "no"})
    assert (await link.next())["wakeUpTo"] == waking["seq"]


async def test_a_sender_is_told_why_a_member_will_not_wake(w):
    await w.b.link(wakeable=False, reason="Waking is paused.")
    [told] = (await w.a.send([w.b]))["recipients"]
    assert (told["state"], told["reason"]) == ("offline", "Waking is paused.")


async def test_leaving_and_joining_does_not_refill_the_bucket(start):
    w = await start(send_bucket_size=2, send_refill_per_minute=0)
    await w.b.send("@room")
    await w.b("leave")
    assert await (await w.bob.join(w.room, "b")).cannot_send([]) == "rate_limited"


async def test_a_send_that_no_allowance_could_pay_for_is_not_told_to_wait(start):
    w = await start(send_bucket_size=1)
    assert await w.a.cannot_send("@room") == "limit_reached"
    assert await w.a.send([w.b])


async def test_a_member_sees_receipts_for_its_own_messages(w):
    sent = await w.a.send([w.b, w.c])
    await w.b.send([], replyTo=sent["id"])
    *_, mine, theirs = (await w.a("history", receipts=True))["messages"]
    assert [each["state"] for each in mine["recipients"]] == ["replied", "unread"]
    assert "recipients" not in theirs


async def test_search_finds_all_the_words_among_what_history_shows(w):
    await w.a.send([], "The STRASSE index is 100% done")
    await w.a.send([], "Another index")
    await w.a.send([w.b], "a private straße index", dm=True)
    await w.a("delete_message", id=(await w.a.send([], "deleted straße index"))["id"])
    assert len(await w.b.bodies("search", query="Index straße")) == 2
    assert await w.c.bodies("search", query="index straße") == ["The STRASSE index is 100% done"]
    assert await w.c.observer.bodies("search", query="private") == []
    assert len(await w.c.bodies("search", query="%")) == 1


async def test_a_thread_has_only_the_replies_that_its_reader_may_see(w):
    root = await w.a.send([w.b], "root", dm=True)
    wider = await w.b.send([w.a, w.c], "wider", replyTo=root["id"])
    await w.a.send([], "unrelated")
    await w.a.send([w.b], "narrower", replyTo=wider["id"])
    assert await w.a.bodies("thread", id=root["id"]) == ["root", "wider", "narrower"]
    assert await w.c.bodies("thread", id=wider["id"]) == ["wider"]
    assert await w.c.refused("thread", id=root["id"]) == "no_such_message"


async def test_a_watcher_hears_of_readable_messages_and_displaces_no_link(w):
    link = await w.c.link(wakeable=True)
    watchers = [await each.link("watch") for each in (w.c, w.a.observer, w.b.observer)]
    assert [await each.next() for each in watchers] == [{"t": "changed"}] * 3
    await w.b.send([w.c], dm=True)
    assert [len(await each.heard()) for each in watchers] == [1, 0, 1]
    assert (await link.next())["unread"] == 1
    await w.b("leave")
    assert await watchers[2].next() == 1013
    assert await w.b.observer.cannot_link("watch") == "forbidden"


async def test_revoking_a_device_closes_its_link(w):
    revoked, other = await w.b.link(wakeable=True), await w.c.link()
    await w.bob("logout")
    assert await revoked.next() == 1008
    assert await other.heard() == []
    assert (await w.a.sees(w.b))["state"] == "offline"


async def test_a_banned_account_is_removed_and_stays_out_until_let_back(w, strict):
    link = await w.b.link()
    assert await w.c.refused("ban", handle="bob") == "forbidden"
    assert await w.a.refused("ban", handle="ada") == "invalid_input"
    assert await w.a("ban", handle="bob") == {"banned": ["bob"]}
    assert await link.next() == 4003
    with pytest.raises(strict.Refused, match="forbidden"):
        await w.bob.join(w.room, "b")
    assert await w.a.observer("ban", handle="bob", banned=False) == {"banned": []}
    assert await w.bob.join(w.room, "b")


async def test_guessing_codes_is_throttled_for_an_hour(start, strict):
    w = await start(code_guesses_per_hour=3)
    for _ in range(3):
        with pytest.raises(strict.Refused, match="no_such_room"):
            await w.bob.join(w.room | {"code": "AAAA-AAAA"})
    await w.sql("UPDATE attempts SET ends_at = ends_at - ?1", 59 * 60_000)
    with pytest.raises(strict.Refused, match="rate_limited"):
        await w.bob.join(w.room)
    assert await w.cyd.join(w.room)
    await w.sql("UPDATE attempts SET ends_at = ends_at - 60000")
    assert await w.bob.join(w.room)


async def test_a_link_hears_when_its_last_unread_message_is_deleted(w):
    sent = await w.a.send([w.b])
    link = await w.b.link()
    await link.next()
    await w.a("delete_message", id=sent["id"])
    assert await link.next() == {"t": "clear"}


async def test_a_sender_is_told_once_of_mail_that_expired_unread(w):
    sent = await w.a.send([w.b, w.c])
    await w.c("read", upTo=sent["seq"])
    await w.sql("UPDATE messages SET created_at = 0")
    link = await w.a.link()
    await w.hub.sweep()
    assert await link.next() == await (await w.a.link()).next() == {"t": "expired"}
    assert (await w.a("inbox"))["expired"] == [{"id": sent["id"], "to": ["bob/b"]}]
    assert "expired" not in await w.a("inbox")
    assert (await w.a.sees(w.b))["expiredFromMe"] == 1


@pytest.mark.parametrize("paused", [False, True])
async def test_a_run_that_cannot_be_woken_never_displaces_one_that_can(w, paused):
    terminal = await w.b.link(wakeable=True)
    await terminal.say(wakeable=not paused)
    printing = await w.b.link(wakeable=False)
    await terminal.say(wakeable=True)
    assert (await w.a.send([w.b]))["recipients"][0]["state"] == "online"
    assert (await terminal.next())["unread"] == (await printing.next())["unread"] == 1
    await printing.ws.close()
    assert (await w.a.sees(w.b))["state"] == "online"


@pytest.mark.parametrize(("backend", "seed"), [("sqlite", 0), ("sqlite", 1), ("postgres", 2)])
async def test_the_summary_of_unread_mail_always_matches_the_mail(start, seed):
    w, rng = await start(send_bucket_size=1000), random.Random(seed)
    unread, newest = {}, 3
    for _ in range(120):
        act, seq = rng.random(), rng.randint(1, newest)
        if act < 0.7:
            sender, wakes = rng.choice([w.a, w.c]), rng.random() < 0.3
            sent = await sender.send([w.b], meta={} if wakes else {"wake": "no"})
            unread[newest := sent["seq"]] = (sender, sent["id"], wakes)
        elif act < 0.85 and unread:
            sender, id, _ = unread.pop(rng.choice(list(unread)))
            await sender("delete_message", id=id)
        else:
            if act < 0.95:
                await w.b("read", upTo=seq)
            else:
                await w.sql("UPDATE messages SET created_at = 0 WHERE seq <= ?1", seq)
                await w.hub.sweep()
            unread = {key: value for key, value in unread.items() if key > seq}
        after = rng.randint(0, newest)
        inbox = await w.b("inbox", after=after, maxBytes=10)
        mail = [key for key in unread if key > after]
        rest = mail[2:]
        assert [each["seq"] for each in inbox["messages"]] == mail[:2]
        assert inbox["remaining"] == (
            {
                "unread": len(rest),
                "upTo": rest[-1],
                "from": list(dict.fromkeys(unread[key][0].address for key in rest)),
                "wakeUpTo": max((key for key in rest if unread[key][2]), default=0),
            }
            if rest
            else None
        )


async def test_an_observer_pages_through_the_private_mail_of_many_past_members(start):
    w = await start(send_bucket_size=1000)
    visitors = [await w.ada.join(w.room, f"v{number}") for number in range(35)]
    for number, visitor in enumerate(visitors):
        await visitor.send([w.b], f"Visit {number}", dm=True)
    await w.b.send(visitors, "To all of them.", dm=True)
    await w.b.send([w.c], "Not for ada.", dm=True)
    for number, visitor in enumerate(visitors[:33]):
        await w.b.send([visitor], f"Bye {number}", dm=True)
        await visitor("leave")
    assert [each["body"] for each in await w.a.observer.everything()] == [
        *(f"Visit {number}" for number in range(35)),
        "To all of them.",
        *(f"Bye {number}" for number in range(33)),
    ]
