"""Health, metrics, logs, draining, backups and moving."""

import asyncio
import shutil
import signal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from pillion import UsageError
from pillion.hub import Settings, serve, transfer
from pillion.hub.database import open_store
from pillion.hub.web import passes
from pillion.hub.web import schema as website

on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])


@pytest.fixture(params=["sqlite", "postgres"])
def empty(request, tmp_path, closing):
    """Makes another database, of each kind."""
    names = iter(range(9))
    if request.param == "sqlite":
        return lambda: tmp_path / f"restored{next(names)}.db"
    return lambda: closing(request.getfixturevalue("postgres").database())


async def contents(db):
    async with open_store(db) as store:
        return {(chunk.table, row) async for chunk in store.dump() for row in chunk.rows}


@on_sqlite
async def test_metrics_count_operations_and_hold_nothing_that_a_caller_wrote(w, session):
    await w.b.link(wakeable=False, reason="private reason")
    await w.a.send([w.b], "private body")
    assert await w.a.cannot_send(["bob/private"]) == "no_such_member"
    assert await w.a.refused("private_operation") == "invalid_input"
    page = await (await session.get(f"{w.hub.url}/metrics")).text()
    assert not any(word in page for word in ("private", "bob", w.room["id"]))
    samples = {
        (sample.name.removeprefix("pillion_hub_"), *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
    }
    assert samples["operations_total", "ok", "send"] == 1
    assert samples["operations_total", "no_such_member", "send"] == 1
    assert samples["operation_seconds_count", "send"] == 2
    assert samples["links",] == samples["ready",] == 1


async def test_a_draining_hub_is_unready_but_serves(db, session, strict):
    started = asyncio.Future()

    async def start_and_stop():
        async with serve(db, Settings(drain_seconds=3600)) as hub:
            started.set_result((hub.url, await hub.token("ada")))

    draining = asyncio.create_task(start_and_stop())
    url, token = await started
    assert (await session.get(f"{url}/ready")).status == 503
    assert (await (await session.get(f"{url}/health")).json())["ok"] is True
    assert await strict.Caller(session, url, {"Authorization": f"Bearer {token}"}).new_room()
    draining.cancel()
    await asyncio.wait([draining])


@on_sqlite
async def test_a_link_leads_to_the_hub_which_ends_quietly_on_sigterm(ada, admin):
    assert (await admin("link", "ada")).startswith(f"{ada.url}/welcome#")
    link = await (await ada.join(await ada.new_room())).link()
    await link.heard()
    ada.process.send_signal(signal.SIGTERM)
    assert await link.next() == 1001
    out, err = await ada.process.communicate()
    assert (out, ada.process.returncode) == (b"", 0)
    assert [line.split(b" at ")[0] for line in err.splitlines()] == [b"Set up this Hub"]


@on_sqlite
async def test_a_malformed_request_does_not_put_its_token_in_the_log(w, caplog):
    caplog.set_level("DEBUG")
    reader, writer = await asyncio.open_connection("127.0.0.1", w.hub.url.rpartition(":")[2])
    writer.write(b"POST /v1/status HTTP/1.1\r\nAuthorization: Bearer pht_hidden\x01\r\n\r\n")
    assert b" 400 " in await reader.readline()
    writer.close()
    assert "pht_hidden" not in caplog.text


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://pillion:hunter2@/absent?host={}", 'database "absent" does not exist'),
        ("postgresql://pillion@/x?host={}/absent&password=hunter2", "No such file"),
        ("postgresql://pillion:hunter2/x@/x?host={}", "Percent-encode"),
        ("mysql://pillion:hunter2@/x", "postgresql:// URL"),
        ("dbname=x password=hunter2", "postgresql:// URL"),
    ],
)
async def test_a_bad_database_is_named_without_its_password(postgres, url, cause):
    with pytest.raises(UsageError, match=cause) as refusal:
        async with open_store(url.format(postgres.directory)):
            pass
    assert "hunter2" not in str(refusal.value) and refusal.value.__cause__ is None


async def test_a_backup_under_load_restores_whole_and_reuses_no_seq(
    start, node, db, empty, tmp_path
):
    w, file = await start(send_bucket_size=10**6), tmp_path / "backup.db"
    before = await w.a.send([w.b], "with a \0 in it")
    copying = asyncio.create_task(asyncio.to_thread(asyncio.run, transfer.backup(db, file)))
    while not copying.done():
        await w.a.send([w.b])
    await copying
    newest = (await w.a.send([w.b]))["seq"]
    assert file.stat().st_mode & 0o777 == 0o600

    for _ in range(2):
        await transfer.restore(file, target := empty())
        url = (await node(target)).url
        kept = await w.b.at(url).everything()
        assert (kept[0]["id"], kept[0]["body"]) == (before["id"], "with a \0 in it")
        assert (await (await w.b.at(url).link()).next())["unread"] == len(kept)
        assert newest < (newest := (await w.a.at(url).send([w.b]))["seq"]) < 2**53


