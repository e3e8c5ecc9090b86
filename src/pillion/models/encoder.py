"""A transcript as request bytes. What has not changed since the last request is used again."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import is_
from typing import Any, NamedTuple

from pillion.messages import Message, OtherMessage, ToolResultMessage
from pillion.models.encoding import Json, encode
from pillion.models.history import Group, Reader, Replied, Turn, clean, split


class _Encoded(NamedTuple):
    results: Sequence[ToolResultMessage]
    parts: list[Any]
    """Each list and dict that the turn was made from."""
    copies: list[Any]
    """Shallow ones. An unchanged item is the same object, and compares at once however large."""
    call_ids: list[str]
    data: bytes
    watcher: object


@dataclass(slots=True)
class _Start:
    """All of a transcript before its last reply, which two comparisons show to be unchanged."""

    messages: list[Message] = field(default_factory=list)
    parts: list[Any] = field(default_factory=list)
    copies: list[Any] = field(default_factory=list)
    system: list[Message] = field(default_factory=list)
    call_ids: set[str] = field(default_factory=set)
    items: list[bytes] = field(default_factory=list)
    watcher: object = None


class Encoder:
    """Encodes transcripts for one model. A turn is converted again only if it has changed."""

    def __init__(self, reader: Reader, convert: Callable[[Turn], list[Json]]) -> None:
        self._reader = reader
        self._convert = convert
        self._known: dict[int, _Encoded] = {}
        self._starts: dict[int, _Start] = {}  # By the reply that follows.

    def encode(self, transcript: Sequence[Message]) -> tuple[str, list[bytes]]:
        """The system prompt, and each turn's items as JSON, with commas and no brackets."""
        messages = list(transcript)
        last = next(
            (i for i in reversed(range(len(messages))) if messages[i].role == "assistant"), 0
        )
        start = self._take_start(messages)
        if settled := messages[len(start.messages) : last]:
            start.items += self._turns(split(settled)[1], start.call_ids)
            start.system += (message for message in settled if message.role == "system")
            parts, copies = _parts([each for each in settled if type(each) is not OtherMessage])
            start.messages += settled
            start.parts += parts
            start.copies += copies
        system, groups = split([*start.system, *messages[last:]])
        items = start.items + self._turns(groups, start.call_ids.copy())
        if last:
            starts, key = self._starts, id(messages[last])
            start.watcher = weakref.ref(messages[last], lambda _: starts.pop(key, None))
            starts[key] = start
        return system, items

    def _take_start(self, messages: list[Message]) -> _Start:
        for index in reversed(range(len(messages))):
            if start := self._starts.pop(id(messages[index]), None):
                same = len(start.messages) == index and all(map(is_, start.messages, messages))
                if same and start.parts == start.copies and messages[index].role == "assistant":
                    return start
                break
        return _Start()

    def _turns(self, groups: Iterable[Group], used_ids: set[str]) -> list[bytes]:
        known = self._known
        encoded = []
        for message, results in groups:
            if entry := known.get(id(message)):
                answers, parts, copies, call_ids, data, _ = entry
                if parts == copies and answers == results and used_ids.isdisjoint(call_ids):
                    used_ids.update(call_ids)
                    encoded.append(data)
                    continue
            encoded.append(self._learn(message, results, used_ids))
        return list(filter(None, encoded))

    def _learn(
        self, message: Any, results: Sequence[ToolResultMessage], used_ids: set[str]
    ) -> bytes:
        turn = clean((message, results), self._reader, used_ids)
        data = encode(self._convert(turn))[1:-1] if turn else b""
        ids = [result.tool_call_id for result in turn.results] if isinstance(turn, Replied) else []
        known, key = self._known, id(message)
        parts, copies = _parts([message, *results])
        watcher = weakref.ref(message, lambda _: known.pop(key, None))
        known[key] = _Encoded(results, parts, copies, ids, data, watcher)
        return data


def _parts(messages: list[Any]) -> tuple[list[Any], list[Any]]:
    """All that `clean` reads and that can be edited in place, and a copy of each."""
    parts = [vars(message) for message in messages]
    arguments = []
    for content in (message.content for message in messages):
        if not isinstance(content, str):
            parts += [content, *map(vars, content)]
            arguments += [block.arguments for block in content if block.type == "toolCall"]
    copies = [part.copy() for part in parts]
    for each in arguments:  # which grows as it is read
        copies.append(copy := each.copy())
        for key, item in each.items() if isinstance(each, dict) else enumerate(each):
            if isinstance(item, (dict, list)):
                arguments.append(item)
            elif item in (0, 1):
                copy[key] = _Exactly(item)
    return parts + arguments, copies


class _Exactly:
    """Python takes True for 1, and JSON does not."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return other is self._value
