"""The private Hub that starts when no other is named."""

import asyncio
import json
import os
import signal
import sys

import psutil
import pytest

from pillion import Failure
from pillion.rooms import Client, Connected, Unread, link
from pillion.rooms.local import LocalHub

FIRST_USE = """if True:
    import asyncio, sys
    from pillion.rooms import Client
    async def main():
        async with Client() as client:
            await client.new_room("Room")
            print((await client.account()).id, flush=True)
    asyncio.run(main())
    sys.stdin.read()
"""


@pytest.fixture
def local():
    hub = LocalHub()
    yield hub
    hub.stop()


def first_use(stdin=asyncio.subprocess.DEVNULL):
    pipe = asyncio.subprocess.PIPE
    return asyncio.create_subprocess_exec(
        sys.executable, "-c", FIRST_USE, stdin=stdin, stdout=pipe, stderr=pipe, process_group=0
    )


def note(local):
    return json.loads((local.directory / "local.json").read_text())


async def gone(local):
    async with asyncio.timeout(30):
        while local.pid:
            await asyncio.sleep(0.02)


async def test_many_first_uses_at_once_share_one_hub_that_holds_none_of_their_pipes(local):
    users = [await first_use() for _ in range(3)]
    outputs = await asyncio.gather(*(user.communicate() for user in users))
    async with Client() as client:
        status = await client.status()
    assert set(outputs) == {(f"{status.account.id}\n".encode(), b"")}
    assert len(status.rooms) == 3


async def test_it_outlives_the_process_tree_and_group_that_started_it(local):
    user = await first_use(stdin=asyncio.subprocess.PIPE)
    assert await user.stdout.readline()
    pid = local.pid
    assert psutil.Process(user.pid).children(recursive=True) == []
    os.killpg(user.pid, signal.SIGKILL)
    await user.wait()
    async with Client() as client:
        assert (await client.status()).rooms and local.pid == pid


async def test_only_the_owners_file_signs_in_whatever_is_set_for_a_teams_hub(local, monkeypatch):
    monkeypatch.setenv("PILLION_HUB_OIDC_ISSUER", "http://127.0.0.1:9")
    monkeypatch.setenv("PILLION_HUB_URL", "http://127.0.0.1:9")
    await local.address()
    assert not [name for name in psutil.Process(local.pid).environ() if "PILLION_HUB" in name]
    modes = [path.stat().st_mode & 0o777 for path in local.directory.glob("local.[jd]*")]
    assert set(modes) == {0o600} and local.directory.stat().st_mode & 0o777 == 0o700
    assert local.stop() and not local.stop()


async def test_a_reconnect_starts_it_again_with_its_mail_and_a_new_token(local, monkeypatch):
    monkeypatch.setattr(link, "RECONNECT_DELAYS", (0.02,))
    async with Client() as client:
        code, me = (await client.new_room("Room")).code, client.conversation("me")
        address, first = (await me.join(code, intro="Hi.")).member, note(local)
        async with client.visit(code, name="ci", intro="Hi.") as ci:
            await ci.send(address, "Kept.")
        async with me.link(wakeable=True) as stream:
            assert await anext(stream) == Connected()
            os.kill(killed := local.pid, signal.SIGKILL)
            async for frame in stream:
                if isinstance(frame, Unread) and local.pid not in (None, killed):
                    break
        assert [each.body for each in (await me.inbox()).messages] == ["Kept."]
    async with Client(note(local)["url"], token=first["token"]) as stale:
        assert await stale.account() is None


async def test_it_exits_when_idle_but_not_while_a_link_is_open(local, monkeypatch):
    monkeypatch.setattr(link, "RECONNECT_DELAYS", (0.02,))
    async with Client() as client:
        await (me := client.conversation()).join((await client.new_room("Room")).code, intro="Hi.")
        local.stop()  # only a link keeps trying, should a Hub go idle before it is found
        monkeypatch.setenv("PILLION_HUB_IDLE_SECONDS", "0.5")
        async with me.link(wakeable=True) as stream:
            while await anext(stream) != Connected():
                pass
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(stream), 1.2)
    await gone(local)
    assert not (local.directory / "local.json").exists()


def test_a_note_that_names_another_process_is_not_believed(local):
    local.directory.mkdir(parents=True)
    stale = {"url": "", "token": "t", "pid": os.getpid(), "run": "earlier"}
    (local.directory / "local.json").write_text(json.dumps(stale))
    assert local.pid is None and not local.stop()


async def test_a_hub_that_cannot_start_says_why(local, monkeypatch):
    monkeypatch.setenv("PILLION_HUB_BODY_BYTES", "lots")
    with pytest.raises(Failure, match="did not start: PILLION_HUB_BODY_BYTES"):
        await Client().status()
