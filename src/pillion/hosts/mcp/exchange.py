"""One tool call or prompt, which may outlast the request that began it.

Since 2026-07-28 a server cannot send requests. It answers `input_required`, and the client repeats
its request with the person's answer. The work waits here meanwhile, so nothing runs twice.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import math
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import mcp_types as types
from mcp import MCPError
from mcp.server import ServerRequestContext
from mcp.server.session import ServerSession
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from pillion.abort import Signal
from pillion.events import Json
from pillion.extension.lane import Lane
from pillion.messages import Content, ToolResult

T = TypeVar("T")
Request = ServerRequestContext[Any, Any]

PATIENCE = 600
"""Seconds that work waits for a client to come back with an answer."""
ABANDONED = 15.0
"""Seconds for which a question may hold others up. A client need not say that it dropped one."""
MAX_WAITING = 1000
"""Calls that wait for an answer. One more stops the one that has waited longest."""

_current: contextvars.ContextVar[Exchange[Any]] = contextvars.ContextVar("exchange")


def current() -> Exchange[Any] | None:
    """The exchange that this code runs for. A task that it left behind has none."""
    exchange = _current.get(None)
    return exchange if exchange and not exchange.task.done() else None


def can_ask(session: ServerSession) -> bool:
    offered = session.client_capabilities.elicitation if session.client_capabilities else None
    return offered is not None and (offered.form is not None or offered.url is None)


def _client(request: Request) -> object:
    """Equal for two requests that are known to be one client's. Stdio has only one."""
    if request.request is None:
        return None
    return request.request.headers.get("mcp-session-id") or object()


class _Question(NamedTuple):
    key: str
    form: types.ElicitRequestFormParams
    answer: asyncio.Future[object]


class _Turn(asyncio.Lock):
    """An exchange's dialogs take turns, and queue in `line` too while `patience` lasts."""

    def __init__(self, line: asyncio.Lock, patience: float | None) -> None:
        super().__init__()
        self._line, self._patience, self._first = line, patience, False

    async def acquire(self) -> Literal[True]:
        await super().acquire()
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._patience):
                    self._first = await self._line.acquire()
        except BaseException:
            super().release()
            raise
        return True

    def step_aside(self) -> None:
        if self._first:
            self._first = False
            self._line.release()

    def release(self) -> None:
        self.step_aside()
        super().release()


