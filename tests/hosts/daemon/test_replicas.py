"""Daemons that share their receipts in PostgreSQL."""

import asyncio
import contextlib
import itertools
import runpy
from pathlib import Path

import pytest

from pillion import Extension, Failure
from pillion.abort import Signal
from pillion.hosts.daemon.daemon import Daemon
from pillion.hosts.daemon.shared_receipts import SharedReceipts
from pillion.operations.remote import connect


@pytest.fixture(scope="module")
def postgres():
    with runpy.run_path(str(Path(__file__).parents[2] / "postgres.py"))["running"]() as server:
        yield server


@pytest.fixture
def db(postgres):
    with postgres.database() as url:
        yield url


@pytest.fixture
async def replica(db, tmp_path_factory):
    """`await replica(tool)` gives `call(key, **input)`, on a daemon of its own."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(tool, name="shop", **options):
            ext = Extension(name)
            ext.tool(tool, name="write", idempotency="keyed", **options)
            running = Daemon([ext]).running(tmp_path_factory.mktemp("state"), db=db)
            await stack.enter_async_context(running)
            return lambda key, signal=None, **input: ext.client().invoke(
                "write", input, idempotency_key=key, signal=signal
            )

        yield start


@pytest.fixture
def counter():
    runs = []

    async def count(item: str = "") -> int:
        runs.append(item)
        number = len(runs)
        await asyncio.sleep(0)
        return number

    return count


async def test_each_key_runs_once_when_three_replicas_race_for_it(replica, counter):
    calls = await asyncio.gather(*(replica(counter) for _ in range(3)))
    keys = [f"order\0{number}" for number in range(30)]
    answers = await asyncio.gather(*(call(key) for key in keys for call in calls))
    assert answers[::3] == answers[1::3] == answers[2::3]
    assert sorted(answers[::3]) == list(range(1, 31))


async def test_a_repeat_waits_for_the_replica_that_runs_it(replica, gate, failure, monkeypatch):
    async def slow(item: str = "") -> str:
        await gate.wait()
        return "done"

    one, two = await replica(slow), await replica(slow)
    first = asyncio.ensure_future(one("k"))
    await gate.started.wait()
    assert (await failure(two("k", item="other"))).code == "idempotency-conflict"
    stop, claim, looks = Signal(), SharedReceipts.claim, itertools.count()

    def stop_at_the_second_look(store, receipt):
        if next(looks) == 1:
            stop.abort()
        return claim(store, receipt)

    monkeypatch.setattr(SharedReceipts, "claim", stop_at_the_second_look)
    assert (await failure(two("k", stop))).details["outcome"] == "unknown"
    second = asyncio.ensure_future(two("k"))
    gate.open.set()
    assert await first == await second == "done"


async def test_a_declared_failure_is_replayed_and_another_frees_the_key(replica, counter, failure):
    async def refuse(code: str) -> None:
        raise Failure(code, f"Attempt {await counter()}.")

    calls = [await replica(refuse, errors={"sold-out": "None is left."}) for _ in range(2)]
    told = [
        (await failure(call(code, code=code))).message
        for code in ("sold-out", "hiccup")
        for call in calls
    ]
    assert told == ["Attempt 1.", "Attempt 1.", "Attempt 2.", "Attempt 3."]


async def test_keys_expire_and_belong_to_one_daemon(replica, counter, postgres, db):
    shop, bank = await replica(counter), await replica(counter, "bank")
    assert [await shop("k"), await bank("k"), await shop("k")] == [1, 2, 1]
    postgres.sql("UPDATE pillion_daemon.receipts SET expires = 0", db)
    assert await shop("k") == 3


async def test_nothing_runs_while_postgres_is_down_and_receipts_outlive_that(
    replica, counter, postgres, failure
):
    one, two = await replica(counter), await replica(counter)
    assert await one("a") == 1
    postgres.stop()
    try:
        assert (await failure(one("b"))).retryable
    finally:
        postgres.start()
    assert [await two("a"), await one("b")] == [1, 2]


async def test_a_call_whose_replica_is_killed_is_not_run_again(
    db, launch, write_extension, tmp_path, exits, until, failure
):
    ledger = tmp_path / "ledger"
    file = write_extension(f"""
        import asyncio, os
        from pillion import Extension

        ext = Extension("shop")

        @ext.tool(idempotency="keyed")
        async def sell() -> None:
            with open({str(ledger)!r}, "a") as ledger:
                print("sold", os.environ.get("PILLION_DB"), file=ledger)
            await asyncio.Event().wait()
    """)
    processes = [
        launch(file, "--db", db, PILLION_TOKEN="t", PILLION_HOME=home, XDG_RUNTIME_DIR=home)
        for home in (str(tmp_path / "one"), str(tmp_path / "two"))
    ]
    one, two = [await exits.enter_async_context(connect(p.url, token="t")) for p in processes]
    first = asyncio.create_task(failure(one.invoke("sell", idempotency_key="k")))
    await until(lambda: ledger.exists() and ledger.read_text())
    second = asyncio.create_task(failure(two.invoke("sell", idempotency_key="k")))
    processes[0].kill()
    assert (await first).details["outcome"] == "unknown"
    assert (await second).code == "outcome-unknown"
    assert ledger.read_text() == "sold None\n"


@pytest.mark.parametrize("url", ["mysql://ada:hunter2@/x", "{}&dbname=x&user=ada&password=hunter2"])
def test_a_bad_database_gets_one_line_without_its_password(launch, write_extension, postgres, url):
    file = write_extension("from pillion import Extension\next = Extension('shop')")
    process = launch(file, "--db", url.format(f"postgresql://?host={postgres.directory}"))
    [line] = process.stderr.read().splitlines()
    assert process.wait() and "postgresql" in line.lower() and "hunter2" not in line
