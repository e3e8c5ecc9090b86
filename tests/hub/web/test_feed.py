"""What the newest page of a room is sent between its fetches."""

import asyncio
import re

import aiohttp
import pytest

from pillion.hub.web import feed, live


@pytest.fixture
def follow(heard):
    async def follow(w, handle):
        """`await page(text)` gives the frames up to the one that has it."""
        person = await w.person(handle)
        socket = await person.watch(w.here, follow=1)
        assert await heard(socket) == "changed"

        async def page(text):
            frames = ""
            while text not in frames:
                frames += str(await heard(socket))
            return frames

        page.person = person
        return page

    return follow


def item(html, message):
    return re.findall(rf'<li id="{message["id"]}".*?</article>', html, re.S)[-1]


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
async def test_each_follower_is_sent_what_its_own_fetch_would_show(w, follow):
    pages = [await follow(w, handle) for handle in ("ada", "bob", "cyd")]
    await pages[0].person.post(f"{w.here}/send", body="Here.")
    for page in pages:
        await page("changed")  # a member has joined
    first = await w.b.send(["ada/person", w.c], "A **question**")
    secret = await w.b.send([w.c], "Psst", dm=True)
    answer = await w.c.send([], "Psst yourself", replyTo=secret["id"])
    reply = await w.c.send([], "An answer", replyTo=first["id"])
    thanks = await w.b.send([], "Thanks", replyTo=reply["id"])
    await w.b("read", upTo=thanks["seq"])
    await w.a.send([], "The end")
    for page, private in zip(pages, ([], [secret, answer], [secret, answer]), strict=True):
        sent, fetched = await page("The end"), (await page.person.get(w.here)).html
        assert ("Psst" in sent) == bool(private)
        for message in (first, reply, thanks, *private):
            assert item(sent, message) == item(fetched, message)


async def test_a_follower_is_sent_no_sign_of_a_dm_that_it_may_not_read(w, follow):
    ada, cyd = await follow(w, "ada"), await follow(w, "cyd")
    first = await w.a.send([w.b, w.c], "To both", dm=True)
    await ada("To both")
    await w.b.send([w.c], "Psst", dm=True)
    await cyd("Psst")
    await w.b.send([w.c], "Behind her back", replyTo=first["id"])
    await cyd("Behind her back")
    last = await w.a.send([], "The end")
    assert (await ada("The end")).lstrip().startswith(f'<li id="{last["id"]}"')


async def test_a_follower_is_sent_presence_and_fetches_after_a_deletion(w, follow):
    page = await follow(w, "ada")
    await w.b.link(wakeable=True, busy=True)
    assert "changed" not in await page('id="presence-bob/b"><span class="dot busy">')
    await w.b("delete_message", id=(await w.b.send([]))["id"])
    await page("changed")


@pytest.mark.parametrize("limit", ["MOST_MESSAGES", "MOST_BYTES"])
async def test_past_a_limit_of_one_round_the_page_fetches_itself(w, follow, monkeypatch, limit):
    sent = [await w.a.send([w.b], "x") for _ in range(5)]
    page = await follow(w, "ada")
    monkeypatch.setattr(feed, limit, 2)
    await w.b("read", upTo=sent[1]["seq"])
    assert "changed" not in await page(sent[1]["id"])
    await w.b("read", upTo=sent[4]["seq"])
    assert await page("changed") == "changed"


async def test_a_browser_that_falls_too_far_behind_is_only_told_to_fetch(w, follow, monkeypatch):
    followers, push = [], live.Follower.push
    monkeypatch.setattr(live.Follower, "push", lambda self, parts: followers.append(self))
    page = await follow(w, "ada")
    await w.a.send([])
    while not followers:
        await asyncio.sleep(0.01)
    for behind, frame in ((2**20, "x" * 2**20 + "!"), (2**20 + 1, "changed")):
        push(followers[0], "x" * behind)  # with no pause, in which it could be sent
        push(followers[0], "!")
        assert await page(frame) == frame


async def test_a_follower_whose_right_has_ended_is_sent_nothing_more(w, follow):
    bob, cyd, ada = [await follow(w, handle) for handle in ("bob", "cyd", "ada")]
    closed = str(aiohttp.WSCloseCode.POLICY_VIOLATION.value)
    await asyncio.gather(w.b("leave"), cyd.person.post("/logout"))
    await w.a.send([], "Afterwards")
    assert "Afterwards" not in await bob(closed) + await cyd(closed)
    await ada.person.post(f"{w.here}/delete", sure="on")
    await ada(closed)
