import asyncio
import re
import subprocess
import sys

import pytest

from pillion.hub import throttle
from pillion.hub.web import passes

# For the tests that between them run each of the website's own queries.
on_both_stores = pytest.mark.parametrize("backend", ["sqlite", "postgres"])


@on_both_stores
async def test_the_set_up_link_makes_one_administrator(w):
    first, second = [await w.hub.store.write(passes.for_setup) for _ in range(2)]
    boss = w.visitor()
    assert "Nobody has set this Hub up" in (await boss.get("/login")).text
    assert "pillion hub link ada --admin" in (await boss.accept(first, "ada")).text
    assert "reserved" in (await boss.accept(first, "admin")).text
    assert "needs 12 to" in (await boss.accept(first, "boss", "short")).text
    assert (await boss.accept(first, " @Boss ")).to == "/rooms"
    assert (await boss.get("/people")).status == 200
    for link in (first, second):
        assert "has been used" in (await w.visitor().accept(link, "late")).text
    assert await w.hub.store.write(passes.for_setup) is None


@on_both_stores
async def test_an_invitation_works_once_even_when_raced(w):
    link = await (await w.person("ada", admin=True)).invite()
    visitors = [w.visitor() for _ in range(4)]
    await asyncio.gather(*(each.accept(link, f"new{n}") for n, each in enumerate(visitors)))
    [winner] = [each for each in visitors if await each.is_signed_in()]
    assert (await winner.get("/people")).status == 403


@on_both_stores
async def test_an_invitation_ends_when_it_expires_or_is_withdrawn_or_its_sender_is_disabled(w):
    ada, bob = await w.person("ada", admin=True), await w.person("bob", admin=True)
    expired = await ada.invite()
    await w.sql("UPDATE passes SET expires_at = 1")
    withdrawn = await ada.invite(note="For Dan")
    await ada.post("/people/withdraw", id=re.search(r"p_\w+", (await ada.get("/people")).html)[0])
    orphaned = await bob.invite()
    await ada.post("/people/disable", handle="bob")
    assert not await bob.is_signed_in() and "disabled" in (await bob.login("bob")).text
    await ada.post("/people/enable", handle="bob")
    for link in (expired, withdrawn, orphaned):
        assert (await w.visitor().accept(link, "dan")).status == 403
    assert not await bob.is_signed_in() and (await bob.login("bob")).to == "/rooms"
    assert "your own" in (await ada.post("/people/disable", handle="ADA")).text


@on_both_stores
async def test_no_secret_is_stored_and_a_session_lapses(w):
    ada = await w.person("ada", admin=True)
    secrets = [w.password, *ada.cookies.values(), (await ada.invite()).partition("#")[2]]
    for table in ("people", "sessions", "passes", "devices"):
        rows = await w.hub.store.read(lambda tx, table=table: tx.all(f"SELECT * FROM {table}"))
        assert rows and not any(each in str(tuple(row)) for row in rows for each in secrets)
    await w.sql("UPDATE devices SET expires_at = 1")
    assert not await ada.is_signed_in()


@on_both_stores
async def test_a_new_password_signs_other_browsers_out_and_leaves_agents_in(w):
    ada, other = await w.person("ada"), w.visitor()
    await other.login("@Ada ")
    assert await other.is_signed_in()
    new = "caf\u00e9 au lait, please"
    assert (await ada.post("/account/password", current="no", password=new)).status == 403
    await ada.post("/account/password", current=w.password, password=new)
    assert await ada.is_signed_in() and not await other.is_signed_in() and await w.ada("status")
    assert (await other.login("ada")).status == 403
    assert (await other.login("ada", new.replace("\u00e9", "e\u0301"))).status == 303
    await w.person("ada")  # by a recovery link
    assert not await ada.is_signed_in()