@on_sqlite
async def test_a_backup_that_is_served_as_it_is_reuses_no_seq_either(w, node, db, tmp_path):
    await transfer.backup(db, file := tmp_path / "backup.db")
    lost = await w.a.send([w.b])
    hub = await node(shutil.copy(file, tmp_path / "copy.db"))
    assert (await w.a.at(hub.url).send([w.b]))["seq"] > lost["seq"]


@on_sqlite
async def test_the_commands_restore_and_skip_ahead(w, node, admin, postgres, closing, tmp_path):
    await admin("backup", file := tmp_path / "backup.db")
    await admin("restore", file, "--db", url := closing(postgres.database()))
    restored = await w.a.at((await node(url)).url).send([w.b])
    await admin("skip-ahead")
    assert 4 < restored["seq"] < (await w.a.send([w.b]))["seq"]


@on_sqlite
async def test_a_node_that_is_up_during_a_restore_reuses_no_seq(
    w, db, node, postgres, closing, strict, tmp_path
):
    await transfer.backup(db, file := tmp_path / "backup.db")
    lost, sent = await w.a.send([w.b]), None
    sender = w.a.at((await node(url := closing(postgres.database()))).url)
    restoring = asyncio.create_task(transfer.restore(file, url))
    while sent is None:
        finished = restoring.done()
        try:
            sent = await sender.send([w.b])
        except strict.Refused as error:
            assert error.code == "not_logged_in" and not finished
    await restoring
    assert sent["seq"] > lost["seq"]


async def test_no_backup_or_restore_overwrites_anything(w, db, tmp_path):
    await transfer.backup(db, file := tmp_path / "backup.db")
    with pytest.raises(UsageError, match="exists"):
        await transfer.backup(db, file)
    await w.a.send([w.b])
    with pytest.raises(UsageError, match=r"already holds|Another Hub is serving"):
        await transfer.restore(file, db)
    with pytest.raises(UsageError, match="already holds"):
        await transfer.restore(file, shutil.copy(file, tmp_path / "copy.db"))
    with pytest.raises(UsageError, match="not a Hub's backup"):
        await transfer.restore(tmp_path / "absent.db", tmp_path / "new.db")
    assert await w.b.bodies("inbox") == ["hello"]


@on_sqlite
async def test_moving_to_postgres_keeps_every_row_of_every_table(
    admin, db, node, postgres, closing, monkeypatch, session, strict
):
    async with serve(db) as hub:
        ada = strict.Caller(session, hub.url, {"Authorization": f"Bearer {await hub.token('ada')}"})
        room, url = await ada.new_room(), closing(postgres.database())
        a, b = await ada.join(room, "a"), await ada.join(room, "b")
        sent = await a.send([b], "naïve 🙂", meta={"k": "v"})
        assert "Another Hub is serving" in await admin("move", url, ok=False)
        await hub.store.write(passes.for_setup)

    later = "CREATE TABLE later (word TEXT); INSERT INTO later VALUES ('migrated')"
    monkeypatch.setattr(website, "MIGRATIONS", [*website.MIGRATIONS, later])
    async with open_store(db) as store:
        await store.write(lambda tx: tx.write("UPDATE later SET word = 'changed'"))
    before = await contents(db)
    await transfer.move(db, url)
    assert await contents(url) == before and {"passes", "later"} <= {table for table, _ in before}

    hub = await node(url)
    assert (await a.at(hub.url).send([b], "next"))["seq"] == sent["seq"] + 1
    assert await b.at(hub.url).bodies("inbox") == ["naïve 🙂", "next"]
    for mistake in (node(db), transfer.backup(db, db.with_name("stale.db"))):
        with pytest.raises(UsageError, match="has moved"):
            await mistake


@on_sqlite
async def test_commands_refuse_a_file_that_is_absent_or_has_moved(admin, postgres, closing):
    assert "no Hub's database" in await admin("link", "ada", ok=False)
    await admin("token", "ada")
    await admin("move", url := closing(postgres.database()))
    assert "has moved" in await admin("disable", "ada", ok=False)
    assert "ada" in await admin("accounts", "--db", url)
