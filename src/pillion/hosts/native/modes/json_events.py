"""Events as Pi's JSON and RPC modes write them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from pydantic.alias_generators import to_camel

from pillion.events import Event, Json, MessageUpdateEvent
from pillion.hosts.native.front_end import SessionEvent
from pillion.hosts.native.streams import Streams
from pillion.messages import Delta, Wire
from pillion.operations.values import encode

_FOR_HANDLERS = ("entries", "continue_", "outcome", "turn_index")


def writer(streams: Streams, gone: Callable[[], object]) -> Callable[[Json], None]:
    """Each record is one line. Waiting for a slow reader holds up the run, as it should."""

    def write(record: Json) -> None:
        if isinstance(data := record.get("data"), bytes):  # it is JSON already
            line = b'%b,"data":%b}' % (encode(_without(record, "data"))[:-1], data)
        else:
            line = encode(record)
        if not streams.write(line + b"\n"):
            gone()

    return write


def encode_tree(roots: list[Json]) -> bytes:
    """A session's tree is as deep as the session is long, which is too deep for recursion."""
    parts, levels = [b"["], [iter(roots)]
    while levels:
        if (node := next(levels[-1], None)) is None:
            levels.pop()
            parts.append(b"]}" if levels else b"]")
        else:
            comma = b"," if parts[-1] == b"]}" else b""
            parts.append(b'%b%b,"children":[' % (comma, encode(_without(node, "children"))[:-1]))
            levels.append(iter(node["children"]))
    return b"".join(parts)


def _without(record: Json, key: str) -> Json:
    return {name: value for name, value in record.items() if name != key}


def to_wire(event: Event | SessionEvent) -> Json:
    if isinstance(event, SessionEvent):
        return {"type": event.type, **event.data}
    if isinstance(event, MessageUpdateEvent):
        delta = event.assistant_message_event
        usage = delta.partial.usage.to_wire()
        return {"type": event.type, "usage": usage, "assistantMessageEvent": _step(delta)}
    names = (field.name for field in dataclasses.fields(event))  # type: ignore[arg-type]
    values = {name: getattr(event, name) for name in names if name not in _FOR_HANDLERS}
    given = {to_camel(name): _plain(value) for name, value in values.items() if value is not None}
    return {"type": event.type, **given}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return value.to_wire() if isinstance(value, Wire) else value


def _step(delta: Delta) -> Json:
    step: Json = {"type": delta.type, "contentIndex": delta.content_index}
    kind, _, phase = delta.type.partition("_")
    if phase == "delta":
        return step | {"delta": delta.delta}
    block: Any = delta.partial.content[delta.content_index]
    if kind != "toolcall":
        return step | ({"content": getattr(block, kind)} if phase == "end" else {})
    if phase == "end":
        return step | {"toolCall": block.to_wire()}
    return step | {"id": block.id, "toolName": block.name}
