"""An open session: its file, its extension instances, its model, and how it stores things."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Iterable, Mapping
from typing import Any, TypeVar, cast

from pydantic import ValidationError
from pydantic_core import from_json

from pillion.abort import Signal
from pillion.agent.calls import unanswered
from pillion.agent.copies import Copies
from pillion.errors import UsageError
from pillion.events import (
    Event,
    Json,
    MessageEndEvent,
    MessageStartEvent,
    ModelSelectEvent,
    ThinkingLevelSelectEvent,
    ToolCall,
)
from pillion.extension import faults
from pillion.extension.bridge import unless_aborted
from pillion.extension.host import ContextUsage
from pillion.extension.runtime import Runtime
from pillion.hosts.native import model_choice
from pillion.hosts.native.front_end import FrontEnd, Listener, SessionEvent
from pillion.hosts.native.project import system_prompt
from pillion.hosts.native.project.project import Project
from pillion.hosts.native.project.settings import Settings
from pillion.hosts.native.session.toolset import Toolset
from pillion.messages import CustomMessage, Message, ToolResultMessage, Usage
from pillion.models.protocol import LEVELS, Model, ThinkingLevel
from pillion.operations.values import NotJson, encode
from pillion.presentation.text import clean
from pillion.sessions import Session, compaction, usage
from pillion.sessions.context import selection

T = TypeVar("T")

PATIENCE = 5.0
"""Seconds that extensions' code may hold up a stop."""


async def patiently(work: Coroutine[Any, Any, T], signal: Signal | None = None) -> T:
    """Raises `TimeoutError` if `work` is not done soon after `signal`, or soon if there is none."""
    task = asyncio.create_task(work)
    try:
        if signal:
            await unless_aborted(asyncio.wait([task]), signal, None)
        if not task.done() and not (await asyncio.wait([task], timeout=PATIENCE))[0]:
            raise TimeoutError("A handler went on after the stop.")
        return task.result()
    finally:
        task.cancel()


