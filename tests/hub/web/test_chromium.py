"""The website as people use it, in real Chromium."""

import asyncio
import os
import re
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from playwright.async_api import expect

from pillion.rooms.local import LocalHub
from pillion.testing import call

PASSWORD = "correct horse battery"


async def enter(page, handle, button):
    await page.get_by_role("button", name=button).wait_for()
    await page.get_by_label("Handle").fill(handle)
    await page.get_by_label("Password").fill(PASSWORD)
    await page.get_by_role("button", name=button).click()


@pytest.fixture
async def w(site):
    return await site(send_bucket_size=1000)


@pytest.fixture
async def room(w, browser):
    """Ada's page, open on her room."""
    page = await browser()
    await page.goto(w.hub.url + await w.link("ada"))
    await page.get_by_label("Password").fill(PASSWORD)
    await page.keyboard.press("Enter")
    await page.get_by_role("link", name="Release").click()
    await page.wait_for_url("**/rooms/r_*")  # which waits for the composer's script too
    return page


async def test_from_set_up_to_waking_a_real_pi_and_revoking_it(command, browser, pi, tmp_path):
    hub = await command("--port", 0)
    url = (await hub.stdout.readline()).decode().strip()
    boss, page = await browser(), await browser()
    await boss.goto(re.search(r"http\S+#\S+", (await hub.stderr.readline()).decode())[0])
    await enter(boss, "boss", "Create account")
    await boss.get_by_role("link", name="People").click()
    await boss.get_by_role("button", name="Create invitation").click()
    await page.goto(await boss.locator(".copyable code").inner_text())
    await enter(page, "ada", "Create account")
    await page.get_by_role("link", name="ada").click()
    await page.get_by_role("button", name="Sign out").click()

    env = {"TANDRY_HUB": url, "TANDRY_HOME": str(tmp_path / "tandry")}
    agent = await asyncio.to_thread(pi, "rooms", env=env)
    asked = (await asyncio.to_thread(agent.call, "tandry_login")).text
    login, code = re.search(r"http\S+user_code=(\w{4}-\w{4})", asked).group(0, 1)
    await page.goto(login)
    await enter(page, "ada", "Sign in")
    await expect(page.locator(".big-code")).to_have_text(code)
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator("#devices")).to_contain_text("Tandry on")  # once it has polled
    await page.get_by_role("link", name="Rooms").click()
    await page.get_by_label("Name").fill("Shop")
    await page.get_by_role("button", name="Create room").click()
    room_code = (await page.locator(".copyable code").inner_text()).split()[1]
    await asyncio.to_thread(agent.wait_for, (tmp_path / "tandry" / "credentials.json").exists)
    await asyncio.to_thread(agent.call, "tandry_join", room=room_code, intro="Hi.", name="api")
    member = page.locator("#members li", has_text="ada/api")
    await expect(member).to_contain_text("online")

    answer = call("tandry_send", to=["ada/person"], body="It is **8080**.")
    agent.model.add(call("tandry_inbox"), answer, "Done.")
    await page.get_by_label("Message", exact=True).press_sequentially("@ap\nWhich port?\n")
    await expect(page.locator(".message strong")).to_have_text("8080")
    assert "@ada/api Which port?" in str(agent.model.requests[-1])
    await expect(page.locator(".receipts")).to_have_text(["ada/api read", "ada/person read"])

    account = await page.context.new_page()
    await account.goto(f"{url}/account")
    await account.get_by_role("button", name="Revoke Tandry on").click()
    await page.bring_to_front()
    await expect(member).to_contain_text("offline")
    assert "not_logged_in" in (await asyncio.to_thread(agent.call, "tandry_members")).text
    hub.terminate()
    assert (await hub.communicate())[1] == b""


async def test_a_rooms_page_is_live_and_its_composer_is_safe(w, room):
    home = room.url
    await the_composer_keeps_a_reply_private_and_resends_a_lost_answer_once(w, room)
    await the_page_catches_up_after_a_dropped_socket(w, room, home)


