"""The conversation as lines: those that are finished, and those that still change."""

from __future__ import annotations

import copy
import functools
import math
from collections import ChainMap, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from rich.console import Group, RenderableType

from pillion import events
from pillion.extension import faults
from pillion.hosts.native.chat import Chat
from pillion.hosts.native.front_end import SessionEvent
from pillion.hosts.native.terminal.markdown import Markdown
from pillion.hosts.native.terminal.pen import Hanging, Pen, prose
from pillion.messages import (
    AssistantMessage,
    CustomMessage,
    Delta,
    ImageContent,
    Message,
    OtherMessage,
    ToolCallContent,
    ToolResult,
    ToolResultMessage,
    UserMessage,
)
from pillion.presentation.layout import plural
from pillion.presentation.rows import Renderer, call_row, result_row
from pillion.sessions.context import as_text, is_system, items_of

REPLAYED_MESSAGES = 40
REPLAYED_CHARACTERS = 30_000
LONG_PROMPT_LINES = 20
LIVE_CALLS = 12
THINKING = "dim italic"

Foldable = Callable[[bool], RenderableType]
"""A picture, given whether it is expanded."""


@dataclass(slots=True)
class _Call:
    asked: ToolCallContent
    result: ToolResult | ToolResultMessage | None = None
    pieces: list[str] = field(default_factory=list)
    """Its arguments as JSON, while they stream."""
    drawn: tuple[object, list[str]] = (None, [])
    """What its live lines were drawn from, and the lines."""