class SessionState:
    def __init__(
        self,
        session: Session,
        project: Project,
        runtime: Runtime,
        toolset: Toolset,
        front: FrontEnd,
        publish: Listener,
    ) -> None:
        self.session, self.project = session, project
        self.runtime, self.toolset, self.front, self.publish = runtime, toolset, front, publish
        self.thinking_level: ThinkingLevel = "off"
        self._noted: tuple[str | None, str | None] | None = None
        self.copies = Copies()
        self._used = 0, Usage.model_construct()
        """How many entries have been counted, and their sum."""
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def settings(self) -> Settings:
        return self.project.settings

    def report(self, type: str, **data: Any) -> None:
        self.publish(SessionEvent(type, {k: v for k, v in data.items() if v is not None}))

    def warn(self, message: str) -> None:
        self.front.warn(clean(message))

    def failed(self, error: Exception) -> None:
        if not isinstance(error, UsageError):  # which says all that there is to know
            faults.log_traceback("The conversation failed", error)
        self.warn(faults.summarize(error))

    def spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[None]:
        """Work whose fault nobody waits to hear."""

        async def watched() -> None:
            try:
                await work
            except Exception as error:
                self.failed(error)

        task = asyncio.create_task(watched())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def emit(self, event: Event, signal: Signal) -> None:
        """Run the handlers. One that outlasts a stop is left behind."""
        if self.runtime.handles(event.type):
            try:
                await patiently(self.runtime.emit(event, signal), signal)
            except TimeoutError:
                self.warn(f"The {event.type} handlers went on after the stop, and were cancelled.")

    def commands(self) -> dict[str, str]:
        """Extensions' commands and `skill:name`s, with their descriptions."""
        own = {name: handler.description for name, handler in self.runtime.commands.items()}
        return own | {f"skill:{name}": s.description for name, s in self.project.skills.items()}

    # The model

    @property
    def model(self) -> Model | None:
        return self.runtime.host.model

    def require_model(self) -> Model:
        if self.model is None:
            raise UsageError(model_choice.NO_MODEL)
        return self.model

    def choose_model(
        self, given: Model | None, level: str | None, fallback: Model | None
    ) -> list[str]:
        """The model and the level to start with. Returns warnings."""
        used, used_level = selection(self.session.branch())
        model, warnings = model_choice.choose(self.settings, used, given, fallback)
        level = level or (used_level if used_level in LEVELS else None)
        usual = "medium" if getattr(model, "reasoning", False) else "off"
        level = level or self.settings.default_thinking_level or usual
        self.runtime.host.model, self.thinking_level = model, model_choice.clamp(level, model)
        return warnings

    async def set_model(self, model: Model) -> None:
        previous = self.model
        self.runtime.host.model = model
        self.set_thinking_level(self.thinking_level)
        if previous is None or model_choice.name_of(previous) != model_choice.name_of(model):
            before = model_choice.describe(previous) if previous else None
            await self.runtime.emit(ModelSelectEvent(model_choice.describe(model), before))

    def set_thinking_level(self, level: str) -> None:
        previous, self.thinking_level = self.thinking_level, model_choice.clamp(level, self.model)
        if self.session.entries:  # else a session that is never used would get a file
            self._ready()
        if self.thinking_level != previous:
            self.report("thinking_level_changed", level=self.thinking_level)
            self.spawn(self.runtime.emit(ThinkingLevelSelectEvent(self.thinking_level, previous)))

    def system_prompt(self, extra: Mapping[str, str]) -> str:
        return "\n\n".join(
            system_prompt.sections(self.project, self.toolset.active(), extra).values()
        )

    def used(self) -> Usage:
        """All that the session has used: on every branch, summaries included."""
        (counted, so_far), entries = self._used, self.session.entries
        self._used = len(entries), usage.spent(entries[counted:], so_far)
        return self._used[1]

    def context_usage(self) -> ContextUsage | None:
        if not (window := model_choice.window_of(self.model)):
            return None
        tokens = usage.context_tokens(self.session)
        return ContextUsage(tokens, window, tokens / window * 100)

    # Storing

    def _ready(self) -> Session:
        """The session, with a record of the model and the thinking level as they now are."""
        session, model, level = self.session, self.model, self.thinking_level
        name, noted_level = self._noted or selection(session.branch())
        if model and name != model_choice.name_of(model):
            session.append("model_change", provider=model.provider, modelId=model.id)
        if noted_level != level:
            session.append("thinking_level_change", thinkingLevel=level)
        self._noted = (model_choice.name_of(model) if model else name, level)
        return session

    def move(self, leaf_id: str | None) -> None:
        self.session.move(leaf_id)
        self._noted = None
        self.toolset.restore(self.session.branch(), self.settings.default_tools)

    def store(self, type: str, /, **fields: Any) -> Json:
        return self._ready().append(type, **fields)

    def store_aloud(self, type: str, /, **fields: Any) -> None:
        self.report("entry_appended", entry=self.store(type, **fields))

    def store_message(self, message: Message) -> Json:
        return self._ready().append_message(message)

    def add_between_turns(self, message: Message) -> None:
        """Store a message that no run takes in."""
        self.answer_interrupted()
        self.store_message(message)
        if message.role != "bashExecution":
            self.publish(MessageStartEvent(message))
            self.publish(MessageEndEvent(message))

    def answer_interrupted(self) -> None:
        """Give a result to each call that an earlier process left open. None runs again."""
        items = self.session.context()
        start = next((i for i in reversed(range(len(items))) if items[i].role != "toolResult"), 0)
        tail = [item.message for item in items[start:]]
        calls = {call.id: call for m in tail[:1] for call in getattr(m, "tool_calls", ())}
        for result in cast(list[ToolResultMessage], unanswered(tail, {})):
            asked = calls[result.tool_call_id]
            call = ToolCall(asked.name, asked.arguments, asked.id)
            self.runtime.keys.unsettled(call, items[start].entry["id"])
            self.store_message(result)

    def set_name(self, name: str) -> None:
        self.store("session_info", name=" ".join(name.split()))
        self.report("session_info_changed", name=self.session.name)

    def commit(self, drafts: Iterable[Json]) -> None:
        """Store the entries that `turn_end` or `agent_before_settle` handlers proposed."""
        for draft in drafts:
            try:
                entry = self._store_draft(from_json(encode(draft)))
            except (NotJson, ValidationError):
                entry = None
            if entry:
                self.report("entry_appended", entry=entry)
            else:
                self.warn(f"A handler's {draft.get('type')!r} entry is not valid, so not stored.")

    def _store_draft(self, draft: Json) -> Json | None:
        known, kept = self.session.by_id, draft.get("firstKeptEntryId")
        match draft:
            case {"type": "custom", "customType": str(kind)}:
                return self.store("custom", customType=kind, data=draft.get("data"))
            case {"type": "custom_message", "customType": str(), "content": str() | list()}:
                fields = {key: value for key, value in draft.items() if key != "type"}
                return self.store_message(CustomMessage.model_validate(fields))
            case {"type": "context_edit", "targetId": str(id), "replacement": None | dict() as new}:
                if id in known:
                    return self.store("context_edit", targetId=id, replacement=new)
            case {"type": "compaction", "summary": str(text)} if not kept or str(kept) in known:
                summary = compaction.Summary(text, draft.get("details"), from_extension=True)
                return compaction.commit(self.session, summary, kept)
        return None
