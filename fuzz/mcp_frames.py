"""MCP's lines: however a stream is cut, it gives the same ones, and an id is never another's."""

import json

from pillion.extension.mounts.mcp.frames import Splitter, encoded

LIMIT = 600
SEEDS = [
    b'\x07{"jsonrpc":"2.0","id":1,"method":"ping"}\r\n\n{"jsonrpc":"2.0","id":"a","result":{}}\n',
    b'\x40{"method":"a","params":{"id":2,"b":"%b"},"jsonrpc":"2.0","id":3}\n' % (b"x" * LIMIT),
    b'\x01\xef\xbb\xbf{"result":{"a":"\\ud83d\xff"},"jsonrpc":"2.0","id":4}\n',
    b'\x09{"jsonrpc":"2.0","id":null,"error":{"code":1,"message":"no"}}\n',
]


def check(data: bytes) -> None:
    step, stream = data[0] + 1 if data else 1, data[1:] + b"\n"
    splitter = Splitter(LIMIT)
    cut = (stream[at : at + step] for at in range(0, len(stream), step))
    lines = [line for chunk in cut for line in splitter.feed(chunk)]
    assert lines == list(Splitter(LIMIT).feed(stream))
    sent = [each for each in stream.split(b"\n") if each.strip() or len(each) > LIMIT]
    assert [line.too_long for line in lines] == [len(each) > LIMIT for each in sent]
    for line, whole in zip(lines, sent, strict=True):
        assert len(line.text) <= LIMIT
        ids = {line.id(of_reply=False), line.id(of_reply=True)} - {None}
        try:
            fields = json.loads(whole, object_pairs_hook=list)
        except (ValueError, RecursionError):
            pass
        else:
            assert all(("id", id) in fields for id in ids)
        try:
            message = line.message()
        except ValueError:
            continue
        assert encoded(message).count(b"\n") == 1