class Transcript:
    def __init__(self, chat: Chat, pen: Pen) -> None:
        self._chat, self._pen = chat, pen
        self.finished: list[str] = []
        """Whoever prints these removes them."""
        self._stream: Markdown | None = None
        self._streamed: list[str] = []
        self._open = False
        """Whether the stream has printed lines, which the next ones must follow with no gap."""
        self._calls: list[_Call] = []
        self._folded: deque[Foldable] = deque(maxlen=200)

    def add(self, picture: RenderableType) -> None:
        self.finished += ["", *self._pen.draw(picture)]
        self._open = False

    def note(self, text: str, style: str = "dim") -> None:
        self.add(prose(text, style))

    def live(self) -> list[str]:
        lines = self._stream.live() if self._stream else []
        lines = ["", *lines] if lines and not self._open else lines
        for call in self._calls[:LIVE_CALLS]:
            # Long arguments are read again only when they have grown by a share, to stay linear.
            state = self._pen.width, call.result, int(50 * math.log1p(len(call.pieces)))
            if call.drawn[0] != state:
                call.drawn = state, self._pen.draw(self._rows(call, False))
            lines += ["", *call.drawn[1]]
        if (more := len(self._calls) - LIVE_CALLS) > 0:
            lines += self._pen.draw(prose(f"… {plural(more, 'more call')}", "dim"))
        return lines

    def expand(self) -> bool:
        """Print the latest row that hides something, in full. The scrollback cannot be edited."""
        running = [functools.partial(self._rows, call) for call in self._calls if call.result]
        while running or self._folded:
            row = running.pop() if running else self._folded.pop()
            if self._pen.draw(whole := row(True)) != self._pen.draw(row(False)):
                self.add(whole)
                return True
        return False

    def replay(self) -> None:
        """Show the end of the chat's session."""
        self._folded.clear()
        items = [item for item in self._chat.session.context() if item.role != "system"]
        start, room = len(items), REPLAYED_CHARACTERS
        while start and (
            (room > 0 and len(items) - start < REPLAYED_MESSAGES)
            or items[start].role == "toolResult"
        ):
            start -= 1
            room -= len(items[start].message.text) if items[start].role == "assistant" else 0
        if start:
            self.note(f"… {plural(start, 'earlier message')}")
        entries = self._entries_before()
        for item in items[start:]:
            for entry in entries.get(item.entry["id"], ()):
                self._entry(entry)
            self._message(item.message, REPLAYED_CHARACTERS)
        self._end_calls()
        for entry in entries[""]:
            self._entry(entry)

    def _entries_before(self) -> dict[str, list[events.Json]]:
        """Extensions' entries by the id of the next message. Those after the last are under ""."""
        entries: dict[str, list[events.Json]] = {"": []}
        for entry in self._chat.session.branch():
            if entry["type"] == "custom":
                entries[""].append(entry)
            elif entries[""] and items_of(entry) and not is_system(entry):
                entries[entry["id"]], entries[""] = entries[""], []
        return entries

    def hear(self, event: events.Event | SessionEvent) -> None:
        match event:
            case events.MessageUpdateEvent(assistant_message_event=delta):
                self._delta(delta)
            case events.MessageEndEvent(message=message):
                self._message(message)
            case (
                events.ToolExecutionUpdateEvent(tool_call_id=id, partial_result=result)
                | events.ToolExecutionEndEvent(tool_call_id=id, result=result)
            ):
                if call := self._call(id):
                    call.result = result
            case events.AgentSettledEvent(aborted=aborted):
                self._end_stream()
                self._end_calls()
                if aborted:
                    self.note("Stopped.", "warning")
            case SessionEvent("entry_appended", {"entry": {"type": "custom"} as entry}):
                self._entry(entry)
            case SessionEvent("auto_retry_start", data):
                which = f"{data['attempt']} of {data['maxAttempts']}"
                self.note(f"Trying again in {data['delayMs'] / 1000:g} s ({which}).", "warning")
            case SessionEvent("compaction_end", {"errorMessage": problem}):
                self.note(problem, "error")
            case SessionEvent("compaction_end", {"result": result}):
                before, after = result.get("tokensBefore", 0), result["estimatedTokensAfter"]
                title = f"Compacted from {before:,} to about {after:,} tokens."
                self._aside(title, result["summary"])
            case SessionEvent("compaction_end"):
                self.note("Compaction cancelled.", "warning")

    # Messages

    def _message(self, message: Message, limit: int = 0) -> None:
        match message:
            case AssistantMessage():
                self._reply(message, limit)
            case ToolResultMessage():
                call = self._call(message.tool_call_id)
                self._calls = [each for each in self._calls if each is not call]
                unknown = ToolCallContent(id="", name=message.tool_name, arguments={})
                done = _Call(call.asked if call else unknown, result=message)
                self._fold(functools.partial(self._rows, done))
            case UserMessage():
                self._prompt(message)
            case CustomMessage(display=True):
                self._fold(functools.partial(self._custom, message))
            case OtherMessage() if text := as_text(wire := message.to_wire()):
                self._aside("Summary" if "summary" in wire else "Shell", wire.get("summary", text))

    def _fold(self, row: Foldable) -> None:
        self._folded.append(row)
        self.add(row(False))

    def _aside(self, title: str, text: str) -> None:
        self._fold(lambda expanded: _titled(title, text, expanded))

    def _prompt(self, message: UserMessage) -> None:
        images = sum(isinstance(part, ImageContent) for part in message.content)
        text = message.text.strip("\n") + (f" [{plural(images, 'image')}]" if images else "")

        def row(expanded: bool) -> RenderableType:
            long = text.count("\n") >= LONG_PROMPT_LINES or len(text) > 100 * LONG_PROMPT_LINES
            shown = result_row(text, None) if long and not expanded else prose(text, "bold")
            return Hanging("> ", shown, "bold accent")

        self._fold(row)

    def _custom(self, message: CustomMessage, expanded: bool) -> RenderableType:
        kind, extensions = message.custom_type, self._chat.runtime.extensions
        render = ChainMap(*(each.message_renderers for each in extensions)).get(kind)
        picture = self._rendered(render, kind, message, expanded) if render else None
        return _titled(f"[{kind}]", message.text, expanded) if picture is None else picture

    def _entry(self, entry: events.Json) -> None:
        kind, extensions = str(entry.get("customType")), self._chat.runtime.extensions
        if render := ChainMap(*(each.entry_renderers for each in extensions)).get(kind):
            data = copy.deepcopy(entry.get("data"))
            self._fold(lambda expanded: self._rendered(render, kind, data, expanded) or "")

    def _rendered(
        self, render: Renderer, kind: str, value: object, expanded: bool
    ) -> RenderableType | None:
        try:
            self._pen.draw(picture := render(value, expanded))
        except (Exception, SystemExit) as error:
            faults.log_traceback(f"Drawing a {kind} failed", error)
            return None
        return picture

    # The model's reply

    def _delta(self, delta: Delta) -> None:
        match delta.type:
            case "text_start" | "thinking_start":
                self._end_stream()
            case "text_delta":
                self._streamed.append(delta.delta)
                self._write(delta.delta, "none")
            case "thinking_delta":
                self._streamed.append(delta.delta)
                self._write(delta.delta, THINKING)
            case "toolcall_start":
                self._end_stream()
                if (asked := delta.partial.content[delta.content_index]).type == "toolCall":
                    self._calls.append(_Call(asked))
            case "toolcall_delta" | "toolcall_end":
                asked = delta.partial.content[delta.content_index]
                if asked.type == "toolCall" and (call := self._call(asked.id)):
                    if delta.type == "toolcall_delta":
                        call.pieces.append(delta.delta)
                    else:
                        call.asked, call.pieces, call.drawn = asked, [], (None, [])

    def _write(self, text: str, style: str) -> None:
        self._stream = self._stream or Markdown(self._pen, style)
        self._print(self._stream.feed(text))

    def _print(self, lines: list[str]) -> None:
        if lines:
            self.finished += lines if self._open or not lines[0] else ["", *lines]
            self._open = True

    def _end_stream(self) -> None:
        if self._stream:
            self._print(self._stream.close())
        self._stream, self._open = None, False

    def _reply(self, reply: AssistantMessage, limit: int) -> None:
        self._end_stream()
        streamed, self._streamed = "".join(self._streamed), []
        blocks = [
            (block.text, "none") if block.type == "text" else (block.thinking, THINKING)
            for block in reply.content
            if block.type != "toolCall"
        ]
        # It was stored earlier, or it came whole, or a handler has rewritten it.
        if not all(text.strip() in streamed for text, _ in blocks):
            for text, style in blocks:
                self._write(f"… {text[-limit:]}" if 0 < limit < len(text) else text, style)
                self._end_stream()
        failed = reply.stop_reason in ("error", "aborted")
        self._calls = [] if failed else [_Call(asked) for asked in reply.tool_calls]
        if reply.stop_reason == "error":
            self.note(f"The model failed: {reply.error_message}", "error")
        elif reply.stop_reason == "length":
            self.note("The reply was cut off at the model's token limit.", "warning")

    # Tool calls

    def _call(self, id: str) -> _Call | None:
        return next((call for call in self._calls if call.asked.id == id), None)

    def _end_calls(self) -> None:
        while self._calls:
            self.add(self._rows(self._calls.pop(0), False))

    def _rows(self, call: _Call, expanded: bool) -> RenderableType:
        result, tool = call.result, self._chat.runtime.tools.get(call.asked.name)
        asked = call_row(
            tool.descriptor.name if tool else call.asked.name,
            "".join(call.pieces) or call.asked.arguments,
            tool.signature.input_schema if tool else None,
            effect=tool.descriptor.effect if tool else None,
            cwd=str(self._chat.project.cwd),
            streaming=bool(call.pieces),
        )
        if result is None:
            return Hanging("○ ", asked)
        answered = result_row(
            result.text,
            result.details,
            is_error=result.is_error,
            expanded=expanded,
            glyphs=tool.extension.glyphs if tool else "shade",
            render=tool.row.render if tool and tool.row else None,
        )
        mark, style = ("✗ ", "error") if result.is_error else ("● ", "success")
        if not isinstance(result, ToolResultMessage):
            mark, style = "○ ", "dim"
        return Hanging(mark, Group(asked, answered), style)


def _titled(title: str, text: str, expanded: bool) -> RenderableType:
    body = result_row(text, None, expanded=expanded)
    return Group(prose(title, "customMessageLabel"), Hanging("  ", body))
