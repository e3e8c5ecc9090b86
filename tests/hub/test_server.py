"""The Hub as a process and a file: its commands, crashes and a full disk."""

import asyncio
import contextlib
import random
import re
import resource
import signal
import sqlite3
from pathlib import Path

import aiohttp
import psutil
import pytest

from pillion import UsageError
from pillion.hub import Settings, schema, serve


@pytest.fixture
def served(command):
    async def served(**variables):
        process = await command("--port", 0, PILLION_HUB_SEND_BUCKET_SIZE="1000000", **variables)
        url = (await process.stdout.readline()).decode()
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+\n", url), await process.stderr.read()
        return process, url.strip()

    return served


@pytest.fixture
async def ada(served, admin, session, strict):
    """An account on a Hub in a process of its own, which starts while the token is made."""
    (process, url), token = await asyncio.gather(served(), admin("token", "ada"))
    account = strict.Caller(session, url, {"Authorization": f"Bearer {token.strip()}"})
    account.process = process
    return account


async def everything(member):
    messages, page = [], {"nextBefore": 2**50}
    while page["nextBefore"]:
        page = await member("history", before=page["nextBefore"])
        messages[:0] = page["messages"]
    return [each for each in messages if each["kind"] == "text"]


async def test_twenty_senders_at_once_are_stored_once_in_one_order(w):
    senders = [await w.ada.join(w.room) for _ in range(20)]
    sent = await asyncio.gather(*(each.send([w.b, w.c]) for each in senders * 5))
    order = [(each["seq"], each["id"]) for each in await everything(w.b)]
    assert order == sorted((each["seq"], each["id"]) for each in sent)
    assert [seq for seq, _ in order] == list(range(24, 124))


async def test_a_write_that_fails_half_way_is_undone_and_spoils_no_other_in_its_commit(w):
    async def job(tx, number):
        await tx.write("INSERT INTO bans VALUES ('room', ?1)", number)
        return 1 / (number % 3)

    writes = [w.hub.store.write(lambda tx, n=n: job(tx, n)) for n in range(1, 8)]
    outcomes = await asyncio.gather(*writes, return_exceptions=True)
    assert [n for n, each in enumerate(outcomes, 1) if isinstance(each, Exception)] == [3, 6]
    assert [row[0] for row in await w.sql("SELECT account FROM bans")] == list("12457")


async def test_killing_the_hub_under_load_loses_and_repeats_nothing(ada, served, eventually):
    room, rng, accepted = await ada.new_room(), random.Random(1), {}
    reader, *senders = [await ada.join(room) for _ in range(21)]
    process, cut, stopping = ada.process, set(), False

    async def keep_sending(sender):
        draft = sender.draft([reader])
        while not stopping or draft["id"] in cut:
            try:
                accepted[draft["id"]] = (await sender("send", **draft))["seq"]
                draft = sender.draft([reader])
            except aiohttp.ClientError:
                cut.add(draft["id"])
                await asyncio.sleep(0.05)

    sending = asyncio.gather(*map(keep_sending, senders))
    for _ in range(4):
        goal = len(accepted) + rng.randint(100, 400)
        await eventually(lambda goal=goal: asyncio.sleep(0, len(accepted) >= goal))
        process.kill()
        await process.wait()
        process, url = await served()
        for member in (reader, *senders):
            member.url = url
    stopping = True
    await sending
    stored = await everything(reader)
    assert len(cut) >= 20 and len(stored) == len(accepted)
    assert {each["id"]: each["seq"] for each in stored} == accepted
    assert (await reader("inbox"))["remaining"]["unread"] == len(accepted) - 20


async def test_a_full_disk_refuses_sends_and_keeps_serving_reads(ada, db, strict):
    room = await ada.new_room()
    a, b = await ada.join(room, "a"), await ada.join(room, "b")
    link, accepted = await b.link(), []
    hub, unlimited = psutil.Process(ada.process.pid), resource.RLIM_INFINITY
    hub.rlimit(resource.RLIMIT_FSIZE, (Path(f"{db}-wal").stat().st_size + 300_000, unlimited))
    with pytest.raises(strict.Refused, match=r"unavailable.*disk.*full"):
        for _ in range(100):
            accepted.append((await a("send", **(draft := a.draft([b], "x" * 60_000))))["id"])
    assert accepted and [each["id"] for each in (await b("inbox"))["messages"]] == accepted
    assert (await link.heard())[-1]["unread"] == len(accepted)

    hub.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
    await a("send", **draft)
    assert [each["id"] for each in await everything(b)] == [*accepted, draft["id"]]


