"""The part of `ctx` that asks the host to do something with its session or its agent."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Coroutine, Iterable
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from pydantic_core import from_json

from pillion.errors import UsageError
from pillion.events import Json
from pillion.extension.bridge import submit
from pillion.extension.host import ContextUsage, Delivery, Host, ToolInfo
from pillion.messages import Content, CustomMessage, Message
from pillion.operations.descriptor import require_one_of
from pillion.operations.values import encode, well_formed
from pillion.presentation.text import clean

if TYPE_CHECKING:
    from pillion.models.protocol import Model, ThinkingLevel

T = TypeVar("T")
Queue = Literal["steer", "followUp"]


class Actions:
    """The methods of `Context` that do not depend on a tool call."""

    _host: Host
    _loop: asyncio.AbstractEventLoop

    # Tools

    def get_all_tools(self) -> Awaitable[list[ToolInfo]]:
        """Every tool that the host knows, active or not."""
        return self._do(self._host.get_all_tools())

    def get_active_tools(self) -> Awaitable[list[str]]:
        """The names of the tools that are declared to the model."""
        return self._do(self._host.get_active_tools())

    def set_active_tools(self, names: Iterable[str]) -> Awaitable[None]:
        """Declare only these tools. Unknown, hidden and unavailable names are ignored."""
        return self._do(
            self._host.set_active_tools([names] if isinstance(names, str) else [*names])
        )

    def get_commands(self) -> Awaitable[list[Json]]:
        """The slash commands of extensions, prompts and skills: `name`, `description`, `source`."""
        return self._do(self._host.get_commands())

    # Messages

    def send_user_message(
        self, content: str | list[Content], *, deliver_as: Queue = "followUp"
    ) -> Awaitable[None]:
        """Start a run as if the user had typed this. During a run, queue it as `deliver_as`."""
        require_one_of("deliver_as", deliver_as, Queue)
        content = well_formed(content) if isinstance(content, str) else content
        return self._do(self._host.send_user_message(content, deliver_as))

    def send_message(
        self,
        custom_type: str,
        content: str | list[Content],
        *,
        display: bool = True,
        details: Any = None,
        deliver_as: Delivery = "steer",
        trigger_turn: bool | None = None,
    ) -> Awaitable[None]:
        """Add a message that the model reads. Only `trigger_turn=True` wakes an idle agent."""
        require_one_of("deliver_as", deliver_as, Delivery)
        message = CustomMessage(
            custom_type=custom_type,
            content=well_formed(content) if isinstance(content, str) else content,
            display=display,
            details=_stored(details),
        )
        return self._do(self._host.send_message(message, deliver_as, trigger_turn))

    def publish(self, channel: str, data: Any = None) -> Awaitable[None]:
        """Send JSON data on the event bus, to Python and JavaScript extensions alike."""
        return self._do(self._host.publish(channel, as_json(data)))

    # The session

    def append_entry(self, custom_type: str, data: Any = None) -> Awaitable[None]:
        """Store JSON data in the session, unseen by the model."""
        return self._do(self._host.append_entry(custom_type, _stored(data)))

    def get_branch(self, custom_type: str | None = None) -> Awaitable[list[Json]]:
        """The entries from the session's root to its leaf, or only those of one custom type."""
        return self._do(self._host.get_branch(custom_type))

    def get_entries(self, custom_type: str | None = None) -> Awaitable[list[Json]]:
        """Like `get_branch`, over every branch."""
        return self._do(self._host.get_entries(custom_type))

    def get_messages(self) -> Awaitable[list[Message]]:
        """The conversation as it stands after compactions, without system messages."""
        return self._do(self._host.get_messages())

    def get_leaf_entry(self) -> Awaitable[Json | None]:
        """The newest entry of this branch, or None in an empty session."""
        return self._do(self._host.get_leaf_entry())

    def get_session_name(self) -> Awaitable[str | None]:
        """The session's name, if it has been given one."""
        return self._do(self._host.get_session_name())

    def set_session_name(self, name: str) -> Awaitable[None]:
        """Give the session the name that lists of sessions show."""
        return self._do(self._host.set_session_name(name))

    def set_label(self, entry_id: str, label: str | None) -> Awaitable[None]:
        """Label an entry in the session's tree. None clears the label."""
        return self._do(self._host.set_label(entry_id, label))

    def is_project_trusted(self) -> Awaitable[bool]:
        """Whether the owner lets this project's own settings and extensions load."""
        return self._do(self._host.is_project_trusted())

    # The agent

    def is_idle(self) -> Awaitable[bool]:
        """Whether no run is under way."""
        return self._do(self._host.is_idle())

    def has_pending_messages(self) -> Awaitable[bool]:
        """Whether steering or follow-up messages are queued."""
        return self._do(self._host.has_pending_messages())

    def get_context_usage(self) -> Awaitable[ContextUsage | None]:
        """How full the model's context window is, or None if the host cannot tell."""
        return self._do(self._host.get_context_usage())

    def abort(self) -> Awaitable[None]:
        """Stop the current run, as Esc does."""
        return self._do(self._host.abort())

    def get_system_prompt(self) -> Awaitable[str]:
        """The system prompt as it stands, or "" if the host cannot tell."""
        return self._do(self._host.get_system_prompt())

    def get_model(self, model: str) -> Awaitable[Model | None]:
        """Like `ctx.model`, for any `"provider/id"`. None if it is unknown or has no sign-in."""
        provider, _, id = model.partition("/")
        return self._do(self._host.get_model(provider, id))

    def set_model(self, model: str) -> Awaitable[bool]:
        """Switch to `"provider/id"`. False if it is unknown or has no sign-in."""
        provider, _, id = model.partition("/")
        return self._do(self._host.set_model(provider, id))

    def get_thinking_level(self) -> Awaitable[ThinkingLevel]:
        """How much the model reasons, or `off` if the host cannot tell."""
        return self._do(self._host.get_thinking_level())

    def set_thinking_level(self, level: ThinkingLevel) -> Awaitable[None]:
        """Set how much the model reasons in later requests."""
        from pillion.models.protocol import ThinkingLevel

        require_one_of("level", level, ThinkingLevel)
        return self._do(self._host.set_thinking_level(level))

    def compact(self, instructions: str | None = None) -> Awaitable[None]:
        """Start a compaction, without waiting for it."""
        return self._do(self._host.compact(instructions))

    def shutdown(self) -> Awaitable[None]:
        """Ask the host to exit once it is idle."""
        return self._do(self._host.shutdown())

    # Only from a command

    def wait_for_idle(self) -> Awaitable[None]:
        """Wait until no run is under way. Only for commands."""
        return self._do(self._host.wait_for_idle())

    def new_session(self, prompt: str = "", *, draft: str = "") -> Awaitable[bool]:
        """Start a new session, with a `prompt` sent or a `draft` in the editor. Only for commands.

        False if a handler cancels that. Otherwise it is the command's last act, since the
        extension loads afresh.
        """
        return self._do(self._host.new_session(well_formed(prompt), clean(draft)))

    def reload(self) -> Awaitable[None]:
        """Reload as `/reload` does. Only for commands, and last: the extension loads afresh."""
        return self._do(self._host.reload())

    def _do(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        return submit(work, self._loop)


def as_json(value: object) -> Any:
    return from_json(encode(value))


def _stored(value: object) -> Any:
    """An author's data must come back as it was, so a secret in it is refused, not hidden."""
    secrets: set[str] = set()
    data = from_json(encode(value, None, secrets))
    if secrets:
        raise UsageError("A SecretStr cannot be stored in the session. Store a reference to it.")
    return data