@pytest.mark.parametrize(("length", "fits"), [(11, False), (12, True), (1024, True), (1025, False)])
async def test_a_password_has_12_to_1024_characters(w, length, fits):
    answer = await w.visitor().accept(await w.link("ada"), password="x" * length)
    assert (answer.status == 303) == fits


async def test_a_form_has_up_to_fifty_fields(w):
    ada = await w.person("ada")
    for extra, status in [(49, 303), (50, 400)]:
        fields = {str(number): "" for number in range(extra)}
        assert (await ada.post(f"{w.here}/send", body="Hi.", **fields)).status == status


async def test_signing_in_again_replaces_this_browsers_session(w):
    ada = await w.person("ada")
    before = ada.having()
    assert (await ada.accept(await w.link("ada"))).to == "/rooms"  # which ends the old one itself
    assert await ada.is_signed_in() and not await before.is_signed_in()
    before = ada.having()
    assert (await ada.accept(await w.link("bob"))).to == "/rooms"
    assert not await before.is_signed_in()


async def test_signing_in_returns_to_a_page_of_this_site_only(w):
    await w.person("ada")
    ada = w.visitor()
    assert (await ada.get("/device", user_code="A")).to == "/login?next=%2Fdevice%3Fuser_code%3DA"
    assert (await ada.login("ada", next="/device?user_code=A")).to == "/device?user_code=A"
    for away in ("//x.invalid", "/\\x.invalid", "/\t/x.invalid", "https://x.invalid", "/\r\nA: b"):
        assert (await ada.get("/login", next=away)).to == "/rooms"


@pytest.mark.parametrize("url", [None, "https://hub.invalid/team"])
async def test_cookies_are_kept_from_scripts_and_other_sites_and_behind_tls_secure(site, url):
    w = await (site(url=url) if url else site())
    answer = await (ada := w.visitor()).accept(await w.link("ada"))
    cookie = answer.headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie
    assert ("Secure" in cookie) == cookie.startswith("__Host-") == bool(url)
    root = "/team" if url else ""
    links = re.findall(r'(?:href|src|action|data-socket)="(/.*?)"', (await ada.get(w.here)).html)
    assert answer.to == f"{root}/rooms" and all(each.startswith(root) for each in links)


@on_both_stores
async def test_guesses_at_a_password_are_throttled_even_when_made_at_once(site):
    w = await site(password_guesses=3)
    await w.person("ada"), await w.person("bob")
    for _ in range(4):
        assert (await w.visitor().login("ada")).status == 303  # right ones do not count
    answers = await asyncio.gather(*(w.visitor().login("ada", f"guess {n}") for n in range(8)))
    assert sorted(each.status for each in answers) == [403] * 3 + [429] * 5
    assert "Try again in 15 minutes" in (await w.visitor().login("ada")).text
    assert (await w.visitor().login("bob")).status == 303
    known, unknown = [await w.visitor().login(handle, "wrong") for handle in ("bob", "zed")]
    assert known.text == unknown.text


async def test_wrong_guesses_count_for_fifteen_minutes(site, monkeypatch):
    visitor = (await site(password_guesses=1)).visitor()
    for ms, status in ((0, 403), (899_999, 429), (900_000, 403)):
        monkeypatch.setattr(throttle, "now", lambda ms=ms: 2**41 + ms)
        assert (await visitor.login("ada")).status == status


async def test_an_address_gets_five_times_the_guesses_and_a_handle_ten_times(site):
    w = await site(url="https://hub.invalid", password_guesses=1)

    async def guess(handle, host):
        guesser = w.visitor().having(**{"X-Forwarded-For": f"192.0.2.{host}"})
        return (await guesser.login(handle)).status

    assert [await guess(f"user{n}", 99) for n in range(6)] == [403] * 5 + [429]
    assert [await guess("ada", n) for n in range(11)] == [403] * 10 + [429]