async def test_sigterm_closes_links_for_a_reconnect_and_exits_cleanly(ada, session):
    link = await (await ada.join(await ada.new_room())).link()
    async with session.get(f"{ada.url}/health") as health:
        assert (await health.json())["ok"] is True
    ada.process.send_signal(signal.SIGTERM)
    assert await link.next() == 1001
    assert (await ada.process.communicate(), ada.process.returncode) == ((b"", b""), 0)


async def test_a_second_server_on_a_file_is_refused_by_any_path(w, db, admin):
    (alias := db.with_name("alias.db")).symlink_to(db)
    assert "Another Hub is serving" in await admin("--port", 0, "--db", alias, ok=False)
    assert await w.a.send([w.b])


async def test_admin_commands_work_beside_a_running_hub(w, admin, session):
    login, link = await w.nobody("login_start"), await w.b.link(wakeable=True)
    async with session.get(login["url"]) as page:
        assert "pillion hub approve" in await page.text()
    await admin("approve", login["userCode"], "dee")
    assert (await w.nobody("login_status", deviceCode=login["deviceCode"]))["token"]

    await admin("disable", "bob")
    assert await link.next() == 1008
    assert await w.bob.refused("status") == "not_logged_in"
    listed, refusal = await asyncio.gather(admin("accounts"), admin("token", "bob", ok=False))
    assert re.search(r"bob +disabled\ncyd +devices: 1\ndee +devices: 1", listed)
    assert "pillion hub enable bob" in refusal
    await admin("enable", "bob")
    assert await w.bob.refused("status") == "not_logged_in"
    assert await (await w.account("bob"))("status")


async def test_a_mistake_at_the_shell_gets_one_line(admin, db):
    assert "no Hub's database" in await admin("accounts", ok=False)
    assert not db.exists()
    (notes := db.with_name("notes.txt")).write_text("Not a database. " * 100)
    errors = await asyncio.gather(
        admin("token", "admin", ok=False),
        admin("--port", 0, ok=False, PILLION_HUB_RETENTION_DAYS="soon"),
        admin("token", "ada", "--db", notes, ok=False),
    )
    for error, cause in zip(errors, ["reserved", "RETENTION_DAYS", "not a database"], strict=True):
        assert cause in error


async def test_a_port_in_use_is_named(w, tmp_path):
    with pytest.raises(UsageError, match="already in use"):
        async with serve(tmp_path / "other.db", port=int(w.hub.url.rpartition(":")[2])):
            pass


async def test_the_file_is_private_synced_and_holds_no_secret(w, db):
    login = await w.nobody("login_start")
    files = [db, Path(f"{db}-wal")]
    stored = b"".join(file.read_bytes() for file in files)
    assert b"I am a." in stored
    for secret in (w.ada.headers["Authorization"].split()[1], login["deviceCode"]):
        assert secret.encode() not in stored
    assert [file.stat().st_mode & 0o777 for file in files] == [0o600, 0o600]
    assert (await w.sql("PRAGMA synchronous"))[0][0] == 2


async def test_migrations_run_once_whole_and_never_backwards(db):
    async with serve(db) as hub:
        await hub.token("ada")
    schema.MIGRATIONS.append("ALTER TABLE accounts ADD email TEXT; nonsense")
    try:
        with pytest.raises(Exception, match="syntax error"):
            async with serve(db):
                pass
        schema.MIGRATIONS[-1] = "ALTER TABLE accounts ADD email TEXT"
        for _ in range(2):
            async with serve(db) as hub:
                rows = await hub.store.read(lambda tx: tx.all("SELECT handle, email FROM accounts"))
                assert list(map(tuple, rows)) == [("ada", None)]
    finally:
        schema.MIGRATIONS.pop()
    with pytest.raises(UsageError, match="newer Pillion"):
        async with serve(db):
            pass


async def test_another_programs_database_is_left_alone(db):
    with contextlib.closing(sqlite3.connect(db)) as other:
        other.execute("CREATE TABLE recipes (name)")
    before = db.read_bytes()
    with pytest.raises(UsageError, match="another program"):
        async with serve(db):
            pass
    assert db.read_bytes() == before


def test_settings_come_from_the_environment(monkeypatch, caplog):
    for name, value in {"RETENTION_DAYS": " Unlimited", "ADDITIONS": "off", "BUCKET": "1"}.items():
        monkeypatch.setenv(f"PILLION_HUB_{name}", value)
    assert Settings.from_env() == Settings(retention_days=None, additions=False)
    assert "PILLION_HUB_BUCKET is not a Hub setting" in caplog.text
