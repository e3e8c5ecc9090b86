"""`ctx`: the session, the host and the current call, as an extension sees them."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, cast

from pydantic_core import from_json

from pillion.abort import Signal
from pillion.errors import UsageError
from pillion.events import Json, ToolCall
from pillion.extension.bridge import submit, unless_aborted
from pillion.extension.host import ContextUsage, Delivery, Host, Mode, ToolInfo
from pillion.extension.process import ExecResult, execute
from pillion.extension.ui import UI
from pillion.messages import Content, CustomMessage, ToolResult
from pillion.operations.invocation import Invocation
from pillion.operations.signature import Injected
from pillion.operations.values import encode, well_formed

if TYPE_CHECKING:
    from pillion.extension.api import Extension
    from pillion.extension.mounts.connection import Connection
    from pillion.models.protocol import Model, ThinkingLevel

T = TypeVar("T")


class Caller(NamedTuple):
    session_id: str | None
    project_root: Path | None
    correlation_id: str | None


class Context(Injected):
    """In an `async def`, await the methods. In a plain `def` they block and return the value."""

    def __init__(
        self,
        host: Host,
        extension: Extension,
        signal: Signal | None = None,
        call: ToolCall | None = None,
        invocation: Invocation | None = None,
    ) -> None:
        self._host, self._extension, self._invocation = host, extension, invocation
        self._loop = asyncio.get_running_loop()
        self.signal = signal or Signal()
        self.call = call
        """The tool call that is running, if this is a tool's context."""

    @functools.cached_property
    def ui(self) -> UI:
        return UI(self._host, self.signal, self._loop)

    @property
    def cwd(self) -> Path:
        return self._host.cwd

    @property
    def host(self) -> str:
        """`pi` (Pillion's own agent too), `claude`, `codex`, or `mcp` for any other client."""
        return self._host.name

    @property
    def mode(self) -> Mode:
        return self._host.mode

    @property
    def has_ui(self) -> bool:
        """Whether a person can answer dialogs."""
        return self._host.has_ui

    @property
    def session_id(self) -> str:
        return self._host.session_id

    @property
    def session_file(self) -> Path | None:
        return self._host.session_file

    @property
    def model(self) -> Model:
        """The host's current model, with its sign-in."""
        if self._host.model is None:
            raise UsageError("ctx.model needs a host with a model. Choose one, or name your own.")
        return self._host.model

    @property
    def flags(self) -> Mapping[str, bool | str | None]:
        return {name: flag.default for name, flag in self._extension.flags.items()} | dict(
            self._host.flags
        )

    @property
    def resource(self) -> Any:
        """What the extension's lifespan yielded."""
        return self._host.resources.get(self._extension)

    @property
    def state(self) -> Any:
        """The `state=` of an `Agent`'s run."""
        return self._host.state

    @property
    def mounts(self) -> list[Connection]:
        """The daemons that this session's extensions have mounted."""
        return self._host.runtime.mounts.connections

    # This call

    @property
    def idempotency_key(self) -> str | None:
        """In a keyed tool, a key to pass on to a service that takes one."""
        return self._invocation.idempotency_key if self._invocation else None

    @property
    def expected_revision(self) -> str | int | None:
        """The revision that the caller last saw, for the tool to check."""
        return self._invocation.expected_revision if self._invocation else None

    @property
    def principal(self) -> Json | None:
        """Who the caller says it acts for: `{id, claims?}`. Only its token has been checked."""
        return self._invocation.principal if self._invocation else None

    @property
    def caller(self) -> Caller:
        """Where the call comes from. In a daemon, that is not `session_id` and `cwd`."""
        call = self._invocation or Invocation("", None)
        root = Path(call.caller_project_root) if call.caller_project_root else None
        return Caller(call.caller_session_id, root, call.correlation_id)

    def steering(self, wait: float | None = 0) -> Awaitable[Any]:
        """The next input that was sent to this job, or None if none comes within `wait` seconds.
        Outside a job it is None at once."""

        async def receive() -> Any:
            inputs = self._invocation.steering if self._invocation else None
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    return await inputs.get() if inputs else None
            return None

        return self._do(unless_aborted(receive(), self.signal, None))

    @property
    def cancelled(self) -> bool:
        """Whether the call was stopped or is past its deadline. A long plain tool checks this."""
        return self.signal.aborted

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """Call a quick, plain `callback` on a stop, while the body is still at work."""
        self.signal.subscribe(callback)

    def progress(
        self, current: float | None = None, total: float | None = None, message: str | None = None
    ) -> Awaitable[None]:
        """Show how far a tool has come. Call it as often as you like; updates are thinned."""
        if isinstance(current, str):
            current, message = None, current
        update = {"current": current, "total": total, "message": message}
        return self.report({k: v for k, v in update.items() if v is not None})

    def report(self, progress: object) -> Awaitable[None]:
        """Like `progress`, with any JSON data."""
        if self._invocation and self._invocation.on_progress:
            self._invocation.on_progress(progress)
        return cast(Awaitable[None], _Pause() if asyncio._get_running_loop() else None)

    # Tools and programs

    def execute_tool(
        self,
        name: str,
        input: Mapping[str, Any] | None = None,
        *,
        on_update: Callable[[ToolResult], None] | None = None,
    ) -> Awaitable[ToolResult]:
        """Call any tool through the guards. A failure is a result with `is_error`, not raised."""
        if self.call is None:
            raise UsageError("Only a tool can call ctx.execute_tool. Call the function instead.")
        arguments = _json(dict(input or {}))
        work = self._host.execute_tool(self.call, name, arguments, self.signal, on_update)
        return submit(work, self._loop, nested=True)

    def exec(
        self,
        program: str | Path,
        args: Iterable[str | Path] = (),
        *,
        cwd: str | Path = ".",
        timeout: float | None = None,
    ) -> Awaitable[ExecResult]:
        """Run a program, with no shell. A non-zero exit is data. A stop kills it."""
        if isinstance(args, str):
            raise UsageError('ctx.exec takes a list of arguments: ctx.exec("git", ["status"]).')
        return self._do(execute([program, *args], self.cwd / cwd, timeout, self.signal))

    def get_all_tools(self) -> Awaitable[list[ToolInfo]]:
        return self._do(self._host.get_all_tools())

    def get_active_tools(self) -> Awaitable[list[str]]:
        """The names of the tools that are declared to the model."""
        return self._do(self._host.get_active_tools())

    def set_active_tools(self, names: Iterable[str]) -> Awaitable[None]:
        """Unknown, hidden and unavailable names are ignored."""
        return self._do(self._host.set_active_tools(list(names)))

    # Messages

    def send_user_message(
        self, content: str | list[Content], *, deliver_as: Literal["steer", "followUp"] = "followUp"
    ) -> Awaitable[None]:
        """Start a run as if the user had typed this. During a run, queue it as `deliver_as`."""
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
        message = CustomMessage(
            custom_type=custom_type,
            content=well_formed(content) if isinstance(content, str) else content,
            display=display,
            details=_stored(details),
        )
        return self._do(self._host.send_message(message, deliver_as, trigger_turn))

    def publish(self, channel: str, data: Any = None) -> Awaitable[None]:
        """Send JSON data on the event bus, to Python and JavaScript extensions alike."""
        return self._do(self._host.publish(channel, _json(data)))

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

    def get_leaf_entry(self) -> Awaitable[Json | None]:
        return self._do(self._host.get_leaf_entry())

    def set_session_name(self, name: str) -> Awaitable[None]:
        return self._do(self._host.set_session_name(name))

    def set_label(self, entry_id: str, label: str | None) -> Awaitable[None]:
        return self._do(self._host.set_label(entry_id, label))

    def is_project_trusted(self) -> Awaitable[bool]:
        return self._do(self._host.is_project_trusted())

    # The agent

    def is_idle(self) -> Awaitable[bool]:
        return self._do(self._host.is_idle())

    def has_pending_messages(self) -> Awaitable[bool]:
        return self._do(self._host.has_pending_messages())

    def get_context_usage(self) -> Awaitable[ContextUsage | None]:
        return self._do(self._host.get_context_usage())

    def abort(self) -> Awaitable[None]:
        """Stop the current run, as Esc does."""
        return self._do(self._host.abort())

    def set_model(self, model: str) -> Awaitable[bool]:
        """Switch to `"provider/id"`. False if it is unknown or has no sign-in."""
        provider, _, id = model.partition("/")
        return self._do(self._host.set_model(provider, id))

    def set_thinking_level(self, level: ThinkingLevel) -> Awaitable[None]:
        return self._do(self._host.set_thinking_level(level))

    def compact(self, instructions: str | None = None) -> Awaitable[None]:
        """Start a compaction, without waiting for it."""
        return self._do(self._host.compact(instructions))

    def shutdown(self) -> Awaitable[None]:
        return self._do(self._host.shutdown())

    # Only from a command

    def wait_for_idle(self) -> Awaitable[None]:
        return self._do(self._host.wait_for_idle())

    def new_session(self) -> Awaitable[None]:
        """The extension loads afresh, so do this last."""
        return self._do(self._host.new_session())

    def reload(self) -> Awaitable[None]:
        """The extension loads afresh, so do this last."""
        return self._do(self._host.reload())

    def _do(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        return submit(work, self._loop)


class _Pause:
    """Awaiting it lets the loop send the update. Unlike a coroutine, it need not be awaited."""

    def __await__(self) -> Any:
        yield


def _json(value: object) -> Any:
    return from_json(encode(value))


def _stored(value: object) -> Any:
    """An author's data must come back as it was, so a secret in it is refused, not hidden."""
    secrets: set[str] = set()
    data = from_json(encode(value, None, secrets))
    if secrets:
        raise UsageError("A SecretStr cannot be stored in the session. Store a reference to it.")
    return data
