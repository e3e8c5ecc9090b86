"""A daemon's server-sent events, as the client reads them.

Where the chunks end and how the lines end change nothing, and what the daemon writes is read back.
"""

import itertools
import re

from pydantic_core import to_json

from pillion.hosts.daemon.streams import event
from pillion.operations.invocation import Invocation
from pillion.operations.remote.stream import EventReader

SEEDS = [
    b'\x03event: progress\ndata: {"current":1}\n\nevent: result\ndata: {"output":"\xc3\xa9"}\n\n',
    b"\x01\xef\xbb\xbf:\r\nevent:progress\r\ndata:[1,\r\ndata: 2]\r\n\r\nevent: x\rdata: ?\r\r",
    b'\x07event: error\ndata: {"code":"\\ud83d"}\nsecrets: ["word", 1]\nid: 1\n\n',
]


def read(stream, size, limit):
    secrets, events = set(), []
    reader = EventReader(limit, secrets)
    try:
        for start in range(0, len(stream), size):
            for each in reader.feed(stream[start : start + size]):
                events.append(each)
    except ValueError as error:
        assert re.fullmatch(r"its answer is over .*|an event of its stream is not JSON", str(error))
        events.append(str(error))
    return events, secrets


def check(data):
    size, stream = 1 + sum(data[:1]), data[1:]
    for limit in (40, 10_000):
        whole = read(stream, 10_000, limit)
        assert read(stream, size, limit) == whole
        for ending in (b"\n", b"\r", b"\r\n"):
            assert read(re.sub(rb"\r\n?|\n", ending, stream), size, limit) == whole

    text = stream[:500].decode(errors="replace")
    call = Invocation("", {}, secrets={text[:9]})
    values = list(zip(("progress", "result"), itertools.repeat({"text": text})))
    written = b"".join(event(name.encode(), to_json(value), call) for name, value in values)
    assert read(written, size, 10_000) == (values, call.secrets)
