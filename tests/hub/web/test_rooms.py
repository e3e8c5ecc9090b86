import asyncio
import html
import itertools
import re
import time
from html.parser import HTMLParser
from unittest import mock

import aiohttp
import pytest

from pillion.hub import serve
from pillion.hub.web import live, markdown, messages
from pillion.hub.web.live import LONGEST_GAP

HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "</textarea></title><svg onload=alert(1)>",
    "[a](javascript:alert(1)) [b](JaVa&#83;cript:alert(1)) <javascript:alert(1)>",
    "[a](data:text/html,x) [b](//x.invalid) [c](/logout) [d](file:///x) [e](vbscript:x)",
    '![a](https://x.invalid/a.png) [b](https://x.invalid "\\" onclick=\\"alert(1)")',
    'https://x.invalid/"onmouseover="alert(1)',
    '```"><script>alert(1)</script>\nx\n```',
    "a|b\n-:|:-:\n<b>|{{ 7 * 7 }}",
]


class Tags(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.found = []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.found.append((tag, dict(attrs)))


def bodies(page):
    found = re.findall(r'<div class="body" dir="auto">(.*?)</div>', page.html, re.S)
    return [re.sub("<.*?>", "", each).strip() for each in found]


def link(page, label):
    found = re.search(f'href="([^"]*)">{label}', page.html)
    return found and html.unescape(found[1])


async def last(member):
    return (await member("history"))["messages"][-1]


async def test_members_text_stays_text_on_every_page(w):
    ada = await w.person("ada", admin=True)
    for text in HOSTILE:
        room = await w.ada.new_room(text[:80], text)
        member = await w.bob.join(room, "b", intro=text, repo=text)
        await member.link(wakeable=False, reason=text)
        first = await member.send([], text, meta={"file.1": text})
        await member.send([], text, replyTo=first["id"])
        here = f"/rooms/{room['id']}"
        for page in [
            *[await ada.get(path) for path in ("/rooms", here, f"{here}/settings")],
            await ada.get(f"{here}/threads/{first['id']}"),
            await ada.get(here, q=text),
            await ada.post(f"{here}/send", body=text, private="on"),
            await ada.post("/people/invite", note=text),
            await w.visitor().get("/login", next=text),
        ]:
            for tag, attributes in Tags(page.html).found:
                assert not any(name.startswith("on") or name == "style" for name in attributes)
                assert tag != "svg"
                if tag in ("script", "img"):
                    assert attributes["src"].startswith("/static/")
                if "target" in attributes:
                    assert attributes["href"].startswith("https://x.invalid")
                elif tag == "a":
                    assert re.match("$|#main|/$|/(rooms|people|account)", attributes["href"])


def test_text_cannot_be_drawn_backwards():
    assert "\u202e" not in markdown.html("`\u202ehs.a` &#x202e;gnp.exe")


async def test_markdown_links_and_mentions_are_drawn(w):
    await w.b.send([], "**Done**, @ada/a: see (https://x.invalid/a?b=1&c=2).\n\n`@cyd/c`")
    source = (await (await w.person("ada")).get(w.here)).html
    assert '<strong>Done</strong>, <span class="mention">@ada/a</span>:' in source
    assert 'href="https://x.invalid/a?b=1&amp;c=2"' in source and "<code>@cyd/c</code>" in source


async def test_a_short_message_cannot_make_a_huge_page(w):
    await w.b.send([], "a|" * 200 + "\n" + "-|" * 200 + "\n" + "x\n" * 300)
    await w.b.send([], f"[a]: https://x.invalid/{'x' * 1000}\n\n" + "[a] " * 500)
    assert len((await (await w.person("ada")).get(w.here)).html) < 50_000


@pytest.mark.parametrize(
    ("text", "most"),
    [
        (lambda count: "`a` " * (count - 1), 4000),  # and the paragraph
        (lambda count: "```\n" + "\n" * (count - 2), 4000),
        (lambda count: "> " * count + "a", 20),
        (lambda count: "- " * count + "a", 10),
    ],
    ids=["markup", "lines", "quotes", "lists"],
)
def test_markdown_past_a_limit_is_shown_as_written_and_nothing_is_dropped(text, most):
    assert 'class="plain"' not in markdown.html(text(most))
    shown = markdown.html(past := text(most + 1) + "<b>")
    assert shown.strip() == f'<pre class="plain">{html.escape(past)}</pre>'


def test_a_table_is_drawn_up_to_4000_cells():
    def table(rows):
        return markdown.html("|" * 101 + "\n" + "|-" * 100 + "|\n" + "|\n" * (rows - 3))

    assert "<table>" in table(39) and "<table>" not in table(40)


async def test_many_recipients_are_counted_and_listed_on_request(w):
    for number in range(5):
        await w.bob.join(w.room, f"m{number}")
    await w.b("read", upTo=(await w.a.send("@room"))["seq"])
    page = await (await w.person("ada")).get(w.here)
    assert "1 read, 6 unread read bob/b unread cyd/c, bob/m0" in page.text


async def test_a_message_is_drawn_afresh_for_each_change_and_each_viewer(w):
    ada, bob = await w.person("ada"), await w.person("bob")
    first = await w.b.send([w.a], "Quoted words")
    await w.c.send([], "Answer", replyTo=first["id"])
    assert (await ada.get(w.here)).text.count("Quoted words") == 2
    assert [(await each.get(w.here)).text.count("Delete") for each in (ada, bob)] == [1, 2]
    await w.b("delete_message", id=first["id"])
    await w.b("rename", name="bee")
    page = await ada.get(w.here)
    assert "Quoted words" not in page.text and "bob/b " not in page.text


async def test_pages_are_told_of_a_change_in_turn(w, heard, monkeypatch):
    ada = await w.person("ada")
    sockets = [await ada.watch(w.here) for _ in range(3)]
    assert [await heard(each) for each in sockets] == ["changed"] * 3
    monkeypatch.setattr(live, "LONGEST_GAP", 1)
    began = time.monotonic()
    await w.b.send([])
    assert [await heard(each) for each in sockets] == ["changed"] * 3
    assert time.monotonic() - began > 0.035  # a lower bound, which no load can break


@pytest.mark.parametrize(("cost", "gap"), [(0.006, 0.02), (0.05, 0.15), (0.07, 0.2)])
async def test_a_turn_lasts_three_times_an_updates_cost_within_bounds(monkeypatch, cost, gap):
    cpu, sleep = itertools.count(0, cost), mock.AsyncMock()
    monkeypatch.setattr(live, "LONGEST_GAP", LONGEST_GAP)
    monkeypatch.setattr(live, "time", mock.Mock(monotonic=lambda: 0, process_time=cpu.__next__))
    monkeypatch.setattr(live, "asyncio", mock.Mock(wraps=asyncio, sleep=sleep))
    audience = live.Audience()
    for _ in range(60):
        with audience.updating():
            await audience.turn()
    sleep.assert_awaited_with(pytest.approx(gap))


async def test_a_watched_page_keeps_300_messages_unless_they_are_long(site, monkeypatch):
    w = await site(send_bucket_size=1000)
    await asyncio.gather(*(w.b.send([]) for _ in range(298)))  # after three intros
    ada = await w.person("ada")
    for oldest in (2, 1):
        page = await ada.get(w.here, oldest=oldest)
        assert len(bodies(page)) == 300 and link(page, "Earlier").endswith("before=2")
    for most, shown in ((150, 60), (149, 30)):  # the Hub gives 30 at a time, here of 5 bytes
        monkeypatch.setattr(messages, "MOST_BYTES", most)
        assert len(bodies(await ada.get(w.here, oldest=1))) == shown


async def test_no_route_shows_another_accounts_dm(w, heard):
    ada, bob = await w.person("ada", admin=True), await w.person("bob")
    watching = await ada.watch(w.here)
    assert await heard(watching) == "changed"
    secret = await w.b.send([w.c], "hidden words", dm=True)
    await w.c.send([], "hidden answer", replyTo=secret["id"])
    await watching.send_str("ping")
    assert await heard(watching) == "pong"
    for query in ({}, {"view": "room"}, {"view": "correspondence"}, {"q": "hidden"}, {"oldest": 1}):
        assert not any("hidden" in each for each in bodies(await ada.get(w.here, **query)))
    assert (await ada.get(f"{w.here}/threads/{secret['id']}")).status == 404
    assert (await ada.get(w.here, reply=secret["id"])).status == 404
    assert (await ada.post(f"{w.here}/send", reply=secret["id"], body="x")).status == 404
    assert bodies(await bob.get(w.here, q="HIDDEN")) == ["hidden words", "hidden answer"]
    assert "hidden words" not in bodies(await bob.get(w.here, view="room"))


@pytest.mark.parametrize(
    ("body", "private", "to"),
    [
        ("For the record, me@room.", "", []),
        ("@Bob/b, and @cyd/c: hello @bob/b.", "", ["bob/b", "cyd/c"]),
        ("@a, use @pytest and ask @b.", "", ["ada/a"]),
        ("@room hello", "", ["ada/a", "bob/b", "cyd/c"]),
        ("@bob/b install `@types/node`\r\n```\r\n@room\r\n```", "on", ["bob/b"]),
    ],
)
async def test_mentions_outside_code_decide_who_is_told(w, body, private, to):
    await (await w.person("ada")).post(f"{w.here}/send", body=body, private=private)
    sent = await last(w.b)
    assert (sent["from"], sent["fromHost"], sent["to"]) == ("ada/person", "website", to)
    assert sent["body"] == body.replace("\r", "")
    assert sent["visibility"] == ("dm" if private else "room")


async def test_a_person_leaves_the_name_web_to_an_agent(w):
    await (await w.person("ada")).post(f"{w.here}/send", body="Here first.")
    await (await w.person("dan")).post("/rooms/join", code=w.room["code"])
    await w.ada.join(w.room, "web")
    present = [each["address"] for each in (await w.b("members"))["members"]]
    assert present[3:] == ["ada/person", "dan/person", "ada/web"]


async def test_a_refused_message_keeps_its_draft_and_says_why(w):
    ada = await w.person("ada")
    for body, private, why in [
        ("@bob/typo hello", "", "No member has the address bob/typo"),
        ("to nobody", "on", "needs recipients"),
        ("@room hush", "on", "needs recipients"),
        ("@bob/b " + "[" * 5000, "", "too much Markdown"),
        ("x" * 65537, "", "the limit is 65536"),
    ]:
        page = await ada.post(f"{w.here}/send", body=body, private=private)
        assert why in page.text and f"{body}</textarea>" in page.html
        assert ('name="private" checked' in page.html) == bool(private)
    assert await w.a.bodies("history") == []


async def test_a_private_reply_never_turns_public_or_lets_anyone_in(w):
    ada = await w.person("ada")
    await ada.post(f"{w.here}/send", body="Here.")
    to_me, to_my_agent = [await w.b.send([to], dm=True) for to in ("ada/person", "ada/a")]
    public = await w.b.send([])
    for original, private, body, to, threaded in [
        (to_me, "", "secret: not @cyd/c, nor @room", ["bob/b"], True),
        (to_my_agent, "", "secret", ["bob/b", "ada/a"], False),
        (public, "on", "secret", ["bob/b"], False),
    ]:
        await ada.post(f"{w.here}/send", reply=original["id"], private=private, body=body)
        sent = await last(w.b)
        assert (sent["visibility"], sent["to"], "replyTo" in sent) == ("dm", to, threaded)
    await w.b("leave")
    assert (await ada.post(f"{w.here}/send", reply=to_me["id"], body="secret")).status == 400
    assert await w.c.bodies("history") == ["Here.", "hello"]


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
async def test_a_double_submit_sends_once_and_an_edited_one_is_not_lost(w):
    ada = await w.person("ada")
    drafts = [{"draft": "1", "body": "One"}] * 4
    answers = await asyncio.gather(*(ada.post(f"{w.here}/send", **each) for each in drafts))
    assert {each.status for each in answers} == {303}
    await ada.post(f"{w.here}/send", draft="1", body="Edited")
    await ada.post(f"{w.here}/send", draft="2", body="One")
    assert await w.b.bodies("history") == ["One", "Edited", "One"]


async def test_paging_and_search_reach_every_message_and_a_watched_page_has_no_gap(site):
    w = await site(send_bucket_size=1000)
    ada, sent = await w.person("ada"), [f"note {n}" for n in range(70)]
    for body in sent:
        await w.b.send([], body)
    for query in ("", "?q=note"):
        path, seen = w.here + query, []
        while path:
            page = await ada.request("GET", path)
            seen, path = bodies(page) + seen, link(page, "(Earlier|Search further)")
        assert [each for each in seen if each.startswith("note")] == sent
    page = await ada.get(w.here, oldest=9)
    assert bodies(page) == sent[5:] and link(page, "Earlier").endswith("before=9")
    assert "Nothing found" in (await ada.get(w.here, q="absent")).text


async def test_a_search_stops_after_fifty_requests_and_offers_to_go_on(w, monkeypatch):
    asked, operate = [], w.hub.operate

    async def finding_nothing(device, name, *rest, **options):
        if name != "search":
            return await operate(device, name, *rest, **options)
        asked.append(name)
        return {"messages": [], "nextBefore": 7}

    ada = await w.person("ada")
    monkeypatch.setattr(w.hub, "operate", finding_nothing)
    page = await ada.get(w.here, q="rare")
    assert len(asked) == 50 and link(page, "Search further").endswith("before=7")


async def test_a_thread_is_whole_from_any_of_its_messages_and_shows_each_recipients_state(w):
    root = await w.a.send([w.b, w.c], "root")
    await w.a.send([], "aside")
    reply = await w.b.send([], "reply", replyTo=root["id"])
    leaf = await w.a.send([], "leaf", replyTo=reply["id"])
    page = await (await w.person("ada")).get(f"{w.here}/threads/{leaf['id']}")
    assert bodies(page) == ["root", "reply", "leaf"]
    assert "bob/b replied" in page.text and "cyd/c unread" in page.text


async def test_only_mail_that_a_page_shows_is_marked_read(w):
    ada = await w.person("ada")
    await ada.post(f"{w.here}/send", body="Here.")
    first, second = await w.b.send(["ada/person"]), await w.b.send(["ada/person"], dm=True)
    await w.b.send(["ada/person"])
    page = await ada.get(w.here, view="room")
    assert f'name="shown" value="{first["seq"]}"' in page.html
    await ada.post(f"{w.here}/read", shown=f"{first['seq']} {second['seq'] + 1}")
    states = re.findall("ada/person (read|unread)", (await ada.get(w.here)).text)
    assert states == ["read", "unread", "unread"]
    assert f'id="{second["id"]}"' in (await ada.request("GET", link(page, "Show unread"))).html


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
async def test_a_watcher_hears_changes_and_is_closed_when_its_right_ends(w, heard):
    ada, bob, cyd = [await w.person(handle) for handle in ("ada", "bob", "cyd")]
    sockets = [await each.watch(w.here) for each in (ada, bob, cyd)]

    async def closed(socket):
        while (frame := await heard(socket)) == "changed":
            pass
        return frame == aiohttp.WSCloseCode.POLICY_VIOLATION

    assert await heard(sockets[0]) == "changed"
    await w.b.send([])
    assert await heard(sockets[0]) == "changed"
    await ada.post(f"{w.here}/ban", handle="bob")
    assert await closed(sockets[1]) and "Lift ban" in (await ada.get(f"{w.here}/settings")).text
    assert "banned" in (await bob.post("/rooms/join", code=w.room["code"])).text
    await cyd.post("/logout")
    assert await closed(sockets[2])
    await ada.post(f"{w.here}/delete", sure="on")
    assert await closed(sockets[0])


async def test_an_accounts_socket_hears_of_its_own_rooms_and_devices_only(w, heard):
    bob = await w.person("bob")
    socket = await bob.watch("")
    assert await heard(socket) == "changed"
    other = await w.ada.new_room()
    await w.hub.token("ada")
    await w.b("read", upTo=(await w.a.send([w.b]))["seq"])
    await socket.send_str("ping")
    assert await heard(socket) == "pong"
    for change in (
        w.bob.new_room,
        lambda: w.bob.join(other),
        lambda: w.ada("update_room", room=other["id"], name="Renamed"),
        lambda: w.ada("delete_room", room=other["id"]),
        lambda: w.b("leave"),
        lambda: w.hub.token("bob"),
        lambda: w.bob("logout"),
    ):
        await change()
        assert await heard(socket) == "changed"
    await bob.post("/logout")
    assert await heard(socket) == aiohttp.WSCloseCode.POLICY_VIOLATION


async def test_fetching_a_page_does_not_make_it_fetch_again(w, heard):
    ada = await w.person("ada")
    await ada.post(f"{w.here}/send", body="Here.")
    socket = await ada.watch(w.here)
    assert await heard(socket) == "changed"
    await ada.get(w.here)
    await w.hub.sweep()  # which saves who has been active
    await socket.send_str("ping")
    assert await heard(socket) == "pong"


async def test_only_the_owner_sees_the_code(w):
    ada, bob = await w.person("ada"), await w.person("bob")
    assert w.room["code"] in (await ada.get(f"{w.here}/settings")).text
    for path in ("/rooms", w.here, f"{w.here}/settings"):
        assert w.room["code"] not in (await bob.get(path)).html
    assert (await bob.post(f"{w.here}/remove", member="bob/b")).to.startswith("/rooms?")


@pytest.mark.parametrize("backend", ["postgres"])
async def test_any_node_serves_a_session_and_tells_its_pages(w, db, heard):
    ada = await w.person("ada")
    async with serve(db) as other:
        there = ada.having(Origin=other.url)
        there.url = other.url
        socket = await there.watch(w.here)
        assert await heard(socket) == "changed"
        await w.b.send([], "From the first node.")
        assert await heard(socket) == "changed"
        assert "From the first node." in (await there.get(w.here)).text
        await ada.post("/logout")
        while (frame := await heard(socket)) == "changed":
            pass
        assert frame == aiohttp.WSCloseCode.POLICY_VIOLATION and not await there.is_signed_in()
