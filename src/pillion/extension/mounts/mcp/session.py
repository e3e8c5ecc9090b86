"""One connection to an MCP server, on the official SDK. It is never reopened."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any

import anyio
import mcp
import mcp_types as types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.message import SessionMessage
from pydantic import BaseModel, ValidationError

from pillion import __version__
from pillion.errors import Category, Failure
from pillion.extension import faults
from pillion.extension.mounts.mcp import transports
from pillion.operations.descriptor import MAX_BYTES, Json
from pillion.operations.remote.manifest import MAX_OPERATIONS
from pillion.presentation.redaction import scrub
from pillion.presentation.text import clean, clip

if TYPE_CHECKING:
    from pillion.extension.mounts.mcp.mount import McpMount

_REFUSED = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)


class Session:
    """Whatever goes wrong is a `Failure`: `connection-lost` if a request was cut off, and
    `session-expired` if the server took none because it has forgotten us."""

    def __init__(
        self,
        mount: McpMount,
        changed: Callable[[], None],
        elicit: Callable[[str, Json], Awaitable[Json]],
    ) -> None:
        self._mount, self._changed, self._elicit = mount, changed, elicit
        self._client: mcp.Client | None = None
        self._settled, self._ending = asyncio.Event(), asyncio.Event()
        self._scope = anyio.CancelScope()
        self._problem = "It was closed."
        self._last_words = ""
        """The last line on its stderr, or its last HTTP error."""
        self._garbled = False
        self._tokens = itertools.count(1)
        self._reports: dict[int | str, Callable[[Any], None]] = {}
        self.version = ""
        self.task = asyncio.create_task(self._hold())
        """The SDK's task groups must be left by the task that entered them."""

    @property
    def ended(self) -> bool:
        return self._ending.is_set()

    def end(self) -> None:
        """`task` is done once the server has gone."""
        if not self.ended:
            self._ending.set()
            self._scope.deadline = anyio.current_time() + (1 if self._client else 0)

    async def tools(self) -> list[Json]:
        client = await self._ready()
        found: list[Json] = []
        cursors: set[str | None] = set()
        cursor = None
        with self._translating():
            while client.server_capabilities.tools is not None and cursor not in cursors:
                cursors.add(cursor)
                page = await client.list_tools(cursor=cursor)
                found += map(_json, page.tools)
                cursor = page.next_cursor or None
                if max(len(found), len(cursors)) > MAX_OPERATIONS:
                    raise self._failure("invalid-response", f"lists over {MAX_OPERATIONS} tools.")
        return found

    async def call(self, name: str, input: Any, report: Callable[[Any], None] | None) -> Json:
        client, token = await self._ready(), next(self._tokens)
        if report:
            self._reports[token] = report
        try:
            with self._translating():
                return _json(await client.call_tool(name, input, meta={"progress_token": token}))
        finally:
            self._reports.pop(token, None)

    async def _ready(self) -> mcp.Client:
        await self._settled.wait()
        if self._client is None:
            verb = "cannot be reached" if self._mount.url else "did not start"
            raise self._failure("server-unavailable", f"{verb}. {self._problem} {self._last_words}")
        return self._client

    @contextlib.contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except Failure:
            raise
        except SessionNotFoundError:
            self.end()
            raise self._failure("session-expired", "has ended the session.") from None
        except Exception as error:
            if isinstance(error, MCPError) and transports.too_large(error):
                code, what = "response-too-large", f"sent over {MAX_BYTES:,} bytes. Ask for less."
            elif isinstance(error, ConnectionClosedError) or self.ended:
                code, what = "connection-lost", f"went away before it answered. {self._last_words}"
            elif isinstance(error, MCPError):
                code = "request-refused" if error.code in _REFUSED else "server-error"
                status = self._last_words if self._mount.url else ""
                what = f"answered with an error: {error.message[:2000]} {status}"
            else:
                code, what = "invalid-response", f"gave an unusable answer. {_describe(error)}"
            raise self._failure(code, what) from None

    def _failure(self, code: str, what: str) -> Failure:
        garbled = " What it writes to stdout is not MCP." if self._garbled else ""
        message = _harmless(f"The MCP server {self._mount.name} {what.strip()}{garbled}")
        category: Category = "capacity" if code == "response-too-large" else "unavailable"
        return Failure(code, message, category=category)

    # The connection's life

    async def _hold(self) -> None:
        try:
            with self._scope:
                async with self._connect() as client, anyio.create_task_group() as group:
                    self.version = client.server_info.version if client.server_info else ""
                    group.start_soon(self._listen, client, listening := asyncio.Event())
                    with anyio.move_on_after(1):
                        await listening.wait()
                    self._client = client
                    self._settled.set()
                    await self._ending.wait()
                    group.cancel_scope.cancel()
        except Exception as error:
            self._problem = _describe(error)
        finally:
            self._ending.set()
            self._settled.set()

    def _connect(self) -> mcp.Client:
        async def hear(message: object) -> None:
            if isinstance(message, types.ToolListChangedNotification):
                self._changed()

        async def elicit(context: object, params: Any) -> types.ElicitResult:
            reply = await self._elicit(params.message, params.requested_schema)
            return types.ElicitResult.model_validate(reply)

        return mcp.Client(
            self._transport(),
            client_info=types.Implementation(name="pillion", version=__version__),
            message_handler=hear,
            elicitation_callback=elicit,
            elicitation_capabilities=types.ElicitationCapability(
                form=types.FormElicitationCapability()
            ),
            # The check would run the server's patterns with no time limit, after the effect.
            validate_tool_results=False,
            cache=None,
        )

    async def _listen(self, client: mcp.Client, listening: asyncio.Event) -> None:
        """Since 2026-07-28 changes must be asked for. If that fails, each prompt still looks."""
        tools = client.server_capabilities.tools
        with contextlib.suppress(Exception):
            if tools and tools.list_changed:
                async with client.listen(tools_list_changed=True) as changes:
                    listening.set()
                    if self._client:  # it took so long that a change may have been missed
                        self._changed()
                    async for _ in changes:
                        self._changed()
        listening.set()

    @contextlib.asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        mount, (send, receive) = self._mount, anyio.create_memory_object_stream[Any]()
        way = (
            transports.http(mount, self._note) if mount.url else transports.stdio(mount, self._log)
        )

        async def relay(messages: AsyncIterable[Any]) -> None:
            with send, contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                try:
                    async for item in messages:
                        if not self._take_progress(item):
                            await send.send(item)
                except transports.Garbled:
                    self._garbled = True
                # The SDK tells of an exit only by failing a request, which may then have run.
                self._ending.set()

        with send, receive:
            async with way as (messages, requests), anyio.create_task_group() as group:
                group.start_soon(relay, messages)
                yield receive, requests
                group.cancel_scope.cancel()

    def _take_progress(self, item: SessionMessage | Exception) -> bool:
        """The SDK would start three tasks for each update, and most are thinned out anyway."""
        message = None if isinstance(item, Exception) else item.message
        if getattr(message, "method", None) != "notifications/progress":
            return False
        with contextlib.suppress(ValidationError):
            step = types.ProgressNotificationParams.model_validate(getattr(message, "params", None))
            if report := self._reports.get(step.progress_token):
                update = {"current": _plain(step.progress), "total": _plain(step.total)}
                fields = (update | {"message": step.message}).items()
                report({key: value for key, value in fields if value is not None})
        return True

    def _note(self, status: int) -> None:
        hint = " Check the mount's token or headers." if status in (401, 403) else ""
        self._last_words = f"(HTTP {status}){hint}" if status >= 300 else ""

    def _log(self, line: str) -> None:
        if line := _harmless(line):
            self._last_words = f"Its last line on stderr: {clip(line, 300)}"
            faults.log.warning("%s: %s", self._mount.name, line)


def _json(model: BaseModel) -> Json:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def _plain(number: float | None) -> float | None:
    """The SDK reads 2 as 2.0."""
    return int(number) if number is not None and float(number).is_integer() else number


def _harmless(text: str) -> str:
    return clip(clean(scrub(text, faults.concealed)).strip(), 4000)


def _describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ValidationError):  # its own text quotes the values
        first = error.errors(include_input=False)[0]
        return f"{'.'.join(map(str, first['loc'][:6]))}: {first['msg']}."
    if isinstance(error, MCPError) and not error.__cause__:
        return f"{error.message[:500].rstrip('.')}."
    return f"{faults.summarize(error.__cause__ or error).rstrip('.')}."
