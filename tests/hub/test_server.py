"""The Hub as a process and a file: its commands, crashes and a full disk."""

import asyncio
import contextlib
import random
import re
import resource
import sqlite3
from pathlib import Path

import aiohttp
import psutil
import pytest

from pillion import UsageError
from pillion.hub import Settings, schema, serve

on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])


async def test_twenty_senders_at_once_are_stored_once_in_one_order(w):
    senders = [await w.ada.join(w.room) for _ in range(20)]
    sent = await asyncio.gather(*(each.send([w.b, w.c]) for each in senders * 5))
    order = [(each["seq"], each["id"]) for each in await w.b.everything()]
    assert order == sorted((each["seq"], each["id"]) for each in sent)
    assert [seq for seq, _ in order] == list(range(24, 124))


async def test_a_write_that_fails_half_way_is_undone_and_spoils_no_other_in_its_commit(w):
    async def job(tx, number):
        await tx.write("INSERT INTO bans VALUES ('room', ?1)", str(number))
        return 1 / (number % 3)

    writes = [w.hub.store.write(lambda tx, n=n: job(tx, n)) for n in range(1, 8)]
    outcomes = await asyncio.gather(*writes, return_exceptions=True)
    assert [n for n, each in enumerate(outcomes, 1) if isinstance(each, Exception)] == [3, 6]
    assert [row[0] for row in await w.sql("SELECT account FROM bans ORDER BY account")] == list(
        "12457"
    )


async def test_two_members_that_race_for_one_id_spoil_no_other_send(w, strict):
    clash = w.a.draft([w.c], "clash")
    sends = [w.a("send", **clash), w.b("send", **clash), w.c.send([w.a]), w.a("send", **clash)]
    a, b, bystander, again = await asyncio.gather(*sends, return_exceptions=True)
    [refusal] = [each for each in (a, b) if isinstance(each, strict.Refused)]
    assert refusal.code == "invalid_input" and isinstance(again, type(a)) and bystander["seq"]
    assert await w.c.bodies("inbox") == ["clash"]


async def test_sends_that_share_a_commit_each_get_their_own_answer(start, strict):
    w = await start(send_bucket_size=4, send_refill_per_minute=0)
    question = await w.c.send([w.a, w.b], "question", dm=True)
    outcomes = await asyncio.gather(
        *(w.a.send([w.b], "repeated") for _ in range(5)),
        w.b.send([], "reply", replyTo=question["id"]),
        w.b.send("@room", "to all", meta={"wake": "no"}),
        w.c.send(["bob/nobody"]),
        w.c.having(authorization="Bearer wrong").send([w.a]),
        w.c("send", **w.c.draft([]) | {"id": question["id"]}),
        return_exceptions=True,
    )
    refused = [each.code for each in outcomes if isinstance(each, strict.Refused)]
    assert refused == ["rate_limited", "no_such_member", "not_logged_in"]
    assert outcomes[-1]["seq"] == question["seq"]
    assert await w.b.bodies("inbox") == ["question", *["repeated"] * 4]
    assert sorted(await w.c.bodies("inbox")) == ["reply", "to all"]
    notice = await (await w.a.link()).next()
    assert (notice["unread"], notice["wakeUpTo"]) == (3, outcomes[5]["seq"])


async def test_a_follower_that_raises_keeps_nobody_from_being_woken(w, caplog):
    link = await w.b.link()
    with caplog.at_level("CRITICAL", "pillion.hub"), w.hub.follow(lambda event: 1 / 0):
        for unread in (1, 2):
            await w.a.send([w.c, w.b])
            assert (await link.next())["unread"] == unread


@on_sqlite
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
    for _ in range(2):
        goal = len(accepted) + rng.randint(50, 150)
        await eventually(lambda goal=goal: asyncio.sleep(0, len(accepted) >= goal))
        process.kill()
        await process.wait()
        process, url = await served()
        for member in (reader, *senders):
            member.url = url
    stopping = True
    await sending
    stored = await reader.everything()
    assert len(cut) >= 20 and len(stored) == len(accepted)
    assert {each["id"]: each["seq"] for each in stored} == accepted
    assert (await reader("inbox"))["remaining"]["unread"] == len(accepted) - 20


@on_sqlite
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
    assert [each["id"] for each in await b.everything()] == [*accepted, draft["id"]]


@on_sqlite
async def test_a_second_server_on_a_file_is_refused_by_any_path_in_one_line(w, db, command):
    (alias := db.with_name("alias.db")).symlink_to(db)
    process = await command("--port", 0, "--db", alias)
    out, err = await process.communicate()
    assert (out, process.returncode) == (b"", 1)
    assert re.fullmatch(b"pillion: Another Hub is serving .*\n", err)
    assert await w.a.send([w.b])


async def test_admin_commands_work_beside_a_running_hub(w, admin):
    login, link = await w.nobody("login_start"), await w.b.link(wakeable=True)
    await admin("approve", login["userCode"], "dee")
    assert (await w.nobody("login_status", deviceCode=login["deviceCode"]))["token"]

    await admin("disable", "bob")
    assert await link.next() == 1008
    assert await w.bob.refused("status") == "not_logged_in"
    listed, refusal = await admin("accounts"), await admin("token", "bob", ok=False)
    assert re.search(r"bob +disabled\ncyd +devices: 1\ndee +devices: 1", listed)
    assert "pillion hub enable bob" in refusal
    await admin("enable", "bob")
    assert await w.bob.refused("status") == "not_logged_in"
    assert await (await w.account("bob"))("status")


@on_sqlite
async def test_a_mistake_at_the_shell_is_named(admin, db):
    assert "no Hub's database" in await admin("accounts", ok=False)
    assert not db.exists()
    (notes := db.with_name("notes.txt")).write_text("Not a database. " * 100)
    assert "reserved" in await admin("token", "admin", ok=False)
    assert "UTF-8" in await admin("token", "ada", "--label", "\udcff", ok=False)
    assert "not a database" in await admin("token", "ada", "--db", notes, ok=False)


@on_sqlite
async def test_a_port_in_use_or_a_host_that_is_none_is_named(w, tmp_path):
    port = int(w.hub.url.rpartition(":")[2])
    for host, cause in (("127.0.0.1", "in use"), ("", "empty"), ("\udcff", "no such address")):
        with pytest.raises(UsageError, match=cause):
            async with serve(tmp_path / "other.db", host=host, port=port):
                pass


@on_sqlite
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


@on_sqlite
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
    monkeypatch.setenv("PILLION_HUB_RETENTION_DAYS", "soon")
    with pytest.raises(UsageError, match="PILLION_HUB_RETENTION_DAYS"):
        Settings.from_env()
