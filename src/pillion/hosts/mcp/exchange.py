"""One tool call or prompt, which may outlast the request that began it.

Since 2026-07-28 a server cannot send requests. It answers `input_required`, and the client repeats
its request with the person's answer. The work waits here meanwhile, so nothing runs twice.
"""

from __future__ import annotations

import asyncio
import contextvars
import math
import os
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, NamedTuple, TypeVar

import mcp_types as types
from mcp import MCPError
from mcp.server import ServerRequestContext
from mcp.server.session import ServerSession
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from pillion.abort import Signal
from pillion.events import Json
from pillion.messages import Content, ToolResult

T = TypeVar("T")
Request = ServerRequestContext[Any, Any]

PATIENCE = 600
"""Seconds that work waits for a client to come back with an answer."""

_current: contextvars.ContextVar[Exchange[Any]] = contextvars.ContextVar("exchange")


def current() -> Exchange[Any] | None:
    """The exchange that this code runs for. A task that it left behind has none."""
    exchange = _current.get(None)
    return exchange if exchange and not exchange.task.done() else None


def can_ask(session: ServerSession) -> bool:
    offered = session.client_capabilities.elicitation if session.client_capabilities else None
    return offered is not None and (offered.form is not None or offered.url is None)


class _Question(NamedTuple):
    key: str
    form: types.ElicitRequestFormParams
    answer: asyncio.Future[object]


class Exchange(Generic[T]):
    def __init__(
        self, request: Request, work: Callable[[Exchange[T]], Coroutine[Any, Any, T]]
    ) -> None:
        self.request, self.signal = request, Signal()
        self.dialog_lock = asyncio.Lock()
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

    async def ask(self, message: str, schema: Json) -> object:
        """The client's answer to a form."""
        request = self.request
        if request.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            return await request.session.elicit_form(message, schema, request.request_id)
        form = types.ElicitRequestFormParams(message=message, requested_schema=schema)
        answer = asyncio.get_running_loop().create_future()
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


class Exchanges:
    """All that are under way."""

    def __init__(self) -> None:
        self._running: set[Exchange[Any]] = set()
        self._waiting: dict[str, tuple[Exchange[Any], object, asyncio.TimerHandle]] = {}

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
        state = os.urandom(16).hex()
        timer = asyncio.get_running_loop().call_later(
            PATIENCE, lambda: self._waiting.pop(state)[0].signal.abort()
        )
        self._waiting[state] = exchange, about, timer
        return types.InputRequiredResult(input_requests=questions, request_state=state)

    def _resume(self, state: str, about: object) -> Exchange[Any]:
        if state not in self._waiting or self._waiting[state][1] != about:
            raise MCPError(
                types.INVALID_PARAMS,
                "This requestState has been used, has expired or is another call's. "
                "Nothing was run for this request.",
            )
        exchange, _, timer = self._waiting.pop(state)
        timer.cancel()
        return exchange

    async def stop(self) -> None:
        for exchange in self._running:
            exchange.signal.abort()
        if self._running:
            await asyncio.wait([exchange.task for exchange in self._running], timeout=1)
