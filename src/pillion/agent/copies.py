"""Copies of a transcript, which `context` handlers may edit for one request."""

from __future__ import annotations

import copy
from collections.abc import Iterable

from pillion.messages import Message


class Copies:
    def __init__(self) -> None:
        self._lent: dict[int, tuple[Message, Message]] = {}

    def lend(self, messages: Iterable[Message]) -> list[Message]:
        """A copy that came back unchanged is lent again. That spares each request of a long
        session the copying, and the model's adapter the encoding."""
        before, self._lent, copies = self._lent, {}, []
        for message in messages:
            _, lent = before.pop(id(message), (None, None))
            copies.append(lent if lent and lent == message else copy.deepcopy(message))
            self._lent[id(message)] = message, copies[-1]  # held, so that its id is not reused
        return copies
