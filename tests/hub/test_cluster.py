"""Several nodes on one PostgreSQL."""

import asyncio
import contextlib
import itertools
import json
from functools import partial

import aiohttp
import asyncpg
import pytest

from pillion import Failure
from pillion.hub import store
from pillion.hub.postgres import channel, locks
from pillion.rooms.protocol import now


@pytest.fixture
def backend():
    return "postgres"


@pytest.fixture
async def other(w, node):
    """The URL of a second node."""
    return (await node()).url


class Wire:
    """Stands between a node and PostgreSQL, to lose what a network may lose."""

    def __init__(self, socket):
        self.socket, self.deaf, self.cut_at = socket, False, None
        self.listeners, self.moving = [], asyncio.Event()
        self.moving.set()

    def deafen(self):
        self.deaf = True
        for writer in self.listeners:
            writer.close()

    async def carry(self, reader, writer):
        back_reader, back_writer = await asyncio.open_unix_connection(self.socket)

        async def answer():
            with contextlib.closing(writer), contextlib.suppress(ConnectionError):
                while (data := await back_reader.read(65536)) and not writer.is_closing():
                    await self.moving.wait()
                    writer.write(data)

        answering = asyncio.create_task(answer())
        with contextlib.closing(back_writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(65536):
                await self.moving.wait()
                if b"pillion listener" in data:
                    self.listeners.append(writer)
                    if self.deaf:
                        break
                back_writer.write(data)
                if self.cut_at and self.cut_at in data:
                    self.cut_at = None
                    writer.close()  # PostgreSQL has the statement, but its answer is lost
        await answering


@pytest.fixture
async def wire(w, node, db, postgres, stack):
    """A second node, at `wire.url`, whose connections pass through a `Wire`."""
    wire = Wire(postgres.socket)
    server = await asyncio.start_server(wire.carry, "127.0.0.1", 0)
    stack.callback(server.close)
    place = f"@127.0.0.1:{server.sockets[0].getsockname()[1]}"
    wire.hub = await node(db.partition("?")[0].replace("@", place) + "?sslmode=disable")
    wire.url = wire.hub.url
    return wire


def shows(viewer, member, state):
    async def holds():
        return (await viewer.sees(member))["state"] == state

    return holds


async def test_presence_notices_and_revocation_cross_nodes(w, other):
    link = await w.b.at(other).link(wakeable=True, busy=True)
    [told] = (await w.a.send([w.b]))["recipients"]
    assert (told["state"], told["busy"]) == ("online", True)
    assert (await link.next())["unread"] == 1
    await w.bob("logout")
    assert await link.next() == 1008


async def test_a_link_is_taken_over_across_nodes_only_by_one_that_can_wake(w, other):
    terminal = await w.b.link(wakeable=True)
    printing = await w.b.at(other).link(wakeable=False)
    assert (await w.a.at(other).send([w.b]))["recipients"][0]["state"] == "online"
    assert (await terminal.next())["unread"] == (await printing.next())["unread"] == 1
    await printing.say(wakeable=True)
    assert await terminal.next() == 4001


async def test_of_two_links_that_race_on_two_nodes_exactly_one_stays(w, other):
    for _ in range(6):
        member = await w.bob.join(w.room)
        sockets = [(await each.link()).ws for each in (member, member.at(other))]
        for ws in sockets:
            with contextlib.suppress(ConnectionError):
                await ws.send_json({"t": "state", "wakeable": True})
        frames = [asyncio.create_task(ws.receive()) for ws in sockets]
        [closed], [kept] = await asyncio.wait(frames, return_when=asyncio.FIRST_COMPLETED)
        await w.a.send([member])
        assert (closed.result().data, json.loads((await kept).data)["t"]) == (4001, "notify")


async def test_a_late_word_that_a_member_was_continued_spares_its_new_link(w):
    old = (w.b.headers["Tandry-Host"], w.b.headers["Tandry-Conversation"])
    link = await (await w.bob.join(w.room, **{"as": "b"})).link(wakeable=True)
    [[member]] = await w.sql("SELECT id FROM members WHERE address = 'bob/b'")

    async def say_it_again(tx):
        tx.emit(store.Gone(w.room["id"], member, old, 4002))

    await w.hub.store.write(say_it_again)
    assert await link.heard() == []


async def test_limits_hold_when_two_nodes_are_asked_at_once(start, node):
    w = await start(send_bucket_size=5, send_refill_per_minute=0)
    hubs = [w.hub, await node(send_bucket_size=5, send_refill_per_minute=0)] * 10
    sends = [w.a.at(hub.url).send([w.b]) for hub in hubs]
    for attempts in (sends, [hub.throttle("guesses", 5, 60) for hub in hubs]):
        outcomes = await asyncio.gather(*attempts, return_exceptions=True)
        assert [each.code for each in outcomes if isinstance(each, Exception)] == [
            "rate_limited"
        ] * 15


async def test_a_reader_that_acknowledges_as_it_goes_skips_nothing(w, other):
    senders = [(await w.ada.join(w.room)).at(url) for url in (w.hub.url, other) * 4]

    async def send_some(sender):
        return [(await sender.send([w.b]))["id"] for _ in range(25)]

    sending, seen = asyncio.gather(*map(send_some, senders)), []
    for reader in itertools.cycle([w.b, w.b.at(other)]):
        finished, inbox = sending.done(), await reader("inbox")
        seen += [each["id"] for each in inbox["messages"]]
        await reader("read", upTo=inbox["upTo"])
        if finished and not inbox["messages"]:
            break
    assert sorted(seen) == sorted(itertools.chain(*await sending))


@pytest.fixture
async def holding(db, stack):
    """`async with holding(room) as (peer, waited_for)`: another node's open transaction."""
    peer = await asyncpg.connect(db, server_settings={"search_path": "pillion_hub"})
    stack.push_async_callback(peer.close)

    async def waited_for():
        return await peer.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted")

    @contextlib.asynccontextmanager
    async def holding(room):
        async with peer.transaction():
            await locks.Statements(peer, [room]).fetch("SELECT 1", ())
            yield peer, waited_for

    return holding


FIRST_STATEMENTS = [
    ("SELECT seq FROM rooms", (), [7]),
    ("SELECT seq FROM rooms WHERE false", (), []),
    ("SELECT seq FROM rooms WHERE id = ?1", (None,), []),
    ("SELECT seq FROM rooms LIMIT ?1", (0,), []),
    ("SELECT max(seq) FROM rooms WHERE seq > ?1", (0,), [7]),
    ("SELECT seq FROM rooms UNION SELECT 9 ORDER BY 1 DESC", (), [9, 7]),
    ("WITH r AS (SELECT seq FROM rooms) SELECT * FROM r", (), [7]),
    ("INSERT INTO hub_facts SELECT gen_random_uuid(), seq FROM rooms RETURNING value", (), ["7"]),
    ("DELETE FROM attempts WHERE name = ?1", ("none",), []),
]


@pytest.mark.parametrize("askers", [1, 2])
async def test_any_first_statement_waits_for_its_room_and_then_holds_it(
    w, holding, eventually, askers
):
    """The locks travel with it, and it must still see what it waited for."""
    held = f"SELECT count(*) FROM pg_locks WHERE classid = {locks.SCOPES} AND granted"

    async def job(sql, parameters, tx):
        found = await tx.gather(tx.all(sql, *parameters) for _ in range(askers))
        return [row[0] for row in found[-1]], (await tx.one(held))[0]

    for sql, parameters, values in FIRST_STATEMENTS:
        await w.sql("UPDATE rooms SET seq = 6")
        async with holding(room := w.room["id"]) as (peer, waited_for):
            writing = asyncio.create_task(w.hub.store.write(partial(job, sql, parameters), room))
            await eventually(waited_for)
            await peer.execute("UPDATE rooms SET seq = 7")
        assert await writing == (values, 1), sql


async def test_a_message_is_dated_once_it_has_its_turn_at_the_room(w, holding, eventually):
    async with holding(w.room["id"]) as (_, waited_for):
        sending = asyncio.create_task(w.a.send([]))
        await eventually(waited_for)
        await asyncio.sleep(0.002)
        released = now()
    await sending
    assert (await w.sql("SELECT max(created_at) FROM messages"))[0][0] >= released


async def test_more_news_than_one_notification_holds_crosses_whole(w, node):
    events, heard = [store.Changed("the $$same' room")] * 3000, asyncio.Queue()

    async def announce(tx):
        for event in (*events, store.Deleted("the last")):
            tx.emit(event)

    with (await node()).follow(heard.put_nowait):
        await w.hub.store.write(announce)
        assert [await heard.get() for _ in range(3001)] == [*events, ("the last",)]


async def test_a_node_that_cannot_listen_is_offline_and_then_catches_up(
    w, wire, session, eventually
):
    dee = await (await w.account("dee")).join(w.room, "d")
    kept, removed, revoked, replaced = [
        await each.at(wire.url).link(wakeable=True) for each in (w.b, w.c, dee, w.a)
    ]
    wire.deafen()
    await eventually(shows(w.a, w.b, "offline"))
    assert (await session.get(f"{wire.url}/ready")).status == 503
    await w.a.send([w.b])
    await w.c("leave")
    await dee("logout")
    successor = await w.a.link(wakeable=True)

    wire.deaf = False
    assert (await kept.next())["unread"] == 1
    assert await replaced.next() == 4001
    assert {await removed.next(), await revoked.next()} <= {1001, 1008}
    await eventually(shows(w.a, w.b, "online"))
    assert await successor.heard() == []
    assert (await session.get(f"{wire.url}/ready")).status == 200


async def test_a_commit_whose_answer_is_lost_wakes_and_is_not_stored_again(w, wire, caplog):
    links = [await w.b.link(), await w.c.at(wire.url).link()]
    await links[1].heard()
    sender, draft, wire.cut_at = w.a.at(wire.url), w.a.draft([w.b, w.c]), b"Posted"
    with caplog.at_level("CRITICAL", "pillion.hub"):
        assert await sender.refused("send", **draft) == "unavailable"
    assert sender.error.data == {"outcome": "unknown"}
    assert [(await link.next())["unread"] for link in links] == [1, 1]
    assert (await sender("send", **draft))["seq"] == 4
    assert await w.b.bodies("inbox") == ["hello"]


async def test_a_connection_lost_before_the_commit_costs_the_sender_nothing(w, wire):
    wire.cut_at = b"hello"
    assert (await w.a.at(wire.url).send([w.b]))["seq"] == 4
    assert (wire.cut_at, await w.b.bodies("inbox")) == (None, ["hello"])


async def test_commits_are_durable_whatever_the_url_asks(node, db):
    hub = await node(f"{db}&synchronous_commit=off")
    assert (await hub.store.write(lambda tx: tx.one("SHOW synchronous_commit")))[0] == "on"


async def test_a_refused_statement_is_logged_without_its_values(node, caplog):
    hub, sql = await node(), "INSERT INTO bans VALUES (?1, ?2)"
    for values in (("private words", None), (b"private words", "")):
        with pytest.raises(Failure, match="cannot write") as refusal:
            await hub.store.write(lambda tx, values=values: tx.write(sql, *values))
        assert "private" not in caplog.text + str(refusal.value)


async def test_nodes_that_start_together_migrate_once(node):
    hubs = await asyncio.gather(*(node() for _ in range(5)))
    ids = [await hub.store.read(lambda tx: store.fact(tx, "id")) for hub in hubs]
    assert len(set(ids)) == 1 and ids[0]


async def test_a_node_that_is_cut_off_without_a_word_goes_offline_and_returns(
    w, wire, eventually, monkeypatch
):
    async def is_another_node():
        return wire.hub.store.node not in (None, first)

    link, first = await w.b.at(wire.url).link(wakeable=True), wire.hub.store.node
    with monkeypatch.context() as impatient:  # for its next listening connection only
        impatient.setattr(channel, "SILENCE", "2500ms")
        wire.listeners[-1].close()
        await eventually(is_another_node)
    await eventually(shows(w.a, w.b, "online"))
    wire.moving.clear()
    await eventually(shows(w.a, w.b, "offline"))
    await w.a.send([w.b])
    wire.moving.set()
    assert (await link.next())["unread"] == 1
    await eventually(shows(w.a, w.b, "online"))


async def test_killing_a_node_and_postgres_under_load_loses_nothing_and_wakes_everyone(
    ada, served, postgres, strict, eventually
):
    processes, urls = zip(
        (ada.process, ada.url), *await asyncio.gather(served(), served()), strict=True
    )
    rooms = [await ada.new_room() for _ in range(3)]
    pairs = [(await ada.join(room), await ada.join(room)) for room in rooms * 6]
    accepted = {receiver: {} for _, receiver in pairs}
    received = {receiver: {} for _, receiver in pairs}
    cut, stopping = set(), False

    @contextlib.asynccontextmanager
    async def surviving(id=None):
        try:
            yield
        except (aiohttp.ClientError, ConnectionError, strict.Refused) as error:
            assert not isinstance(error, strict.Refused) or error.code == "unavailable"
            cut.add(id)
            await asyncio.sleep(0.05)

    async def keep_sending(sender, receiver):
        draft, nodes = sender.draft([receiver]), itertools.cycle(urls)
        while not stopping or draft["id"] in cut:
            async with surviving(draft["id"]):
                sent = await sender.at(next(nodes))("send", **draft)
                accepted[receiver][sent["id"]] = sent["seq"]
                draft = sender.draft([receiver])

    async def keep_receiving(receiver, first):
        """It never polls, so mail that it is not woken for never arrives."""
        for url in itertools.islice(itertools.cycle(urls), first, None):
            here = receiver.at(url)
            async with surviving(), (await here.link()).ws as ws:
                await ws.send_json({"t": "state", "wakeable": True})
                async for _ in ws:
                    while (inbox := await here("inbox"))["messages"]:
                        received[receiver] |= {m["id"]: m["seq"] for m in inbox["messages"]}
                        await here("read", upTo=inbox["upTo"])

    async def more_is_accepted():
        goal = sum(map(len, accepted.values())) + 60
        await eventually(lambda: asyncio.sleep(0, sum(map(len, accepted.values())) >= goal))

    async with asyncio.TaskGroup() as group:
        receiving = [group.create_task(keep_receiving(r, n)) for n, r in enumerate(received)]
        sending = [group.create_task(keep_sending(*pair)) for pair in pairs]
        await more_is_accepted()
        processes[2].kill()
        for _ in range(2):
            await more_is_accepted()
            await asyncio.to_thread(postgres.stop)
            await asyncio.to_thread(postgres.start)
        await more_is_accepted()
        stopping = True
        await asyncio.wait(sending)
        await eventually(lambda: asyncio.sleep(0, received == accepted))
        for sender, receiver in pairs:
            await eventually(shows(sender, receiver, "online"))
        for task in receiving:
            task.cancel()

    assert len(cut) > len(pairs)
    stored = [await sender.everything() for sender, _ in pairs[: len(rooms)]]
    assert sorted((m["id"], m["seq"]) for m in itertools.chain(*stored)) == sorted(
        each for mail in accepted.values() for each in mail.items()
    )
    for messages in stored:  # after the intros
        assert [each["seq"] for each in messages] == list(range(13, 13 + len(messages)))