async def test_a_guesser_cannot_pass_for_many_by_changing_its_address(site):
    w = await site(url="https://hub.invalid", password_guesses=1)
    for hops, status in [
        ("2001:db8::1", 403),
        ("2001:db8::2", 429),
        ("2001:db8:0:1::1", 403),
        ("192.0.2.1", 403),
        ("192.0.2.9, ::ffff:192.0.2.1", 429),
    ]:
        guesser = w.visitor().having(**{"X-Forwarded-For": hops})
        assert (await guesser.login("ada")).status == status, hops


async def test_guesses_at_links_and_codes_are_throttled(site):
    w = await site(password_guesses=2, code_guesses_per_hour=2)
    eve, right = await w.person("eve"), (await w.nobody("login_start"))["userCode"]
    for guess, secret in [
        (lambda text: eve.post("/welcome/open", link=text), await w.link("ada")),
        (lambda text: eve.get("/device", user_code=text), right),
        (lambda text: eve.post("/rooms/join", code=text), w.room["code"]),
    ]:
        statuses = [(await guess(text)).status for text in ("AAAA-AAAA", "BBBB-BBBB", secret)]
        assert statuses[0] == statuses[1] != 429 == statuses[2]
    assert (await eve.post("/device", user_code=right, answer="approve")).status == 429


async def test_one_address_cannot_use_up_everyones_logins(site):
    w = await site(url="https://hub.invalid")
    one, other = (w.nobody.having(x_forwarded_for=f"192.0.2.{n}") for n in (1, 2))
    await asyncio.gather(*(one("login_start") for _ in range(50)))
    assert await one.refused("login_start") == "rate_limited"
    assert await other("login_start")


@on_both_stores
async def test_a_login_is_shown_and_then_approved_or_denied(w):
    ada = await w.person("ada")
    for answer, state in {"approve": "approved", "deny": "denied"}.items():
        login = await w.nobody("login_start")
        poll = {"deviceCode": login["deviceCode"], "label": "<b>laptop</b>"}
        await w.nobody("login_status", **poll)
        page = await ada.get("/device", user_code=login["userCode"].lower())
        assert all(each in page.text for each in (login["userCode"], "<b>laptop</b>", "127.0.0.1"))
        assert (await w.nobody("login_status", **poll))["state"] == "pending"
        await ada.post("/device", user_code=login["userCode"], answer=answer)
        assert (await w.nobody("login_status", **poll))["state"] == state
    assert "Tandry on <b>laptop</b>" in (await ada.get("/account")).text


@on_both_stores
async def test_malformed_requests_get_a_plain_refusal(w):
    ada = await w.person("ada")
    for data in (b"handle=\xff%ff%00&password=%ed%a0%bd", b"a=1&" * 100, b"a=" + b"x" * 300_000):
        for path in ("/login", "/welcome/accept", "/device", "/rooms", f"{w.here}/send"):
            assert 400 <= (await ada.request("POST", path, data=data)).status < 500
    for query in ("before=-1", "before=" + "9" * 30, "oldest=x&view=%00", "q=%ff%00", "reply=x"):
        assert (await ada.request("GET", f"{w.here}?{query}")).status < 500
    assert (await ada.get("/static/..%2Fvisit.py")).status == 404
    assert (await ada.get("/rooms/r_00000000")).status == 404


async def test_a_browser_gets_a_page_for_an_address_that_has_none(w):
    ada = (await w.person("ada")).having(Accept="text/html")
    for path in ("/nowhere", "/rooms/typo", "/people/invite"):
        page = await ada.get(path)
        assert page.status == 404 and "Back to the Hub" in page.text
        assert "Content-Security-Policy" in page.headers


def test_a_hub_starts_without_what_only_pages_need(tmp_path):
    script = f"""if True:
        import asyncio, sys
        from pillion.hub import serve

        async def main():
            async with serve({str(tmp_path / "hub.db")!r}):
                print(sorted({{"jinja2", "markdown_it", "argon2", "authlib"}} & set(sys.modules)))

        asyncio.run(main())
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
