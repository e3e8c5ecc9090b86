"""What every adapter shares: a model's facts, retries, and a stream that always ends in `done`."""

from __future__ import annotations

import asyncio
import random
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar, TypeVar

from pillion.errors import UsageError
from pillion.messages import AssistantMessage, Delta
from pillion.models.call import Aborted, Call, Secret
from pillion.models.failures import LOCAL, ProviderError, worth_retrying
from pillion.models.history import Reader
from pillion.models.prices import Prices
from pillion.models.protocol import LEVELS, Request, ThinkingLevel, nearest_level
from pillion.models.reply import Reply

T = TypeVar("T")

FIRST_DELAY = 0.5
MAX_DELAY = 60


@dataclass(frozen=True, eq=False, repr=False)
class Adapter(ABC):
    """A provider's model. `resolve` gives one of these for every name."""

    api: ClassVar[str]

    id: str
    _: KW_ONLY
    provider: str = ""
    api_key: Secret | None = None
    """A function is called for each request, on a thread."""
    headers: Mapping[str, Secret] = field(default_factory=dict)
    context_window: int = 128_000
    max_tokens: int | None = None
    """The most that a reply may take. With none, the provider decides."""
    images: bool = True
    reasoning: bool | None = None
    """Whether the model can think. If that is unknown, it is told only when asked to."""
    thinking_levels: Mapping[str, str | None] = field(default_factory=dict)
    """The provider's word for a level, or `None` for a level that the model lacks."""
    prices: Prices | None = None
    retries: int = 2
    idle_timeout: float | None = 300

    def __post_init__(self) -> None:
        if self.retries < 0 or (self.idle_timeout is not None and self.idle_timeout <= 0):
            raise UsageError("Give retries of 0 or more, and an idle_timeout above 0 or None.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r}, provider={self.provider!r})"

    @property
    def levels(self) -> list[ThinkingLevel]:
        """The thinking levels on offer. The two highest must be named in `thinking_levels`."""
        if self.reasoning is False:
            return ["off"]
        words = {level: level for level in LEVELS[:-2]} | dict(self.thinking_levels)
        return [level for level in LEVELS if words.get(level)]

    async def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        reply = Reply(
            AssistantMessage(api=self.api, provider=self.provider, model=self.id), self.prices
        )
        call = Call(request, reply)
        try:
            for attempt in range(self.retries + 1):
                try:
                    call.check()
                    async with aclosing(self._attempt(call)) as steps:
                        async for _ in steps:
                            while reply.deltas:
                                yield reply.deltas.pop(0)
                            call.check()
                    reply.finish()
                    break
                except ProviderError as error:
                    if attempt == self.retries or not _may_retry(error, call):
                        raise
                    reply.stop_reason = reply.message.response_id = None
                    await _back_off(call, attempt, error.retry_after)
        except Aborted:
            reply.fail("aborted", "The request was aborted.")
        except ProviderError as error:
            reply.fail("error", error.wording(call.secrets))
        except Exception as error:
            failure = ProviderError(LOCAL, f"{type(error).__name__}: {error}")
            reply.fail("error", failure.wording(call.secrets))
        finally:
            call.close()
        for delta in reply.deltas:
            yield delta

    @abstractmethod
    def _attempt(self, call: Call) -> AsyncGenerator[None, None]:
        """Make one request and build `call.reply`, yielding whenever it has new deltas."""

    @property
    def _reader(self) -> Reader:
        return Reader(self.api, self.provider, self.id, self.images)

    def _level(self, request: Request) -> ThinkingLevel:
        return nearest_level(request.thinking_level, self.levels)

    def _effort(self, request: Request) -> str | None:
        """The provider's word for the level. "off" has one only if the model names it."""
        level = self._level(request)
        if self.reasoning is False:
            return None
        return self.thinking_levels.get(level, None if level == "off" else level)

    async def _extra_headers(self, call: Call) -> dict[str, str]:
        return {name.lower(): await call.reveal(value) for name, value in self.headers.items()}

    async def _wait(self, call: Call, start: Callable[[], Awaitable[T]]) -> T:
        try:
            return await call.wait(start, self.idle_timeout)
        except TimeoutError:
            raise self._timed_out() from None

    def _refused(self, status: int, detail: str, wait: float | None) -> ProviderError:
        hint = f"It asks for a wait of {wait:.0f} s." if wait else ""
        if status < 400:
            hint = "Redirects are not followed. If that address is right, make it the base URL."
        elif status in (401, 403):
            hint = f"Check the API key for {self.provider}."
        elif status == 404:
            hint = f"Check the model id ({self.id}) and the base URL."
        summary = f"HTTP {status} from {self.provider}"
        return ProviderError(summary, detail, hint=hint, retry_after=wait)

    def _timed_out(self) -> ProviderError:
        return ProviderError(
            f"The request timed out: {self.provider} stopped sending",
            hint=f"For a slow model, raise idle_timeout (now {self.idle_timeout} s).",
        )


def _may_retry(error: ProviderError, call: Call) -> bool:
    return (
        not call.reply.message.content
        and (error.retry_after or 0) <= MAX_DELAY
        and worth_retrying(error.wording(call.secrets))
    )


async def _back_off(call: Call, attempt: int, asked: float | None) -> None:
    usual = min(FIRST_DELAY * 2 ** min(attempt, 10), MAX_DELAY) * random.uniform(0.75, 1)
    await call.wait(lambda: asyncio.sleep(usual if asked is None else asked))
