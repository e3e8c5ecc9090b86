"""How a model's replies are scripted. The in-process model and the HTTP one read the same turns."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pillion.errors import UsageError


@dataclass(frozen=True, slots=True)
class Call:
    """One tool call. Text `arguments` are sent as they are, so they can be malformed."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    id: str | None = None
    """Left out, every call gets an id of its own."""

    @property
    def text(self) -> str:
        """The arguments as the model would write them."""
        if isinstance(self.arguments, str):
            return self.arguments
        return json.dumps(dict(self.arguments))


def call(tool: str, /, **arguments: Any) -> Call:
    """A call of `tool`. To choose the id or the raw argument text, make a `Call`."""
    return Call(tool, arguments)


@dataclass(frozen=True, slots=True)
class Reply:
    """One turn of a script, spelled out.

    Args:
        stop_reason: Left out, it is `toolUse` if there are calls and `stop` if not.
        error: Fail the request with this message.
        status: Fail the request with this HTTP status; 400 if only `error` is given.
        headers: HTTP headers for the response, such as `Retry-After`.
        chunk: Characters in each streamed piece; 0 sends each block whole.
        delay: Seconds to wait before each piece.
    """

    text: str = ""
    thinking: str = ""
    calls: Sequence[Call] = ()
    stop_reason: Literal["stop", "length", "toolUse"] | None = None
    error: str | None = None
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    chunk: int = 0
    delay: float = 0

    @property
    def failure(self) -> tuple[int, str] | None:
        """The status and message, if this turn is a failed request."""
        if self.error is None and self.status is None:
            return None
        return self.status or 400, self.error or "The scripted request failed."

    @property
    def stop(self) -> Literal["stop", "length", "toolUse"]:
        return self.stop_reason or ("toolUse" if self.calls else "stop")

    def pieces(self, text: str) -> list[str]:
        """`text`, cut as this reply streams it."""
        step = self.chunk or len(text) or 1
        return [text[start : start + step] for start in range(0, len(text), step)]


Turn = str | Call | Sequence[Call] | Reply


def reply_of(turn: Turn) -> Reply:
    """Any way of writing a turn, as a `Reply`."""
    match turn:
        case Reply():
            return turn
        case str():
            return Reply(text=turn)
        case Call():
            return Reply(calls=(turn,))
        case [*calls] if all(isinstance(item, Call) for item in calls):
            return Reply(calls=calls)
    raise UsageError(
        f"A turn is text, call(...), a list of calls or a Reply, not {turn!r}. "
        "Give each turn as an argument of its own."
    )


_CALL = re.compile(r"^call[ \t]+(\S+)[ \t]*(.*)$", re.MULTILINE)


def improvise(prompt: str, results: Sequence[str] = ()) -> Reply:
    """The reply when the script has run out, given the last prompt and the results since.

    Tool results are repeated, lines like `call TOOL {json}` become calls, and all else is echoed.
    """
    if results:
        return Reply(text="\n".join(results))
    calls = [Call(name, arguments or "{}") for name, arguments in _CALL.findall(prompt)]
    return Reply(calls=calls) if calls else Reply(text=f"echo: {prompt}")