async def the_page_catches_up_after_a_dropped_socket(w, room, home):
    sockets, up = [], asyncio.Event()

    async def relay(socket):
        if up.is_set():
            sockets.append(socket)
            socket.connect_to_server()
        else:
            await socket.close()

    up.set()
    await room.route_web_socket(re.compile("/live"), relay)
    await room.goto(home)
    composer = room.get_by_label("Message", exact=True)
    await composer.fill("half a thought")
    first = await w.b.send([w.c], "<img src=x onerror=alert(1)> first")
    await expect(room.locator(".receipts").last).to_have_text("cyd/c unread")
    await w.c("read", upTo=first["seq"])
    await expect(room.locator(".receipts").last).to_have_text("cyd/c read")

    up.clear()
    await sockets[-1].close(code=1001)
    await expect(room.get_by_text("Reconnecting")).to_be_visible()
    for number in range(40):
        await w.c.send([], f"missed {number}")
    await w.b("delete_message", id=first["id"])
    up.set()
    missed = [f"missed {number}" for number in range(40)]
    await expect(room.locator(".body", has_text="missed")).to_have_text(missed)
    await expect(room.get_by_text("This message was deleted.")).to_have_count(1)
    await expect(room.get_by_text("missed 39")).to_be_in_viewport()
    await expect(room.get_by_text("Reconnecting")).to_be_hidden()
    await expect(composer).to_have_value("half a thought")
    await expect(composer).to_be_focused()

    # Past 300, the oldest go. None of this makes the page fetch itself.
    async with room.expect_response(re.compile("oldest=")):
        await room.goto(home)
    fetched = []
    room.on("request", lambda request: fetched.append(request.url))
    for _ in range(2):
        await asyncio.gather(*(w.a.send([], "extra") for _ in range(135)))
        last = await w.a.send([], "last")
        await expect(room.locator(f"#{last['id']}")).to_be_in_viewport()
    await expect(room.locator(".message")).to_have_count(300)
    assert fetched == []
    oldest = await room.locator(".message").first.get_attribute("data-seq")
    await room.get_by_text("Earlier messages").click()
    await room.wait_for_url(re.compile(f"before={oldest}$"))


async def the_composer_keeps_a_reply_private_and_resends_a_lost_answer_once(w, room):
    composer = room.get_by_label("Message", exact=True)
    await w.b.send([w.a], "Psst", dm=True)
    await room.locator(".message", has_text="Psst").get_by_text("Reply").click()
    await expect(room.get_by_label("Private")).to_be_disabled()
    await expect(room.locator("#audience")).to_have_text("Only to ada/a, bob/b.")

    async def lose_the_answer(route):
        await route.fetch()
        await route.abort()

    await room.route("**/send", lose_the_answer, times=1)
    await composer.press_sequentially("Quite\n")
    await expect(room.get_by_role("alert")).to_contain_text("Send it again")
    await composer.press("Enter")
    await expect(composer).to_have_value("")
    assert await w.b.bodies("history") == ["Psst", "Quite"]

    await room.locator(".message", has_text="Psst").get_by_text("Thread").click()
    await room.wait_for_url("**/threads/*")
    for text in ("And", "More"):
        await composer.press_sequentially(f"{text}\n")
        await expect(composer).to_have_value("")
    assert (await w.b.bodies("history"))[2:] == ["And", "More"]
    assert await w.c.bodies("history") == []


async def test_room_open_signs_in_to_the_private_hub_once_and_no_other_port_learns_the_session(
    browser, stack, tmp_path
):
    stack.callback(LocalHub().stop)
    opened = tmp_path / "opened"
    opener = f"{sys.executable} -c \"import sys; open(r'{opened}', 'w').write(sys.argv[1])\" %s"
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "pillion", "room", "open"),
        stdout=asyncio.subprocess.PIPE,
        env=os.environ | {"BROWSER": opener},
    )
    link = (await process.communicate())[0].decode().strip()
    assert link.partition("#")[2] not in opened.read_text()
    assert (LocalHub().directory / "open.html").stat().st_mode & 0o077 == 0
    page, other = await browser(), await browser()
    await page.goto(opened.read_text())
    await expect(page.get_by_text("No rooms yet")).to_be_visible()
    await page.get_by_label("Name").fill("Mine")
    await page.get_by_role("button", name="Create room").click()
    await page.wait_for_url("**/rooms/r_*")
    await page.get_by_label("Message", exact=True).press_sequentially("**Noted**\n")
    await expect(page.locator(".message strong")).to_have_text("Noted")
    await expect(page.locator("#connection")).to_contain_text("run pillion room open")
    room, overheard = page.url, []

    async def neighbour(request):
        overheard.append({"Cookie", "Referer"} & set(request.headers))
        return web.Response(text="Hello", content_type="text/html")

    server = await stack.enter_async_context(RawTestServer(neighbour))
    await page.evaluate("url => location.assign(url)", url := str(server.make_url("/rooms")))
    await page.wait_for_url(url)
    assert overheard[0] == set()
    await page.goto(room)
    await expect(page.locator(".message strong")).to_have_text("Noted")

    await other.goto(link)
    await expect(other.get_by_role("alert")).to_contain_text("has been used")
    await other.get_by_role("link", name="Sign in").click()
    await expect(other.get_by_text("pillion room open")).to_be_visible()

    await page.goto("about:blank")  # or the room's page might navigate as its Hub stops
    await asyncio.to_thread(LocalHub().stop)
    await page.goto(re.sub("http://[^/]+", (await LocalHub().address())[0], room))
    await expect(page.get_by_text("pillion room open")).to_be_visible()
