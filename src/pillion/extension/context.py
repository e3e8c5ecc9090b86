"""`ctx`: the session, the host and the current call, as an extension sees them."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from pillion.abort import Signal
from pillion.errors import UsageError
from pillion.events import Json, ToolCall
from pillion.extension.actions import Actions, as_json
from pillion.extension.bridge import submit, unless_aborted
from pillion.extension.host import Host, Mode, OnUpdate
from pillion.extension.ui import UI
from pillion.messages import ToolResult
from pillion.operations.invocation import Invocation
from pillion.operations.signature import Injected

if TYPE_CHECKING:
    from pillion.extension.api import Extension
    from pillion.extension.mounts.info import MountInfo
    from pillion.extension.process import ExecResult
    from pillion.models.protocol import Model


class Caller(NamedTuple):
    """Where a call comes from, as its client says."""

    session_id: str | None
    project_root: Path | None
    correlation_id: str | None


class Context(Actions, Injected):
    """The session, the host and the current call.

    In an `async def`, await the methods. In a plain `def` they block and return the value.
    """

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
        """Aborted by a stop, or by the call's deadline."""
        self.call = call
        """The tool call that is running, if this is a tool's context."""

    @functools.cached_property
    def ui(self) -> UI:
        """Dialogs, notices, the status line and widgets."""
        return UI(self._host, self.signal, self._loop)

    @property
    def cwd(self) -> Path:
        """The session's working directory."""
        return self._host.cwd

    @property
    def host(self) -> str:
        """`pi` (Pillion's own agent too), `claude`, `codex`, or `mcp` for any other client."""
        return self._host.name

    @property
    def mode(self) -> Mode:
        """How the host runs: `tui`, `rpc`, `json` or `print`."""
        return self._host.mode

    @property
    def has_ui(self) -> bool:
        """Whether a person can answer dialogs."""
        return self._host.has_ui

    @property
    def session_id(self) -> str:
        """The session's id."""
        return self._host.session_id

    @property
    def session_file(self) -> Path | None:
        """Where the session is stored, or None if it is not."""
        return self._host.session_file

    @property
    def model(self) -> Model:
        """The host's current model, with its sign-in."""
        if self._host.model is None:
            raise UsageError("ctx.model needs a host with a model. Choose one, or name your own.")
        return self._host.model

    @property
    def flags(self) -> Mapping[str, bool | str | None]:
        """The values of the options that `ext.flag` declared."""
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
    def mounts(self) -> list[MountInfo]:
        """The daemons and MCP servers that this session's extensions have mounted."""
        from pillion.extension.mounts.info import MountInfo

        mounts = self._host.runtime.mounts
        return [MountInfo(each, mounts, self._loop) for each in mounts.connections]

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

        Outside a job it is None at once.
        """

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
        on_update: OnUpdate | None = None,
    ) -> Awaitable[ToolResult]:
        """Call any tool through the guards. A failure is a result with `is_error`, not raised."""
        if self.call is None:
            raise UsageError("Only a tool can call ctx.execute_tool. Call the function instead.")
        arguments = as_json(dict(input or {}))
        work = self._host.execute_tool(self.call, name, arguments, self.signal, on_update)
        return submit(work, self._loop, nested=True)

    def exec(
        self,
        program: str | Path,
        args: Iterable[str | Path] = (),
        *,
        cwd: str | Path = ".",
        input: str | bytes | None = None,
        timeout: float | None = None,
        max_bytes: int = 64 * 2**20,
    ) -> Awaitable[ExecResult]:
        """Run a program, with no shell. A non-zero exit is data; output past `max_bytes` raises."""
        from pillion.extension.process import execute

        if isinstance(args, str) or isinstance(program, list | tuple):
            raise UsageError('ctx.exec takes a program and a list: ctx.exec("git", ["status"]).')
        argv, data = [program, *args], input.encode() if isinstance(input, str) else input
        return self._do(execute(argv, self.cwd / cwd, data, timeout, max_bytes, self.signal))


class _Pause:
    """Awaiting it lets the loop send the update. Unlike a coroutine, it need not be awaited."""

    def __await__(self) -> Any:
        yield
