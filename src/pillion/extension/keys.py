"""Idempotency keys for a conversation's calls."""

from __future__ import annotations

from pillion.events import ToolCall
from pillion.extension.host import Host
from pillion.operations.receipts import fingerprint


class Keys:
    """Each call gets its own key, except that a repeat of one whose outcome is unknown gets that
    one's key, and so cannot take effect twice."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._unsettled: dict[str, str] = {}

    def key(self, call: ToolCall, turn: str) -> str:
        """`turn` names the assistant message, since providers repeat call ids."""
        same = _same(call)
        fresh = fingerprint(self._host.session_id, turn, call.tool_call_id, same)
        return self._unsettled.get(same, fresh)

    def unsettled(self, call: ToolCall, turn: str) -> None:
        self._unsettled[_same(call)] = self.key(call, turn)

    def settled(self, call: ToolCall) -> None:
        self._unsettled.pop(_same(call), None)


def _same(call: ToolCall) -> str:
    return fingerprint(call.tool_name, call.input)
