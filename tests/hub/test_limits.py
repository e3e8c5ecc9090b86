"""Limits, just below and just above. Those that are settings are with their operations."""

import asyncio

import pytest

from pillion.hub import accounts, history, mail

both_stores = pytest.mark.parametrize("backend", ["sqlite", "postgres"])


@pytest.fixture
def backend():
    return "sqlite"


async def test_each_field_has_its_largest_size(w):
    room, here = {"room": w.room["id"]}, {"repo": "", "branch": ""}
    join = {"code": w.room["code"], "intro": "Hi.", "workspace": here}
    for name, most, fields in [
        ("update_room", 80, lambda n: room | {"name": "x" * n}),
        ("update_room", 500, lambda n: room | {"description": "x" * n}),
        ("join", 1000, lambda n: join | {"intro": "x" * n}),
        ("join", 200, lambda n: join | {"workspace": here | {"repo": "x" * n}}),
        ("join", 200, lambda n: join | {"workspace": here | {"branch": "x" * n}}),
        ("rename", 40, lambda n: {"name": "x" * n}),
        ("search", 200, lambda n: {"query": "x" * n}),
        ("login_status", 100, lambda n: {"deviceCode": "x", "label": "x" * n}),
        ("read", 2**53, lambda n: {"upTo": n}),
        ("send", 50, lambda n: w.a.draft([w.b] * n)),
        ("send", 8, lambda n: w.a.draft([], meta={str(key): "" for key in range(n)})),
        ("send", 64, lambda n: w.a.draft([], meta={"k" * n: ""})),
        ("send", 256, lambda n: w.a.draft([], meta={"k": "v" * n})),
    ]:
        await w.a(name, **fields(most))
        assert await w.a.refused(name, **fields(most + 1)) == "invalid_input", (name, most)
    assert await w.ada.having(tandry_host="pi", tandry_conversation="x" * 200)("status")
    longer = w.ada.having(tandry_host="pi", tandry_conversation="x" * 201)
    assert await longer.refused("status") == "invalid_input"


async def test_json_may_nest_200_deep(w, strict):
    def nested(depth):
        return '{"x":' * depth + "0" + "}" * depth

    assert await w.a.post("members", nested(200))
    with pytest.raises(strict.Refused, match="invalid_input"):
        await w.a.post("members", nested(201))


async def test_a_frame_may_have_64_kib_and_a_reason_200_characters(w):
    link = await w.b.link(wakeable=False, reason="x" * 201)
    assert (await w.a.sees(w.b))["reason"] == "x" * 200
    await link.ws.send_str("x" * 65535)
    assert await link.heard() == []
    await link.ws.send_str("x" * 65537)
    assert await link.next() in (1009, 1006)  # the rest of the frame may reset the connection


async def test_a_silent_link_is_pinged_after_20_s_and_has_10_more_to_answer(w, wait):
    await w.b.link(wakeable=True)  # nothing reads it from here on, so no ping is answered
    answering = await w.c.link(wakeable=True)
    for seconds, state in ((19, "online"), (2, "online"), (9, "online"), (3, "offline")):
        await wait(seconds)
        assert await answering.heard() == []
        assert [(await w.a.sees(each))["state"] for each in (w.b, w.c)] == [state, "online"]


async def searched(member, query):
    """How many messages each request finds."""
    pages = [await member("search", query=query)]
    while before := pages[-1]["nextBefore"]:
        pages.append(await member("search", query=query, before=before))
    return [len(page["messages"]) for page in pages]


@both_stores
async def test_a_search_reads_only_so_many_messages_and_finds_30(w, monkeypatch):
    await asyncio.gather(*(w.a.send([], "needle") for _ in range(31)))
    await asyncio.gather(*(w.a.send([], "hay") for _ in range(6)))
    monkeypatch.setattr(history, "SEARCH_MESSAGES", 40)  # with the intros, all of them
    assert await searched(w.a, "am") == [3, 0]
    assert await searched(w.a, "needle") == [30, 1]
    assert await searched(w.a, "needle hay") == [0, 0]
    await w.a.send([], "hay")
    assert await searched(w.a, "am") == [2, 1]


@both_stores
async def test_a_search_reads_only_2_mib(w):
    await w.a.send([], "needle".ljust(65_536))
    await asyncio.gather(*(w.a.send([], "é" * 32_768) for _ in range(31)))
    assert await searched(w.a, "needle") == [1, 0]
    await w.a.send([], ".")
    assert await searched(w.a, "needle") == [0, 1]


async def test_mail_is_kept_for_30_days(w):
    await w.a.send([w.b])
    for age, kept in ((30 * 86_400_000 - 60_000, ["hello"]), (60_001, [])):
        await w.sql("UPDATE messages SET created_at = created_at - ?1", age)
        await w.hub.sweep()
        assert await w.b.bodies("inbox") == kept


async def test_logins_that_wait_are_bounded_for_an_address_and_in_all(start, monkeypatch):
    w = await start(url="https://hub.example")
    monkeypatch.setattr(accounts, "PENDING_LOGINS", accounts.PENDING_FROM_ONE_ADDRESS + 1)
    one, other = (w.nobody.having(x_forwarded_for=f"192.0.2.{n}") for n in (1, 2))
    await asyncio.gather(*(one("login_start") for _ in range(50)))
    assert await one.refused("login_start") == "rate_limited"
    assert await other("login_start")
    assert await other.refused("login_start") == "rate_limited"
    await w.sql("UPDATE logins SET expires_at = expires_at - ?1", 9 * 60_000)
    assert await one.refused("login_start") == "rate_limited"
    await w.sql("UPDATE logins SET expires_at = expires_at - 60000")
    assert await one("login_start")


async def test_a_thread_and_the_list_of_expired_mail_have_an_end(w):
    root = await w.a.send([w.b])
    await asyncio.gather(*(w.a.send([w.b], replyTo=root["id"]) for _ in range(50)))
    assert len(await w.a.bodies("thread", id=root["id"])) == history.HISTORY_PAGE == 30
    await w.sql("UPDATE messages SET created_at = 0")
    await w.hub.sweep()
    assert len((await w.a("inbox"))["expired"]) == mail.EXPIRED_LISTED == 50
    assert (await w.a.sees(w.b))["expiredFromMe"] == 51


@both_stores
async def test_a_room_of_50_hears_reads_and_expires_as_a_small_one_does(w, strict):
    members = [w.b, w.c, *[await w.bob.join(w.room, maxBytes=0) for _ in range(47)]]
    with pytest.raises(strict.Refused, match="limit_reached"):
        await w.bob.join(w.room)
    links = await asyncio.gather(*(each.link() for each in members))
    sent = await w.a.send("@room")
    assert [each["address"] for each in sent["recipients"]] == [each.address for each in members]
    assert [(await link.next())["upTo"] for link in links] == [sent["seq"]] * 49

    await asyncio.gather(*(each.send([], replyTo=sent["id"]) for each in members))
    inbox = await w.a("inbox")
    senders = [each["from"] for each in inbox["messages"]] + inbox["remaining"]["from"]
    assert sorted(senders) == sorted(each.address for each in members)
    await w.b("read", upTo=sent["seq"])
    unread = [each["unreadFromMe"] for each in (await w.a("members"))["members"]]
    assert unread == [0, 0, *[1] * 48]
    await w.sql("UPDATE messages SET created_at = 0")
    await w.hub.sweep()
    [expired] = (await w.a("inbox"))["expired"]
    assert sorted(expired["to"]) == sorted(each.address for each in members[1:])