class Exchange(Generic[T]):
    def __init__(
        self, request: Request, work: Callable[[Exchange[T]], Coroutine[Any, Any, T]]
    ) -> None:
        self.request, self.signal = request, Signal()
        self._modern = request.protocol_version in MODERN_PROTOCOL_VERSIONS
        self._client, self._began = _client(request), time.monotonic()
        self.made_way = False
        self._turn: _Turn | None = None
        self.prompt: list[Content] | None = None
        """What a command has sent to the model."""
        self.notices: list[str] = []
        self._outbox: deque[Callable[[Request], Awaitable[None]]] = deque()
        self._question: _Question | None = None
        self._news = asyncio.Event()
        self._progress = -math.inf
        context = contextvars.copy_context()
        context.run(_current.set, self)
        self.task = asyncio.create_task(work(self), context=context)
        self.task.add_done_callback(lambda _: self._news.set())

    def turn(self, line: asyncio.Lock) -> asyncio.Lock:
        self._turn = self._turn or _Turn(line, ABANDONED if self._modern else None)
        return self._turn

    def post(self, send: Callable[[Request], Awaitable[None]]) -> None:
        """Send a notification ahead of the result, on whichever request is open by then."""
        self._outbox.append(send)
        self._news.set()

    def progress(self, update: ToolResult) -> None:
        view = update.details["presentation"]
        view = view.get("view", {}) if isinstance(view, dict) else {}
        value, total = view.get("value"), view.get("max")
        if value is None:
            value = max(self._progress, 0) + 1
        # The protocol wants each figure above the last.
        value = self._progress = max(value, math.nextafter(self._progress, math.inf))
        self.post(lambda request: request.session.report_progress(value, total, update.text))

    async def ask(self, message: str, schema: Json, lanes: Sequence[Lane]) -> object:
        """The client's answer to a form."""
        making_way = asyncio.create_task(self._make_way(time.monotonic(), lanes))
        try:
            return await self._ask(message, schema)
        finally:
            making_way.cancel()

    async def _make_way(self, asked: float, lanes: Sequence[Lane]) -> None:
        """Stop this call once its question is old and keeps another's plain code waiting."""
        await asyncio.sleep(ABANDONED)
        while not any(self._yields_to(other, asked) for other in self._held_up(lanes)):
            await asyncio.sleep(0.2)
        self.made_way = True
        self.signal.abort()

    def _held_up(self, lanes: Sequence[Lane]) -> Iterator[Exchange[Any]]:
        for lane in lanes:
            line = (job.context.get(_current) for job in lane.line())
            if next(line, None) is self:
                yield from filter(None, line)

    def _yields_to(self, other: Exchange[Any], asked: float) -> bool:
        # A client's own calls wait for its person, unless a late one shows that it has moved on.
        moved_on = self._modern and other._began >= asked + ABANDONED
        return other._client != self._client or moved_on

    async def _ask(self, message: str, schema: Json) -> object:
        if not self._modern:
            return await self.request.session.elicit_form(message, schema, self.request.request_id)
        form = types.ElicitRequestFormParams(message=message, requested_schema=schema)
        loop = asyncio.get_running_loop()
        answer = loop.create_future()
        if self._turn:
            timer = loop.call_later(ABANDONED, self._turn.step_aside)
            answer.add_done_callback(lambda _: timer.cancel())
        self._question = _Question(os.urandom(8).hex(), form, answer)
        self._news.set()
        return await answer

    def answer(self, responses: types.InputResponses) -> None:
        """An answer to a question that has timed out is dropped."""
        question = self._question
        if question and question.key in responses and not question.answer.done():
            question.answer.set_result(responses[question.key])

    async def follow(self, request: Request) -> types.InputRequests | None:
        """Serve `request` until the work has ended or has a question."""
        self.request = request
        try:
            while True:
                self._news.clear()
                while self._outbox:
                    await self._outbox.popleft()(request)
                if self.task.done():
                    return None
                if (question := self._question) and not question.answer.done():
                    return {question.key: types.ElicitRequest(params=question.form)}
                await self._news.wait()
        except BaseException:
            self.signal.abort()
            raise


class _Waiting(NamedTuple):
    exchange: Exchange[Any]
    about: object
    timer: asyncio.TimerHandle


class Exchanges:
    """All that are under way."""

    def __init__(self) -> None:
        self._running: set[Exchange[Any]] = set()
        self._waiting: dict[str, _Waiting] = {}

    async def serve(
        self,
        request: Request,
        params: types.CallToolRequestParams | types.GetPromptRequestParams,
        work: Callable[[Exchange[T]], Coroutine[Any, Any, T]],
    ) -> T | types.InputRequiredResult:
        """Begin `work`, or go on with the work that `params` answer."""
        about = (request.method, params.name, params.arguments or {})
        exchange: Exchange[T]
        if params.request_state is None:
            self._running.add(exchange := Exchange(request, work))
            exchange.task.add_done_callback(lambda _: self._running.discard(exchange))
        else:
            exchange = self._resume(params.request_state, about)
            exchange.answer(params.input_responses or {})
        if (questions := await exchange.follow(request)) is None:
            return exchange.task.result()
        if len(self._waiting) >= MAX_WAITING:
            self._give_up(next(iter(self._waiting)))
        state = os.urandom(16).hex()
        timer = asyncio.get_running_loop().call_later(PATIENCE, self._give_up, state)
        self._waiting[state] = _Waiting(exchange, about, timer)
        return types.InputRequiredResult(input_requests=questions, request_state=state)

    def _resume(self, state: str, about: object) -> Exchange[Any]:
        if state not in self._waiting or self._waiting[state].about != about:
            raise MCPError(
                types.INVALID_PARAMS,
                "This requestState has been used, has expired or is another call's. "
                "Nothing was run for this request.",
            )
        return self._take(state)

    def _take(self, state: str) -> Exchange[Any]:
        waiting = self._waiting.pop(state)
        waiting.timer.cancel()
        return waiting.exchange

    def _give_up(self, state: str) -> None:
        self._take(state).signal.abort()

    async def stop(self) -> None:
        for exchange in self._running:
            exchange.signal.abort()
        if self._running:
            await asyncio.wait([exchange.task for exchange in self._running], timeout=1)
