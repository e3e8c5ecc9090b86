"""RPC's commands. Each `on_` method is one, and its parameters are the command's fields."""

from __future__ import annotations

import functools
import inspect
import typing
from collections import Counter
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

from pillion import models
from pillion.abort import Signal
from pillion.agent.run import QueueMode, consult
from pillion.errors import UsageError
from pillion.events import Json
from pillion.hosts.native import model_choice
from pillion.hosts.native.chat import Chat
from pillion.hosts.native.modes.json_events import encode_tree
from pillion.hosts.native.session.scheduler import Behavior
from pillion.messages import ImageContent
from pillion.operations.values import encode
from pillion.sessions.context import Item, message_of

NOTHING: Any = object()
"""The result of a command whose response has no `data`. A few have null."""

Images = list[ImageContent] | None

_adapter = functools.cache(TypeAdapter)


class Commands:
    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._shell = Signal()

    async def run(self, record: Json) -> Any:
        method = getattr(self, f"on_{record.get('type')}", None)
        if method is None:
            raise UsageError(f"Unknown command: {record.get('type')}")
        hints, arguments = typing.get_type_hints(method), []
        for name, parameter in inspect.signature(method).parameters.items():
            field, value = to_camel(name), record.get(to_camel(name))
            if value is None and parameter.default is parameter.empty:
                raise UsageError(f"{record['type']} needs the field {field}.")
            try:
                given = value is not None and _adapter(hints[name]).validate_python(
                    value, strict=True
                )
            except ValidationError as error:
                raise UsageError(f"{field}: {error.errors()[0]['msg']}.") from None
            arguments.append(parameter.default if value is None else given)
        data = await consult(method, *arguments)
        return NOTHING if hints["return"] is type(None) else data

    # Running

    async def on_prompt(
        self, message: str, images: Images = None, streaming_behavior: Behavior | None = None
    ) -> Json:
        return {"disposition": await self._chat.prompt(message, images or (), streaming_behavior)}

    async def on_steer(self, message: str, images: Images = None) -> Json:
        return {"disposition": await self._chat.prompt(message, images or (), "steer", start=False)}

    async def on_follow_up(self, message: str, images: Images = None) -> Json:
        queued = await self._chat.prompt(message, images or (), "followUp", start=False)
        return {"disposition": queued}

    async def on_abort(self) -> None:
        await self._chat.scheduler.abort()

    def on_abort_retry(self) -> None:
        self._chat.scheduler.recovery.waiting.abort()

    def on_clear_queue(self) -> Json:
        return self._chat.scheduler.queues.clear()

    async def on_compact(self, custom_instructions: str | None = None) -> Json:
        return await self._chat.scheduler.compact(custom_instructions)

    async def on_bash(
        self, command: str, exclude_from_context: bool = False, id: Any = None
    ) -> Json:
        from pillion.hosts.native.session.user_shell import run_shell

        return await run_shell(self._chat.scheduler, command, exclude_from_context, id, self._shell)

    def on_abort_bash(self) -> None:
        self._shell.abort()
        self._shell = Signal()

    # Reading

    def on_get_state(self) -> Json:
        chat, scheduler, session = self._chat, self._chat.scheduler, self._chat.session
        return _given(
            model=chat.model and model_choice.describe(chat.model),
            thinkingLevel=chat.thinking_level,
            isStreaming=scheduler.run is not None,
            isCompacting=scheduler.recovery.compacting,
            steeringMode=scheduler.queues.steering.mode,
            followUpMode=scheduler.queues.follow_ups.mode,
            sessionFile=session.path and str(session.path),
            sessionId=session.id,
            sessionName=session.name,
            autoCompactionEnabled=chat.state.settings.compaction.enabled,
            messageCount=len(session.context()),
            pendingMessageCount=sum(map(len, scheduler.queues.texts().values())),
        )

    def on_get_messages(self) -> Json:
        return {"messages": [item.wire for item in self._chat.session.context()]}

    def on_get_entries(self, since: str | None = None) -> Json:
        session = self._chat.session
        start = 0 if since is None else session.entries.index(session.entry(since)) + 1
        return {"entries": session.entries[start:], "leafId": session.leaf_id}

    def on_get_tree(self) -> bytes:
        session = self._chat.session
        return b'{"tree":%b,"leafId":%b}' % (encode_tree(session.tree()), encode(session.leaf_id))

    def on_get_last_assistant_text(self) -> Json:
        for item in reversed(self._chat.session.context()):
            if item.role == "assistant":
                text = item.message.text.strip()
                if text or item.wire.get("stopReason") == "stop":
                    return _given(text=text or None)
        return {}

    def on_get_session_stats(self) -> Json:
        chat, session = self._chat, self._chat.session
        messages = [message for entry in session.entries if (message := message_of(entry))]
        roles = Counter(str(message.get("role")) for message in messages)
        replies = (Item({}, m).message for m in messages if m.get("role") == "assistant")
        tokens, context = chat.state.used().to_wire(), chat.state.context_usage()
        return _given(
            sessionFile=session.path and str(session.path),
            sessionId=session.id,
            userMessages=roles["user"],
            assistantMessages=roles["assistant"],
            toolCalls=sum(len(getattr(reply, "tool_calls", ())) for reply in replies),
            toolResults=roles["toolResult"],
            totalMessages=len(messages),
            cost=tokens.pop("cost")["total"],
            tokens={"total": tokens.pop("totalTokens"), **tokens},
            contextUsage=context
            and {
                "tokens": context.tokens,
                "contextWindow": context.context_window,
                "percent": context.percent,
            },
        )

    async def on_get_commands(self) -> Json:
        return {"commands": await self._chat.runtime.host.get_commands()}

    def on_get_fork_messages(self) -> Json:
        said = ((entry["id"], _prompt_in(entry)) for entry in self._chat.session.entries)
        return {"messages": [{"entryId": id, "text": text} for id, text in said if text]}

    # Models

    def on_get_available_models(self) -> Json:
        return {"models": [model_choice.describe(model) for model in models.available()]}

    async def on_set_model(self, provider: str, model_id: str) -> Json:
        await self._chat.set_model(f"{provider}/{model_id}")
        return model_choice.describe(self._chat.state.require_model())

    async def on_cycle_model(self) -> Json | None:
        chat = self._chat
        names = [model_choice.name_of(model) for model in models.available()]
        if not (
            following := _after(model_choice.name_of(chat.model) if chat.model else None, names)
        ):
            return None
        model = await self.on_set_model(*following.split("/", 1))
        return {"model": model, "thinkingLevel": chat.thinking_level, "isScoped": False}

    def on_get_available_thinking_levels(self) -> Json:
        return {"levels": model_choice.levels_of(self._chat.model)}

    def on_set_thinking_level(self, level: str) -> None:
        self._chat.state.set_thinking_level(level)

    def on_cycle_thinking_level(self) -> Json | None:
        if not (
            level := _after(self._chat.thinking_level, [*model_choice.levels_of(self._chat.model)])
        ):
            return None
        self._chat.state.set_thinking_level(level)
        return {"level": level}

    # Settings, for as long as this process runs

    def on_set_steering_mode(self, mode: QueueMode) -> None:
        self._chat.override({"steeringMode": mode})

    def on_set_follow_up_mode(self, mode: QueueMode) -> None:
        self._chat.override({"followUpMode": mode})

    def on_set_auto_compaction(self, enabled: bool) -> None:
        self._chat.override({"compaction": {"enabled": enabled}})

    def on_set_auto_retry(self, enabled: bool) -> None:
        self._chat.override({"retry": {"enabled": enabled}})

    # Sessions

    def on_set_session_name(self, name: str) -> None:
        if not name.strip():
            raise UsageError("The name is empty. Give some text.")
        self._chat.state.set_name(name)

    async def on_new_session(self, parent_session: str | None = None) -> Json:
        parent = Path(parent_session) if parent_session else None
        return {"cancelled": not await self._chat.new(parent)}

    async def on_switch_session(self, session_path: str) -> Json:
        return {"cancelled": not await self._chat.resume(Path(session_path).absolute())}

    async def on_fork(self, entry_id: str) -> Json:
        if (text := _prompt_in(self._chat.session.entry(entry_id))) is None:
            raise UsageError(f"{entry_id} is not a user's message. See get_fork_messages.")
        return {"text": text, "cancelled": not await self._chat.fork(entry_id)}

    async def on_clone(self) -> Json:
        if (leaf_id := self._chat.session.leaf_id) is None:
            return await self.on_new_session()
        return {"cancelled": not await self._chat.fork(leaf_id, keep=True)}


def _given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _prompt_in(entry: Json) -> str | None:
    message = message_of(entry)
    return Item(entry, message).message.text if message.get("role") == "user" else None


def _after(current: str | None, choices: list[str]) -> str | None:
    """The next in a circle, if there is another."""
    place = choices.index(current) + 1 if current in choices else 0
    return next((each for each in choices[place:] + choices[:place] if each != current), None)
