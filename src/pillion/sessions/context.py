"""From a branch of entries to the messages of a conversation."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from pydantic import ValidationError

from pillion.events import Json
from pillion.messages import (
    AssistantMessage,
    CustomMessage,
    Message,
    OtherMessage,
    SystemMessage,
    ToolResultMessage,
    UserMessage,
)

CUSTOM_FIELDS = ("customType", "content", "display", "details")

_ROLES: dict[str, Any] = {
    "system": SystemMessage,
    "user": UserMessage,
    "assistant": AssistantMessage,
    "toolResult": ToolResultMessage,
    "custom": CustomMessage,
}
_SUMMARIES = {
    "compactionSummary": "The conversation so far was compacted into this summary:",
    "branchSummary": "This conversation came back from another branch, summarised here:",
}


class Item:
    """A message in the context, and the entry that it comes from."""

    def __init__(self, entry: Json, wire: Json) -> None:
        self.entry, self.wire = entry, wire
        self.role = str(wire.get("role"))

    @functools.cached_property
    def message(self) -> Message:
        """Made on first use, since a long session is often opened only to be looked at."""
        kind = _ROLES.get(self.role, OtherMessage)
        wire = dict(self.wire)
        while True:
            try:
                message: Message = kind.model_validate(wire)
            except ValidationError as error:
                if not _drop_unreadable(wire, error, kind):
                    return OtherMessage(role="unreadable")
            else:
                return message


def _drop_unreadable(wire: Json, error: ValidationError, kind: Any) -> bool:
    """Do without a field or a block that a later Pi may have written. False if that is no help."""
    name = str(error.errors()[0]["loc"][0])
    if name != "content":
        return wire.pop(name, wire) is not wire
    blocks = wire["content"] if isinstance(wire.get("content"), list) else []
    kept = [block for block in blocks if _accepts(kind, wire | {"content": [block]})]
    changed, wire["content"] = kept != wire.get("content"), kept
    return changed


def _accepts(kind: Any, wire: Json) -> bool:
    try:
        kind.model_validate(wire)
    except ValidationError as error:
        return all(problem["loc"][0] != "content" for problem in error.errors())
    return True


def build(branch: Sequence[Json]) -> list[Item]:
    """The latest compaction stands for all before its first kept entry. Later edits apply."""
    last = next((i for i in reversed(range(len(branch))) if branch[i]["type"] == "compaction"), -1)
    if last >= 0:
        first_kept = branch[last].get("firstKeptEntryId")
        start = next((i for i in range(last) if branch[i]["id"] == first_kept), last)
        kept = [e for e in branch[start:last] if e["type"] != "compaction" and not is_system(e)]
        branch = [branch[last], *kept, *branch[last + 1 :]]
    edits = {
        str(e.get("targetId")): e.get("replacement") for e in branch if e["type"] == "context_edit"
    }
    return [
        _edited(item, edits[entry["id"]]) if entry["id"] in edits else item
        for entry in branch
        if edits.get(entry["id"], True) is not None
        for item in items_of(entry)
    ]


def message_of(entry: Json) -> Json:
    """The message in an entry. It is empty if there is none."""
    message = entry.get("message")
    return message if entry["type"] == "message" and isinstance(message, dict) else {}


def is_system(entry: Json) -> bool:
    return message_of(entry).get("role") == "system"


def items_of(entry: Json) -> list[Item]:
    match entry["type"]:
        case "message" if message := message_of(entry):
            return [Item(entry, message)]
        case "custom_message":
            return [_made(entry, "custom", *CUSTOM_FIELDS)]
        case "branch_summary" if entry.get("summary"):
            return [_made(entry, "branchSummary", "summary", "fromId")]
        case "compaction":
            system = entry.get("systemMessage")
            summary = _made(entry, "compactionSummary", "summary", "tokensBefore")
            return [Item(entry, system), summary] if isinstance(system, dict) else [summary]
    return []


def _made(entry: Json, role: str, *fields: str) -> Item:
    given = {name: entry[name] for name in fields if name in entry}
    return Item(entry, {"role": role, **given, "timestamp": _milliseconds(entry)})


def _edited(item: Item, replacement: Any) -> Item:
    if item.role == "system" or item.role not in _ROLES or not isinstance(replacement, dict):
        return item
    content = replacement.get("content")
    if isinstance(content, str) and item.role in ("assistant", "toolResult"):
        content = [{"type": "text", "text": content}]
    return Item(item.entry, item.wire | {"content": content})


def _milliseconds(entry: Json) -> int:
    try:
        return round(datetime.fromisoformat(entry["timestamp"]).timestamp() * 1000)
    except (KeyError, TypeError, ValueError):
        return 0


def selection(branch: Sequence[Json]) -> tuple[str | None, str | None]:
    """The `provider/id` and the thinking level that a branch last used."""
    model = next(filter(None, map(_model_of, reversed(branch))), None)
    changes = (entry for entry in reversed(branch) if entry["type"] == "thinking_level_change")
    return model, next(changes, {}).get("thinkingLevel")


def _model_of(entry: Json) -> str | None:
    if entry["type"] == "model_change":
        return f"{entry.get('provider')}/{entry.get('modelId')}"
    if (message := message_of(entry)).get("role") == "assistant":
        return f"{message.get('provider')}/{message.get('model')}"
    return None


def system_state(items: Iterable[Item]) -> Json:
    """The system messages replayed into one: the prompt and the tools as they now stand."""
    texts: list[str] = []
    sections: dict[str, str | None] = {}
    tools: dict[str, Json] = {}
    for item in items:
        if item.role == "system" and isinstance(message := item.message, SystemMessage):
            texts += filter(None, [message.text])
            for name, text in (message.sections or {}).items():
                sections[name] = text
                if text is None:
                    del sections[name]
            for tool in tools_in(item.wire, "toolsRemoved"):
                tools.pop(tool["name"], None)
            tools |= {tool["name"]: tool for tool in tools_in(item.wire, "toolsAdded")}
    added = list(tools.values())
    return {
        "role": "system",
        "content": "\n\n".join(texts),
        "sections": sections,
        "toolsAdded": added,
    }


def tools_in(message: Json, field: str) -> list[Json]:
    listed = message.get(field)
    tools = listed if isinstance(listed, list) else []
    return [tool for tool in tools if isinstance(tool, dict) and isinstance(tool.get("name"), str)]


def for_model(messages: Iterable[Message]) -> list[Message]:
    """Summaries and the user's own shell commands become user text."""
    return [
        UserMessage(content=text, timestamp=message.timestamp)
        if isinstance(message, OtherMessage) and (text := as_text(message.to_wire()))
        else message
        for message in messages
    ]


def as_text(message: Json) -> str:
    """What the model reads of a message with one of the session's own roles."""
    if lead := _SUMMARIES.get(message["role"]):
        return f"{lead}\n\n<summary>\n{message.get('summary', '')}\n</summary>"
    if message["role"] != "bashExecution" or message.get("excludeFromContext"):
        return ""
    output = f"```\n{message['output']}\n```" if message.get("output") else "(no output)"
    parts = [f"Ran `{message.get('command')}`\n{output}"]
    if message.get("cancelled"):
        parts.append("It was cancelled.")
    elif code := message.get("exitCode"):
        parts.append(f"It exited with code {code}.")
    if message.get("truncated") and (path := message.get("fullOutputPath")):
        parts.append(f"The whole output is in {path}.")
    return "\n\n".join(parts)
