"""10,000 messages, while the Hub and the receiver are killed and their connections cut."""

import asyncio
import contextlib
import json
import os
import random
import re
import socket
import sys
from asyncio.subprocess import DEVNULL, PIPE

import pytest

from pillion import Failure
from pillion.hub import serve
from pillion.rooms import Client
from pillion.testing import Reply, call
from pillion.testing.native import NativeSetup

MESSAGES, SENDERS = 10_000, 40
FAULTS = ["receiver", "link", "hub", "receiver", "hub", "link"]


def read_until_empty(request):
    said = str(request["messages"][-1]["content"])
    if waiting := re.search(r"(\d+) unread room message", said):
        return Reply(calls=[call("tandry_inbox")] * min(int(waiting[1]) // 20 + 1, 50))
    return Reply("Ok.")


class Cable:
    """A TCP relay whose connections can be cut."""

    def __init__(self, port):
        self.port, self.ends = port, []

    async def relay(self, reader, writer):
        async def copy(source, sink):
            with contextlib.suppress(OSError), contextlib.closing(sink):
                while data := await source.read(2**16):
                    sink.write(data)

        with contextlib.suppress(OSError), contextlib.closing(writer):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)
            self.ends += [writer, far_writer]
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    def cut(self):
        while self.ends:
            self.ends.pop().transport.abort()


@pytest.mark.timeout(480)
async def test_every_accepted_message_is_stored_once_and_reaches_the_transcript(tmp_path, closing):
    chance, session, running = random.Random(6), tmp_path / "session.jsonl", {}
    held = closing(socket.socket())  # so that nobody else takes the port while the Hub is down
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", 0))
    port = held.getsockname()[1]
    hub = [sys.executable, "-m", "pillion", "hub", "--db", tmp_path / "hub.db"]

    async def restart(name):
        if process := running.pop(name, None):
            process.kill()
            await process.wait()
        if name == "hub":
            env = os.environ | {"PILLION_HUB_SEND_BUCKET_SIZE": str(MESSAGES)}
            argv, options = [*hub, "--port", str(port)], {"stdout": PIPE, "env": env}
        else:
            argv = setup.argv("--mode", "rpc", "--session", session, "--tandry-wakes", "1000")
            options = {"stdin": PIPE, "stdout": DEVNULL, "env": setup.env, "cwd": setup.cwd}
        running[name] = await asyncio.create_subprocess_exec(*argv, **options)
        assert name != "hub" or await running[name].stdout.readline()

    async def patiently(attempt):
        while True:
            try:
                return await attempt()
            except Failure as error:
                assert error.code == "unavailable"

    async def member(asker):
        members = await patiently(asker.members)
        return next((each for each in members if each.address == "ada/me"), None)

    async def send(number):
        for n in range(number, MESSAGES, SENDERS):
            sent = await patiently(lambda n=n: senders[number].send("ada/me", f"#{n}#"))
            accepted[sent.seq] = (sent.id, f"#{n}#")

    def saved():
        counts.append(transcript.read().count(b"#\\n</tandry-"))
        return sum(counts)

    async with contextlib.AsyncExitStack() as stack:

        @stack.push_async_callback
        async def end():
            for process in running.values():
                process.kill()
                await process.wait()

        async with serve(tmp_path / "hub.db") as first:
            token = await first.token("ada")
        await restart("hub")
        client = await stack.enter_async_context(Client(f"http://127.0.0.1:{port}", token=token))
        code, cable = (await client.new_room("Soak")).code, Cable(port)
        relay = await asyncio.start_server(cable.relay, "127.0.0.1", 0)
        stack.callback(relay.close)
        stack.callback(cable.cut)
        through = f"http://127.0.0.1:{relay.sockets[0].getsockname()[1]}"
        setup = closing(NativeSetup("rooms", env={"TANDRY_HUB": through, "TANDRY_TOKEN": token}))
        setup.model._reply_to = read_until_empty
        senders, accepted = [client.conversation() for _ in range(SENDERS)], {}
        for number, sender in enumerate(senders):
            await sender.join(code, name=f"s{number}", intro="Sends.")
        await restart("receiver")
        join = {"type": "prompt", "message": f"/tandry-join {code} as me"}
        running["receiver"].stdin.write(json.dumps(join).encode() + b"\n")
        while not ((me := await member(senders[0])) and me.state == "online"):
            await asyncio.sleep(0.05)

        # Faults come as the transcript grows, so each strikes with mail in flight.
        transcript, counts = closing(session.open("rb")), []
        sending = asyncio.gather(*map(send, range(SENDERS)))
        stack.callback(sending.cancel)
        marks = sorted(chance.sample(range(100, MESSAGES * 8 // 10), len(FAULTS)))
        for mark, fault in zip(marks, FAULTS, strict=True):
            mark = min(max(mark, saved() + 1), MESSAGES - 100)  # or there may be no more to come
            while saved() < mark:
                await asyncio.sleep(0.05)
            await asyncio.sleep(chance.random() / 20)
            cable.cut() if fault == "link" else await restart(fault)
        await sending
        for sender in senders:
            while (await member(sender)).unread_from_me:
                await asyncio.sleep(0.1)

        stored, before = [], None
        while before or not stored:
            page = await senders[0].history(before)
            stored[:0], before = page.messages, page.next_before

    in_order = [accepted[seq] for seq in sorted(accepted)]
    assert len(in_order) == MESSAGES
    assert [(each.id, each.body) for each in stored if each.kind == "text"] == in_order
    shown = re.findall(r'message=\\"(m_\w+)\\"([^>]*)>\\n(#\d+#)', session.read_text())
    assert list(dict.fromkeys((id, body) for id, _, body in shown)) == in_order
    assert len([id for id, about, _ in shown if "repeat=" not in about]) == MESSAGES
